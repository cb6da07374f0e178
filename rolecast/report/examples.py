"""A few inputs on which the pick and today's setup differ, for a person to read before they act on a result."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, replace

from rolecast.core.results import Combo, Evidence, Findings, Transcript
from rolecast.report import actions
from rolecast.report.steps import readable
from rolecast.report.transcripts import expected_of, output_of, with_actions

_SHOWN = 3
_MOST_READ = 300


@dataclass(frozen=True, slots=True)
class Example:
    """`theirs` and `ours` are each an output with its actions, or an error. `expected` is the user's label, if any."""

    datapoint: int
    input: str
    expected: str | None
    theirs: str
    ours: str
    grade: str
    differences: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Examples:
    """`shown` are the worst of those that differ. `read` inputs were looked at, of the `total` that both have."""

    shown: tuple[Example, ...]
    differing: int
    read: int
    total: int


def examples(findings: Findings, evidence: Evidence, subject: Combo) -> Examples | None:
    """`subject` against today's setup, or `None` if the search has none or `subject` is it.

    With no labels, today's output is the one that `subject` was graded against.
    """
    if findings.baseline is None or (today := findings.baseline.other) == subject:
        return None
    leads = {point: mark.score for point, mark in evidence.marks(subject.models).items() if mark.score is not None}
    if findings.labelled:
        theirs = {point: mark.score for point, mark in evidence.marks(today.models).items() if mark.score is not None}
        leads = {point: score - theirs[point] for point, score in leads.items() if point in theirs}
    # Losses come first, and then wins, since an equal score seldom hides another output.
    tie = 0.0 if findings.labelled else None
    points = heapq.nsmallest(_MOST_READ, leads, key=lambda point: (leads[point] == tie, leads[point], point))
    runs = {run.datapoint: run for run in evidence.transcripts(subject.models, points)}
    todays = {run.datapoint: run for run in evidence.transcripts(today.models, points if findings.labelled else ())}
    found = [_example(runs[point], todays.get(point)) for point in points if point in runs]
    differing = [example for example in found if example.ours.strip() != example.theirs.strip()]
    return Examples(tuple(differing[:_SHOWN]), len(differing), len(found), len(leads))


def _example(run: Transcript, todays: Transcript | None) -> Example:
    if (shown := readable(run, only_differing=True)) is not run:  # its steps show the actions already
        shown = replace(shown, actions=(), expected_actions=())
    grade = f"Score {run.score or 0:.3g}" + ("" if todays is None else f" (today's: {todays.score or 0:.3g})")
    expected, theirs = (None, expected_of(shown)) if todays is None else (expected_of(run), _result(todays))
    return Example(run.datapoint, shown.input, expected, theirs, _result(shown), grade, tuple(actions.differences(run)))


def _result(run: Transcript) -> str:
    return "\n".join(filter(None, [with_actions(output_of(run), run.actions), run.error]))
