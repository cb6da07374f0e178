"""What `auto` picks, spends and says, on simulated tables."""

import math
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from bench.tables import Pipeline
from rolecast.core.errors import ConfigError
from rolecast.core.objective import Objective
from rolecast.replay.replay import replay
from rolecast.selectors.auto import Auto
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from tests.selectors.worlds import coins, play, table

PRICES = [0.001, 0.002, 0.004, 0.008, 0.016]
LADDER = coins([0.3, 0.62, 0.8, 0.88, 0.9], 400, cost=PRICES.__getitem__)


def pick(world, findings):
    return world.space.find(findings.best.models)


def rewritten(world, change):
    return replace(world, cells={cell: replace(reward, **change(reward)) for cell, reward in world.cells.items()})


def runs(world, findings):
    return {world.space.find(combo.models): combo.n for combo in findings.combos}


@pytest.mark.parametrize("tolerance", [0, -1, math.nan, "0.1"])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ConfigError, match="tolerance"):
        Auto(tolerance=tolerance)


def test_building_it_leaves_numpy_unloaded():
    code = "import sys; from rolecast.selectors.auto import Auto; Auto(); print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(("shape", "datapoints"), [((2,), 5), ((2, 2), 12), ((3, 3), 5), ((3, 3), 50)])
@pytest.mark.parametrize("slots", [1, 1000])
def test_a_small_search_is_sure_of_a_clear_winner_that_is_the_cheapest(shape, datapoints, slots):
    world = table(shape, datapoints, lambda arm, rng: arm == 1, cost=lambda arm: 0.0001 if arm == 1 else 0.01)
    findings = replay(world, Auto(), slots=slots, seed=datapoints)
    assert (pick(world, findings), findings.best.score, findings.best.n) == (1, 1, datapoints)
    assert findings.stop_reason == "confident"


@pytest.mark.parametrize("datapoints", [1, 20])
def test_says_when_the_dataset_cannot_separate_the_leaders(datapoints):
    findings = replay(coins([0.6, 0.6, 0.6], datapoints), Auto())
    assert findings.stop_reason == "inconclusive"
    assert "too small to tell m" in findings.stop_detail


@pytest.mark.parametrize("datapoints", [3, 40, 500])
@pytest.mark.parametrize("seed", range(3))
def test_a_tie_goes_to_the_cheaper(datapoints, seed):
    world = table((4,), datapoints, lambda arm, rng: arm > 0, cost=PRICES.__getitem__)
    assert pick(world, replay(world, Auto(), seed=seed)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_learns_that_dearer_is_worse(seed):
    world = coins([0.9, 0.7, 0.6, 0.5, 0.3], 300, cost=PRICES.__getitem__)
    findings = replay(world, Auto(), seed=seed)
    assert pick(world, findings) == 0
    assert findings.spent_usd < 0.15 * 300 * sum(PRICES)


def test_a_far_dearer_arm_does_not_win_on_its_price():
    world = coins([0.7, 0.68, 0.66, 0.6, 0.35], 200, cost=[0.001, 0.001, 0.001, 0.002, 0.1].__getitem__)
    known = [world.cells[arm, point] for arm in range(4) for point in range(80)]
    known += [replace(world.cells[4, point], score=float(point % 2)) for point in range(10)]
    assert Driver(Auto(), Context(world.space, 200), known).conclusion().pick != 4


@pytest.mark.parametrize("seed", range(4))
def test_finds_a_combination_that_its_candidates_do_not_predict(seed):
    world = coins([0.9 if arm == 0 else 0.3 + 0.05 * (arm // 4 + arm % 4) for arm in range(16)], 200, (4, 4))
    assert pick(world, replay(world, Auto(), budget_usd=0.64, seed=seed)) == 0


def test_an_agent_that_mostly_crashes_loses():
    def crash(reward):
        if reward.arm == 1:
            return {"score": 1.0} if reward.point % 10 == 0 else {"score": 0.0, "failed": True, "cost_usd": None}
        return {}

    world = rewritten(coins([0.5, 1], 100), crash)
    assert {pick(world, replay(world, Auto(), seed=seed)) for seed in range(5)} == {0}


def test_spends_on_the_contenders():
    world = coins([0.2, 0.2, 0.3, 0.8, 0.78], 300)
    n = runs(world, replay(world, Auto(), budget_usd=0.4))
    assert min(n[3], n[4]) > 3 * max(n[0], n[1], n[2])


def test_a_wider_tolerance_spends_less():
    tight, wide = (replay(LADDER, Auto(tolerance)).spent_usd for tolerance in (0.002, 0.05))
    assert wide < tight / 2


def test_the_unit_of_the_scores_changes_nothing():
    world = table((3, 2), 80, lambda arm, rng: rng.gauss(arm / 10, 0.3))
    plain, scaled = (replay(w, Auto()) for w in (world, rewritten(world, lambda r: {"score": 1024 * r.score})))
    assert runs(world, scaled) == runs(world, plain)
    assert scaled.best.score == pytest.approx(1024 * plain.best.score)


def test_starts_no_cell_that_the_budget_would_cut_short():
    game = play(LADDER, "auto", budget_usd=0.5)
    assert game.driver.done.reason == "budget"
    assert 0.5 - max(PRICES) <= game.driver.board.spent_usd <= 0.5 + 1e-9


def test_counts_a_judge_against_the_budget():
    game = play(rewritten(LADDER, lambda r: {"spent_usd": r.cost_usd + 0.02}), "auto", budget_usd=2)
    assert 1.9 < game.driver.board.spent_usd <= 2 + 1e-9


def test_many_slots_are_used_but_not_spent_blind():
    world = coins([0.5] * 9, 2000, (3, 3))
    game = play(world, "auto", slots=1000, stop_after=3000, budget_usd=1000)
    assert max(game.busy[:20]) <= 32
    assert max(game.busy) > 300


def test_a_huge_dataset_is_only_sampled():
    class Cells:
        def get(self, cell):
            return replace(LADDER.cells[cell[0], cell[1] % 400], point=cell[1])

    findings = replay(
        replace(LADDER, datapoints=100_000, cells=Cells()), Auto(), objective=Objective.parse("above:0.7")
    )
    assert (pick(LADDER, findings), findings.stop_reason) == (2, "confident")
    assert findings.evaluations < 1000


def test_gives_up_on_an_arm_whose_provider_is_down():
    game = play(coins([0.5, 0.9, 0.2], 500), "auto", skip=lambda cell: "provider" if cell[0] == 0 else None)
    assert game.pick == 1
    assert sum(arm == 0 for arm, _ in game.started) < 50
    assert len(game.started) < 150


def test_asking_for_progress_changes_nothing():
    class Watched(Auto):
        def tell(self, answer):
            super().tell(answer)
            self.conclude()

    world = coins([0.5, 0.6, 0.7, 0.4], 60, (2, 2))
    assert replace(replay(world, Watched()), method="Auto") == replay(world, Auto())


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (Objective.parse("within:0.05"), 3),
        (Objective.parse("within:0.17"), 2),
        (Objective.parse("above:0.5"), 1),
        (Objective.parse("above:0.72"), 2),
        (Objective(max_cost_usd=0.005), 2),
        (Objective.parse("within:0.3", max_cost_usd=0.005), 1),
        (Objective(lambda_cost=50), 2),
    ],
    ids=repr,
)
def test_each_goal_gets_its_own_pick(objective, expected):
    """The tolerance is so small that no search stops while it is in doubt, so every seed must agree."""
    picks = [pick(LADDER, replay(LADDER, Auto(1e-5), objective=objective, seed=seed)) for seed in range(9)]
    assert picks == [expected] * 9


def test_relatives_that_share_their_luck_do_not_mislead_it_in_a_large_space():
    agents = [Pipeline(5, 10, seed) for seed in range(6, 12)]
    regrets = [agent.regret(pick(agent.table, replay(agent.table, Auto(), budget_usd=5_000))) for agent in agents]
    assert sum(regrets) / len(regrets) < 0.04


def test_a_fit_uses_one_blas_thread_and_puts_the_hosts_number_back(monkeypatch):
    def threads():
        return {library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]}

    during = set()
    invert = np.linalg.inv
    monkeypatch.setattr(np.linalg, "inv", lambda matrix: during.update(threads()) or invert(matrix))
    with threadpool_limits(2):
        replay(coins([0.5, 0.9], 20), Auto())
        assert (during, threads()) == ({1}, {2})


def test_between_two_a_price_earns_no_head_start():
    world = coins([0.85, 0.65], 300, cost=[0.001, 0.05].__getitem__)
    picks = [pick(world, replay(world, Auto(), budget_usd=1.5, seed=seed)) for seed in range(60)]
    assert sum(picks) <= 4  # a head start makes it 8


def test_a_pick_that_may_well_miss_the_margin_is_open_until_more_is_spent():
    world = coins([0.7] * 8 + [0.75], 400, cost=lambda arm: 0.01 if arm == 8 else 0.001)
    short, ample = (replay(world, Auto(), objective=Objective.parse("within:0.01"), budget_usd=usd) for usd in (0.1, 9))
    assert (short.decision.status, ample.decision.status) == ("open", "likely")
    assert 0 < short.decision.more_rows <= 400
    assert 0.1 < short.decision.more_usd < 400 * 0.018
    assert pick(world, ample) == 8


def test_within_does_not_trade_its_chance_for_price():
    """The cheap arm is probably within the margin, but not likely to be."""
    world = table((2,), 2000, lambda arm, rng: 0, cost=[0.0001, 0.01].__getitem__)
    world = rewritten(world, lambda r: {"score": float(r.point % 20 < (14, 16)[r.arm])})
    known = [world.cells[arm, point] for arm in (0, 1) for point in range(100)]
    driver = Driver(Auto(), Context(world.space, 2000, Objective.parse("within:0.13")), known)
    assert driver.conclusion().pick == 1
    assert driver.conclusion().odds.chance >= 0.9
    wider = Driver(Auto(), Context(world.space, 2000, Objective.parse("within:0.25")), known)
    assert wider.conclusion().pick == 0


@pytest.mark.parametrize("goal", ["best", "within:0.03"])
@pytest.mark.parametrize("shape", [(3, 3, 3, 3, 3), (5, 5, 5, 5)])
def test_a_small_budget_names_no_pick_on_a_handful_of_rows(shape, goal):
    world = table(shape, 40, lambda arm, rng: rng.random() < 0.5)
    for seed in range(2):
        findings = replay(world, Auto(), objective=Objective.parse(goal), budget_usd=0.15, seed=seed)
        assert findings.best.n >= 10
        assert findings.decision.status == "open"


def test_spends_on_arms_that_meet_the_required_bounds():
    world = rewritten(coins([0.5, 0.7, 0.95], 200), lambda r: {"metrics": {"tone": float(r.arm < 2)}})
    findings = replay(world, Auto(), objective=Objective.parse("best", require={"tone": ">=0.8"}))
    n = runs(world, findings)
    assert (pick(world, findings), findings.decision.status) == (1, "likely")
    assert n[2] < n[1] / 2


def test_an_arm_does_not_win_on_outputs_that_got_no_score():
    world = coins([0.8, 0.6], 200)
    game = play(world, "auto", skip=lambda cell: "ungraded" if cell[0] and not world.cells[cell].score else None)
    assert game.driver.conclusion().pick == 0


def test_a_latency_ceiling_is_measured_before_it_rules_an_arm_out():
    """The best arm is under the ceiling on average, but a third of its runs are far over it."""
    world = rewritten(coins([0.4, 0.9], 200), lambda r: {"latency_s": 2.0 if r.arm and r.point % 3 == 0 else 0.1})
    picks = [pick(world, replay(world, Auto(), objective=Objective(max_latency_s=1), seed=seed)) for seed in range(6)]
    assert picks == [1] * 6


@pytest.mark.parametrize("objective", [Objective.parse("above:0.99"), Objective(max_cost_usd=1e-5)], ids=repr)
def test_a_goal_out_of_reach_has_no_pick_and_costs_little(objective):
    findings = replay(LADDER, Auto(), objective=objective)
    assert findings.best is None
    assert findings.evaluations < 400


def test_pareto_finds_the_frontier():
    world = coins([0.3, 0.1, 0.7, 0.45, 0.95], 200, cost=PRICES.__getitem__)
    world = rewritten(world, lambda reward: {"latency_s": 1.0})
    findings = replay(world, Auto(), objective=Objective.parse("pareto"))
    assert [world.space.find(combo.models) for combo in findings.pareto] == [4, 2, 0]
    assert findings.evaluations < 500


@settings(max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    shape=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    datapoints=st.integers(1, 12),
    scores=st.lists(st.floats(-1e6, 1e6).map(lambda score: round(score, 6)), min_size=1, max_size=4),
    costs=st.lists(st.sampled_from([None, 0.0, 1e-7, 0.01, 5.0]), min_size=1, max_size=3),
    goal=st.sampled_from(["best", "pareto", "within:0", "within:0.5", "above:0"]),
)
def test_any_small_table_ends_with_sound_figures(shape, datapoints, scores, costs, goal):
    world = table(shape, datapoints, lambda arm, rng: rng.choice(scores), cost=lambda arm: costs[arm % len(costs)])
    world = rewritten(world, lambda reward: {"spent_usd": reward.cost_usd or 0.0})
    with warnings.catch_warnings(action="error"):  # pytest's marker would also fail on other tests' garbage
        findings = replay(world, Auto(), objective=Objective.parse(goal))
    assert findings.stop_reason in ("confident", "inconclusive", "complete")
    assert findings.best or goal == "above:0"
    for combo in findings.combos:
        assert combo.interval[0] - 1e-9 <= combo.score <= combo.interval[1] + 1e-9
        assert combo.interval[0] < combo.interval[1]
