"""How `auto` uses stored rewards and hints, and spaces too large to list."""

from dataclasses import replace

import pytest

from bench import tables
from rolecast.core.space import Space
from rolecast.replay.replay import replay
from rolecast.selectors.auto import Auto
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from tests.selectors.worlds import coins, play

WORLD = coins([0.4, 0.5, 0.45, 0.7, 0.74, 0.6, 0.3, 0.5, 0.55], 200, (3, 3), cost=lambda arm: 0.001 * (1 + arm % 4))


def stored(game):
    return [replace(reward, spent_usd=0.0) for reward in game.rewards]


@pytest.mark.parametrize("seed", range(5))
def test_a_rerun_of_a_finished_search_spends_nothing_and_reports_the_same(seed):
    first = play(WORLD, "auto", seed=seed, timing=seed)
    again = play(WORLD, "auto", seed=seed, known=stored(first)[::-1])
    assert not again.started
    assert again.driver.conclusion() == first.driver.conclusion()
    assert again.driver.done.reason == first.driver.done.reason


def test_a_new_candidate_costs_less_than_a_fresh_search():
    before = replace(WORLD, space=tables.space_of((3, 3), exclude=lambda arm: arm >= 6))
    warm = fresh = 0
    for seed in range(4):
        warm += len(play(WORLD, "auto", seed=seed, known=stored(play(before, "auto", seed=seed))).started)
        fresh += len(play(WORLD, "auto", seed=seed).started)
    assert 0 < warm < fresh / 2


def test_stored_rewards_of_an_arm_since_ruled_out_are_not_used():
    world = replace(WORLD, space=tables.space_of((3, 3), exclude=lambda arm: arm == 4))
    assert play(world, "auto", known=[r for r in WORLD.cells.values() if r.arm == 4]).driver.conclusion().pick == 3


def test_hints_steer_the_first_spending():
    world = coins([0.8 if arm == 11 else 0.5 for arm in range(30)], 200)

    def on_winner(hints):
        games = [play(world, "auto", seed=seed, hints=hints, stop_after=100) for seed in range(6)]
        return sum(arm == 11 for game in games for arm, _ in game.started)

    assert on_winner(list(world.cells.values())) > 1.5 * on_winner([])


def test_wrong_hints_neither_win_nor_count():
    world = coins([0.9, 0.5, 0.1], 100)
    hints = [replace(reward, score=1 - reward.score) for reward in world.cells.values()]
    findings = replay(world, Auto(), hints=hints)
    assert findings.best.models == {"role0": "m0"}
    assert findings.reused == 0
    rewards = stored(play(world, "auto", hints=hints))
    with_hints, without = (Driver(Auto(), Context(world.space, 100, hints=h), rewards) for h in (hints, ()))
    assert with_hints.conclusion() == without.conclusion()


def test_a_space_of_billions_is_never_listed(monkeypatch):
    monkeypatch.delattr(Space, "arms")
    agent = tables.LargeAgent(8, 20, seed=0)
    assert replay(agent.table, Auto(), budget_usd=300).evaluations > 290


def test_a_large_space_is_climbed_within_its_exclusions():
    agent = tables.LargeAgent(4, 8, seed=1)
    space = tables.space_of((8,) * 4, exclude=lambda arm: arm % 7 == 0)
    findings = replay(replace(agent.table, space=space), Auto(), budget_usd=1500)
    regrets = sorted(agent.regret(arm) for arm in range(space.size))
    assert agent.regret(space.find(findings.best.models)) <= regrets[space.size // 100]


def test_a_large_space_stops_by_itself_and_a_rerun_spends_nothing():
    def quality(arm):
        return 0.05 + 0.3 * sum(position == 2 for position in tables.space_of((7, 7, 7)).choice(arm))

    world = coins([quality(arm) for arm in range(343)], 60, (7, 7, 7))
    first = play(world, "auto")
    assert world.space.choice(first.pick) == (2, 2, 2)
    assert len(first.started) < 0.1 * len(world.cells)
    assert not play(world, "auto", known=stored(first)).started
