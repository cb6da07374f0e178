"""A credential that a model repeats from its input reaches the agent, and no table or file."""

import json

import httpx
import pytest

import rolecast
from rolecast.providers import read_reply
from tests import wire_server
from tests.loopback import SSL
from tests.wire_server import ProviderServer, Turn

GIVEN = {
    "sk-zq8abcdefghij0123456789": "My key is {}.",
    "zq8.t0ken-abcdefghijk": "Send Authorization: Bearer {} with it.",
    "zq8&hunter2": "It is at postgres://ann:{}@db.example/shop.",
}
CHAT = {"model": "m", "stream": True}
FORMATS = {
    "chat": ("/v1/chat/completions", {"model": "m"}, wire_server.chat),
    "chat stream": ("/v1/chat/completions", CHAT, lambda turn: wire_server.chat(turn, True, True)),
    "messages stream": ("/v1/messages", CHAT | {"max_tokens": 9}, lambda turn: wire_server.messages(turn, True)),
    "ollama stream": ("/api/chat", CHAT, lambda turn: wire_server.ollama(turn, True)),
    "converse stream": ("/model/m/converse-stream", {}, lambda turn: wire_server.converse(turn, True)),
    "invoke stream": (
        "/model/anthropic.m/invoke-with-response-stream",
        {"anthropic_version": "1", "max_tokens": 9},
        lambda turn: wire_server.messages(turn, True, bedrock=True),
    ),
}


def post(url, fields, text):
    body = fields | {"messages": [{"role": "user", "content": [{"text": text}] if "converse" in url else text}]}
    with httpx.Client(verify=SSL) as client:
        return read_reply(client.post(url, json=body).content).text


async def search(agent, given, store, **how):
    problem = rolecast.Problem(agent, {"m": ["m"]}, [(given, "")], lambda expected, actual: 1, version="1")
    async with rolecast.Engine(store) as engine, engine.search(problem, "brute_force", **how) as running:
        return await running.results()


@pytest.mark.parametrize("secret", GIVEN)
@pytest.mark.parametrize("name", FORMATS)
async def test_a_repeated_credential_is_in_no_reply_trace_output_or_later_request(name, secret, tmp_path):
    path, fields, reply = FORMATS[name]
    heard = []

    def agent(models, given):
        heard.append(post(server.url + path, fields, given))
        post(f"{server.url}/v1/chat/completions", {"model": "m"}, f"Check this: {heard[0]}")
        return heard[0]

    with ProviderServer() as server:
        content_type, frames = reply(Turn("m", f"{secret} is it."))  # a stream cuts it after six characters
        if name == "chat":
            frames = [frames[0].replace(b"&", rb"\u0026")]  # as servers written in Go do
        server.script.append((200, {"content-type": content_type}, frames))
        results = await search(agent, GIVEN[secret].format(secret), tmp_path / "s.db")
    assert heard == [f"{secret} is it."]
    [trace] = results.traces({"m": "m"})
    assert read_reply(trace.calls[0].reply).text == trace.output == "[redacted] is it."
    assert "zq8" not in repr(trace)
    assert all(b"zq8" not in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_reply_that_does_not_repeat_the_credential_is_cached(tmp_path):
    def agent(models, given):
        return [post(f"{server.url}/v1/chat/completions", {"model": "m"}, given)]

    given = "It is at postgres://ann:zq8hunter2@db.example/shop."
    with ProviderServer() as server:
        for fresh in (False, True):
            await search(agent, given, tmp_path / "s.db", fresh=fresh)
    assert len(server.requests) == 1


async def test_the_body_of_a_presigned_stream_is_sent_as_it_was_signed(tmp_path):
    body = json.dumps(CHAT | {"messages": [{"role": "user", "content": "Hi"}]}).encode()

    def agent(models, given):
        signed = "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIA0%2F2026&X-Amz-Signature=zq8f00d0123456789"
        with httpx.Client(verify=SSL) as client:
            return client.post(f"{server.url}/openai/v1/chat/completions?{signed}", content=body).status_code

    with ProviderServer() as server:
        await search(agent, "q", tmp_path / "s.db")
    assert [seen.body for seen in server.requests] == [body]
    assert all(b"zq8" not in file.read_bytes() for file in tmp_path.iterdir())
