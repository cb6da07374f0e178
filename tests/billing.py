"""Runs an agent through a real Engine, and checks its bill against what a `ProviderServer` received."""

import asyncio
import inspect

import pytest

import rolecast
from tests.wire_server import CALL_USD, RATES


async def search(engine, agent, *, models=None, inputs=("q",), version="1"):
    """A brute-force search: its results, and the agent's outputs."""
    outputs = []

    def keep(expected, actual):
        outputs.append(actual)
        return 1.0

    dataset = [(question, "") for question in inputs]
    problem = rolecast.Problem(agent, models or {"solver": ["m"]}, dataset, keep, version=version)
    async with engine.search(problem, method="brute_force") as running:
        return await running.results(), outputs


async def unmetered(agent, models, question):
    if inspect.iscoroutinefunction(agent):
        return await agent(models, question)
    return await asyncio.to_thread(agent, models, question)


async def assert_billed_exactly_and_replayed(server, agent, *, models=None, calls=1, call_usd=CALL_USD):
    """The agent gives the output that it gives without rolecast, pays once, then runs from the cache. Returns it."""
    models = models or {"solver": "m"}
    plain = await unmetered(agent, models, "first")
    assert len(server.requests) == calls
    server.requests.clear()

    options = {"models": {role: [model] for role, model in models.items()}, "inputs": ("first", "second")}
    async with rolecast.Engine(model_prices=dict.fromkeys(models.values(), RATES)) as engine:
        paid, paid_outputs = await search(engine, agent, **options)
        assert paid.errors == ()
        assert len(server.requests) == 2 * calls
        replayed, replayed_outputs = await search(engine, agent, **options, version="2")
    assert replayed.errors == ()
    assert len(server.requests) == 2 * calls
    assert paid_outputs == replayed_outputs == [plain, plain]
    assert paid.spent_usd == pytest.approx(2 * calls * call_usd, abs=1e-12)
    assert (replayed.spent_usd, replayed.reused) == (0, 0)
    for results in (paid, replayed):
        assert results.best.cost_usd == pytest.approx(calls * call_usd, abs=1e-12)
        assert results.warnings == ()
    return plain
