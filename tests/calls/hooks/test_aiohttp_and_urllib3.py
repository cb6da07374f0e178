"""aiohttp, requests and boto3 used directly, through a real Engine."""

import asyncio
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import boto3
import httpx
import pytest
import requests
import urllib3

import rolecast
from tests.billing import assert_billed_exactly_and_replayed, search
from tests.loopback import SSL
from tests.wire_server import ANSWER, CALL_USD, RATES, SSE, ProviderServer, Turn, aws_event, chat, dump

CHAT = "/v1/chat/completions"
clients = pytest.mark.parametrize("client", ["aiohttp", "requests"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def server():
    with ProviderServer() as server:
        yield server


@pytest.fixture
async def engine():
    async with rolecast.Engine(model_prices={"m": RATES}) as engine:
        yield engine


def body(question, stream=False):
    return {"model": "m", "messages": [{"role": "user", "content": question}], "stream": stream}


def posting(client, url, make_body, on_line=lambda line: False):
    """An agent that posts and reads line by line, until `on_line` says to stop. Its output is the status and lines."""

    def blocking(models, question):
        with requests.post(url, json=make_body(question), stream=True, timeout=60) as response:
            lines = []
            for line in filter(None, response.iter_lines()):
                lines.append(line.decode())
                if on_line(lines[-1]):
                    break
            return response.status_code, response.reason, response.headers["Content-Type"], lines

    async def awaiting(models, question):
        async with aiohttp.ClientSession() as session, session.post(url, json=make_body(question)) as response:
            lines = []
            async for line in response.content:
                lines += [line.decode().strip()] if line.strip() else []
                if on_line(line.decode()):
                    break
            return response.status, response.reason, response.headers["Content-Type"], lines

    return awaiting if client == "aiohttp" else blocking


def asking(client, server, stream, **options):
    return posting(client, server.url + CHAT, lambda question: body(question, stream), **options)


@clients
@streamed_or_not
@pytest.mark.parametrize("gzip", [False, True], ids=["plain", "gzip"])
async def test_a_call_is_billed_exactly_and_replays(server, client, stream, gzip):
    server.gzip = gzip
    await assert_billed_exactly_and_replayed(server, asking(client, server, stream))


@streamed_or_not
@pytest.mark.parametrize("shape", ["text", "file", "iterator", "payload"])
async def test_aiohttp_takes_any_shape_of_body_and_a_base_url(server, shape, stream):
    async def agent(models, question):
        async def pieces():
            yield raw[:9]
            yield raw[9:]

        raw = dump(body(question, stream))
        shapes = {"text": raw.decode, "file": lambda: io.BytesIO(raw), "iterator": pieces}
        data = shapes[shape]() if shape in shapes else aiohttp.JsonPayload(body(question, stream))
        async with aiohttp.ClientSession(f"{server.url}/v1/", headers={"x-team": "a"}) as session:
            response = await session.post("chat/completions", data=data, params={"v": "1"})
            return str(response.url), await response.text()

    await assert_billed_exactly_and_replayed(server, agent)
    assert {(seen.path, seen.headers["x-team"]) for seen in server.requests} == {(f"{CHAT}?v=1", "a")}


@streamed_or_not
@pytest.mark.parametrize("shape", [bytes.decode, io.BytesIO, lambda raw: iter([raw[:9], raw[9:]])])
async def test_urllib3_takes_any_shape_of_body_and_gives_its_one_connection_back(server, shape, stream):
    pool = urllib3.connection_from_url(server.url, maxsize=1, block=True)

    def agent(models, question):
        return pool.urlopen("POST", CHAT, shape(dump(body(question, stream))), pool_timeout=30).data.decode()

    await assert_billed_exactly_and_replayed(server, agent)
    assert pool.num_connections == 1


async def test_calls_from_an_agents_own_thread_pool_are_billed_exactly_and_replay(server):
    def ask(question):
        return requests.post(server.url + CHAT, json=body(question), timeout=60).json()

    with ThreadPoolExecutor(2) as pool:  # shared by all evaluations

        def agent(models, question):
            return list(pool.map(ask, [f"{question} {n}" for n in range(3)]))

        await assert_billed_exactly_and_replayed(server, agent, calls=3)


@clients
async def test_the_agent_gets_content_before_the_stream_ends(server, engine, client):
    server.gate = threading.Event()
    agent = asking(client, server, True, on_line=lambda line: "Paris" in line and server.gate.set())
    results, _ = await asyncio.wait_for(search(engine, agent), 30)
    assert results.spent_usd == pytest.approx(CALL_USD)


@clients
async def test_a_stream_that_the_agent_abandons_is_not_cached_or_taken_as_free(server, engine, client):
    server.gate = threading.Event()
    frames = chat(Turn("m"), stream=True)[1][:3]
    server.script += [(200, {"content-type": SSE}, [*frames, None])] * 2
    agent = asking(client, server, True, on_line=lambda line: "It is" in line)
    for version in "12":
        results, _ = await search(engine, agent, version=version)
        assert (results.best.n, results.best.failures, results.best.cost_usd) == (1, 0, None)
    assert len(server.requests) == 2


@clients
@streamed_or_not
async def test_refusals_and_dropped_connections_are_retried_unseen(server, engine, client, stream):
    server.script += [(429, {"retry-after-ms": "1"}, [b"{}"]), (200, {}, [None])]
    _, outputs = await search(engine, asking(client, server, stream))
    assert len(server.requests) == 3
    assert outputs == (await search(engine, asking(client, server, stream), version="2"))[1]
    assert outputs[0][0] == 200


@clients
async def test_a_stream_that_breaks_halfway_reruns_the_evaluation(server, engine, client):
    server.gate = threading.Event()
    server.script.append((200, {"content-type": SSE}, [*chat(Turn("m"), stream=True)[1][:2], None]))
    agent = asking(client, server, True, on_line=lambda line: "It is" in line and server.gate.set())
    results, outputs = await search(engine, agent)
    assert (len(server.requests), results.best.failures, outputs[-1][-1][-1]) == (2, 0, "data: [DONE]")


async def test_aiohttp_raises_for_an_error_that_is_the_agents_own_and_not_for_one_that_is_retried(server, engine):
    server.script += [(503, {"retry-after-ms": "1"}, [b"{}"]), (422, {}, [b"{}"])]

    async def agent(models, question):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            try:
                await session.post(server.url + CHAT, json=body(question))
            except aiohttp.ClientResponseError as error:
                return error.status, str(error.request_info.url)

    assert (await search(engine, agent))[1] == [(422, server.url + CHAT)]


@pytest.mark.parametrize("client", ["aiohttp", "requests", "httpx"])
@pytest.mark.parametrize("path", ["/orders", "/api/chat", "/v1/messages"])
@pytest.mark.parametrize("status", [200, 503])
async def test_a_tools_own_request_is_never_cached_retried_or_billed(server, engine, client, path, status):
    server.tool_status, url, message = status, f"{server.url}/tool{path}", {"to": "ops", "messages": ["hi"]}

    def on_httpx(models, question):
        response = httpx.post(url, json=message, verify=SSL)
        return response.status_code, [response.text]

    agent = on_httpx if client == "httpx" else posting(client, url, lambda _: message)
    for version in "12":
        results, (output,) = await search(engine, agent, version=version)
        assert (output[0], output[-1], results.spent_usd, results.best.cost_usd) == (status, [ANSWER], 0, None)
    assert [json.loads(seen.body) for seen in server.tool_requests] == [message, message]


def conversing(server):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
    bedrock = boto3.Session(**keys).client("bedrock-runtime", endpoint_url=server.url)

    def agent(models, question):
        events = bedrock.converse_stream(modelId="m", messages=[{"role": "user", "content": [{"text": question}]}])
        return "".join(e["contentBlockDelta"]["delta"]["text"] for e in events["stream"] if "contentBlockDelta" in e)

    return agent


async def test_a_throttled_bedrock_stream_is_sent_again_with_its_signature_intact(server, engine):
    throttled = aws_event("throttlingException", {"message": "slow down"}, "exception")
    server.script.append((200, {"content-type": "application/vnd.amazon.eventstream"}, [throttled]))
    results, outputs = await search(engine, conversing(server))
    first, second = server.requests
    assert first == second
    assert (outputs, results.spent_usd) == ([ANSWER], pytest.approx(CALL_USD))


async def test_a_signature_that_expired_while_waiting_is_made_anew_and_is_no_failure(server, engine):
    expired = dump({"message": "Signature expired: 20260101T000000Z is now earlier than 20260101T000100Z"})
    server.script.append((403, {"x-amzn-errortype": "InvalidSignatureException"}, [expired]))
    results, outputs = await search(engine, conversing(server))
    first, second = (seen.headers["amz-sdk-invocation-id"] for seen in server.requests)
    assert first != second
    assert (outputs, results.best.failures, results.spent_usd) == ([ANSWER], 0, pytest.approx(CALL_USD))
