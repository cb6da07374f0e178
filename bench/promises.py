"""Whether the cap holds, and whether one provider's trouble slows the rest. Providers are simulated, on loopback.

python -m bench.promises [cap] [outage] [keys] [--seeds 3]
"""

import argparse
import asyncio
import itertools
import logging
import statistics
import time
import zlib

import rolecast
from tests.accounts import Billing, error
from tests.loopback import PRICES

METHODS = ("brute_force", "auto", "matrix_ucb", "arm_elimination")


def problem(agent, candidates, rows):
    def grade(expected, actual):  # close scores, so that no method ends early
        return zlib.crc32(actual.encode()) % 100 < 60

    return rolecast.Problem(agent, {"solver": list(candidates)}, [(i, "") for i in range(rows)], grade, version="1")


async def bill(slots, cap_usd, limit, seed):
    """The provider's bill as a share of the cap, and its excess in calls of the dearest kind."""
    with Billing(0.01, every=50, seed=seed) as server:
        async with server.client() as ask, rolecast.Engine(max_concurrent=slots, model_prices=PRICES) as engine:

            async def agent(models, given):
                return await ask(models["solver"], given, **({"max_tokens": limit} if limit else {}))

            async with engine.search(problem(agent, "abc", 20_000), "brute_force", budget_usd=cap_usd) as search:
                await search.results()
    return sum(server.costs) / cap_usd, max(0, sum(server.costs) - cap_usd) / max(server.costs)


async def cap(seeds):
    print("| slots | cap | output limit | bill, % of the cap | most excess, in long calls |\n" + "|---" * 5 + "|")
    for (slots, cap_usd), limit in itertools.product([(100, 0.25), (1000, 0.25), (1000, 3)], (10_000, None)):
        shares, excesses = zip(*[await bill(slots, cap_usd, limit, seed) for seed in range(seeds)], strict=True)
        used = f"{100 * min(shares):.0f} to {100 * max(shares):.0f}"
        print(f"| {slots:,} | ${cap_usd} | {limit or 'none'} | {used} | {max(excesses):.2f} |", flush=True)


async def healthy_s(method, failing, seed):
    """Seconds until the last reply of the models a and b, and their number. Then it stops, which is timed too."""
    with Billing(0.2) as server:
        server.fault = lambda model, key, prompt: error(500) if failing and model == "c" else None
        async with server.client() as ask, rolecast.Engine(model_prices=PRICES) as engine:

            async def agent(models, given):
                return await ask(models["solver"], given)

            async with engine.search(problem(agent, "abc", 120), method, seed=seed) as search:
                began = time.monotonic()
                ending = asyncio.ensure_future(search.results())
                while not ending.done() and time.monotonic() - max([began, *(at for *_, at in server.served)]) < 6:
                    await asyncio.wait([ending], timeout=0.2)
                stopped = time.monotonic()
                await search.stop()
                await ending
    times = [at for model, _, at in server.served if model != "c"]
    return max(times) - began, len(times), time.monotonic() - stopped


async def outage(seeds):
    print("| method | time of the other two ÷ usual | their calls ÷ usual | stop(), s |\n" + "|---" * 4 + "|")
    for method in METHODS:
        runs = [(await healthy_s(method, False, seed), await healthy_s(method, True, seed)) for seed in range(seeds)]
        slower, calls = (statistics.median(down[i] / usual[i] for usual, down in runs) for i in (0, 1))
        print(f"| {method} | {slower:.2f} | {calls:.2f} | {max(down[2] for _, down in runs):.2f} |", flush=True)


async def fast_key_s(beside):
    """Seconds for 1,000 calls on a key of 30,000 a minute, alone or `beside` one of 120."""
    with Billing(0.1) as server:
        server.headers = lambda key: {"x-ratelimit-limit-requests": "120" if key == "slow" else "30000"}
        async with server.client() as ask, rolecast.Engine(model_prices=PRICES) as engine:

            async def agent(models, given):
                return await ask("a", f"{models['solver']} {given}", models["solver"])

            groups = {None: [["fast"]], "search": [["slow"], ["fast"]], "candidate": [["slow", "fast"]]}[beside]
            searches = [engine.search(problem(agent, keys, 1000), "brute_force") for keys in groups]
            began = time.monotonic()
            for search in searches:
                await search.__aenter__()
            while sum(key == "fast" for _, key, _ in server.served) < 1000:
                await asyncio.sleep(0.05)
            return time.monotonic() - began


async def keys(seeds):
    print("| the throttled key is that of | time of the other ÷ alone |\n|---|---|")
    for beside in ("search", "candidate"):
        ratio = statistics.median([await fast_key_s(beside) / await fast_key_s(None) for _ in range(seeds)])
        print(f"| another {beside} | {ratio:.2f} |", flush=True)


def main():
    parts = {"cap": cap, "outage": outage, "keys": keys}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.disable()
    for name in options.parts:
        asyncio.run(parts[name](options.seeds))


if __name__ == "__main__":
    main()
