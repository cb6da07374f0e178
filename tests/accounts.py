"""A simulated provider that keeps its own bill, and an agent for it that is cheap to run a thousand at a time."""

import asyncio
import random
import time
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from tests.loopback import PRICES, Server


class Billing(Server):
    """Writes `tokens` a reply, but one in `every` is `longer` times as long and `slower` times as slow.

    `fault(model, key, prompt)` may give a response to send instead. `served` lists (model, key, time) of each reply.
    """

    def __init__(self, delay_s=0.0, *, tokens=100, every=None, longer=100, slower=20, seed=0):
        self.delay_s, self.tokens, self.every, self.longer, self.slower = delay_s, tokens, every, longer, slower
        self.fault = lambda model, key, prompt: None
        self.headers = lambda key: {}
        self.arrivals, self.served, self.costs = Counter(), [], []
        self._rng = random.Random(seed)

    async def handle(self, request):
        body = await request.json()
        model, prompt = body["model"], body["messages"][-1]["content"]
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        self.arrivals[model] += 1
        if (response := self.fault(model, key, prompt)) is not None:
            return response
        long = self.every and self._rng.randrange(self.every) == 0
        wanted = self.tokens * (self.longer if long else 1)
        written = min(wanted, body.get("max_tokens", wanted))
        self.costs.append((20 * PRICES[model]["input_price"] + written * PRICES[model]["output_price"]) / 1e6)
        await asyncio.sleep(self.delay_s * (self.slower if long else 1))
        self.served.append((model, key, time.monotonic()))
        choice = {
            "message": {"content": f"{model}:{prompt}"},
            "finish_reason": "length" if written < wanted else "stop",
        }
        usage = {"prompt_tokens": 20, "completion_tokens": written}
        return web.json_response({"model": model, "choices": [choice], "usage": usage}, headers=self.headers(key))

    @asynccontextmanager
    async def client(self):
        """Yields `ask(model, prompt, key="", **parameters)`."""

        async def ask(model, prompt, key="", **parameters):
            body = {"model": model, "messages": [{"role": "user", "content": str(prompt)}], **parameters}
            headers = {"authorization": f"Bearer {key}"} if key else {}
            async with session.post(f"{self.url}/v1/chat/completions", json=body, headers=headers) as response:
                response.raise_for_status()
                return (await response.json())["choices"][0]["message"]["content"]

        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            yield ask


def error(status, message="no", code=None, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response({"error": {"message": message, "code": code}}, status=status, headers=named)
