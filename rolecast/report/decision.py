"""The findings in words: what to ship, how it compares, and why the search stopped. Text and HTML both say these."""

from __future__ import annotations

from dataclasses import dataclass

from rolecast.core.results import Combo, Comparison, Failure, Findings, StopReason
from rolecast.report.notation import Scale, counted, dollars, duration, per_thousand

_STOPS: dict[StopReason, str] = {
    "complete": "the method ran its course",
    "confident": "confident in the decision",
    "inconclusive": "inconclusive on this dataset",
    "budget": "the budget ran out",
    "stopped": "cut short",
    "failing": "it kept failing",
    "provider": "a provider could not serve it",
    "unpriced": "a call had no known price",
    "unfinished": "not yet, as it is still running or was interrupted",
}
_CUT_SHORT = ("stopped", "failing", "provider", "unpriced", "unfinished")
_SOURCES = {"agent": "The agent", "eval_fn": "eval_fn", "provider": "The provider"}


@dataclass(frozen=True, slots=True)
class Point:
    """One thing to tell the reader, and the combination that it is about. `versus` sets that against the pick."""

    title: str
    detail: str
    combo: Combo | None = None
    versus: Comparison | None = None


def verdict(findings: Findings, scale: Scale) -> Point:
    """The pick and its figures or, when there is none, the cause."""
    if (best := findings.best) is None:
        return _no_pick(findings)
    detail = (
        f"It scores {scale.score(best.score)} (95% interval {scale.interval(best.interval)}) on "
        f"{counted(best.n, 'datapoint')}, at {_price(best)} and {duration(best.latency_s)} a run."
    )
    if best.failures:
        detail += f" It failed on {best.failures:,} of them."
    cut_short = findings.stop_reason in _CUT_SHORT
    return Point("Best so far, from a search that did not finish" if cut_short else "Ship this", detail, best)


def comparisons(findings: Findings, scale: Scale) -> list[Point]:
    """The pick against the runner-up, the cheapest that is not clearly worse, and the baseline."""
    if (best := findings.best) is None:
        return []
    points = []
    if versus := findings.runner_up:
        points.append(_paired(_runner_up_title(versus), versus, best, scale))
    if versus := findings.cheaper:
        points.append(_paired("The cheapest that is not clearly worse", versus, best, scale))
    elif best.cost_usd is not None and any(_costs_less(combo, best.cost_usd) for combo in findings.combos):
        detail = "Each cheaper combination is clearly worse, was tried too little to tell, or is over a ceiling."
        points.append(Point("Nothing cheaper was shown to do as well", detail))
    if versus := findings.baseline:
        if versus.other.models == best.models:
            points.append(Point("Keep your baseline", "The pick is the combination that you already use."))
        else:
            points.append(_paired(_baseline_title(versus), versus, best, scale))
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


def failing(failure: Failure) -> str:
    """Who failed, how often, and where first."""
    where = f"{counted(failure.count, 'time')}, first" if failure.count > 1 else "once,"
    return f"{_SOURCES[failure.source]} failed {where} on datapoint {failure.datapoint}"


def _no_pick(findings: Findings) -> Point:
    if not findings.combos:
        cause = "no evaluation got a score"
    elif all(combo.failures == combo.n for combo in findings.combos):
        cause = "every evaluation failed"
    else:
        return Point(
            f"No pick: nothing meets the goal ({findings.goal}) and the ceilings",
            "The ranking shows how near each combination came. Relax the goal or a ceiling, or add candidates.",
        )
    detail = stopping(findings)
    if findings.errors and findings.errors[0].error not in detail:
        detail = f"{findings.errors[0].error}\n{detail}"
    return Point(f"No pick: {cause}", detail)


def _runner_up_title(versus: Comparison) -> str:
    if versus.interval[0] > 0:
        return "The lead over the runner-up is real"
    if versus.interval[1] < 0:
        return "The runner-up scores clearly higher"
    if versus.difference > 0:
        return "The lead over the runner-up could be chance"
    return "The runner-up scores about as well"


def _baseline_title(versus: Comparison) -> str:
    if versus.interval[0] > 0:
        return "The pick scores clearly higher than your baseline"
    if versus.interval[1] < 0:
        return "The pick scores clearly lower than your baseline"
    return "The pick is not clearly better or worse than your baseline"


def _paired(title: str, versus: Comparison, best: Combo, scale: Scale) -> Point:
    other, (low, high) = versus.other, versus.interval
    detail = (
        f"This one scores {scale.score(other.score)} at {_price(other)}{_relative(other.cost_usd, best.cost_usd)}. "
        f"Going by the {counted(versus.n, 'datapoint')} that both ran, the pick's score differs by "
        f"{scale.signed(versus.difference)} ({scale.signed(low)} to {scale.signed(high)})."
    )
    return Point(title, detail, other, versus)


def _price(combo: Combo) -> str:
    return "an unknown cost" if combo.cost_usd is None else f"{per_thousand(combo.cost_usd)} per 1,000 runs"


def _relative(cost_usd: float | None, pick_usd: float | None) -> str:
    if not cost_usd or not pick_usd or abs((ratio := cost_usd / pick_usd) - 1) < 0.005:
        return ""
    if ratio >= 2:
        return f", {ratio:,.1f} times the pick's cost"
    return f", {ratio - 1:.0%} more than the pick" if ratio > 1 else f", {min(1 - ratio, 0.99):.0%} less than the pick"


def _costs_less(combo: Combo, cost_usd: float) -> bool:
    return combo.cost_usd is not None and combo.cost_usd < cost_usd * (1 - 1e-9)
