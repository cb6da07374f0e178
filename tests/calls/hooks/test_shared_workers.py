"""A service that sends all its calls through one task, which an evaluation happens to start."""

import asyncio
import time

import pytest

import rolecast
from tests.calls.scripted import search
from tests.loopback import CALL_USD, PRICES


class Service:
    def __init__(self, chat, task_per_job):
        self._chat, self._task_per_job, self._jobs, self.worker = chat, task_per_job, asyncio.Queue(), None

    async def ask(self, prompt):
        self.worker = self.worker or asyncio.create_task(self._serve())
        self._jobs.put_nowait((prompt, answer := asyncio.Future()))
        return await asyncio.shield(answer)

    async def _serve(self):
        while True:
            job = self._answer(*await self._jobs.get())
            await (asyncio.create_task(job) if self._task_per_job else job)

    async def _answer(self, prompt, answer):
        try:
            answer.set_result(await self._chat.aask("a", prompt))
        except Exception as error:
            answer.set_result(repr(error))


@pytest.mark.parametrize("task_per_job", [False, True])
@pytest.mark.parametrize("times_out", [False, True])
async def test_later_calls_pass_untouched_and_unstored_and_the_search_stops(chat, tmp_path, task_per_job, times_out):
    service = Service(chat, task_per_job)
    second_began = asyncio.Event()

    async def agent(question):
        if question != "first":
            second_began.set()
            await asyncio.sleep(0.2)
        reply = await service.ask(question)
        await asyncio.sleep(60 * (times_out and question == "first"))
        return reply

    rows = [("first", ""), *((f"row {n}", "") for n in range(30))]
    problem = rolecast.Problem(agent, {"r": ["b"]}, rows, lambda expected, actual: 1, roles={"r": rolecast.Role()})
    async with rolecast.Engine(store=tmp_path / "s.db", model_prices=PRICES, max_concurrent=1) as engine:
        async with engine.search(problem, "brute_force", timeout_s=0.5) as running:
            await second_began.wait()
            while not service.worker:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.7 if times_out else 0.1)
            assert await service.ask("a customer's own") == "a:a customer's own"
            results = await running.results()
        assert await service.ask("afterwards") == "a:afterwards"
    service.worker.cancel()
    assert "cannot be told apart" in results.stop_detail
    assert len(chat.requests) < 10
    assert not any(b"customer's own" in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_worker_that_served_every_evaluation_before_the_first_had_ended_stops_the_search(chat):
    service = Service(chat, task_per_job=False)
    answered, all_answered = [], asyncio.Event()

    async def agent(models, x):
        is_first = service.worker is None
        answered.append(await service.ask(x))
        if len(answered) == 8:
            all_answered.set()
        await all_answered.wait()
        await asyncio.sleep(0 if is_first else 0.05)

    results = await search(agent, 8, max_concurrent=8)
    service.worker.cancel()
    assert "cannot be told apart" in results.stop_detail


async def test_a_call_that_the_agent_leaves_to_the_background_is_billed_and_stops_nothing(chat):
    background = []

    async def note(x):
        await asyncio.sleep(0.02)
        await chat.aask("a", f"note {x}")

    async def agent(models, x):
        if x == "0":
            background.append(asyncio.create_task(note(x)))
        else:
            await asyncio.sleep(0.15)
        return await asyncio.create_task(chat.aask("a", x))

    results = await search(agent, 3)
    await asyncio.gather(*background)
    assert (results.stop_reason, results.best.score) == ("complete", 1)
    assert results.spent_usd == pytest.approx(4 * CALL_USD)


async def test_a_sync_agent_that_timed_out_with_a_loop_of_its_own_is_refused_and_stops_nothing(chat):
    async def slow(x):
        await chat.aask("a", x)
        await asyncio.sleep(0.4)
        await chat.aask("a", "too late")

    def agent(models, x):
        if x == "0":
            return asyncio.run(slow(x))
        time.sleep(0.1)
        return chat.ask("a", x)

    results = await search(agent, 8, max_concurrent=1, timeout_s=0.3)
    assert results.stop_reason == "complete"
    assert ("a", "too late") not in chat.requests
