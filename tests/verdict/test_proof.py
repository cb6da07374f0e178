"""The test itself, on simulated rows. `bench/proofs.py` measures whole searches."""

import itertools
import random

import numpy as np
import pytest

from bench.proofs import MATCH, Cells, near_misses, resumed
from bench.tables import space_of
from rolecast.core.messages import Reward, Skipped
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.stakes import ERROR, Stakes
from rolecast.inputs.recorded import Table
from rolecast.replay.replay import replay
from rolecast.selectors.auto import Auto
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.verdict.betting import Prospect, Wager, final_log_wealth, log_wealth
from rolecast.verdict.conditions.case import Case
from rolecast.verdict.conditions.checklist import Checklist
from rolecast.verdict.conditions.production import saving
from rolecast.verdict.grounds import Grounds
from rolecast.verdict.lineage import Ancestor, inherit
from rolecast.verdict.proof import Proof
from rolecast.verdict.sizes import rows_for_proof

AT_THE_MARGIN = {
    "binary": lambda rng: rng.choice([-1, 0, 1], 600, p=[0.1, 0.85, 0.05]) + 0.05,
    "rare disasters": lambda rng: rng.choice([-1, 1 / 49], 600, p=[0.02, 0.98]),
    "graded": lambda rng: rng.beta(2, 5, 600) - 2 / 7,
}


@pytest.mark.parametrize("kind", AT_THE_MARGIN)
def test_a_mean_of_nothing_is_seldom_proven_however_often_one_looks(kind):
    rng = np.random.default_rng(0)
    wagers = [Wager(0.02), Wager(0.03, start=50, bet=0.4)]
    wrong = sum(log_wealth(AT_THE_MARGIN[kind](rng), wagers).max() >= 0 for _ in range(600))
    assert wrong <= 0.06 * 600


def test_a_worse_row_never_adds_to_the_wealth():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 200)
    worse = np.where(rng.random(200) < 0.1, -1, x)
    wagers = [Wager(0.01), Wager(0.04, 20, 0.3)]
    assert final_log_wealth(x, wagers) == pytest.approx(log_wealth(x, wagers)[-1])
    assert (log_wealth(worse, wagers) <= log_wealth(x, wagers) + 1e-9).all()


def test_the_rows_forecast_are_about_those_that_a_proof_takes():
    rng = np.random.default_rng(2)
    draws = rng.choice([-1, 0, 1], (41, 3000), p=[0.075, 0.85, 0.075]) + 0.05
    taken = np.median([np.argmax(log_wealth(x, [Wager(0.04, 0, 0.3)]) >= 0) for x in draws])
    assert 0.7 < Prospect(-np.log(0.04), 0.05, 1e-3, 0.1525).rows() / taken < 1.4


def duel(rival, goal="match:0.05", lost=(), reason="provider"):
    """A rival's scores against a baseline that is always right."""
    board, space = Scoreboard(Objective.parse(goal)), space_of((2,))
    for point, score in enumerate(rival):
        board.record(Reward(0, point, 1.0, 1.0, 1.0))
        board.record(Skipped(1, point, reason) if point in lost else Reward(1, point, score, 0.1, 1.0))
    stakes = Stakes(tuple(range(len(rival)))).covering(space, 1)
    return Proof(space, board, Points.numbered(len(rival)), stakes, 0)


@pytest.mark.parametrize(("reason", "proven"), [("provider", False), ("ungraded", False), ("missing", True)])
def test_a_row_without_a_score_counts_against_the_rival_unless_it_could_not_be_run(reason, proven):
    assert duel([1.0] * 400, lost=range(0, 400, 10), reason=reason).holds(1) == proven


@pytest.mark.parametrize(("pass_mark", "proven"), [(None, True), (0.5, False)])
def test_under_a_pass_mark_a_loss_counts_whole_though_it_scores_half_a_point_less(pass_mark, proven):
    board, space, rows = Scoreboard(Objective.parse("match:0.03")), space_of((2,)), 3000
    for point in range(rows):
        board.record(Reward(0, point, 0.5, 1.0, 1.0))
        board.record(Reward(1, point, 0.5 * (point % 25 > 0), 0.1, 1.0))
    stakes = Stakes(tuple(range(rows))).covering(space, 1)
    assert Proof(space, board, Points.numbered(rows), stakes, 0, pass_mark).holds(1) == proven


def test_a_bound_on_a_scorers_metric_reads_only_the_runs_that_were_not_held():
    board, space = Scoreboard(Objective.parse("match:0.1", require={"tone": ">=0.8"})), space_of((2,))
    for arm, point in itertools.product((0, 1), range(200)):
        held = point % 2 == 0
        board.record(Reward(arm, point, 1.0, 1.0, 1.0, metrics={"score": 1} if held else {"tone": 1}, held=held))
    assert Proof(space, board, Points.numbered(200), Stakes(tuple(range(200))).covering(space, 1), 0).holds(1)


def test_the_traffic_has_each_input_as_often_as_its_share_needs():
    twice = Points(["a", "b", "a+1", "b+1"])
    assert (sorted(twice.traffic), list(twice.traffic)) == ([0, 1], twice.order)
    assert sorted(Points(["a", "b", "a+1", "a+2"]).traffic) == [0, 1, 2, 3]


@pytest.mark.parametrize("disagreement", [0.0, 0.1])
def test_the_rows_for_a_proof_are_about_those_that_a_search_takes(disagreement):
    taken = []
    for seed in range(7):
        draw = np.random.default_rng(seed).random(2000)
        score = np.array([draw >= disagreement / 2, (draw < disagreement / 2) | (draw >= disagreement)], dtype=float)
        table = Table(space_of((2,)), 2000, Cells(score, np.c_[[0.01, 0.001]]))
        taken.append(replay(table, Auto(), objective=MATCH, seed=seed, baseline=0).decision.rows)
    assert 0.6 < rows_for_proof(0.05, disagreement) / np.median(taken) < 1.6


def test_the_margin_shown_is_the_least_that_the_same_rows_prove():
    rng = random.Random(0)
    rival = [float(rng.random() < 0.95) for _ in range(300)]
    margin = duel(rival).margin(1)
    assert [duel(rival, f"match:{margin + step}").holds(1) for step in (1e-9, -0.0011)] == [True, False]


def test_an_arm_that_costs_the_same_but_for_noise_is_no_saving():
    board, space, rng = Scoreboard(MATCH), space_of((2,)), random.Random(3)
    for point in range(200):
        board.record(Reward(0, point, 1.0, rng.expovariate(1), 1.0))
        board.record(Reward(1, point, 1.0, rng.expovariate(1.05), 1.0))
    points = Points.numbered(200)
    case = Case.of(space, board, points, Grounds(), Stakes(points.traffic).covering(space, 1), 0)
    assert (case.proof.meets_goal(1), saving(case, 1).share > 0.01, Checklist(case).holds(1)) == (True, True, False)


def test_stakes_follow_their_candidates_and_rows_into_a_search_that_has_others():
    old = Stakes((2, 0, 1, 3)).covering(space_of((3,)), 0.1).placing({1: 0.4, 2: 0.4}, {1: 0.3, 2: 0.3}, 2, "terms")
    ancestor = Ancestor(old, {"solver": ["a", "b", "c"]}, ["w", "x", "y", "z"])
    points = Points(["new", "z", "x", "w"])
    stakes = inherit({"solver": ["d", "c", "a"]}, points, [ancestor, ancestor])
    assert [points.keys[point] for point in stakes.order] == ["w", "x", "z", "new"]
    assert [(stake.arm, stake.start) for stake in stakes.placed] == [(1, 1)]
    assert ([blanket.candidates for blanket in stakes.blankets], stakes.screened) == ([((1, 2),)], "")
    assert stakes.left == old.left < ERROR / 5


def test_the_screen_chooses_the_same_whatever_the_store_holds_of_later_rows():
    table = near_misses("binary", 0, rivals=6, rows=500, gap=0.0)
    stored = [table.cells.get((arm, point)) for arm in (0, 3) for point in range(500)]
    placed = []
    for known in ([], stored):
        context = Context(table.space, 500, MATCH, baseline=0)
        driver = Driver(Auto(), context, known)
        while not context.stakes.screened:
            driver.tell([table.cells.get((order.arm, point)) for order in driver.ask() for point in order.points])
        placed.append(context.stakes.placed)
    assert placed[0] == placed[1] != ()


def test_rivals_just_past_the_margin_stay_unproven_through_resumes_and_added_candidates():
    steps = [(4, 300, 1.0), (4, 300, None), (7, 600, None)]
    histories = [list(resumed(near_misses("skewed", seed, 6, 600), seed, steps)) for seed in range(8)]
    assert sum(any(found.decision.status == "proven" for found in runs) for runs in histories) <= 1


def test_a_space_too_large_to_list_is_searched_near_the_baseline():
    class Cells:
        """Only the first role needs its dearest model."""

        def get(self, cell):
            choice = space.choice(cell[0])
            usd = sum(0.01 / (1 + 3 * position) for position in choice)
            return Reward(*cell, float(cell[1] % 10 < (8 if choice[0] == 0 else 3)), usd, 1.0, usd)

    space = space_of((6,) * 5)
    found = replay(Table(space, 1500, Cells()), Auto(), objective=MATCH, baseline=0)
    assert (found.decision.status, found.best.models["role0"]) == ("proven", "model0")
    assert found.decision.saving > 0.6


def test_an_arm_that_could_not_be_run_is_screened_by_the_next_run():
    def answer(arm, point, down):
        usd = (1.0, 0.5, 0.1)[arm]
        return Skipped(arm, point, "provider") if arm in down else Reward(arm, point, 1.0, usd, 1.0, usd)

    stakes, known, picks = None, [], []
    for down in ({2}, {2}, set()):
        context = Context(space_of((3,)), 400, MATCH, baseline=0, stakes=stakes)
        driver = Driver(Auto(), context, known)
        while orders := driver.ask():
            driver.tell([answer(order.arm, point, down) for order in orders for point in order.points])
        picks.append((driver.ranking().pick, context.stakes == stakes))
        stakes = context.stakes
        known = [reward for tally in context.board.scored().values() for reward in tally.rewards.values()]
    assert picks == [(1, False), (1, True), (2, False)]
