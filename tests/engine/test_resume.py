import asyncio
import json
import random
import signal
import time
from dataclasses import replace

import pytest

import rolecast
from rolecast.engine.results import load_results
from tests.loopback import CALL_USD
from tests.searching import cli, problem, same, search, start, until

MODULE = """
import os, time, httpx, rolecast

client = httpx.Client(base_url={url!r}, timeout=60)

def ask(model, prompt):
    body = dict(model=model, messages=[dict(role="user", content=prompt)])
    return client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]

def agent(models, question):
    plan = ask(models["planner"], models["solver"] + question) if {two_calls} else models["planner"] + question
    return ask(models["solver"], plan)

rows = [(str(i), i) for i in range(50)]
roles = dict(planner=["a", "b"], solver=["c", "d"])
problem = rolecast.Problem(agent, roles, rows, lambda i, text: (sum(text.encode()) * (i + 3)) % 7 / 6)
"""
SLOTS = 8
RUN = ("run", "mine:problem", "--method", "brute_force", "--max-concurrent", SLOTS, "--json")
RUN += tuple(f"--price={model}=1,2" for model in "abcd")


def wait_for(chat, requests, process):
    while len(chat.requests) < requests:
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)


def figures(out):
    return [(c["models"], c["score"], c["n"], round(c["cost_usd"], 12)) for c in json.loads(out)["combos"]]


@pytest.mark.parametrize("cache", [True, False])
def test_kills_lose_nothing_but_the_calls_in_flight(chat, tmp_path, cache):
    chat.delay_s, rng = 0.01, random.Random(cache)
    (tmp_path / "mine.py").write_text(MODULE.format(url=chat.url, two_calls=cache))
    command = RUN if cache else (*RUN, "--no-cache")
    clean, _ = cli(*command, "--store", "clean.db", cwd=tmp_path)
    distinct = len(chat.requests)
    chat.requests.clear()
    for _ in range(3):
        process = start(*command, cwd=tmp_path)
        wait_for(chat, len(chat.requests) + rng.randint(20, distinct // 5), process)
        process.kill()
        process.communicate()
    assert json.loads(cli("report", "--json", cwd=tmp_path)[0])["stop_reason"] == "unfinished"
    resumed, _ = cli(*command, cwd=tmp_path)
    assert figures(resumed) == figures(clean)
    assert distinct <= len(chat.requests) <= distinct + 3 * SLOTS
    assert distinct - 1e-6 <= json.loads(resumed)["spent_usd"] / CALL_USD <= len(chat.requests) + 1e-6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drains_and_prints_the_results_so_far(chat, tmp_path, number):
    chat.delay_s = 0.2
    (tmp_path / "mine.py").write_text(MODULE.format(url=chat.url, two_calls=True))
    process = start(*RUN, cwd=tmp_path)
    wait_for(chat, 10, process)
    process.send_signal(number)
    results = json.loads(process.communicate()[0])
    assert (process.returncode, results["stop_reason"]) == (128 + number, "stopped")
    assert results["evaluations"] == len(chat.requests) / 2 < 200


def test_a_second_signal_exits_at_once(chat, tmp_path):
    chat.delay_s = 600
    (tmp_path / "mine.py").write_text(MODULE.format(url=chat.url, two_calls=True))
    process = start(*RUN, cwd=tmp_path)
    wait_for(chat, 1, process)
    process.send_signal(signal.SIGINT)
    assert any("stopping" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[0], process.returncode) == ("", 130)


def test_a_second_process_may_share_the_store_but_not_the_search(chat, tmp_path):
    chat.delay_s = 0.5
    (tmp_path / "mine.py").write_text(MODULE.format(url=chat.url, two_calls=False))
    first = start(*RUN, "--max-concurrent", 1, cwd=tmp_path)
    wait_for(chat, 1, first)
    assert "running the same search" in cli(*RUN, cwd=tmp_path, code=2)[1]
    other = start(*RUN, "--goal", "pareto", cwd=tmp_path)
    wait_for(chat, len(chat.requests) + SLOTS, other)
    chat.delay_s = 0
    assert figures(first.communicate()[0]) == figures(other.communicate()[0])
    assert (first.returncode, other.returncode) == (0, 0)


@pytest.fixture
def store(tmp_path):
    return {"store": tmp_path / "s.db"}


async def test_scores_are_reused_by_content_across_searches(store):
    runs = []

    def agent(models, given):
        runs.append((models["solver"], given))
        return given

    await search(problem(agent, "ab", 10), engine=store)
    runs.clear()
    grown = rolecast.Problem(agent, {"solver": list("cba")}, [(i, i) for i in reversed(range(11))], same)
    results = await search(grown, engine=store)
    assert (results.reused, results.evaluations) == (20, 33)
    assert sorted(runs) == [("a", 10), ("b", 10), *(("c", i) for i in range(11))]


async def test_a_new_version_or_fresh_runs_the_agent_again_on_stored_responses(chat, store):
    prompt = {"right": True}

    def agent(models, given):
        chat.ask(models["solver"], given)
        return given if prompt["right"] else None

    await search(problem(agent), engine=store)
    prompt["right"] = False
    assert (await search(problem(agent), engine=store)).best.score == 1
    for changed, options in ((problem(agent, version="2"), {}), (problem(agent), {"fresh": True})):
        results = await search(changed, engine=store, **options)
        assert (results.reused, results.best.score, results.spent_usd) == (0, 0, 0)
        assert results.best.cost_usd == pytest.approx(CALL_USD)
    after_fresh = await search(problem(agent), engine=store)
    assert (after_fresh.search_id, after_fresh.reused, after_fresh.best.score) == (results.search_id, 20, 0)
    assert len(chat.requests) == 20


async def test_failures_are_kept_unless_asked_to_retry(store):
    broken, runs = {3}, []

    def agent(models, given):
        runs.append(given)
        assert given not in broken
        return given

    await search(problem(agent), engine=store)
    broken.clear()
    runs.clear()
    kept = await search(problem(agent), engine=store)
    assert (kept.best.failures, kept.errors[0].count, runs) == (1, 2, [])
    retried = await search(problem(agent), engine=store, retry_failures=True)
    assert (retried.best.score, retried.errors, runs) == (1, (), [3, 3])


async def test_a_search_that_never_worked_starts_over_once_the_cause_is_mended(store):
    environment = {}
    needy = problem(lambda models, given: environment["KEY"] and given, count=50)
    assert (await search(needy, engine=store)).stop_reason == "failing"
    environment["KEY"] = "set"
    await search(needy, "matrix_ucb", store, seed=1)
    assert {combo.score for combo in (await search(needy, engine=store)).combos} == {1}


async def test_a_resume_in_a_broken_environment_stops_and_spoils_no_score(store):
    environment = {"KEY": "set"}
    needy = problem(lambda models, given: environment["KEY"] and given, count=200)
    await search(needy, "matrix_ucb", store)
    environment.clear()
    broken = await search(needy, engine=store)
    assert (broken.stop_reason, broken.best.score, broken.errors[0].error) == ("failing", 1, "KeyError: 'KEY'")
    environment["KEY"] = "set"
    assert {(combo.score, combo.n) for combo in (await search(needy, engine=store)).combos} == {(1, 200)}


@pytest.mark.parametrize("first", ["matrix_ucb", "brute_force"])
async def test_adding_a_broken_candidate_does_not_stop_a_search_that_works(store, first):
    def agent(models, given):
        return {"a": given, "b": given}[models["solver"]]

    await search(problem(agent, "ab", 100), first, store)
    results = await search(problem(agent, "abc", 100), engine=store)
    assert (results.stop_reason, results.combos[-1].failures) == ("complete", 100)


async def test_stored_scores_follow_todays_prices(chat, store):
    mine = problem(lambda models, given: chat.ask("mine", given), "a")
    assert (await search(mine, engine=store)).best.cost_usd is None
    for input_price, cost_usd in ((100, 0.1002), (1, CALL_USD)):
        prices = {"mine": {"input_price": input_price, "output_price": 2}}
        results = await search(mine, engine=store | {"model_prices": prices})
        assert (results.best.cost_usd, results.spent_usd) == pytest.approx((cost_usd, 10 * cost_usd))
    assert (results.warnings, len(chat.requests)) == ((), 10)
    assert load_results(store["store"]).best.cost_usd == pytest.approx(CALL_USD)


PROMPTS = {"system": "Be brief."}


async def test_a_changed_dict_of_prompts_is_warned_of_until_the_search_is_fresh(store, monkeypatch):
    async def warned(**options):
        results = await search(problem(lambda models, given: PROMPTS["system"]), engine=store, **options)
        return any("PROMPTS has changed" in warning for warning in results.warnings)

    assert [await warned(), await warned()] == [False, False]
    monkeypatch.setitem(PROMPTS, "system", "Be thorough.")
    assert [await warned(), await warned(), await warned(fresh=True), await warned()] == [True, True, False, False]


@pytest.mark.parametrize(
    ("wrap", "reruns"), [(str, 0), (lambda i: {"answer": [i]}, 0), (lambda i: (i,), 0), (range, 20)]
)
async def test_an_ungraded_output_is_graded_again_without_running_the_agent(store, wrap, reruns):
    down, runs = {3}, []

    def agent(models, given):
        runs.append(given)
        rolecast.charge(0.01)
        return wrap(given)

    flaky = problem(agent, eval_fn=lambda expected, actual: 1 / (expected not in down) and actual == wrap(expected))
    assert (await search(flaky, engine=store)).skipped == 2
    down.clear()
    results = await search(flaky, engine=store)
    assert (results.evaluations, results.best.score, len(runs)) == (20, 1, 20 + reruns)
    assert (results.best.cost_usd, results.spent_usd) == pytest.approx((0.01, 0.01 * len(runs)))


async def test_an_output_whose_judge_was_refused_is_kept_for_grading(chat, store):
    runs = []

    def agent(models, given):
        runs.append(given)
        rolecast.charge(0.01)
        return given

    judged = problem(agent, "a", eval_fn=lambda expected, actual: bool(chat.ask("new-judge", actual)))
    assert (await search(judged, engine=store, budget_usd=1)).stop_reason == "unpriced"
    priced = store | {"model_prices": {"new-judge": {"input_price": 1, "output_price": 2}}}
    assert (await search(judged, engine=priced, budget_usd=1)).best.n == len(runs) == 10


async def test_what_an_agent_makes_of_a_cancellation_is_never_scored(store):
    started, hang = [], {"now": True}

    async def agent(models, given):
        started.append(given)
        try:
            await asyncio.sleep(600 * hang["now"])
        except asyncio.CancelledError:
            return "sorry" if given % 2 else 1 / 0
        return given

    async with rolecast.Engine(**store) as engine:
        await engine.search(problem(agent), "brute_force").__aenter__()
        await until(lambda: len(started) == 20)
    hang["now"] = False
    results = await search(problem(agent), engine=store)
    assert (results.reused, results.combos[-1].score) == (0, 1)


@pytest.mark.parametrize("method", ["auto", "threshold"])
async def test_a_stored_search_reads_back_as_it_ended_whatever_came_later(store, method):
    def agent(models, given):
        rolecast.charge(0.25)
        return given if given % (ord(models["solver"]) - 95) else 1 / 0

    def steady(results):
        return [
            replace(combo, latency_s=0, interval=[round(end, 9) for end in combo.interval]) for combo in results.combos
        ]

    live = await search(problem(agent, "abcd", 60), method, store)
    await search(problem(agent, "abcde", 60), engine=store)
    stored = load_results(store["store"], live.search_id)
    assert steady(stored) == steady(live)
    for name in ("spent_usd", "stop_reason", "stop_detail", "evaluations", "warnings", "method"):
        assert getattr(stored, name) == getattr(live, name)


async def test_a_new_scorer_regrades_stored_outputs_and_leaves_the_old_scores(store):
    runs = []

    def agent(models, given):
        runs.append(given)
        rolecast.charge(0.01)
        return 1 / 0 if given == 9 else given

    first = await search(problem(agent), engine=store)
    second = await search(problem(agent, eval_fn=lambda expected, actual: actual < 3), engine=store)
    assert (second.best.score, second.best.failures, second.spent_usd) == (pytest.approx(0.3), 1, 0)
    assert second.best.cost_usd == pytest.approx(0.01)
    back = await search(problem(agent), engine=store)
    assert (back.search_id, back.reused, back.best.score) == (first.search_id, 20, pytest.approx(0.9))
    assert len(runs) == 20
