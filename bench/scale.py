"""The CPU and memory of large searches, and the time of what is done with their results, with default thread settings.

    python -m bench.scale match [--rows 10000]    8 roles of 4 candidates, no labels, goal match:0.01
    python -m bench.scale best                    1,024 combinations on 200 rows

The agent is simulated. It makes no call and charges for each role, so nearly all of the time is rolecast's own.
"""

import argparse
import asyncio
import random
import resource
import tempfile
import time
from pathlib import Path

import rolecast

PRICES = {"large": 8e-4, "medium": 2e-4, "small": 5e-5, "tiny": 1e-5}
SLIPS = {"large": 0.002, "medium": 0.002, "small": 0.01, "tiny": 0.05}  # in every other role; the rest are easy


async def agent(models, number):
    rng = random.Random(f"{models} {number}")
    rolecast.charge(sum(PRICES[model] for model in models.values()))
    slipped = any(rng.random() < SLIPS[model] * (1 + 3 * (role % 2)) / 4 for role, model in enumerate(models.values()))
    return f"answer {number + slipped * rng.randrange(1, 1_000)}"


async def search(goal, rows, store):
    models = {f"role{role}": list(PRICES) for role in range(8 if goal == "match" else 5)}
    if goal == "match":
        problem = rolecast.Problem(agent, models, eval_fn=rolecast.scorers.exact, inputs=range(rows))
        options = {"goal": "match:0.01", "baseline": dict.fromkeys(models, "large")}
    else:
        problem = rolecast.Problem(agent, models, [(n, f"answer {n}") for n in range(200)], rolecast.scorers.exact)
        options = {}
    async with rolecast.Engine(store) as engine, engine.search(problem, **options) as running:
        return await running.results()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("goal", choices=("match", "best"))
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        began = time.process_time()
        results = asyncio.run(search(options.goal, options.rows, folder / "s.db"))
        cpu_s = time.process_time() - began
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{results.decision.status}, after {results.evaluations:,} evaluations")
        print(f"search: {cpu_s:.1f} s of CPU, {1000 * cpu_s / results.evaluations:.2f} ms each, {peak_mb} MB at most")
        steps = {
            "to_dict": results.to_dict,
            "summary": lambda: str(results),
            "to_yaml": lambda: results.to_yaml(folder / "best.yaml"),
            "to_csv": lambda: results.to_csv(folder / "ranking.csv"),
            "to_html": lambda: results.to_html(folder / "report.html"),
        }
        for step, work in steps.items():
            began = time.process_time()
            work()
            print(f"{step}: {time.process_time() - began:.2f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
