"""Warnings about a built-in scorer that can be given before a search, from the problem alone."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rolecast.core.identity.candidates import holds
from rolecast.inputs.text import brief
from rolecast.scorers.answers import listed
from rolecast.scorers.judges import Grader
from rolecast.scorers.matching import contains, exact


def scorer_warnings(
    eval_fn: object, dataset: Sequence[tuple[Any, Any]], models: Mapping[str, Iterable[object]]
) -> list[str]:
    """What would make this scorer's figures mislead. `models` has each role's candidates. It does no I/O."""
    options: dict[str, Any] = {}
    if isinstance(eval_fn, functools.partial):
        options = eval_fn.keywords
        eval_fn = eval_fn.func
    if isinstance(eval_fn, Grader):
        return _judges_itself(_model(eval_fn.model), models)
    if (eval_fn is exact or eval_fn is contains) and "any_of" not in options:
        # contains takes a real list for accepted answers as it is.
        return _lists(
            [answer for _, answer in dataset if eval_fn is exact or isinstance(answer, str)], eval_fn.__name__
        )
    return []


def _judges_itself(judge: str, models: Mapping[str, Iterable[object]]) -> list[str]:
    roles = [role for role, candidates in models.items() if any(holds(_model(c), judge) for c in candidates)]
    if not roles:
        return []
    return [
        f"The judge {judge} is also a candidate for {', '.join(roles)}. A model tends to favour its own outputs, so "
        "its score may be too high. Use a judge that is no candidate."
    ]


def _lists(answers: Sequence[object], scorer: str) -> list[str]:
    if not (lists := [answer for answer in answers if listed(answer)]):
        return []
    return [
        f"{len(lists):,} of the expected answers are lists, such as {brief(lists[0])}, and {scorer} wants the whole "
        "list in the output. If each holds accepted answers, set any_of=True. If not, any_of=False ends this warning."
    ]


def _model(candidate: object) -> str:
    name = candidate.get("model") if isinstance(candidate, Mapping) else getattr(candidate, "model", candidate)
    return name if isinstance(name, str) else ""
