"""Successive halving on simulated tables."""

from dataclasses import replace
from itertools import pairwise

import pytest

from rolecast.core.objective import Objective
from rolecast.replay.replay import replay
from rolecast.selectors.successive_halving import SuccessiveHalving
from tests.selectors.worlds import coins, play, table

LADDER = table((8,), 200, lambda arm, rng: arm / 8)


def depths(findings):
    return sorted(combo.n for combo in findings.combos)


def test_each_round_gets_equal_dollars_and_drops_half():
    findings = replay(LADDER, SuccessiveHalving(), budget_usd=0.2401)
    assert depths(findings) == [10, 10, 10, 10, 30, 30, 70, 70]
    assert findings.stop_reason == "budget"


def test_without_a_budget_the_datapoints_double_up_to_all():
    findings = replay(LADDER, SuccessiveHalving())
    assert depths(findings) == [50, 50, 50, 50, 100, 100, 200, 200]
    assert findings.stop_reason == "complete"


def test_a_budget_does_not_stall_a_search_that_costs_nothing():
    free = replace(LADDER, cells={c: replace(r, cost_usd=None, spent_usd=0.0) for c, r in LADDER.cells.items()})
    assert depths(replay(free, SuccessiveHalving(), budget_usd=1)) == [50, 50, 50, 50, 100, 100, 200, 200]


def test_survivors_share_their_datapoints():
    game = play(coins([0.5] * 8, 200), "successive_halving", budget_usd=0.2)
    seen = sorted((set(tally.rewards) for tally in game.driver.board.scored().values()), key=len)
    assert all(fewer <= more for fewer, more in pairwise(seen))


def test_an_early_tie_does_not_drop_the_dear_arms():
    world = table((16,), 200, lambda arm, rng: 1, cost=lambda arm: 0.001 + arm * 1e-6)
    findings = replay(world, SuccessiveHalving(), budget_usd=0.13)
    assert any(combo.n > depths(findings)[0] and combo.cost_usd > 0.001008 for combo in findings.combos)


def test_a_final_tie_goes_to_the_cheaper():
    world = table((4,), 20, lambda arm, rng: 1, cost=lambda arm: 0.004 - arm * 0.001)
    assert replay(world, SuccessiveHalving()).best.models == {"role0": "m3"}


@pytest.mark.parametrize(("goal", "pick"), [("within:0.3", "m5"), ("above:0.45", "m4")])
def test_a_goal_keeps_the_cheapest_arm_that_reaches_it(goal, pick):
    world = table((8,), 200, lambda arm, rng: arm / 8, cost=lambda arm: 0.001 * (arm + 1))
    best = replay(world, SuccessiveHalving(), objective=Objective.parse(goal)).best
    assert (best.models, best.n) == ({"role0": pick}, 200)
