"""A held tool never runs, and what was asked of it is compared, in every wire format."""

import pytest

import rolecast
from rolecast.core.tools import Action
from tests.calls.tools.sdk_agents import AGENTS, chat
from tests.shop import CARELESS, SOUND, TODAY, inputs, problem, scores, search

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@streamed_or_not
@pytest.mark.parametrize("name", AGENTS)
async def test_a_held_tool_never_runs_and_a_wrong_argument_loses_its_row(shop, name, stream):
    agent = AGENTS[name](shop, stream)
    agent(inputs(1)[0])
    assert len(shop.refunds) == 1  # outside a search, this agent does refund
    results = await search(problem(agent))
    assert len(shop.refunds) == 1
    assert scores(results) == {TODAY: 1, SOUND: 1, CARELESS: 0.8}
    [wrong] = [trace for trace in results.traces({"desk": CARELESS}) if not trace.score]
    assert wrong.actions == (Action("refund", {"order": 5, "amount": 9999}, 0, "desk", held=True),)
    assert wrong.expected_actions == (Action("refund", {"order": 5, "amount": 15}, 0, "desk", held=True),)
    assert (wrong.output, wrong.error, len(wrong.calls)) == (None, None, 2)


async def test_only_the_sound_candidate_is_proven(shop):
    """A proof reads only the scores, which the test above shows to be the same in every format."""
    results = await search(problem(AGENTS["ollama"](shop, True), rows=60), "auto", goal="match:0.15")
    assert shop.refunds == []
    assert (results.decision.status, results.decision.scope) == ("proven", "steps")
    assert results.best.models == {"desk": SOUND}


@streamed_or_not
@pytest.mark.parametrize("provider", ["anthropic", "gemini"])
async def test_a_call_is_held_in_a_translated_reply(shop, provider, stream, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "none")
    elsewhere = rolecast.Choice(CARELESS, provider=provider, base_url=shop.url, api_key_env="SHOP_KEY")
    results = await search(problem(chat(shop, stream), [elsewhere]))
    assert shop.refunds == []
    assert sorted(scores(results).values()) == [0.8, 1]
    assert any("messages" not in body or "max_tokens" in body for body in shop.requests)


@streamed_or_not
@pytest.mark.parametrize("tools", ["run", {"refund": "run", "lookup": "read"}], ids=["unbuffered", "buffered"])
async def test_the_calls_of_a_tool_that_runs_are_compared_though_the_output_is_constant(shop, tools, stream):
    results = await search(problem(chat(shop, stream), tools=tools))
    assert {"order": 5, "amount": 9999} in shop.refunds
    same_lookups = tools != "run"
    assert scores(results) == {TODAY: 1, SOUND: same_lookups, CARELESS: 0.8 * same_lookups}
    assert {trace.output for trace in results.traces({"desk": CARELESS})} == {"Done."}
