"""The live display of a running search, for a terminal."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rolecast.core.events import Event, Progress, Started, Warned
from rolecast.core.results import Combo
from rolecast.report.notation import Scale, counted, dollars, duration, encodable, per_thousand

_LEADERS = 5
_BAR = 24


async def show(events: AsyncIterable[Event], file: TextIO | None = None) -> None:
    """Draw `events` on `file`, or on stderr, until they end.

    Warnings are printed above the display and stay. The display is erased at the end, and on cancellation.
    """
    console = Console(file=file or sys.stderr, force_jupyter=False)
    # What the agent prints goes above the display, unless it is bound for a pipe.
    on_terminal = sys.stdout is not None and sys.stdout.isatty()
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=on_terminal) as live:
        async for event in events:
            match event:
                case Started():
                    console.print(_text(console, _opening(event), "bold"), end="\n\n")
                    live.update(Text("Waiting for the first scores", "dim"), refresh=True)
                case Warned():
                    console.print(_text(console, f"Warning: {event.message}", "yellow"), soft_wrap=True)
                case Progress():
                    live.update(_display(console, event), refresh=True)


def _opening(event: Started) -> str:
    size = f"{counted(event.combinations, 'combination')} on {counted(event.datapoints, 'datapoint')}"
    reused = f" {counted(event.reused, 'score')} came from the store." if event.reused else ""
    return f"Searching {size} ({event.method}, goal {event.goal}).{reused}"


def _display(console: Console, event: Progress) -> RenderableType:
    work = f"{event.evaluations:,} scored, {event.failures:,} failed, {event.in_flight:,} running"
    left = "" if event.remaining_s is None else f", up to {duration(event.remaining_s)} left"
    parts = [_spend(event), Text(f"{work}. {duration(event.elapsed_s)} so far{left}.")]
    if waiting := [f"{model} ({count:,})" for model, count in event.throttled.items() if count]:
        parts.append(_text(console, f"Calls waiting for a rate limit: {', '.join(waiting)}", "yellow"))
    if event.leaders:
        parts += [Text(), _leaders(console, event.leaders[:_LEADERS])]
    return Group(*parts)


def _spend(event: Progress) -> RenderableType:
    if not event.spent_usd and event.leaders and all(combo.cost_usd is None for combo in event.leaders):
        return Text("Spend unknown", "bold")
    if not event.budget_usd:
        return Text(f"Spent {dollars(event.spent_usd)}, with no budget set", "bold")
    line = Table.grid(padding=(0, 2))
    words = Text(f"Spent {dollars(event.spent_usd)} of {dollars(event.budget_usd)}", "bold")
    line.add_row(words, ProgressBar(event.budget_usd, event.spent_usd, width=_BAR, complete_style="cyan"))
    return line


def _leaders(console: Console, leaders: tuple[Combo, ...]) -> Table:
    scale = Scale(leaders)
    table = Table(box=None, pad_edge=False)
    rows = [
        (scale.score(combo.score), scale.interval(combo.interval), per_thousand(combo.cost_usd), f"{combo.n:,}")
        for combo in leaders
    ]
    for heading, *cells in zip(("score", "95% interval", "$/1k", "n"), *rows, strict=True):
        table.add_column(heading, justify="right", no_wrap=True, min_width=max(map(cell_len, cells)))
    table.add_column(_text(console, " + ".join(leaders[0].models)), overflow="fold")
    for row, combo in zip(rows, leaders, strict=True):
        table.add_row(*row, _text(console, " + ".join(combo.models.values()), "cyan"))
    return table


def _text(console: Console, words: str, style: str = "") -> Text:
    return Text(encodable(words, console.encoding), style)
