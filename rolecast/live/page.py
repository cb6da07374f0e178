"""A rollout's status as one HTML file that needs no network and no script."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import resources

import jinja2

from rolecast.live import status as wording
from rolecast.live.experiment import RolloutSnapshot
from rolecast.live.status import RolloutStatus
from rolecast.report.files import replacing
from rolecast.report.notation import counted, dollars, printable

_Figure = Callable[[RolloutSnapshot], float | None]


@dataclass(frozen=True, slots=True)
class _Chart:
    """`lines` has each line's points, in a box of 100 by 100. `ticks` label the top, the middle and the bottom."""

    title: str
    note: str
    lines: dict[str, str]
    ticks: list[str]
    latest: dict[str, str]


def write_page(status: RolloutStatus, path: str | os.PathLike[str]) -> None:
    """Write the page. Raises a `ConfigError` if the file cannot be written."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(printable=printable, counted=counted)
    template = environment.from_string((resources.files("rolecast.live") / "page.html").read_text("utf-8"))
    history = status.history
    ends = [
        (each.runs, f"{datetime.fromtimestamp(each.at, UTC):%d %b %H:%M} UTC") for each in (history[0], history[-1])
    ]
    page = template.render(status=status, wording=wording, charts=_charts(history), ends=ends)
    with replacing(path) as file:
        file.write(page)


def _charts(history: Sequence[RolloutSnapshot]) -> list[_Chart]:
    percent = "{:.0%}".format
    charts = [
        _chart(
            "Evidence for a promotion",
            "The new models are promoted when this reaches 100%. It falls when they do worse than the margin allows.",
            history,
            {"evidence": lambda each: max(0.0, min(1.0, each.progress))},
            percent,
            (0.0, 1.0),
        ),
        _chart(
            "Saved so far",
            "What the runs on the new models would have cost on today's, less what they cost.",
            history,
            {"saved": lambda each: each.saved_usd},
            lambda usd: f"-{dollars(-usd)}" if usd < 0 else dollars(usd),
            (0.0, 0.0),
        ),
        _chart(
            "Mean outcome so far",
            "From 0 (the run failed) to 1 (it went well). The first few outcomes say little.",
            history,
            {"new models": lambda each: each.pick_score, "today's": lambda each: each.today_score},
            "{:.2f}".format,
            (0.0, 1.0),
        ),
        _chart(
            "Share of runs that get the new models",
            "It grows while they look good enough.",
            history,
            {"share": lambda each: each.share},
            percent,
            (0.0, 1.0),
        ),
    ]
    return [chart for chart in charts if chart.lines]


def _chart(
    title: str,
    note: str,
    history: Sequence[RolloutSnapshot],
    figures: Mapping[str, _Figure],
    written: Callable[[float], str],
    least_range: tuple[float, float],
) -> _Chart:
    series = {
        name: points
        for name, figure in figures.items()
        if (points := [(each.runs, value) for each in history if (value := figure(each)) is not None])
    }
    values = [*least_range, *(value for points in series.values() for _, value in points)]
    low, high = min(values), max(values)
    first, last = history[0].runs, history[-1].runs

    def place(runs: int, value: float) -> str:
        return f"{100 * (runs - first) / (last - first or 1):.2f},{100 - 100 * (value - low) / (high - low or 1):.2f}"

    lines = {name: " ".join(place(*point) for point in points) for name, points in series.items()}
    latest = {name: written(points[-1][1]) for name, points in series.items()}
    return _Chart(title, note, lines, [written(value) for value in (high, (low + high) / 2, low)], latest)
