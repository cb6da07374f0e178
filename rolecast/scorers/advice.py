"""What can be said of a scorer before a search, from the problem alone."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def scorer_warnings(
    eval_fn: object, dataset: Sequence[tuple[Any, Any]], models: Mapping[str, Iterable[object]]
) -> list[str]:
    """What would make this scorer's figures mislead. `models` has each role's candidates. It does no I/O.

    A built-in scorer knows its own pitfalls, and has `_warnings(options, answers, models)` to say them.
    """
    options: dict[str, Any] = {}
    if isinstance(eval_fn, functools.partial):
        options = eval_fn.keywords
        eval_fn = eval_fn.func
    advise = getattr(eval_fn, "_warnings", None)
    return list(advise(options, [answer for _, answer in dataset], models)) if advise else []
