"""CPU and memory to read a large store, beside the floor: a scan of its evaluations that parses their calls.

python -m bench.large_store [--rows 10000] [--roles 8]

The store is simulated. It has a reference and three combinations' runs on every row, with one call for each role.
Each reader runs in a process of its own, and its memory is that process's peak.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import resource
import sqlite3
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor

from rolecast.core.calls import Call, Usage
from rolecast.core.objective import Objective
from rolecast.core.outcomes import Outcome, Score
from rolecast.engine.results import load_results
from rolecast.store.catalogue import stored_search
from rolecast.store.evidence import StoredEvidence
from rolecast.store.location import locate
from rolecast.store.reader import SearchReader
from rolecast.store.records import Ending, Spec
from rolecast.store.store import Store
from rolecast.store.writer import SearchWriter

RUNS = (0, -1), (0, 0), (1, 0), (2, 0)  # each is an arm and a repeat


async def write(path, rows, roles):
    labels = {f"role{number}": ["large", "medium", "small", "tiny"] for number in range(roles)}
    keys = [f"{row:024x}" for row in range(rows)]
    spec = Spec("1", labels, labels, keys, Objective(), "auto", scorer="1", baseline=0, labelled=False)
    draw = random.Random(0).random
    store = await Store.open(locate(path))
    writer = SearchWriter(store, await store.find_search(spec, fresh=False))
    await writer.begin_run(spec, [(key, None) for key in keys], keep_record=False)
    for arm, repeat in RUNS:
        status, score = ("ungraded", None) if repeat else ("scored", Score(1.0))
        for key in keys:
            about = {"finish_reason": "stop", "digest": key[-16:], "site": "agent.py:12"}
            calls = [
                Call("openai", model, Usage(1000, 100), draw() / 100, time.time(), draw(), role=role, **about)
                for role, model in spec.space.models(arm).items()
            ]
            outcome = Outcome(status, score, 0.01, True, 0.5, 0.01, calls, "output", "text")
            await writer.add_evaluations([(spec.combination(arm), key, repeat, outcome)])
    await writer.end_run(Ending("complete", ceiling=await writer.last_evaluation()))
    await store.close()


def measure(path, name):
    """CPU in seconds, and peak memory in MB."""
    search, spec, _ = stored_search(locate(path), None)
    evidence = StoredEvidence(SearchReader(locate(path), search, spec))
    read = {
        "floor": lambda: (
            json.loads(text) for (text,) in sqlite3.connect(path).execute("SELECT calls FROM evaluations")
        ),
        "results": lambda: [load_results(path)],
        "rows": evidence.rows,
        "usage": evidence.usage,
        "traces": lambda: evidence.traces(spec.space.models(1)),
    }[name]
    began = time.process_time()
    deque(read(), maxlen=0)
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--roles", type=int, default=8)
    args = parser.parse_args()
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        asyncio.run(write(path := f"{folder}/s.db", args.rows, args.roles))
        print(f"{len(RUNS) * args.rows:,} evaluations\n{'reader':<10}{'CPU':>9}{'of floor':>10}{'peak':>9}")
        for name in ("floor", "results", "rows", "usage", "traces"):
            cpu_s, peak_mb = processes.submit(measure, path, name).result()
            if name == "floor":
                floor_s = cpu_s
            print(f"{name:<10}{cpu_s:>7.2f} s{cpu_s / floor_s:>10.1f}{peak_mb:>6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
