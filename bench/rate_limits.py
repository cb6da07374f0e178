"""How much of a rate limit is used and how many requests are refused, beside agentopt-py and a bare asyncio floor.

python -m bench.rate_limits [EVALUATIONS [WORD ...]]

Simulated providers on loopback allow 40 requests a second and answer 50 ms after the round trip. Each evaluation is
one call, 50 at a time. Two searches run side by side, each in a process of its own. Words pick the rows that
contain them. The floor is told the limit, and only spaces its calls.
"Used" is the calls accepted over what the limit allows from the first request to the last, so a provider's initial
allowance can take it past 100 %. It is left out where evaluations were lost, since such a run ends within seconds.
"""

import asyncio
import contextlib
import io
import logging
import math
import multiprocessing
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import openai
from aiohttp import web

import rolecast
from bench.allowances import Bucket, FixedWindow, SlidingWindow
from bench.contenders import grade, with_agentopt, with_asyncio

RATE, SLOTS, TOKENS = 40, 50, 1100
SIDE_BY_SIDE, STAGGER_S = 2, 6.0
PROVIDERS = {"bucket": Bucket, "fixed window": FixedWindow, "sliding window": SlidingWindow}


@dataclass(frozen=True)
class Case:
    told: str
    client: str = "httpx"
    round_trip_ms: int = 0
    contender: str = "rolecast"

    @property
    def cells(self):
        return [self.contender, self.told, self.client, f"{self.round_trip_ms} ms"]


CASES = [
    Case("429s"),
    Case("429s", "openai, async", 80),
    Case("429s, retry-after", "openai, sync", 200),
    Case("declared tpm", "openai, sync", 20),
    Case("request headers", "openai, async", 20),
    Case("declared rpm", contender="asyncio"),
    Case("429s", contender="agentopt-py"),
]


def serve(pipe, case, provider):
    allowance, accepted, refused = PROVIDERS[provider](RATE), [], []
    one_way_s = case.round_trip_ms / 2000

    async def complete(request):
        await request.read()
        await asyncio.sleep(one_way_s)
        now, headers = time.monotonic(), {}
        if not (wait_s := allowance.wait_s(1, now)):
            allowance.take(1, now)
        (refused if wait_s else accepted).append(now)
        if case.told == "request headers":
            left, reset_s = allowance.state(now)
            fields = {"limit": 60 * RATE, "remaining": int(left), "reset": f"{reset_s:.3f}s"}
            headers = {f"x-ratelimit-{field}-requests": str(value) for field, value in fields.items()}
        await asyncio.sleep(one_way_s + (0 if wait_s else 0.05))
        if wait_s:
            headers |= {"retry-after": str(math.ceil(wait_s))} if "retry-after" in case.told else {}
            return web.json_response({"error": {"code": "rate_limit_exceeded"}}, status=429, headers=headers)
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


def agent_for(case, url, kept):
    """An agent as a class, as agentopt-py requires. It adds each question that it gets an answer for to `kept`."""
    tls, next_at = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), 0.0  # an empty context spares loading certificates

    class Plain:
        def __init__(self, models):
            self.model = models["solver"]

        def body(self, given):
            return {"model": self.model, "messages": [{"role": "user", "content": given}]}

        async def run(self, given):
            async with httpx.AsyncClient(verify=tls, trust_env=False, timeout=60) as client:
                (await client.post(f"{url}/chat/completions", json=self.body(given))).raise_for_status()
            return kept.append(given) or "yes"

    class Spaced(Plain):
        async def run(self, given):
            nonlocal next_at
            next_at = max(next_at, time.monotonic()) + 1 / (0.98 * RATE)
            await asyncio.sleep(next_at - time.monotonic())
            with contextlib.suppress(httpx.HTTPStatusError):  # the floor has no way to deal with an error
                return await super().run(given)

    class Async(Plain):
        async def run(self, given):
            await sdk.chat.completions.create(**self.body(given))
            return kept.append(given) or "yes"

    class Sync(Plain):
        def run(self, given):
            sdk.chat.completions.create(**self.body(given))
            return kept.append(given) or "yes"

    if case.client == "httpx":
        return Spaced if case.contender == "asyncio" else Plain
    agent, client = (Sync, openai.OpenAI) if case.client == "openai, sync" else (Async, openai.AsyncOpenAI)
    sdk = client(base_url=url, api_key="simulated")
    return agent


def search(pipe, case, port, evaluations):
    logging.disable(logging.WARNING)
    agent = agent_for(case, f"http://127.0.0.1:{port}/v1", kept := [])
    models, dataset = {"solver": ["m"]}, [(f"question {i}", "yes") for i in range(evaluations)]

    async def with_rolecast():
        prices = {"m": {"input_price": 1, "output_price": 2}}
        limits = {"m": rolecast.Limit(tpm=60 * RATE * TOKENS)} if case.told == "declared tpm" else None
        async with (
            rolecast.Engine(max_concurrent=SLOTS, limits=limits, model_prices=prices) as engine,
            engine.search(rolecast.Problem(agent, models, dataset, grade, version="1"), "brute_force") as running,
        ):
            await running.results()

    if case.contender == "rolecast":
        asyncio.run(with_rolecast())
    else:
        with contextlib.redirect_stderr(io.StringIO()):
            (with_asyncio if case.contender == "asyncio" else with_agentopt)(agent, models, dataset, SLOTS)
    pipe.send(len(kept))


@contextlib.contextmanager
def started(target, *arguments):
    processes = multiprocessing.get_context("forkserver")
    pipe, theirs = processes.Pipe()
    process = processes.Process(target=target, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield pipe
    finally:
        process.kill()
        process.join()


def measure(case, provider, evaluations):
    """One cell of the table: the share of the rate used and the share of requests refused."""
    with started(serve, case, provider) as server, started(search, case, server.recv(), evaluations) as client:
        kept = client.recv()
        server.send(None)
        accepted, refused = server.recv()
    used = len(accepted) / (max(accepted + refused) - accepted[0] + 1 / RATE) / RATE
    first = f"{100 * used:.1f}" if kept >= 0.9 * evaluations else "-"
    lost = f", {evaluations - kept:,} lost" if kept < evaluations else ""
    return f"{first} / {100 * len(refused) / (len(accepted) + len(refused)):.1f}{lost}"


def main(evaluations, words):
    multiprocessing.set_forkserver_preload(["aiohttp.web", "httpx", "openai", "rolecast"])
    cases = [case for case in CASES if all(word in " ".join(case.cells) for word in words)]
    print("% of the rate used / % of requests refused\n")
    heads = ["contender", "limit told by", "client", "round trip", *PROVIDERS]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|", flush=True)
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        rows = {case: [] for case in cases}
        for number, (case, provider) in enumerate((case, provider) for case in cases for provider in PROVIDERS):
            rows[case].append(pool.submit(measure, case, provider, evaluations))
            time.sleep(STAGGER_S if number < SIDE_BY_SIDE else 0)  # starting up takes far more CPU than running
        for case, cells in rows.items():
            print("|", " | ".join([*case.cells, *(cell.result() for cell in cells)]), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 600, sys.argv[2:])
