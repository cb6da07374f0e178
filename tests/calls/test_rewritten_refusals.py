"""A provider's refusal of a request that rolecast rewrote is no score, unless the input itself is at fault."""

import operator

import httpx
import pytest

import rolecast
from tests.calls.scripted import Scripted, content, respond
from tests.loopback import PRICES

UNFIT = {"error": {"message": "tools[0].parameters: array schema is missing items", "code": "invalid_request"}}
TOO_LONG = {"error": {"message": "The prompt is too long", "code": "context_length_exceeded"}}


async def search(error, agent, takes_models=False):
    """The candidate `b` refuses every third input. Each answer that comes is right."""

    def refusing(model, prompt, n):
        return respond(400, error) if model == "b" and prompt in ("0", "3", "6") else None

    def unedited(given):
        return agent(server, "a", given)

    def edited(models, given):
        return agent(server, models["m"], given)

    rows = [(str(i), "") for i in range(9)]
    how = {} if takes_models else {"roles": {"m": rolecast.Role(model="a")}}
    with Scripted(refusing) as server:
        run = edited if takes_models else unedited
        problem = rolecast.Problem(run, {"m": ["a", "b"]}, rows, lambda _, actual: ":" in actual, version="1", **how)
        async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as running:
            results = await running.results()
    return results, next(combo for combo in results.combos if combo.models["m"] == "b")


def raises(server, model, given):
    return server.ask(model, given)


def apologises(server, model, given):
    try:
        return server.ask(model, given)
    except httpx.HTTPStatusError:
        server.ask(model, "Write an apology.")
        return "Sorry."


@pytest.mark.parametrize("agent", [raises, apologises])
async def test_a_perfect_candidate_keeps_its_score_and_the_providers_words_are_reported(agent):
    results, candidate = await search(UNFIT, agent)
    assert (candidate.score, candidate.n, candidate.failures) == (1, 6, 0)
    assert any("array schema is missing items" in warning and "rewritten" in warning for warning in results.warnings)
    [error] = results.errors
    assert (error.source, error.count) == ("provider", 3)
    assert "array schema is missing items" in error.error


async def test_an_input_that_is_too_long_for_the_candidate_counts_against_it():
    _, candidate = await search(TOO_LONG, raises)
    assert (candidate.score, candidate.n) == (pytest.approx(2 / 3), 9)


async def test_the_refusal_of_the_agents_own_request_counts_against_the_combination():
    _, candidate = await search(UNFIT, raises, takes_models=True)
    assert (candidate.score, candidate.n) == (pytest.approx(2 / 3), 9)


async def test_a_host_that_only_refuses_to_be_asked_for_a_streams_usage_is_scored():
    def first_refused(model, prompt, n):
        return None if n else respond(400, {"error": {"message": "Unknown parameter: stream_options"}})

    def agent(given):
        with server.streaming(server._client, "a", given) as response:
            return "".join(map(content, response.iter_lines()))

    rows, roles = [("Hello", "one two")], {"m": rolecast.Role(prompt="Hello")}
    problem = rolecast.Problem(agent, {"m": ["b"]}, rows, operator.eq, roles=roles, version="1")
    with Scripted(first_refused) as server:
        async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as running:
            results = await running.results()
    assert (results.best.score, len(server.times("b", "Hello"))) == (1, 2)
