"""A provider's fault is never a score, and costs the other candidates nothing."""

import asyncio
import time

import aiohttp
import pytest
from aiohttp import web

import rolecast
from rolecast.calls import retry
from rolecast.engine.results import load_results
from rolecast.events import Warned
from tests.accounts import Billing, error
from tests.loopback import PRICES, Server

SLOTS = 6
REFUSALS = [
    (404, "The model `c` does not exist", "model_not_found"),
    (401, "Incorrect API key provided", "invalid_api_key"),
    (403, "Key limit exceeded", None),
    (429, "You exceeded your current quota", "insufficient_quota"),
    (400, "You have reached your specified API usage limits", None),
]


@pytest.fixture
def server():
    with Billing(0.005) as server:
        yield server


@pytest.fixture
async def ask(server):
    async with server.client() as ask:
        yield ask


def posed(agent, models="abc", rows=30, grade=lambda expected, actual: 1.0):
    roles = models if isinstance(models, dict) else {"solver": list(models)}
    return rolecast.Problem(agent, roles, [(i, "") for i in range(rows)], grade, version="1")


def solver(ask):
    async def agent(models, given):
        return await ask(models["solver"], given)

    return agent


async def run(problem, method="brute_force", *, budget_usd=None, retry_failures=False, **engine):
    settings = {"model_prices": PRICES, "max_concurrent": SLOTS} | engine
    async with (
        rolecast.Engine(**settings) as engine,
        engine.search(problem, method, budget_usd=budget_usd, retry_failures=retry_failures) as search,
    ):
        return await search.results()


def counts(results):
    return {"".join(combo.models.values()): (combo.n, combo.failures) for combo in results.combos}


def refusing(name, *words):
    return lambda model, key, prompt: error(*words) if model == name else None


@pytest.mark.parametrize("words", REFUSALS)
async def test_a_refused_candidate_is_dropped_and_named_and_a_rerun_evaluates_it(server, ask, tmp_path, words):
    server.fault = refusing("c", *words)
    results = await run(posed(solver(ask)), store=tmp_path / "s.db")
    assert (results.stop_reason, counts(results)) == ("complete", {"a": (30, 0), "b": (30, 0)})
    assert server.arrivals["c"] <= 2 * SLOTS
    assert any("solver=c" in warning and words[1] in warning for warning in results.warnings)
    assert [failure.source for failure in results.errors] == ["provider"]
    assert load_results(tmp_path / "s.db").to_dict() == results.to_dict()
    server.fault = refusing(None)
    again = await run(posed(solver(ask)), store=tmp_path / "s.db")
    assert (counts(again)["c"], server.arrivals["a"]) == ((30, 0), 30)


@pytest.mark.parametrize("method", ["auto", "matrix_ucb", "arm_elimination", "hill_climbing", "random"])
@pytest.mark.parametrize("words", [REFUSALS[0], (400, "Unsupported parameter: 'temperature'")])
async def test_every_method_goes_on_without_the_candidate(server, ask, method, words):
    async def agent(models, given):
        return await ask(models["solver"], await ask(models["planner"], given))

    server.fault = refusing("c", *words)
    results = await run(posed(agent, {"planner": list("ab"), "solver": list("cde")}, 12), method)
    assert results.stop_reason not in ("provider", "failing")
    assert results.best is not None
    assert not any(combo.failures or combo.models["solver"] == "c" for combo in results.combos)


async def test_the_search_stops_when_no_candidate_of_a_role_is_left(server, ask):
    server.fault = lambda model, key, prompt: error(*REFUSALS[0])
    results = await run(posed(solver(ask), rows=500))
    assert (results.stop_reason, results.combos) == ("provider", ())
    assert "does not exist" in results.stop_detail
    assert server.arrivals.total() <= 2 * SLOTS


async def test_one_account_out_of_quota_leaves_the_same_model_on_another(server, ask):
    async def agent(models, given):
        return await ask("a", f"{models['solver']} {given}", key=models["solver"])

    server.fault = lambda model, key, prompt: error(*REFUSALS[3]) if key == "empty" else None
    assert counts(await run(posed(agent, ["empty", "full"]))) == {"full": (30, 0)}


async def test_a_judge_that_is_refused_stops_the_search(server, ask):
    async def judge(expected, actual):
        return bool(await ask("j", actual))

    server.fault = refusing("j", *REFUSALS[1])
    results = await run(posed(solver(ask), rows=200, grade=judge))
    assert results.stop_reason == "provider"
    assert server.arrivals.total() <= 3 * SLOTS


@pytest.mark.parametrize("slots", [1, SLOTS, 50])
@pytest.mark.parametrize("swallowed", [False, True])
async def test_a_parameter_rejected_on_every_input_is_no_score(server, ask, slots, swallowed):
    async def agent(models, given):
        try:
            return await ask(models["solver"], given)
        except aiohttp.ClientResponseError:
            if not swallowed:
                raise

    server.fault = refusing("c", 400, "Unsupported parameter: 'temperature'")
    results = await run(posed(agent, rows=60), max_concurrent=slots)
    assert counts(results) == {"a": (60, 0), "b": (60, 0)}
    assert server.arrivals["c"] <= 6 + slots
    assert any("solver=c" in warning and "temperature" in warning for warning in results.warnings)


@pytest.mark.parametrize("slots", [1, 50])
@pytest.mark.parametrize("message", ["Something is wrong with it", "The prompt is too long"])
async def test_a_rejection_of_some_inputs_is_the_combinations_failure(server, ask, slots, message, tmp_path):
    server.delay_s = 0.3 if slots > 1 else 0  # every rejection is back before the first reply
    server.fault = lambda model, key, prompt: error(400, message) if int(prompt) % 3 == 0 else None
    for retry_failures in (False, True):
        engine = {"max_concurrent": slots, "store": tmp_path / "s.db"}
        results = await run(posed(solver(ask), "a"), retry_failures=retry_failures, **engine)
        assert counts(results) == {"a": (30, 10)}


async def test_a_request_that_another_role_spoils_is_not_held_against_the_model(server, ask):
    async def agent(models, given):
        return await ask(models["solver"], await ask(models["planner"], given))

    server.fault = lambda model, key, prompt: error(400, "Empty message") if prompt.startswith("b:") else None
    results = await run(posed(agent, {"planner": list("ab"), "solver": ["c"]}, 10))
    assert counts(results) == {"ac": (10, 0), "bc": (10, 10)}


async def test_an_agent_that_mends_a_rejected_request_is_scored(server, ask):
    async def agent(models, given):
        try:
            return await ask("a", "fancy")
        except aiohttp.ClientResponseError:
            return await ask("a", given)

    server.fault = lambda model, key, prompt: error(400) if prompt == "fancy" else None
    assert counts(await run(posed(agent, "a"))) == {"a": (30, 0)}


@pytest.mark.parametrize("budget_usd", [None, 5])
async def test_an_outage_holds_no_slots_is_reported_and_does_not_delay_a_stop(server, ask, budget_usd):
    server.fault = refusing("c", 500, "Out of order")
    async with (
        rolecast.Engine(model_prices=PRICES, max_concurrent=SLOTS) as engine,
        engine.search(posed(solver(ask), rows=100), "brute_force", budget_usd=budget_usd) as search,
        asyncio.timeout(20),  # one call's retries alone take longer
    ):
        async for event in search:
            if isinstance(event, Warned) and "Out of order" in event.message:
                break
        while len(server.served) < 200:
            await asyncio.sleep(0.05)
        await search.stop()
        results = await search.results()
    assert counts(results) == {"a": (100, 0), "b": (100, 0)}


async def test_a_method_that_waits_for_a_round_is_not_held_up_by_an_outage(server, ask):
    server.fault = refusing("c", 500, "Out of order")
    async with asyncio.timeout(20):
        results = await run(posed(solver(ask), rows=60), "arm_elimination")
    assert counts(results) == {"a": (60, 0), "b": (60, 0)}


async def test_a_model_that_never_recovers_is_dropped(server, ask, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_BACKOFF_S", 0.01)
    server.fault = refusing("c", 500, "Out of order")
    results = await run(posed(solver(ask), rows=200), max_retries=3)
    assert (results.stop_reason, counts(results)) == ("complete", {"a": (200, 0), "b": (200, 0)})
    assert server.arrivals["c"] < 200
    assert any("solver=c" in warning and "Out of order" in warning for warning in results.warnings)


@pytest.mark.parametrize(("method", "down"), [("brute_force", "c"), ("arm_elimination", "abc")])
async def test_nothing_is_lost_to_a_short_outage(server, ask, method, down):
    def fault(model, key, prompt):
        nonlocal until
        if len(server.served) >= 10:
            until = until or time.monotonic() + 1.6
            return error(503) if model in down and time.monotonic() < until else None
        return None

    until, server.fault = None, fault
    assert counts(await run(posed(solver(ask)), method)) == dict.fromkeys("abc", (30, 0))


async def test_inputs_that_make_the_server_fail_do_not_drop_its_model(server, ask, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_BACKOFF_S", 0.02)
    server.fault = lambda model, key, prompt: error(500) if int(prompt) % 4 == 0 else None
    assert counts(await run(posed(solver(ask), "a", 40), max_retries=4)) == {"a": (30, 0)}


async def test_with_one_slot_no_two_agents_overlap_even_in_an_outage(server, ask):
    running = []

    async def agent(models, given):
        running.append(given)
        try:
            await ask(models["solver"], given)
            return len(running)
        finally:
            running.pop()

    server.fault = lambda model, key, prompt: error(500) if model == "a" and server.arrivals["a"] < 4 else None
    server.delay_s = 0.05
    results = await run(posed(agent, "ab", 15, lambda expected, actual: actual), max_concurrent=1)
    assert [combo.score for combo in results.combos] == [1, 1]


async def test_a_throttled_key_neither_limits_another_nor_keeps_its_slots(server, ask):
    peak = running = 0

    async def agent(models, given):
        nonlocal peak, running
        fast = models["solver"] == "fast"
        running += fast
        peak = max(peak, running)
        reply = await ask("a", f"{models['solver']} {given}", key=models["solver"])
        running -= fast
        return reply

    server.delay_s = 0.05
    server.headers = lambda key: {"x-ratelimit-limit-requests": "6" if key == "slow" else "300000"}
    async with rolecast.Engine(model_prices=PRICES, max_concurrent=10) as engine, asyncio.timeout(20):
        await engine.search(posed(agent, ["slow"], 200), "brute_force").__aenter__()
        await asyncio.sleep(0.5)
        async with engine.search(posed(agent, ["fast"], 200), "brute_force") as search:
            assert (await search.results()).best.n == 200
    assert peak == 10


async def test_replies_cut_off_at_their_limit_are_named_also_from_the_cache_and_on_a_resume(server, ask, tmp_path):
    async def agent(models, given):
        return await ask(models["solver"], given, max_tokens=50 if models["solver"] == "b" else 500)

    for version in "122":
        problem = rolecast.Problem(agent, {"solver": list("ab")}, [(1, "")], lambda e, a: 1, version=version)
        (warning,) = [each for each in (await run(problem, store=tmp_path / "s.db")).warnings if "cut off" in each]
        assert "b in the role 'solver'" in warning
        assert "50 tokens" in warning
    assert server.arrivals.total() == 2


class Responses(Server):
    def __init__(self):
        self.known, self.made, self.stores = set(), 0, True

    async def handle(self, request):
        body = await request.json()
        if (previous := body.get("previous_response_id")) and previous not in self.known:
            return error(400, f"Previous response with id '{previous}' not found.", "previous_response_not_found")
        self.made += 1
        self.known |= {f"resp_{self.made:04}"} if self.stores else set()
        usage = {"input_tokens": 10, "output_tokens": 10}
        reply = {
            "id": f"resp_{self.made:04}",
            "object": "response",
            "status": "completed",
            "output": [],
            "usage": usage,
        }
        return web.json_response(reply)


@pytest.mark.parametrize("stores", [True, False])
async def test_a_conversation_whose_cached_start_has_expired_is_sent_again(tmp_path, stores):
    async def agent(models, given):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            url = f"{server.url}/v1/responses"
            first = await (await session.post(url, json={"model": "a", "input": str(given)})).json()
            await session.post(url, json={"model": models["m"], "input": "more", "previous_response_id": first["id"]})

    with Responses() as server:
        assert counts(await run(posed(agent, {"m": ["b"]}, 3), store=tmp_path / "s.db")) == {"b": (3, 0)}
        server.known.clear()
        server.stores = stores
        results = await run(posed(agent, {"m": list("cd")}, 3), store=tmp_path / "s.db")
    assert counts(results) == ({"c": (3, 0), "d": (3, 0)} if stores else {})
    assert server.made == 6 + 3 + (6 if stores else 0)  # each start is paid for once more, for both combinations
