"""The engine's overhead, slot use and memory, beside agentopt-py and a bare asyncio floor. No LLM is called.

python -m bench.engine [overhead] [slots] [memory] [searches]

Each figure comes from a process of its own, after a small search that loads whatever loads late.
"""

import asyncio
import bisect
import gc
import logging
import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import rolecast
from bench.contenders import CONTENDERS, grade, grade_by_pattern

MODELS = {"planner": [f"p{i}" for i in range(10)], "solver": [f"s{i}" for i in range(10)]}
COMBINATIONS = 100


def dataset(evaluations):
    return [(f"question {i}", "yes") for i in range(evaluations // COMBINATIONS)]


class Idle:
    def __init__(self, models):
        self.models = models

    async def run(self, question):
        return "yes"


class IdleSync(Idle):
    def run(self, question):
        return "yes"


def cpu_us(contender, evaluations, slots, agent, grade=grade):
    started = time.process_time()
    done = CONTENDERS[contender](agent, MODELS, dataset(evaluations), slots, grade=grade)
    assert done == evaluations, done
    return (time.process_time() - started) / done * 1e6


def busy_share(contender, slots, is_async, method, summary=statistics.fmean):
    """The share of slots in use for as long as there is that much work: until fewer evaluations are left.

    Latencies are log-normal, and differ fourfold between models. Only the first 20 seconds count.
    """
    spans, rng, over_at = [], random.Random(0), time.perf_counter() + 20
    skill = {name: rng.uniform(0.25, 0.45) for names in MODELS.values() for name in names}

    def draw(models, question):
        luck = random.Random(f"{models}{question}")
        seconds = min(5.0, 0.05 * (1 + int(models["solver"][1]) / 3) * luck.lognormvariate(0, 1))
        return seconds * (time.perf_counter() < over_at), luck.random() < sum(map(skill.get, models.values()))

    class Async(Idle):
        async def run(self, question):
            started, (seconds, right) = time.perf_counter(), draw(self.models, question)
            await asyncio.sleep(seconds)
            spans.append((started, time.perf_counter()))
            return "yes" if right else "no"

    class Sync(Idle):
        def run(self, question):
            started, (seconds, right) = time.perf_counter(), draw(self.models, question)
            time.sleep(seconds)
            spans.append((started, time.perf_counter()))
            return "yes" if right else "no"

    evaluations = slots * (40 if method == "brute_force" else 100)
    CONTENDERS[contender](Async if is_async else Sync, MODELS, dataset(evaluations), slots, method)
    first, last = min(spans)[0], min(over_at, sorted(end for _, end in spans)[-slots])
    starts, ends = (sorted(times) for times in zip(*spans, strict=True))
    moments = (first + (last - first) * (step + 0.5) / 2_000 for step in range(2_000))
    return summary(bisect.bisect(starts, at) - bisect.bisect(ends, at) for at in moments) / slots


def peak_mb(contender, size, what):
    """Peak memory over 2,000 evaluations whose outputs, or whose LLM responses, each have `size` characters."""
    from tests.loopback import ChatServer

    with ChatServer() as server:
        server.reply = lambda model, prompt: "x" * size

        class Agent(Idle):
            def run(self, question):
                if what == "outputs":
                    return question + "x" * size
                return server.ask(self.models["solver"], f"{self.models['planner']} {question}")[:3]

        CONTENDERS[contender](Agent, MODELS, dataset(2_000), 20)
    return _peak_mb()


def _peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _warmed(measure, contender, *args):
    logging.disable()
    CONTENDERS[contender](Idle, MODELS, dataset(200), 20)
    return measure(contender, *args)


def row(title, form, measure, *args, repeats=1, contenders=CONTENDERS):
    figures = {name: [] for name in contenders}
    for _ in range(repeats):
        for name in contenders:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures[name].append(pool.submit(_warmed, measure, name, *args).result())
    medians = {name: statistics.median(values) for name, values in figures.items()}
    cells = [format(medians[name], form) if name in medians else "" for name in CONTENDERS]
    print(f"| {title} | {' | '.join(cells)} | {medians['rolecast'] / medians['agentopt-py']:.2f} |", flush=True)


def header(title):
    print(f"\n| {title} | {' | '.join(CONTENDERS)} | rolecast ÷ agentopt-py |\n|---|---|---|---|---|")


def overhead():
    header("µs of CPU per evaluation")
    for agent, kind, evaluations, slots in (
        (Idle, "async", 20_000, 20),
        (Idle, "async", 20_000, 200),
        (Idle, "async", 200_000, 200),
        (IdleSync, "sync", 20_000, 200),
    ):
        row(f"{evaluations:,} {kind}, {slots} slots", ".0f", cpu_us, evaluations, slots, agent, repeats=3)
    row("20,000 async, 200 slots, regex `eval_fn`", ".0f", cpu_us, 20_000, 200, Idle, grade_by_pattern, repeats=3)


def slots():
    header("slots busy")
    for method, contenders in (("brute_force", CONTENDERS), ("arm_elimination", ("rolecast", "agentopt-py"))):
        for count, is_async in ((200, False), (1_000, True)):
            title = f"{count:,} {'async' if is_async else 'sync'}, {method}"
            row(title, ".0%", busy_share, count, is_async, method, contenders=contenders)
    title, measure = "200 sync, arm_elimination, median over time", (200, False, method, statistics.median)
    row(title, ".0%", busy_share, *measure, contenders=contenders)


def memory():
    header("peak MB")
    for what in ("outputs", "responses"):
        for size in (1_000, 250_000):
            row(f"2,000 {what} of {size // 1000} kB", ".0f", peak_mb, size, what)


def searches():
    """A service's use: many short searches on one Engine, each of other data, with real calls and a store on disk."""
    from tests.loopback import PRICES, ChatServer

    async def run(server, store):
        def agent(models, question):
            return server.ask(models["solver"], question)

        async with rolecast.Engine(store, model_prices=PRICES) as engine:
            for done in range(1, 1_101):
                rows = [(f"{done} {i}", "yes") for i in range(4)]
                async with engine.search(rolecast.Problem(agent, {"solver": ["a", "b"]}, rows, grade)) as search:
                    await search.results()
                server.requests.clear()
                if done % 200 == 100:
                    gc.collect()
                    print(f"| {done:,} | {_peak_mb():.1f} | {sys.getallocatedblocks():,} |", flush=True)

    logging.disable()
    print("\n| searches on one Engine | peak MB | Python's live blocks |\n|---|---|---|")
    with ChatServer() as server, tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(server, f"{folder}/runs.db"))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("overhead", "slots", "memory", "searches"):
        {"overhead": overhead, "slots": slots, "memory": memory, "searches": searches}[name]()
