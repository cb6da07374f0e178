import asyncio
import gzip
import json
import os
import socket
import stat
import subprocess
import sys
import threading

import httpx
import pytest
from aiohttp import web

from tests.live.test_rollout import command
from tests.loopback import ChatServer, Server
from tests.providers.sdk_agents import AGENTS, CITY, REPORT, weather
from tests.standins import KEYS

KEY = "sk-callers-own-0123456789abcdef"
BODY = {"model": "a", "messages": [{"role": "user", "content": "hello"}]}


class Upstream(ChatServer):
    """Keeps each request's `path` and `headers` too."""

    async def handle(self, request):
        self.path, self.headers = request.raw_path, request.headers
        return await super().handle(request)


@pytest.fixture
def upstream(monkeypatch):
    with Upstream() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/gateway/v1")
        yield server


def ask(client, run=None, body=BODY, **headers):
    headers = {"authorization": f"Bearer {KEY}", **({"x-rolecast-run": run} if run else {}), **headers}
    return client.post("/openai/v1/chat/completions", json=body, headers=headers)


def test_it_applies_an_export_with_the_callers_key_and_none_of_its_own_headers(upstream, serve, pick):
    with httpx.Client(base_url=serve(pick, OPENAI_API_KEY="sk-the-proxys-own-0123456789")) as client:
        assert ask(client, "run-1").json()["model"] == "b"
        assert upstream.path == "/gateway/v1/chat/completions"
        assert upstream.headers["authorization"] == f"Bearer {KEY}"
        assert "x-rolecast-run" not in upstream.headers
        packed = gzip.compress(json.dumps(BODY).encode())
        zipped = client.post("/openai/v1/chat/completions", content=packed, headers={"content-encoding": "gzip"})
        assert zipped.json()["model"] == "b"
        assert client.get("/status").status_code == 404


def test_it_rolls_an_export_out_by_the_run_header_and_posted_outcomes(upstream, serve, pick, tmp_path):
    prices = "--price", "a=1,2", "--price", "b=0.5,1"
    with httpx.Client(base_url=serve(pick, "--store", tmp_path / "live.db", "--margin", 0.2, *prices)) as client:
        for run in range(1, 1_000):
            assert len({ask(client, str(run)).json()["model"] for _ in range(2)}) == 1
            client.post("/outcomes", json={"run": run, "score": 1}).raise_for_status()
            if run % 20 == 0 and (status := client.get("/status").json())["state"] != "trying":
                break
        assert (status["state"], status["runs"], status["saving"]) == ("promoted", run, pytest.approx(0.5))
        assert ask(client).json()["model"] == "a"
        for bad in ({"run": "1", "score": 7}, {"score": 1}, [1], {"run": "", "score": 1}):
            assert client.post("/outcomes", json=bad).status_code == 400
    serve.stop()
    assert "rollout_promoted" in (tmp_path / "serve.log").read_text()
    assert json.loads(command("status", tmp_path / "live.db", "--json")).keys() == status.keys()


def test_the_real_sdks_run_streamed_tool_loops_through_it_and_are_recorded(standins, serve, tmp_path, monkeypatch):
    from google import genai

    (export := tmp_path / "best.yaml").write_text(
        "gpt: {model: claude-haiku-4-5, provider: anthropic}\nclaude: {model: gpt-4o, provider: openai}\n"
        "gemini: gemini-2.5-flash\nrolecast:\n  roles:\n"
        "    gpt: {model: gpt-4o}\n    claude: {model: claude-haiku-4-5}\n    gemini: {model: gemini-2.5-pro}\n"
    )
    url = serve(export, "--record", log := tmp_path / "calls.jsonl")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/openai/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{url}/anthropic")
    for agent in AGENTS.values():
        assert agent("Is it mild?", streamed=True) == REPORT
    client = genai.Client(api_key=KEYS["gemini"], http_options={"base_url": f"{url}/gemini"})
    tool = {"function_declarations": [{"name": "weather", "parameters_json_schema": CITY}]}
    asked = {"model": "gemini-2.5-pro", "config": {"tools": [tool]}}
    turns = [{"role": "user", "parts": [{"text": "Is it mild?"}]}]
    chunks = client.models.generate_content_stream(contents=turns, **asked)
    calls = [call for chunk in chunks for call in chunk.function_calls or ()]
    results = [{"name": call.name, "response": {"output": weather(**call.args)}} for call in calls]
    turns.append({"role": "model", "parts": [{"function_call": call} for call in calls]})
    turns.append({"role": "user", "parts": [{"function_response": result} for result in results]})
    chunks = client.models.generate_content_stream(contents=turns, **asked)
    assert "".join(chunk.text or "" for chunk in chunks) == REPORT
    serve.stop()
    assert [server.refusals for server in standins.all] == [[], [], []]
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert len(lines) == sum(len(server.requests) for server in standins.all)
    assert "gemini-2.5-flash" in lines[-1]["url"]
    assert not any(key in log.read_text() for key in KEYS.values())
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_a_key_that_a_stream_repeats_letter_by_letter_is_not_recorded(upstream, serve, tmp_path):
    from rolecast.providers import read_reply

    secret = "sk-pasted-by-a-customer-0123456789"
    body = {"model": "a", "stream": True, "messages": [{"role": "user", "content": f"my key is {secret} ok"}]}
    with httpx.Client(base_url=serve("--record", log := tmp_path / "calls.jsonl")) as client:
        assert secret in read_reply(ask(client, "run-1", body).content).text
        client.post(f"/openai/v1/chat/completions?key={KEY}", json=BODY).raise_for_status()
    serve.stop()
    streamed, plain = map(json.loads, log.read_text().splitlines())
    assert read_reply(streamed["response"]).text == "a:my key is [redacted] ok"
    assert (streamed["run"], plain["run"], plain["request"], plain["status"]) == ("run-1", None, BODY, 200)
    assert "sk-" not in log.read_text()


class Slow(Server):
    """Sends one event, and the rest once `go` is set, or with `breaks` hangs up."""

    go = threading.Event()
    breaks = False

    async def handle(self, request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"choices": [{"index": 0, "delta": {"content": "first"}}]}\n\n')
        await asyncio.to_thread(self.go.wait, 20)
        if self.breaks:
            request.transport.abort()
        await response.write(b"data: [DONE]\n\n")
        return response


def test_a_stream_passes_as_it_comes_and_a_broken_one_is_not_passed_off_as_whole(serve, pick):
    with Slow() as slow, httpx.Client(base_url=serve(pick, OPENAI_BASE_URL=slow.url), timeout=10) as client:
        request = {"method": "POST", "url": "/openai/v1/chat/completions", "json": BODY | {"stream": True}}
        with client.stream(**request) as reply:
            lines = reply.iter_lines()
            assert "first" in next(lines)
            slow.go.set()
            assert "data: [DONE]" in list(lines)
        slow.breaks = True
        with pytest.raises(httpx.RemoteProtocolError):
            client.request(**request)


def test_it_forwards_only_plain_paths_of_bounded_size_and_serves_no_web_page(upstream, serve):
    url = httpx.URL(serve())

    def status(head):
        with socket.create_connection((url.host, url.port)) as connection:
            connection.sendall(f"{head}\r\n\r\n".encode())
            return int(connection.recv(100).split()[1])

    host = f"HTTP/1.1\r\nHost: 127.0.0.1:{url.port}"
    for path in ("/", "/openai/v1/../admin", "/openai/v1/%2e%2e/admin", "/openai/v1x/y", f"{upstream.url}/admin"):
        assert status(f"GET {path} {host}") == 404
    assert status(f"POST /openai/v1/chat/completions {host}\r\nContent-Length: {2**30}") == 413
    assert status(f"GET /openai/v1/models {host}\r\nOrigin: http://localhost:3000") == 403
    assert status("GET /openai/v1/models HTTP/1.1\r\nHost: rebound.invalid") == 403
    assert not hasattr(upstream, "path")


def test_with_a_token_it_serves_only_those_who_give_it_and_does_not_pass_it_on(upstream, serve):
    with httpx.Client(base_url=serve(ROLECAST_TOKEN="the-teams-token")) as client:
        assert ask(client).status_code == ask(client, **{"x-rolecast-token": "a-guess"}).status_code == 401
        assert ask(client, **{"x-rolecast-token": "the-teams-token"}).status_code == 200
        assert upstream.headers["authorization"] == f"Bearer {KEY}"
        for more in ({}, {"x-rolecast-token": "the-teams-token", "x-api-key": "the-teams-token"}):
            assert ask(client, authorization="Bearer the-teams-token", **more).status_code == 200
            assert "the-teams-token" not in str(upstream.headers)


@pytest.mark.parametrize(
    ("arguments", "environ", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "ROLECAST_TOKEN"),
        (["--store", "live.db"], {}, "rolls out an export"),
        (["pick.yaml", "--margin", "0.1"], {}, "Add --store"),
        (["callers.yaml"], {}, "role 'plan'"),
        (["--record", "pick.yaml"], {}, "not a file of plain JSON lines"),
        ([], {"OPENAI_BASE_URL": "http://localhost:8400/openai/v1"}, "would call itself"),
    ],
)
def test_it_refuses_to_start_where_it_would_be_unsafe_or_wrong(pick, tmp_path, arguments, environ, cause):
    (tmp_path / "callers.yaml").write_text(
        "plan: b\nsolve: a\nrolecast:\n  roles:\n"
        "    plan: {model: a, caller: plan}\n    solve: {model: a, caller: solve}\n"
    )
    command = [sys.executable, "-m", "rolecast", "serve", *arguments]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | environ, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert cause in done.stderr
