"""What a rollout and the proxy cost their host. The simulated provider runs in another process.

    python -m bench.live cpu                      CPU per call in a rollout, as a ratio to the bare call
    python -m bench.live delay [--litellm PATH]   the delay that the proxy adds, beside LiteLLM's proxy
    python -m bench.live streams                  1,000 streams open at once through the proxy
    python -m bench.live memory                   the memory of a worker over a million runs

PATH is the `litellm` command of an environment that has `litellm[proxy]`.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import httpx
from aiohttp import web

import rolecast
from bench.apply import KEY, make_body, make_sender, serve
from tests.loopback import Server
from tests.postgres import free_port

EXPORT = "sort: gpt-4.1-nano\nrolecast:\n  roles:\n    sort: {model: gpt-4o, prompt: Sort the ticket}\n"
BODY = make_body("model", 1)


@contextlib.contextmanager
def provider():
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,))
    process.start()
    try:
        yield ours.recv()
    finally:
        ours.send(None)
        process.join()


@contextlib.contextmanager
def running(command, port, **environ):
    """A server process, once it answers."""
    with subprocess.Popen(
        command, env=os.environ | environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as it:
        try:
            for _ in range(600):
                with contextlib.suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}/health/liveliness")
                    break
                time.sleep(0.2)
            yield it
        finally:
            it.terminate()


@contextlib.contextmanager
def proxy(folder, upstream):
    port = free_port()
    command = [sys.executable, "-m", "rolecast", "serve", folder / "best.yaml", "--store", folder / "proxy.db"]
    with running([*command, "--port", str(port)], port, OPENAI_BASE_URL=f"{upstream}/v1") as process:
        yield f"http://127.0.0.1:{port}/openai/v1", process


@contextlib.contextmanager
def litellm(program, folder, upstream):
    route = {"model": "openai/gpt-4.1-nano", "api_base": f"{upstream}/v1", "api_key": KEY}
    (config := folder / "litellm.yaml").write_text(
        json.dumps({"model_list": [{"model_name": "gpt-4o", "litellm_params": route}]})
    )
    port = free_port()
    command = [program, "--config", config, "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    switches = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in switches}
    with running(command, port, LITELLM_MASTER_KEY=KEY, LITELLM_LOG="ERROR", **offline):
        yield f"http://127.0.0.1:{port}/v1"


async def cpu(options, folder):
    """The worker's own thread is in the figure. A run has one call and one outcome."""

    async def timed(rollout, first):
        began = time.process_time()
        for key in range(first, first + 500):
            with rollout.run(key) if rollout else contextlib.nullcontext():
                await send(BODY)
            if rollout:
                rollout.outcome(key, rng.random() < 0.8)
        if rollout:
            rollout.status()
        return time.process_time() - began

    rng = random.Random(0)
    with provider() as url:
        for client in ("openai", "openai-async"):
            send, _ = make_sender(client, url)
            ratios = []
            for number in range(10):
                bare = await timed(None, 0)
                with rolecast.rollout(folder / "best.yaml", store=folder / f"{client}.db", margin=0.1) as rollout:
                    ratios.append(await timed(rollout, 500 * number) / bare)
                    state = rollout.status().state
            print(f"{client}: {statistics.median(ratios[1:]):.2f} times the bare call's CPU, ending {state}")


async def delay(options, folder):
    with provider() as url, proxy(folder, url) as (ours, _), contextlib.ExitStack() as exits:
        bases = {"direct": f"{url}/v1", "rolecast": ours}
        if options.litellm:
            bases["LiteLLM"] = exits.enter_context(litellm(options.litellm, folder, url))
        async with aiohttp.ClientSession(headers={"authorization": f"Bearer {KEY}"}, raise_for_status=True) as client:
            for stream in (False, True):
                times = {name: [] for name in bases}
                for number in range(60 if stream else 600):
                    for name, base in bases.items():
                        began = time.perf_counter()
                        request = {"json": BODY | {"stream": stream}, "headers": {"x-rolecast-run": str(number)}}
                        async with client.post(f"{base}/chat/completions", **request) as reply:
                            await reply.read()
                        times[name].append(time.perf_counter() - began)
                direct = statistics.median(times.pop("direct"))
                added = [f"{name} {1000 * (statistics.median(each) - direct):.2f} ms" for name, each in times.items()]
                print(f"added to a {'stream of 520 events' if stream else 'plain call'}: {', '.join(added)}")


class Holding(Server):
    """Begins each stream, and ends them all once `count` are open."""

    def __init__(self, count):
        self.barrier = asyncio.Barrier(count)

    async def handle(self, request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"choices": [{"index": 0, "delta": {"content": "first"}}]}\n\n')
        await self.barrier.wait()
        await response.write(b"data: [DONE]\n\n")
        return response


async def streams(options, folder):
    async def read(number):
        headers = {"x-rolecast-run": str(number)}
        async with client.post(f"{base}/chat/completions", json=BODY | {"stream": True}, headers=headers) as reply:
            return (await reply.read()).endswith(b"[DONE]\n\n")

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Holding(1_000) as upstream, proxy(folder, upstream.url) as (base, process):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
            whole = await asyncio.gather(*map(read, range(1_000)))
        print(f"{sum(whole):,} of 1,000 streams were open at once and ended whole, in {megabytes(process.pid)} MB")


async def memory(options, folder):
    rng = random.Random(0)
    with provider() as url, rolecast.rollout(folder / "best.yaml", store=folder / "live.db") as rollout:
        send, _ = make_sender("httpx", url)
        for key in range(1, 1_000_001):
            with rollout.run(key):
                if key % 100 == 0:
                    await send(BODY)
            rollout.outcome(key, rng.random() < 0.8)
            if key % 5_000 == 0:
                status = rollout.status()
            if key in (50_000, 200_000, 500_000, 1_000_000):
                size = (folder / "live.db").stat().st_size >> 20
                print(f"{status.runs:,} runs, {status.state}: {megabytes(os.getpid())} MB in memory, {size} MB stored")


def megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() >> 20


def main():
    benchmarks = {each.__name__: each for each in (cpu, delay, streams, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--litellm")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "best.yaml").write_text(EXPORT)
        asyncio.run(benchmarks[options.benchmark](options, Path(folder)))


if __name__ == "__main__":
    main()
