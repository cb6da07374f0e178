"""The search's threads: as many as there are jobs that block, and few for jobs that do not."""

import asyncio
import random
import threading
import time

import pytest

from rolecast.runners.threads import Threads


@pytest.fixture
async def threads():
    yield (threads := Threads())
    await threads.close(patience_s=10)


async def test_jobs_that_wait_for_each_other_all_get_a_thread(threads):
    for count in (3, 50, 120):
        barrier = threading.Barrier(count, timeout=30)
        assert sorted(await asyncio.gather(*(threads.run(barrier.wait) for _ in range(count)))) == list(range(count))


async def test_a_burst_of_quick_jobs_is_done_by_a_few_threads(threads):
    used = await asyncio.gather(*(threads.run(threading.get_ident) for _ in range(1000)))
    assert len(set(used)) < 100


async def test_a_job_that_hangs_holds_up_no_other_and_no_result_is_lost(threads):
    chance, release = random.Random(0), threading.Event()

    def job(number, seconds):
        time.sleep(seconds)
        if not number % 7:
            raise ValueError
        return number

    hung = [threads.run(release.wait, 60) for _ in range(3)]
    for _ in range(30):
        numbers = range(chance.randrange(1, 40))
        jobs = [threads.run(job, number, chance.choice([0, 0, 0.001])) for number in numbers]
        results = await asyncio.gather(*jobs, return_exceptions=True)
        assert all(result == n if n % 7 else isinstance(result, ValueError) for n, result in enumerate(results))
    release.set()
    assert await asyncio.gather(*hung) == [True] * 3
