"""Real programs as agents: each is billed for exactly its own calls, and replays from the cache."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import tomllib

import pytest
from aiohttp import web

import rolecast
from tests import wire_server as providers
from tests.commands import EXAMPLE, KEY, clear_providers, curl, evaluate, needs_curl, needs_node, shell
from tests.loopback import Server
from tests.wire_server import ANSWER, CALL_USD, ProviderServer

AT_ONCE = 50
ANTHROPIC = """
import Anthropic from "@anthropic-ai/sdk";
const client = new Anthropic();
const request = { model: process.argv[1], messages: [{ role: "user", content: process.argv[2] }] };
const whole = await client.messages.create({ ...request, max_tokens: 200 });
console.log(whole.content[0].text, await client.messages.stream({ ...request, max_tokens: 200 }).finalText());
"""
AZURE = """
import { AzureOpenAI } from "openai";
const client = new AzureOpenAI({ apiVersion: "2024-10-21" });
const reply = await client.chat.completions.create({ model: process.argv[1], messages: [{ role: "user", content: process.argv[2] }] });
console.log(reply.choices[0].message.content);
"""  # noqa: E501
GEMINI = """
import sys
from google import genai
with genai.Client() as client:
    print("".join(part.text for part in client.models.generate_content_stream(model=sys.argv[1], contents=sys.argv[2])))
"""
BEDROCK = """
import boto3
messages = [{"role": "user", "content": [{"text": "q"}]}]
boto3.client("bedrock-runtime", region_name="us-east-1").converse(modelId="m", messages=messages)
"""
# The Node example, but with its model as an argument.
OPENAI = (EXAMPLE / "agent.js").read_text().replace('"gpt-5.4"', "process.argv[1]")
NODE, PYTHON = ["node", "--input-type=module", "-e"], [sys.executable, "-c"]


@pytest.fixture(autouse=True)
def _no_providers(monkeypatch):
    clear_providers(monkeypatch)


@pytest.fixture
def provider():
    with ProviderServer(gzip=True) as server:
        yield server


class Crowd(Server):
    """Answers nothing until `AT_ONCE` calls are open. The model `m7` uses 7,000 input tokens, and says `m7`."""

    def __init__(self):
        self.calls, self.full = 0, asyncio.Event()

    async def handle(self, request):
        body = await request.json()
        self.calls += 1
        if self.calls == AT_ONCE:
            self.full.set()
        await self.full.wait()
        turn = providers.Turn(body["model"], body["model"])
        kind, frames = providers.chat(turn, body.get("stream"), "stream_options" in body)
        response = web.StreamResponse(headers={"content-type": kind})
        await response.prepare(request)
        for frame in frames:
            frame = frame.replace(b'"prompt_tokens": 1000', b'"prompt_tokens": %d' % (int(turn.model[1:]) * 1000))
            await response.write(frame.replace(b'"total_tokens": 1100,', b""))
            await asyncio.sleep(0.01)
        return response


def example(server):
    """On one core where that can be asked for, since fifty starts of Node would starve the tests that run beside it."""
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []
    argv = [*pinned, *NODE, OPENAI, "{models[solver]}", "{input}"]
    return rolecast.Command(argv, upstreams={"openai": f"{server.url}/v1"}, cwd=EXAMPLE)


@pytest.mark.parametrize(
    ("agent", "calls"),
    [
        pytest.param(example, 2, marks=needs_node, id="node"),
        pytest.param(curl, 1, marks=needs_curl, id="curl"),
        pytest.param(lambda server: curl(server, stream=True), 1, marks=needs_curl, id="curl-streamed"),
    ],
)
async def test_fifty_at_once_are_each_billed_for_their_own_calls(agent, calls):
    names = [f"m{n}" for n in range(1, AT_ONCE + 1)]
    costs = {name: calls * (int(name[1:]) * 1000 + 100 * 2) / 1e6 for name in names}
    prices = {name: {"input_price": 1, "cache_read_price": 1, "output_price": 2} for name in names}
    with Crowd() as server:
        engine = {"model_prices": prices, "max_concurrent": AT_ONCE}
        results, _ = await evaluate(agent(server), models=names, engine=engine)
    assert (results.errors, results.warnings, server.calls) == ((), (), AT_ONCE * calls)
    assert {combo.models["solver"]: combo.cost_usd for combo in results.combos} == pytest.approx(costs, abs=1e-12)
    assert results.spent_usd == pytest.approx(sum(costs.values()), abs=1e-12)


@pytest.mark.parametrize(
    ("program", "variables", "calls"),
    [
        pytest.param([*NODE, OPENAI], "OPENAI_BASE_URL OPENAI_API_KEY", 2, marks=needs_node),
        pytest.param([*NODE, ANTHROPIC], "ANTHROPIC_BASE_URL ANTHROPIC_API_KEY", 2, marks=needs_node),
        pytest.param([*NODE, AZURE], "AZURE_OPENAI_ENDPOINT AZURE_OPENAI_API_KEY", 1, marks=needs_node),
        ([*PYTHON, GEMINI], "GOOGLE_GEMINI_BASE_URL GEMINI_API_KEY", 1),
    ],
    ids=["openai", "anthropic", "azure", "gemini"],
)
async def test_an_official_sdk_works_from_the_users_environment_and_replays(
    provider, monkeypatch, tmp_path, program, variables, calls
):
    url, key = variables.split()
    monkeypatch.setenv(url, provider.url)
    monkeypatch.setenv(key, KEY)
    provider.deployments["m"] = "m"
    command = rolecast.Command([*program, "{models[solver]}", "{input}"], cwd=EXAMPLE)
    engine = {"store": tmp_path / "runs.db"}
    paid, outputs = await evaluate(command, engine=engine, version="1")
    replayed, again = await evaluate(command, engine=engine, version="2")
    assert (paid.errors, paid.warnings, len(provider.requests)) == ((), (), calls)
    assert outputs == again
    assert outputs[0].endswith(ANSWER)
    assert all({KEY, f"Bearer {KEY}"} & {*seen.headers.values()} for seen in provider.requests)
    assert paid.spent_usd == paid.best.cost_usd == replayed.best.cost_usd == pytest.approx(calls * CALL_USD, abs=1e-12)
    assert (replayed.spent_usd, replayed.reused) == (0, 0)
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_call_that_is_signed_for_bedrock_fails_aloud_and_does_not_go_unmetered(provider):
    env = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.url, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": KEY}
    with pytest.raises(rolecast.RolecastError, match="cannot be metered"):
        await rolecast.Command([*PYTHON, BEDROCK], env=env)({}, "")
    assert provider.requests == []


@needs_curl
async def test_a_stream_reaches_the_program_before_it_has_ended(tmp_path):
    with ProviderServer() as server:
        server.gate = threading.Event()
        search = asyncio.create_task(evaluate(curl(server, stream=True, more="-o seen", cwd=tmp_path)))
        while not ((seen := tmp_path / "seen").exists() and b"Paris" in seen.read_bytes()):
            assert not search.done()
            await asyncio.sleep(0.02)
        server.gate.set()
        results, _ = await search
    assert results.spent_usd == pytest.approx(CALL_USD)
    assert b"usage" not in seen.read_bytes()


@needs_curl
async def test_a_program_that_leaves_just_before_the_usage_comes_is_still_billed_exactly(tmp_path):
    class LateUsage(Server):
        async def handle(self, request):
            kind, frames = providers.chat(providers.Turn("m"), stream=True, include_usage=True)
            response = web.StreamResponse(headers={"content-type": kind})
            await response.prepare(request)
            await response.write(b"".join(frames[:-2]))
            while not (tmp_path / "left").exists():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.1)
            await response.write(b"".join(frames[-2:]))
            return response

    script = """curl -sN "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" -o seen \
        -d '{"model": "m", "messages": [{"role": "user", "content": "q"}], "stream": true}' &
        until grep -qs Paris seen; do sleep 0.02; done; kill $!; : > left"""
    with LateUsage() as server:
        results, _ = await evaluate(shell(script, upstreams={"openai": server.url}, cwd=tmp_path))
    assert results.spent_usd == results.best.cost_usd == pytest.approx(CALL_USD)


@needs_curl
async def test_refusals_and_dropped_connections_are_retried_unseen(provider):
    provider.script = [(429, {"retry-after-ms": "10"}, [b"{}"]), (503, {}, [b"{}"]), (200, {}, [b"{", None])]
    results, [output] = await evaluate(curl(provider))
    assert (len(provider.requests), results.errors) == (4, ())
    assert ANSWER in output
    assert results.best.cost_usd == pytest.approx(CALL_USD)


@needs_curl
async def test_a_stream_that_breaks_under_the_program_reruns_it():
    kind, frames = providers.chat(providers.Turn("m"), stream=True)
    with ProviderServer() as server:
        server.script = [(200, {"content-type": kind}, [*frames[:2], None])]
        results, [output] = await evaluate(curl(server, stream=True))
    assert (len(server.requests), results.errors) == (2, ())
    assert "[DONE]" in output


@needs_curl
async def test_the_budget_caps_a_program_and_its_refused_calls_are_not_failures(provider):
    results, _ = await evaluate(curl(provider), map(str, range(12)), search={"budget_usd": 4.5 * CALL_USD})
    assert results.stop_reason == "budget"
    assert results.spent_usd == pytest.approx(len(provider.requests) * CALL_USD)
    assert (len(provider.requests), results.best.n, results.best.failures) == (4, 4, 0)


@needs_curl
async def test_a_program_that_tires_of_waiting_for_a_limit_is_not_scored(provider):
    provider.script = [(429, {"retry-after": "60"}, [b"{}"])]
    results, _ = await evaluate(curl(provider, more="--max-time 3"))
    assert (results.evaluations, results.skipped, len(provider.requests)) == (0, 1, 1)
    assert any("Raise its timeout" in warning for warning in results.warnings)


class Arithmetic(Server):
    """Only one model plans well, and only another can follow a plan."""

    BEST = ("gpt-6-luna", "gpt-5.4-mini")

    async def handle(self, request):
        body = await request.json()
        model, prompt = body["model"], body["messages"][0]["content"]
        if prompt.startswith("Plan"):
            text = "Multiply, and then subtract." if model == self.BEST[0] else "Just guess."
        else:
            text = "231" if model == self.BEST[1] and "subtract" in prompt else "0"
        kind, frames = providers.chat(providers.Turn(model, text), body.get("stream"), include_usage=True)
        return web.Response(body=b"".join(frames), content_type=kind)


@needs_node
async def test_discovery_finds_the_rules_that_the_example_has():
    questions = [question for question, _ in rolecast.load_dataset(EXAMPLE / "questions.csv")]
    with Arithmetic() as server:
        agent = rolecast.Command(["node", "agent.js", "{input}"], upstreams={"openai": f"{server.url}/v1"}, cwd=EXAMPLE)
        async with rolecast.Engine() as engine:
            roles = await engine.discover(agent, questions[:2])
    written = tomllib.loads((EXAMPLE / "search.toml").read_text())["roles"]
    assert [role.to_dict() for role in roles.values()] == list(written.values())


@needs_node
def test_the_example_runs_from_the_command_line_and_the_truly_best_combination_wins(monkeypatch, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "copy", ignore=shutil.ignore_patterns("node_modules", "*.db*"))
    (tmp_path / "copy" / "node_modules").symlink_to(EXAMPLE / "node_modules")
    rows = tmp_path / "copy" / "questions.csv"
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:2]))
    argv = [sys.executable, "-m", "rolecast", "run", "copy/search.toml", "--method", "brute_force", "--json"]
    with Arithmetic() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        results = json.loads(subprocess.run(argv, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert (results["evaluations"], results["errors"]) == (9, [])
    assert tuple(results["best"]["models"].values()) == Arithmetic.BEST
    assert results["spent_usd"] > 0
