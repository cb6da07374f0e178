"""A rollout's figures, and what they mean in words. The text, the JSON and the page all come from here."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, dataclass
from typing import Any

from rolecast.live.experiment import Experiment, RolloutSnapshot, Scores, State
from rolecast.live.proof import FALSE_ALARM_RUNS
from rolecast.live.runs import SideTotals
from rolecast.report.notation import counted, dollars, duration, per_thousand, printable


@dataclass(frozen=True, slots=True)
class SideStatus:
    """The figures of one side of a rollout, which is either the pick or today's models.

    Of its `runs`, `scored` is how many have a final outcome, and `score` is the mean of those outcomes. `missing` is
    how many got no outcome in time. `errors` is how many raised, or had a call that failed or fell back to today's
    model. `cost_usd` and `latency_s` are the mean cost and time of one run's LLM calls.
    """

    runs: int
    scored: int
    missing: int
    score: float | None
    errors: int
    cost_usd: float | None
    latency_s: float | None


@dataclass(frozen=True, slots=True)
class RolloutStatus:
    """A rollout at one moment. As text it is what `rolecast status` prints.

    `state` is `trying`, `promoted` or `withdrawn`, and `share` is the part of new runs that get the pick. `runs` are
    those of both sides, `pick` and `today`. `claim` says in a sentence what is known. `saved_usd` and `saving`, a share
    of today's cost, are measured on the pick's runs so far; they are `None` while a price is unknown.

    `progress` goes from 0 to 1 as the evidence for a promotion grows. `waiting` runs have not been through the test
    yet. Not counted at all are `mixed` runs, which both sides served, and `dropped` ones, which a worker had no room
    for while the store was down. `changes` has today's model and the pick's for each role that differs.
    """

    rollout: str
    state: State
    share: float
    runs: int
    claim: str
    saved_usd: float | None
    saving: float | None
    margin: float
    default: float | None
    wait_s: float
    progress: float
    pick: SideStatus
    today: SideStatus
    waiting: int
    mixed: int
    dropped: int
    changes: dict[str, tuple[str | None, str]]
    history: tuple[RolloutSnapshot, ...]

    def to_dict(self) -> dict[str, Any]:
        """As dicts, lists and scalars."""
        return asdict(self)

    def __str__(self) -> str:
        changes = [
            f"  {role}: {today or 'as the agent has it'} -> {new}" for role, (today, new) in self.changes.items()
        ]
        table = [f"  {name:<24}{new:>12}{today:>12}" for name, new, today in comparison(self)]
        lines = [f"{self.state.capitalize()}. {self.claim}", *summary(self), "", *changes, "", *table]
        return "\n".join(map(printable, [*lines, "", *caveats(self)])).rstrip()


def status_of(name: str, experiment: Experiment) -> RolloutStatus:
    """The status of an experiment that has just been advanced."""
    totals, terms, now = experiment.totals, experiment.terms, experiment.snapshot(time.time())
    pick, today = _side(totals.pick, experiment.pick), _side(totals.today, experiment.today)
    paid_usd, instead_usd = experiment.costs() or (0.0, 0.0)
    return RolloutStatus(
        rollout=name,
        state=experiment.state,
        share=experiment.share,
        runs=now.runs,
        claim=_claim(experiment),
        saved_usd=now.saved_usd,
        saving=1 - paid_usd / instead_usd if instead_usd > 0 else None,
        margin=terms.margin,
        default=terms.default,
        wait_s=terms.wait_s,
        progress=max(0.0, min(1.0, now.progress)),
        pick=pick,
        today=today,
        waiting=max(0, sum(side.runs - side.scored - side.missing for side in (pick, today))),
        mixed=experiment.mixed,
        dropped=experiment.dropped,
        changes=experiment.changes,
        history=(*experiment.history, now),
    )


def summary(status: RolloutStatus) -> list[str]:
    """What follows the claim: the money, and what happens next."""
    lines = []
    if status.saved_usd is not None and status.saving is not None:
        if status.saved_usd >= 0:
            percent = math.floor(100 * status.saving + 1e-9)
            lines.append(f"The new models cost {percent}% less, and have saved {dollars(status.saved_usd)} so far.")
        else:
            more = f"{-100 * status.saving:.0f}% more, which comes to {dollars(-status.saved_usd)}"
            lines.append(f"The new models cost {more} so far.")
    elif status.pick.latency_s is not None and status.today.latency_s is not None and status.saved_usd is None:
        lines.append("The saving is unknown, as most calls have no price. Give prices in model_prices, or by --price.")
    if status.state == "withdrawn":
        lines.append("Every run now gets today's models. To try again, search on newer inputs and roll out that pick.")
    elif status.state == "promoted":
        lines.append(
            f"Leave the rollout running: {100 - 100 * status.share:.0f}% of runs stay on today's models as a check, "
            "and the new models are withdrawn if they get worse."
        )
    else:
        lines.append(
            f"Leave the rollout running: {100 * status.share:.0f}% of runs get the new models, and it promotes or "
            f"withdraws them by itself. It has {100 * status.progress:.0f}% of the evidence that a promotion takes."
        )
    return lines


def comparison(status: RolloutStatus) -> list[tuple[str, str, str]]:
    """The rows of a table of the two sides, its heading first."""

    def column(side: SideStatus) -> list[str]:
        score = "-" if side.score is None else f"{side.score:.3f}"
        latency = "-" if side.latency_s is None else duration(side.latency_s)
        counts = [f"{count:,}" for count in (side.runs, side.scored, side.errors)]
        return [*counts, score, per_thousand(side.cost_usd), latency]

    names = (
        "runs",
        "with an outcome",
        "with an error",
        "mean outcome (0 to 1)",
        "cost of 1,000 runs",
        "LLM time per run",
    )
    return [("", "new models", "today's"), *zip(names, column(status.pick), column(status.today), strict=True)]


def caveats(status: RolloutStatus) -> list[str]:
    """What the figures leave out."""
    lines = []
    if status.waiting and status.state != "withdrawn":
        lines.append(
            f"Not yet in the test: {counted(status.waiting, 'run')}. Outcomes are read in the order in which runs "
            f"began, and each is awaited for {duration(status.wait_s)}."
        )
    if missing := status.pick.missing + status.today.missing:
        lines.append(
            f"No outcome came for {counted(missing, 'run')}. The new models must pass whether those went well or "
            "badly, which takes more runs. If silence means success, start a rollout with default=1."
        )
    if status.mixed:
        lines.append(f"Not counted, because both sides served them: {counted(status.mixed, 'run')}.")
    if status.dropped:
        lines.append(f"Not recorded while the store was down: {counted(status.dropped, 'run')}.")
    if status.state == "promoted":
        lines.append(
            f"The check withdraws good models by mistake less than once in {FALSE_ALARM_RUNS:,} runs, on average. "
            "The saving is measured, not proven."
        )
    return lines


def _side(totals: SideTotals, scores: Scores) -> SideStatus:
    errors = round(totals.trouble.total)
    means = totals.cost_usd.mean, totals.latency_s.mean
    return SideStatus(totals.runs, scores.scored, scores.missing, scores.mean, errors, *means)


def _claim(experiment: Experiment) -> str:
    within = f"the new models fail at most {100 * experiment.terms.margin:g} more in 100 than today's"
    if experiment.state == "promoted":
        return f"On {counted(experiment.decided_runs, 'live run')}, {within} (95% sure)."
    return experiment.reason or f"After {counted(experiment.runs, 'live run')}, it is not yet proven that {within}."
