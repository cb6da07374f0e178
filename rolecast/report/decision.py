"""The findings in words. The summary, the HTML report and the exports all say these, so they cannot disagree.

Nothing is judged here. Whatever reads as advice follows from `findings.decision` alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import zip_longest

from rolecast.core.explanations import Change
from rolecast.core.results import Combo, Comparison, Decision, Failure, Findings, StopReason
from rolecast.core.stakes import ERROR
from rolecast.report.notation import Scale, counted, dollars, duration, per_thousand, split_dollars
from rolecast.verdict.wording import percent

# These say why the spending stopped, and leave it to the decision what that showed.
_STOPS: dict[StopReason, str] = {
    "complete": "The search ran to its end.",
    "confident": "The search stopped early: more runs were unlikely to change the pick.",
    "inconclusive": "The search stopped early: more runs on these inputs were unlikely to settle it.",
    "budget": "The search stopped because the budget ran out.",
    "stopped": "The search was stopped before its end.",
    "failing": "The search stopped because its runs kept failing.",
    "provider": "The search stopped because its LLM calls could not be made.",
    "unpriced": "The search stopped because a call had no known price.",
    "unfinished": "The search has not finished: it is still running, or was interrupted.",
}
CUT_SHORT = ("stopped", "failing", "provider", "unpriced", "unfinished")
_SOURCES = {"agent": "The agent", "eval_fn": "The scorer (eval_fn)", "provider": "An LLM call"}
_PURPOSES = {
    "candidates": "the runs",
    "references": "today's outputs",
    "judge": "the judge",
    "controls": "checking the judge",
    "selector": "choosing what to try",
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
    """Without a pick where none is worth having, though some combination ranks first.

    A log's outputs serve as the expected answers, but they are today's and no labels, and are shown as that.
    """
    findings = replace(findings, labelled=findings.labelled and findings.decision.compared_with == "labels")
    if findings.decision.status != "none":
        return findings
    return replace(findings, best=None, runner_up=None, cheaper=None, baseline=None, pareto=())


def headline(findings: Findings) -> str:
    """What to do, after the decision's status. Only a proof on whole runs advises shipping."""
    decision, keeps = findings.decision, keeps_baseline(findings)
    if decision.status == "none":
        return f"No pick: {decision.claim} Do not change any model on this result."
    if decision.status == "open":
        if decision.forced:
            return "Open: today's setup cannot be kept, and no replacement has passed yet."
        if decision.unmet:
            return "Open: change nothing yet. A problem keeps this search from giving advice."
        if findings.goal.startswith("match"):
            return "Open: keep today's setup for now. No cheaper one has passed the test yet."
        return (
            "Open: "
            + ("keep today's setup for now." if keeps else "do not choose yet.")
            + " The result is not settled."
        )
    lead = decision.status.capitalize()
    if keeps:
        return f"{lead}: keep today's setup. It suits your goal best of those tried."
    if decision.scope == "steps":
        return f"{lead}: start a rollout of the pick below. Only single steps were tested."
    if decision.status == "likely":
        return "Likely: choose the pick below. It suits your goal best on these inputs."
    if decision.forced:
        return "Proven: ship the pick below, in place of the models that are shut down."
    return f"Proven: ship the pick below. It {'costs less, and ' * findings.goal.startswith('match')}passed the test."


def confidence(decision: Decision) -> str:
    """How sure an advised claim is, rounded down."""
    chance = 1 - ERROR if decision.status == "proven" else min(decision.chance, 0.99)
    return percent(chance)


def grounds(findings: Findings) -> list[str]:
    """The claim word for word, and what it rests on or lacks."""
    decision = findings.decision
    if decision.status == "none":
        claim = ""
    elif decision.status == "open":
        claim = f'Not yet shown: "{decision.claim}"'
    else:
        claim = f"{decision.claim} We are {confidence(decision)} sure of that."
    return [line for line in (claim, decision.reason) if line]


def is_advised(findings: Findings) -> bool:
    """Whether the decision supports acting on the pick."""
    return findings.decision.status in ("proven", "likely")


def keeps_baseline(findings: Findings) -> bool:
    """Whether the pick is today's setup."""
    return findings.baseline is not None and findings.baseline.other == findings.best


def advice(findings: Findings) -> str:
    """What the pick is, in a few words, for the head of an export."""
    if keeps_baseline(findings):
        return "This is today's setup"
    return "This is the pick" if is_advised(findings) else "This only leads so far"


def changes(findings: Findings, combo: Combo) -> tuple[Change, ...]:
    """What is known of the edits that lead to `combo` when there is no store to read."""
    before = findings.baseline.other.models if findings.baseline else {}
    return tuple(Change(role, before.get(role), label) for role, label in combo.models.items())


def average(combo: Combo) -> float:
    """The plain mean of its own scores, whether or not the method gave it an estimate."""
    return combo.score if combo.observed is None else combo.observed


def is_estimated(combo: Combo) -> bool:
    """Whether its score is the method's estimate, and not the plain mean of its own rows."""
    return not math.isclose(combo.score, average(combo), abs_tol=1e-9)


def figures(combo: Combo, scale: Scale, pick: Combo | None = None) -> str:
    """A combination's average score on its own inputs, and what a run takes. Beside a `pick`, the cost is relative."""
    takes = _relative(combo.cost_usd, pick.cost_usd) if pick else f" and {duration(combo.latency_s)} a run"
    crashes = f" It crashed on {combo.failures:,} of them." if combo.failures else ""
    breaks = f" It breaks {', '.join(combo.unmet)}." if pick and combo.unmet else ""
    spread = "" if pick or is_estimated(combo) else f" (95% range {scale.interval(combo.interval)})"
    score = f"Average score {scale.score(average(combo))}{spread} on its {counted(combo.n, 'input')}"
    return f"{score}, at {_price(combo)}{takes}.{crashes}{breaks}"


def shared_scores(versus: Comparison, name: str, scale: Scale) -> str:
    """The plain means of the pick and of a rival called `name`, on the inputs that both ran."""
    ours, theirs = map(scale.score, versus.observed)
    return f"On the {counted(versus.n, 'input')} that both ran, the pick scored {ours} and {name} {theirs}."


def agreement(findings: Findings, scale: Scale) -> str | None:
    """What a score means where there are no labels."""
    if findings.labelled:
        return None
    words = "With no labels, a score says how far an output agrees with today's, and not whether it is right."
    if findings.baseline is None or (own := findings.baseline.other).observed is None:
        return words
    if findings.decision.compared_with == "log":  # today's setup was not run, and the log always matches itself
        return words
    return f"{words} Today's setup, run again, scores {scale.score(own.observed)} on {counted(own.n, 'input')}."


def comparisons(findings: Findings, scale: Scale) -> list[Point]:
    """The pick against its rivals. One that is a rival in several ways is spoken of once."""
    if (best := findings.best) is None:
        return []
    rivals = {"today's setup": findings.baseline}
    if not findings.goal.startswith("match"):  # there, only a proof may speak for a cheaper combination
        rivals |= {"the runner-up": findings.runner_up, "the cheapest close rival": findings.cheaper}
    contender = findings.decision.contender
    named: list[tuple[str, Combo, Comparison | None]] = (
        [("the closest challenger", contender, None)] if contender else []
    )
    named += [(name, versus.other, versus) for name, versus in rivals.items() if versus]
    points = []
    for labels in dict.fromkeys(tuple(combo.models.values()) for _, combo, _ in named if combo.models != best.models):
        (name, combo, _), *more = own = [each for each in named if tuple(each[1].models.values()) == labels]
        also = f", which is also {' and '.join(name for name, _, _ in more)}" if more else ""
        title, detail = f"{name.capitalize()}{also}", figures(combo, scale, best)
        if versus := next((versus for _, _, versus in own if versus), None):
            title += f"{',' if more else ''} {standing(versus)}"
            detail += f" {shared_scores(versus, 'this setup', scale)}"
        points.append(Point(title, detail, combo, versus))
    return points


def spending(findings: Findings) -> str:
    """What the search paid, and for what. The parts add up to the whole as they are written."""
    unpriced = any(combo.cost_usd is None and combo.failures < combo.n for combo in findings.combos)
    if unpriced and not findings.spent_usd:
        return "The spend is unknown."
    by_purpose = findings.spent_by_purpose
    total, parts = split_dollars(findings.spent_usd, list(by_purpose.values()) if len(by_purpose) > 1 else [])
    budget = "" if findings.budget_usd is None else f" of a {dollars(findings.budget_usd)} budget"
    uses = ", ".join(f"{part} on {_PURPOSES[name]}" for name, part in zip(by_purpose, parts, strict=False))
    words = f"{'At least ' * unpriced}{total}{budget}{': ' if uses else ''}{uses}."
    if findings.decision.status == "proven" and (runs := findings.decision.payback_runs):
        words += f" The saving repays that in {counted(runs, 'run')}."
    return words


def work(findings: Findings) -> str:
    """How many runs the search has, and how many of them earlier searches paid for."""
    sentences = [f"{counted(findings.evaluations, 'run')} got a score."]
    if findings.reused:
        sentences.append(f"{counted(findings.reused, 'score')} came from the store.")
    if findings.skipped:
        sentences.append(f"{findings.skipped:,} more got no score.")
    if findings.resumed_usd:
        sentences.append(f"{dollars(findings.resumed_usd)} of the spend was paid before the search was resumed.")
    return " ".join(sentences)


def stopping(findings: Findings) -> str:
    """Why the search ended."""
    if findings.stop_reason == "stopped" and findings.stop_detail:  # that says it all
        return findings.stop_detail
    return f"{_STOPS[findings.stop_reason]} {findings.stop_detail}".strip()


def commonest(findings: Findings) -> list[Failure]:
    """The errors, the most frequent first. Classes take turns, so that one with many messages hides no other."""
    classes: dict[str, list[Failure]] = {}
    for failure in sorted(findings.errors, key=lambda failure: -failure.count):
        classes.setdefault(failure.error.partition(":")[0], []).append(failure)
    return [failure for turn in zip_longest(*classes.values()) for failure in turn if failure]


def failing(failure: Failure) -> str:
    """Who raised an error, how often, and where first."""
    if failure.count == 1:
        return f"{_SOURCES[failure.source]} raised this once, on input {failure.datapoint}"
    what = "this or a like error" if failure.varied else "this"
    spread = f" in {failure.combinations:,} setups" if failure.combinations > 1 else ""
    if spread and failure.shared:
        spread += f", all with {', '.join(f'{role}={label}' for role, label in failure.shared.items())}"
    return (
        f"{_SOURCES[failure.source]} raised {what} {failure.count:,} times{spread}, first on input {failure.datapoint}"
    )


def standing(versus: Comparison) -> str:
    """The one verdict on a rival, as the rest of a sentence about it."""
    if versus.interval[0] > 0:
        return "scores clearly lower than the pick"
    if versus.interval[1] < 0:
        return "scores clearly higher than the pick"
    if versus.n < _FEW_SHARED:
        return "shares too few inputs with the pick to tell"
    return "is not clearly better or worse than the pick"


def _price(combo: Combo) -> str:
    return "an unknown cost" if combo.cost_usd is None else f"{per_thousand(combo.cost_usd)} per 1,000 runs"


def _relative(cost_usd: float | None, pick_usd: float | None) -> str:
    if not cost_usd or not pick_usd or abs((ratio := cost_usd / pick_usd) - 1) < 0.01:
        return ""
    if ratio >= 2:
        return f", {ratio:,.1f} times the pick's cost"
    return f", {min(abs(ratio - 1), 0.99):.0%} {'more' if ratio > 1 else 'less'} than the pick"
