"""Which arms have a row. A small space is taken whole; of a large one, only a growing pool is ever looked at.

The pool starts as a random sample. After each fit it takes in the untried arms that are likeliest to beat the
leaders, found by climbing from them through the model's predictions.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from rolecast.selectors.auto.assess import Assessment
from rolecast.selectors.auto.hints import Hints
from rolecast.selectors.auto.records import Floats, Ints, Records
from rolecast.selectors.protocol import Context

# A fit takes time in the cube of the rows, which sets these three.
_MAX_WHOLE = 256
_FIRST_SAMPLE = 224
_MAX_ROWS = 640
_NEWCOMERS = 16  # for each batch: about as many as it can try
# The climb predicts a few hundred arms for each batch, which costs less than the fit does.
_NEIGHBOURS = 200
_CLIMBS = 3
_CONTENDERS = 32  # two of this many best arms also start a climb, in case the leader is only a local optimum
_OPTIMISM = 1.8  # standard deviations added to an untried arm's predicted lead, to favour the uncertain


class Pool:
    """`whole` says that every allowed arm has a row."""

    def __init__(self, context: Context, hints: Hints) -> None:
        self._context = context
        self._seed = context.rng.getrandbits(64)
        self._lost: Counter[int] = Counter()
        sample = context.space.sample(_MAX_WHOLE + 1, context.rng)
        self.whole = len(sample) <= _MAX_WHOLE
        hinted = [arm for arm in hints.best(_FIRST_SAMPLE // 4) if context.space.allows(arm)]
        self.first = list(dict.fromkeys(hinted + (sample if self.whole else sample[:_FIRST_SAMPLE])))

    def open(self) -> Records:
        """Records of what the scoreboard holds. If that is too many arms, those that ran most are kept."""
        if self.whole:
            return Records(self._context, sorted(self.first), self._lost)
        stored = self._context.board.scored()
        arms = sorted(filter(self._context.space.allows, stored), key=lambda a: (-stored[a].n, -stored[a].value, a))
        arms = arms[: _MAX_ROWS - _FIRST_SAMPLE] if len(arms) > _MAX_ROWS else arms
        if len(arms) < _FIRST_SAMPLE:
            arms = list(dict.fromkeys(arms + self.first))
        return Records(self._context, arms, self._lost)

    def refresh(self, records: Records, assessment: Assessment) -> None:
        """Bring in promising arms, in place of those that were never asked for."""
        if self.whole:
            return
        data, board = assessment.data, self._context.board
        idle = [row for row, arm in enumerate(records.arms) if not board[arm].asked]
        room = min(_NEWCOMERS, len(idle) + _MAX_ROWS - len(records.arms))
        pick = assessment.contest.pick
        leader = int(assessment.fit.skill.argmax()) if pick is None else pick
        # Seeded by the evidence, so that a rerun, or a look at the progress, finds the same arms.
        rng = np.random.default_rng([self._seed, len(records)])
        taken = set(records.arms) - {records.arms[row] for row in idle}
        found: dict[int, float] = {}
        starts = data.choices[[leader, *rng.choice(np.argsort(-assessment.fit.skill)[:_CONTENDERS], 2)]]
        for _ in range(_CLIMBS if room > 0 else 0):
            choices = self._neighbours(starts, rng)
            promise = self._promise(assessment, choices, leader)
            order = np.argsort(-promise)
            found |= self._best_allowed(choices[order], promise[order], taken, room)
            starts = choices[order[:2]]
        newcomers = sorted(found, key=lambda arm: -found[arm])[: max(0, room)]
        spare = [row for row in idle if records.arms[row] not in newcomers]
        for arm in newcomers:
            if arm not in records.rows:
                records.admit(arm, spare.pop() if spare else None)

    def _promise(self, assessment: Assessment, choices: Ints, leader: int) -> Floats:
        """An optimistic guess at each arm's lead over the leader."""
        lead, variance = assessment.fit.extend(assessment.data, choices, leader)
        return lead + _OPTIMISM * np.sqrt(variance)

    def _neighbours(self, starts: Ints, rng: np.random.Generator) -> Ints:
        """Arms that differ from one of `starts` in one role, or now and then in two."""
        shape = np.array(self._context.space.shape)
        choices = starts[rng.integers(len(starts), size=_NEIGHBOURS)]
        for count in (_NEIGHBOURS, _NEIGHBOURS // 4):
            roles = rng.choice(len(shape), count, p=(shape - 1) / (shape - 1).sum())
            choices[np.arange(count), roles] = rng.integers(shape[roles])
        return np.unique(choices, axis=0)

    def _best_allowed(self, choices: Ints, promise: Floats, taken: set[int], count: int) -> dict[int, float]:
        space, found = self._context.space, {}
        for choice, value in zip(choices.tolist(), promise.tolist(), strict=True):
            if (arm := space.arm(choice)) not in taken and space.allows(arm):
                found[arm] = value
                if len(found) == count:
                    break
        return found
