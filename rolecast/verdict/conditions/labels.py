"""Condition 1, where the outputs are labels: a label that is rarer than the margin could be lost whole within it.

So a label that an arm missed each time blocks its proof, and the claim names the labels that were too rare to check.
A label may be the whole output, one field of it, a call of a tool, or an argument of that call.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from rolecast.core.results import Unmet
from rolecast.verdict.conditions.case import Case, Gap
from rolecast.verdict.grounds import are_labels
from rolecast.verdict.sizes import LABEL_ROWS, MAYBE_SINGLES

_TRIES = 3  # rows of one label that an arm must miss before it is given up
_CHECKED = 10  # a label that was compared on fewer rows is too rare to check
_BY_CHANCE = 0.1  # a missed label blocks only if a sound arm would, on average, miss fewer labels than this as often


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


def rows_after_test(case: Case, arm: int, rows: int) -> tuple[int, int]:
    """A forecast of what this condition will take once the test has read so many more `rows`.

    Returns the further rows on which today's agent alone runs, to look for rare labels, and those on which the arm is
    then tried for a label that it has yet to give.
    """
    grounds, points = case.grounds, case.points
    if case.rival is None or not (known := len(grounds.labels)):
        return 0, 0
    unseen = (label for label, record in _records(case, arm).items() if not record.hits)
    tries = round(sum((1 - len(grounds.by_label[label]) / known) ** rows for label in unseen))
    # The share of outputs that no other row has falls about exponentially with the rows.
    if points.labelled or not are_labels(grounds.labels, MAYBE_SINGLES ** (known / (known + rows))):
        return 0, tries
    return max(0, min(LABEL_ROWS, points.distinct) - known - rows), tries


def _missed(records: Mapping[str, _Record]) -> dict[str, _Record]:
    """The labels that were missed each time, unless the arm's other misses make it likely that some would be."""
    misses = sum(record.misses for record in records.values())
    tries = [record.hits + record.misses for record in records.values() if record.hits + record.misses]

    def is_chance(count: int) -> bool:
        miss_rate = (misses - count) / sum(tries)
        return sum(each <= count for each in tries) * miss_rate**count > _BY_CHANCE

    return {label: r for label, r in records.items() if r.misses and not r.hits and not is_chance(r.misses)}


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
