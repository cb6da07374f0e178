"""Condition 1, where the outputs are labels: a label that is rarer than the margin could be lost whole within it.

So a label that an arm missed each time blocks its proof, and the claim names the labels that were too rare to check.
A label may be the whole output, or one field of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from rolecast.core.results import Unmet
from rolecast.verdict.conditions.case import Case, Gap

_TRIES = 3  # rows of one label that an arm must miss before it is given up
_CHECKED = 10  # a label that was compared on fewer rows is too rare to check
_BY_CHANCE = 0.1  # one miss blocks only if fewer than so many such misses are expected of an arm that loses no label


@dataclass(slots=True)
class _Record:
    """One arm on one label's rows. A row that today's setup also fails is no miss."""

    hits: int = 0
    misses: int = 0


def check(case: Case, arm: int) -> Iterator[Gap]:
    """A gap for each label that the arm never gave."""
    for label, record in _missed(_records(case, arm)).items():
        where = "the one input" if record.misses == 1 else f"any of the {record.misses:,} inputs"
        problem = f"{case.name(arm)} did not give the label {label!r} on {where} where today's setup did."
        remedy = "Try another candidate, or add inputs with that label if this may be chance."
        yield Gap(Unmet("sensitivity", problem, remedy), final=record.misses >= _TRIES)


def too_rare(case: Case, arm: int) -> tuple[str, ...]:
    """The labels that were compared on too few rows to say how often the arm gives them."""
    return tuple(sorted(label for label, r in _records(case, arm).items() if r.hits + r.misses < _CHECKED))


def rows_to_try(case: Case, arm: int) -> list[int]:
    """One more row of each label that the arm has not given yet, and may still."""
    if case.rival is None:
        return []
    ours, theirs = case.board[arm], case.board[case.rival]
    wanted = (label for label, record in _records(case, arm).items() if not record.hits and record.misses < _TRIES)
    unasked = (
        (p for p in case.grounds.by_label[label] if not ((ours.has(p) and theirs.has(p)) or p in theirs.skipped))
        for label in wanted
    )
    return list(dict.fromkeys(point for points in unasked for point in islice(points, 1)))


def _missed(records: Mapping[str, _Record]) -> dict[str, _Record]:
    hits, misses = sum(r.hits for r in records.values()), sum(r.misses for r in records.values())
    seen_once = sum(r.hits + r.misses == 1 for r in records.values())
    least = 1 if seen_once * (misses - 1) <= _BY_CHANCE * (hits + misses) else 2
    return {label: record for label, record in records.items() if not record.hits and record.misses >= least}


def _records(case: Case, arm: int) -> dict[str, _Record]:
    if case.rival is None or not case.grounds.by_label:
        return {}
    ours, theirs, score = case.board[arm], case.board[case.rival].rewards, case.proof.score
    low = case.board.objective.limits[0]
    asked = {*ours.rewards, *ours.ungraded} & theirs.keys()
    records = {label: _Record() for label in case.grounds.by_label}
    for label, points in case.grounds.by_label.items():
        for point in asked.intersection(points):
            if (todays := score(theirs[point])) > low:
                hit = point in ours.rewards and score(ours.rewards[point]) > (low + todays) / 2
                records[label].hits += hit
                records[label].misses += not hit
    return records
