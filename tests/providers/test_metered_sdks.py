"""The providers' own SDKs, through a real Engine."""

import json

import anthropic
import boto3
import httpx
import httpx2
import openai
import pytest
from google import genai

import rolecast
from tests.billing import assert_billed_exactly_and_replayed, search
from tests.loopback import SSL
from tests.wire_server import ANSWER, CALL_USD, EMBEDDING_USD, RATES, UNCACHED_CALL_USD, ProviderServer, dump

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
sync_and_async = pytest.mark.parametrize("mode", ["sync", "async"])


@pytest.fixture
def server():
    with ProviderServer() as server:
        yield server


def said(question):
    return [{"role": "user", "content": question}]


def http(mode):
    return (httpx2.Client if mode == "sync" else httpx2.AsyncClient)(verify=SSL)


def agent_of(mode, stream, call, **dump_options):
    """An agent whose output is every field of the reply, or of each of its events."""

    def shown(replies):
        return [reply.model_dump(mode="json", exclude_unset=True, warnings=False, **dump_options) for reply in replies]

    def blocking(models, question):
        reply = call(models["solver"], question)
        return shown(reply if stream else [reply])

    async def awaiting(models, question):
        reply = await call(models["solver"], question)
        return shown([event async for event in reply] if stream else [reply])

    return blocking if mode == "sync" else awaiting


OPENAI_CALLS = {
    "chat": lambda client, question, **options: client.chat.completions.create(messages=said(question), **options),
    "completions": lambda client, question, **options: client.completions.create(prompt=question, **options),
    "responses": lambda client, question, **options: client.responses.create(input=question, **options),
}


@sync_and_async
@streamed_or_not
@pytest.mark.parametrize("api", OPENAI_CALLS)
async def test_openai(server, api, stream, mode):
    kind = openai.OpenAI if mode == "sync" else openai.AsyncOpenAI
    client = kind(base_url=f"{server.url}/v1", api_key="none", http_client=http(mode))
    agent = agent_of(mode, stream, lambda model, q: OPENAI_CALLS[api](client, q, model=model, stream=stream))
    assert "Paris" in str(await assert_billed_exactly_and_replayed(server, agent))


async def test_openai_embeddings(server):
    client = openai.OpenAI(base_url=server.url, api_key="none", http_client=http("sync"))
    agent = agent_of("sync", False, lambda model, question: client.embeddings.create(model=model, input=question))
    await assert_billed_exactly_and_replayed(server, agent, call_usd=EMBEDDING_USD)


async def test_an_agent_that_asks_for_usage_still_gets_it(server):
    client = openai.OpenAI(base_url=server.url, api_key="none", http_client=http("sync"))
    options = {"stream": True, "stream_options": {"include_usage": True}}
    agent = agent_of(
        "sync", True, lambda model, question: OPENAI_CALLS["chat"](client, question, model=model, **options)
    )
    assert (await assert_billed_exactly_and_replayed(server, agent))[-1]["usage"]["total_tokens"] == 1100


async def test_an_agent_that_stops_reading_at_the_finish_reason_is_still_billed_exactly(server):
    client = openai.OpenAI(base_url=server.url, api_key="none", http_client=http("sync"))
    server.pause_s = 0.02

    def agent(models, question):
        with OPENAI_CALLS["chat"](client, question, model=models["solver"], stream=True) as chunks:
            return next(reason for chunk in chunks if (reason := chunk.choices[0].finish_reason))

    await assert_billed_exactly_and_replayed(server, agent)


@streamed_or_not
async def test_openai_on_aiohttp_passes_two_hooks_and_counts_once(server, stream):
    async with openai.AsyncOpenAI(
        base_url=server.url, api_key="x", http_client=openai.DefaultAioHttpClient()
    ) as client:
        agent = agent_of("async", stream, lambda model, q: OPENAI_CALLS["chat"](client, q, model=model, stream=stream))
        await assert_billed_exactly_and_replayed(server, agent)


@streamed_or_not
async def test_an_azure_deployment_is_billed_at_the_list_price_of_its_model(server, stream):
    server.deployments["prod"] = "gpt-4o-2024-08-06"
    options = {"api_key": "none", "api_version": "2024-10-21", "http_client": http("sync")}
    client = openai.AzureOpenAI(azure_endpoint=server.url, **options)
    agent = agent_of("sync", stream, lambda model, q: OPENAI_CALLS["chat"](client, q, model=model, stream=stream))
    async with rolecast.Engine() as engine:
        results, _ = await search(engine, agent, models={"solver": ["prod"]})
    assert results.spent_usd == pytest.approx((600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6)


@sync_and_async
@streamed_or_not
@pytest.mark.parametrize("platform", ["Anthropic", "AnthropicVertex", "AnthropicBedrock"])
async def test_anthropic(server, platform, stream, mode):
    credentials = {
        "Anthropic": {"api_key": "none"},
        "AnthropicVertex": {"access_token": "none", "project_id": "p", "region": "us-east5"},
        "AnthropicBedrock": {"aws_access_key": "none", "aws_secret_key": "none", "aws_region": "us-east-1"},
    }[platform]
    kind = getattr(anthropic, platform if mode == "sync" else f"Async{platform}")
    client = kind(base_url=server.url, http_client=http(mode), **credentials)

    def call(model, question):
        return client.messages.create(model=model, messages=said(question), max_tokens=100, stream=stream)

    assert "Paris" in str(await assert_billed_exactly_and_replayed(server, agent_of(mode, stream, call)))


@streamed_or_not
@pytest.mark.parametrize("transport", ["sync", "async", "aiohttp"])
@pytest.mark.parametrize("api", ["content", "interactions"])
async def test_google_genai(server, api, transport, stream):
    options = {"base_url": server.url, "client_args": {"verify": SSL}, "async_client_args": {"verify": SSL, "ssl": SSL}}
    if transport == "async":
        options["httpx_async_client"] = http("async")
    client = genai.Client(api_key="none", http_options=options)
    side = client if transport == "sync" else client.aio

    def call(model, question):
        if api == "interactions":
            return side.interactions.create(model=model, input=question, stream=stream)
        generate = side.models.generate_content_stream if stream else side.models.generate_content
        return generate(model=model, contents=question)

    agent = agent_of(transport, stream, call, exclude={"sdk_http_response"})
    try:
        assert "Paris" in str(await assert_billed_exactly_and_replayed(server, agent))
    finally:
        await client.aio.aclose()


@pytest.mark.parametrize("api", ["converse", "converse_stream", "invoke_model", "invoke_model_with_response_stream"])
async def test_boto3(server, api):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
    call = getattr(boto3.Session(**keys).client("bedrock-runtime", endpoint_url=server.url), api)

    def agent(models, question):
        if api.startswith("converse"):
            reply = call(modelId=models["solver"], messages=[{"role": "user", "content": [{"text": question}]}])
            return reply.get("output") or list(reply["stream"])
        body = call(modelId=models["solver"], body=json.dumps({"messages": said(question)}))["body"]
        return [json.loads(event["chunk"]["bytes"]) for event in body] if "stream" in api else json.load(body)

    reply = await assert_billed_exactly_and_replayed(server, agent, models={"solver": "us.acme.m-v1:0"})
    assert "Paris" in str(reply)


@sync_and_async
@streamed_or_not
@pytest.mark.parametrize(("path", "call_usd"), [("/v1/chat/completions", CALL_USD), ("/api/chat", UNCACHED_CALL_USD)])
async def test_plain_httpx_with_compressed_replies(server, path, call_usd, stream, mode):
    server.gzip = True

    def request(models, question):
        return {
            "url": server.url + path,
            "json": {"model": models["solver"], "messages": said(question), "stream": stream},
        }

    def blocking(models, question):
        with httpx.stream("POST", **request(models, question), verify=SSL) as response:
            return "".join(response.iter_text())

    async def awaiting(models, question):
        async with httpx.AsyncClient(verify=SSL) as client:
            return (await client.post(**request(models, question))).text

    await assert_billed_exactly_and_replayed(server, blocking if mode == "sync" else awaiting, call_usd=call_usd)


def asking(server):
    def agent(models, question):
        body = {"model": models["solver"], "messages": said(question)}
        return httpx.post(f"{server.url}/v1/chat/completions", json=body, verify=SSL).text

    return agent


async def test_a_cost_in_the_reply_prices_a_model_that_is_on_no_list(server):
    reply = {"choices": [{"message": {"content": ANSWER}}], "usage": {"prompt_tokens": 9, "cost": 0.0125}}
    server.script.append((200, {}, [dump(reply)]))
    async with rolecast.Engine() as engine:
        results, _ = await search(engine, asking(server))
    assert (results.spent_usd, results.best.cost_usd) == (0.0125, 0.0125)


async def test_a_model_with_no_known_price_is_reported_and_never_wins_as_free(server):
    async with rolecast.Engine(model_prices={"priced": RATES}) as engine:
        results, _ = await search(engine, asking(server), models={"solver": ["claude-haiku-4-5-mine", "priced"]})
    assert [combo.cost_usd for combo in results.combos] == [pytest.approx(CALL_USD), None]
    assert any("model_prices" in warning and "claude-haiku-4-5-mine" in warning for warning in results.warnings)


async def test_a_reply_with_no_usage_has_an_unknown_cost(server):
    server.script.append((200, {}, [dump({"choices": [{"message": {"content": ANSWER}}]})]))
    async with rolecast.Engine(model_prices={"m": RATES}) as engine:
        results, _ = await search(engine, asking(server))
    assert results.best.cost_usd is None
    assert any("no token counts" in warning for warning in results.warnings)


async def test_a_search_with_no_call_warns_and_is_still_ranked_by_score():
    problem = rolecast.Problem(lambda models, _: models["r"], {"r": ["a", "b"]}, [(1, "b")], lambda a, b: a == b)
    async with rolecast.Engine() as engine, engine.search(problem, method="brute_force") as running:
        results = await running.results()
    assert (results.best.models, results.best.cost_usd) == ({"r": "b"}, None)
    assert any("LLM call" in warning for warning in results.warnings)


async def test_a_judge_is_in_the_spend_and_a_charge_is_in_the_cost_too(server):
    ask = asking(server)

    def agent(models, question):
        rolecast.charge(0.5)
        return ask(models, question)

    problem = rolecast.Problem(agent, {"solver": ["m"]}, [("q", "")], lambda _, out: bool(ask({"solver": "m"}, out)))
    async with rolecast.Engine(model_prices={"m": RATES}) as engine, engine.search(problem) as running:
        results = await running.results()
    assert results.best.cost_usd == pytest.approx(0.5 + CALL_USD)
    assert results.spent_usd == pytest.approx(0.5 + 2 * CALL_USD)
