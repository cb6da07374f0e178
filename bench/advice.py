"""Whether the changes that whole searches advise are sound, on the simulated agents of `bench.agents`.

    python -m bench.advice [COUNT [FIRST_SEED]]

The judge is answered in this process, to save CPU. `bench.proof_price` has it on the wire.
"""

import asyncio
import os
import sys
from collections import Counter
from unittest import mock

import rolecast
from bench import agents
from bench.agents import MARGIN, PRICES, RUN_USD, TODAY


async def searched(agent):
    """The results of the last search. Where rows are added, one on the first quarter of the file comes before it."""
    files = [agent.rows[: len(agent.rows) // 4]] * ("added rows" in agent.troubles) + [agent.rows]

    async def judge(model, prompt, **_):
        rolecast.charge(RUN_USD[model])
        return agent.reply(model, prompt)

    async with agents.serving(agent) as (url, ask), rolecast.Engine(model_prices=PRICES, traces=False) as engine:
        environment = mock.patch.dict(os.environ, OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
        with environment, mock.patch("rolecast.calls.chat.complete", judge):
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


if __name__ == "__main__":
    asyncio.run(advice(*map(int, sys.argv[1:])))
