"""Records a log of the agent on a real model through `rolecast serve`, and searches from that log alone."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import agent
import openai
from server import MODELS, PRICES, models_served

import rolecast
from rolecast import scorers

QUESTIONS = rolecast.load_inputs(Path(__file__).with_name("questions.csv"))
ROLES = {
    "research": rolecast.Role(agent.MODEL, message="State one fact"),
    "write": rolecast.Role(agent.MODEL, message="Answer briefly."),
}


def main():
    with models_served(__doc__), tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "calls.jsonl"
        answers = record(log)
        runs = rolecast.load_log(log)
        print(f"The log has {len(runs)} runs and {sum(len(run.calls) for run in runs)} calls.\n")
        if [run.output for run in runs] != answers:
            sys.exit("Its outputs are not the agent's.")
        asyncio.run(search(runs)).print_summary()


def record(log):
    """Runs the agent behind the proxy, which passes its calls on to OPENAI_BASE_URL. Returns the agent's answers."""
    command = [sys.executable, "-m", "rolecast", "serve", "--port", "0", "--record", log, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
        try:
            client = openai.OpenAI(base_url=json.loads(proxy.stdout.readline())["base_urls"]["openai"])
            answers = []
            for number, question in enumerate(QUESTIONS):
                named = client.with_options(default_headers={"x-rolecast-run": f"question-{number}"})
                agent.client = lambda named=named: named
                answers.append(agent.answer(question))
            return answers
        finally:
            proxy.terminate()


async def search(runs):
    # These models are too small to judge. At temperature 0 today's model repeats itself, so the text can be compared.
    problem = rolecast.Problem.from_log(runs, dict.fromkeys(ROLES, tuple(MODELS)), roles=ROLES, eval_fn=scorers.exact)
    async with (
        rolecast.Engine(max_concurrent=1, model_prices=PRICES) as engine,
        engine.search(problem, method="brute_force") as running,
    ):
        return await running.results()


if __name__ == "__main__":
    main()
