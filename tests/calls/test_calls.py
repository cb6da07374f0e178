"""Caching, streaming, billing and waiting, through the real Engine."""

import asyncio
import gzip
import json
import pickle
import sqlite3
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import httpx
import pytest
from aiohttp import web

import rolecast
from rolecast.calls.meter import MeteredCall
from rolecast.calls.ports import Metered
from rolecast.calls.trial import current
from tests.calls.scripted import ENDING, USAGE, Scripted, asker, content, respond, search, stall, stream, text
from tests.loopback import CALL_USD, PRICES, SSL

both = pytest.mark.parametrize("kind", ["sync", "async"])
anything = {"eval_fn": lambda expected, actual: 1}


@both
async def test_combinations_that_share_a_planner_pay_for_one_plan_and_are_ranked_at_full_price(kind):
    def blocking(models, x):
        return server.ask(models["solver"], server.ask(models["planner"], x))

    async def asynchronous(models, x):
        return await server.aask(models["solver"], await server.aask(models["planner"], x))

    roles = {"planner": list("abcdef"), "solver": list("ghijkl")}
    with Scripted(delay_s=0.2) as server:
        results = await search(blocking if kind == "sync" else asynchronous, 1, roles, max_concurrent=36, **anything)
    assert len(server.requests) == len(set(server.requests)) == 6 + 36
    assert results.spent_usd == pytest.approx(42 * CALL_USD)
    assert [combo.cost_usd for combo in results.combos] == [pytest.approx(2 * CALL_USD)] * 36
    assert min(combo.latency_s for combo in results.combos) >= 0.4


async def test_a_prompt_sampled_five_times_gets_five_samples_and_replays_them_at_todays_prices(tmp_path):
    def agent(models, x):
        return " ".join(server.ask("a", x) for _ in range(5))

    with Scripted() as server:
        server.reply = lambda model, prompt: str(len(server.requests))
        await search(agent, store=tmp_path / "s.db")
        dearer = {"a": {"input_price": 2, "output_price": 4}}
        again = await search(agent, store=tmp_path / "s.db", expected="1 2 3 4 5", model_prices=dearer)
    assert (len(server.requests), again.best.score, again.spent_usd) == (5, 1, 0)
    assert again.best.cost_usd == pytest.approx(10 * CALL_USD)


async def test_with_the_cache_off_every_call_is_sent():
    with Scripted() as server:
        await search(lambda models, x: server.ask("a", "same"), 4, cache=False)
    assert len(server.requests) == 4


@pytest.mark.parametrize("how", ["gather", "pool"])
async def test_hits_made_side_by_side_take_as_long_as_they_first_did(how, tmp_path):
    async def gather(models, x):
        await asyncio.gather(*(server.aask("a", i) for i in range(6)))
        await server.aask("a", "last")

    def pool(models, x):
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda i: server.ask("a", i), range(6)))
        server.ask("a", "last")

    with Scripted(delay_s=0.5) as server:
        for _ in range(2):
            results = await search(gather if how == "gather" else pool, store=tmp_path / "s.db", fresh=True, **anything)
            assert 1.0 <= results.best.latency_s < 2.9  # one after another, they would take 3.5
    assert len(server.requests) == 7


async def test_when_a_leader_fails_one_of_its_followers_pays():
    with Scripted(lambda model, prompt, n: None if n else respond(400), delay_s=0.1) as server:
        results = await search(lambda models, x: server.ask("a", "same"), 6, expected="a:same")
    assert (len(server.arrivals), results.best.n, results.best.failures) == (2, 6, 1)


@both
async def test_a_stream_reaches_the_agent_as_it_comes_and_is_cached(kind):
    seen = threading.Event()

    async def until_seen(request):
        assert await asyncio.to_thread(seen.wait, 20)

    def note(line):
        if content(line):
            seen.set()
        return content(line)

    def blocking(models, x):
        with server.streaming(server._client, "a", "same") as response:
            return "".join(map(note, response.iter_lines()))

    async def asynchronous(models, x):
        async with httpx.AsyncClient(verify=SSL) as client, server.streaming(client, "a", "same") as response:
            return "".join([note(line) async for line in response.aiter_lines()])

    with Scripted(lambda model, prompt, n: stream(text("one "), until_seen, text("two"), *ENDING)) as server:
        results = await search(blocking if kind == "sync" else asynchronous, 3, expected="one two")
    assert (len(server.arrivals), results.best.score) == (1, 1)
    assert results.best.cost_usd == results.spent_usd == pytest.approx(CALL_USD)


@pytest.mark.parametrize("closed", [True, False])
async def test_an_abandoned_stream_is_billed_for_what_is_known_and_frees_its_place(closed):
    kept = []

    def agent(models, x):
        kept.append(opened := server.streaming(server._client, "a", "same"))
        kept.append(lines := opened.__enter__().iter_lines())
        first = content(next(lines))
        if closed:
            opened.__exit__(None, None, None)
        return first

    with Scripted(lambda model, prompt, n: stream(text("one") | {"usage": USAGE}, stall)) as server:
        results = await search(agent, 3, expected="one", limits={"a": rolecast.Limit(concurrent=1)})
    assert (len(server.arrivals), results.best.score) == (3, 1)
    assert results.spent_usd == pytest.approx(3 * CALL_USD)
    assert results.best.cost_usd == pytest.approx(CALL_USD)
    assert any("cut short" in warning for warning in results.warnings)


async def test_a_compressed_reply_is_the_same_live_and_cached():
    reply = {"choices": [{"message": {"content": "é" * 999}}], "usage": USAGE}

    async def compressed(request):
        headers = {"content-encoding": "gzip", "content-type": "application/json", "x-request-id": "7"}
        return web.Response(body=gzip.compress(json.dumps(reply).encode()), headers=headers)

    def agent(models, x):
        response = server._client.post(**server._request("a", "same"))
        return [response.json(), response.headers["x-request-id"], response.elapsed.total_seconds() > 0]

    with Scripted(lambda model, prompt, n: compressed) as server:
        results = await search(agent, 2, expected=[reply, "7", True])
    assert (len(server.arrivals), results.best.score) == (1, 1)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_reply_is_on_disk_before_the_agent_sees_its_end(streamed, tmp_path):
    def stored():
        with sqlite3.connect(tmp_path / "s.db") as database:
            return database.execute("select count(*) from responses").fetchone()[0]

    def agent(models, x):
        before = stored()
        if not streamed:
            server.ask("a", x)
            return stored() - before
        with server.streaming(server._client, "a", x) as response:
            return next(stored() - before for line in response.iter_lines() if "[DONE]" in line)

    with Scripted() as server:
        results = await search(agent, 10, expected=1, max_concurrent=1, store=tmp_path / "s.db")
    assert results.best.score == 1


async def test_an_unpriced_model_has_an_unknown_cost_and_under_a_budget_is_never_called():
    with Scripted() as server:
        capped = await search(asker(server, "async"), 3, ["mystery"], budget_usd=1)
        assert (capped.stop_reason, server.arrivals) == ("unpriced", [])
        free = await search(asker(server, "async"), 3, ["mystery"])
    assert free.best.cost_usd is None
    assert "model_prices" in capped.stop_detail
    assert any("model_prices" in warning for warning in free.warnings)


@pytest.mark.parametrize(("real", "calls", "reason"), [("a", 5, "complete"), ("mystery", 1, "unpriced")])
async def test_an_azure_deployment_is_priced_by_its_first_reply(real, calls, reason):
    def agent(models, x):
        url = f"{server.url}/openai/deployments/prod/chat/completions?api-version=1"
        return server._client.post(url, json=server._request("prod", x)["json"]).raise_for_status().status_code

    reply = {"model": real, "choices": [{"message": {"content": ""}}], "usage": USAGE}
    with Scripted(lambda model, prompt, n: respond(200, reply)) as server:
        results = await search(agent, 5, budget_usd=1)
    assert (len(server.arrivals), results.stop_reason) == (calls, reason)


async def test_a_budget_holds_against_an_agent_that_fans_out_and_swallows_refusals():
    async def agent(models, x):
        return await asyncio.gather(*(server.aask("a", (x, i)) for i in range(30)), return_exceptions=True)

    with Scripted(delay_s=0.02) as server:
        results = await search(agent, 10, budget_usd=0.06, **anything)
    assert len(server.requests) * CALL_USD == pytest.approx(results.spent_usd)
    assert results.spent_usd <= 0.06
    assert (results.stop_reason, results.best.n) == ("budget", 1)


async def test_a_charge_is_a_cost_inside_a_search_and_nothing_outside():
    rolecast.charge(5)
    results = await search(lambda models, x: rolecast.charge(0.25), 2, **anything)
    assert (results.best.cost_usd, results.spent_usd) == (0.25, 0.5)
    for wrong in (-1, float("nan"), "1", True):
        with pytest.raises(rolecast.ConfigError, match="charge"):
            rolecast.charge(wrong)


@pytest.mark.parametrize("through_thread", [False, True])
@pytest.mark.parametrize(
    ("prompt", "how"),
    [("same", {}), ("other", {"limits": {"a": rolecast.Limit(concurrent=1)}}), ("other", {"budget_usd": 1})],
    ids=["cache", "concurrent", "budget"],
)
async def test_blocking_the_loop_on_a_call_does_not_deadlock_with_a_call_on_that_loop(prompt, how, through_thread):
    async def agent(models, x):
        if x == "0":
            return await server.aask("a", "same")
        while not server.arrivals:
            await asyncio.sleep(0.005)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(server.ask, "a", prompt).result(30) if through_thread else server.ask("a", prompt)

    async def both_in_one(models, x):  # under a budget, the first evaluation runs alone
        await asyncio.gather(agent(models, "0"), agent(models, "1"))

    async def held(request):
        while len(server.arrivals) < 2:
            await asyncio.sleep(0.005)
        return await respond(200, {"choices": [{"message": {"content": ""}}], "usage": USAGE})(request)

    with Scripted(lambda model, prompt, n: held) as server:
        results = await (search(both_in_one, **how, **anything) if how else search(agent, 2, **anything))
    assert (results.best.failures, len(server.arrivals)) == (0, 2)


@pytest.mark.parametrize("how", [{"limits": {"a": rolecast.Limit(concurrent=1)}}, {"budget_usd": 1}])
async def test_a_call_made_while_reading_a_stream_does_not_wait_for_that_stream(how):
    async def agent(models, x):
        async with httpx.AsyncClient(verify=SSL) as client, server.streaming(client, "a", x) as response:
            return [await server.aask("a", "?") async for line in response.aiter_lines() if content(line) == "one "]

    with Scripted() as server:
        results = await search(agent, expected=["a:?"], **how)
    assert results.best.score == 1
    assert results.spent_usd == pytest.approx(2 * CALL_USD)


@both
async def test_a_declared_limit_on_calls_in_flight_holds_and_waiting_is_not_latency(kind):
    with Scripted(delay_s=0.1) as server:
        results = await search(asker(server, kind), 40, max_concurrent=40, limits={"a": rolecast.Limit(concurrent=2)})
    assert (server.peak, results.best.n) == (2, 40)
    assert results.best.latency_s < 0.7  # the mean wait is a second


@both
async def test_stopping_the_meter_frees_waiting_calls_and_bills_those_sent(kind):
    meters = []

    def note(agent):
        async def asynchronous(models, x):
            meters.append(current.get().meter)
            return await (agent(models, x) if kind == "async" else asyncio.to_thread(agent, models, x))

        return asynchronous

    with Scripted(delay_s=0.3) as server:
        limits = {"a": rolecast.Limit(rpm=0.1)}
        running = asyncio.create_task(search(note(asker(server, kind)), 3, limits=limits))
        while not (server.arrivals and meters[0].throttled() == {"a": 2}):
            await asyncio.sleep(0.01)
        meters[0].stop()
        results = await running
    assert (results.best.n, len(server.arrivals), meters[0].throttled()) == (1, 1, {})
    assert results.spent_usd == pytest.approx(CALL_USD)


async def test_a_timed_out_thread_is_billed_for_its_call_in_flight_and_refused_the_next():
    later, done = [], threading.Event()

    async def slow(request):
        while not trials[0].closed:
            await asyncio.sleep(0.01)
        return await respond(200, {"choices": [{"message": {"content": ""}}], "usage": USAGE})(request)

    def agent(models, x):
        trials.append(current.get())
        server.ask("a", "slow")
        later.append(server._client.post(**server._request("a", "late")).status_code)
        done.set()

    trials = []
    with Scripted(lambda model, prompt, n: slow) as server:
        problem = rolecast.Problem(agent, {"m": ["a"]}, [(0, 0)], lambda expected, actual: 1, version="1")
        async with rolecast.Engine(model_prices=PRICES) as engine:
            async with engine.search(problem, method="brute_force", timeout_s=1) as running:
                await running.results()
            assert await asyncio.to_thread(done.wait, 20)
    assert (later, len(server.arrivals)) == ([400], 1)
    assert trials[0].meter.budget.spent_usd == pytest.approx(CALL_USD)


async def test_all_that_a_call_asks_and_is_answered_can_cross_to_another_process(monkeypatch):
    asked, answers = set(), []

    def through_pickle(method):
        def call(self, *arguments):
            asked.add(method.__name__)
            answers.append(answer := method(self, *pickle.loads(pickle.dumps(arguments))))
            return answer

        return call

    for name in (name for name in vars(Metered) if not name.startswith("_")):
        monkeypatch.setattr(MeteredCall, name, through_pickle(getattr(MeteredCall, name)))
    with Scripted(lambda model, prompt, n: None if n else respond(429, retry_after_ms="1")) as server:
        results = await search(lambda models, x: server.ask("a", "same"), 2, expected="a:same")
    assert results.best.score == 1
    assert asked >= {"start", "woken", "heard", "failed", "release", "bill"}
    values = [answer.result(0) if isinstance(answer, Future) and answer.done() else answer for answer in answers]
    assert all(pickle.loads(pickle.dumps(value)) == value for value in values if not isinstance(value, Future))
