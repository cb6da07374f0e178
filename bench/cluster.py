"""What a second Ray worker gains a CPU-bound agent, and how many evaluations a second one driver can take.

python -m bench.cluster [speedup] [ceiling]

It runs on a cluster of two one-CPU nodes on this machine. Each rate leaves out the start and the end of its search:
it counts the evaluations in a span of time that begins once every worker has finished one.
"""

import asyncio
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import structlog
import urllib3

import rolecast
from tests import clusters
from tests.loopback import PRICES, ChatServer

SPAN_S = 3.0
ROUNDS = 3
SLOTS = 200


def rate(agent, runner, slots, size):
    """Evaluations a second, and the CPU seconds of this process (the driver) for each."""

    async def measure(folder):
        def grade(expected, actual):
            if not marked:
                marked.append(clusters.mark(folder, "worker"))
            return 1

        marked, processes = [], runner._workers if runner else 1
        problem = rolecast.Problem(agent, {"solver": list("abcdefghij")}, [(i, i) for i in range(size // 10)], grade)
        async with (
            rolecast.Engine(
                Path(folder, "runs.db"), max_concurrent=slots, model_prices=PRICES, runner=runner
            ) as engine,
            engine.search(problem, "brute_force") as search,
        ):
            while len(clusters.marks(folder, "worker")) < processes:
                await asyncio.sleep(0.05)
            await asyncio.sleep(1)
            metrics = search._run._metrics  # events would add their own cost
            first = metrics.evaluations, time.perf_counter(), time.process_time()
            await asyncio.sleep(SPAN_S)
            last = metrics.evaluations, time.perf_counter(), time.process_time()
            results = await search.stop()
        assert results.stop_reason == "stopped" and not results.errors, (results.stop_reason, results.errors)
        done, wall_s, cpu_s = (after - before for before, after in zip(first, last, strict=True))
        return done / wall_s, cpu_s / done

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(measure(folder))


def speedup():
    def computing(models, given):
        return sum(i * i for i in range(500_000))

    runners = {"local": None, "1 worker": rolecast.RayRunner(workers=1), "2 workers": rolecast.RayRunner(workers=2)}
    rounds = [{name: rate(computing, runner, 20, 10_000)[0] for name, runner in runners.items()} for _ in range(ROUNDS)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in runners}
    print(f"A CPU-bound agent, median of {ROUNDS} rounds")
    for name, per_s in rates.items():
        each = ", ".join(f"{each[name]:.1f}" for each in rounds)
        print(f"  {name:10} {per_s:8.1f} evaluations/s  {per_s / rates['1 worker']:5.2f} x one worker  ({each})")


def ceiling():
    async def idle(models, given):
        return given

    with provider() as url:

        def calling(models, given):
            if not pools:  # the lightest client, which leaves the most CPU to the driver
                pools.append(urllib3.PoolManager(maxsize=SLOTS))
            return pools[0].request("POST", **clusters.request(url, models["solver"], given)).json()["choices"]

        for title, agent, size in (("No calls", idle, 500_000), ("One call", calling, 50_000)):
            print(title)
            for name, runner in (("local", None), ("2 workers", rolecast.RayRunner(workers=2))):
                pools = []
                per_s, cpu_s = rate(agent, runner, SLOTS, size)
                print(
                    f"  {name:10} {per_s:8,.0f} evaluations/s  driver's CPU {cpu_s * 1e6:6,.0f} µs each, "
                    f"or {1 / cpu_s:,.0f}/s on a core of its own"
                )


@contextmanager
def provider():
    """A simulated provider in a process of its own, so that its CPU time is not the driver's."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def _serve(pipe):
    with ChatServer() as server:
        pipe.send(server.url)
        pipe.recv()


if __name__ == "__main__":
    parts = {"speedup": speedup, "ceiling": ceiling}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    if not clusters.HAS_RAY:
        sys.exit(clusters.NO_RAY)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f} before starting")
    with clusters.two_nodes():
        for part in sys.argv[1:] or parts:
            parts[part]()
