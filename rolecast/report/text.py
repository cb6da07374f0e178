"""The summary, for a terminal or a pipe. A name is never cut or wrapped: the layout gives way instead."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from rolecast.core.results import Combo, Findings
from rolecast.report import decision
from rolecast.report.notation import Scale, abridged, counted, duration, encodable, per_thousand

_TOP_ROWS = 10
_ALL_ROWS = 12
_TRACEBACKS = 3
_TRACEBACK_LINES = 14
_LONGEST_MESSAGE = 2000
_WIDEST_PROSE = 100


def print_summary(findings: Findings, file: TextIO | None = None) -> None:
    """Write the decision, the ranking, the spend, warnings and the first tracebacks to `file`, or to stdout."""
    page = _Page(file or sys.stdout)
    scale = Scale(findings.combos)
    verdict = decision.verdict(findings, scale)
    page.prose(verdict.title, style="bold green" if findings.best else "bold red")
    if verdict.combo:
        page.cast(verdict.combo.models)
    page.prose(verdict.detail, indent=2)
    for point in decision.comparisons(findings, scale):
        page.line()
        page.prose(point.title, style="bold")
        if point.combo:
            page.models(point.combo.models, indent=2, style="cyan")
        page.prose(point.detail, indent=2)
    if findings.combos:
        _ranking(page, findings, scale)
    page.line()
    page.prose(decision.spending(findings))
    if decision.stopping(findings) not in verdict.detail:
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
        width = min(self.width, _WIDEST_PROSE) - indent
        for paragraph in abridged(text, _LONGEST_MESSAGE).split("\n"):
            for line in textwrap.wrap(self.safe(paragraph), width, break_long_words=False, break_on_hyphens=False):
                self.line(" " * indent + line, style)

    def cast(self, models: Mapping[str, str]) -> None:
        """A combination, one role a line."""
        roles = _padded([self.safe(role) for role in models], right=False)
        for role, label in zip(roles, models.values(), strict=True):
            self.line(f"  {role}  {label}", "bold cyan")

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


def _ranking(page: _Page, findings: Findings, scale: Scale) -> None:
    total = len(findings.combos)
    shown = findings.combos if total <= _ALL_ROWS else findings.combos[:_TOP_ROWS]
    ranks = _padded(["#", *map(str, range(1, len(shown) + 1))], right=True)
    marks = [" ", *("*" if combo in findings.pareto else " " for combo in shown)]
    first = [rank + mark for rank, mark in zip(ranks, marks, strict=True)]
    names = [
        _padded([page.safe(text) for text in (role, *(combo.models[role] for combo in shown))], right=False)
        for role in findings.candidates
    ]
    figures = [_padded([page.safe(text) for text in column], right=True) for column in _figures(shown, scale)]
    fits = sum(cell_len(column[0]) + 2 for column in (first, *names, *figures)) - 2 <= page.width
    header, *rows = ("  ".join(cells).rstrip() for cells in zip(first, *(names if fits else ()), *figures, strict=True))
    page.line()
    page.line(header, "bold")
    for row, combo in zip(rows, shown, strict=True):
        page.line(row, "green" if combo == findings.best else "")
        if not fits:
            page.models(combo.models, indent=len(first[0]) + 2, style="cyan")
    page.prose("$/1k: cost of 1,000 runs. time: latency of a run. fail: of the n evaluations.", style="dim")
    if findings.pareto:
        page.prose("* On the frontier: nothing else is as good on score, cost and latency at once.", style="dim")
    if len(shown) < total:
        hidden = sum(combo not in shown for combo in findings.pareto)
        frontier = f" ({hidden:,} on the frontier)" if hidden else ""
        page.prose(f"Top {len(shown)} of {total:,}. The CSV export has the rest{frontier}.", style="dim")


def _figures(combos: Sequence[Combo], scale: Scale) -> list[list[str]]:
    columns = [
        ["score", *(scale.score(combo.score) for combo in combos)],
        ["95% interval", *(scale.interval(combo.interval) for combo in combos)],
        ["$/1k", *(per_thousand(combo.cost_usd) for combo in combos)],
        ["time", *(duration(combo.latency_s) for combo in combos)],
        ["n", *(f"{combo.n:,}" for combo in combos)],
        ["fail", *(f"{combo.failures:,}" for combo in combos)],
    ]
    if any(combo.verdict for combo in combos):
        columns.append(["verdict", *(combo.verdict or "" for combo in combos)])
    return columns


def _tracebacks(page: _Page, findings: Findings) -> None:
    for failure in findings.errors[:_TRACEBACKS]:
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
