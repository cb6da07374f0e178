"""How much of a rate limit is used and how many requests are refused, beside agentopt-py and a bare asyncio floor.

python -m bench.rate_limits [EVALUATIONS]

A simulated provider, in a process of its own, allows 40 requests a second and answers in 50 ms. Each evaluation is
one httpx call with no retries of its own, 50 at a time. The floor is told the limit, and only spaces its calls.
"Used" is the calls accepted over what the limit allows from the first request to the last, so a provider's initial
allowance can take it past 100 %. It is left out where many evaluations were lost, since such a run ends within seconds.
"""

import asyncio
import contextlib
import io
import logging
import math
import multiprocessing
import sys
import time

import httpx
from aiohttp import web

import rolecast
from bench.allowances import Bucket, FixedWindow, SlidingWindow
from bench.contenders import grade, with_agentopt, with_asyncio

RATE, SLOTS, TOKENS = 40, 50, 1100
SERVERS = {"bucket": Bucket, "fixed window": FixedWindow, "sliding window": SlidingWindow}
TOLD = {
    "429s alone": {},
    "429s with retry-after": {"retry_after": True},
    "declared rpm": {"limit": rolecast.Limit(rpm=60 * RATE)},
    "declared tpm": {"limit": rolecast.Limit(tpm=60 * RATE * TOKENS)},
    "headers, requests": {"unit": "requests"},
    "headers, tokens": {"unit": "tokens"},
}


def serve(pipe, server, retry_after, unit):
    allowance, accepted, refused = SERVERS[server](RATE), [], []
    scale = TOKENS if unit == "tokens" else 1

    async def complete(request):
        await request.read()
        now, headers = time.monotonic(), {}
        if not (wait_s := allowance.wait_s(1, now)):
            allowance.take(1, now)
        (refused if wait_s else accepted).append(now)
        if unit:
            left, reset_s = allowance.state(now)
            fields = {"limit": 60 * RATE * scale, "remaining": int(left * scale), "reset": f"{reset_s:.3f}s"}
            headers = {f"x-ratelimit-{field}-{unit}": str(value) for field, value in fields.items()}
        if wait_s:
            headers |= {"retry-after": str(math.ceil(wait_s))} if retry_after else {}
            return web.json_response({"error": {"code": "rate_limit_exceeded"}}, status=429, headers=headers)
        await asyncio.sleep(0.05)
        usage = {"prompt_tokens": TOKENS - 100, "completion_tokens": 100}
        return web.json_response({"choices": [{"message": {"content": "yes"}}], "usage": usage}, headers=headers)

    async def run():
        app = web.Application()
        app.router.add_post("/v1/chat/completions", complete)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        pipe.send(runner.addresses[0][1])
        await asyncio.to_thread(pipe.recv)
        pipe.send((accepted, refused))

    asyncio.run(run())


def measure(contender, evaluations, server, limit=None, retry_after=False, unit=None):
    """Returns the evaluations that got an answer, the share of the rate used, and the share of requests refused."""
    processes = multiprocessing.get_context("spawn")
    pipe, theirs = processes.Pipe()
    process = processes.Process(target=serve, args=(theirs, server, retry_after, unit), daemon=True)
    process.start()
    url, kept, next_at = f"http://127.0.0.1:{pipe.recv()}/v1/chat/completions", [], 0.0

    class Agent:
        def __init__(self, models):
            self.model = models["solver"]

        async def run(self, given):
            nonlocal next_at
            if contender == "asyncio":
                next_at = max(next_at, time.monotonic()) + 1 / (0.98 * RATE)
                await asyncio.sleep(next_at - time.monotonic())
            async with httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as client:
                body = {"model": self.model, "messages": [{"role": "user", "content": given}]}
                reply = (await client.post(url, json=body)).raise_for_status().json()
            kept.append(given)
            return reply["choices"][0]["message"]["content"]

    async def search():
        prices, limits = {"m": {"input_price": 1, "output_price": 2}}, {"m": limit} if limit else None
        async with (
            rolecast.Engine(max_concurrent=SLOTS, limits=limits, model_prices=prices) as engine,
            engine.search(rolecast.Problem(Agent, models, dataset, grade, version="1"), "brute_force") as running,
        ):
            await running.results()

    class Unfailing(Agent):  # the floor has no way to deal with an error
        async def run(self, given):
            with contextlib.suppress(httpx.HTTPStatusError):
                return await super().run(given)

    models, dataset = {"solver": ["m"]}, [(f"question {i}", "yes") for i in range(evaluations)]
    try:
        if contender == "rolecast":
            asyncio.run(search())
        elif contender == "asyncio":
            with_asyncio(Unfailing, models, dataset, SLOTS)
        else:
            with contextlib.redirect_stderr(io.StringIO()):
                with_agentopt(Agent, models, dataset, SLOTS)
        pipe.send(None)
        accepted, refused = pipe.recv()
    finally:
        process.kill()
        process.join()
    seconds = max(accepted + refused) - accepted[0] + 1 / RATE
    return len(kept), len(accepted) / seconds / RATE, len(refused) / (len(accepted) + len(refused))


def main(evaluations):
    logging.disable(logging.WARNING)
    print(f"{'provider':16}{'limit told by':24}{'contender':13}{'kept':>7}{'used':>8}{'refused':>9}")
    for server in SERVERS:
        runs = [*(("rolecast", told) for told in TOLD), ("agentopt-py", "429s alone"), ("asyncio", "declared rpm")]
        for contender, told in runs:
            kept, used, refused = measure(contender, evaluations, server, **TOLD[told])
            share = f"{used:.1%}" if kept >= 0.9 * evaluations else "-"
            print(f"{server:16}{told:24}{contender:13}{kept:7}{share:>8}{refused:9.1%}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1200)
