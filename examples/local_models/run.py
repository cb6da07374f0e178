"""Searches an unchanged agent on two real models and applies the pick. The server's own counters check both."""

import asyncio
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from agent import answer
from server import COUNTERS, MODELS, PRICES, counted_by_server, models_served

import rolecast
from rolecast import scorers

ROWS = rolecast.load_dataset(Path(__file__).with_name("questions.csv"))
QUESTIONS = [question for question, _ in ROWS]


def main():
    with models_served(__doc__) as url, tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch) / "runs.db"
        export = Path(scratch) / "best.yaml"
        roles = asyncio.run(discover())
        before = counted_by_server(url)
        results = asyncio.run(search(roles, store))
        results.print_summary()
        compare(counted_by_rolecast(store), since(before, url))

        results.to_yaml(export)
        before = counted_by_server(url)
        with rolecast.apply(export):
            print(f"\nWith the pick applied: {QUESTIONS[0]} {answer(QUESTIONS[0])}")
        used = {model for (model, _), tokens in since(before, url).items() if tokens}
        print(f"The server answered with {' and '.join(sorted(used))}.")
        if used != set(results.best.models.values()):
            sys.exit("That is not the pick.")


async def discover():
    async with rolecast.Engine(max_concurrent=1, model_prices=PRICES) as engine:
        return await engine.discover(answer, QUESTIONS[:3])


async def search(roles, store):
    problem = rolecast.Problem(answer, dict.fromkeys(roles, tuple(MODELS)), ROWS, scorers.contains, roles=roles)
    # A report counts the tokens of a cached reply too, and the server never sees those calls. So: no cache.
    async with (
        rolecast.Engine(store=store, cache=False, max_concurrent=1, model_prices=PRICES) as engine,
        engine.search(problem, method="brute_force") as running,
    ):
        return await running.results()


def since(before, url):
    return {key: tokens - before[key] for key, tokens in counted_by_server(url).items()}


def counted_by_rolecast(store):
    report = subprocess.run(
        [sys.executable, "-m", "rolecast", "report", store, "--json"], check=True, stdout=subprocess.PIPE
    )
    counts = Counter()
    for usage in json.loads(report.stdout)["usage"]:
        counts.update({(usage["model"], kind): usage[kind] for kind in COUNTERS})
    return counts


def compare(ours, theirs):
    print(f"\n{'model':14}{'':15}{'rolecast':>9}{'server':>9}")
    for model, kind in theirs:
        print(f"{model:14}{kind:15}{ours[model, kind]:9,}{theirs[model, kind]:9,}")
    if ours != theirs or not all(theirs.values()):
        sys.exit("The counts differ.")
    print("The counts are equal.")


if __name__ == "__main__":
    main()
