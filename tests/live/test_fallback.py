"""Under `apply`, today's model answers whenever the pick does not."""

import asyncio
import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import aiohttp
import httpx
import httpx2
import openai
import pytest
import requests
import urllib3
from aiohttp import web

import rolecast
from rolecast.calls.roles import breaker
from rolecast.calls.roles.deployed import CallCounts, Deployment
from rolecast.calls.roles.steering import Steering
from rolecast.live.apply import Applied
from tests.calls.roles.clients import IN_PYTHON, by_httpx, post
from tests.loopback import SSL, ChatServer

BODY = {"model": "today", "messages": [{"role": "user", "content": "Hello"}]}
WITH_MCP = BODY | {"tools": [{"type": "mcp", "server_label": "shop", "server_url": "https://shop.example/mcp"}]}
ROLES = {"solver": rolecast.Role("today")}
OPENING = {"choices": [{"index": 0, "delta": {"role": "assistant"}}]}
WORD = {"choices": [{"index": 0, "delta": {"content": "Hi"}}]}
each_hook = pytest.mark.parametrize("client", IN_PYTHON, ids=lambda client: client.__name__)


class Failing(ChatServer):
    """`trouble` maps a model to a status, or to a handler, with which it is answered."""

    def __init__(self):
        super().__init__()
        self.trouble, self.bodies = {}, []

    async def handle(self, request):
        self.bodies.append(body := await request.json())
        if (trouble := self.trouble.get(body["model"])) is None:
            return await super().handle(request)
        if callable(trouble):
            return await trouble(request)
        return web.json_response({"error": {"message": "no"}}, status=trouble)

    @property
    def chat_url(self):
        return f"{self.url}/v1/chat/completions"

    def asked(self):
        return Counter(body["model"] for body in self.bodies)


@pytest.fixture
def server():
    with Failing() as running:
        yield running


@pytest.fixture
def nowhere():
    """A candidate at a port that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield rolecast.Choice("pick", base_url=f"http://127.0.0.1:{bound.getsockname()[1]}/v1")


def applied(candidate="pick"):
    return Applied(Deployment(ROLES, {"solver": candidate}))


def streaming(*events, cut=False):
    async def handler(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            await (event() if callable(event) else response.write(f"data: {json.dumps(event)}\n\n".encode()))
        if cut:
            request.transport.close()
        return response

    return handler


@asynccontextmanager
async def shared_client(name, url):
    """An async function that makes one call over a client which all the calls share, and returns who answered."""
    if name == "aiohttp":
        async with aiohttp.ClientSession(raise_for_status=True) as session:

            async def call():
                async with session.post(url, json=BODY) as response:
                    return (await response.json())["model"]

            yield call
    elif name == "httpx2":
        slots = asyncio.Semaphore(20)  # its pool takes quadratic time over a long queue
        async with httpx2.AsyncClient(verify=SSL, timeout=60) as client:

            async def call():
                async with slots:
                    return (await client.post(url, json=BODY)).json()["model"]

            yield call
    else:
        client = httpx.Client(verify=SSL, timeout=60) if name == "httpx" else urllib3.PoolManager(maxsize=20)
        with client, ThreadPoolExecutor(20) as pool:
            yield lambda: asyncio.wrap_future(
                pool.submit(lambda: client.request("POST", url, json=BODY).json()["model"])
            )


@pytest.mark.parametrize(
    ("name", "trouble"), [("httpx", 404), ("httpx2", 401), ("aiohttp", 429), ("urllib3", 503), ("aiohttp", None)]
)
async def test_none_of_a_thousand_calls_fails(server, nowhere, name, trouble):
    server.trouble["pick"] = trouble
    with applied("pick" if trouble else nowhere) as live:
        async with shared_client(name, server.chat_url) as call:
            answers = await asyncio.gather(*(call() for _ in range(1000)))
    assert answers == ["today"] * 1000
    assert live.counts == CallCounts(swapped=0, untouched=0, fallen_back=1000)


async def cut_short(request):
    response = web.StreamResponse(headers={"content-type": "application/json", "content-length": "500"})
    await response.prepare(request)
    await response.write(b'{"choices": [')
    request.transport.close()
    return response


async def error_in_a_200(request):
    return web.json_response({"error": {"code": 502, "message": "The provider is down"}})


async def a_proxys_page(request):
    return web.Response(text="<html>Sign in</html>", content_type="text/html")


@each_hook
@pytest.mark.parametrize("trouble", [400, 401, 404, 429, 503, None, cut_short, error_in_a_200, a_proxys_page])
async def test_todays_model_gets_the_agents_own_request(server, nowhere, client, trouble):
    server.trouble["pick"] = trouble
    with applied("pick" if trouble else nowhere) as live:
        status, text = await post(client, server.chat_url, BODY, {})
    assert (status, json.loads(text)["model"], server.bodies[-1]) == (200, "today", BODY)
    assert live.counts == CallCounts(0, 0, 1)


@each_hook
@pytest.mark.parametrize(
    "trouble",
    [streaming(OPENING, {"error": {"type": "overloaded_error"}}), streaming(OPENING, cut=True), streaming()],
    ids=["error", "cut", "empty"],
)
async def test_a_stream_that_fails_before_its_first_content_is_never_seen(server, client, trouble):
    server.trouble["pick"] = trouble
    body = BODY | {"stream": True}
    bare = await post(client, server.chat_url, body, {})
    with applied():
        assert await post(client, server.chat_url, body, {}) == bare


def test_a_stream_is_passed_on_as_it_comes_and_is_not_made_again_once_it_has_begun(server):
    go_on = asyncio.Event()
    server.trouble["pick"] = streaming(OPENING, WORD, go_on.wait, cut=True)
    calls = []
    with (
        applied() as live,
        live._deployment.steered(Steering({"solver": "pick"}, calls.append)),
        httpx.stream("POST", server.chat_url, json=BODY | {"stream": True}, verify=SSL) as response,
    ):
        chunks = response.iter_bytes()
        assert b"Hi" in next(chunks)
        server._loop.call_soon_threadsafe(go_on.set)
        with pytest.raises(httpx.RemoteProtocolError):
            list(chunks)
    assert server.asked() == {"pick": 1}
    assert [(call.handling, call.error) for call in calls] == [("swapped", "RemoteProtocolError")]


@pytest.mark.parametrize("trouble", ["timeout", "cut", "refusal"])
def test_a_request_whose_remote_tool_may_have_run_is_not_sent_again(server, trouble):
    async def hang(request):
        await asyncio.sleep(1)
        return web.Response()

    server.trouble["pick"] = {"timeout": hang, "cut": streaming(OPENING, cut=True), "refusal": 404}[trouble]
    timeout = httpx.Timeout(30, read=0.2 if trouble == "timeout" else 30)
    with applied():
        if trouble != "refusal":
            with pytest.raises(httpx.TransportError):
                httpx.post(server.chat_url, json=WITH_MCP, timeout=timeout, verify=SSL)
            assert "today" not in server.asked()
        assert httpx.post(server.chat_url, json=WITH_MCP, verify=SSL).json()["model"] == "today"


@pytest.mark.parametrize("ran", [True, False])
def test_nor_is_one_whose_reply_fails_after_it_has_run_a_remote_tool(server, ran):
    refund = {"type": "mcp_call", "id": "1", "name": "refund", "server_label": "shop", "arguments": "{}"}
    failed = {"object": "response", "status": "failed", "error": {"code": "server_error"}, "output": [refund] * ran}

    def answering(reply):
        async def handle(request):
            return web.json_response(reply)

        return handle

    server.trouble = {"pick": answering(failed), "today": answering({"object": "response", "status": "completed"})}
    with applied():
        body = {"model": "today", "input": "Hello", "tools": WITH_MCP["tools"]}
        reply = httpx.post(f"{server.url}/v1/responses", json=body, verify=SSL).json()
    assert (reply["status"], server.asked()["today"]) == (("failed", 0) if ran else ("completed", 1))


def test_the_proxy_does_not_send_such_a_request_again_either(server, serve, pick):
    server.trouble["b"] = streaming(OPENING, cut=True)
    with httpx.Client(base_url=serve(pick, OPENAI_BASE_URL=f"{server.url}/v1")) as client:
        reply = client.post("/openai/v1/chat/completions", json=WITH_MCP | {"model": "a"})
    assert (reply.status_code, server.asked()) == (502, {"b": 1})


def test_later_calls_do_not_wait_for_the_pick_and_it_is_tried_again_later(server, monkeypatch, caplog):
    now = time.monotonic()
    monkeypatch.setattr(breaker, "time", type("Clock", (), {"monotonic": lambda: now}))
    server.trouble["pick"] = 404

    def answers(count):
        return {server.ask("today", "x") for _ in range(count)}

    with applied() as live:
        assert (answers(5), server.asked()["pick"]) == ({"today:x"}, 1)
        now += 1.1
        assert (answers(5), server.asked()["pick"]) == ({"today:x"}, 2)
        server.trouble.clear()
        now += 1.1
        assert answers(1) == {"today:x"}
        now += 1.1
        assert answers(3) == {"pick:x"}
        server.ask("another", "x")
    assert live.counts == CallCounts(swapped=3, untouched=1, fallen_back=11)
    assert "HTTP 404" in caplog.messages[0] and "answers again" in caplog.messages[1]


def test_one_refused_request_does_not_pause_the_pick_but_several_in_a_row_do(server):
    with applied():
        server.trouble["pick"] = 400
        assert server.ask("today", "too long") == "today:too long"
        server.trouble.clear()
        assert server.ask("today", "x") == "pick:x"
        server.trouble["pick"] = 400
        for _ in range(9):
            server.ask("today", "x")
    assert server.asked()["pick"] == 2 + breaker.DOUBTS_IN_A_ROW


async def test_a_pick_that_hangs_until_the_host_gives_up_is_paused(server):
    server.trouble["pick"] = lambda request: asyncio.sleep(60)
    with applied():
        hung = [asyncio.wait_for(server.aask("today", "x"), 0.2) for _ in range(breaker.DOUBTS_IN_A_ROW)]
        await asyncio.gather(*hung, return_exceptions=True)
        assert await server.aask("today", "x") == "today:x"


@pytest.mark.parametrize("client", [client for client in IN_PYTHON if "chunks" not in client.__name__])
async def test_a_redirect_by_the_agents_own_host_is_no_failure_of_the_pick(server, client):
    async def moved_on(request):
        if request.path.startswith("/v1/new"):
            return await ChatServer.handle(server, request)
        return web.Response(status=307, headers={"location": f"{server.url}/v1/new/chat/completions"})

    server.trouble |= {"pick": moved_on, "today": moved_on}
    with applied() as live:
        _, text = await post(client, server.chat_url, BODY, {})
    assert (json.loads(text)["model"], live.counts) == ("pick", CallCounts(1, 0, 0))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_sdk_gets_todays_reply_when_another_provider_refuses_the_key(standins, monkeypatch, stream):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-revoked-0123456789")
    pick = rolecast.Choice("claude-haiku-4-5", provider="anthropic")
    with Applied(Deployment({"r": rolecast.Role()}, {"r": pick})) as live, openai.OpenAI(max_retries=0) as client:
        reply = client.chat.completions.create(model="gpt-4o", messages=BODY["messages"], stream=stream)
        assert {part.model for part in (reply if stream else [reply])} == {"gpt-4o"}
    assert (len(standins.anthropic.requests), live.counts) == (1, CallCounts(0, 0, 1))


@each_hook
async def test_when_both_fail_the_agent_gets_todays_error(server, client):
    server.trouble |= {"pick": 404, "today": 429}
    with applied():
        assert (await post(client, server.chat_url, BODY, {}))[0] == 429


def test_requests_keeps_its_retries_its_errors_and_its_cookies(server, nowhere):
    async def twice_busy(request):
        if server.asked()["today"] < 3:
            return web.Response(status=503)
        return web.json_response({"model": "today"}, headers={"set-cookie": "shard=7"})

    server.trouble["today"] = twice_busy
    retry = urllib3.Retry(2, status_forcelist=[503], allowed_methods=None)
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        with applied(nowhere) as live:
            assert session.post(server.chat_url, json=BODY).json() == {"model": "today"}
        assert (session.cookies.get_dict(), live.counts) == ({"shard": "7"}, CallCounts(0, 0, 1))
        server.trouble["today"] = 503
        with applied(nowhere), pytest.raises(requests.exceptions.RetryError):
            session.post(server.chat_url, json=BODY)
        with applied(nowhere), pytest.raises(requests.ConnectionError):
            session.post(f"{nowhere.base_url}/chat/completions", json=BODY)


@each_hook
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_run_is_told_of_each_of_its_calls(server, client, stream):
    calls = []
    body = BODY | {"stream": stream}
    with applied() as live:
        for models, trouble in (({"solver": "pick"}, None), ({}, None), ({"solver": "pick"}, 503)):
            server.trouble["pick"] = trouble
            with live._deployment.steered(Steering(models, calls.append)):
                assert (await post(client, server.chat_url, body, {}))[0] == 200
    assert [(call.handling, call.model, call.reply_model, call.pick_failure) for call in calls] == [
        ("swapped", "pick", "pick", None),
        ("untouched", "today", "today", None),
        ("fallen_back", "today", "today", "HTTP 503"),
    ]
    assert {(call.role, call.status, call.usage.input_tokens) for call in calls} == {("solver", 200, 1000)}


def test_a_server_that_refuses_to_be_asked_for_usage_gets_the_agents_own_request(server, monkeypatch):
    monkeypatch.setattr("rolecast.calls.roles.fallback._refusing_usage", set())

    async def strict(request):
        if "stream_options" in server.bodies[-1]:
            return web.json_response({"error": {"message": "Unknown field: stream_options"}}, status=400)
        return await streaming(WORD)(request)

    server.trouble["today"] = strict
    with applied() as live, live._deployment.steered(Steering({}, lambda call: None)):
        assert [by_httpx(server.chat_url, BODY | {"stream": True}, {})[0] for _ in range(2)] == [200, 200]
    assert ["stream_options" in body for body in server.bodies] == [True, False, False]
