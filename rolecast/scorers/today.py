"""How a built-in scorer grades in a search with no labels, where the expected answer is today's output."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from rolecast.scorers.judges import Grader
from rolecast.scorers.matching import exact
from rolecast.scorers.traits import unwrapped


class Graded(Protocol):
    """The parts of a `Problem` that decide how it is graded."""

    eval_fn: Callable[..., Any]
    labelled: bool


def scorer_of(problem: Graded) -> Callable[..., Any]:
    """The function that grades `problem`'s outputs. It is `problem.eval_fn` itself if there are labels.

    Without labels, `exact` wants the output spelt as today's is, since the agent's caller may look it up. A user who
    has set `verbatim` or `case_sensitive` keeps that choice. A judge, too, fails a label that is spelt differently.
    """
    scorer = problem.eval_fn
    if problem.labelled:
        return scorer
    if unwrapped(scorer) is exact and not getattr(scorer, "keywords", {}).keys() & {"verbatim", "case_sensitive"}:
        scorer = functools.partial(scorer, verbatim=True)
    if isinstance(scorer, Grader):
        scorer = replace(scorer, unlabelled=True)
    return scorer
