"""Agents that know nothing of rolecast, searched by an Engine over candidates from all three providers."""

import functools

import openai
import pytest
from google import genai

import rolecast
from rolecast import Choice, Role
from tests.providers.sdk_agents import AGENTS, CITY, REPORT, client, weather
from tests.searching import by_label, same
from tests.standins import KEYS, MODELS, Compatible
from tests.wire_server import ANSWER, JSON, dump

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
    return rolecast.Problem(
        answer, {"reporter": choices}, [("How is it?", REPORT)], same, roles=roles, version=version, tools="run"
    )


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


async def test_an_agent_on_googles_sdk_tries_another_gemini_in_its_own_format(standins):
    def look_up(city: str) -> str:
        return weather(city)

    def answer(question):
        config = {"tools": [look_up], "thinking_config": {"thinking_budget": 0}}
        with genai.Client() as sdk:
            return sdk.chats.create(model="gemini-2.5-flash", config=config).send_message(question).text

    models, roles = {"reporter": ["gemini-3-flash-preview"]}, {"reporter": Role(model="gemini-2.5-flash")}
    async with rolecast.Engine(model_prices=PRICES) as engine:
        results = await search(
            engine, rolecast.Problem(answer, models, [("How is it?", REPORT)], same, roles=roles, tools="run")
        )
    assert [combo.score for combo in results.combos] == [1, 1]
    assert by_label(results)["gemini-3-flash-preview"].cost_usd == pytest.approx(loop_usd("gemini-3-flash-preview"))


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


def asking(candidate, **more):
    """A problem whose agent makes one Chat Completion, with `more` in its request."""

    def answer(question):
        with client(openai) as sdk:
            reply = sdk.chat.completions.create(
                model="gpt-4o", messages=[{"role": "user", "content": question}], **more
            )
        return reply.choices[0].message.content

    models = {"reporter": [Choice(candidate, provider=MODELS[candidate])]}
    return rolecast.Problem(answer, models, [("How is it?", ANSWER)], same, roles={"reporter": Role(model="gpt-4o")})


async def test_a_candidate_that_cannot_take_the_request_is_not_asked_and_gets_no_score(standins):
    async with rolecast.Engine(model_prices=PRICES) as engine:
        results = await search(engine, asking("claude-sonnet-4-6", n=2))
    assert {label: combo.score for label, combo in by_label(results).items() if combo.n} == {"gpt-4o": 1}
    assert [warning for warning in results.warnings if "the parameter n" in warning]
    assert standins.anthropic.requests == []


async def test_the_candidates_provider_is_retried_and_billed_by_its_own_reply(standins):
    """Chat Completions has no place for how long a cache write is kept, which sets its price."""
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 1000}
    reply = {"type": "message", "model": "claude-sonnet-4-6", "stop_reason": "end_turn", "usage": usage}
    reply["content"] = [{"type": "text", "text": ANSWER}]
    standins.anthropic.script += [(529, JSON, dump(overloaded)), (200, JSON, dump(reply))]
    async with rolecast.Engine() as engine:
        combo = by_label(await search(engine, asking("claude-sonnet-4-6")))["claude-sonnet-4-6"]
    assert (combo.score, combo.cost_usd) == (1, pytest.approx(1000 * 6 / 1e6))  # twice the input's $3 a million


async def test_candidates_whose_replies_need_repair_are_scored_on_their_answers(standins):
    with Compatible() as host:
        choices = [Choice(model, base_url=f"{host.url}/v1") for model in ("thinker", "magistral-small")]
        choices.append(Choice("claude-sonnet-5-5", provider="anthropic"))
        inputs, roles = [("How is it?", REPORT)], {"reporter": Role(model="gpt-4o")}
        for agent, streamed in (("chat", False), ("chat", True), ("responses", True)):
            answer = functools.partial(AGENTS[agent], streamed=streamed)
            asked = rolecast.Problem(answer, {"reporter": choices}, inputs, same, roles=roles, tools="run")
            async with rolecast.Engine() as engine:
                results = await search(engine, asked)
            assert (results.errors, [combo.score for combo in results.combos]) == ((), [1] * 4)
        assert host.refusals == standins.anthropic.refusals == []


async def test_a_corrected_profile_is_applied_in_production_as_it_was_searched(standins, tmp_path):
    prices = PRICES | {"thinker": {"input_price": 0.1, "output_price": 0.1}}
    with Compatible() as host:
        choice = Choice("thinker", base_url=f"{host.url}/v1", profile={"refuses": ["seed"], "most_output": 200})
        roles = {"reporter": Role(model="gpt-4o")}
        asked = rolecast.Problem(
            AGENTS["chat"], {"reporter": [choice]}, [("How is it?", REPORT)], same, roles=roles, tools="run"
        )
        async with rolecast.Engine(model_prices=prices) as engine:
            (await search(engine, asked)).to_yaml(tmp_path / "best.yaml")
        with rolecast.apply(tmp_path / "best.yaml"):
            assert AGENTS["chat"]("How is it?") == REPORT
    first, second, first_applied, second_applied = (seen.body for seen in host.requests)
    assert (first, second) == (first_applied, second_applied)
    assert (first["max_tokens"], "seed" in first) == (200, False)


async def test_a_held_tool_is_held_under_the_name_that_was_shortened_for_gpt(standins):
    name, ran = "refund_" * 10, []

    def agent(question):
        tools = [{"type": "function", "function": {"name": name, "parameters": CITY}}]
        with client(openai) as sdk:
            reply = sdk.chat.completions.create(
                model="old", messages=[{"role": "user", "content": question}], tools=tools
            )
        ran.extend(reply.choices[0].message.tool_calls)

    models, roles, tools = {"clerk": ["gpt-4o"]}, {"clerk": Role(prompt="Refund")}, {name: "hold", "*": "read"}
    async with rolecast.Engine(model_prices=PRICES) as engine:
        await search(engine, rolecast.Problem(agent, models, [("Refund me", "")], same, roles=roles, tools=tools))
    assert (len(standins.openai.requests), standins.openai.refusals, ran) == (1, [], [])
