"""A provider that misbehaves on cue, and a short way to run a search against it."""

import asyncio
import json
import time

from aiohttp import web

import rolecast
from tests.loopback import PRICES, ChatServer

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


class Scripted(ChatServer):
    """`script(model, prompt, n)` gives a handler for the nth arrival of that request, or None for a good reply."""

    def __init__(self, script=lambda model, prompt, n: None, delay_s=0.0):
        super().__init__(delay_s)
        self.script, self.arrivals, self.peak, self._open = script, [], 0, 0

    async def handle(self, request):
        body = await request.json()
        asked = body["model"], body["messages"][-1]["content"]
        handler = self.script(*asked, len(self.times(*asked)))
        self.arrivals.append((*asked, time.monotonic()))
        self._open += 1
        self.peak = max(self.peak, self._open)
        try:
            if handler is None and body.get("stream"):
                handler = stream(text("one "), text("two"), *ENDING)
            return await (handler or super().handle)(request)
        finally:
            self._open -= 1

    def times(self, model, prompt):
        return [at for *asked, at in self.arrivals if asked == [model, prompt]]

    def streaming(self, client, model, prompt):
        request = self._request(model, prompt)
        return client.stream("POST", request["url"], json=request["json"] | {"stream": True})


def respond(status, body=None, **headers):
    async def handler(request):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.json_response(body or {"error": {"message": "no"}}, status=status, headers=named)

    return handler


async def drop(request):
    request.transport.close()
    return web.Response()


async def stall(request):
    await asyncio.sleep(3600)


def text(content):
    return {"choices": [{"index": 0, "delta": {"content": content}}]}


OPENING = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}
OVERLOADED = {"error": {"type": "overloaded_error", "message": "busy"}}
ENDING = ({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": USAGE}, "[DONE]")


def stream(*events):
    """Each event is an object to send, `[DONE]`, or a handler to run at that point."""

    async def handler(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            if callable(event):
                await event(request)
            else:
                await response.write(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
            await asyncio.sleep(0.005)
        return response

    return handler


def content(line):
    event = json.loads(line[6:]) if line.startswith("data: {") else {}
    return event["choices"][0]["delta"].get("content", "") if "choices" in event else ""


async def search(
    agent, points=1, models="a", eval_fn=lambda expected, actual: actual == expected, expected=None, **how
):
    """Datapoint i is expected to give `expected`, or else what ChatServer says for model `a`."""
    engine_options = {"store", "max_concurrent", "limits", "model_prices", "cache", "max_retries"}
    settings = {"model_prices": PRICES} | {name: how.pop(name) for name in engine_options & how.keys()}
    dataset = [(str(i), expected or f"a:{i}") for i in range(points)]
    roles = models if isinstance(models, dict) else {"m": list(models)}
    problem = rolecast.Problem(agent, roles, dataset, eval_fn, version="1")
    async with rolecast.Engine(**settings) as engine, engine.search(problem, method="brute_force", **how) as running:
        return await running.results()


def asker(server, kind):
    """An agent that makes one call."""

    async def asynchronous(models, x):
        return await server.aask(models["m"], x)

    return asynchronous if kind == "async" else lambda models, x: server.ask(models["m"], x)
