"""The Engine as a guest in someone else's service."""

import asyncio
import logging
import subprocess
import sys
import threading
import time

import anyio
import httpx
import pytest
import structlog
import trio

import rolecast
from rolecast.report.feed import KEPT
from tests.loopback import CALL_USD, PRICES
from tests.searching import ROOT, problem, search, until


def asyncio_loop():
    return asyncio.new_event_loop()


def uvloop_loop():
    return pytest.importorskip("uvloop").new_event_loop()


@pytest.fixture(params=[asyncio_loop, uvloop_loop])
def run(request):
    with asyncio.Runner(loop_factory=request.param) as runner:
        yield runner.run


def test_two_searches_have_separate_bills_while_the_host_goes_on(run, chat):
    host_was_served = threading.Event()

    def blocking(models, given):
        assert host_was_served.wait(60)
        return chat.ask(models["solver"], given)

    async def twice(models, given):
        return [await chat.aask(models["solver"], f"{given}.{step}") for step in (1, 2)]

    async def main():
        async with (
            rolecast.Engine(model_prices=PRICES) as engine,
            engine.search(problem(blocking, "ab"), "brute_force") as one,
            engine.search(problem(twice, "cde"), "brute_force") as other,
        ):
            own = [await chat.aask("a", "the host's own") for _ in range(2)]
            host_was_served.set()
            return own, await one.results(), await other.results()

    own, one, other = run(main())
    assert own == ["a:the host's own"] * 2
    assert chat.requests.count(("a", "the host's own")) == 2
    assert (one.spent_usd, other.spent_usd) == pytest.approx((20 * CALL_USD, 60 * CALL_USD))
    assert (one.best.failures, one.search_id == other.search_id) == (0, False)


@pytest.mark.parametrize("sync", [False, True])
def test_cancelling_stops_the_spend_keeps_what_finished_and_leaves_nothing(run, chat, tmp_path, sync):
    chat.delay_s = 0.02

    async def async_agent(models, given):
        return await chat.aask(models["solver"], given)

    doomed = problem((lambda models, given: chat.ask(models["solver"], given)) if sync else async_agent, count=60)
    finished = []

    async def consume(engine):
        async with engine.search(doomed, "brute_force") as running:
            async for event in running:
                finished.extend([event] * (event.kind == "evaluated"))

    async def main():
        outside = set(threading.enumerate())
        async with rolecast.Engine(tmp_path / "s.db", max_concurrent=4, model_prices=PRICES) as engine:
            tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
            task = asyncio.create_task(consume(engine))
            await until(lambda: len(finished) >= 10)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert asyncio.all_tasks() == tasks
            assert set(threading.enumerate()) <= threads
            sent = len(chat.requests)
            await asyncio.sleep(0.2)
            assert len(chat.requests) == sent < 120
            async with engine.search(doomed, "brute_force") as again:
                results = await again.results()
        assert set(threading.enumerate()) <= outside
        return results

    results = run(main())
    assert results.reused >= len(finished)
    assert (results.evaluations, results.best.failures) == (120, 0)
    assert len(chat.requests) <= 124


async def test_the_users_exception_comes_out_unwrapped_and_hooks_are_restored():
    original = httpx.Client._send_single_request

    async def endless(models, given):
        await asyncio.sleep(600)

    with pytest.raises(KeyError):
        async with rolecast.Engine() as engine, engine.search(problem(endless)):
            assert httpx.Client._send_single_request is not original
            await asyncio.sleep(0.05)
            raise KeyError
    assert httpx.Client._send_single_request is original


async def test_stop_lets_evaluations_in_flight_finish():
    started, go = [], asyncio.Event()

    async def agent(models, given):
        started.append(given)
        await go.wait()
        return given

    async with rolecast.Engine(max_concurrent=6) as engine, engine.search(problem(agent), "brute_force") as running:
        await until(lambda: len(started) == 6)
        stopping = running.stop()
        go.set()
        results = await stopping
    assert (results.stop_reason, results.evaluations, results.best.score) == ("stopped", 6, 1)


async def test_the_same_search_twice_at_once_pays_once():
    runs = []

    async def agent(models, given):
        runs.append(given)
        await asyncio.sleep(0.05)

    async with rolecast.Engine() as engine:

        async def one():
            async with engine.search(problem(agent), "brute_force") as running:
                return await running.results()

        results = await asyncio.gather(one(), one(), one())
    assert len(runs) == 20
    assert sorted((found.reused, found.evaluations) for found in results) == [(0, 20), (20, 20), (20, 20)]


async def test_a_search_stopped_while_it_waits_for_its_twin_has_the_results_so_far():
    async def agent(models, given):
        await asyncio.sleep(600 if given == 3 else 0)

    with pytest.raises(EOFError):
        async with rolecast.Engine() as engine, engine.search(problem(agent, "a"), "brute_force") as first:
            await anext(event async for event in first if event.kind == "progress" and event.evaluations == 9)
            async with engine.search(problem(agent, "a"), "brute_force") as second:
                results = await second.stop()
            raise EOFError
    assert (results.stop_reason, results.evaluations) == ("stopped", 9)


async def test_a_sync_call_on_the_loop_does_not_deadlock_with_an_identical_async_one(chat):
    chat.delay_s = 0.05

    async def agent(models, given):
        if models["solver"] == "a":
            return await chat.aask("c", given)
        await asyncio.sleep(0.01)
        return chat.ask("c", given)

    assert (await search(problem(agent, count=4))).evaluations == 8


async def test_events_tell_the_story_to_each_subscriber_and_to_the_log():
    async def collect(running):
        return [event async for event in running]

    with structlog.testing.capture_logs() as logs:
        async with rolecast.Engine() as engine, engine.search(problem(), "brute_force") as running:
            events, copy = await asyncio.gather(collect(running), collect(running))
    kinds = [event.kind for event in events if event.kind != "progress"]
    assert kinds == ["started", *["evaluated"] * 20, "warning", "finished"]
    assert events == copy
    assert {event.search_id for event in events} == {line["search_id"] for line in logs} == {running.id}
    assert [line["event"] for line in logs if line["event"] != "progress"] == kinds


async def test_a_stalled_subscriber_loses_its_oldest_events_and_is_told_how_many():
    async with rolecast.Engine() as engine, engine.search(problem(count=KEPT), "brute_force") as running:
        events = aiter(running)
        assert (await anext(events)).kind == "started"
        assert (await running.results()).evaluations == 2 * KEPT
        dropped, *rest = [event async for event in events]
    assert (dropped.kind, len(rest), rest[-1].kind) == ("dropped", KEPT, "finished")
    assert dropped.count > KEPT


async def test_progress_shows_the_leaders_while_the_search_runs():
    async def agent(models, given):
        await asyncio.sleep(0.01)
        return given if models["solver"] == "b" else None

    async with (
        rolecast.Engine(max_concurrent=2) as engine,
        engine.search(problem(agent, count=5000), "brute_force") as s,
    ):
        progress = await anext(event async for event in s if event.kind == "progress" and event.evaluations > 20)
    assert progress.leaders[0].models == {"solver": "b"}
    assert progress.remaining_s > progress.elapsed_s


async def test_the_library_prints_nothing_and_configures_no_logging(capsys, caplog):
    with caplog.at_level(logging.INFO, "rolecast"):
        await search(problem())
    assert capsys.readouterr().out == ""
    assert not structlog.is_configured()
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING", "INFO"]


async def test_a_slow_sync_eval_fn_runs_off_the_loop():
    threads = set()

    def eval_fn(expected, actual):
        threads.add(threading.current_thread())
        time.sleep(0.001)
        return 1

    await search(problem(eval_fn=eval_fn))
    assert threads and threading.current_thread() not in threads


async def test_evaluations_run_in_tasks_from_the_hosts_factory():
    made, seen = set(), set()

    def factory(loop, coroutine, **options):
        made.add(task := asyncio.Task(coroutine, loop=loop, **options))
        return task

    async def agent(models, given):
        seen.add(asyncio.current_task())

    asyncio.get_running_loop().set_task_factory(factory)
    await search(problem(agent))
    assert len(seen) == 20
    assert seen <= made


def test_an_engine_opened_under_trio_says_that_it_needs_asyncio():
    async def main():
        async with rolecast.Engine():
            pass

    with pytest.raises(rolecast.RolecastError, match="needs asyncio"):
        trio.run(main)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_sync_agent_may_run_its_own_loop_under_a_host_that_anyio_started(backend):
    async def inner(given):
        await anyio.sleep(0)
        return given

    results = anyio.run(search, problem(lambda models, given: anyio.run(inner, given, backend=backend)))
    assert (results.best.score, results.errors) == (1, ())


async def test_an_agent_that_cancels_its_task_and_returns_harms_no_other():
    async def agent(models, given):
        if given == 3:
            asyncio.current_task().cancel()
        else:
            await asyncio.sleep(0.05)
        return given

    async def same(expected, actual):
        return expected == actual

    results = await search(problem(agent, eval_fn=same))
    assert [(combo.score, combo.n) for combo in results.combos] == [(0.9, 10)] * 2


def test_an_agent_that_hangs_for_ever_does_not_keep_the_process_alive():
    program = (
        "import asyncio, threading\nfrom tests.searching import problem, search\n"
        "hung = problem(lambda models, given: threading.Event().wait(), 'a', 1)\n"
        "print(asyncio.run(search(hung, timeout_s=0.1)).stop_reason)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True, timeout=100) == "failing\n"
