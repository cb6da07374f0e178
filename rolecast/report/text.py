"""The summary, laid out for a terminal or a pipe. It fits one screen, unless the details are asked for."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import TextIO

from rich.cells import cell_len

from rolecast.core.explanations import Account
from rolecast.core.results import Failure, Findings, Transcript
from rolecast.report import decision
from rolecast.report.details import print_details, print_traceback
from rolecast.report.next_steps import Commands
from rolecast.report.notation import abridged, counted
from rolecast.report.summary import Summary, subject_of, summarise
from rolecast.report.terminal import Terminal

_INDENT = 13  # the longest heading, and a space
_SITES = 2
_WARNINGS_LENGTH = 330  # about five lines; the first warning is shown whatever its length
_TRACEBACK_LINES = 8
_LONGEST_ERROR = 120
_LONGEST_SAMPLE = 160
_COLOURS = {"proven": "bold green", "likely": "bold green", "open": "bold yellow", "none": "bold red"}


def print_summary(
    findings: Findings,
    file: TextIO | None = None,
    account: Account | None = None,
    *,
    details: bool = False,
    commands: Commands | None = None,
) -> None:
    """Write the summary to `file`, or to stdout. With `details`, the ranking and the rest follow."""
    findings, account, commands = decision.as_shown(findings), account or Account(), commands or Commands()
    page, summary = Terminal(file or sys.stdout), summarise(findings, account, commands)
    page.prose(summary.headline, style=_COLOURS[findings.decision.status])
    page.prose(summary.obstacle)
    if findings.best is None and not details and (failure := _error_to_show(findings)):  # it is then the whole result
        print_traceback(page, failure, _TRACEBACK_LINES)
    _samples(page, account.samples, findings.labelled)
    page.line()
    _changes(page, summary)
    _answer(page, "You save", summary.saving)
    _answer(page, "How we know", summary.evidence)
    _answer(page, "Not checked", " ".join(summary.unchecked))
    _notices(page, findings, details)
    _answer(page, "Spent", summary.spent)
    for place, step in enumerate(summary.steps):
        _answer(page, "" if place else "Next", step.text)
        for command in step.commands:
            page.line(command, "cyan", " " * (_INDENT + 2))
    if details:
        print_details(page, findings, account)
    elif findings.combos:
        page.line(commands.details, "dim", "Ranking".ljust(_INDENT))


def _answer(page: Terminal, heading: str, text: str, style: str = "") -> None:
    page.labelled(heading.ljust(_INDENT), text, style)


def _changes(page: Terminal, summary: Summary) -> None:
    heading = "What changes"
    if summary.before_changes:
        _answer(page, heading, summary.before_changes)
        heading = ""
    roles = page.column([change.role for change in summary.changes])
    moves = page.column([f"{c.before} -> {c.after}" if c.before else c.after for c in summary.changes])
    for role, move, change in zip(roles, moves, summary.changes, strict=True):
        sites = ", ".join(change.sites[:_SITES]) + (", ..." if change.sites[_SITES:] else "")
        fits = _INDENT + cell_len(f"{role}  {move}  {sites}") <= page.width
        page.line(f"{role}  {move}  {sites if fits else ''}".rstrip(), "cyan", heading.ljust(_INDENT))
        heading = ""
        if not fits:
            page.prose(sites, _INDENT + 2)
        if change.adapted:
            page.prose(f"For this model, rolecast {'; '.join(change.adapted)}.", _INDENT + 2)
    if summary.kept:
        _answer(page, heading, f"Unchanged: {', '.join(f'{each.role} ({each.after})' for each in summary.kept)}.")


def _notices(page: Terminal, findings: Findings, details: bool) -> None:
    """The warnings, and the commonest error. The details have all of both."""
    fitting = sum(length <= _WARNINGS_LENGTH for length in accumulate(map(len, findings.warnings)))
    shown = findings.warnings if details else findings.warnings[: max(1, fitting)]
    for warning in shown:
        _answer(page, "Warning", warning, "yellow")
    if more := len(findings.warnings) - len(shown):
        _answer(page, "", f"The details have {counted(more, 'more warning')}.", "yellow")
    if findings.best and not details and (failure := _error_to_show(findings)):
        message = abridged(failure.error.partition("\n")[0], _LONGEST_ERROR)
        ours = (subject_of(findings) or findings.best).models
        common = failure.models if failure.combinations == 1 else failure.shared
        whose = "Only in other setups. " if any(ours[role] != label for role, label in common.items()) else ""
        _answer(page, "Errors", f"{whose}{decision.failing(failure)}: {message}", "red")


def _error_to_show(findings: Findings) -> Failure | None:
    """The commonest error, unless the reason for stopping has already quoted it and it has no traceback to add."""
    failure = next(iter(decision.commonest(findings)), None)
    is_told = failure and findings.stop_reason in decision.CUT_SHORT and failure.error in findings.stop_detail
    return None if failure and is_told and failure.source == "provider" else failure


def _samples(page: Terminal, samples: Sequence[Transcript], labelled: bool) -> None:
    for sample in samples:
        page.line()
        texts = {f"input {sample.datapoint}": sample.input, "expected" if labelled else "today's": sample.expected}
        for heading, text in (texts | {"output": sample.output or ""}).items():
            # As a literal, so that a stray newline, which is often the whole cause, shows.
            page.labelled(f"    {heading:10}", repr(abridged(text, _LONGEST_SAMPLE)))
