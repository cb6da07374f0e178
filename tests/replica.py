"""One replica of a service, as a process: python -m tests.replica STORE PROVIDER OPTIONS

It prints each event as a line of JSON. The options are those of `Engine.search`, and `rows`.
"""

import asyncio
import json
import logging
import subprocess
import sys
import threading

import httpx
import structlog

import rolecast

SLOTS = 8


def problem(url, rows):
    client = httpx.Client(base_url=url, timeout=60)

    def agent(models, given):
        body = {"model": models["solver"], "messages": [{"role": "user", "content": str(given)}], "max_tokens": 100}
        return client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]

    dataset = [(i, f"{'ab'[i % 3 == 0]}:{i}") for i in range(rows)]
    return rolecast.Problem(agent, {"solver": ["a", "b"]}, dataset, lambda e, a: e == a, version="1")


class Replica:
    """Use as a context manager. `events` grows as the process reports them."""

    def __init__(self, store, url, **options):
        command = [sys.executable, "-m", "tests.replica", store, url, json.dumps(options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.events = []
        self._reader = threading.Thread(target=lambda: self.events.extend(map(json.loads, self.process.stdout)))
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.process.kill()
        self.wait()
        self.process.stdout.close()

    def count(self, kind):
        return sum(event["kind"] == kind for event in list(self.events))

    def wait(self):
        """The last event, once the process has ended."""
        self.process.wait()
        self._reader.join()
        return self.events[-1] if self.events else None


async def main(store, url, options):
    prices = {name: {"input_price": 1, "output_price": 2} for name in "ab"}
    async with (
        rolecast.Engine(store, max_concurrent=SLOTS, model_prices=prices) as engine,
        engine.search(problem(url, options.pop("rows")), "brute_force", **options) as search,
    ):
        async for event in search:
            print(json.dumps(event.to_dict()), flush=True)


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    asyncio.run(main(*sys.argv[1:3], json.loads(sys.argv[3])))
