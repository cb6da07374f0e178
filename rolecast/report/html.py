"""The HTML report: one file that needs no network, stays under 20 MB, and says what it left out."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from rolecast.core.explanations import Account, Explanation
from rolecast.core.results import Combo, Evidence, Findings
from rolecast.report import decision, facts, notation, plots
from rolecast.report.files import StrPath, replacing
from rolecast.report.next_steps import Commands
from rolecast.report.summary import subject_of, summarise

if TYPE_CHECKING:
    from jinja2 import Environment

Explain = Callable[[Mapping[str, str]], Explanation]

_MOST_ROWS = 300
_MOST_CRASHED = 60  # rows kept for setups that crashed, which a ranking by score would leave out first
_MOST_NOTICES = 20
_MOST_TAGS = 10
_MOST_METRICS = 20
_RANKED_METRICS = 3
_MOST_COLUMNS, _WIDEST_ROW = 4, 60  # with more roles, or more characters in their models, all share one column
_LONGEST_NAME = 200
_LONGEST_EXAMPLE = 1_200
_LONGEST_MESSAGE = 6_000


def write_html(
    findings: Findings,
    evidence: Evidence,
    path: StrPath,
    account: Account | None = None,
    explain: Explain | None = None,
    curves: Sequence[plots.Curve] = (),
    preface: Sequence[str] = (),
    commands: Commands | None = None,
) -> None:
    """Write the report. It holds the dataset's inputs and the agent's prompts and outputs: share it as you would those.

    `explain` says why a combination trails the pick, and `curves` are drawn beside the frontier. A `preface`, which
    is a heading and lines of text, stands above the summary.
    """
    findings, account = decision.as_shown(findings), account or Account()
    content = _content(findings, evidence, account, explain, curves)
    summary = summarise(findings, account, commands or Commands())
    with replacing(path) as file:
        file.writelines(_environment().get_template("report.html").generate(content, summary=summary, preface=preface))


def _content(
    findings: Findings, evidence: Evidence, account: Account, explain: Explain | None, curves: Sequence[plots.Curve]
) -> dict[str, Any]:
    from rolecast.report import calls, examples, transcripts

    scale, subject = notation.Scale(findings.combos), subject_of(findings)
    comparisons = decision.comparisons(findings, scale)
    ranked = _ranked(findings)
    ranks = {_key(combo): rank for rank, combo in ranked}
    excerpt = transcripts.excerpt(evidence, ranked, leaders=max(2, 1 + len(comparisons)))
    traced = calls.calls_of(evidence, ranked, excerpt)
    metrics = facts.metric_names(combo for _, combo in ranked)
    plotted = plots.notable(findings, plots.MOST_POINTS)
    # Each explanation fits a model and reads traces, so only the rivals get one of their own.
    explained = [*account.losses, *(explain(point.combo.models) for point in comparisons if explain)]
    total = len(findings.combos)
    left_out = [
        _shortfall("The ranking shows", len(ranked), total, "setups. The CSV export has them all"),
        _shortfall("The plot shows", len(plotted), total, "setups"),
        _shortfall("Outputs are shown for", len(excerpt.runs), total, "setups"),
        *excerpt.left_out,
        traced.left_out,
        _shortfall("The page shows the first", _MOST_METRICS, len(metrics), "metrics"),
        _shortfall("Scores by tag are shown for", _MOST_TAGS, len(findings.by_slice), "tags"),
        _shortfall("The page shows the commonest", _MOST_NOTICES, len(findings.errors), "kinds of error"),
        _shortfall("The page shows the first", _MOST_NOTICES, len(findings.warnings), "warnings"),
    ]
    script = "\n".join(map(_asset, ("report.js", "ranking.js", "outputs.js")))
    return {
        "findings": findings,
        "combinations": math.prod(map(len, findings.candidates.values())),
        "scale": scale,
        "account": account,
        "subject": subject,
        "examples": subject and examples.examples(findings, evidence, subject),
        "warnings": findings.warnings[:_MOST_NOTICES],
        "comparisons": comparisons,
        "rank_of": lambda combo: ranks[_key(combo)],
        "ranked": sorted(ranked, key=lambda item: item[0]),
        "frontier": {ranks.get(_key(combo)) for combo in findings.pareto},
        "estimated": any(decision.is_estimated(combo) for _, combo in ranked),
        "stacked": len(findings.candidates) > _MOST_COLUMNS
        or any(len("  ".join(combo.models.values())) > _WIDEST_ROW for _, combo in ranked),
        "ranked_metrics": [name for name in metrics if name != "score"][:_RANKED_METRICS],
        "plotted": {rank for rank, _ in plots.placed(plotted)},
        "unpriced": sum(combo.cost_usd is None for _, combo in plotted),
        "no_prices": all(combo.cost_usd is None for _, combo in plotted),
        "plot": plotted and _plot(findings, curves),
        "curves": curves,
        "curve_colours": plots.CURVE_COLOURS,
        "leaders": facts.leaders(findings),
        "metrics": metrics[:_MOST_METRICS],
        "slices": {tag: facts.slices(findings, tag) for tag in list(findings.by_slice)[:_MOST_TAGS]},
        "errors": decision.commonest(findings)[:_MOST_NOTICES],
        "excerpt": excerpt,
        "calls": traced,
        "reasons": {
            ranks[key]: _message(each.text) for each in explained if (key := tuple(each.models.values())) in ranks
        },
        "left_out": list(filter(None, left_out)),
        "style": _asset("report.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _ranked(findings: Findings) -> list[plots.Ranked]:
    """The combinations that get a row, the most notable first. Some room is kept for those that crash most."""
    notable = plots.notable(findings, _MOST_ROWS)
    crashed = [(rank, combo) for rank, combo in enumerate(findings.combos, 1) if combo.failures]
    crashed.sort(key=lambda item: -item[1].failures / item[1].n)
    kept = dict([*notable[: _MOST_ROWS - _MOST_CRASHED], *crashed[:_MOST_CRASHED], *notable])
    return list(kept.items())[:_MOST_ROWS]


def _key(combo: Combo) -> tuple[str, ...]:
    return tuple(combo.models.values())


def _plot(findings: Findings, curves: Sequence[plots.Curve]) -> dict[str, str]:
    """One for a desk and one for a phone, on which the first would shrink its numbers out of sight."""
    return {
        size: plots.inline_svg(plots.pareto_figure(findings, key=False, narrow=size == "narrow", curves=curves), name)
        for size, name in (("wide", "pareto"), ("narrow", "narrow-pareto"))
    }


def _message(text: str, limit: int = _LONGEST_MESSAGE) -> str:
    return notation.printable(notation.abridged(text, limit), keep="\n\t")


def _shortfall(lead: str, shown: int, total: int, things: str) -> str | None:
    """A sentence that says how many things the page shows, or `None` if it shows them all."""
    return f"{lead} {shown:,} of {total:,} {things}." if shown < total else None


@cache
def _environment() -> Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(decision=decision, facts=facts)
    environment.filters.update(
        name=lambda text: notation.printable(notation.abridged(text, _LONGEST_NAME)),
        message=_message,
        example=lambda text: _message(text, _LONGEST_EXAMPLE),
        metric=facts.metric,
        number="{:,}".format,
        counted=notation.counted,
        duration=notation.duration,
        per_thousand=notation.per_thousand,
        share=notation.share,
    )
    return environment


def _asset(name: str) -> str:
    return resources.files("rolecast.report").joinpath("page", name).read_text(encoding="utf-8")
