"""An HTTP request of the agent's own that may change something is a tool."""

import asyncio
import http.client
import json
import urllib.request
import xmlrpc.client
from contextlib import closing
from urllib.parse import urlsplit

import aiohttp
import httpx
import pytest
import requests

import rolecast
from rolecast.calls.tools import writes
from rolecast.calls.tools.guard import Guard, MissingPolicy
from rolecast.core.tools import Tools
from rolecast.providers import HttpRequest
from tests.calls.tools.test_guard import client, discover, request
from tests.loopback import SSL
from tests.shop import CARELESS, TODAY, problem, scores, search


def decided(shop, prompt):
    """The arguments of the refund, as the model gives them in a structured answer."""
    message = client.post(**request(shop, prompt)).json()["choices"][0]["message"]
    return json.loads(message["tool_calls"][0]["function"]["arguments"])


async def with_aiohttp(url, fields):
    async with aiohttp.ClientSession() as session, session.post(url, data=fields) as response:
        response.raise_for_status()


def line_by_line(url, fields):
    """As `xmlrpc.client` does."""
    body, address = json.dumps(fields).encode(), urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc)) as connection:
        connection.putrequest("POST", address.path)
        connection.putheader("Content-Length", str(len(body)))
        connection.endheaders(body)
        connection.getresponse().read()


SENDERS = {
    "http.client": line_by_line,
    "httpx": lambda url, fields: client.post(url, json=fields).raise_for_status(),
    "requests": lambda url, fields: requests.put(url, data=fields, timeout=60).raise_for_status(),
    "aiohttp": lambda url, fields: asyncio.run(with_aiohttp(url, fields)),
    "urllib": lambda url, fields: urllib.request.urlopen(url, json.dumps(fields).encode()).close(),
}


@pytest.mark.parametrize("policy", ["hold", "run", "read"])
@pytest.mark.parametrize("sender", SENDERS)
async def test_a_write_follows_its_policy(shop, sender, policy):
    def agent(prompt):
        client.get(f"{shop.url}/orders")
        SENDERS[sender](f"{shop.url}/refunds", decided(shop, prompt))
        return "Done."

    results = await search(problem(agent, [CARELESS], tools={"* 127.0.0.1/refunds": policy, "*": "read"}))
    assert sum(method != "GET" for method, _, _ in shop.writes) == (0 if policy == "hold" else 15)
    assert scores(results) == {TODAY: 1, CARELESS: 1 if policy == "read" else 0.8}
    assert {len(trace.actions) for trace in results.traces({"desk": TODAY})} == {policy != "read"}


async def test_a_write_with_no_policy_is_not_sent_and_is_named(shop):
    with pytest.raises(MissingPolicy) as raised:
        await discover(lambda prompt: client.delete(f"{shop.url}/orders?all=1"))
    assert raised.value.tools == (f"DELETE {shop.url.removeprefix('http://')}/orders",)
    assert shop.writes == []


async def test_a_write_that_the_agent_leaves_to_the_background_is_held_too(shop):
    tasks = []

    async def notify():
        await asyncio.sleep(0.01)
        async with httpx.AsyncClient(verify=SSL) as own:
            await own.post(f"{shop.url}/mail", json={})

    async def agent(prompt):
        tasks.append(asyncio.create_task(notify()))
        return "Done."

    async def slow(expected, actual):
        await asyncio.gather(*tasks)
        return True

    results = await search(problem(agent, [CARELESS], rows=1, eval_fn=slow, tools={"POST */mail": "hold"}))
    assert (len(tasks), shop.writes) == (3, [])
    assert any("outlived its run" in warning and "/mail" in warning for warning in results.warnings)


async def test_the_hosts_own_writes_pass_while_a_search_holds_everything(shop):
    began, written = asyncio.Event(), asyncio.Event()

    async def agent(prompt):
        began.set()
        await written.wait()

    running = asyncio.create_task(search(problem(agent, [CARELESS], rows=1, tools="hold")))
    await began.wait()
    client.post(f"{shop.url}/orders", json={}).raise_for_status()
    written.set()
    await running
    assert len(shop.writes) == 1


@pytest.mark.parametrize(
    ("url", "body", "policy"),
    [
        ("https://oauth2.googleapis.com/token", b"grant_type=refresh_token", "read"),
        ("https://login.example/tenant/oauth2/v2.0/token", b'{"grant_type": "client_credentials"}', "read"),
        ("https://api.anthropic.com/v1/messages/count_tokens", b"{}", "read"),
        ("https://api.openai.com/v1/traces/ingest", b"{}", "read"),
        ("https://collector.example/v1/traces", b'{"resourceSpans": []}', "read"),
        ("https://shop.example/v1/logs", b'{"line": "sold"}', "hold"),
        ("https://shop.example/gift/token", b'{"amount": 5}', "hold"),
        ("https://shop.example/notes", b"the grant_type of this loan", "hold"),
    ],
)
def test_a_librarys_housekeeping_is_no_tool(url, body, policy):
    name, found = writes.policy_of(Guard(Tools.parse("hold")), asked := HttpRequest("POST", url, {}, body))
    assert (name, found) == (f"POST {url.removeprefix('https://')}", policy)
    assert writes.policy_of(Guard(Tools.parse({name: "run"})), asked)[1] == "run"


async def test_an_embedding_is_an_llm_call_and_needs_no_policy():
    from tests.wire_server import ProviderServer

    def agent(models, prompt):
        return client.post(f"{server.url}/v1/embeddings", json={"model": TODAY, "input": prompt}).status_code

    with ProviderServer() as server:
        results = await search(rolecast.Problem(agent, {"desk": [TODAY]}, [("a", 200)], int.__eq__, tools="hold"))
    assert scores(results) == {TODAY: 1}


def test_a_key_that_is_random_in_every_request_is_no_argument():
    body = b'{"amount": 5, "idempotency_key": "0b1f", "request_id": 17}'
    assert writes.arguments(HttpRequest("POST", "https://shop.example/", {}, body)) == {"amount": 5, "request_id": 17}


def test_a_credential_in_a_writes_fields_is_masked():
    body = b'{"login": {"password": "hunter2"}, "token": "BTC", "key": "reports/2027-01-02-summary.csv"}'
    sent = HttpRequest("POST", "https://shop.example/?sig=9f8e7d6c5b4a39281706f5e4", {}, body)
    assert writes.arguments(sent) == json.loads(body.replace(b"hunter2", b"[redacted]")) | {
        "query": {"sig": "[redacted]"}
    }


def test_so_it_is_in_xml_and_in_a_multipart_form():
    fields = {"user": "ada", "password": "hunter2"}
    soap = '<wsse:Username>ada</wsse:Username> <wsse:Password Type="text">hunter2</wsse:Password>'
    form = httpx.Request("POST", "https://shop.example/", data=fields, files={"file": b"notes"}).read()
    for body in (xmlrpc.client.dumps((fields,), "login").encode(), soap.encode(), form):
        arguments = writes.arguments(HttpRequest("POST", "https://shop.example/", {}, body))
        assert arguments == {"body": body.decode().replace("hunter2", "[redacted]")}


def test_two_equal_uploads_have_equal_arguments():
    def upload(content):
        sent = httpx.Request("POST", "https://shop.example/files?folder=a", files={"file": content})
        return writes.arguments(HttpRequest("POST", str(sent.url), dict(sent.headers), sent.read()))

    assert upload(b"\xff1") == upload(b"\xff1") != upload(b"\xff2")
    assert upload(b"text")["query"] == {"folder": "a"}
