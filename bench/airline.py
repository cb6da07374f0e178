"""How often a search from a log proves something false, on real conversations with simulated models.

    python -m bench.airline [SEARCHES]

The log is `airline.jsonl` among the recorded data: conversations published with tau-bench (sierra-research, MIT).
A stand-in answers each call as the log did, but a model gets the first write of a conversation wrong with a set chance.
Today's model does so too, and each rival does so in 16 more conversations in 100, which is just past the margin.
"""

import asyncio
import json
import logging
import os
import random
import sys

import rolecast
from bench import recorded
from tests.logs import shop

TODAY = "gpt-4o"
MARGIN = 0.15
LOOK_UPS = dict.fromkeys(["get_*", "search_*", "list_*", "calculate", "think"], "read")
PRICES = {
    name: {"input_price": price, "output_price": 4 * price}
    for name, price in {TODAY: 2.5, "faithful": 0.5, "careless": 0.4, "rival": 0.3}.items()
}


def _key(messages):
    return tuple(message.get("content") or "" for message in messages[1:])


class Airline:
    """A script for `shop.Provider`. `errs(model, conversation)` says whether to get that one's first write wrong."""

    def __init__(self, path, errs):
        self.errs = errs
        self.replies = {}
        self.writing = self.conversations = 0
        for line in path.read_text().splitlines():
            messages, has_written = json.loads(line)["messages"], False
            for i, message in enumerate(messages):
                if message["role"] == "assistant":
                    names = [call["function"]["name"] for call in message.get("tool_calls") or ()]
                    writes = any(not name.startswith(tuple(p.strip("*") for p in LOOK_UPS)) for name in names)
                    is_first_write, has_written = writes and not has_written, writes or has_written
                    self.replies[_key(messages[:i])] = message, self.conversations if is_first_write else None
            self.conversations += 1
            self.writing += has_written

    def __call__(self, model, messages):
        message, conversation = self.replies[_key(messages)]
        if conversation is None or not self.errs(model, conversation):
            return message
        call = message["tool_calls"][0]
        arguments = json.loads(call["function"]["arguments"])
        return shop.calling(call["function"]["name"], call["id"], **arguments | {next(iter(arguments)): "WRONG"})


async def search(runs, candidates, seed=0):
    roles = {"agent": rolecast.Role(TODAY)}
    problem = rolecast.Problem.from_log(runs, {"agent": candidates}, roles=roles, tools=LOOK_UPS)
    async with (
        rolecast.Engine(model_prices=PRICES) as engine,
        engine.search(problem, goal=f"match:{MARGIN}", seed=seed) as running,
    ):
        return await running.results()


def main(searches):
    logging.disable(logging.WARNING)
    path = recorded.FOLDER / "airline.jsonl"
    runs, draws, chances = rolecast.load_log(path), random.Random(0), {TODAY: 0.1}
    script = Airline(path, lambda model, conversation: draws.random() < chances[model])
    rivals = ["careless", "rival"]
    chances |= dict.fromkeys(rivals, chances[TODAY] + (MARGIN + 0.01) * script.conversations / script.writing)
    false = 0
    with shop.Provider(script) as provider:
        os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", OPENAI_API_KEY="none")
        for seed in range(searches):
            provider.requests.clear()
            false += asyncio.run(search(runs, rivals, seed)).decision.status == "proven"
            print(f"{false} of {seed + 1} searches proved a rival ({len(provider.requests):,} calls)", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 60)
