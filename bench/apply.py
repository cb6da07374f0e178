"""CPU per call under `rolecast.apply`, as a ratio to the bare call. The simulated provider runs in another process.

python -m bench.apply [--calls 10] [--rounds 41] [--kilobytes 1 30] [--clients httpx openai]

The export has three roles: one known by its caller, one by its prompt, and one that is never called. Bare and applied
batches take turns, and each figure is the median over rounds of their ratio.
"""

import argparse
import asyncio
import contextlib
import json
import logging
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import rolecast
from tests.loopback import ChatServer

WARM_UP = 3  # calls after the hooks go on or off, which a service does once
KEY = "sk-bench-0123456789abcdefghij"
EXPORT = """
triage: gpt-4.1-nano
write: {model: gpt-5-mini, effort: low}
review: gpt-4o-mini
rolecast:
  roles:
    triage: {model: gpt-4o, caller: triage}
    write: {model: gpt-4o, prompt: Write a reply}
    review: {model: gpt-4o, caller: review}
"""
CLIENTS = ("openai", "openai-async", "httpx", "httpx-async", "requests", "aiohttp")
CASES = {
    "model": "gpt-4.1-nano",
    "settings": "gpt-5-mini",
    "no rule": "gpt-4o",
    "observed": "gpt-4.1-nano",
    "noise": "gpt-4o",
}
"""Each with the model that must answer. An `observed` call is read as in a rollout. `noise` is a second bare batch."""


def serve(pipe):
    with ChatServer() as server:
        server.reply = lambda model, prompt: "Your order is on its way. " * 20
        pipe.send(server.url)
        pipe.recv()


def make_sender(name, url):
    """An async function from a body to the name of the model that answered, and what closes its client."""
    address = f"{url}/v1/chat/completions"
    headers = {"authorization": f"Bearer {KEY}"}
    waits = name.endswith("-async")
    if name.startswith("openai"):
        import openai

        client = (openai.AsyncOpenAI if waits else openai.OpenAI)(base_url=f"{url}/v1", api_key=KEY)

        async def send(body):
            reply = client.chat.completions.create(**body)
            return (await reply if waits else reply).model
    elif name == "aiohttp":
        import aiohttp

        client = aiohttp.ClientSession(headers=headers)

        async def send(body):
            async with client.post(address, json=body) as reply:
                return (await reply.json())["model"]
    else:
        import httpx
        import requests

        client = requests.Session() if name == "requests" else httpx.AsyncClient() if waits else httpx.Client()

        async def send(body):
            reply = client.post(address, json=body, headers=headers)
            return (await reply if waits else reply).json()["model"]

    return send, getattr(client, "aclose", None) or client.close


def make_body(case, kilobytes):
    system = "Write a reply. " if case == "settings" else "Sort the ticket. "
    turn = "My order has not arrived, and tracking shows nothing. " * 9
    turns = [{"role": ("user", "assistant")[n % 2], "content": turn} for n in range(2 * kilobytes - 1)]
    messages = [{"role": "system", "content": system + "Be brief and polite. " * 20}, *turns]
    return {"model": "gpt-4o", "messages": messages, "temperature": 0.2, "max_tokens": 300}


async def triage(send, body):
    return await send(body)


async def batch(send, case, body, calls, answered_by):
    for call in range(-WARM_UP, calls):
        if call == 0:
            began = time.process_time()
        model = await (triage(send, body) if case in ("model", "observed") else send(body))
    assert model == answered_by, model
    return (time.process_time() - began) / calls


async def measure(options, url, export):
    print(f"{'client':14}{'request':>9}{'bare':>10}", *(f"{case:>10}" for case in CASES))
    for name in options.clients:
        send, close = make_sender(name, url)
        for kilobytes in options.kilobytes:
            bares, ratios = [], {case: [] for case in CASES}
            for _ in range(options.rounds):
                for case, model in CASES.items():
                    body = make_body(case, kilobytes)
                    bares.append(await batch(send, case, body, options.calls, "gpt-4o"))
                    with contextlib.nullcontext() if case == "noise" else rolecast.apply(export) as applied:
                        if case == "observed":
                            applied._deployment.default.on_call = lambda call: None
                        ratios[case].append(await batch(send, case, body, options.calls, model) / bares[-1])
            figures = (f"{statistics.median(ratios[case]):9.2f}x" for case in CASES)
            size = len(json.dumps(body)) / 1000
            print(f"{name:14}{size:6.0f} kB{statistics.median(bares) * 1e6:7.0f} us", *figures, flush=True)
        if asyncio.iscoroutine(closing := close()):
            await closing


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--kilobytes", type=int, nargs="+", default=[1, 30])
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    options = parser.parse_args()
    logging.getLogger("rolecast").setLevel(logging.ERROR)  # one case fits no rule on purpose
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,))
    server.start()
    try:
        with tempfile.TemporaryDirectory() as folder:
            (export := Path(folder) / "best.yaml").write_text(EXPORT)
            asyncio.run(measure(options, ours.recv(), export))
    finally:
        ours.send(None)
        server.join()


if __name__ == "__main__":
    main()
