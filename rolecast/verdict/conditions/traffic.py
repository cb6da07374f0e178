"""Condition 3: the rows stand for the traffic.

The main test reads each distinct input once, and reads added rows after the others. That keeps copies from narrowing an
interval, and keeps an edit of the file from giving the claim a second chance. But the claim is about the file as it now
is. So where the two differ it must also pass a second test, which reads all rows, copies included, in a shuffled order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from rolecast.core.results import Unmet
from rolecast.verdict.conditions.case import Case, Gap

_MOST_UNRUN = 0.1  # of the rows; fewer are named in the claim, and add nothing to the proof


def check(case: Case, arm: int) -> Iterator[Gap]:
    """The gaps of rows that could not be run, and of the second test."""
    yield from check_unrun(case, arm)
    if (second := case.proof.on_traffic) and not (test := second.test(arm)).is_proven:
        points = case.points
        how = "with each input counted as often as it comes" if points.distinct < len(points.keys) else "as it now is"
        problem = f"{case.name(arm)} is not proven on the whole file, {how}."
        if test.prospect.mean < 0:
            remedy = "It does worse on the inputs that come most often or were added last. Try another candidate."
        else:
            remedy = "Run the search again with a higher budget, or add inputs."
        yield Gap.of_test(Unmet("traffic", problem, remedy), test)


def check_unrun(case: Case, arm: int | None) -> Iterator[Gap]:
    """The gaps of rows that could not be run. With no `arm`, only those that every arm has."""
    unrun, tried = unrun_rows(case, arm)
    if unrun > _MOST_UNRUN * tried:
        problem = f"Today's setup failed on {unrun:,} of the {tried:,} inputs tried, so nothing was compared there."
        remedy = "Fix the cause (see the errors), or remove those inputs if production never gets them."
        clearly = unrun > _MOST_UNRUN * tried + 3 * math.sqrt(_MOST_UNRUN * tried) + 1
        yield Gap(Unmet("traffic", problem, remedy), final=clearly)
    yield from check_left_out(case.grounds.left_out, len(case.points.keys))


def check_left_out(left_out: Mapping[str, int], rows: int) -> Iterator[Gap]:
    """The gap of a log with too many runs that are `left_out` of its `rows`. It is known before anything is spent."""
    if (lacking := sum(left_out.values())) > _MOST_UNRUN * (logged := lacking + rows):
        problem = f"{lacking:,} of the log's {logged:,} runs could not be used, so nothing was compared there."
        yield Gap(Unmet("traffic", problem, " ".join(left_out)), final=True)


def unrun_rows(case: Case, arm: int | None) -> tuple[int, int]:
    """The rows on which there was nothing to compare the arm with, and all the rows that were tried."""
    if (compared := arm if case.rival is None else case.rival) is None:
        return 0, 0
    theirs = case.board[compared]
    unrun = len(theirs.missing) + (0 if case.rival is None else len(theirs.ungraded))
    tried = theirs.n + unrun
    if case.rival is not None and arm is not None and theirs.failures:
        # Where there are expected answers, the arm may work where today's setup fails. Such a row was compared.
        ours = case.board[arm].rewards
        unrun += sum(run.failed and p in ours and ours[p].failed for p, run in theirs.rewards.items())
    return unrun, tried
