"""What the reader of a summary should run next, written for the command line or for Python."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from rolecast.core.results import Findings
from rolecast.report import decision
from rolecast.report.notation import counted, dollars

_LEEWAY = 1.25  # live traffic may differ from the search's inputs
_HEADROOM = 1.5  # a suggested budget covers this many times the forecast, since a proof's length varies


@dataclass(frozen=True, slots=True)
class Commands:
    """How the reader gets at a search. With the defaults, they hold its `results` in Python.

    `report` is the command that opens the search, and `run` the one that made it, where those are known. A search that
    is not `kept` leaves nothing to open or resume. Its agent `takes_models` as an argument, or else is unedited.
    """

    report: str | None = None
    run: str | None = None
    kept: bool = True
    takes_models: bool = False

    @property
    def details(self) -> str:
        """How to see the ranking and the rest."""
        if not self.kept:
            return "add --details"
        return f"{self.report} --details" if self.report else "results.print_summary(details=True)"


@dataclass(frozen=True, slots=True)
class Step:
    """A sentence, and the commands that carry it out."""

    text: str
    commands: tuple[str, ...] = ()


def next_steps(findings: Findings, commands: Commands) -> list[Step]:
    """What follows from the decision. It is empty where nothing needs doing."""
    found = findings.decision
    if decision.is_advised(findings):
        return [] if decision.keeps_baseline(findings) or not commands.kept else _deploying(findings, commands)
    steps = [Step(remedy) for remedy in dict.fromkeys(each.remedy for each in found.unmet)]
    is_unfinished = findings.stop_reason in (*decision.CUT_SHORT, "budget")
    if found.unmet and found.more_rows is None and not is_unfinished:
        return steps
    if found.status == "open":
        return [*steps, _settling(findings, commands)]
    if is_unfinished and findings.stop_reason != "failing":
        return [*steps, _settling(findings, commands)]
    if not any(combo.failures < combo.n for combo in findings.combos):
        return [_again("Fix the error, then run the search again", findings, commands, retry=bool(findings.combos))]
    if (findings.bounds or findings.goal.startswith("above")) and len({c.observed for c in findings.combos}) > 1:
        return [Step("Lower the goal or a limit, or add candidates. The ranking shows how near each one came.")]
    return [_again("Fix the scorer or the agent, then run the search again", findings, commands)]


def _deploying(findings: Findings, commands: Commands) -> list[Step]:
    export = f"{commands.report} --yaml best.yaml" if commands.report else 'results.to_yaml("best.yaml")'
    is_unconfirmed = findings.decision.status == "likely" and findings.baseline and not commands.takes_models
    if findings.decision.scope == "steps" or is_unconfirmed:
        serve = "rolecast serve best.yaml --store live.db"
        rollout = 'rolecast.rollout("best.yaml", store="live.db")'
        for name, ratio in _allowances(findings).items():
            serve, rollout = f"{serve} --{name.replace('_', '-')} {ratio:g}", f"{rollout[:-1]}, {name}={ratio:g})"
        text = "A rollout gives the pick a share of live traffic, and withdraws it if it does worse"
        if commands.report:
            return [Step(f"{text}. Start one with rolecast.rollout in Python, or:", (export, serve))]
        return [Step(f"{text}:", (export, rollout))]
    if commands.takes_models:
        return [Step('Export the pick. Your agent can read it with rolecast.load_config("best.yaml").', (export,))]
    text = 'Change the models in your code, or export the pick and call rolecast.apply("best.yaml") at start-up.'
    return [Step(text, (export,))]


def _allowances(findings: Findings) -> dict[str, float]:
    """The options without which a rollout would withdraw the pick for a cost or a time that is known already."""
    found = {}
    if (best := findings.best) and findings.baseline:
        today = findings.baseline.other
        if best.cost_usd and today.cost_usd and best.cost_usd > today.cost_usd and findings.decision.status == "likely":
            found["max_cost_ratio"] = math.ceil(10 * _LEEWAY * best.cost_usd / today.cost_usd) / 10
        if today.latency_s and best.latency_s > max(2 * today.latency_s, today.latency_s + 0.5):
            found["max_slowdown"] = math.ceil(_LEEWAY * best.latency_s / today.latency_s)
    if ratio := findings.decision.max_cost_ratio:
        found["max_cost_ratio"] = ratio
    return found


def _settling(findings: Findings, commands: Commands) -> Step:
    """What would settle an open question."""
    found = findings.decision
    if found.more_rows is None:
        if findings.stop_reason == "budget":
            return _again("The budget ran out. Run the search again to carry on", findings, commands, more_money=True)
        if findings.stop_reason in decision.CUT_SHORT:
            was_interrupted = findings.stop_reason in ("stopped", "unfinished")
            first = "Run it" if was_interrupted else "Fix what stopped the search, then run it"
            return _again(f"{first} again to carry on", findings, commands)
        goal = "a goal that allows more failures" if findings.goal.startswith("match") else "another goal"
        return Step(f"More inputs are not expected to settle it. Try other candidates, or {goal}.")
    price = "at an unknown cost" if found.more_usd is None else f"for about {dollars(found.more_usd)}"
    text = f"About {counted(found.more_rows, 'more input')} could settle it, {price}. "
    text += f"Add {found.new_rows:,} to your data, and run" if found.new_rows else "Run"
    left_usd = math.inf if findings.budget_usd is None else findings.budget_usd - findings.spent_usd
    is_short = findings.stop_reason == "budget" or (not found.new_rows and (found.more_usd or 0.0) > left_usd)
    return _again(f"{text} the search again", findings, commands, more_money=is_short)


def _again(text: str, findings: Findings, commands: Commands, *, more_money: bool = False, retry: bool = False) -> Step:
    """Ends the sentence `text`, which says to run the search again, with the option that the next run needs."""
    flag, keyword = ("--retry-failures", "retry_failures=True") if retry else ("", "")
    if more_money:
        usd = _budget_usd(findings)
        flag, keyword = f"--budget-usd {usd:g}", f"budget_usd={usd:g}"
    if commands.run:
        command = re.sub(r" --budget-usd[ =]\S+", "", commands.run) if more_money else commands.run
        return Step(f"{text}:", (f"{command} {flag}".rstrip(),))
    return Step(f"{text}, with {flag if commands.report else keyword}." if flag else f"{text}.")


def _budget_usd(findings: Findings) -> float:
    """A budget covers all runs of a search, so the new one includes what was spent. It is rounded up to two digits."""
    old_usd = max(findings.budget_usd or 0.0, findings.spent_usd) or 1.0
    more_usd = findings.decision.more_usd
    usd = old_usd + (_HEADROOM * more_usd if more_usd else old_usd)
    unit = 10.0 ** (math.floor(math.log10(usd)) - 1)
    return math.ceil(usd / unit - 1e-9) * unit
