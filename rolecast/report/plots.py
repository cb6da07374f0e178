"""The plots, drawn through matplotlib's object API, so that the host's pyplot state and backend are left alone."""

from __future__ import annotations

import io
import math
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rolecast.core.results import Combo, Findings
from rolecast.report.notation import assignment, dollars

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_POINTS = 300
PAUSE_S = 600
_MOST_ON_FRONTIER = 100
_MOST_LABELS = 11
_SPEND_STEPS = 400
_INK, _MUTED, _GRID, _FAINT, _ACCENT, _PICK = "#1d2733", "#5d6b7a", "#e8ecf0", "#9aa7b4", "#2563a8", "#0d7d5f"
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LABEL_OFFSETS = ((-11, 8), (11, 8), (11, -9), (-11, -9))

Ranked = tuple[int, Combo]


def notable(findings: Findings, most: int) -> list[Ranked]:
    """Up to `most` combinations with their ranks: the pick, those compared with it, the frontier, then by rank."""
    ranks = {tuple(combo.models.values()): rank for rank, combo in enumerate(findings.combos, 1)}
    first = (*findings.combos[:1], *_compared(findings), *findings.pareto[: min(most // 2, _MOST_ON_FRONTIER)])
    chosen = dict.fromkeys(ranks[tuple(combo.models.values())] for combo in (*first, *findings.combos[:most]))
    return [(rank, findings.combos[rank - 1]) for rank in list(chosen)[:most]]


def labelled(findings: Findings, ranked: Sequence[Ranked]) -> list[Ranked]:
    """Those of `ranked` that the Pareto plot numbers, by rank."""
    special = (*findings.combos[:1], *_compared(findings), *findings.pareto)
    wanted = [item for item in ranked if item[1] in special]
    return sorted(wanted[:_MOST_LABELS], key=lambda item: item[0])


def pareto_figure(findings: Findings, figure: Figure | None = None, *, key: bool = True) -> Figure:
    """Score against cost, or against latency where no cost is known, with intervals. Points are numbered by rank.

    It draws on `figure` if given, such as one from pyplot. With `key`, the numbered combinations are named below.
    """
    ranked = notable(findings, MOST_POINTS)
    priced = any(combo.cost_usd is not None for _, combo in ranked)
    across = {rank: x for rank, combo in ranked if (x := _across(combo, priced)) is not None}
    numbered = labelled(findings, ranked)
    height = 4.5 + (0.2 * len(numbered) if key else 0)
    figure, axes = _canvas(figure, (7.6, height), "Cost of 1,000 runs" if priced else "Seconds a run", "Score")
    placed = [(rank, combo) for rank, combo in ranked if rank in across]
    for rank, combo in reversed(placed):
        _point(axes, findings, rank, combo, across[rank], crowded=len(placed) > 40)
    front = sorted((across[rank], -combo.score) for rank, combo in placed if combo in findings.pareto)
    _trace(axes, [(x, -score) for x, score in front])
    _scale_across(axes, list(across.values()), "$" if priced else "")
    if key and numbered:
        lines = "\n".join(f"{rank:>3}  {assignment(combo.models)}" for rank, combo in numbered)
        figure.supxlabel(lines, x=0.02, ha="left", fontsize=8, color=_INK, linespacing=1.6, **_LITERAL)
    _number(figure, axes, [(rank, across[rank], combo.score) for rank, combo in numbered if rank in across])
    return figure


def spend_figure(payments: Iterable[tuple[float, float]], budget_usd: float | None) -> Figure | None:
    """The running total of `payments`, less pauses longer than `PAUSE_S`. `None` if nothing was paid."""
    times, totals = array("d", [0.0]), array("d", [0.0])
    latest = None
    for at, usd in payments:
        gap = 0.0 if latest is None else max(0.0, at - latest)
        latest = at if latest is None else max(at, latest)
        times.append(times[-1] + (gap if gap <= PAUSE_S else 0.0))
        totals.append(totals[-1] + usd)
    if not totals[-1]:
        return None
    span = times[-1] or 1.0
    unit, seconds = ("Hours", 3600) if span > 3 * 3600 else ("Minutes", 60) if span > 180 else ("Seconds", 1)
    moments = [span * (step / _SPEND_STEPS) for step in range(_SPEND_STEPS + 1)]
    x = [0.0, *(moment / seconds for moment in moments)]
    y = [0.0, *(totals[bisect_right(times, moment) - 1] for moment in moments)]
    figure, axes = _canvas(None, (10.6, 2.7), f"{unit} since the first payment", "Spend")
    axes.fill_between(x, y, color=_ACCENT, alpha=0.08, linewidth=0)
    axes.plot(x, y, color=_ACCENT, linewidth=1.8)
    if budget_usd and budget_usd <= 4 * totals[-1]:  # a far higher line would flatten the curve
        axes.axhline(budget_usd, color=_MUTED, linewidth=1, linestyle=(0, (4, 3)))
        words = f"Budget {dollars(budget_usd)}"
        axes.annotate(words, (0, budget_usd), (6, -13), textcoords="offset points", color=_MUTED, size=9, **_LITERAL)
    axes.set_xlim(0, x[-1])
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(lambda value, _: _tick(value, "$"))
    return figure


def inline_svg(figure: Figure, name: str) -> str:
    """`figure` as an element for a page. Its ids start with `name`, so that two figures share none."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :])
    return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{name}-", svg)


def _compared(findings: Findings) -> list[Combo]:
    return [versus.other for versus in (findings.baseline, findings.runner_up, findings.cheaper) if versus]


def _canvas(figure: Figure | None, inches: tuple[float, float], across: str, up: str) -> tuple[Figure, Axes]:
    from matplotlib.figure import Figure

    if figure is None:
        figure = Figure(figsize=inches, facecolor="white")
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot(facecolor="white")
    axes.set_xlabel(across, color=_MUTED, size=9.5, labelpad=7)
    axes.set_ylabel(up, color=_MUTED, size=9.5, labelpad=7)
    axes.spines[:].set_visible(False)
    axes.grid(color=_GRID, linewidth=0.8)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", length=0, pad=6, labelsize=9, labelcolor=_MUTED)
    return figure, axes


def _across(combo: Combo, priced: bool) -> float | None:
    if not priced:
        return combo.latency_s
    return None if combo.cost_usd is None else combo.cost_usd * 1000


def _point(axes: Axes, findings: Findings, rank: int, combo: Combo, x: float, *, crowded: bool) -> None:
    if combo == findings.best:
        colour, size, layer, strength = _PICK, 11.0, 5, 0.9
    elif combo in findings.pareto:
        colour, size, layer, strength = _ACCENT, 7.5, 4, 0.4
    else:
        colour, size, layer, strength = _FAINT, 5.0 if crowded else 6.5, 2, 0.13 if crowded else 0.4
    marker = "s" if findings.baseline and combo == findings.baseline.other else "o"
    axes.plot([x, x], combo.interval, color=colour, alpha=strength, linewidth=1.3, zorder=layer - 0.5)
    axes.plot(x, combo.score, marker=marker, ms=size, color=colour, mec="white", zorder=layer, gid=f"rank-{rank}")


def _trace(axes: Axes, front: Sequence[tuple[float, float]]) -> None:
    """Join the points where paying more buys a higher score. One on the frontier only for its speed lies below."""
    steps: list[tuple[float, float]] = []
    for x, score in front:
        if not steps or score > steps[-1][1]:
            steps.append((x, score))
    x_values, scores = [x for x, _ in steps], [score for _, score in steps]
    axes.plot(x_values, scores, linestyle=(0, (3, 2.5)), color=_ACCENT, linewidth=1.1, zorder=3)


def _scale_across(axes: Axes, values: Sequence[float], prefix: str) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    positive = [value for value in values if value > 0]
    if positive and (ratio := max(positive) / min(positive)) > 12:
        if len(positive) == len(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 1000 else (1,)))
        else:
            axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(min(positive))), linscale=0.4)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(f"{axes.get_xlabel()} (log scale)")
    axes.margins(x=0.06)
    axes.xaxis.set_major_formatter(lambda value, _: _tick(value, prefix))


def _tick(value: float, prefix: str) -> str:
    digits = f"{round(value, 12):,.10g}"
    cents = "0" if prefix and digits[-2:-1] == "." else ""
    return f"{prefix}{digits}{cents}" if value >= 0 else ""


def _number(figure: Figure, axes: Axes, points: Sequence[tuple[int, float, float]]) -> None:
    """Put each rank beside its point, on the first side where it covers no other number or numbered point."""
    figure.draw_without_rendering()
    per_pixel = 72 / figure.dpi
    spots = [tuple(axes.transData.transform((x, y)) * per_pixel) for _, x, y in points]
    taken = list(spots)
    for (rank, x, y), (left, up) in zip(points, spots, strict=True):
        clearance = {
            (dx, dy): min(12.0, *(math.dist((left + dx, up + dy), spot) for spot in taken)) for dx, dy in _LABEL_OFFSETS
        }
        dx, dy = max(clearance, key=clearance.__getitem__)
        taken.append((left + dx, up + dy))
        label = axes.annotate(str(rank), (x, y), (dx, dy), textcoords="offset points", ha="center", va="center")
        label.set(color=_INK, size=9, weight="bold", zorder=6, in_layout=False)
