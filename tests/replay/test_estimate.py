import pytest

from rolecast.core.messages import Reward
from rolecast.core.space import Space
from rolecast.inputs.recorded import Table
from rolecast.replay.estimate import forecast
from rolecast.replay.replay import replay
from rolecast.selectors.pilot import Pilot
from rolecast.selectors.registry import make_selector


@pytest.mark.parametrize("name", ["hotpotqa", "mathqa", "gpqa", "bfcl"])
def test_the_range_holds_brute_forces_cost_within_a_factor_of_two(recorded, name):
    from bench.estimate import measure

    held, widest, paid = measure(recorded.load(name), seeds=30)
    assert (held >= 0.9, widest <= 2, paid < 0.1) == (True, True, True)


def estimate(cost_usd, method="arm_elimination"):
    cells = {
        (arm, point): Reward(arm, point, float(point % 10 < arm), cost_usd, 2.0, cost_usd or 0.0)
        for arm in range(9)
        for point in range(200)
    }
    table = Table(Space({"solver": list("abcdefghi")}), 200, cells)
    replay(table, pilot := Pilot())
    return table, *forecast(pilot, make_selector(method, {}), 20)


def test_the_search_is_forecast_by_its_own_method():
    table, search, brute_force = estimate(0.01)
    assert search.cost_usd[0] <= replay(table, make_selector("arm_elimination", {})).spent_usd <= search.cost_usd[1]
    assert search.cost_usd[0] < brute_force.cost_usd[0] <= 18 <= brute_force.cost_usd[1]
    assert brute_force.time_s[0] <= 1800 * 2 / 20 <= brute_force.time_s[1]


def test_with_no_price_there_is_a_time_but_no_cost():
    _, search, brute_force = estimate(None)
    assert (search.cost_usd, brute_force.cost_usd) == (None, None)
    assert 0 < search.time_s[0] < search.time_s[1] <= brute_force.time_s[1]
