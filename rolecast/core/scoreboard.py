"""Which cells are answered or pending, and running statistics per arm. The driver writes it; selectors read it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from rolecast.core.messages import ArmPoint, Reward, Skipped
from rolecast.core.objective import Objective


class Tally:
    """One arm's record. `score` is the mean score and `value` the mean of J; both are 0 while `n` is 0.

    It is `metered` once any of its evaluations has made a call. `ungraded` are the datapoints on which its output got
    no score, in this run or an earlier one, and `missing` those that cannot be run: a replayed table lacks the cell,
    or the baseline gave no output to compare with.
    """

    __slots__ = (
        "_cost_sum",
        "_costed",
        "_latency_sum",
        "_score_m2",
        "_unpriced",
        "_value_m2",
        "failures",
        "metered",
        "missing",
        "n",
        "pending",
        "rewards",
        "score",
        "skipped",
        "ungraded",
        "value",
    )

    def __init__(self) -> None:
        self.rewards: dict[int, Reward] = {}
        self.pending: set[int] = set()
        self.skipped: set[int] = set()
        self.ungraded: set[int] = set()
        self.missing: set[int] = set()
        self.n = self.failures = self._costed = 0
        self.score = self.value = self._score_m2 = self._value_m2 = self._cost_sum = self._latency_sum = 0.0
        self.metered = self._unpriced = False

    def _add(self, reward: Reward, value: float) -> None:
        self.rewards[reward.point] = reward
        self.ungraded.discard(reward.point)
        self.missing.discard(reward.point)
        self.n = n = self.n + 1
        step = reward.score - self.score
        self.score += step / n
        self._score_m2 += step * (reward.score - self.score)
        step = value - self.value
        self.value += step / n
        self._value_m2 += step * (value - self.value)
        self._latency_sum += reward.latency_s
        self.failures += reward.failed
        self.metered |= reward.metered
        if reward.cost_usd is not None:
            self._cost_sum += reward.cost_usd
            self._costed += 1
        elif not reward.failed:  # a call cut short by a timeout has no usage, which says nothing of the price
            self._unpriced = True

    @property
    def asked(self) -> int:
        """How many cells are answered or pending."""
        return self.n + len(self.pending) + len(self.skipped)

    def has(self, point: int) -> bool:
        """Whether this cell is answered or pending."""
        return point in self.rewards or point in self.pending or point in self.skipped

    @property
    def score_variance(self) -> float:
        """The sample variance of the scores; 0 with fewer than two."""
        return self._score_m2 / (self.n - 1) if self.n > 1 else 0.0

    @property
    def value_variance(self) -> float:
        """The sample variance of J; 0 with fewer than two."""
        return self._value_m2 / (self.n - 1) if self.n > 1 else 0.0

    @property
    def cost_usd(self) -> float | None:
        """The mean cost of a run, or `None` if a call had no price or none was seen."""
        return self._cost_sum / self._costed if self.metered and self._costed and not self._unpriced else None

    @property
    def latency_s(self) -> float:
        """The mean latency of a run."""
        return self._latency_sum / self.n if self.n else 0.0


class Scoreboard:
    """`board[arm]` is that arm's `Tally`. Only arms that were looked at take memory.

    `low` and `high` are the extreme scores so far, and `spent_usd` is what answered cells cost this run. It is
    `in_range` while every score that the scorer gave lies within the objective's limits.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._weighs = bool(objective.lambda_cost or objective.lambda_latency)
        self.pending = self.n = 0
        self.spent_usd = self._dearest_usd = 0.0
        self.low, self.high = math.inf, -math.inf
        self.in_range = True
        self._least, self._most = objective.limits
        self._tallies: dict[int, Tally] = {}

    def __getitem__(self, arm: int) -> Tally:
        tally = self._tallies.get(arm)
        if tally is None:
            tally = self._tallies[arm] = Tally()
        return tally

    def scored(self) -> dict[int, Tally]:
        """The arms that have at least one reward."""
        return {arm: tally for arm, tally in self._tallies.items() if tally.n}

    def value(self, reward: Reward) -> float:
        """J of one reward. An unknown cost counts as the dearest so far, so that it never wins as free."""
        cost_usd = self._dearest_usd if reward.cost_usd is None else reward.cost_usd
        return self.objective.value(reward.score, cost_usd, reward.latency_s)

    def claim(self, arm: int, points: Iterable[int]) -> list[int]:
        """Mark as pending, and return, those of `points` that are neither answered nor pending."""
        tally = self[arm]
        fresh = list(dict.fromkeys(points))
        if tally.asked:
            fresh = [point for point in fresh if not tally.has(point)]
        tally.pending.update(fresh)
        self.pending += len(fresh)
        return fresh

    def recall_ungraded(self, cells: Iterable[ArmPoint]) -> None:
        """Note cells whose outputs got no score in an earlier run. They may be asked for again."""
        for arm, point in cells:
            if point not in self[arm].rewards:
                self[arm].ungraded.add(point)

    def recall_missing(self, arm: int, points: Iterable[int]) -> None:
        """Note cells that an earlier run found to be missing. They may be asked for again."""
        self[arm].missing.update(point for point in points if point not in self[arm].rewards)

    def assume(self, reward: Reward) -> None:
        """Take a reward that no evaluation earned, unless its cell has one or is pending. It does not count in `n`."""
        tally = self[reward.arm]
        if reward.point not in tally.rewards and reward.point not in tally.pending:
            tally.skipped.discard(reward.point)
            self.record(reward)
            self.n -= 1

    def record(self, answer: Reward | Skipped) -> None:
        """Take the answer to a pending cell, or a reward from the store."""
        tally = self._tallies.get(answer.arm) or self[answer.arm]
        if answer.point in tally.pending:
            tally.pending.remove(answer.point)
            self.pending -= 1
        self.spent_usd += answer.spent_usd
        if isinstance(answer, Skipped):
            if answer.reason != "withdrawn":
                tally.skipped.add(answer.point)
            if answer.reason == "ungraded":
                tally.ungraded.add(answer.point)
            elif answer.reason == "missing":
                tally.missing.add(answer.point)
            return
        self.n += 1
        if not (self._least - 1e-9 <= answer.score <= self._most + 1e-9 or answer.failed):
            self.in_range &= self._least <= max(answer.samples, default=answer.score) <= self._most
        if answer.score < self.low:
            self.low = answer.score
        if answer.score > self.high:
            self.high = answer.score
        if answer.cost_usd is not None and answer.cost_usd > self._dearest_usd:
            self._dearest_usd = answer.cost_usd
        tally._add(answer, self.value(answer) if self._weighs else answer.score)
