"""What every method in the registry must do, on simulated tables."""

import math
from dataclasses import replace

import pytest

from rolecast.core.objective import Objective
from rolecast.replay.replay import replay
from rolecast.selectors.registry import METHODS, make_selector
from tests.selectors.worlds import coins, needs_bayes, play, proposing, table

WINNER = 7
CHANCES = [0.1, 0.4, 0.2, 0.3, 0.5, 0.3, 0.4, 0.95, 0.5]
WORLD = coins(CHANCES, 60, (3, 3))

# These may stop short of the winner by design, so they are told to look further.
THOROUGH = {
    "random": {"sample_fraction": 1},
    "bayesian": {"sample_fraction": 1},
    "matrix_ucb": {"budget_fraction": 0.5},
    "epsilon_lucb": {"epsilon": 0},
    "hill_climbing": {"num_restarts": 5},
}


@pytest.fixture(params=[pytest.param(name, marks=[needs_bayes] if name == "bayesian" else []) for name in METHODS])
def method(request):
    return request.param


def options(method, world=WORLD, winner=WINNER):
    return {"proposer_model": proposing(world, winner)} if method == "lm_proposal" else THOROUGH.get(method, {})


def run(method, world=WORLD, winner=WINNER, **search):
    return replay(world, make_selector(method, options(method, world, winner)), **search)


def pick(world, findings):
    return world.space.find(findings.best.models)


@pytest.mark.parametrize("seed", range(3))
def test_finds_a_clear_winner(method, seed):
    assert pick(WORLD, run(method, seed=seed)) == WINNER


def test_the_same_seed_asks_for_the_same_cells(method):
    first, again, other = (play(WORLD, method, options(method), seed=seed).started for seed in (1, 1, 2))
    assert first == again != other


def test_a_selector_can_be_used_again(method):
    selector = make_selector(method, options(method))
    first = replay(WORLD, selector, seed=1)
    replay(WORLD, selector, seed=2, budget_usd=0.02)
    assert replay(WORLD, selector, seed=1) == first


@pytest.mark.parametrize("slots", [1, 7, 200])
def test_rewards_in_any_order_run_no_cell_twice(method, slots):
    game = play(WORLD, method, options(method), timing=slots, slots=slots)
    assert len(set(game.started)) == len(game.started) == game.driver.board.n
    assert game.driver.done and not game.driver.outstanding
    assert game.pick == WINNER


@pytest.mark.parametrize("reason", ["missing", "provider", "ungraded"])
def test_skipped_cells_are_neither_scored_nor_asked_again(method, reason):
    def skip(cell):
        return reason if cell[0] == 4 or sum(cell) % 4 == 0 else None

    game = play(WORLD, method, options(method), skip=skip)
    assert len(set(game.started)) == len(game.started)
    assert not any(skip((reward.arm, reward.point)) for reward in game.rewards)
    assert game.driver.done
    assert game.pick == WINNER


def test_ends_when_every_cell_is_skipped(method):
    game = play(WORLD, method, options(method), skip=lambda cell: "missing")
    assert game.driver.done
    assert game.pick is None


@pytest.mark.parametrize("datapoints", [1, 30])
def test_one_arm(method, datapoints):
    world = coins([0.5], datapoints)
    assert run(method, world, 0).best.models == {"role0": "m0"}


def test_one_datapoint(method):
    world = table((3,), 1, lambda arm, rng: arm == 1)
    assert pick(world, run(method, world, 1)) == 1


@pytest.mark.parametrize("cells", [1, 13, 47])
def test_a_budget_that_ends_mid_round_leaves_a_pick(method, cells):
    findings = run(method, budget_usd=(cells + 0.5) * 0.001)
    assert 0 < findings.evaluations <= cells
    assert findings.spent_usd == pytest.approx(findings.evaluations * 0.001)
    assert findings.best.n >= 1


@pytest.mark.parametrize(("offset", "scale"), [(0, 100), (-50, 10), (1000, 1), (0, 0.01)])
def test_scores_of_any_range(method, offset, scale):
    world = table((3, 3), 60, lambda arm, rng: offset + scale * (CHANCES[arm] + rng.gauss(0, 0.2)))
    findings = run(method, world)
    assert pick(world, findings) == WINNER
    assert findings.best.score == pytest.approx(offset + scale * 0.95, abs=scale * 0.3)


def test_equal_scores_everywhere(method):
    findings = run(method, table((2, 2), 30, lambda arm, rng: 1), 0)
    assert findings.best.score == pytest.approx(1, abs=0.1)
    assert all(math.isfinite(end) for combo in findings.combos for end in combo.interval)


def test_excluded_arms_are_never_run(method):
    world = coins(CHANCES, 60, (3, 3), exclude=lambda arm: arm in (0, 4, 8))
    game = play(world, method, options(method))
    assert not {arm for arm, _ in game.started} & {0, 4, 8}
    assert game.pick == WINNER


@pytest.mark.parametrize(
    "objective", [Objective(lambda_cost=10), Objective(lambda_latency=0.01), Objective(max_cost_usd=0.01)], ids=repr
)
def test_the_objective_outweighs_the_score(method, objective):
    world = coins([0.1, 1.0, 0.8, 0.2], 80, cost=lambda arm: 0.1 if arm == 1 else 0.001)
    world = replace(world, cells={c: replace(r, latency_s=r.cost_usd * 1000) for c, r in world.cells.items()})
    assert pick(world, run(method, world, 2, objective=objective)) == 2


def test_unknown_costs(method):
    world = replace(WORLD, cells={c: replace(r, cost_usd=None, spent_usd=0.0) for c, r in WORLD.cells.items()})
    assert pick(world, run(method, world)) == WINNER


@pytest.mark.parametrize("stop_after", [5, 50])
def test_a_resume_pays_for_no_stored_cell(method, stop_after):
    stored = play(WORLD, method, options(method), stop_after=stop_after).rewards
    game = play(WORLD, method, options(method), timing=1, known=stored)
    assert not set(game.started) & {(reward.arm, reward.point) for reward in stored}
    assert game.pick == WINNER


def test_a_full_store_costs_nothing(method):
    findings = run(method, known=WORLD.cells.values())
    assert (findings.spent_usd, pick(WORLD, findings)) == (0, WINNER)


def test_one_slow_cell_does_not_hold_up_the_rest(method):
    """The first cell to start outlasts everything else, which must not end with its round."""
    world = coins([0.5] * 9, 200, (3, 3))
    world = replace(world, cells={cell: replace(reward, latency_s=1.0) for cell, reward in world.cells.items()})
    selector = make_selector(method, options(method, world))
    told, tell = [], selector.tell
    selector.tell = lambda answer: (told.append(answer), tell(answer))
    replay(world, selector)
    slow = next(replace(answer, latency_s=1e6) for answer in told if hasattr(answer, "score"))
    usual = len(told)
    told.clear()
    replay(replace(world, cells={**world.cells, (slow.arm, slow.point): slow}), selector)
    # `auto` plans from every answer, so without this one it takes another course, and may need far fewer cells.
    # Had it waited for the slow cell, most of those would still have come after it.
    assert told.index(slow) > 0.5 * (len(told) if method == "auto" else usual)
