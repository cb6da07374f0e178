"""CPU for the summary, the JSON and the HTML report of large searches, beside the floor: a scan that parses all calls.

python -m bench.report [--keep FOLDER]

Each search has 8 roles of 4 candidates and 10,000 rows. The agents are simulated. `match` is a real search of an agent
that only charges a price. `wide` and `deep` are written straight to a store, with a traced call for each role: 4,500
evaluations of 150 combinations, and 40,000 of four. Each figure is from a new process, so it includes the imports.
"""

import argparse
import asyncio
import io
import json
import multiprocessing
import random
import sqlite3
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import rolecast
from rolecast.core.calls import Call, Usage
from rolecast.core.objective import Objective
from rolecast.core.outcomes import Outcome, Score
from rolecast.engine.results import load_results
from rolecast.store.location import locate
from rolecast.store.records import Ending, Spec
from rolecast.store.store import Store
from rolecast.store.writer import SearchWriter

ROWS = 10_000
PRICES = {"large": 8e-3, "medium": 2e-3, "small": 6e-4, "tiny": 2e-4}
ROLES = {f"role{number}": list(PRICES) for number in range(8)}


def is_right(models, row):
    """Every third role needs a large model, and any run may go wrong by chance."""
    risk = sum(0.08 * list(PRICES).index(model) for model in list(models.values())[::3])
    return random.Random(f"{row} {models}").random() > 0.05 + risk


async def match(path):
    async def agent(models, row):
        rolecast.charge(sum(map(PRICES.get, models.values())))
        return f"answer {row}" if is_right(models, row) else "mistake"

    rows = [(row, f"answer {row}") for row in range(ROWS)]
    problem = rolecast.Problem(agent, ROLES, rows, lambda expected, actual: expected == actual, version="1")
    options = {"goal": "match:0.02", "baseline": dict.fromkeys(ROLES, "large")}
    async with rolecast.Engine(path) as engine, engine.search(problem, **options) as search:
        await search.results()


def call(role, model, row):
    request = {"model": model, "messages": [{"role": "user", "content": f"As {role}, see to case {row}. " * 20}]}
    reply = {"choices": [{"message": {"role": "assistant", "content": f"{model} on case {row}. " * 10}}]}
    about = {"role": role, "finish_reason": "stop", "site": "agent.py:12", "digest": f"{row:016x}"}
    bodies = {"request": json.dumps(request).encode(), "reply": json.dumps(reply).encode()}
    return Call("openai", model, Usage(1000, 100), PRICES[model], time.time(), 0.1, **about, **bodies)


async def written(path, sizes):
    """A store in which today's combination, and then random ones, ran on so many rows each."""
    keys = [f"{row:024x}" for row in range(ROWS)]
    spec = Spec("1", ROLES, ROLES, keys, Objective(), "auto", scorer="1", baseline=0)
    store = await Store.open(locate(path))
    writer = SearchWriter(store, await store.find_search(spec, fresh=False))
    await writer.begin_run(spec, [(key, None) for key in keys], keep_record=False)
    arms = [0, *random.Random(0).sample(range(1, spec.space.size), len(sizes) - 1)]
    for arm, size in zip(arms, sizes, strict=True):
        models, batch = spec.space.models(arm), []
        for row, key in enumerate(keys[:size]):
            calls, right = [call(*pair, row) for pair in models.items()], is_right(models, row)
            cost_usd, output = sum(each.cost_usd for each in calls), f"answer {row}" if right else "mistake"
            outcome = Outcome("scored", Score(float(right)), cost_usd, True, 0.8, 0.0, calls, output, "text")
            batch.append((spec.combination(arm), key, 0, outcome))
        await writer.add_evaluations(batch)
    await writer.end_run(Ending("complete", ceiling=await writer.last_evaluation()))
    await store.close()


SEARCHES = {
    "match": match,
    "wide": lambda path: written(path, [510] * 3 + [20] * 146 + [50]),
    "deep": lambda path: written(path, [ROWS] * 4),
}


def measure(path, job):
    """The number of evaluations, and the CPU in seconds of all threads. Loading the results is not counted."""
    results = load_results(path)
    began = time.process_time()
    if job == "floor":
        for (calls,) in sqlite3.connect(path).execute("SELECT calls FROM evaluations"):
            json.loads(calls or "[]")
    elif job == "summary":
        results.print_summary(io.StringIO())
    elif job == "to_dict":
        results.to_dict()
    else:
        results.to_html(path.with_suffix(".html"))
    return results.evaluations, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="Keep the stores in this folder, and use those that are there.")
    keep, jobs = parser.parse_args().keep, ("floor", "summary", "to_dict", "to_html")
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        print(f"{'search':<8}{'evaluations':>12}" + "".join(f"{job:>10}" for job in jobs))
        for name, make in SEARCHES.items():
            if not (path := Path(keep or folder, f"{name}.db")).exists():
                asyncio.run(make(path))
            counts, times = zip(*(processes.submit(measure, path, job).result() for job in jobs), strict=True)
            print(f"{name:<8}{counts[0]:>12,}" + "".join(f"{cpu_s:>8.2f} s" for cpu_s in times), flush=True)


if __name__ == "__main__":
    main()
