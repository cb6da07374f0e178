"""The summary, for a terminal or a pipe. A name is never cut or wrapped: the layout gives way instead."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from rolecast.core.explanations import Account, Change
from rolecast.core.results import Combo, Findings, Transcript
from rolecast.report import decision, facts
from rolecast.report.notation import Scale, abridged, counted, duration, encodable, per_thousand

_TOP_ROWS = 10
_ALL_ROWS = 12
_LOSSES = 3
_SITES = 3
_TRACEBACKS = 3
_TRACEBACK_LINES = 14
_LONGEST_MESSAGE = 2000
_LONGEST_SAMPLE = 160
_WIDEST_PROSE = 100
_COLOURS = {"proven": "bold green", "likely": "bold green", "open": "bold yellow", "none": "bold red"}


def print_summary(findings: Findings, file: TextIO | None = None, account: Account | None = None) -> None:
    """Write the decision, the ranking, the spend, warnings and the commonest errors to `file`, or to stdout."""
    findings, account = decision.as_shown(findings), account or Account()
    page, scale = _Page(file or sys.stdout), Scale(findings.combos)
    _decision(page, findings, account, scale)
    for point in decision.comparisons(findings, scale):
        page.line()
        page.prose(point.title, style="bold")
        if account.proposed and point.combo == findings.decision.contender:
            _changes(page, account.proposed)
        else:
            page.models(point.combo.models, indent=2, style="cyan")
        page.prose(point.detail, indent=2)
    if account.losses:
        page.line()
        page.prose("Why other candidates lose", style="bold")
        for loss in account.losses[:_LOSSES]:
            page.labelled("  - ", loss.text)
    if findings.combos:
        _ranking(page, findings, scale)
    page.line()
    page.prose(decision.spending(findings))
    if decision.stopping(findings) not in decision.grounds(findings):
        page.prose(decision.stopping(findings))
    page.prose(f"Search {findings.search_id}, method {findings.method}, goal {findings.goal}.", style="dim")
    for warning in findings.warnings:
        page.line()
        page.prose(f"Warning: {warning}", style="yellow")
    _tracebacks(page, findings)


class _Page:
    """Every line passes through here, so nothing is read as markup and the stream can encode all of it."""

    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, force_jupyter=False, soft_wrap=True)
        self.width = max(self._console.width, 40)

    def safe(self, text: str) -> str:
        return encodable(text, self._console.encoding)

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(self.safe(text), style))

    def prose(self, text: str, indent: int = 0, style: str = "") -> None:
        self.labelled(" " * indent, text, style)

    def labelled(self, label: str, text: str, style: str = "") -> None:
        """`text`, wrapped in the space to the right of `label`, or below it if that leaves too little."""
        width = min(self.width, _WIDEST_PROSE)
        if cell_len(label) > width // 2:
            self.line(label.rstrip(), style)
            label = "    "
        for paragraph in abridged(text, _LONGEST_MESSAGE).split("\n"):
            room = width - cell_len(label)
            for line in textwrap.wrap(self.safe(paragraph), room, break_long_words=False, break_on_hyphens=False):
                self.line(label + line, style)
                label = " " * cell_len(label)

    def models(self, models: Mapping[str, str], indent: int, style: str = "") -> None:
        """A combination on as few lines as will hold it."""
        lines: list[str] = []
        for role, label in models.items():
            pair = self.safe(f"{role}={label}")
            if lines and indent + cell_len(f"{lines[-1]}  {pair}") <= self.width:
                lines[-1] += f"  {pair}"
            else:
                lines.append(pair)
        for line in lines:
            self.line(" " * indent + line, style)


def _decision(page: _Page, findings: Findings, account: Account, scale: Scale) -> None:
    """Advice follows the changes that it is for. Without advice, what is lacking comes before any combination."""
    best, advised = findings.best, decision.is_advised(findings)
    page.prose(decision.headline(findings), style=_COLOURS[findings.decision.status])
    if not advised:
        page.prose("\n".join(decision.grounds(findings)), indent=2)
    if best and not advised:
        page.line()
        page.prose(decision.advice(findings), style="bold")
    if best:
        _changes(page, decision.changes(findings, account))
        page.prose(f"{decision.advice(findings)}. " * advised + decision.figures(best, scale), indent=2)
    if findings.decision.status == "proven" and findings.bounds:  # it says which of them the proof leaves out
        page.prose("\n".join(decision.grounds(findings)), indent=2, style="dim")
    if agreement := decision.agreement(findings, scale):
        page.prose(agreement, indent=2, style="yellow")
    if brief := facts.in_brief(findings, scale):
        headings = _padded([page.safe(heading) for heading, _ in brief], right=False)
        for heading, (_, line) in zip(headings, brief, strict=True):
            page.labelled(f"  {heading}  ", line)
    _samples(page, account.samples)


def _changes(page: _Page, changes: Sequence[Change]) -> None:
    roles = _padded([page.safe(change.role) for change in changes], right=False)
    moves = [page.safe(c.after if c.before in (None, c.after) else f"{c.before} -> {c.after}") for c in changes]
    for role, move, padded, change in zip(roles, moves, _padded(moves, right=False), changes, strict=True):
        sites = ", ".join(change.sites[:_SITES]) + (", ..." if change.sites[_SITES:] else "")
        if change.before == change.after:
            page.labelled(
                f"  {role}  {move}  ", f"unchanged: {change.reason}" if change.reason else "unchanged", "cyan"
            )
        else:
            page.line(f"  {role}  {padded}  {sites}".rstrip(), "bold cyan")
        if change.adapted:
            page.prose(f"adapted: rolecast {'; '.join(change.adapted)}", indent=cell_len(role) + 4)


def _samples(page: _Page, samples: Sequence[Transcript]) -> None:
    for sample in samples:
        page.line()
        page.prose(f"Datapoint {sample.datapoint}", indent=2, style="bold")
        for heading, text in (("input", sample.input), ("expected", sample.expected), ("output", sample.output or "")):
            # On one line, so that a stray newline, which is often the whole cause, shows.
            page.labelled(f"    {heading:10}", repr(abridged(text, _LONGEST_SAMPLE)))


def _ranking(page: _Page, findings: Findings, scale: Scale) -> None:
    total = len(findings.combos)
    shown = findings.combos if total <= _ALL_ROWS else findings.combos[:_TOP_ROWS]
    ranks = _padded(["#", *map(str, range(1, len(shown) + 1))], right=True)
    marks = [" ", *("!" if combo.unmet else "*" if combo in findings.pareto else " " for combo in shown)]
    first = [rank + mark for rank, mark in zip(ranks, marks, strict=True)]
    names = [
        _padded([page.safe(text) for text in (role, *(combo.models[role] for combo in shown))], right=False)
        for role in findings.candidates
    ]
    figures = [_padded([page.safe(text) for text in column], right=True) for column in _figures(shown, scale)]
    fits = sum(cell_len(column[0]) + 2 for column in (first, *names, *figures)) - 2 <= page.width
    header, *rows = ("  ".join(cells).rstrip() for cells in zip(first, *(names if fits else ()), *figures, strict=True))
    if not fits and total > _ALL_ROWS // 2:  # each row then takes two lines or more
        shown = shown[: _TOP_ROWS // 2]
    page.line()
    page.line(header, "bold")
    for row, combo in zip(rows, shown, strict=False):
        page.line(row, "green" if combo == findings.best else "")
        if not fits:
            page.models(combo.models, indent=len(first[0]) + 2, style="cyan")
    hidden = sum(combo not in shown for combo in findings.pareto)
    frontier = f" ({hidden:,} on the frontier)" if hidden else ""
    notes = [
        any(map(decision.is_estimated, shown)) and "estimate: the method's, from all the scores.",
        "observed: the mean of its own n datapoints. $/1k: cost of 1,000 runs. time: latency of a run.",
        findings.pareto and "* On the frontier: nothing else is as good on score, cost and latency at once.",
        any(combo.unmet for combo in shown) and "! Breaks a bound.",
        len(shown) < total and f"Top {len(shown)} of {total:,}. The CSV export has the rest{frontier}.",
    ]
    page.prose(" ".join(note for note in notes if isinstance(note, str)), style="dim")


def _figures(combos: Sequence[Combo], scale: Scale) -> list[list[str]]:
    observed = ["observed", *(scale.score(c.score if c.observed is None else c.observed) for c in combos)]
    interval = ["95% interval", *(scale.interval(combo.interval) for combo in combos)]
    columns = [observed, interval]
    if any(map(decision.is_estimated, combos)):
        columns = [["estimate", *(scale.score(combo.score) for combo in combos)], interval, observed]
    columns += [
        ["n", *(f"{combo.n:,}" for combo in combos)],
        ["$/1k", *(per_thousand(combo.cost_usd) for combo in combos)],
        ["time", *(duration(combo.latency_s) for combo in combos)],
    ]
    if any(combo.failures for combo in combos):
        columns.append(["crashed", *(f"{combo.failures:,}" for combo in combos)])
    if any(combo.verdict for combo in combos):
        columns.append(["verdict", *(combo.verdict or "" for combo in combos)])
    return columns


def _tracebacks(page: _Page, findings: Findings) -> None:
    for failure in decision.commonest(findings)[:_TRACEBACKS]:
        page.line()
        page.prose(decision.failing(failure), style="bold red")
        page.models(failure.models, indent=2, style="cyan")
        lines = (failure.traceback or failure.error).rstrip().split("\n")
        if len(lines) > _TRACEBACK_LINES:
            page.line(f"  ({counted(len(lines) - _TRACEBACK_LINES, 'earlier line')} left out)", "dim")
        tail = lines[-_TRACEBACK_LINES:]
        for line in tail:
            page.line(f"  {abridged(line, _LONGEST_MESSAGE)}")
        if (headline := failure.error.partition("\n")[0]) not in "\n".join(tail):
            page.prose(headline, indent=2)
    if (more := len(findings.errors) - _TRACEBACKS) > 0:
        page.line()
        page.prose(f"The HTML report has {counted(more, 'other error')}.", style="dim")


def _padded(cells: Sequence[str], *, right: bool) -> list[str]:
    width = max(map(cell_len, cells))
    gaps = (" " * (width - cell_len(cell)) for cell in cells)
    return [gap + cell if right else cell + gap for gap, cell in zip(gaps, cells, strict=True)]
