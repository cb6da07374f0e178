"""Names the role behind a loss: by the scores where they can tell, and else by the traces."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from statistics import fmean

from rolecast.analysis.explain.runs import Habits, Run, is_blurred, reduced
from rolecast.analysis.explain.swaps import Scores, Swaps, distance, steps
from rolecast.analysis.explain.symptoms import Pair, Symptom, symptoms, unreached
from rolecast.core.explanations import Explanation
from rolecast.core.results import Findings
from rolecast.core.space import Space
from rolecast.core.traces import Trace
from rolecast.report.notation import Scale, counted

Traces = Callable[[Mapping[str, str], Collection[int]], Iterable[Trace]]  # of one combination, on some datapoints

_MOST_PAIRS = 100  # runs of one arm whose traces are read
_ENOUGH_PAIRS = 20  # with fewer, other arms that hold the same candidate are read too
_MOST_WITNESSES = 4
_TEACHERS, _LESSONS = 8, 3  # arms, and runs of each, from which the roles' habits are learnt
_MOST_SWAPS = 200  # that are fitted at once; the fit is cubic in them
_SHARE_Z = 2.5  # once a loss is clear, only the few swapped roles are in question
_LEAST_SHARE = 0.2  # of a loss, for a role to be worth naming


class Explainer:
    """`findings` must have a pick. `scores` count each distinct datapoint once."""

    def __init__(self, findings: Findings, scores: Scores, traces: Traces) -> None:
        assert findings.best is not None
        self.findings = findings
        self.space = Space(findings.candidates)
        self.pick = self.space.find(findings.best.models)
        self.scores = scores
        self._traces = traces
        self._scale = Scale(findings.combos)
        self._runs: dict[int, dict[int, Run]] = {}

    def explain(self, arm: int) -> Explanation:
        """Why any arm of the space trails the pick, whether or not it was run."""
        if arm == self.pick:
            return Explanation(self.space.models(arm), None, "This is the pick.")
        between = [step for role in self._swapped(arm) for step in steps(self.space, self.pick, arm, role)]
        return self._explain(arm, Swaps(self.findings, self.scores, [arm, *between]))

    @cached_property
    def neighbours(self) -> dict[tuple[str, str], int]:
        """By role and candidate, the arms that swap one of the pick's roles for a candidate that was tried."""
        ours = self.space.models(self.pick)
        tried = dict.fromkeys(pair for combo in self.findings.combos for pair in combo.models.items())
        swaps = [(role, label) for role, label in tried if label != ours[role]][:_MOST_SWAPS]
        return {(role, label): self.space.find(ours | {role: label}) for role, label in swaps}

    @cached_property
    def nearby(self) -> Swaps:
        """The model, for questions about `neighbours`."""
        return Swaps(self.findings, self.scores, [self.pick, *self.neighbours.values()])

    def explain_swap(self, role: str, label: str) -> Explanation:
        """`explain` for one of `neighbours`, without fitting the model again."""
        return self._explain(self.neighbours[role, label], self.nearby)

    def loses(self, arm: int, swaps: Swaps) -> bool:
        """Whether an arm clearly trails. That is never said of one that the findings show as a possible tie."""
        findings, models = self.findings, self.space.models(arm)
        compared = (versus for versus in (findings.baseline, findings.runner_up, findings.cheaper) if versus)
        if any(versus.other.models == models and versus.interval[0] <= 0 for versus in compared):
            return False
        contender = findings.decision.contender
        return swaps.is_clear(arm) and not (contender and contender.models == models)

    def runs(self, arm: int, points: Collection[int]) -> dict[int, Run]:
        """An arm's first run on each of some datapoints."""
        runs = self._read(arm, points)
        return {point: self._habits.sharpened(run) if is_blurred(run) else run for point, run in runs.items()}

    def _explain(self, arm: int, swaps: Swaps) -> Explanation:
        models = self.space.models(arm)
        if not self.loses(arm, swaps):
            return Explanation(models, None, self._no_loss(arm))
        pairs = self._pairs(arm)
        seen = symptoms(pairs)
        suspects = [role for role in self._swapped(arm) if role not in unreached(pairs)] or list(self._swapped(arm))
        culprits = self._by_scores(arm, suspects, swaps) or self._by_traces(arm, suspects, swaps, seen)
        loss = self._loss(arm, swaps)
        if not culprits:
            why = self._untraced(arm, suspects, swaps)
            return Explanation(models, None, " ".join([loss, why, *map(str, seen[:1])]))
        role = culprits[0]
        if len(pairs) < _ENOUGH_PAIRS:
            seen = symptoms(pairs + self._witnesses(arm, role, len(pairs))) or seen
        own = [symptom for symptom in seen if role in symptom.suspects]
        extent = "the largest part of the loss" if culprits[1:] else "the loss"
        words = [f"The swap of {role} to {models[role]} accounts for {extent}.", *map(str, own[:2]), loss]
        words += [f"That of {other} to {models[other]} loses too." for other in culprits[1:]]
        return Explanation(models, role, " ".join(words), own[0].cause if own else None)

    def _by_scores(self, arm: int, suspects: list[str], swaps: Swaps) -> list[str]:
        """The roles that clearly have a part in the loss, the largest first."""
        if len(suspects) == 1:
            return suspects
        shares = {role: swaps.share(arm, role) for role in suspects}
        least = _LEAST_SHARE * swaps.loss(arm).size
        clear = [role for role, share in shares.items() if share.exceeds(_SHARE_Z) and share.size >= least]
        return [] if self._only_together(arm, clear, swaps) else sorted(clear, key=lambda role: -shares[role].size)

    def _by_traces(self, arm: int, suspects: list[str], swaps: Swaps, seen: list[Symptom]) -> list[str]:
        """The one role that the first symptom points at, among those that the scores leave in question."""
        half = swaps.loss(arm).size / 2
        shares = {role: swaps.share(arm, role) for role in suspects}
        possible = {role for role, share in shares.items() if share.size + _SHARE_Z * share.sd >= half}
        pointed = next((symptom.suspects & possible for symptom in seen if symptom.suspects & possible), frozenset())
        return list(pointed) if len(pointed) == 1 else []

    def _only_together(self, arm: int, roles: list[str], swaps: Swaps) -> bool:
        """Whether each of several swaps was seen to lose little when made alone."""
        alone = [steps(self.space, self.pick, arm, role)[0] for role in roles]
        third = swaps.loss(arm).size / 3
        return len(roles) > 1 and all(each in self.scores and swaps.loss(each).size < third for each in alone)

    def _untraced(self, arm: int, suspects: list[str], swaps: Swaps) -> str:
        names = f"{', '.join(suspects[:-1])} and {suspects[-1]}"
        if self._only_together(arm, suspects, swaps):
            return f"The swaps of {names} lose together, and none loses much alone."
        return f"The evaluations do not tell which of the swaps of {names} accounts for that."

    def _loss(self, arm: int, swaps: Swaps) -> str:
        if len(shared := self._shared(arm)) >= _ENOUGH_PAIRS or (shared and len(self.scores) == 2):
            theirs, ours = (fmean(self.scores[each][point] for point in shared) for each in (arm, self.pick))
            return (
                f"On the {counted(len(shared), 'datapoint')} that both ran, it scores {self._scale.score(theirs)} "
                f"against the pick's {self._scale.score(ours)}."
            )
        return (
            f"It trails the pick by an estimated {self._scale.score(swaps.loss(arm).size)}, going by "
            f"{'its own runs and ' if arm in self.scores else ''}the combinations that share its candidates."
        )

    def _no_loss(self, arm: int) -> str:
        models = self.space.models(arm)
        combo = next((combo for combo in self.findings.combos if combo.models == models), None)
        if combo is None:
            return "It has no score, and the combinations that share its candidates show no clear loss."
        words = [
            f"No loss in score stands out from chance, on {counted(len(self._shared(arm)), 'datapoint')} shared with "
            f"the pick and among {counted(len(self.scores), 'combination')}."
        ]
        best = self.findings.best
        if combo.unmet:
            words.append(f"It breaks {', '.join(combo.unmet)}.")
        elif best and best.cost_usd and combo.cost_usd and combo.cost_usd > 1.01 * best.cost_usd:
            words.append(f"It costs {combo.cost_usd / best.cost_usd - 1:,.0%} more.")
        if combo.ungraded:
            words.append(f"eval_fn gave no score to {combo.ungraded:,} of its outputs.")
        return " ".join(words)

    def _swapped(self, arm: int) -> dict[str, str]:
        ours = self.space.models(self.pick)
        return {role: label for role, label in self.space.models(arm).items() if label != ours[role]}

    def _shared(self, arm: int) -> list[int]:
        return sorted(self.scores.get(arm, {}).keys() & self.scores[self.pick].keys())

    def _pairs(self, arm: int) -> list[Pair]:
        shared = self._shared(arm)
        points = shared[:: 1 + len(shared) // (_MOST_PAIRS + 1)]  # evenly, since a file may be sorted by topic
        ours, theirs, swapped = self.runs(self.pick, points), self.runs(arm, points), self._swapped(arm)
        return [Pair(ours[point], run, swapped) for point, run in theirs.items() if point in ours]

    def _witnesses(self, arm: int, role: str, have: int) -> list[Pair]:
        """Runs of the arms most like `arm` that make the same swap of `role`."""
        label = self.space.models(arm)[role]
        holders = (other for other in self.scores if other != arm and self.space.models(other)[role] == label)
        pairs: list[Pair] = []
        for other in heapq.nsmallest(
            _MOST_WITNESSES,
            holders,
            key=lambda other: (distance(self.space, other, self.pick), -len(self.scores[other])),
        ):
            if have + len(pairs) < _ENOUGH_PAIRS:
                pairs += self._pairs(other)
        return pairs

    def _read(self, arm: int, points: Collection[int]) -> dict[int, Run]:
        known = self._runs.setdefault(arm, {})
        if unread := set(points) - known.keys():
            for trace in self._traces(self.space.models(arm), unread):
                if trace.score is not None and trace.datapoint not in known:
                    known[trace.datapoint] = reduced(trace)
        return {point: known[point] for point in points if point in known}

    @cached_property
    def _habits(self) -> Habits:
        varied = heapq.nsmallest(_TEACHERS, self.findings.combos, key=lambda combo: -len(set(combo.models.values())))
        arms = (self.space.find(combo.models) for combo in varied)
        lessons = (self._read(arm, sorted(self.scores.get(arm, ()))[:_LESSONS]) for arm in arms)
        return Habits(run for runs in lessons for run in runs.values())
