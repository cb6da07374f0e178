"""Names the role behind a loss: by the scores where they can tell, and else by the traces.

An *arm* is the number of a combination. A *swap* is a role in which an arm has another candidate than the pick.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection
from functools import cached_property
from itertools import islice
from statistics import fmean, pvariance

from rolecast.core.explanations import Explanation
from rolecast.core.results import Comparison, Findings
from rolecast.core.space import Space
from rolecast.explain.actions import Traces, with_actions
from rolecast.explain.runs import Habits, Run, reduced
from rolecast.explain.swaps import Scores, Swaps, beyond_luck, distance, steps
from rolecast.explain.symptoms import Pair, Symptom, symptoms, unreached
from rolecast.report.decision import shared_scores, standing
from rolecast.report.notation import Scale, counted

_MOST_PAIRS = 100  # runs of one arm whose traces are read
_ENOUGH_PAIRS = 20  # with fewer, other arms that hold the same candidate are read too
_WORTH_QUOTING = 8  # a mean over fewer shared datapoints than this says less than the model does
_MOST_RELATIVES = 30  # arms that are read to learn about a candidate that they hold
_HABIT_ARMS, _HABIT_RUNS = 8, 3  # arms, and runs of each, that show where and when each role makes its calls
_MOST_SWAPS = 200  # fitted at once; the time of a fit grows with the cube of their number
_LIKELY_Z = 1.5  # standard deviations by which an arm must trail, if one of its candidates is known to be worse
_SHARE_Z = 2.5  # the same for a role's part in a loss; it can be low, since only the few swapped roles are tested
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
        self._shared_points: dict[int, list[int]] = {}
        self._worse: dict[tuple[str, str], bool] = {}

    def explain(self, arm: int) -> Explanation:
        """Why any arm of the space trails the pick, whether or not it was run."""
        if arm == self.pick:
            return self._with_actions(arm, Explanation(self.space.models(arm), None, "This is the pick."))
        if arm in self.neighbours.values():  # the summary explains it by the same model, and so in the same words
            return self._with_actions(arm, self._explain(arm, self.nearby))
        between = [step for role in self._swapped(arm) for step in steps(self.space, self.pick, arm, role)]
        return self._with_actions(arm, self._explain(arm, Swaps(self.findings, self.scores, [arm, *between])))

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
        """`explain` for one of `neighbours`."""
        return self.explain(self.neighbours[role, label])

    def loses(self, arm: int, swaps: Swaps) -> bool:
        """Whether an arm trails so clearly that a role can be blamed.

        That is never said of one that the findings show as a possible tie, or whose own rows show no loss.
        """
        findings, models = self.findings, self.space.models(arm)
        if (versus := self._comparison(arm)) and versus.interval[0] <= 0:
            return False
        leads = [self.scores[self.pick][point] - self.scores[arm][point] for point in self._shared(arm)]
        if len(leads) >= _WORTH_QUOTING and sum(leads) <= 0:
            return False
        contender, loss = findings.decision.contender, swaps.loss(arm)
        if (contender and contender.models == models) or not loss.exceeds(0 if self._has_few_runs(arm) else _LIKELY_Z):
            return False
        swapped = self._swapped(arm).items()
        return loss.exceeds(beyond_luck([len(self.scores)])) or any(self._is_worse(*swap) for swap in swapped)

    def runs(self, arm: int, points: Collection[int]) -> dict[int, Run]:
        """An arm's first run on each of some datapoints."""
        runs = self._read(arm, points)
        return {point: self._habits.with_single_roles(run) if run.is_ambiguous else run for point, run in runs.items()}

    def _with_actions(self, arm: int, explanation: Explanation) -> Explanation:
        return with_actions(explanation, self.scores.get(arm, {}), self._traces)

    def _explain(self, arm: int, swaps: Swaps) -> Explanation:
        models = self.space.models(arm)
        if not self.loses(arm, swaps):
            return Explanation(models, None, self._no_loss(arm))
        pairs = self._pairs(arm)
        seen = symptoms(pairs)
        idle = unreached(pairs)
        suspects = [role for role in self._swapped(arm) if role not in idle] or list(self._swapped(arm))
        culprits = self._by_scores(arm, suspects, swaps) or self._by_traces(arm, suspects, swaps, seen)
        loss = self._observed_loss(arm, culprits[0] if culprits else None)
        if not culprits:
            why = self._why_no_role(arm, suspects, swaps)
            return Explanation(models, None, " ".join([loss, why, *map(str, seen[:1])]))
        role = culprits[0]
        if len(pairs) < _ENOUGH_PAIRS:
            seen = symptoms(self._pairs_with(role, models[role])) or seen
        own = [symptom for symptom in seen if role in symptom.suspects]
        extent = "the largest part of the loss" if culprits[1:] else "the loss"
        lead = f"The swap of {role} to {models[role]} accounts for {extent}."
        if len(self._swapped(arm)) == 1:
            lead = f"As {role}, {models[role]} loses."
        words = [lead, *map(str, own[:2]), loss]
        words += [f"That of {other} to {models[other]} loses too." for other in culprits[1:]]
        return Explanation(models, role, " ".join(words), own[0].cause if own else None)

    def _by_scores(self, arm: int, suspects: list[str], swaps: Swaps) -> list[str]:
        """The roles that clearly have a part in the loss, the largest first."""
        if len(suspects) == 1:
            return suspects
        shares = {role: swaps.share(arm, role) for role in suspects}
        least = _LEAST_SHARE * swaps.loss(arm).size
        clear = [
            role
            for role, share in shares.items()
            if (share.size >= least and share.exceeds(_SHARE_Z))
            or ((share.size >= least or self._has_few_runs(arm)) and self._is_worse(role, self._swapped(arm)[role]))
        ]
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

    def _why_no_role(self, arm: int, suspects: list[str], swaps: Swaps) -> str:
        names = f"{', '.join(suspects[:-1])} and {suspects[-1]}"
        if self._only_together(arm, suspects, swaps):
            return f"The swaps of {names} lose together, and none loses much alone."
        return f"The evaluations do not tell which of the swaps of {names} accounts for that."

    def _comparison(self, arm: int) -> Comparison | None:
        """The findings' own comparison of the pick with an arm. An explanation must say the same."""
        findings, models = self.findings, self.space.models(arm)
        compared = (findings.baseline, findings.runner_up, findings.cheaper)
        return next((versus for versus in compared if versus and versus.other.models == models), None)

    def _observed_loss(self, arm: int, role: str | None) -> str:
        """The loss as it was observed: by the arm itself if it ran enough, or else by those with `role`'s candidate.

        The model's estimate is never quoted, since the figures beside it would not bear it out.
        """
        if versus := self._comparison(arm):
            return shared_scores(versus, "this setup", self._scale)
        label = self.space.models(arm).get(role or "")
        scores, who = [(self.scores[arm][p], self.scores[self.pick][p]) for p in self._shared(arm)], "it scores"
        if role and label and self._has_few_runs(arm) and len(pairs := self._pairs_with(role, label)) > len(scores):
            scores, who = [(pair.other.score, pair.pick.score) for pair in pairs], f"setups with {role}={label} score"
        theirs, ours = (fmean(each) for each in zip(*scores or [(0.0, 0.0)], strict=True))
        if theirs >= ours:
            return "It ran on too few inputs to show that itself. The loss shows in setups that share its candidates."
        return (
            f"On {counted(len(scores), 'shared input')}, {who} {self._scale.score(theirs)} against the pick's "
            f"{self._scale.score(ours)}."
        )

    def _no_loss(self, arm: int) -> str:
        """What there is to say of an arm that no role is blamed for."""
        models = self.space.models(arm)
        combo = next((combo for combo in self.findings.combos if combo.models == models), None)
        if combo is None:
            return "It has no score, and the setups that share its candidates show no clear loss."
        if versus := self._comparison(arm):
            words = [f"It {standing(versus)}.", shared_scores(versus, "this setup", self._scale)]
            if versus.interval[0] > 0:
                return " ".join([*words, "The runs do not show why."])
        else:
            words = [
                f"No loss in score stands out from chance, on {counted(len(self._shared(arm)), 'input')} shared with "
                f"the pick and among {counted(len(self.scores), 'setup')}."
            ]
        if self._has_few_runs(arm) and not (versus and versus.interval[1] < 0):
            words.append("That is too few inputs to rule out a loss.")
            seen = (s for swap in self._swapped(arm).items() for s in symptoms(self._pairs_with(*swap)))
            words += [f"More inputs might confirm this: {symptom}" for symptom in islice(seen, 1)]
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
        """The datapoints on which both the arm and the pick have a score."""
        if arm not in self._shared_points:
            self._shared_points[arm] = sorted(self.scores.get(arm, {}).keys() & self.scores[self.pick].keys())
        return self._shared_points[arm]

    def _pairs(self, arm: int, but: Collection[int] = ()) -> list[Pair]:
        """The arm's runs beside the pick's, on a sample of their shared datapoints other than those in `but`."""
        shared = [point for point in self._shared(arm) if point not in but]
        points = shared[:: 1 + len(shared) // (_MOST_PAIRS + 1)]  # evenly, since a file may be sorted by topic
        ours, theirs, swapped = self.runs(self.pick, points), self.runs(arm, points), self._swapped(arm)
        return [Pair(point, ours[point], run, swapped) for point, run in theirs.items() if point in ours]

    def _pairs_with(self, role: str, label: str) -> list[Pair]:
        """Runs of the arms nearest the pick that have a candidate, one for each datapoint."""
        holders = (arm for arm, models in self._by_nearness if models[role] == label)
        pairs: list[Pair] = []
        for arm in islice(holders, _MOST_RELATIVES):
            if len(pairs) < 2 * _ENOUGH_PAIRS:
                pairs += self._pairs(arm, but={pair.point for pair in pairs})
        return pairs

    @cached_property
    def _by_nearness(self) -> list[tuple[int, dict[str, str]]]:
        """The arms that share a datapoint with the pick, and their models. Those with the fewest swaps come first."""
        arms = [arm for arm in self.scores if self._shared(arm)]
        arms.sort(key=lambda arm: distance(self.space, arm, self.pick))
        return [(arm, self.space.models(arm)) for arm in arms]

    def _is_worse(self, role: str, label: str) -> bool:
        """Whether a candidate is clearly worse than the pick's, over all the combinations that have it.

        An adaptive search drops a bad candidate after a row or two in each of them, so none shows it alone.
        """
        if (role, label) not in self._worse and (arm := self.neighbours.get((role, label))) is not None:
            z = beyond_luck(map(len, self.findings.candidates.values()))
            self._worse[role, label] = self.nearby.loss(arm).exceeds(z) or (
                self._has_few_runs(arm) and self._loses_by_a_symptom(role, label, z)
            )
        return self._worse.get((role, label), False)

    def _loses_by_a_symptom(self, role: str, label: str, z: float) -> bool:
        """Whether the runs that show one symptom of this role lose clearly. That takes fewer runs than scores alone."""
        seen = symptoms(self._pairs_with(role, label))
        return any(each.suspects == {role} and each.lost > z * self._noise_sd * math.sqrt(each.count) for each in seen)

    @cached_property
    def _noise_sd(self) -> float:
        """The standard deviation of the difference in score between two runs that are as good as the pick's."""
        ours = list(self.scores[self.pick].values())
        every = [score for own in self.scores.values() for score in own.values()]
        # One made-up score at each end of the range keeps a pick that never varies from giving 0.
        made_up = (max(every) - min(every)) ** 2 / 2
        return math.sqrt(2 * (pvariance(ours) * len(ours) + made_up) / (len(ours) + 2))

    def _has_few_runs(self, arm: int) -> bool:
        return len(self._shared(arm)) < _ENOUGH_PAIRS

    def _read(self, arm: int, points: Collection[int]) -> dict[int, Run]:
        known = self._runs.setdefault(arm, {})
        if unread := set(points) - known.keys():
            for trace in self._traces(self.space.models(arm), unread):
                if trace.score is not None and trace.datapoint not in known:
                    known[trace.datapoint] = reduced(trace)
        return {point: known[point] for point in points if point in known}

    @cached_property
    def _habits(self) -> Habits:
        varied = heapq.nsmallest(_HABIT_ARMS, self.findings.combos, key=lambda combo: -len(set(combo.models.values())))
        arms = (self.space.find(combo.models) for combo in varied)
        samples = (self._read(arm, sorted(self.scores.get(arm, ()))[:_HABIT_RUNS]) for arm in arms)
        return Habits(run for runs in samples for run in runs.values())
