"""The five actors together, under random delays, failures, withdrawals, stops and cancellations."""

import asyncio
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress

import pytest

import rolecast
from rolecast.selectors import Advice, Consult, Done, Evaluate, Reward, Wait, Withdraw
from tests.searching import problem

ARMS, POINTS = 6, 25


class Erratic:
    def __init__(self, rng):
        self.rng, self.heavy = rng, rng.random() < 0.3
        self.open, self.closed, self.rewards = set(), set(), set()
        self.asks = self.consulting = 0

    def start(self, context):
        self.board = context.board

    def ask(self):
        self.asks += 1
        rng = self.rng
        arms, roll = rng.sample(range(ARMS), rng.randint(1, 3)), rng.random()
        if self.asks > 60:
            return Done()
        if roll < 0.2 and self.open:
            return Wait()
        if roll < 0.4:
            return Withdraw(arms)
        if roll < 0.45:
            self.consulting += 1
            return Consult(rng.choice([str.upper, int]), "what next?")
        points = rng.sample(range(POINTS), rng.randint(1, 8))
        self.open |= {(arm, point) for arm in arms for point in points} - self.closed
        return Evaluate(arms, points)

    def tell(self, answer):
        if isinstance(answer, Advice):
            self.consulting -= 1
            return
        cell = answer.arm, answer.point
        self.open.remove(cell)
        if isinstance(answer, Reward):
            self.rewards.add(cell)
        if isinstance(answer, Reward) or answer.reason != "withdrawn":
            self.closed.add(cell)


@pytest.mark.parametrize("seed", range(60))
async def test_every_requested_cell_gets_exactly_one_answer(seed, tmp_path):
    rng, runs = random.Random(seed), Counter()
    selector = Erratic(random.Random(seed))

    def fate(models, given):
        runs[models["solver"], given] += 1
        rolecast.charge(0.01)
        luck = random.Random(f"{seed}{models}{given}")
        return luck.choice([0, 0, 0.001, 0.005, 0.05]), luck.choice([None] * 8 + [OSError, asyncio.CancelledError])

    async def async_agent(models, given):
        delay_s, error = fate(models, given)
        await asyncio.sleep(delay_s)
        if error:
            raise error
        return given

    def sync_agent(models, given):
        delay_s, error = fate(models, given)
        time.sleep(delay_s)
        if error:
            raise error
        return given

    settings = {
        "max_concurrent": rng.choice([2, 7, 50]),
        "max_combinations": rng.choice([None, 1, 3]),
        "max_per_combination": rng.choice([None, 2]),
    }
    options = {"budget_usd": rng.choice([None, None, 0.3]), "timeout_s": rng.choice([None, 0.03])}
    messy = problem(rng.choice([async_agent, sync_agent]), "abcdef", POINTS, lambda e, a: 1 / (e != 13))
    ending = rng.choice(["finish", "stop", "cancel"])
    tasks = asyncio.all_tasks()

    async with asyncio.timeout(60), rolecast.Engine(tmp_path / "s.db", **settings) as engine:
        with suppress(EOFError):
            async with engine.search(messy, selector, **options) as running:
                if ending != "finish":
                    await asyncio.sleep(rng.uniform(0, 0.06))
                    if ending == "cancel":
                        raise EOFError
                    running.stop()
                await running.results()
        results = await running.results()

    assert (selector.open, selector.consulting, selector.board.pending) == (set(), 0, 0)
    assert set(runs.values()) <= {1}
    with closing(sqlite3.connect(tmp_path / "s.db")) as db:
        (journalled,) = db.execute("SELECT count(*) FROM evaluations WHERE status IN ('scored', 'failed')").fetchone()
    assert journalled == results.evaluations == len(selector.rewards)
    assert results.spent_usd <= (options["budget_usd"] or 100) + 1e-9
    assert asyncio.all_tasks() == tasks
