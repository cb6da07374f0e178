"""The stakes that the screen places."""

import numpy as np

from bench.proofs import MARGIN, MATCH, Cells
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
