"""What follows the summary under `--details`: the pick's figures, its rivals, the ranking and the errors."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len

from rolecast.core.explanations import Account
from rolecast.core.results import Combo, Failure, Findings
from rolecast.report import decision, facts
from rolecast.report.notation import Scale, abridged, counted, duration, per_thousand
from rolecast.report.terminal import LONGEST_MESSAGE, Terminal

_TOP_ROWS = 10
_ALL_ROWS = 12
_LOSSES = 3
_TRACEBACKS = 3
_TRACEBACK_LINES = 14


def print_details(page: Terminal, findings: Findings, account: Account) -> None:
    """`findings` must come from `decision.as_shown`."""
    scale = Scale(findings.combos)
    if findings.best:
        _pick(page, findings, findings.best, account, scale)
    for point in decision.comparisons(findings, scale):
        page.line()
        page.prose(point.title, style="bold")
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
    page.prose(f"{decision.work(findings)} {decision.stopping(findings)}")
    page.prose(f"Search {findings.search_id}, method {findings.method}, goal {findings.goal}.", style="dim")
    for failure in decision.commonest(findings)[:_TRACEBACKS]:
        print_traceback(page, failure, _TRACEBACK_LINES)
    if (more := len(findings.errors) - _TRACEBACKS) > 0:
        page.line()
        page.prose(f"The HTML report has {counted(more, 'other error')}.", style="dim")


def print_traceback(page: Terminal, failure: Failure, most_lines: int) -> None:
    """Who raised an error, and the last lines of its traceback."""
    page.line()
    page.prose(decision.failing(failure), style="bold red")
    page.models(failure.models, indent=2, style="cyan")
    lines = (failure.traceback or failure.error).rstrip().split("\n")
    if len(lines) > most_lines:
        page.line(f"  ({counted(len(lines) - most_lines, 'earlier line')} left out)", "dim")
    tail = lines[-most_lines:]
    for line in tail:
        page.line(f"  {abridged(line, LONGEST_MESSAGE)}")
    if (headline := failure.error.partition("\n")[0]) not in "\n".join(tail):
        page.prose(headline, indent=2)


def _pick(page: Terminal, findings: Findings, best: Combo, account: Account, scale: Scale) -> None:
    page.line()
    page.prose("The pick in detail", style="bold")
    page.models(best.models, indent=2, style="cyan")
    for paragraph in (decision.figures(best, scale), findings.decision.reason, decision.agreement(findings, scale)):
        page.prose(paragraph or "", indent=2)
    stays = "\n".join(f"{change.role}: {change.reason}" for change in account.changes if change.reason)
    brief = [*[("Unchanged", stays)] * bool(stays), *facts.in_brief(findings, scale)]
    for heading, (_, line) in zip(page.column([heading for heading, _ in brief]), brief, strict=True):
        page.labelled(f"  {heading}  ", line)


def _ranking(page: Terminal, findings: Findings, scale: Scale) -> None:
    total = len(findings.combos)
    shown = findings.combos if total <= _ALL_ROWS else findings.combos[:_TOP_ROWS]
    ranks = page.column(["#", *map(str, range(1, len(shown) + 1))], right=True)
    marks = [" ", *("!" if combo.unmet else "*" if combo in findings.pareto else " " for combo in shown)]
    first = [rank + mark for rank, mark in zip(ranks, marks, strict=True)]
    names = [page.column([role, *(combo.models[role] for combo in shown)]) for role in findings.candidates]
    figures = [page.column(column, right=True) for column in _figures(shown, scale)]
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
        any(map(decision.is_estimated, shown)) and "estimate: the score expected on all inputs, going by every run.",
        "observed: the mean of its own n inputs. $/1k: cost of 1,000 runs. time: latency of a run.",
        findings.pareto and "* On the frontier: nothing else is as good on score, cost and latency at once.",
        any(combo.unmet for combo in shown) and "! Breaks a bound.",
        len(shown) < total and f"Top {len(shown)} of {total:,}. The CSV export has the rest{frontier}.",
    ]
    page.prose(" ".join(note for note in notes if isinstance(note, str)), style="dim")


def _figures(combos: Sequence[Combo], scale: Scale) -> list[list[str]]:
    observed = ["observed", *(scale.score(decision.average(combo)) for combo in combos)]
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
