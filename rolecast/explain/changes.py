"""The edits that lead from the baseline to a combination, and why the roles that need none stayed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from rolecast.core.explanations import Account, Change, Explanation
from rolecast.explain.explainer import Explainer
from rolecast.explain.symptoms import NOUNS

_RUNS_READ = 40  # a call made in one run of ten is all but sure to be among them
_MOST_LOSSES = 12  # each reads up to a few hundred traces
_MOST_NAMED = 2  # more candidates than this are counted, and not named


class Changes:
    """`baseline` is today's combination, if the search had one."""

    def __init__(self, explainer: Explainer, baseline: Mapping[str, str] | None) -> None:
        self._explainer = explainer
        self._baseline = baseline or {}

    def account(self) -> Account:
        """All that a summary shows."""
        explainer = self._explainer
        contender = explainer.findings.decision.contender
        proposed: tuple[Change, ...] = ()
        if contender and self._baseline == explainer.space.models(explainer.pick):
            proposed = self.to(explainer.space.find(contender.models))
        losses = sorted(self._losses.values(), key=lambda loss: loss.cause is None)
        return Account(self.to(explainer.pick), proposed, tuple(losses))

    def to(self, arm: int) -> tuple[Change, ...]:
        """For each role, the change from the baseline to `arm`. If that is the pick, a role that stays says why."""
        explainer = self._explainer
        points = sorted(explainer.scores.get(arm, ()))
        runs = explainer.runs(arm, points[:: 1 + len(points) // (_RUNS_READ + 1)]).values()
        changes = []
        for role, label in explainer.space.models(arm).items():
            steps = [step for run in runs for step in run.by_role.get(role, ())]
            sites = tuple(site for site, _ in Counter(step.site for step in steps).most_common() if site)
            adapted = tuple(dict.fromkeys(change for step in steps for change in step.adapted))
            before = self._baseline.get(role)
            reason = self._why_it_stayed(role, label) if before == label and arm == explainer.pick else ""
            changes.append(Change(role, before, label, sites, adapted, reason))
        return tuple(changes)

    @cached_property
    def _losers(self) -> list[tuple[str, str]]:
        """The swaps of one role that clearly lose, those that would save money first."""
        explainer = self._explainer
        neighbours = explainer.neighbours
        losers = [swap for swap, arm in neighbours.items() if explainer.loses(arm, explainer.nearby)]
        return sorted(losers, key=lambda swap: explainer.nearby.is_dearer(neighbours[swap]))

    @cached_property
    def _losses(self) -> dict[tuple[str, str], Explanation]:
        return {swap: self._explainer.explain_swap(*swap) for swap in self._losers[:_MOST_LOSSES]}

    def _why_it_stayed(self, role: str, kept: str) -> str:
        explainer = self._explainer
        others = [label for label in explainer.findings.candidates[role] if label != kept]
        if not others:
            return "it has no other candidate"
        arms = {label: explainer.neighbours[role, label] for label in others if (role, label) in explainer.neighbours}
        saves = explainer.findings.goal.partition(":")[0] in ("match", "within", "above")
        rivals = [label for label, arm in arms.items() if not (saves and explainer.nearby.is_dearer(arm))]
        losers = [label for label in rivals if (role, label) in self._losers]
        untried = [label for label in others if label not in arms]
        clauses = []
        if losers and losers == rivals and not untried:
            clauses.append(f"every {'cheaper' if saves else 'other'} candidate loses here{self._how(role, losers)}")
        elif losers:
            clauses.append(f"{_subject(losers, 'loses', 'lose')} here{self._how(role, losers)}")
        if doubtful := [label for label in rivals if label not in losers]:
            aim = "good enough" if saves else "better"
            clauses.append(f"{_subject(doubtful, 'was', 'were')} not shown to be {aim}")
        if untried:
            clauses.append(f"{_subject(untried, 'has', 'have')} no score")
        return "; ".join(clauses) or "no other candidate makes a run cheaper"

    def _how(self, role: str, losers: list[str]) -> str:
        causes = Counter(self._losses[role, label].cause for label in losers if (role, label) in self._losses)
        for cause, count in causes.most_common():
            if cause:
                return f", {'mostly' if 2 * count > causes.total() else 'partly'} by {NOUNS[cause]}"
        return ""


def _subject(labels: list[str], singular: str, plural: str) -> str:
    names = " and ".join(labels) if len(labels) <= _MOST_NAMED else f"{len(labels)} candidates"
    return f"{names} {singular if len(labels) == 1 else plural}"
