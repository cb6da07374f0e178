"""What rolecast patches and imports does not break an agent."""

import json
import os
import subprocess
import sys

import httpx
import pytest
import trio

from tests.calls.scripted import search
from tests.loopback import CALL_USD, SSL
from tests.searching import ROOT

JUDGED = """
import asyncio, json, sys
import openai, rolecast

completions, loaded = openai.OpenAI().chat.completions, []

def agent(models, question):
    loaded.append(set(sys.modules))
    messages = [{"role": "user", "content": question}]
    return completions.create(model=models["solver"], messages=messages).choices[0].message.content

async def main():
    rows = [(str(i), "yes") for i in range(20)]
    problem = rolecast.Problem(agent, {"solver": ["gpt-4o", "gpt-4o-mini"]}, rows, rolecast.scorers.judge("gpt-4o"))
    async with rolecast.Engine() as engine, engine.search(problem, "brute_force") as search:
        results = await search.results()
    late = {name for name in sys.modules.keys() - loaded[0] - sys.stdlib_module_names if "." not in name}
    print(json.dumps([[combo.score for combo in results.combos], results.evaluations, sorted(late)]))

asyncio.run(main())
"""


def run(program, **environ):
    options = {"env": os.environ | environ, "cwd": ROOT, "stdout": subprocess.PIPE, "text": True}
    return subprocess.run([sys.executable, "-c", program], check=True, **options).stdout


def test_a_sync_openai_agent_with_a_judge_fails_no_evaluation_in_a_new_process(chat):
    chat.reply = lambda model, prompt: "yes" if prompt.isdigit() else "VERDICT: CORRECT"
    said = run(JUDGED, OPENAI_BASE_URL=f"{chat.url}/v1", OPENAI_API_KEY="none")
    scores, evaluations, late = json.loads(said.splitlines()[-1])
    assert (scores, evaluations) == ([1, 1], 40)
    assert {name for name in late if not name.startswith("_")} <= {"genai_prices"}  # which no SDK looks for


def test_a_client_that_cannot_be_patched_still_imports_and_the_search_says_so(tmp_path):
    (tmp_path / "aiohttp.py").write_text("VERSION = 'from the future'")
    program = """
import asyncio, rolecast

def agent(models, x):
    import aiohttp
    return aiohttp.VERSION

async def main():
    problem = rolecast.Problem(agent, {"solver": ["a"]}, [(1, "from the future")], lambda a, b: a == b)
    async with rolecast.Engine() as engine, engine.search(problem, "brute_force") as search:
        results = await search.results()
    assert results.best.score == 1
    assert any("aiohttp cannot be hooked" in warning for warning in results.warnings)

asyncio.run(main())
"""
    run(program, PYTHONPATH=str(tmp_path))


@pytest.mark.parametrize("how", ["worker thread", "async client"])
async def test_a_sync_agent_may_run_trio_inside_and_its_calls_are_billed(how, chat):
    async def ask(model, x, replies):
        if how == "worker thread":
            replies.append(await trio.to_thread.run_sync(chat.ask, model, x))
            return
        async with httpx.AsyncClient(verify=SSL) as client:
            response = await client.post(**chat._request(model, x))
        replies.append(response.json()["choices"][0]["message"]["content"])

    async def twice(model, x):
        replies = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, model, x, replies)
            nursery.start_soon(ask, model, x, replies)
        return replies[1]

    results = await search(lambda models, x: trio.run(twice, models["m"], x), 4)
    assert (results.best.score, results.errors) == (1, ())
    assert results.best.cost_usd == pytest.approx(2 * CALL_USD)
    assert not any("evaluation" in warning for warning in results.warnings)
