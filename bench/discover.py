"""The memory and CPU that discovery takes, against the size of its inputs. The simulated provider is another process.

python -m bench.discover [--inputs 5] [--kilobytes 20 2000]
"""

import argparse
import asyncio
import multiprocessing
import random
import time
import tracemalloc

import httpx

import rolecast
from bench.apply import serve
from tests.loopback import PRICES, SSL


def document(seed, kilobytes):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(2, 8))) for _ in range(5000)]
    return "\n".join(" ".join(draw.choices(words, k=12)) for _ in range(kilobytes * 1000 // 72))


async def measure(url, inputs):
    def summarise(text):
        body = {"model": "a", "messages": [{"role": "user", "content": f"Summarise this document.\n{text}"}]}
        return httpx.post(f"{url}/v1/chat/completions", json=body, verify=SSL).text

    async with rolecast.Engine(model_prices=PRICES, cache=False) as engine:
        await engine.discover(summarise, ["to import what is needed"])
        began = time.process_time()
        await engine.discover(summarise, inputs)
        cpu_s = time.process_time() - began
        tracemalloc.start()
        await engine.discover(summarise, inputs)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    size = sum(map(len, inputs))
    print(
        f"{size / 1e6:6.1f} MB of inputs: {peak / 1e6:6.1f} MB at the peak ({peak / size:.1f}x), {cpu_s:.2f} s of CPU"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--inputs", type=int, default=5)
    parser.add_argument("--kilobytes", type=int, nargs="+", default=[20, 2000])
    options = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,))
    server.start()
    try:
        url = ours.recv()
        for kilobytes in options.kilobytes:
            asyncio.run(measure(url, [document(seed, kilobytes) for seed in range(options.inputs)]))
    finally:
        ours.send(None)
        server.join()


if __name__ == "__main__":
    main()
