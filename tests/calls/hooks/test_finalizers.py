"""The garbage collector may run a finalizer in the middle of anything, and the finalizer may reach a hook.

Python 3.11 frees memory that is in use if that happens within `ContextVar.set` and the finalizer sets a variable too
(https://github.com/python/cpython/issues/148891). The OpenAI SDK's clients start a task in their finalizers.
"""

import asyncio
import contextvars
import gc
import os
import subprocess
import sys

import httpx
import pytest

import rolecast
from rolecast.calls.drivers import sending

PROGRAM = """
import asyncio, contextvars, gc, sys
from concurrent.futures import ThreadPoolExecutor
import httpx, rolecast

pool = ThreadPoolExecutor(1)
client = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(204)))
CLEAN_UPS = {
    "task": lambda: asyncio.get_running_loop().create_task(asyncio.sleep(0)),
    "pool": lambda: pool.submit(int),
    "request": lambda: client.delete("http://127.0.0.1/sessions/1"),
}
cleaned = []

class Session:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        cleaned.append(CLEAN_UPS[sys.argv[1]]())

async def agent(models, given):
    for _ in range(20):
        variable = contextvars.ContextVar("the agent's")
        for allocations in range(1, 9):  # so that a collection starts at each step of `set`
            gc.collect(0)
            Session()
            gc.set_threshold(allocations)
            variable.set(allocations)
            gc.set_threshold(700)
    gc.collect(0)
    count = len(cleaned)
    cleaned.clear()
    return count

async def main():
    problem = rolecast.Problem(agent, {"a": ["m"]}, [(i, 0) for i in range(10)], lambda _, actual: actual, version="1")
    async with rolecast.Engine(max_concurrent=1) as engine, engine.search(problem, "brute_force") as search:
        print((await search.results()).best.score)

asyncio.run(main())
"""


@pytest.mark.parametrize("clean_up", ["task", "pool", "request"])
def test_a_finalizer_that_reaches_a_hook_does_not_crash_the_process(clean_up):
    environment = os.environ | {"PYTHONMALLOC": "debug"}  # it overwrites freed memory, so that any use of it crashes
    done = subprocess.run([sys.executable, "-c", PROGRAM, clean_up], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.splitlines()[-1]) >= 100  # of 160, since a few move to an older generation first


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/orders"])
async def test_a_lost_request_that_is_collected_changes_nothing_in_the_context_that_collects_it(path):
    class Never:
        def __await__(self):
            yield

    async def hang(request):
        await Never()

    async def agent(models, given):
        client = httpx.AsyncClient(transport=httpx.MockTransport(hang))
        lost = client.post(f"http://127.0.0.1{path}", json={"model": "gpt-4.1", "messages": []})
        own = contextvars.copy_context()
        while not own.get(sending):
            if (awaited := own.run(lost.send, None)) is not None:
                await asyncio.wait([awaited])
        sending.set(True)  # as it is while this task sends a request of its own
        del lost
        gc.collect()
        return sending.get()

    problem = rolecast.Problem(agent, {"a": ["m"]}, [("q", True)], lambda expected, actual: actual, version="1")
    async with rolecast.Engine() as engine, engine.search(problem, "brute_force") as search:
        assert (await search.results()).best.score == 1


async def test_what_a_transport_puts_in_the_context_still_reaches_the_agent():
    request_id = contextvars.ContextVar("request_id", default="none")

    def answer(request):
        request_id.set("r-1")
        return httpx.Response(204)

    def agent(models, given):
        httpx.Client(transport=httpx.MockTransport(answer)).delete("http://127.0.0.1/sessions/1")
        return request_id.get() == "r-1" and not sending.get()

    problem = rolecast.Problem(agent, {"a": ["m"]}, [("q", True)], lambda expected, actual: actual, version="1")
    async with rolecast.Engine() as engine, engine.search(problem, "brute_force") as search:
        assert (await search.results()).best.score == 1
