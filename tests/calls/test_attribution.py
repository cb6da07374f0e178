import asyncio
import queue
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import httpx
import pytest

from rolecast.calls import hooks
from tests.calls.scripted import Scripted, search
from tests.loopback import CALL_USD, SSL

anything = {"eval_fn": lambda expected, actual: 1}
CALLS = {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize("how", ["thread", "submit", "map", "run_in_executor", "pool.map", "pool.apply", "pool.imap"])
async def test_calls_from_threads_and_shared_pools_are_billed_to_their_own_evaluation(how, chat):
    def in_threads(call, items):
        threads = [threading.Thread(target=call, args=(item,)) for item in items]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    async def in_executor(call, items):
        await asyncio.gather(*(asyncio.get_running_loop().run_in_executor(executor, call, item) for item in items))

    spread = {
        "thread": in_threads,
        "submit": lambda call, items: [executor.submit(call, item).result() for item in items],
        "map": lambda call, items: list(executor.map(call, items)),
        "run_in_executor": lambda call, items: asyncio.run(in_executor(call, items)),
        "pool.map": lambda call, items: pool.map(call, items),
        "pool.apply": lambda call, items: [pool.apply(call, (item,)) for item in items],
        "pool.imap": lambda call, items: list(pool.imap(call, items)),
    }[how]

    def agent(models, x):
        spread(lambda i: chat.ask(models["m"], (x, i)), range(CALLS[models["m"]]))

    with ThreadPoolExecutor(2) as executor, ThreadPool(2) as pool:
        results = await search(agent, 4, "abc", **anything)
    costs = {combo.models["m"]: combo.cost_usd for combo in results.combos}
    assert costs == pytest.approx({model: n * CALL_USD for model, n in CALLS.items()})
    assert not any("evaluation" in warning for warning in results.warnings)


class Worker:
    """A thread that makes calls for whoever asks."""

    def __init__(self, server):
        self._server, self._jobs, self.thread = server, queue.SimpleQueue(), threading.Thread(target=self._serve)

    def ask(self, prompt):
        if self.thread.ident is None:
            self.thread.start()
        self._jobs.put((prompt, answer := Future()))
        return answer.result(30)

    def _serve(self):
        for prompt, answer in iter(self._jobs.get, None):
            answer.set_result(self._server.ask("a", prompt))

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self._jobs.put(None)
        self.thread.join()


async def test_a_worker_born_in_one_evaluation_stops_the_search_when_it_serves_others(chat):
    with Worker(chat) as worker, hooks.installed():
        results = await search(lambda models, x: worker.ask(x), 40, max_concurrent=1)
        assert worker.ask("the host's own") == "a:the host's own"
    assert results.best.score == 1
    assert results.spent_usd == pytest.approx(CALL_USD)
    assert "cannot be told apart" in results.stop_detail
    assert len(chat.requests) < 10


async def test_a_worker_that_outlives_its_evaluation_is_reported_even_if_it_makes_no_later_call(chat):
    with Worker(chat) as worker:
        results = await search(lambda models, x: worker.ask(x))
    assert any("outlived" in warning for warning in results.warnings)


async def test_calls_by_a_worker_older_than_the_search_are_reported_and_not_billed(chat):
    with Worker(chat) as worker:
        worker.ask("warm up")
        results = await search(lambda models, x: worker.ask(x), 2)
    assert (results.best.score, results.spent_usd) == (1, 0)
    assert any("outside any evaluation" in warning for warning in results.warnings)


async def test_a_pool_thread_born_in_an_evaluation_does_not_bill_the_hosts_task(chat):
    served, finish = asyncio.Event(), asyncio.Event()

    async def agent(models, x):
        await asyncio.wrap_future(pool.submit(chat.ask, "a", x))
        served.set()
        await finish.wait()

    with ThreadPoolExecutor(1) as pool:
        running = asyncio.create_task(search(agent, **anything))
        await served.wait()
        for _ in range(2):
            await asyncio.wrap_future(pool.submit(chat.ask, "a", "the host's own"))
        finish.set()
        results = await running
    assert len(chat.requests) == 3
    assert results.spent_usd == pytest.approx(CALL_USD)


async def test_a_call_that_passes_two_hooks_counts_once():
    def agent(models, x):
        with httpx.Client(verify=SSL) as inner, httpx.Client(transport=httpx.MockTransport(inner.send)) as outer:
            return outer.post(**server._request("a", x)).json()["choices"][0]["message"]["content"]

    with Scripted() as server:
        results = await search(agent)
    assert results.best.score == 1
    assert results.spent_usd == pytest.approx(CALL_USD)


def test_the_last_user_to_leave_restores_everything():
    def state():
        owners = httpx.Client, threading.Thread, ThreadPoolExecutor, ThreadPool
        names = "_send_single_request", "start", "submit", "map"
        return [id(vars(owner).get(name)) for owner, name in zip(owners, names, strict=True)]

    before, first, second = state(), hooks.installed(), hooks.installed()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert all(now != then for now, then in zip(state(), before, strict=True))
    second.__exit__(None, None, None)
    assert state() == before


def test_a_client_is_hooked_when_imported_late_and_never_imported_for_that():
    program = """
import sys
from rolecast.calls import hooks
with hooks.installed():
    assert not {"httpx2", "aiohttp", "urllib3"} & sys.modules.keys()
    import httpx2
    hooked = httpx2.Client._send_single_request
assert hooked.__wrapped__ is httpx2.Client._send_single_request
assert type(httpx2.__loader__).__name__ == "SourceFileLoader"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
