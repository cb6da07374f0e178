"""Rewriting through every hook and the gateway, in a search and under `apply`."""

import json

import pytest
from aiohttp import web

import rolecast
from rolecast import Choice, Role
from rolecast.calls.roles.deployed import Deployment
from rolecast.live.apply import Applied
from rolecast.providers import translation
from tests.calls.roles.clients import CLIENTS, IN_PYTHON, by_httpx, post
from tests.commands import clear_providers
from tests.loopback import Server
from tests.standins import KEYS, MODELS
from tests.wire_server import ANSWER, CALL_USD, RATES, ProviderServer

BODY = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Grüß dich"}], "temperature": 0.5}
HEADERS = {"authorization": f"Bearer {KEYS['openai']}", "x-shop": "own"}
ROLES = {"solver": Role(prompt="Grüß")}  # with no model, so that the candidate is the only one
CLAUDE = Choice("claude-haiku-4-5", provider="anthropic")
every_client = pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.__name__)
each_hook = pytest.mark.parametrize("client", IN_PYTHON, ids=lambda client: client.__name__)


@pytest.fixture(autouse=True)
def no_other_provider(monkeypatch):
    clear_providers(monkeypatch)


async def search(agent, models, roles=ROLES):
    outputs = []

    def keep(expected, actual):
        outputs.append(actual)
        return 1

    problem = rolecast.Problem(agent, models, [("q", "")], keep, roles=roles, version="1")
    async with (
        rolecast.Engine(model_prices=dict.fromkeys(MODELS, RATES), max_retries=0) as engine,
        engine.search(problem, "brute_force") as running,
    ):
        return await running.results(), outputs


async def searched(candidate, *arguments):
    results, (output,) = await search(lambda given: post(*arguments), {"solver": [candidate]})
    assert output[0] != 200 or results.spent_usd == pytest.approx(CALL_USD)
    return output


async def applied(candidate, *arguments):
    with Applied(Deployment(ROLES, {"solver": candidate})):
        return await post(*arguments)


both_ways = pytest.mark.parametrize("way", [searched, applied])


def chat_url(standins):
    return f"{standins.openai.url}/v1/chat/completions"


def said(text):
    """The content of a reply in OpenAI's Chat format, whole or streamed."""
    if not text.startswith("data:"):
        return json.loads(text)["choices"][0]["message"]["content"]
    *events, done = [line.removeprefix("data: ") for line in text.splitlines() if line]
    assert done == "[DONE]"
    return "".join(json.loads(event)["choices"][0]["delta"].get("content") or "" for event in events)


@both_ways
@every_client
async def test_a_call_is_edited_for_another_model_at_the_same_host(standins, client, way):
    status, text = await way(Choice("gpt-5-mini", effort="low"), client, chat_url(standins), BODY, HEADERS)
    (seen,) = standins.openai.requests
    assert (status, said(text)) == (200, ANSWER)
    assert seen.body == {"model": "gpt-5-mini", "messages": BODY["messages"], "reasoning_effort": "low"}
    assert HEADERS.items() <= seen.headers.items()


@both_ways
@every_client
async def test_a_model_that_is_named_in_the_url_is_changed_there(standins, client, way):
    url = standins.gemini.url + "/v1beta/models/{}:streamGenerateContent?alt=sse"
    body = {"contents": [{"role": "user", "parts": [{"text": "Grüß dich"}]}]}
    headers = {"x-goog-api-key": KEYS["gemini"]}
    status, _ = await way("gemini-2.5-flash", client, url.format("gemini-2.5-pro"), body, headers)
    (seen,) = standins.gemini.requests
    assert (status, standins.gemini.url + seen.path, seen.body) == (200, url.format("gemini-2.5-flash"), body)


@both_ways
@every_client
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_another_provider_gets_its_own_key_alone_and_its_reply_is_translated(standins, client, way, stream):
    status, text = await way(CLAUDE, client, chat_url(standins), BODY | {"stream": stream}, HEADERS)
    (seen,) = standins.anthropic.requests
    assert (status, said(text), standins.openai.requests) == (200, ANSWER, [])
    assert [name for name, key in KEYS.items() if key in str(seen)] == ["anthropic"]
    assert "x-shop" not in seen.headers


class Redirecting(Server):
    def __init__(self, target):
        self.target = target

    async def handle(self, request):
        await request.read()
        return web.Response(status=307, headers={"location": self.target})


@each_hook
async def test_another_providers_redirect_takes_no_key_anywhere(standins, client):
    with Redirecting(f"{standins.gemini.url}/v1/chat/completions") as other:
        choice = Choice("theirs", base_url=f"{other.url}/v1", api_key_env="ANTHROPIC_API_KEY")
        status, _ = await applied(choice, client, chat_url(standins), BODY, HEADERS)
    assert (status, standins.gemini.requests) == (200, [])
    assert [seen.body for seen in standins.openai.requests] == [BODY]


@each_hook
async def test_under_apply_a_call_that_fits_no_rule_is_sent_byte_for_byte(standins, client, caplog):
    body = BODY | {"messages": [{"role": "user", "content": "Hello ☀"}]}
    await post(client, chat_url(standins), body, HEADERS)
    for _ in range(2):
        with Applied(Deployment(ROLES, {"solver": CLAUDE})):
            await post(client, chat_url(standins), body, HEADERS)
            await post(client, chat_url(standins), body, HEADERS)
    bare, *others = [(seen.path, list(seen.headers.items()), seen.raw) for seen in standins.openai.requests]
    assert others == [bare] * 4
    assert ["fits no role's rule" in message for message in caplog.messages] == [True, True]


@each_hook
@pytest.mark.parametrize(
    "broken",
    [
        "rolecast.providers.read",
        "rolecast.calls.roles.casting.fits",
        "rolecast.providers.translation.write",
        "rolecast.providers.translation.Translator.feed",
    ],
    ids=lambda name: name.rpartition(".")[2],
)
async def test_under_apply_a_fault_in_rolecast_does_not_fail_the_call(standins, client, broken, monkeypatch, caplog):
    monkeypatch.setattr(broken, lambda *arguments: 1 / 0)
    status, text = await applied(CLAUDE, client, chat_url(standins), BODY, HEADERS)
    (seen,) = standins.openai.requests
    assert (status, said(text), seen.body) == (200, ANSWER, BODY)
    assert HEADERS.items() <= seen.headers.items()
    assert KEYS["anthropic"] not in str(seen)
    assert ["ZeroDivisionError" in message for message in caplog.messages] == [True]


async def test_in_a_search_a_fault_in_rolecast_is_not_scored_as_the_candidates(standins, monkeypatch):
    monkeypatch.setattr(translation.Translator, "feed", lambda *arguments: 1 / 0)
    results, outputs = await search(lambda given: by_httpx(chat_url(standins), BODY, HEADERS), {"solver": [CLAUDE]})
    assert (results.best, outputs, [error.source for error in results.errors]) == (None, [], ["provider"])
    assert any("ZeroDivisionError" in warning for warning in results.warnings)


async def test_what_cannot_be_carried_over_is_neither_sent_nor_scored(standins):
    body = BODY | {"n": 3}
    results, outputs = await search(lambda given: by_httpx(chat_url(standins), body, HEADERS), {"solver": [CLAUDE]})
    assert (results.best, outputs, standins.openai.requests, standins.anthropic.requests) == (None, [], [], [])
    assert any("'solver'" in warning and "cannot be carried over" in warning for warning in results.warnings)


@pytest.mark.parametrize(
    ("roles", "warned"),
    [
        ({"solver": Role(prompt="Hello")}, "fits no role's rule"),
        (ROLES | {"other": Role(prompt="dich")}, "fits the rules of 'solver' and 'other'"),
    ],
)
async def test_a_call_that_fits_no_rule_or_two_is_left_alone_and_reported(standins, roles, warned):
    results, _ = await search(lambda given: by_httpx(chat_url(standins), BODY, HEADERS), {"solver": [CLAUDE]}, roles)
    assert [seen.body for seen in standins.openai.requests] == [BODY]
    assert results.spent_usd == pytest.approx(CALL_USD)
    assert [warning for warning in results.warnings if warned in warning and "clients.py:" in warning]


async def test_a_role_that_no_call_reaches_is_named_and_bears_no_other_calls_cost(standins):
    roles = {"solver": Role("gpt-4o", prompt="Hello")}
    results, _ = await search(lambda given: by_httpx(chat_url(standins), BODY, HEADERS), {"solver": ["o4-mini"]}, roles)
    assert [warning for warning in results.warnings if "No call was made in the role 'solver'" in warning]
    assert [combo.by_role["other"].calls for combo in results.combos] == [1, 1]


async def test_a_misspelt_role_is_refused_before_any_spend():
    with pytest.raises(rolecast.ConfigError, match="Did you mean 'solver'"):
        await search(lambda given: 1 / 0, {"sovler": ["gpt-4o"]})


async def test_the_results_say_what_was_adapted(standins):
    results, _ = await search(lambda given: by_httpx(chat_url(standins), BODY, HEADERS), {"solver": ["gpt-5-mini"]})
    assert [warning for warning in results.warnings if "'solver'" in warning and "dropped temperature" in warning]


@pytest.mark.parametrize("discovered", [True, False])
async def test_a_signed_request_gets_a_clear_error_before_any_spend(discovered):
    boto3 = pytest.importorskip("boto3")
    with ProviderServer() as server:
        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
        bedrock = boto3.Session(**keys, region_name="us-east-1").client("bedrock-runtime", endpoint_url=server.url)

        def agent(question):
            bedrock.converse(modelId="nova-pro", messages=[{"role": "user", "content": [{"text": question}]}])

        if discovered:
            async with rolecast.Engine() as engine:
                roles = await engine.discover(agent, ["other"])
            server.requests.clear()
            with pytest.raises(rolecast.ConfigError, match="signed with AWS credentials"):
                await search(agent, {name: ["nova-lite"] for name in roles}, roles)
        else:
            results, outputs = await search(agent, {"solver": ["nova-lite"]}, {"solver": Role("nova-pro")})
            assert ("signed with AWS credentials" in results.stop_detail, outputs) == (True, [])
        assert server.requests == []
