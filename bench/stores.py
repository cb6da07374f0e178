"""Calls a second on each store, and with one, two and four replicas. The simulated provider has its own process.

python -m bench.stores [--calls 1000] [--rounds 3] [--slots 20] [--delay-ms 500] [--rows 200]

It starts a PostgreSQL of its own on loopback, with fsync on. Each evaluation is one call through aiohttp.
The first table is one process against a provider that answers at once, beside the same calls with no rolecast; its
figures are medians over the rounds.
In the second the provider takes `--delay-ms`, so that slots are the limit and not this machine's cores. Replicas
each have `--rows` of their own, and then search the same rows under different goals.
"""

import argparse
import asyncio
import itertools
import logging
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import aiohttp
import structlog

import rolecast
from tests.loopback import PRICES, ChatServer
from tests.postgres import Postgres, absent

SPAWN = multiprocessing.get_context("spawn")
SYSTEM = "Answer the customer's question about the order, in a line. " * 17  # 1 kB


def provide(pipe, delay_s):
    with ChatServer(delay_s) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(len(server.requests))
            server.requests.clear()


@contextmanager
def provider(delay_s):
    """Its address, and a function that gives the number of calls since it was last asked."""
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=provide, args=(theirs, delay_s), daemon=True)
    process.start()

    def calls():
        ours.send(True)
        return ours.recv()

    yield ours.recv(), calls
    ours.send(False)
    process.join()


async def work(store, url, rows, slots, goal="best", version="1", barrier=None):
    """When the work began and ended, and this process's CPU for it. The store `bare` is no rolecast at all."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def agent(models, given):
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": given}]
            async with session.post("/v1/chat/completions", json={"model": "a", "messages": messages}) as response:
                return (await response.json())["choices"][0]["message"]["content"]

        async def timed(run):
            if barrier:
                barrier.wait()
            began, cpu_s = time.time(), time.process_time()
            await run
            return began, time.time(), time.process_time() - cpu_s

        async def bare(inputs):
            for given in inputs:
                await agent(None, given)

        async def search(engine, inputs):
            dataset = [(given, f"a:{given}") for given in inputs]
            problem = rolecast.Problem(agent, {"solver": ["a"]}, dataset, lambda e, a: e == a, version=version)
            async with engine.search(problem, "brute_force", goal=goal) as running:
                best = (await running.results()).best
            assert (best.n, best.score) == (len(inputs), 1)

        if store == "bare":
            return await timed(asyncio.gather(*(bare(rows[i::slots]) for i in range(slots))))
        async with rolecast.Engine(store, max_concurrent=slots, model_prices=PRICES) as engine:
            await search(engine, ["warm-up"])
            return await timed(search(engine, rows))


def run(*args, **options):
    return asyncio.run(work(*args, **options))


def each_store(args, new_store):
    print(f"{'store':<12}{'call':<6}{'calls/s':>9}{'of bare':>9}{'CPU a call':>13}{'of bare':>9}")
    rows = [f"question {i}" for i in range(args.calls)]
    seen = {}
    with provider(0.0) as (url, _):
        for _ in range(args.rounds):
            for name in ("bare", "memory", "SQLite", "PostgreSQL"):
                store = new_store(name)
                for kind in ("miss",) if name in ("bare", "memory") else ("miss", "hit"):
                    began, ended, cpu_s = run(store, url, rows, args.slots, version=kind)
                    rate, cpu_us = len(rows) / (ended - began), 1e6 * cpu_s / len(rows)
                    if name == "bare":
                        bare_rate, bare_us = rate, cpu_us
                    seen.setdefault((name, kind), []).append((rate, rate / bare_rate, cpu_us, cpu_us / bare_us))
    for (name, kind), rounds in seen.items():
        rate, of_rate, cpu_us, of_cpu = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:<12}{kind:<6}{rate:>9,.0f}{of_rate:>9.2f}{cpu_us:>10,.0f} µs{of_cpu:>9.2f}", flush=True)


def replicas(args, new_store):
    print(f"\n{'store':<12}{'replicas':>9}{'calls/s':>9}{'of one':>9}{'sent/distinct, same rows':>27}")
    count = args.rows
    with (
        provider(args.delay_ms / 1000) as (url, calls),
        SPAWN.Manager() as manager,
        ProcessPoolExecutor(4, SPAWN) as processes,
    ):

        def together(name, number, same_rows):
            """The time that they take, and the calls that the provider gets."""
            store, barrier = new_store(name), manager.Barrier(number + 1)
            jobs = [
                processes.submit(
                    run,
                    store,
                    url,
                    [f"question {0 if same_rows else replica} {i}" for i in range(count)],
                    args.slots,
                    f"within:0.0{replica + 1}",
                    barrier=barrier,
                )
                for replica in range(number)
            ]
            while barrier.n_waiting < number and not any(job.done() for job in jobs):
                time.sleep(0.05)
            calls()  # those of the warm-up
            barrier.wait(timeout=1)
            began, ended, _ = zip(*(job.result() for job in jobs), strict=True)
            return max(ended) - min(began), calls()

        for name in ("SQLite", "PostgreSQL"):
            for number in (1, 2, 4):
                rate = number * count / together(name, number, False)[0]
                sent = together(name, number, True)[1]
                if number == 1:
                    one = rate
                print(f"{name:<12}{number:>9}{rate:>9,.0f}{rate / one:>9.2f}{sent / count:>27.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, default in {"--calls": 1000, "--rounds": 3, "--slots": 20, "--delay-ms": 500, "--rows": 200}.items():
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    if reason := absent():
        parser.error(reason)
    numbers = itertools.count()
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync=True) as server:

        def new_store(name):
            if name == "PostgreSQL":
                return server.empty_store()
            return {"bare": "bare", "memory": None, "SQLite": f"{folder}/{next(numbers)}.db"}[name]

        each_store(args, new_store)
        replicas(args, new_store)


if __name__ == "__main__":
    main()
