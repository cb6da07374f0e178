"""Whether the changes that whole searches advise are sound, on the simulated agents of `bench.agents`.

    python -m bench.advice agents [COUNT [FIRST_SEED]]
    python -m bench.advice price [COUNT]

`price` is what a proof on 3,000 rows of free text costs, in runs of today's agent.
"""

import asyncio
import os
import statistics
import sys
from collections import Counter
from unittest import mock

import rolecast
from bench import agents
from bench.agents import MARGIN, PRICES, RUN_USD, TODAY


async def searched(agent):
    """The results of the last search. Where rows are added, one on the first quarter of the file comes before it."""
    files = [agent.rows[: len(agent.rows) // 4]] * ("added rows" in agent.troubles) + [agent.rows]
    async with agents.serving(agent) as (url, ask), rolecast.Engine(model_prices=PRICES, traces=False) as engine:
        with mock.patch.dict(os.environ, OPENAI_BASE_URL=url, OPENAI_API_KEY="none"):
            for rows in files:
                problem = agent.problem(rows, ask)
                baseline = dict.fromkeys(problem.models, TODAY)
                async with engine.search(problem, goal=f"match:{MARGIN}", baseline=baseline) as search:
                    results = await search.results()
    return results


async def advice(count=300, first=0):
    tallies = {}
    for seed in range(first, first + count):
        agent = agents.draw(seed)
        results = await searched(agent)
        advised = results.decision.status == "proven"
        wrong = advised and agent.harm(results.best.models) > MARGIN
        missed = agent.has_sound_saving and not advised
        if wrong or missed:
            about = seed, agent.output, sorted(agent.troubles), results.decision.reason
            print("wrong:" if wrong else "missed:", *about, file=sys.stderr, flush=True)
        for kind in ("all", agent.output, *(agent.troubles or ["no trouble"])):
            tally = tallies.setdefault(kind, Counter())
            tally.update(agents=1, wrong=int(wrong), sound=int(agent.has_sound_saving), missed=int(missed))
            tally["runs"] += results.spent_usd / RUN_USD[TODAY]
        if (done := tallies["all"])["agents"] % 10 == 0:
            print("so far:", {name: done[name] for name in ("agents", "wrong", "sound", "missed")}, file=sys.stderr)
    print("| agents with | drawn | advised past the margin | sound savings advised | mean spend, in runs |")
    print("|---" * 5 + "|")
    for kind, t in sorted(tallies.items()):
        found = f"{t['sound'] - t['missed']} of {t['sound']}"
        print(f"| {kind} | {t['agents']} | {t['wrong']} | {found} | {t['runs'] / t['agents']:,.0f} |")


async def price(count=9):
    """Two of the three cheaper models are as good as today's, and the cheapest spoils one reply in five."""
    models = {TODAY: agents.Model(), "mid": agents.Model(), "small": agents.Model(), "tiny": agents.Model(0.2)}
    spends = []
    for seed in range(count):
        agent = agents.Agent(seed, "text", frozenset(), [f"ordinary {n}" for n in range(3000)], models, 0.0, 0.01)
        results = await searched(agent)
        spends.append(results.spent_usd / RUN_USD[TODAY])
        decision = results.decision
        print(f"{decision.status}, {results.best.models['main']}, {decision.rows} rows, {spends[-1]:,.0f} runs")
    print(f"median: {statistics.median(spends):,.0f} runs")


if __name__ == "__main__":
    asyncio.run({"agents": advice, "price": price}[sys.argv[1]](*map(int, sys.argv[2:])))
