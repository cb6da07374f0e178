"""How far a scorer can be trusted: its verdicts against labels that you gave to some outputs."""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import anyio

from rolecast.core.errors import ConfigError, RolecastError, whole
from rolecast.core.grades import extras_of, score_of
from rolecast.inputs.numerals import readings
from rolecast.inputs.text import brief
from rolecast.verdict.intervals import mean_interval

_FIELDS = ("input", "expected", "output", "label")
_WORDS = {
    **dict.fromkeys(("true", "yes", "pass", "correct", "better"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "incorrect", "wrong", "worse"), 0.0),
    "tie": 0.5,
}
_SAME = 0.005  # a label of 0.67 stands for two criteria of three


@dataclass(frozen=True, slots=True)
class Agreement:
    """How often a scorer agrees with your own labels.

    `rate` is the share of the `n` graded rows on which it agrees, and `interval` is a 95 % interval for that share.
    `kappa` is Cohen's kappa: 1 for full agreement, and 0 for a scorer that does no better than chance, such as one that
    passes everything. It is `None` if all the labels and scores are the same value.

    `too_high` and `too_low` hold the positions of the rows that it scored above or below your label. `ungraded` has the
    error for each row on which it raised. Those rows are not counted in `n`.
    """

    rate: float
    interval: tuple[float, float]
    n: int
    kappa: float | None
    too_high: tuple[int, ...]
    too_low: tuple[int, ...]
    ungraded: dict[int, str]

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"The scorer agrees with {self.rate:.0%} of {self.n:,} labels (95% interval {low:.0%} to {high:.0%}"
            f"{'' if self.kappa is None else f', kappa {self.kappa:.2f}'}). "
            f"It scores {len(self.too_high):,} too high and {len(self.too_low):,} too low."
            + (f" It could not grade {len(self.ungraded):,} more." if self.ungraded else "")
        )


async def agreement(
    scorer: Callable[..., Any], rows: Iterable[Mapping[str, Any] | Sequence[Any]], *, max_concurrent: int = 4
) -> Agreement:
    """Grade labelled outputs with `scorer`, which is any `eval_fn`, and say how often it agrees with the labels.

    A row is `(input, expected, output, label)`, or a dict with those keys, of which the first two may be left out. A
    label is the score that the output deserves: a bool, a number, or a word such as `pass`, `fail` or `tie`.

    A judge's calls are paid for, and belong to no search: no budget, cache or retry applies. Raises a `ConfigError`
    for a bad row before any call, and a `RolecastError` if no row could be graded.
    """
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise ConfigError(f"rows must be a list of ({', '.join(_FIELDS)}), not {brief(rows)}.")
    if not (checked := [_checked(position, row) for position, row in enumerate(rows)]):
        raise ConfigError("agreement needs at least one labelled row.")
    scores: dict[int, float] = {}
    errors: dict[int, str] = {}
    waiting = iter(enumerate(checked))

    async def work() -> None:
        for position, row in waiting:
            try:
                scores[position] = await _grade(scorer, row)
            except Exception as error:  # one refusal must not lose the verdicts that were paid for
                errors[position] = f"{type(error).__name__}: {error}"

    workers = whole("max_concurrent", max_concurrent)
    async with anyio.create_task_group() as tasks:
        for _ in range(min(workers, len(checked))):
            tasks.start_soon(work)
    if not scores:
        raise RolecastError(f"The scorer graded none of the rows. On the first it raised {errors[0]}")
    return _summed_up({position: (scores[position], checked[position]["label"]) for position in sorted(scores)}, errors)


def _checked(position: int, row: object) -> dict[str, Any]:
    if isinstance(row, list | tuple) and len(row) == len(_FIELDS):
        row = dict(zip(_FIELDS, row, strict=True))
    if not isinstance(row, Mapping) or not {"output", "label"} <= row.keys():
        raise ConfigError(f"rows[{position}] must be ({', '.join(_FIELDS)}), or a dict of them, not {brief(row)}.")
    label = row["label"].item() if hasattr(row["label"], "item") else row["label"]
    if isinstance(label, str):
        number = readings(label.strip()).value()
        label = _WORDS.get(label.strip().lower()) if number is None else float(number)
    if not isinstance(label, Real | float) or not math.isfinite(label):
        raise ConfigError(
            f"The label of rows[{position}] must be a bool, a number, or one of {', '.join(_WORDS)}, "
            f"not {brief(row['label'])}."
        )
    return {"input": None, "expected": None, "tags": {}, "calls": (), **row, "label": float(label)}


async def _grade(scorer: Callable[..., Any], row: Mapping[str, Any]) -> float:
    extras = {name: row[name] for name in extras_of(scorer)}
    # On a thread, as in a search, since a judge of the user's own may block.
    result = await anyio.to_thread.run_sync(lambda: scorer(row["expected"], row["output"], **extras))
    return score_of(await result if inspect.isawaitable(result) else result).value


def _summed_up(pairs: Mapping[int, tuple[float, float]], errors: Mapping[int, str]) -> Agreement:
    n = len(pairs)
    too_high = tuple(position for position, (score, label) in pairs.items() if score > label + _SAME)
    too_low = tuple(position for position, (score, label) in pairs.items() if score < label - _SAME)
    rate = (n - len(too_high) - len(too_low)) / n
    scores = Counter(round(score, 2) for score, _ in pairs.values())
    by_chance = sum(scores[round(label, 2)] for _, label in pairs.values()) / n**2
    kappa = (rate - by_chance) / (1 - by_chance) if by_chance < 1 else None
    interval = mean_interval(n, rate, rate * (1 - rate) * n / max(n - 1, 1), 0.0, 1.0)
    return Agreement(rate, interval, n, kappa, too_high, too_low, dict(sorted(errors.items())))
