"""Agents that know nothing of rolecast, searched by an Engine over candidates from all three providers."""

import pytest

import rolecast
from rolecast import Choice, Role
from tests.intercept.roles.wire.sdk_agents import AGENTS, REPORT
from tests.searching import by_label, same
from tests.standins import KEYS, MODELS

TODAY = {"chat": "gpt-4o", "responses": "gpt-4o", "messages": "claude-haiku-4-5"}
CANDIDATES = ("gpt-5.5", "claude-sonnet-4-6", "gemini-3-flash-preview")
# No two models cost the same, so a call that is billed to the wrong one shows.
SCALE = {"gpt-4o": 1, "claude-haiku-4-5": 3, "gpt-5.5": 7, "claude-sonnet-4-6": 17, "gemini-3-flash-preview": 41}
PRICES = {model: {"input_price": n, "output_price": 2 * n, "cache_read_price": n / 4} for model, n in SCALE.items()}


def loop_usd(model):
    """Two calls, each of 600 fresh, 400 cached and 100 output tokens."""
    return 2 * SCALE[model] * (600 + 400 / 4 + 100 * 2) / 1e6


def problem(agent, candidates, streamed=False, version="1"):
    def answer(question):
        return AGENTS[agent](question, streamed)

    choices = [Choice(model, provider=MODELS[model], effort="low", name=model) for model in candidates]
    roles = {"reporter": Role(model=TODAY[agent])}
    return rolecast.Problem(answer, {"reporter": choices}, [("How is it?", REPORT)], same, roles=roles, version=version)


async def search(engine, problem):
    async with engine.search(problem, method="brute_force") as running:
        return await running.results()


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("agent", AGENTS)
async def test_a_tool_loop_on_each_provider_is_billed_exactly_and_once(standins, agent, streamed):
    async with rolecast.Engine(model_prices=PRICES) as engine:
        paid = await search(engine, problem(agent, CANDIDATES, streamed))
        replayed = await search(engine, problem(agent, CANDIDATES, streamed, version="2"))
    models = (TODAY[agent], *CANDIDATES)
    for results in (paid, replayed):
        assert results.errors == ()
        found = {label: (combo.score, combo.cost_usd) for label, combo in by_label(results).items()}
        assert found == {model: (1, pytest.approx(loop_usd(model), abs=1e-12)) for model in models}
    assert paid.spent_usd == pytest.approx(sum(map(loop_usd, models)), abs=1e-12)
    assert (replayed.spent_usd, replayed.reused) == (0, 0)
    for server in standins.all:
        assert len(server.requests) == 2 * sum(MODELS[model] == server.name for model in models)
        for seen in server.requests:
            assert [name for name, key in KEYS.items() if key in str(seen)] == [server.name]


async def test_the_results_say_what_was_dropped(standins):
    async with rolecast.Engine(model_prices=PRICES) as engine:
        results = await search(engine, problem("chat", ["gpt-5.5"]))
    assert [warning for warning in results.warnings if "dropped temperature" in warning and "reporter" in warning]


async def test_a_missing_key_is_named_before_anything_is_sent(standins, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    async with rolecast.Engine(model_prices=PRICES) as engine:
        with pytest.raises(rolecast.ConfigError, match="ANTHROPIC_API_KEY"):
            await search(engine, problem("chat", CANDIDATES))
    assert not any(server.requests for server in standins.all)
