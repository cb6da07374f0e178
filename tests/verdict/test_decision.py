"""Decisions and figures from a scoreboard, with simulated scores."""

import random
from statistics import fmean

import pytest

from bench.tables import space_of
from rolecast.core.messages import Conclusion, Estimate, Odds, Reward
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.results import RoleUse
from rolecast.core.scoreboard import Scoreboard
from rolecast.store.samples import fold
from rolecast.verdict.decision import Study
from rolecast.verdict.figures import describe
from rolecast.verdict.findings import sum_up


def found(rewards, arms=2, rows=100, goal="best", conclusion=None):
    board = Scoreboard(Objective.parse(goal))
    for reward in rewards:
        board.record(reward)
    study = Study(space_of((arms,)), Points.numbered(rows))
    return sum_up(study, board, conclusion or Conclusion(), search_id="", method="", stop_reason="budget")


def run(arm, scores, usd=1.0):
    return [Reward(arm, point, float(score), usd, 1.0) for point, score in enumerate(scores)]


def test_a_pick_that_ran_once_is_open_however_sure_the_model_is():
    sure = Conclusion(0, {0: Estimate(0.9, (0.8, 1.0))}, odds=Odds(0.99))
    decision = found(run(0, [1]) + run(1, [1, 0] * 20), goal="within:0.03", conclusion=sure).decision
    assert (decision.status, decision.more_rows, decision.more_usd) == ("open", 9, 9)
    assert decision.reason == "The pick has run on only 1 input."


def test_an_estimate_stands_beside_what_was_observed():
    combo = found(run(0, [0] * 4), conclusion=Conclusion(0, {0: Estimate(0.266, (0.1, 0.5))}), arms=1).combos[0]
    assert (combo.score, combo.observed) == (0.266, 0)


def test_a_clear_lead_is_likely_only_if_no_combination_went_untried():
    rewards = run(0, [1] * 40) + run(1, [1, 0] * 20)
    assert found(rewards).decision.status == "likely"
    decision = found(rewards, arms=10).decision
    assert (decision.status, decision.chance) == ("open", pytest.approx(0.2, abs=0.01))
    assert "8 setups had no score" in decision.reason


def test_an_open_question_names_the_contender_and_what_would_settle_it():
    decision = found(
        run(0, [1, 1, 0, 1, 0] * 8, 2.0) + run(1, [0, 1, 1, 0, 0] * 2 + [1, 1, 0, 1, 0] * 6), rows=400
    ).decision
    assert (decision.status, decision.contender.models) == ("open", {"role0": "model1"})
    assert 0 < decision.more_rows < 360
    assert (decision.more_usd, decision.new_rows) == (3 * decision.more_rows, 0)


@pytest.mark.parametrize("goal", ["best", "within:0.03"])
def test_likely_from_paired_rows_is_right_nine_times_in_ten(goal):
    rng, right = random.Random(0), []
    for _ in range(150):
        ease = [rng.random() for _ in range(150)]
        table = [
            [0.7 * e + 0.3 * rng.random() < skill for e in ease] for skill in (rng.gauss(0.6, 0.05) for _ in range(4))
        ]
        rewards = [reward for arm, scores in enumerate(table) for reward in run(arm, scores[:60], 1.0 + arm)]
        findings = found(rewards, 4, 150, goal)
        if findings.decision.status == "likely":
            means = [fmean(scores) for scores in table]
            allowed = 0.015 if goal == "best" else 0.03
            right.append(max(means) - means[int(findings.best.models["role0"][-1])] <= allowed)
    assert len(right) >= 30
    assert fmean(right) >= 0.9


@pytest.mark.parametrize(("lead_s", "frontier"), [(0.02, 1), (0.5, 2)])
def test_a_dearer_arm_is_on_the_frontier_only_if_it_is_really_quicker(lead_s, frontier):
    rng = random.Random(0)
    rewards = [Reward(arm, p, 1.0, 1.0 + arm, rng.gauss(2 - arm * lead_s, 0.3)) for arm in (0, 1) for p in range(50)]
    assert len(found(rewards).pareto) == frontier


def test_the_cheaper_offer_rests_on_more_than_one_row_and_is_not_dominated():
    assert found(run(0, [1, 1], 5.0) + run(1, [1])).cheaper is None
    pick, outscored = [1] * 36 + [0] * 4, [1] * 34 + [0] * 6
    rewards = run(0, pick, 5.0) + run(1, outscored, 2.0)
    assert found(rewards, 3).cheaper.other.models == {"role0": "model1"}
    better = Conclusion(0, {2: Estimate(0.88, (0.5, 1.0))})
    assert found(rewards + run(2, [1] * 6), 3, conclusion=better).cheaper is None


@pytest.mark.parametrize("rows", [10, 40])
def test_with_repeats_the_interval_is_by_datapoint_and_holds_the_truth(rows):
    rng, held = random.Random(0), 0
    for _ in range(500):
        chances = [rng.betavariate(0.7, 0.3) for _ in range(rows)]
        cells = [
            fold([Reward(0, p, float(rng.random() < c), 1.0, 1.0) for _ in range(5)]) for p, c in enumerate(chances)
        ]
        low, high = describe({}, cells, Points.numbered(rows), (0, 1)).interval
        held += low <= 0.7 <= high
    assert held >= 0.93 * 500


def test_the_roles_costs_add_up_to_the_runs_also_where_one_is_seldom_reached():
    first, second = RoleUse(1, 0.25, 1.0), RoleUse(3, 2.0, 4.0)
    rewards = [Reward(0, p, 1.0, 0.25, 1.0, by_role={"triage": first}) for p in range(3)]
    rewards.append(Reward(0, 3, 1.0, 2.25, 5.0, by_role={"triage": first, "write": second}))
    combo = describe({"triage": "a", "research": "a", "write": "a"}, rewards, Points.numbered(4), (0, 1))
    assert combo.by_role == {"triage": first, "research": RoleUse(0, 0, 0), "write": RoleUse(0.75, 0.5, 1.0)}
    assert combo.cost_usd == 0.75
