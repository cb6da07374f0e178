"""The HTML report: one file that needs no network, stays under 20 MB, and says what it left out."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

from rolecast.core.explanations import Account, Explanation
from rolecast.core.results import Evidence, Findings, ModelUse
from rolecast.report import decision, facts, heatmaps, notation, plots
from rolecast.report.files import StrPath, replacing

if TYPE_CHECKING:
    from jinja2 import Template
    from matplotlib.figure import Figure

Explain = Callable[[Mapping[str, str]], Explanation]

_MOST_USES = 200
_MOST_NOTICES = 20
_MOST_TAGS = 10
_LEAST_REACH = 0.1  # of the pick's score, for a gauge, so that a narrow interval looks narrow
_MOST_METRICS = 20
_WIDEST_ROW = 72  # beyond this many characters, a combination is written one role a line
_LONGEST_NAME = 200
_LONGEST_MESSAGE = 6_000


def write_html(
    findings: Findings,
    evidence: Evidence,
    path: StrPath,
    account: Account | None = None,
    explain: Explain | None = None,
    curves: Sequence[plots.Curve] = (),
    preface: Sequence[str] = (),
) -> None:
    """Write the report. It holds the dataset's inputs and the agent's prompts and outputs: share it as you would those.

    `explain` says why a combination trails the pick, and `curves` are drawn beside the frontier. A `preface`, which
    is a heading and lines of text, stands above the decision.
    """
    content = _content(decision.as_shown(findings), evidence, account or Account(), explain, curves)
    with replacing(path) as file:
        file.writelines(_template().generate(content, preface=preface))


def _content(
    findings: Findings, evidence: Evidence, account: Account, explain: Explain | None, curves: Sequence[plots.Curve]
) -> dict[str, Any]:
    from rolecast.report import calls, transcripts

    scale = notation.Scale(findings.combos)
    ranked = plots.notable(findings, plots.MOST_POINTS)
    offered = plots.notable(findings, transcripts.MOST_COMBINATIONS)
    excerpt = transcripts.excerpt(evidence, offered)
    traced = calls.calls_of(evidence, offered, excerpt)
    metrics = list(dict.fromkeys(name for _, combo in ranked for name in combo.metrics))
    maps, partial_maps = heatmaps.heatmaps(findings)
    usage = evidence.usage()
    spend = plots.spend_curve(evidence.spend())
    comparisons = decision.comparisons(findings, scale)
    ends = [abs(end) for point in comparisons if point.versus for end in point.versus.interval]
    ends += [_LEAST_REACH * abs(combo.score) for combo in findings.combos[:1]]
    total = len(findings.combos)
    left_out = [
        _shortfall("The plot and the ranking show", len(ranked), total, "combinations. The CSV export has them all"),
        _shortfall("Outputs are shown for", len(excerpt.runs), total, "combinations"),
        *excerpt.left_out,
        traced.left_out,
        _shortfall("The page shows the first", _MOST_METRICS, len(metrics), "metrics"),
        _shortfall("Slices are shown for", _MOST_TAGS, len(findings.by_slice), "tags"),
        partial_maps
        and f"The heat maps cover up to {heatmaps.MOST_ROLES} roles, and the {heatmaps.MOST_CANDIDATES} "
        "best-ranked candidates of each.",
        _shortfall("Cost and tokens are shown for the dearest", _MOST_USES, len(usage), "pairs of role and model"),
        _shortfall("The page shows the commonest", _MOST_NOTICES, len(findings.errors), "kinds of error"),
        _shortfall("The page shows the first", _MOST_NOTICES, len(findings.warnings), "warnings"),
    ]
    script = _asset("report.js")
    return {
        "findings": findings,
        "combinations": math.prod(map(len, findings.candidates.values())),
        "scale": scale,
        "account": account,
        "estimated": any(decision.is_estimated(combo) for _, combo in ranked),
        "leaders": facts.leaders(findings),
        "metrics": metrics[:_MOST_METRICS],
        "slices": {tag: facts.slices(findings, tag) for tag in list(findings.by_slice)[:_MOST_TAGS]},
        "comparisons": comparisons,
        "reach": max(ends, default=0),
        "warnings": findings.warnings[:_MOST_NOTICES],
        "errors": decision.commonest(findings)[:_MOST_NOTICES],
        "ranked": sorted(ranked, key=lambda item: item[0]),
        "stacked": any(len("  ".join(combo.models.values())) > _WIDEST_ROW for _, combo in ranked),
        "labelled": plots.labelled(findings, ranked),
        "unpriced": sum(combo.cost_usd is None for _, combo in ranked),
        "pareto_svg": ranked
        and _both_sizes(
            "pareto", lambda narrow: plots.pareto_figure(findings, key=False, narrow=narrow, curves=curves)
        ),
        "curves": curves,
        "curve_colours": plots.CURVE_COLOURS,
        "heatmaps": maps,
        "usage": _dearest(usage, list(findings.candidates)),
        "spend_svg": spend
        and _both_sizes("spend", lambda narrow: plots.spend_figure(spend, findings.budget_usd, narrow=narrow)),
        "pause_s": plots.PAUSE_S,
        "excerpt": excerpt,
        "calls": traced,
        "reasons": {
            rank: _message(explain(combo.models).text)
            for rank, combo in offered
            if explain and findings.best and combo != findings.best and rank in excerpt.runs
        },
        "left_out": list(filter(None, left_out)),
        "style": _asset("report.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _both_sizes(name: str, draw: Callable[[bool], Figure]) -> dict[str, str]:
    """A plot for a desk and one for a phone, on which the first would shrink its numbers out of sight."""
    return {"wide": plots.inline_svg(draw(False), name), "narrow": plots.inline_svg(draw(True), f"narrow-{name}")}


def _message(text: str) -> str:
    return notation.printable(notation.abridged(text, _LONGEST_MESSAGE), keep="\n\t")


def _shortfall(lead: str, shown: int, total: int, things: str) -> str | None:
    return f"{lead} {shown:,} of {total:,} {things}." if shown < total else None


def _dearest(usage: Sequence[ModelUse], roles: list[str]) -> list[ModelUse]:
    """The dearest uses, grouped by role, with the agent's own roles first."""
    kept = sorted(usage, key=lambda use: -(use.cost_usd or 0.0))[:_MOST_USES]
    return sorted(kept, key=lambda use: (roles.index(use.role) if use.role in roles else len(roles), use.role))


def _template() -> Template:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(decision=decision, facts=facts)
    environment.filters.update(
        name=lambda text: notation.printable(notation.abridged(text, _LONGEST_NAME)),
        message=_message,
        metric=facts.metric,
        number="{:,}".format,
        counted=notation.counted,
        dollars=notation.dollars,
        duration=notation.duration,
        per_thousand=notation.per_thousand,
    )
    return environment.from_string(_asset("report.html"))


def _asset(name: str) -> str:
    return resources.files("rolecast.report").joinpath("page", name).read_text(encoding="utf-8")
