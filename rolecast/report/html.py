"""The HTML report: one file that needs no network, stays under 20 MB, and says what it left out."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

from rolecast.core.results import Evidence, Findings, ModelUse
from rolecast.report import decision, heatmaps, notation, plots
from rolecast.report.files import StrPath, replacing

if TYPE_CHECKING:
    from jinja2 import Template

_MOST_USES = 200
_MOST_NOTICES = 20
_WIDEST_ROW = 72  # beyond this many characters, a combination is written one role a line
_LONGEST_NAME = 200
_LONGEST_MESSAGE = 6_000


def write_html(findings: Findings, evidence: Evidence, path: StrPath) -> None:
    """Write the report. It holds the dataset's inputs and the agent's outputs, so share it as you would those."""
    with replacing(path) as file:
        file.writelines(_template().generate(_content(findings, evidence)))


def _content(findings: Findings, evidence: Evidence) -> dict[str, Any]:
    from rolecast.report import transcripts

    scale = notation.Scale(findings.combos)
    ranked = plots.notable(findings, plots.MOST_POINTS)
    excerpt = transcripts.excerpt(evidence, plots.notable(findings, transcripts.MOST_COMBINATIONS))
    maps, partial_maps = heatmaps.heatmaps(findings)
    usage = evidence.usage()
    spend = plots.spend_figure(evidence.spend(), findings.budget_usd)
    comparisons = decision.comparisons(findings, scale)
    total = len(findings.combos)
    left_out = [
        _shortfall("The plot and the ranking show", len(ranked), total, "combinations. The CSV export has them all"),
        _shortfall("Outputs are shown for", len(excerpt.runs), total, "combinations"),
        *excerpt.left_out,
        partial_maps
        and f"The heat maps cover up to {heatmaps.MOST_ROLES} roles, and the {heatmaps.MOST_CANDIDATES} "
        "best-ranked candidates of each.",
        _shortfall("Cost and tokens are shown for the dearest", _MOST_USES, len(usage), "pairs of role and model"),
        _shortfall("The page shows the first", _MOST_NOTICES, len(findings.errors), "errors"),
        _shortfall("The page shows the first", _MOST_NOTICES, len(findings.warnings), "warnings"),
    ]
    script = _asset("report.js")
    return {
        "findings": findings,
        "combinations": math.prod(map(len, findings.candidates.values())),
        "scale": scale,
        "verdict": decision.verdict(findings, scale),
        "comparisons": comparisons,
        "reach": max((abs(end) for point in comparisons if point.versus for end in point.versus.interval), default=0),
        "warnings": findings.warnings[:_MOST_NOTICES],
        "errors": findings.errors[:_MOST_NOTICES],
        "ranked": sorted(ranked, key=lambda item: item[0]),
        "stacked": any(len("  ".join(combo.models.values())) > _WIDEST_ROW for _, combo in ranked),
        "labelled": plots.labelled(findings, ranked),
        "unpriced": sum(combo.cost_usd is None for _, combo in ranked),
        "pareto_svg": ranked and plots.inline_svg(plots.pareto_figure(findings, key=False), "pareto"),
        "heatmaps": maps,
        "usage": _dearest(usage, list(findings.candidates)),
        "spend_svg": spend and plots.inline_svg(spend, "spend"),
        "pause_s": plots.PAUSE_S,
        "excerpt": excerpt,
        "left_out": list(filter(None, left_out)),
        "style": _asset("report.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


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
    environment.globals["decision"] = decision
    environment.filters.update(
        name=lambda text: notation.printable(notation.abridged(text, _LONGEST_NAME)),
        message=lambda text: notation.printable(notation.abridged(text, _LONGEST_MESSAGE), keep="\n\t"),
        number="{:,}".format,
        counted=notation.counted,
        dollars=notation.dollars,
        duration=notation.duration,
        per_thousand=notation.per_thousand,
    )
    return environment.from_string(_asset("report.html"))


def _asset(name: str) -> str:
    return resources.files("rolecast.report").joinpath("page", name).read_text(encoding="utf-8")
