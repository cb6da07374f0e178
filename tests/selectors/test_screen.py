"""The stakes that the screen places, and the use that a search makes of its budget."""

import numpy as np

from bench.proofs import FAULTS, MARGIN, MATCH, Cells, within_the_forecast
from bench.tables import space_of
from rolecast.inputs.recorded import Table
from rolecast.replay.replay import play
from rolecast.selectors.auto import Auto
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.verdict.betting import best_bet


def test_a_sound_rival_that_starts_badly_gets_a_bet_near_the_best_for_a_sound_one():
    context, selector = Context(space_of((2,)), 3000, MATCH, baseline=0), Auto()
    order = list(context.points.order)
    score = np.ones((2, 3000))
    score[0, order[9::20]] = score[1, order[19::20]] = 0  # they differ on one row in ten, and are equally good
    score[1, order[2:6:2]] = 0
    table = Table(context.space, 3000, Cells(score, np.c_[[0.01, 0.001]]))
    found = play(table, Driver(selector, context), selector)
    [stake] = context.stakes.placed
    assert found.decision.status == "proven"
    assert 0.4 < stake.bet / best_bet(MARGIN, 0.1 + MARGIN**2) < 1.5


def test_three_roles_cost_about_what_init_forecasts():
    runs = [within_the_forecast(3, seed, FAULTS["sound or poor"]) for seed in range(10)]
    assert all(found.decision.status == "proven" for found, _ in runs)
    assert 0.7 < np.median([found.spent_usd / forecast.cost_usd for found, forecast in runs]) < 1.4


def test_a_budget_usually_buys_a_proof_though_many_combinations_are_near_the_margin():
    runs = [within_the_forecast(3, seed, FAULTS["often near the margin"]) for seed in range(20)]
    assert sum(found.decision.status == "proven" for found, _ in runs) >= 13
