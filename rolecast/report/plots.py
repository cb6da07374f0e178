"""The plots, drawn through matplotlib's object API, so that the host's pyplot state and backend are left alone."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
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

MOST_POINTS = 100  # each takes about 5 ms to draw, twice
CURVE_COLOURS = ("#8a4fb5", "#c77d0a", "#1d2733")
_MOST_LABELS = 20
_LABELS_IN_A_CROWD = 12
_NARROW = 3.5  # inches, which a phone shows at full size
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
    first = (*findings.combos[:1], *_compared(findings), *findings.pareto[: most // 2])
    chosen = dict.fromkeys(ranks[tuple(combo.models.values())] for combo in (*first, *findings.combos[:most]))
    return [(rank, findings.combos[rank - 1]) for rank in list(chosen)[:most]]


def _numbered(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Those of `ranked` that the Pareto plot numbers, by rank: all that it shows, or in a crowd the most notable."""
    shown = placed(ranked)
    return sorted(shown[: _MOST_LABELS if len(shown) <= _MOST_LABELS else _LABELS_IN_A_CROWD], key=itemgetter(0))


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
    shown, numbered = placed(ranked), _numbered(ranked)
    across = {rank: (combo.cost_usd or 0.0) * 1000 if priced else combo.latency_s for rank, combo in shown}
    inches = (_NARROW if narrow else 7.6 if key else 11.0), (4.5 if key else 4.0) + (0.2 * len(numbered) if key else 0)
    up = "Estimated score" if any(is_estimated(combo) for _, combo in ranked) else "Average score"
    figure, axes = _canvas(figure, inches, "Cost of 1,000 runs" if priced else "Seconds a run", up)
    for rank, combo in reversed(shown):
        _point(axes, findings, rank, combo, across[rank], crowded=len(shown) > 40)
    front = sorted((across[rank], -combo.score) for rank, combo in shown if combo in findings.pareto)
    _frontier_line(axes, [(x, -score) for x, score in front])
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
    _number(figure, axes, {rank: (across[rank], combo.score) for rank, combo in shown}, {r for r, _ in numbered})
    return figure


def inline_svg(figure: Figure, name: str) -> str:
    """`figure` as an element for a page. Its ids start with `name`, so that two figures share none."""
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    buffer = io.StringIO()
    # `savefig` would draw everything twice, and follow the host's `savefig.*` settings.
    canvas: Any = FigureCanvasSVG(figure)
    canvas.print_svg(buffer, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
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


def placed(ranked: Sequence[Ranked]) -> list[Ranked]:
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


def _frontier_line(axes: Axes, front: Sequence[tuple[float, float]]) -> None:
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
            axes.xaxis.set_major_locator(LogLocator(subs=_log_ticks(ratio, narrow=narrow)))
        else:
            axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(min(positive))), linscale=0.4)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(f"{axes.get_xlabel()} (log scale)")
    elif narrow:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
    axes.margins(x=0.06)
    axes.xaxis.set_major_formatter(lambda value, _: _tick(value, prefix))


def _log_ticks(ratio: float, *, narrow: bool) -> tuple[int, ...]:
    """The ticks in each power of ten: as many as fit, and at least two over a range of this `ratio`."""
    if ratio < (30 if narrow else 1000):
        return 1, 2, 5
    return (1, 3) if ratio < 150 else (1,)


def _tick(value: float, prefix: str) -> str:
    digits = f"{round(value, 12):,.10g}"
    cents = "0" if prefix and digits[-2:-1] == "." else ""
    return f"{prefix}{digits}{cents}" if value >= 0 else ""


def _number(figure: Figure, axes: Axes, points: Mapping[int, Spot], numbered: Collection[int]) -> None:
    """Write the ranks of `numbered`. The layout is frozen first, since a label is placed for where the points are."""
    if layout := figure.get_layout_engine():
        layout.execute(figure)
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
