import random

import pytest

from rolecast.core.messages import Conclusion, Estimate, Reward
from rolecast.core.objective import Objective
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.verdict.intervals import mean_interval, paired_interval
from rolecast.verdict.ranking import Ranking


def rank(arms, goal="best", **aims):
    """Each arm is (right, n, cost_usd) or (right, n, cost_usd, latency_s)."""
    board = Scoreboard(Objective.parse(goal, **aims))
    for arm, (right, n, cost_usd, *latency_s) in enumerate(arms):
        for point in range(n):
            board.record(Reward(arm, point, float(point < right), cost_usd, *(latency_s or [1.0])))
    return Ranking(Space({"solver": [str(i) for i in range(len(arms))]}), board)


def test_ten_lucky_datapoints_do_not_beat_two_hundred():
    ranking = rank([(10, 10, 1.0), (150, 200, 1.0)])
    assert (ranking.arms, ranking.pareto()) == ([1, 0], [1])
    assert ranking.combo(0).interval[0] < 0.75


def test_ten_datapoints_do_beat_two_hundred_that_are_far_worse():
    assert rank([(10, 10, 1.0), (20, 200, 1.0)]).pick == 0


def test_ties_go_to_the_cheaper_and_never_to_an_unknown_cost():
    assert rank([(7, 10, None), (7, 10, 3.0), (7, 10, 2.0)]).arms == [2, 1, 0]
    assert rank([(7, 10, None), (7, 10, 3.0)], lambda_cost=1).pick == 1
    assert rank([(7, 10, None), (7, 10, 3.0)], "within:0.1").pick == 1


LADDER = [(90, 100, 9.0, 5.0), (88, 100, 3.0, 1.0), (70, 100, 1.0, 2.0), (60, 100, 2.0, 3.0)]


@pytest.mark.parametrize(
    ("aims", "pick"),
    [
        ({}, 0),
        ({"goal": "within:0.02"}, 1),
        ({"goal": "above:0.7"}, 2),
        ({"goal": "above:0.95"}, None),
        ({"lambda_cost": 0.01}, 1),
        ({"lambda_cost": 1}, 2),
        ({"lambda_latency": 0.01}, 1),
        ({"max_cost_usd": 2.5}, 2),
        ({"max_latency_s": 1}, 1),
    ],
)
def test_the_pick_follows_the_goal(aims, pick):
    assert rank(LADDER, **aims).pick == pick


def test_a_cost_equal_to_the_ceiling_is_under_it():
    assert rank([(300, 400, 0.004)], max_cost_usd=0.004).pick == 0


def test_the_frontier_and_the_cheapest_that_is_not_clearly_worse():
    ranking = rank(LADDER)
    assert ranking.pareto() == [0, 1, 2]
    assert (ranking.cheaper().other.models, ranking.cheaper().difference) == ({"solver": "1"}, pytest.approx(0.02))


def test_a_cheap_arm_that_looks_far_worse_is_not_offered_for_want_of_shared_datapoints():
    board = Scoreboard(Objective())
    for point in range(40):
        board.record(Reward(0, point, float(point > 3), 9.0, 1.0))
        board.record(Reward(1, point if point < 10 else point + 40, float(3 < point < 20), 1.0, 1.0))
    ranking = Ranking(Space({"solver": ["dear", "cheap"]}), board)
    assert (ranking.compare(1).difference, ranking.cheaper()) == (0, None)


@pytest.mark.parametrize(("wins", "estimated", "real"), [(20, 0.1, False), (20, 0.4, True), (2, 0.4, False)])
def test_a_lead_on_chosen_datapoints_is_sized_by_the_estimates_and_real_only_if_both_say_so(wins, estimated, real):
    board = Scoreboard(Objective())
    for point in range(40):
        board.record(Reward(0, point, 1.0, 1.0, 1.0))
        board.record(Reward(1, point, float(point >= wins), 1.0, 1.0))
    estimates = {0: Estimate(0.9, (0.8, 1.0)), 1: Estimate(0.9 - estimated, (0.0, 1.0))}
    versus = Ranking(Space({"solver": ["a", "b"]}), board, Conclusion(0, estimates)).compare(1)
    assert versus.difference == pytest.approx(estimated)
    assert versus.interval[0] < estimated < versus.interval[1]
    assert (versus.interval[0] > 0) == real


@pytest.mark.parametrize(("n", "p"), [(5, 0.9), (20, 0.5), (20, 0.95), (200, 0.7)])
def test_intervals_cover_the_truth(n, p):
    rng, held, held_paired = random.Random(0), 0, 0
    for _ in range(1000):
        ours, theirs = ([float(rng.random() < chance) for _ in range(n)] for chance in (p, p - 0.1))
        mean = sum(ours) / n
        low, high = mean_interval(n, mean, mean * (1 - mean) * n / (n - 1), 0, 1)
        held += low <= p <= high
        _, (low, high) = paired_interval([a - b for a, b in zip(ours, theirs, strict=True)], 1)
        held_paired += low <= 0.1 <= high
    assert min(held, held_paired) >= 910
