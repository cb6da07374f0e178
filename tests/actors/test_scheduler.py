import asyncio
import threading
from collections import Counter

import pytest

import rolecast
from tests.loopback import PRICES
from tests.searching import problem, search, until


class Gauge:
    """An agent that notes how much runs at once."""

    def __init__(self, delay_s=0.005):
        self.delay_s, self.running = delay_s, Counter()
        self.most = Counter()

    async def __call__(self, models, given):
        self.running[models["solver"]] += 1
        now = {"all": self.running.total(), "arms": len(+self.running), "one": max(self.running.values())}
        self.most |= Counter(now)
        await asyncio.sleep(self.delay_s)
        self.running[models["solver"]] -= 1


@pytest.mark.parametrize(("arms", "count"), [(1, 200), (1000, 1)])
async def test_the_defaults_fill_every_slot_and_no_more(arms, count):
    gauge = Gauge()
    await search(problem(gauge, [f"m{i}" for i in range(arms)], count), engine={"max_concurrent": 50})
    assert gauge.most["all"] == 50


async def test_quick_evaluations_never_pass_the_slots_nor_start_after_a_stop():
    gauge, started = Gauge(), []

    async def agent(models, given):
        started.append(given)
        await gauge(models, given)

    async with (
        rolecast.Engine(max_concurrent=100) as engine,
        engine.search(problem(agent, count=9000), "brute_force") as s,
    ):
        await until(lambda: len(started) > 2000)
        gauge.delay_s = 1
        await asyncio.sleep(0.2)
        before = len(started)
        results = await s.stop()
    assert (gauge.most["all"], results.evaluations, len(started)) == (100, before, before)


async def test_both_semaphores_hold():
    gauge = Gauge()
    results = await search(problem(gauge, "abcdef"), engine={"max_combinations": 2, "max_per_combination": 3})
    assert (gauge.most, results.evaluations) == ({"all": 6, "arms": 2, "one": 3}, 60)


async def test_two_hundred_sync_agents_run_at_once():
    everyone = threading.Barrier(200, timeout=60)
    results = await search(problem(lambda models, given: everyone.wait(), count=200), engine={"max_concurrent": 200})
    assert [combo.failures for combo in results.combos] == [0, 0]


async def test_a_late_search_gets_its_share_of_the_engines_slots():
    gauge = Gauge()
    async with rolecast.Engine(max_concurrent=10) as engine, engine.search(problem(gauge, "a", 50_000), "brute_force"):
        await until(lambda: gauge.running["a"] == 10)
        async with engine.search(problem(gauge, "b", 50_000), "brute_force"):
            await until(lambda: gauge.running == {"a": 5, "b": 5})
        await until(lambda: gauge.running["a"] == 10)
    assert gauge.most["all"] == 10


async def test_a_throttled_model_does_not_starve_the_others(chat):
    async def agent(models, given):
        return await chat.aask(models["solver"], given)

    def sent(model):
        return sum(name == model for name, _ in chat.requests)

    limits = {"a": rolecast.Limit(rpm=6)}
    with pytest.raises(EOFError):
        async with (
            rolecast.Engine(limits=limits, model_prices=PRICES) as engine,
            engine.search(problem(agent, "ab", 150), "brute_force"),
        ):
            await until(lambda: sent("b") == 150)
            raise EOFError
    assert sent("a") < 15
