"""Runs one search with whichever rolecast is on the path, and prints its figures: STORE URL SCENARIO.

It uses only what the released versions had, so that they and today's code can run the same agents.
"""

import asyncio
import functools
import inspect
import json
import os
import sys

import httpx

import rolecast

STORE, URL, SCENARIO = sys.argv[1:]
PRICES = {"dear": {"input_price": 10, "output_price": 20}, "cheap": {"input_price": 1, "output_price": 2}}
PROMPT = f"Written on {os.environ['WRITTEN_ON']}. Repeat"
CLIENT = httpx.Client()
ROWS = [f"row {number}" for number in range(12)]


def ask(model, text, **more):
    body = {"model": model, "messages": [{"role": "user", "content": f"{PROMPT} {text}"}], **more}
    return CLIENT.post(f"{URL}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]


def solve(models, given):
    return ask(models["solver"], given)


def act(given):
    return ask("dear", given, tools=[{"type": "function", "function": {"name": "refund", "parameters": {}}}])


def among(expected, actual, banned):
    return expected in actual and actual not in banned


def by_tag(expected, actual, tags):
    return expected in ask("dear", f"in {tags['lang']}: {actual}")


def same(expected, actual):
    return expected == actual


def search_of(scenario):
    models, pairs = {"solver": ["dear", "cheap"]}, [(row, row) for row in ROWS]
    if scenario == "labelled":
        return rolecast.Problem(solve, models, pairs, functools.partial(among, banned=["row 3"])), {}
    if scenario == "tagged":
        rows = [rolecast.Datapoint(row, row, {"lang": "de"}) for row in ROWS]
        return rolecast.Problem(solve, models, rows, by_tag), {"repeats": 2}
    tools = {"tools": "run"} if "tools" in inspect.signature(rolecast.Problem).parameters else {}
    roles = {"solver": rolecast.Role("dear")}
    return rolecast.Problem(act, models, inputs=ROWS, eval_fn=same, roles=roles, **tools), {}


async def main():
    problem, options = search_of(SCENARIO)
    async with (
        rolecast.Engine(STORE, model_prices=PRICES, cache=False) as engine,
        engine.search(problem, "brute_force", **options) as search,
    ):
        results = await search.results()
    combos = {combo.models["solver"]: [combo.score, combo.cost_usd] for combo in results.combos}
    figures = {name: getattr(results, name) for name in ("search_id", "evaluations", "reused", "spent_usd")}
    print(json.dumps(figures | {"combos": combos, "warnings": results.warnings, "code": rolecast.__file__}))


if __name__ == "__main__":
    asyncio.run(main())
