"""The findings in words. The summary, the HTML report and the exports all say these, so they cannot disagree.

Nothing is judged here. Whatever reads as advice follows from `findings.decision` alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import zip_longest

from rolecast.core.explanations import Account, Change
from rolecast.core.results import Combo, Comparison, Failure, Findings, StopReason
from rolecast.core.stakes import ERROR
from rolecast.report.notation import Scale, counted, dollars, duration, per_thousand

# These say why the spending stopped, and leave it to the decision what that showed.
_STOPS: dict[StopReason, str] = {
    "complete": "the method ran its course",
    "confident": "the method saw no need to go on",
    "inconclusive": "the method expected no more from this dataset",
    "budget": "the budget ran out",
    "stopped": "cut short",
    "failing": "it kept failing",
    "provider": "a provider could not serve it",
    "unpriced": "a call had no known price",
    "unfinished": "not yet, as it is still running or was interrupted",
}
_CUT_SHORT = ("stopped", "failing", "provider", "unpriced", "unfinished")
_SOURCES = {"agent": "The agent", "eval_fn": "eval_fn", "provider": "The provider"}
_PURPOSES = {
    "candidates": "scored runs",
    "references": "today's outputs",
    "judge": "the judge",
    "controls": "checking the judge",
    "selector": "the method's own calls",
    "unattributed": "calls outside any run",
}
_FEW_SHARED = 10


@dataclass(frozen=True, slots=True)
class Point:
    """What there is to say of one combination beside the pick. `versus` sets it against the pick."""

    title: str
    detail: str
    combo: Combo
    versus: Comparison | None = None


def as_shown(findings: Findings) -> Findings:
    """Without a pick where none is worth having, though some combination ranks first."""
    if findings.decision.status != "none":
        return findings
    return replace(findings, best=None, runner_up=None, cheaper=None, baseline=None, pareto=())


def headline(findings: Findings) -> str:
    """The decision's status and its claim, word for word."""
    decision = findings.decision
    match decision.status:
        case "proven":
            return f"Proven: {decision.claim} ({counted(decision.rows, 'datapoint')}, {ERROR:.0%} error)"
        case "likely":
            return f"Likely: {decision.claim} ({min(math.floor(100 * decision.chance + 1e-9), 99)}% chance)"
        case "open":
            return f'Open: this is not yet shown: "{decision.claim}"'
        case "none":
            return f"No pick: {decision.claim}"


def grounds(findings: Findings) -> list[str]:
    """What an open question lacks and what would settle it, or why there is no pick. Else what the advice rests on."""
    decision = findings.decision
    if decision.status == "open":
        is_explained = decision.unmet and decision.more_rows is None  # the reason says what to do
        return [f"{decision.reason} {'' if is_explained else _settling(findings)}".strip()]
    if decision.status != "none":
        return [decision.reason] if decision.reason else []
    if decision.unmet:
        return [decision.reason]
    if any(combo.failures < combo.n for combo in findings.combos):
        unmet = findings.bounds or findings.goal.startswith("above")
        hint = "The ranking shows how near each combination came. Relax the goal or a bound, or add candidates."
        return [hint] if unmet and len({combo.observed for combo in findings.combos}) > 1 else []
    cause = stopping(findings)
    return [*(failure.error for failure in findings.errors[:1] if failure.error not in cause), cause]


def is_advised(findings: Findings) -> bool:
    """Whether the decision supports deploying the pick."""
    return findings.decision.status in ("proven", "likely")


def advice(findings: Findings) -> str:
    """What to do with the pick."""
    keeps = findings.baseline is not None and findings.baseline.other == findings.best
    if is_advised(findings):
        change = "Ship this" if findings.decision.scope == "runs" else "Start a rollout of this"
        return "Keep your baseline" if keeps else change
    if keeps:
        return "Keep your baseline for now"
    return "The leader so far" + (", from a search that did not finish" if findings.stop_reason in _CUT_SHORT else "")


def changes(findings: Findings, account: Account) -> tuple[Change, ...]:
    """The pick's, or as much of them as is known with no store to read."""
    if account.changes or findings.best is None:
        return account.changes
    before = findings.baseline.other.models if findings.baseline else {}
    return tuple(Change(role, before.get(role), label) for role, label in findings.best.models.items())


def is_estimated(combo: Combo) -> bool:
    """Whether its score is the method's estimate, and not the plain mean of its own rows."""
    return combo.observed is not None and not math.isclose(combo.score, combo.observed, abs_tol=1e-9)


def figures(combo: Combo, scale: Scale, pick: Combo | None = None) -> str:
    """A combination's score, with each figure named, and what a run takes. Beside a `pick`, it is briefer."""
    rows = counted(combo.n, "datapoint")
    score = scale.score(combo.score) + ("" if pick else f" (95% interval {scale.interval(combo.interval)})")
    if is_estimated(combo):
        score = f"Estimated score {score}, observed mean {scale.score(combo.observed or 0.0)} on {rows}"
    else:
        score = f"Observed mean score {score} on {rows}"
    takes = _relative(combo.cost_usd, pick.cost_usd) if pick else f" and {duration(combo.latency_s)} a run"
    crashes = f" It crashed on {combo.failures:,} of them." if combo.failures else ""
    breaks = f" It breaks {', '.join(combo.unmet)}." if pick and combo.unmet else ""
    return f"{score}, at {_price(combo)}{takes}.{crashes}{breaks}"


def agreement(findings: Findings, scale: Scale) -> str | None:
    """What a score means where there are no labels."""
    if findings.labelled:
        return None
    words = "With no labels, a score is agreement with the baseline's outputs, and agreement is not correctness."
    if findings.baseline is None or (own := findings.baseline.other).observed is None:
        return words
    rows = counted(own.n, "datapoint")
    figure = scale.score(own.observed)
    return f"{words} The baseline's agreement with itself is {figure}, on {rows}. That score is a tie with it."


def comparisons(findings: Findings, scale: Scale) -> list[Point]:
    """The pick against its rivals. One that is a rival in several ways is spoken of once."""
    if (best := findings.best) is None:
        return []
    rivals = {"your baseline": findings.baseline}
    if not findings.goal.startswith("match"):  # there, only a proof may speak for a cheaper combination
        rivals |= {"the runner-up": findings.runner_up, "the cheapest close rival": findings.cheaper}
    contender = findings.decision.contender
    named: list[tuple[str, Combo, Comparison | None]] = [("the contender", contender, None)] if contender else []
    named += [(name, versus.other, versus) for name, versus in rivals.items() if versus]
    points = []
    for labels in dict.fromkeys(tuple(combo.models.values()) for _, combo, _ in named if combo.models != best.models):
        (name, combo, _), *more = own = [each for each in named if tuple(each[1].models.values()) == labels]
        also = f", which is also {' and '.join(name for name, _, _ in more)}" if more else ""
        title, detail = f"{name.capitalize()}{also}", figures(combo, scale, best)
        if versus := next((versus for _, _, versus in own if versus), None):
            title += f"{',' if more else ''} {_standing(versus)}"
            detail += f" {_difference(versus, best, scale)}"
        points.append(Point(title, detail, combo, versus))
    return points


def spending(findings: Findings) -> str:
    """What the search paid, and for how much work."""
    work = counted(findings.evaluations, "evaluation")
    unpriced = any(combo.cost_usd is None and combo.failures < combo.n for combo in findings.combos)
    budget = "" if findings.budget_usd is None else f" of a {dollars(findings.budget_usd)} budget"
    if unpriced and not findings.spent_usd:
        sentences = [f"The spend on {work} is unknown."]
    else:
        sentences = [f"Spent {'at least ' if unpriced else ''}{dollars(findings.spent_usd)}{budget} on {work}."]
    if len(parts := findings.spent_by_purpose) > 1:
        sentences.append(f"That is {', '.join(f'{dollars(usd)} on {_PURPOSES[name]}' for name, usd in parts.items())}.")
    if findings.decision.status == "proven" and (runs := findings.decision.payback_runs):
        sentences.append(f"The saving pays for the search after {counted(runs, 'run')}.")
    if findings.resumed_usd:
        sentences.append(f"Earlier runs paid {dollars(findings.resumed_usd)} of that.")
    if findings.reused:
        sentences.append(f"{counted(findings.reused, 'score')} came from the store.")
    if findings.skipped:
        sentences.append(f"{findings.skipped:,} more got no score.")
    return " ".join(sentences)


def stopping(findings: Findings) -> str:
    """Why the search ended."""
    return f"Ended: {_STOPS[findings.stop_reason]}. {findings.stop_detail}".strip()


def commonest(findings: Findings) -> list[Failure]:
    """The errors, the most frequent first. Classes take turns, so that one with many messages hides no other."""
    classes: dict[str, list[Failure]] = {}
    for failure in sorted(findings.errors, key=lambda failure: -failure.count):
        classes.setdefault(failure.error.partition(":")[0], []).append(failure)
    return [failure for turn in zip_longest(*classes.values()) for failure in turn if failure]


def failing(failure: Failure) -> str:
    """Who raised an error, how often, and where first."""
    if failure.count == 1:
        return f"{_SOURCES[failure.source]} raised this once, on datapoint {failure.datapoint}"
    what = "this or a like error" if failure.varied else "this"
    spread = f" in {failure.combinations:,} combinations" if failure.combinations > 1 else ""
    if spread and failure.shared:
        spread += f", all with {', '.join(f'{role}={label}' for role, label in failure.shared.items())}"
    return (
        f"{_SOURCES[failure.source]} raised {what} {failure.count:,} times{spread}, first on datapoint "
        f"{failure.datapoint}"
    )


def _settling(findings: Findings) -> str:
    decision = findings.decision
    if decision.more_rows is None:
        if findings.stop_reason == "budget":
            return "Run it again with a higher budget to carry on."
        if findings.stop_reason in _CUT_SHORT:
            return "Run it again to carry on."
        return "More datapoints are not expected to settle it."
    price = "at an unknown cost" if decision.more_usd is None else f"for about {dollars(decision.more_usd)}"
    words = f"About {counted(decision.more_rows, 'more datapoint')} could settle it, {price}."
    if decision.new_rows:
        return f"{words} The dataset lacks {decision.new_rows:,} of them."
    return f"{words} Run it again with a higher budget." if findings.stop_reason == "budget" else words


def _standing(versus: Comparison) -> str:
    if versus.interval[0] > 0:
        return "scores clearly lower than the pick"
    if versus.interval[1] < 0:
        return "scores clearly higher than the pick"
    if versus.n < _FEW_SHARED:
        return "shares too few datapoints with the pick to tell"
    return "is not clearly better or worse than the pick"


def _difference(versus: Comparison, best: Combo, scale: Scale) -> str:
    low, high = versus.interval
    kind = "estimated" if is_estimated(best) or is_estimated(versus.other) else "observed"
    return (
        f"The pick's {kind} lead is {scale.signed(versus.difference)} ({scale.signed(low)} to {scale.signed(high)}), "
        f"from {counted(versus.n, 'shared datapoint')}."
    )


def _price(combo: Combo) -> str:
    return "an unknown cost" if combo.cost_usd is None else f"{per_thousand(combo.cost_usd)} per 1,000 runs"


def _relative(cost_usd: float | None, pick_usd: float | None) -> str:
    if not cost_usd or not pick_usd or abs((ratio := cost_usd / pick_usd) - 1) < 0.01:
        return ""
    if ratio >= 2:
        return f", {ratio:,.1f} times the pick's cost"
    return f", {min(abs(ratio - 1), 0.99):.0%} {'more' if ratio > 1 else 'less'} than the pick"
