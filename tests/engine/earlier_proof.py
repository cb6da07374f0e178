"""Searches for a proof with whichever rolecast is on the path, and prints the status: STORE URL SCENARIO."""

import asyncio
import sys

import httpx

import rolecast

STORE, URL, SCENARIO = sys.argv[1:]
PRICES = {"dear": {"input_price": 10, "output_price": 20}, "cheap": {"input_price": 1, "output_price": 2}}
CLIENT = httpx.Client()


def solve(models, given):
    prompt = given % 3 if SCENARIO == "three prompts" else given
    body = {"model": models["solver"], "messages": [{"role": "user", "content": str(prompt)}]}
    reply = CLIENT.post(f"{URL}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
    return int(reply) % 3


def same(expected, actual):
    return expected == actual


async def main():
    rows = {"dataset": [(n, n % 3) for n in range(400)]} if SCENARIO == "labelled" else {"inputs": range(400)}
    problem = rolecast.Problem(solve, {"solver": ["dear", "cheap"]}, eval_fn=same, **rows)
    async with (
        rolecast.Engine(STORE, model_prices=PRICES) as engine,
        engine.search(problem, goal="match:0.1", baseline={"solver": "dear"}) as search,
    ):
        print((await search.results()).decision.status)


if __name__ == "__main__":
    asyncio.run(main())
