"""What a scorer is given beyond the two answers, and what it may return."""

from __future__ import annotations

import inspect
import math
import reprlib
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rolecast.core.outcomes import Score
from rolecast.core.tools import ACTIONS, Action

EXTRAS = ("input", "tags", "calls", "actions", "expected_actions")
NO_RESULT = "eval_fn returned None, so that output has no score. It must return a number, a bool or a dict of them."


@dataclass(frozen=True, slots=True)
class Compared:
    """Whether a run's actions were the `same` as today's, or `None` if today's are not known.

    If one of the two runs was held there are no outputs to compare, so the run gets `score` from no scorer.
    `counted` says that the scorer's own result already takes the actions into account.
    """

    same: bool | None
    score: float | None = None
    counted: bool = False
    lowest: float = 0.0

    def applied_to(self, graded: Score, metric: str | None) -> Score:
        """The score of the run's output, lowered to `lowest` if its actions differ, and with the metric `ACTIONS`."""
        if self.same is None:
            return Score(graded.value, {metric: graded.value}) if metric else graded
        value = graded.value if self.same or self.counted else min(graded.value, self.lowest)
        ranked = metric or next(iter(graded.metrics), "score")
        metrics = {**graded.metrics, ranked: value, ACTIONS: float(self.same)}
        return Score(metrics[ranked], metrics)


CompareActions = Callable[[Sequence[Action], Sequence[Action]], Awaitable[Compared | None]]
"""Takes today's actions and a run's. It returns `None` if the scorer's result is to stand as it is."""


def extras_of(eval_fn: Callable[..., Any]) -> tuple[str, ...]:
    """The names in `EXTRAS` that `eval_fn` takes after its first two parameters, and that a search must pass to it.

    A parameter that already has a value is left alone: one from `partial`, or a real default as in `tags=WANTED`.
    """
    try:
        parameters = list(inspect.signature(eval_fn).parameters.values())[2:]
        outer = inspect.signature(eval_fn, follow_wrapped=False).parameters
    except (TypeError, ValueError):  # some built-ins have none
        return ()
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and _is_open(p)}
    if not any(p.kind is p.VAR_KEYWORD for p in outer.values()):  # a decorator that would not pass them on
        named &= outer.keys()
    bound = eval_fn.keywords if isinstance(eval_fn, partial) else {}
    return tuple(name for name in EXTRAS if name in named and name not in bound)


def _is_open(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    return default is parameter.empty or default is None or (type(default) in (str, tuple, dict) and not default)


def score_of(result: object, metric: str | None = None, needed: Collection[str] = ()) -> Score:
    """Read a number, a bool, or a dict of them, whose `metric` (by default its first) is what the search ranks by.

    Raises `TypeError` for another shape or a dict without the `needed` names, and `ValueError` for NaN or infinity.
    """
    wanted = [*([metric] if metric else []), *needed]
    if not isinstance(result, Mapping):
        if wanted:
            raise _misshapen(result, f"a dict with {wanted[0]!r}, which metric= or require= names")
        return Score(_finite(result, result, "a finite number, a bool or a dict of them"))
    if not result or not all(isinstance(name, str) for name in result):
        raise _misshapen(result, "a dict from names to numbers, such as {'correct': 1}")
    for name in wanted:
        if name not in result:
            raise _misshapen(result, f"a dict with {name!r}, which metric= or require= names")
    metrics = {name: _finite(value, result, f"a dict of numbers: see {name!r}") for name, value in result.items()}
    return Score(metrics[metric or next(iter(metrics))], metrics)


def is_misshapen(error: str) -> bool:
    """Whether an outcome's error says that the scorer returned the wrong type, which is sure to happen again.

    A result of `None` does not count, since a judge may give that for one hard row.
    """
    return error.startswith("TypeError: eval_fn returned") and not error.startswith("TypeError: eval_fn returned None")


def _finite(value: Any, result: object, shape: str) -> float:
    if isinstance(value, str | bytes):
        raise _misshapen(result, shape)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise _misshapen(result, shape) from None
    if not math.isfinite(number):
        raise ValueError(f"eval_fn returned {reprlib.repr(result)}, not a finite number")
    return number


def _misshapen(result: object, shape: str) -> TypeError:
    return TypeError(f"eval_fn returned {reprlib.repr(result)}, not {shape}")
