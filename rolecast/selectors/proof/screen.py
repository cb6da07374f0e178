"""The screen: tries many arms on the first few rows, and chooses the few cheaper ones that are worth proving.

Those get most of the proof's allowed chance of error (see `core.stakes`), so that fewer rows can prove them.

The screen has a scoreboard of its own, with only the cells that it asked for. Its choice thus does not depend on the
later rows, on which the proof is made, even where the store already holds their scores.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from rolecast.core.messages import Action, Evaluate, Skipped, Wait
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.stakes import Stakes
from rolecast.selectors.protocol import Context
from rolecast.verdict.betting import SPLIT_LOSS, Floats, best_bet, mean_needed
from rolecast.verdict.bounds import Bounds
from rolecast.verdict.conditions.changes import least_reach
from rolecast.verdict.conditions.production import is_too_slow
from rolecast.verdict.contest import MODELLED, ample_rows
from rolecast.verdict.move import Move
from rolecast.verdict.rivals import Rivals
from rolecast.verdict.sizes import SCREEN_SHARE, rows_for_proof

PLACED_SHARE = 0.85  # of the error that is left; the rest is kept for a second screen
_LOTS = 20  # the share is handed out in so many equal lots
_BUDGET_SHARE = 0.35
_ROW_SHARE = 0.15  # of those rows, at most, go on the screen, since the proof cannot use them
_BASELINE_SHARE = 0.25  # of the screen's money; the baseline is dear, and rivals can be ranked without it
FIRST_ARMS = 96  # a larger space is sampled, and then climbed through its arms' neighbours
_FIRST_CELLS = 48  # enough for a first guess at prices and noise
_LEAST_ROWS = 16  # with fewer, the model's guess at its own noise is too poor to stop on
_GROWTH = 0.4  # each round adds this share to the money spent
_LEADERS = 4  # in a large space, the neighbours of so many arms are considered each round
_DRAWS = 600
_HUMILITY = 1.25  # posterior draws are this much too wide, so that an unlucky start writes no arm off
_LEAN = 0.2  # how far a bet leans from the likely mean towards the least that could be proven
_FEW = 2  # contenders that can be run to the end without the spend running away
_SETTLED = 0.05  # the screen ends once the best few contenders lack no more than this share of all there is to gain
_LEAST_VALUE = 0.01  # of `worth`: for less, the error stays in the purse


@dataclass(frozen=True)
class _Outlook:
    """`lots` is the best split of the error, and `value` what it is expected to prove, or `funded` within the budget.

    `shares` are each arm's part in the value if every mean were known, and `regret` is what of that value would be lost
    by following only the few arms with the most lots.
    """

    rivals: Rivals
    lots: Counter[int]
    value: float
    funded: float
    regret: float
    shares: Floats


class Screen:
    """`extra` gives what a cell costs beyond its agent, as for a judge, as a share of a run of the baseline."""

    def __init__(self, context: Context, stakes: Stakes, baseline: int, extra: Callable[[], float]) -> None:
        self._context = context
        self._stakes = stakes
        self._baseline = baseline
        self._extra = extra
        self._move = Move(context.space, context.grounds, baseline)
        self._seen = Scoreboard(context.objective)
        self._rows = Counter[int]()
        self._rng = random.Random(context.seed)
        self._ample = ample_rows(context.objective)
        self._size = min(len(stakes.order), self._ample)
        self._most_rows = min(len(stakes.order), max(_LEAST_ROWS, int(_ROW_SHARE * self._size)))
        # The more arms there are, the likelier it is that a few lucky ones make the choice look settled.
        wary = min(self._most_rows // 8, _LEAST_ROWS * context.space.size)
        self._least_rows = min(self._most_rows, max(_LEAST_ROWS, wary))

    def run(self, terms: str) -> Generator[Action, None, Stakes]:
        """Ask for cells in rounds, and return the stakes with the contenders' added."""
        arms = self._first_arms()
        each = min(self._most_rows, max(2, min(8, _FIRST_CELLS // len(arms))))
        wanted = dict.fromkeys(arms, each) | {self._baseline: min(self._most_rows, 2 * each)}
        while True:
            yield from self._evaluate(wanted)
            if not self._seen[self._baseline].n:
                if (rows := self._rows[self._baseline]) >= self._most_rows:
                    return self._stakes
                wanted = {self._baseline: min(self._most_rows, 2 * rows)}
                continue
            outlook = self._look(arms)
            if not (wanted := self._next_round(outlook)):
                return self._place((yield from self._climb(outlook, each)), terms)
            arms = self._considered(outlook)

    def _climb(self, outlook: _Outlook, rows: int) -> Generator[Action, None, _Outlook]:
        """Try the leaders' neighbours on a few `rows`, for as long as an untried one is among the leaders.

        A sample of a large space seldom holds the cheapest sound arm, and may by itself use up the screen's money.
        """
        for _ in self._context.space.roles:
            arms = self._considered(outlook)
            if all(self._rows[arm] for arm in arms):
                break
            wider = self._look(arms)
            leaders = (row for row in np.argsort(-wider.shares, kind="stable")[:_LEADERS] if wider.shares[row])
            if not (untried := [arm for row in leaders if not self._rows[arm := wider.rivals.arms[row]]]):
                break
            yield from self._evaluate(dict.fromkeys(untried, rows))
            outlook = self._look(arms)
        return outlook

    def _first_arms(self) -> list[int]:
        space = self._context.space
        sample = space.sample(FIRST_ARMS + 1, self._rng)
        if len(sample) > FIRST_ARMS:  # a change to one role is the likeliest to hold
            swaps = self._neighbours(self._baseline)
            sample = [*self._rng.sample(swaps, min(len(swaps), FIRST_ARMS // 2)), *sample]
        return list(dict.fromkeys([self._baseline, *sample]))[: FIRST_ARMS + 1]

    def _considered(self, outlook: _Outlook) -> list[int]:
        """The arms that have run, and the untried neighbours of the most promising."""
        ranked = [outlook.rivals.arms[row] for row in np.argsort(-outlook.shares, kind="stable")]
        tried = [arm for arm in ranked if self._rows[arm]][: MODELLED * 3 // 4]
        near = [arm for leader in ranked[:_LEADERS] for arm in self._neighbours(leader) if not self._rows[arm]]
        self._rng.shuffle(near)
        return list(dict.fromkeys([*tried, *ranked[:_LEADERS], *near]))[:MODELLED]

    def _neighbours(self, arm: int) -> list[int]:
        space = self._context.space
        choice = space.choice(arm)
        swapped = (
            space.arm([*choice[:role], candidate, *choice[role + 1 :]])
            for role, count in enumerate(space.shape)
            for candidate in range(count)
        )
        return [other for other in swapped if other != arm and space.allows(other)]

    def _evaluate(self, wanted: dict[int, int]) -> Generator[Action, None, None]:
        board = self._context.board
        cells = {arm: self._stakes.order[self._rows[arm] : rows] for arm, rows in wanted.items()}
        for arm, points in cells.items():
            yield Evaluate([arm], points)
        while board.pending:
            yield Wait()
        for arm, points in cells.items():
            tally = board[arm]
            self._rows[arm] = wanted[arm]
            for point in points:
                lost = Skipped(arm, point, "ungraded" if point in tally.ungraded else "provider")
                self._seen.record(tally.rewards.get(point, lost))

    def _look(self, arms: list[int]) -> _Outlook:
        context = self._context
        rivals = Rivals(context.space, self._seen, self._baseline, arms, context.grounds.pass_mark)
        gain = self._gains(rivals)
        rng = np.random.default_rng(context.seed)
        variances, axes = np.linalg.eigh(rivals.covariance)
        root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
        means = rivals.gap + rivals.margin + _HUMILITY * rng.normal(size=(_DRAWS, len(gain))) @ root
        # Half of the draws have the rows that there are. The rest have ample, as the user may add rows and money.
        rows = np.full(means.shape, max(1.0, self._ample - self._start))
        affordable = (self._budget() - self._spent(rivals)) / (1 + self._paid(rivals) + 2 * self._extra())
        rows[::2] = np.maximum(1, np.minimum(self._size - self._start, affordable))
        # But where the budget can pay for a proof, one is sought within it.
        if rivals.margin and np.median(affordable) >= rows_for_proof(rivals.margin, float(np.median(rivals.square))):
            rows = np.minimum(rows, np.maximum(1, affordable))
        # A swapped role must be proven on the rows that reach it.
        reached = least_reach(context.space, self._seen, self._baseline, context.grounds, rivals.arms)
        rows = np.maximum(1, rows * np.array(list(reached.values())))
        square = rivals.square + rivals.margin**2
        means += rng.normal(size=(_DRAWS, 1)) * np.sqrt(square / rows)

        def gains(lots: float, arms: int | slice) -> Floats:
            """For each draw and arm, what its proof is worth with so many lots, or 0 if they do not prove it."""
            need = SPLIT_LOSS - np.log(PLACED_SHARE * self._stakes.left * lots / _LOTS)
            return np.asarray(gain[arms] * (means[:, arms] >= mean_needed(need, square[arms], rows[:, arms])))

        known, offers = gains(_LOTS, slice(None)), gains(1, slice(None))
        lots, best = np.zeros(len(gain)), np.zeros(_DRAWS)
        for _ in range(_LOTS):
            # Where no single lot turns a draw, it goes to the arm that could do most.
            row = int((np.maximum(offers, best[:, None]).mean(0) + 1e-6 * known.mean(0)).argmax())
            lots[row] += 1
            best = np.maximum(best, offers[:, row])
            offers[:, row] = gains(lots[row] + 1, row)
        few = known[:, np.argsort(-lots, kind="stable")[:_FEW]].max(1)
        winners = (known + 1e-3 * means * (known > 0)).argmax(1)
        shares = np.bincount(winners, known.max(1), len(gain)) / _DRAWS
        split = Counter({rivals.arms[row]: int(lots[row]) for row in np.flatnonzero(lots * gain)})
        return _Outlook(
            rivals, split, float(best.mean()), float(best[::2].mean()), float(shares.sum() - few.mean()), shares
        )

    def _gains(self, rivals: Rivals) -> Floats:
        """What each arm's proof would be worth. One that does not work, or is too dear or slow, is worth nothing."""
        seen, bounds = self._seen, Bounds(self._seen, self._context.points)
        gains = []
        for arm, price in zip(rivals.arms, rivals.price.tolist(), strict=True):
            tally = seen[arm]
            lost = len(tally.skipped) > 3 * tally.n + 1 or not seen.objective.admits(tally.cost_usd, tally.latency_s)
            lost = lost or is_too_slow(seen, arm, self._baseline)
            worth = self._move.worth(self._move.price(price)) * self._move.allows(arm)
            gains.append(0.0 if self._rows[arm] and lost else worth * min(1.0, 2 * bounds.chance(arm)))
        return np.array(gains)

    def _next_round(self, outlook: _Outlook) -> dict[int, int]:
        """How many rows each arm is to have after another round. None, if the screen is over."""
        rivals, spent = outlook.rivals, self._spent(outlook.rivals)
        allowance = max(SCREEN_SHARE * self._size, 2 * _LEAST_ROWS * (1 + self._extra()))
        allowance *= self._move.unit(rivals.price[1:])
        # A budget that can pay for no proof is better spent on the screen, which a resume then builds on.
        if outlook.funded > outlook.value / 2:
            allowance = min(allowance, _BUDGET_SHARE * self._budget())
        ceiling = float(outlook.shares.sum())
        settled = outlook.regret <= _SETTLED * ceiling or ceiling < _LEAST_VALUE
        if (settled and self._rows[self._baseline] >= self._least_rows) or spent >= allowance:
            return {}
        money = min(_GROWTH * spent, 1.05 * allowance - spent)
        cost = self._costs(rivals)
        have = np.array([self._rows[arm] for arm in rivals.arms])
        most = np.minimum(self._most_rows, 2 * have + 4)
        # The variance of a mean falls as 1/n, so for a given sum, n is best in proportion to this.
        claim = np.sqrt(outlook.shares / cost)
        wanted = have
        for scale in np.geomspace(1, 1e5, 80):
            wanted = np.clip((scale * claim).astype(int), have, np.maximum(have, most))
            if cost @ (wanted - have) >= (1 - _BASELINE_SHARE) * money:
                break
        fair = max(wanted.max() // 3, self._least_rows, int(_BASELINE_SHARE * (spent + money) / cost[0]))
        wanted[0] = max(have[0], min(fair, most[0], max(wanted.max(), self._least_rows)))
        return {arm: int(rows) for arm, rows, had in zip(rivals.arms, wanted, have, strict=True) if rows > had}

    def _place(self, outlook: _Outlook, terms: str) -> Stakes:
        if outlook.value < _LEAST_VALUE:
            return replace(self._stakes, screened=terms)
        rivals, bets = outlook.rivals, {}
        shares = {arm: PLACED_SHARE * lots / _LOTS for arm, lots in outlook.lots.items()}
        for arm, share in shares.items():
            row = rivals.index[arm]
            square = float(rivals.square[row]) + rivals.margin**2
            # A bet matters only where the proof can succeed, so it is for at least the mean that this takes.
            least = float(mean_needed(-math.log(share * self._stakes.left), square, max(1, self._size - self._start)))
            # For the same reason it is for the median of the means that are high enough. A short screen often makes
            # a sound arm look poor, and a bet that is sized for that look would prove it slowly.
            belief = NormalDist(rivals.gap[row] + rivals.margin, math.sqrt(max(rivals.covariance[row, row], 1e-12)))
            median = belief.inv_cdf(min((1 + belief.cdf(least)) / 2, 1 - 1e-9))
            # Twice the right bet gains nothing, and a contender was chosen partly for its luck. So the bet leans low.
            likely = max(least, min(median, rivals.margin))
            bets[arm] = best_bet(least**_LEAN * likely ** (1 - _LEAN), square)
        return self._stakes.placing(shares, bets, self._start, terms)

    @property
    def _start(self) -> int:
        return max(self._rows.values())

    def _paid(self, rivals: Rivals) -> Floats:
        """The price of each arm, if it is run to the end. One that is dearer than staying never is."""
        return np.asarray(np.minimum(np.nan_to_num(rivals.price, posinf=1), self._move.price_of_staying))

    def _costs(self, rivals: Rivals) -> Floats:
        """Of one cell of each arm, in runs of the baseline. None is free, as each takes time."""
        return np.asarray(np.clip(np.nan_to_num(rivals.price, posinf=1), 0.005, None) + self._extra())

    def _spent(self, rivals: Rivals) -> float:
        """In runs of the baseline, at full price: a resume must choose as the first run would have."""
        return float(self._costs(rivals) @ [self._rows[arm] for arm in rivals.arms])

    def _budget(self) -> float:
        """The whole search's, in runs of the baseline."""
        context, run_usd = self._context, self._seen[self._baseline].cost_usd
        return (
            math.inf
            if context.budget_usd is None or not run_usd
            else (context.budget_usd + context.resumed_usd) / run_usd
        )
