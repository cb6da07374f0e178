"""An agent that hands work to other processes, in a search and under `apply`."""

import glob
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import httpx
import pytest

import rolecast
from tests.calls.scripted import search
from tests.loopback import CALL_USD, SSL

FORK, SPAWN = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")


def ask(url, model="a"):
    body = {"model": model, "messages": [{"role": "user", "content": "0"}]}
    reply = httpx.post(f"{url}/v1/chat/completions", json=body, verify=SSL)
    return reply.json()["model"] if reply.is_success else "sorry"


def order(url):
    httpx.post(f"{url}/orders", json={"model": "chair", "messages": [{"content": "Quickly"}]}, verify=SSL)


def in_new_executor(url, context=FORK):
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(ask, url).result()


def in_spawned_executor(url):
    return in_new_executor(url, SPAWN)


def in_pool(url):
    with FORK.Pool(1) as pool:
        return pool.map(ask, [url])


def in_process(url, context=FORK):
    process = context.Process(target=ask, args=(url,))
    process.start()
    process.join()


def in_spawned_process(url):
    in_process(url, SPAWN)


def in_bare_fork(url):
    if not (child := os.fork()):
        with suppress(Exception):
            ask(url)
        os._exit(0)
    os.waitpid(child, 0)


@pytest.mark.parametrize(
    "elsewhere", [in_new_executor, in_spawned_executor, in_pool, in_process, in_spawned_process, in_bare_fork]
)
async def test_a_call_in_a_child_is_not_sent_or_scored_and_the_search_says_why(chat, elsewhere, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    results = await search(lambda models, x: elsewhere(chat.url), 20, max_concurrent=1)
    assert (results.best, chat.requests) == (None, [])
    assert "child process" in results.stop_detail
    assert glob.glob(f"{tmp_path}/rolecast-*/called") == []


async def test_a_pool_that_is_older_than_the_search_refuses_only_the_agents_calls(chat):
    with ProcessPoolExecutor(1, FORK) as pool:
        assert pool.submit(ask, chat.url).result() == "a"
        results = await search(lambda models, x: pool.submit(ask, chat.url, "b").result(), 20)
        assert pool.submit(ask, chat.url).result() == "a"
    assert "child process" in results.stop_detail
    assert [model for model, _ in chat.requests] == ["a", "a"]


@pytest.mark.parametrize(("policy", "sent"), [("hold", 0), ("run", 1)])
async def test_a_childs_write_follows_the_tool_policies(chat, policy, sent):
    def agent(models, x):
        with ProcessPoolExecutor(1, FORK) as pool:
            pool.submit(order, chat.url).result()

    problem = rolecast.Problem(agent, {"m": ["a"]}, [("x", "")], lambda expected, actual: 1, tools=policy)
    async with rolecast.Engine() as engine, engine.search(problem, "brute_force") as running:
        results = await running.results()
    assert (len(chat.requests), "child process" in (results.stop_detail or "")) == (sent, not sent)


async def test_a_child_that_only_computes_is_left_alone(chat):
    with ProcessPoolExecutor(1, FORK) as pool:
        results = await search(lambda models, x: chat.ask(models["m"], pool.submit(int, x).result()), 4)
    assert (results.best.score, results.spent_usd) == (1, pytest.approx(4 * CALL_USD))


def test_under_apply_a_forked_worker_takes_each_jobs_role_and_not_the_first_ones(chat, tmp_path):
    export = "plan: b\nsolve: c\nrolecast: {roles: {plan: {caller: plan}, solve: {caller: solve}}}"
    (tmp_path / "best.yaml").write_text(export)

    def plan():
        return pool.submit(ask, chat.url).result()

    def solve():
        return pool.submit(ask, chat.url).result()

    with rolecast.apply(tmp_path / "best.yaml"), ProcessPoolExecutor(1, FORK) as pool:
        assert [plan(), solve(), pool.submit(ask, chat.url).result()] == ["b", "c", "a"]
        with rolecast.role("solve"):
            assert plan() == "c"
