"""One suite for every runner: each test runs in this process, and on a Ray cluster of two nodes."""

import asyncio
import operator
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

import rolecast
from tests import clusters
from tests.accounts import Billing, error
from tests.calls import caching
from tests.clusters import aask, alive, ask, mark, marks, wait_for
from tests.loopback import CALL_USD, PRICES, ChatServer
from tests.searching import by_label, numbers, until
from tests.traffic import HALFWAY_USD, route, texts, traffic

pytestmark = pytest.mark.xdist_group("ray")
FEW = 3  # programs at once: more would starve the tests that run beside them
PROGRAM = (
    "import json, os, sys, urllib.request as u\n"
    "body = json.dumps({'model': sys.argv[1], 'messages': [{'role': 'user', 'content': sys.argv[2]}]}).encode()\n"
    "headers = {'authorization': 'Bearer ' + os.environ['OPENAI_API_KEY'], 'content-type': 'application/json'}\n"
    "reply = u.urlopen(u.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body, headers))\n"
    "print(json.load(reply)['choices'][0]['message']['content'])"
)


@pytest.fixture(scope="module", params=["local", "ray"])
def runner(request):
    if request.param == "local":
        yield None
    elif not clusters.HAS_RAY:
        pytest.skip(clusters.NO_RAY)
    else:
        with clusters.two_nodes():
            yield rolecast.RayRunner()


@pytest.fixture
def start(runner):
    @asynccontextmanager
    async def start(agent, models="a", count=4, eval_fn=operator.eq, engine=None, **options):
        problem = rolecast.Problem(agent, {"solver": list(models)}, numbers(count), eval_fn)
        async with (
            rolecast.Engine(model_prices=PRICES, runner=runner, **engine or {}) as opened,
            opened.search(problem, "brute_force", **options) as running,
        ):
            yield running

    return start


@pytest.fixture
def search(start):
    async def search(*args, **options):
        async with start(*args, **options) as running:
            return await running.results()

    return search


class Watched(ChatServer):
    """Notes when each request came, and the most at once. Those whose prompt is in `held` wait for `release`."""

    def __init__(self, delay_s=0.0, held=()):
        super().__init__(delay_s)
        self.times, self.held, self.open, self.most, self.release = [], held, 0, 0, False

    async def handle(self, request):
        self.times.append(time.monotonic())
        self.open += 1
        self.most = max(self.most, self.open)
        try:
            while (await request.json())["messages"][-1]["content"] in self.held and not self.release:
                await asyncio.sleep(0.01)
            return await super().handle(request)
        finally:
            self.open -= 1


async def test_calls_judges_and_charges_are_billed_exactly_and_replayed_from_the_cache(search, chat, tmp_path):
    url = chat.url

    def agent(models, given):
        rolecast.charge(0.01)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(ask, url, models["solver"], f"plan {given}").result()
        return ask(url, models["solver"], given)

    async def judge(expected, actual):
        return await aask(url, "c", actual) == f"c:a:{expected}"

    engine = {"store": tmp_path / "runs.db"}
    first = await search(agent, "ab", 10, judge, engine)
    assert {label: combo.score for label, combo in by_label(first).items()} == {"a": 1, "b": 0}
    assert [combo.cost_usd for combo in first.combos] == pytest.approx([0.01 + 2 * CALL_USD] * 2)
    assert len(chat.requests) == 60
    assert first.spent_usd == pytest.approx(60 * CALL_USD + 20 * 0.01)
    assert first.warnings == ()

    again = await search(agent, "ab", 10, judge, engine, fresh=True)
    assert len(chat.requests) == 60
    assert again.spent_usd == pytest.approx(20 * 0.01)
    assert again.best.cost_usd == pytest.approx(first.best.cost_usd)


async def test_latency_is_measured_and_earns_a_worse_combination_its_place_on_the_frontier(search):
    async def agent(models, given):
        rolecast.charge(0.01)
        until = time.perf_counter() + (0 if models["solver"] == "b" else 1.5)
        while (left_s := until - time.perf_counter()) > 0:  # uvloop, which Ray uses, can wake a millisecond early
            await asyncio.sleep(left_s)
        return given if given < {"a": 4, "b": 2}[models["solver"]] else None

    results = await search(agent, "ab")
    assert by_label(results)["a"].latency_s >= 1.5
    assert [combo.models["solver"] for combo in results.pareto] == ["a", "b"]


async def test_a_class_agent_may_block_its_loop_and_identical_calls_are_sent_once(search):
    with ChatServer(delay_s=0.1) as chat:
        url = chat.url

        class Agent:
            def __init__(self, models):
                self.model = models["solver"]

            async def run(self, given):
                return given if ask(url, self.model, "the same") == "a:the same" else None

        results = await search(Agent, count=12)
    assert (results.best.score, results.best.n) == (1, 12)
    assert len(chat.requests) == 1
    assert results.spent_usd == results.best.cost_usd == pytest.approx(CALL_USD)


async def test_whatever_the_agent_raises_is_its_failure(search):
    async def agent(models, given):
        if given == 1:
            raise LookupError("no such thing")
        if given == 2:
            asyncio.current_task().cancel()
            await asyncio.sleep(60)
        if given == 3:
            sys.exit(3)
        return given

    results = await search(agent, count=6)
    assert (results.best.n, results.best.failures, results.best.score) == (6, 3, 0.5)
    errors = {failure.datapoint: failure for failure in results.errors}
    assert errors[1].error == "LookupError: no such thing"
    assert 'raise LookupError("no such thing")' in errors[1].traceback
    assert "CancelledError" in errors[2].error
    assert errors[3].error == "SystemExit: 3"


async def test_an_output_that_was_not_graded_is_graded_on_resume_without_running_the_agent(search, tmp_path):
    def agent(models, given):
        with open(tmp_path / "runs", "a") as file:
            file.write("x")
        return {"answer": given}

    def grade(expected, actual):
        if expected == 2 and not (tmp_path / "mended").exists():
            raise ValueError("the grader is down")
        return actual["answer"] == expected

    engine = {"store": tmp_path / "runs.db"}
    first = await search(agent, eval_fn=grade, engine=engine)
    assert (first.evaluations, first.skipped, first.errors[0].source) == (3, 1, "eval_fn")
    (tmp_path / "mended").touch()
    second = await search(agent, eval_fn=grade, engine=engine)
    assert (second.evaluations, second.reused, second.best.score) == (4, 3, 1)
    assert (tmp_path / "runs").read_text() == "xxxx"


async def test_a_timeout_fails_the_evaluation_and_its_call_in_flight_has_no_known_cost(search):
    with Watched(held=["1"]) as chat:
        url = chat.url

        async def agent(models, given):
            if given == 1:
                await aask(url, "a", given)
            return given

        results = await search(agent, timeout_s=5)
    assert (results.best.n, results.best.failures) == (4, 1)
    assert results.errors[0].error.startswith("TimeoutError")
    assert {row.datapoint: row.cost_usd for row in results._evidence.rows()}[1] is None
    assert any("1 call(s) with no known cost" in warning for warning in results.warnings)


async def test_the_budget_is_one_for_all_evaluations(search):
    with ChatServer(delay_s=0.1) as chat:
        url = chat.url
        results = await search(lambda models, given: ask(url, "a", given), count=500, budget_usd=80 * CALL_USD)
    assert results.stop_reason == "budget"
    assert 70 <= len(chat.requests) <= 80
    assert results.spent_usd == pytest.approx(len(chat.requests) * CALL_USD)
    assert results.best.failures == 0


async def test_rate_limits_are_one_for_all_evaluations(search, runner, tmp_path):
    """Each worker holds its evaluations back until all have some, so a limit per worker would be seen."""
    processes = 2 if runner else 1

    def agent(models, given):
        mark(tmp_path, "here")
        while len(marks(tmp_path)) < processes:
            time.sleep(0.02)
        ask(paced_url, "a", given)
        ask(narrow_url, "b", given)
        return given

    with Watched() as paced, Watched(delay_s=0.2) as narrow:
        paced_url, narrow_url = paced.url, narrow.url
        limits = {"a": rolecast.Limit(rpm=900), "b": rolecast.Limit(concurrent=2)}
        results = await search(agent, count=40, engine={"limits": limits})
    assert (results.best.n, results.best.score) == (40, 1)
    assert paced.times[-1] - paced.times[0] > 0.75 * 39 / 15
    assert narrow.most == 2


async def test_a_provider_that_refuses_the_key_stops_the_search_and_scores_nothing(search):
    class Refusing(ChatServer):
        async def handle(self, request):
            return web.json_response({"error": {"message": "Incorrect API key provided"}}, status=401)

    with Refusing() as chat:
        url = chat.url
        results = await search(lambda models, given: ask(url, "a", given), count=200)
    assert (results.stop_reason, results.evaluations, results.spent_usd) == ("provider", 0, 0)
    assert "Incorrect API key" in results.stop_detail


async def test_hundreds_of_evaluations_wait_for_the_provider_at_once(start):
    with Watched(held=[str(i) for i in range(200)]) as chat:
        url = chat.url
        async with start(lambda m, given: ask(url, "a", given), count=200, engine={"max_concurrent": 200}) as running:
            try:
                await until(lambda: chat.open == 200)
            finally:
                chat.release = True
            results = await running.results()
    assert (results.best.n, results.best.failures) == (200, 0)
    assert results.spent_usd == pytest.approx(200 * CALL_USD)


async def test_stopping_lets_what_is_in_flight_finish(start, tmp_path):
    def agent(models, given):
        mark(tmp_path, given)
        wait_for(tmp_path / "go")
        return given

    async with start(agent, count=100, engine={"max_concurrent": 4}) as running:
        await until(lambda: len(marks(tmp_path)) == 4)
        running.stop()
        await asyncio.sleep(0.1)
        (tmp_path / "go").touch()
        results = await running.results()
    assert (results.stop_reason, results.evaluations, results.best.score) == ("stopped", 4, 1)
    assert len(marks(tmp_path)) == 4


async def test_cancelling_reaches_the_agent_scores_nothing_and_keeps_what_was_paid_for(start, search, chat, tmp_path):
    url = chat.url

    async def agent(models, given):
        await aask(url, "a", given)
        if not (tmp_path / "go").exists():
            mark(tmp_path, f"in{given}")
            try:
                await asyncio.sleep(200)
            finally:
                mark(tmp_path, f"out{given}")
        return given

    engine = {"store": tmp_path / "runs.db"}
    with pytest.raises(ZeroDivisionError):
        async with start(agent, engine=engine):
            await until(lambda: len(marks(tmp_path, "in*")) == 4)
            raise ZeroDivisionError
    assert len(marks(tmp_path, "out*")) == 4
    await until(lambda: not any(map(alive, set(marks(tmp_path, "in*")) - {os.getpid()})))

    (tmp_path / "go").touch()
    results = await search(agent, engine=engine)
    assert (results.reused, results.best.score, results.best.n) == (0, 1, 4)
    assert len(chat.requests) == 4
    assert results.spent_usd == pytest.approx(4 * CALL_USD)


async def test_no_secret_reaches_the_store_or_the_results(search, chat, tmp_path, monkeypatch):
    url, from_driver, on_request = chat.url, "driver-0123456789", "request-0123456789"
    monkeypatch.setenv("TOOL_API_KEY", from_driver)

    def agent(models, given):
        ask(url, "a", given, {"x-api-key": on_request})
        if given:
            raise ValueError(f"{from_driver} and {on_request}")
        return from_driver

    results = await search(agent, engine={"store": tmp_path / "runs.db"})
    assert results.errors[0].error == "ValueError: [redacted] and [redacted]"
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*") if path.is_file())
    assert b"ValueError" in stored
    assert b"0123456789" not in stored


async def test_a_command_is_metered_through_its_gateway(search, chat):
    argv = [sys.executable, "-S", "-c", PROGRAM, "{models[solver]}", "{input}"]
    command = rolecast.Command(argv, upstreams={"openai": f"{chat.url}/v1"})
    results = await search(command, "ab", 3, lambda expected, actual: actual == f"a:{expected}")
    assert {label: combo.score for label, combo in by_label(results).items()} == {"a": 1, "b": 0}
    assert results.errors == ()
    assert results.spent_usd == pytest.approx(6 * CALL_USD)


async def test_discovered_roles_are_rewritten_wherever_the_agent_runs(runner, chat):
    url = chat.url

    async def plan(question):
        return await asyncio.create_task(aask(url, "a", question))

    async def agent(question):
        return await aask(url, "a", f"Solve it by this plan: {await plan(question)}")

    async with rolecast.Engine(model_prices=PRICES, runner=runner) as engine:
        roles = await engine.discover(agent, ["first", "second"])
        rows = [("third", "c:Solve it by this plan: b:third")]
        problem = rolecast.Problem(agent, dict.fromkeys(roles, ("b", "c")), rows, operator.eq, roles=roles)
        async with engine.search(problem, "brute_force") as running:
            results = await running.results()
    assert roles["plan"].caller == "plan"
    assert (results.best.models, results.best.observed) == ({"plan": "b", "solve": "c"}, 1)


@pytest.mark.parametrize(
    ("each_store", "kind"),
    [("sqlite", "function"), ("postgres", "function"), ("sqlite", "command")],
    indirect=["each_store"],
)
async def test_an_unchanged_agent_with_no_labels_ends_in_a_proof(runner, chat, each_store, kind):
    url = chat.url
    chat.reply = lambda model, prompt: "unsure" if model == "c" else f"label {int(prompt) % 3}"
    command = rolecast.Command([sys.executable, "-S", "-c", PROGRAM, "a", "{input}"], upstreams={"openai": f"{url}/v1"})
    agent = command if kind == "command" else lambda given: ask(url, "a", given)
    prices = {name: {"input_price": usd, "output_price": usd} for name, usd in {"a": 10, "b": 2, "c": 1}.items()}
    inputs = [str(number) for number in range(100)]
    async with rolecast.Engine(each_store, model_prices=prices, runner=runner, max_concurrent=FEW) as engine:
        ((name, role),) = (await engine.discover(agent, inputs[:2])).items()
        problem = rolecast.Problem(agent, {name: ["b", "c"]}, inputs=inputs, eval_fn=operator.eq, roles={name: role})
        async with engine.search(problem, goal="match:0.25") as running:
            results = await running.results()
        assert (await engine.load(results.search_id)).decision == results.decision
    assert (results.decision.status, results.best.models) == ("proven", {name: "b"})
    assert results.decision.saving == pytest.approx(0.8)


async def test_a_command_whose_output_ignores_its_model_proves_nothing(runner, chat):
    chat.reply = lambda model, prompt: "bananas" if model == "b" else f"A full answer, with the reference R{prompt}"
    program = PROGRAM.rpartition("\n")[0] + "\nreply.read()\nprint('Ticket', sys.argv[2], 'was handled')"
    agent = rolecast.Command(
        [sys.executable, "-S", "-c", program, "a", "{input}"], upstreams={"openai": f"{chat.url}/v1"}
    )
    prices = {name: {"input_price": usd, "output_price": usd} for name, usd in {"a": 10, "b": 2}.items()}
    inputs, roles = [str(number) for number in range(100)], {"answer": rolecast.Role("a")}
    problem = rolecast.Problem(agent, {"answer": ["b"]}, inputs=inputs, eval_fn=operator.eq, roles=roles)
    async with (
        rolecast.Engine(model_prices=prices, runner=runner, max_concurrent=FEW) as engine,
        engine.search(problem, goal="match:0.25") as running,
    ):
        (unmet,) = (await running.results()).decision.unmet
    assert "does not depend on what the model says" in unmet.remedy


async def test_a_router_is_learned_wherever_the_agent_runs(runner, each_store):
    pytest.importorskip("sklearn")
    engine = {"store": each_store, "runner": runner}
    router = await route(traffic(texts(100)), engine, max_cost_usd=HALFWAY_USD)
    chosen = [router.choose(text)["solver"] for text in ("hello friend, a recipe", "a proof of this prime theorem")]
    assert (router.kind, chosen) == ("routed", ["small", "large"])


async def test_repeats_and_tenants_share_no_reply_and_each_run_has_its_trace(search, chat, tmp_path):
    url = chat.url
    for tenant, calls in (("acme", 6), ("globex", 12), ("acme", 12)):
        options = {"engine": {"store": tmp_path / "s.db"}, "tenant": tenant, "repeats": 3, "fresh": True}
        results = await search(lambda models, given: ask(url, "a", given), count=2, **options)
        prompts = [trace.calls[0].request["messages"][0]["content"] for trace in results.traces({"solver": "a"})]
        assert (len(chat.requests), prompts) == (calls, list("000111"))


async def test_candidates_that_cannot_work_are_dropped_and_the_rest_go_on(search):
    faults = {"b": (404, "No such model"), "c": (400, "Unsupported parameter"), "d": (500, "Out of order")}
    with Billing() as server:
        server.fault = lambda model, key, prompt: error(*faults[model]) if model in faults else None
        url = server.url

        async def agent(models, given):
            await aask(url, models["solver"], given)
            return given

        results = await search(agent, "abcd", 40, engine={"max_concurrent": 4, "max_retries": 1}, budget_usd=5)
    assert {label: (combo.n, combo.score) for label, combo in by_label(results).items()} == {"a": (40, 1)}
    assert server.arrivals["b"] <= 8
    for model, (_, words) in faults.items():
        assert any(f"solver={model}" in warning and words in warning for warning in results.warnings)


async def test_hits_in_the_providers_cache_that_the_search_caused_are_priced_as_misses(runner):
    rules, documents = caching.words("rules", 2048), [caching.words(row, 4000) for row in range(6)]

    def agent(models, given):
        return ask(url, "a", rules + given)

    problem = rolecast.Problem(agent, {"solver": ["a"]}, [(text, "ok") for text in documents], operator.eq, version="1")
    with caching.CachingServer() as server:
        url = server.url
        async with rolecast.Engine(model_prices=caching.PRICES, runner=runner, max_concurrent=1) as engine:
            for fresh in (False, True):  # the second search is answered from the store
                async with engine.search(problem, "brute_force", repeats=2, fresh=fresh) as running:
                    results = await running.results()
                assert results.best.cost_usd == pytest.approx((6068 + 5 * 4225) / 6e6, rel=0.01)
                assert results.spent_usd == pytest.approx(0 if fresh else server.billed_usd)
