"""Fits a built-in scorer to the search that it grades, above all to one with no labels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

from rolecast.scorers.judges import Grader
from rolecast.scorers.matching import exact
from rolecast.scorers.traits import unwrapped


class Graded(Protocol):
    """The parts of a `Problem` that decide how it is graded."""

    eval_fn: Callable[..., Any]
    labelled: bool
    models: dict[str, tuple[Any, ...]]


def scorer_of(problem: Graded) -> Callable[..., Any]:
    """The function that grades `problem`'s outputs.

    Without labels, `exact` wants the output spelt as today's is, since the agent's caller may look it up. A user who
    has set `verbatim` or `case_sensitive` keeps that choice. A judge, too, fails a label that is spelt differently.
    With or without labels, a judge learns the candidates' names, so that it can be kept from seeing them.
    """
    scorer = problem.eval_fn
    if isinstance(scorer, Grader):
        return scorer._in_search(problem.models, problem.labelled)
    has_chosen = getattr(scorer, "keywords", {}).keys() & {"verbatim", "case_sensitive"}
    if problem.labelled or unwrapped(scorer) is not exact or has_chosen:
        return scorer
    return functools.partial(scorer, verbatim=True)
