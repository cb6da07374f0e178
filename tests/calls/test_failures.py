import random
import time

import httpx
import openai
import pytest
from aiohttp import web

from bench.allowances import SlidingWindow
from rolecast.calls import retry
from tests.calls.scripted import (
    ENDING,
    OPENING,
    OVERLOADED,
    USAGE,
    Scripted,
    asker,
    content,
    drop,
    respond,
    search,
    stall,
    stream,
    text,
)
from tests.loopback import CALL_USD, SSL

both = pytest.mark.parametrize("kind", ["sync", "async"])
KEY = "hunter2-0123456789abcdef"


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_BACKOFF_S", 0.005)


@both
async def test_a_fifth_of_calls_failing_changes_neither_scores_nor_costs(kind):
    faults = [respond(500, retry_after="2"), respond(529), drop, stall, respond(200, OVERLOADED)]
    rng, dealt = random.Random(1), []

    def script(model, prompt, n):
        if rng.random() < 0.2:
            dealt.append(faults[len(dealt) % len(faults)])
            return dealt[-1]
        return None

    def answer(response):
        return response.raise_for_status().json()["choices"][0]["message"]["content"]

    def blocking(models, x):
        with httpx.Client(verify=SSL, timeout=2) as client:
            return answer(client.post(**server._request("a", x)))

    async def asynchronous(models, x):
        async with httpx.AsyncClient(verify=SSL, timeout=2) as client:
            return answer(await client.post(**server._request("a", x)))

    with Scripted(script) as server:
        results = await search(blocking if kind == "sync" else asynchronous, 60, max_concurrent=8)
    assert set(dealt) == set(faults)
    assert (results.best.n, results.best.score, results.best.failures) == (60, 1, 0)
    assert results.best.cost_usd == pytest.approx(CALL_USD)
    assert results.spent_usd == pytest.approx(60 * CALL_USD)


@both
async def test_a_retry_waits_as_long_as_asked_and_that_is_neither_latency_nor_a_timeout(kind):
    refusals = [respond(429, retry_after_ms="627"), respond(503, retry_after="2")]
    with Scripted(lambda model, prompt, n: refusals[n] if n < 2 else None) as server:
        results = await search(asker(server, kind), timeout_s=2)
    first, second, third = server.times("a", "0")
    assert second - first >= 0.627
    assert third - second >= 2
    assert results.best.score == 1
    assert results.best.latency_s < 1.5


async def test_a_stalled_attempt_is_not_latency():
    async def agent(models, x):
        async with httpx.AsyncClient(verify=SSL, timeout=2) as client:
            return (await client.post(**server._request("a", x))).status_code

    with Scripted(lambda model, prompt, n: None if n else stall) as server:
        results = await search(agent, expected=200)
    assert (results.best.score, len(server.arrivals)) == (1, 2)
    assert results.best.latency_s < 1.5


@pytest.mark.parametrize("fault", [respond(500), drop])
async def test_a_call_that_keeps_failing_is_skipped_and_the_sdk_adds_no_retries(fault):
    def agent(models, x):
        try:
            return client.chat.completions.create(model="a", messages=[{"role": "user", "content": x}]).model
        except openai.OpenAIError:
            return "a guess"

    with Scripted(lambda model, prompt, n: fault if prompt == "1" else None) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY)
        results = await search(agent, 3, expected="a", max_retries=2)
    assert len(server.times("a", "1")) == 3
    assert (results.best.n, results.best.score) == (2, 1)


async def test_a_bad_request_is_the_agents_own_failure():
    with Scripted(lambda model, prompt, n: respond(400) if prompt == "1" else None) as server:
        results = await search(asker(server, "sync"), 2)
    assert len(server.arrivals) == 2
    assert (results.best.n, results.best.failures) == (2, 1)


@pytest.mark.parametrize(
    ("status", "error"),
    [(401, {"message": f"Wrong key {KEY}"}), (429, {"message": f"Pay up, {KEY}", "code": "insufficient_quota"})],
)
async def test_a_bad_key_or_an_empty_account_stops_the_search_with_its_cause(status, error, tmp_path):
    refuse = respond(status, {"error": error})
    with Scripted(lambda model, prompt, n: refuse if len(server.arrivals) >= 3 else None) as server:
        headers = {"authorization": f"Bearer {KEY}"}
        results = await search(lambda m, x: server.ask("a", x, headers), 50, max_concurrent=1, store=tmp_path / "s.db")
    assert (results.stop_reason, results.best.n, results.best.failures) == ("provider", 3, 0)
    assert len(server.arrivals) == 4
    assert error["message"].replace(KEY, "[redacted]") in results.stop_detail
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_a_model_that_refuses_every_call_stops_the_search():
    with Scripted(lambda model, prompt, n: respond(429)) as server:
        results = await search(asker(server, "async"), 10, max_retries=1)
    assert results.stop_reason == "provider"
    assert "Every call was refused" in results.stop_detail
    assert len(server.arrivals) < 30


async def test_an_error_inside_a_200_is_paid_for_but_is_not_the_combinations_cost():
    with Scripted(lambda model, prompt, n: None if n else respond(200, OVERLOADED | {"usage": USAGE})) as server:
        results = await search(asker(server, "async"))
    assert results.spent_usd == pytest.approx(2 * CALL_USD)
    assert results.best.cost_usd == pytest.approx(CALL_USD)


def streamer(server, kind, runs):
    def blocking(models, x):
        runs.append(x)
        with server.streaming(server._client, "a", x) as response:
            return "".join(map(content, response.iter_lines()))

    async def asynchronous(models, x):
        runs.append(x)
        async with httpx.AsyncClient(verify=SSL) as client, server.streaming(client, "a", x) as response:
            return "".join([content(line) async for line in response.aiter_lines()])

    return blocking if kind == "sync" else asynchronous


@both
@pytest.mark.parametrize(
    ("events", "runs_needed"),
    [
        ((OPENING, OVERLOADED), 1),
        ((OPENING, drop), 1),
        ((OPENING,), 1),
        ((text("one "), OVERLOADED), 2),
        ((text("one "), drop), 2),
    ],
)
async def test_a_stream_is_retried_unseen_before_its_first_content_and_rerun_after(kind, events, runs_needed):
    runs = []
    with Scripted(lambda model, prompt, n: None if n else stream(*events)) as server:
        results = await search(streamer(server, kind, runs), expected="one two")
    assert (len(runs), len(server.arrivals), results.best.score) == (runs_needed, 2, 1)


@both
async def test_a_stream_that_ends_cleanly_with_no_finish_reason_is_paid_for_once_and_scored(kind):
    runs = []
    with Scripted(lambda model, prompt, n: stream(text("one "), text("two"))) as server:
        results = await search(streamer(server, kind, runs), expected="one two")
    assert (len(runs), len(server.arrivals), results.best.score) == (1, 1, 1)


async def test_a_server_that_will_not_be_asked_for_usage_is_not_asked_again():
    async def strict(request):
        if "stream_options" in await request.json():
            return web.json_response({"error": {"message": "Unknown field stream_options"}}, status=400)
        return await stream(text("one two"), *ENDING[::2])(request)

    with Scripted(lambda model, prompt, n: strict) as server:
        results = await search(streamer(server, "sync", []), expected="one two")
    assert (results.best.score, results.best.cost_usd) == (1, None)
    assert any("no token counts" in warning for warning in results.warnings)


async def test_a_tools_own_requests_are_never_retried_cached_or_billed():
    def agent(models, x):
        body = server._request("tool", "same")["json"]
        return server._client.post(f"{server.url}/orders", json=body).status_code

    with Scripted(lambda model, prompt, n: None if n else respond(503)) as server:
        results = await search(agent, 3, expected=200, max_concurrent=1)
    assert len(server.arrivals) == 3
    assert results.best.score == pytest.approx(2 / 3)
    assert results.spent_usd == 0


@both
async def test_nothing_is_lost_to_a_limit_told_only_by_refusals_even_with_no_retries_allowed(kind):
    allowance, refusals = SlidingWindow(40), []

    def script(model, prompt, n):
        if allowance.wait_s(1, time.monotonic()):
            refusals.append(prompt)
            return respond(429)
        return allowance.take(1, time.monotonic())

    with Scripted(script) as server:
        results = await search(asker(server, kind), 160, max_concurrent=50, max_retries=0)
    assert (results.best.n, results.best.score, len(server.requests)) == (160, 1, 160)
    assert len(refusals) < 80  # a loaded machine may let the whole first wave out; the exact share is simulated
