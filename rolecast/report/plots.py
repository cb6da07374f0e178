"""The plots, drawn through matplotlib's object API, so that the host's pyplot state and backend are left alone."""

from __future__ import annotations

import io
import math
import re
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from rolecast.core.results import Combo, Findings
from rolecast.report.decision import is_estimated
from rolecast.report.labels import Spot, place
from rolecast.report.notation import assignment, dollars, duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_POINTS = 300
PAUSE_S = 600
CURVE_COLOURS = ("#8a4fb5", "#c77d0a", "#1d2733")
_MOST_ON_FRONTIER = 100
_MOST_LABELS = 20
_LABELS_IN_A_CROWD = 12
_NARROW = 3.5  # inches, which a phone shows at full size
_SPEND_STEPS = 400
_INK, _MUTED, _GRID, _FAINT, _ACCENT, _PICK = "#1d2733", "#5d6b7a", "#e8ecf0", "#9aa7b4", "#2563a8", "#0d7d5f"
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_BAD = "#b3362b"

Ranked = tuple[int, Combo]


@dataclass(frozen=True, slots=True)
class Curve:
    """A line to set beside the frontier. Each of its `points` is the cost of one run, and a score."""

    label: str
    points: Sequence[tuple[float, float]]


def notable(findings: Findings, most: int) -> list[Ranked]:
    """Up to `most` combinations with their ranks: the pick, those compared with it, the frontier, then by rank."""
    ranks = {tuple(combo.models.values()): rank for rank, combo in enumerate(findings.combos, 1)}
    first = (*findings.combos[:1], *_compared(findings), *findings.pareto[: min(most // 2, _MOST_ON_FRONTIER)])
    chosen = dict.fromkeys(ranks[tuple(combo.models.values())] for combo in (*first, *findings.combos[:most]))
    return [(rank, findings.combos[rank - 1]) for rank in list(chosen)[:most]]


def labelled(findings: Findings, ranked: Sequence[Ranked]) -> list[Ranked]:
    """Those of `ranked` that the Pareto plot numbers, by rank: all that it shows, or in a crowd the most notable."""
    placed = _placed(ranked)
    return sorted(placed[: _MOST_LABELS if len(placed) <= _MOST_LABELS else _LABELS_IN_A_CROWD], key=itemgetter(0))


def pareto_figure(
    findings: Findings,
    figure: Figure | None = None,
    *,
    key: bool = True,
    narrow: bool = False,
    curves: Sequence[Curve] = (),
) -> Figure:
    """Score against cost, or against latency where no cost is known, with intervals. Points are numbered by rank.

    It draws on `figure` if given, such as one from pyplot. With `key`, the numbered combinations are named below.
    `narrow` is for a phone. `curves` are drawn beside the frontier, if the axis is of cost.
    """
    ranked = notable(findings, MOST_POINTS)
    priced = any(combo.cost_usd is not None for _, combo in ranked)
    placed, numbered = _placed(ranked), labelled(findings, ranked)
    across = {rank: (combo.cost_usd or 0.0) * 1000 if priced else combo.latency_s for rank, combo in placed}
    inches = (_NARROW if narrow else 7.6), (4.0 if narrow else 4.5) + (0.2 * len(numbered) if key else 0)
    up = "Estimated score" if any(is_estimated(combo) for _, combo in ranked) else "Observed mean score"
    figure, axes = _canvas(figure, inches, "Cost of 1,000 runs" if priced else "Seconds a run", up)
    for rank, combo in reversed(placed):
        _point(axes, findings, rank, combo, across[rank], crowded=len(placed) > 40)
    front = sorted((across[rank], -combo.score) for rank, combo in placed if combo in findings.pareto)
    _trace(axes, [(x, -score) for x, score in front])
    values = list(across.values())
    for curve, colour in zip(curves if priced else (), cycle(CURVE_COLOURS)):
        values += _curve(axes, curve, colour)
    ceiling = findings.max_cost_usd and findings.max_cost_usd * 1000 if priced else findings.max_latency_s
    if ceiling and values and ceiling <= 4 * max(values):  # one far beyond every point would only squeeze them
        values.append(ceiling)
        _ceiling(axes, ceiling, f"Ceiling {dollars(ceiling) if priced else duration(ceiling)}")
    _scale_across(axes, values, "$" if priced else "", narrow=narrow)
    axes.margins(y=0.07)
    if key and numbered:
        lines = "\n".join(f"{rank:>3}  {assignment(combo.models)}" for rank, combo in numbered)
        figure.supxlabel(lines, x=0.02, ha="left", fontsize=8, color=_INK, linespacing=1.6, **_LITERAL)
    _number(figure, axes, {rank: (across[rank], combo.score) for rank, combo in placed}, {r for r, _ in numbered})
    return figure


def spend_curve(payments: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Seconds and the running total of `payments`, less pauses longer than `PAUSE_S`. Empty if nothing was paid."""
    times, totals = array("d", [0.0]), array("d", [0.0])
    latest = None
    for at, usd in payments:
        gap = 0.0 if latest is None else max(0.0, at - latest)
        latest = at if latest is None else max(at, latest)
        times.append(times[-1] + (gap if gap <= PAUSE_S else 0.0))
        totals.append(totals[-1] + usd)
    if not totals[-1]:
        return []
    moments = [(times[-1] or 1.0) * (step / _SPEND_STEPS) for step in range(_SPEND_STEPS + 1)]
    return [(0.0, 0.0), *((moment, totals[bisect_right(times, moment) - 1]) for moment in moments)]


def spend_figure(curve: Sequence[tuple[float, float]], budget_usd: float | None, *, narrow: bool = False) -> Figure:
    """A `spend_curve` that is not empty, with the budget."""
    span = curve[-1][0]
    unit, seconds = ("Hours", 3600) if span > 3 * 3600 else ("Minutes", 60) if span > 180 else ("Seconds", 1)
    x, y = [moment / seconds for moment, _ in curve], [total for _, total in curve]
    figure, axes = _canvas(None, (_NARROW, 2.2) if narrow else (10.6, 2.7), f"{unit} since the first payment", "Spend")
    axes.fill_between(x, y, color=_ACCENT, alpha=0.08, linewidth=0)
    axes.plot(x, y, color=_ACCENT, linewidth=1.8)
    if budget_usd and budget_usd <= 4 * y[-1]:  # a far higher line would flatten the curve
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
    rivals = [versus and versus.other for versus in (findings.baseline, findings.runner_up, findings.cheaper)]
    return [combo for combo in (findings.decision.contender, *rivals) if combo]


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


def _placed(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Those that have a place on the axis of cost, or all if none has."""
    return [item for item in ranked if item[1].cost_usd is not None] or list(ranked)


def _point(axes: Axes, findings: Findings, rank: int, combo: Combo, x: float, *, crowded: bool) -> None:
    if combo == findings.best:
        colour, size, layer, strength = _PICK, 11.0, 5, 0.9
    elif combo in findings.pareto:
        colour, size, layer, strength = _ACCENT, 7.5, 4, 0.4
    else:
        colour, size, layer, strength = _FAINT, 5.0 if crowded else 6.5, 2, 0.13 if crowded else 0.4
    marker = "s" if findings.baseline and combo == findings.baseline.other else "o"
    axes.plot([x, x], combo.interval, color=colour, alpha=strength, linewidth=1.3, zorder=layer - 0.5)
    face, edge = ("white", _BAD) if combo.unmet else (colour, "white")
    axes.plot(x, combo.score, marker=marker, ms=size, color=face, mec=edge, zorder=layer, gid=f"rank-{rank}")


def _ceiling(axes: Axes, x: float, words: str) -> None:
    axes.axvline(x, color=_BAD, linewidth=1, linestyle=(0, (4, 3)), gid="ceiling")
    above = axes.annotate(words, (x, 1), (0, 3), xycoords=axes.get_xaxis_transform(), textcoords="offset points")
    above.set(ha="center", color=_BAD, size=9, **_LITERAL)


def _curve(axes: Axes, curve: Curve, colour: str) -> list[float]:
    """Returns its places on the axis of cost."""
    x, scores = [usd * 1000 for usd, _ in curve.points], [score for _, score in curve.points]
    axes.plot(x, scores, color=colour, linewidth=1.8, marker="D", ms=4, zorder=3.2, gid=f"curve-{colour[1:]}")
    return x


def _trace(axes: Axes, front: Sequence[tuple[float, float]]) -> None:
    """Join the points where paying more buys a higher score. One on the frontier only for its speed lies below."""
    steps: list[tuple[float, float]] = []
    for x, score in front:
        if not steps or score > steps[-1][1]:
            steps.append((x, score))
    x_values, scores = [x for x, _ in steps], [score for _, score in steps]
    axes.plot(x_values, scores, linestyle=(0, (3, 2.5)), color=_ACCENT, linewidth=1.1, zorder=3)


def _scale_across(axes: Axes, values: Sequence[float], prefix: str, *, narrow: bool) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    positive = [value for value in values if value > 0]
    if positive and (ratio := max(positive) / min(positive)) > 12:
        if len(positive) == len(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < (30 if narrow else 1000) else (1,)))
        else:
            axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(min(positive))), linscale=0.4)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(f"{axes.get_xlabel()} (log scale)")
    elif narrow:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.margins(x=0.06)
    axes.xaxis.set_major_formatter(lambda value, _: _tick(value, prefix))


def _tick(value: float, prefix: str) -> str:
    digits = f"{round(value, 12):,.10g}"
    cents = "0" if prefix and digits[-2:-1] == "." else ""
    return f"{prefix}{digits}{cents}" if value >= 0 else ""


def _number(figure: Figure, axes: Axes, points: Mapping[int, Spot], numbered: Collection[int]) -> None:
    """Write the ranks of `numbered`. The layout is frozen first, since a label is placed for where the points are."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    axes.set_autoscale_on(False)
    per_pixel = 72 / figure.dpi
    spots = {rank: tuple(axes.transData.transform(point) * per_pixel) for rank, point in points.items()}
    lower, upper = map(tuple, axes.bbox.get_points() * per_pixel)
    others = [spot for rank, spot in spots.items() if rank not in numbered]
    for rank, label in place({r: spot for r, spot in spots.items() if r in numbered}, others, (lower, upper)).items():
        x, y = axes.transData.inverted().transform([length / per_pixel for length in label.at])
        if label.tied:
            axes.plot(*zip(points[rank], (x, y), strict=True), color=_INK, linewidth=0.6, zorder=5.5, gid=f"tie-{rank}")
        paper = {"boxstyle": "round,pad=0.1", "facecolor": "white", "linewidth": 0}
        number = axes.text(x, y, str(rank), ha="center", va="center_baseline", bbox=paper, gid=f"number-{rank}")
        number.set(color=_INK, size=9, weight="bold", zorder=6)
