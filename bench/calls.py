"""CPU per metered call, beside the bare call and agentopt-py. The simulated provider runs in another process.

python -m bench.calls [--calls 1000] [--per-evaluation 1 5] [--slots 8] [--rounds 5] [--clients httpx openai]
                      [--kilobytes 1]

Each contender runs the same agent over the same inputs, on a cache on disk: first with every call a miss, then with
every call a hit. All of the process's CPU counts, so a call bears its share of its evaluation and of the search.
Contenders take turns within a round, and each figure is the median over rounds of its ratio to that round's bare call.
"""

import argparse
import asyncio
import contextlib
import gc
import io
import itertools
import logging
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.loopback import ChatServer

MODEL = "gpt-4o-mini"  # a listed model, so that looking up its price counts
KEY = "sk-bench-0123456789abcdefghij"
SYSTEM = "You answer customers' questions about their orders, briefly and politely. " * 14  # 1 kB


def serve(pipe):
    with ChatServer() as server:
        server.reply = lambda model, prompt: "Your order is on its way. " * 20
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(len(server.requests))


def make_agent(client_name, is_async, url, calls, kilobytes=1):
    """An agent class, as agentopt-py requires, that makes `calls` calls in a row. It returns whether all worked."""
    if client_name == "openai":
        import openai

        client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", api_key=KEY)
        send = client.chat.completions.create

        def text(reply):
            return reply.choices[0].message.content
    else:
        import httpx

        client = (httpx.AsyncClient if is_async else httpx.Client)(headers={"authorization": f"Bearer {KEY}"})

        def send(**body):
            return client.post(f"{url}/v1/chat/completions", json=body)

        def text(reply):
            return reply.json()["choices"][0]["message"]["content"]

    system = SYSTEM * kilobytes

    class Agent:
        def __init__(self, models):
            self.model = models["solver"]

        def ask(self, question, step):
            messages = [{"role": "system", "content": system}, {"role": "user", "content": f"{question} {step}"}]
            return send(model=self.model, messages=messages)

        def run(self, question):
            return all(text(self.ask(question, step)) for step in range(calls))

    class AsyncAgent(Agent):
        async def run(self, question):
            return all([text(await self.ask(question, step)) for step in range(calls)])

    return AsyncAgent if is_async else Agent


def grade(expected, actual):
    return expected == actual


def bare(agent, dataset, slots, folder):
    rows, scores = iter(dataset), []

    async def work(pool):
        for question, expected in rows:
            run = agent({"solver": MODEL}).run
            is_async = asyncio.iscoroutinefunction(run)
            running = run(question) if is_async else asyncio.get_running_loop().run_in_executor(pool, run, question)
            scores.append(grade(expected, await running))

    async def main():
        with ThreadPoolExecutor(slots) as pool:
            await asyncio.gather(*(work(pool) for _ in range(slots)))

    asyncio.run(main())
    return statistics.fmean(scores)


def with_rolecast(agent, dataset, slots, folder, traces=False):
    import rolecast

    async def main():
        problem = rolecast.Problem(agent, {"solver": [MODEL]}, dataset, grade, version="1")
        engine = rolecast.Engine(folder / "runs.db", max_concurrent=slots, traces=traces)
        async with engine, engine.search(problem, "brute_force", fresh=True) as search:
            return (await search.results()).best.score

    return asyncio.run(main())


def with_agentopt(agent, dataset, slots, folder):
    import agentopt

    tracker = agentopt.LLMTracker(cache_dir=folder)
    with contextlib.redirect_stdout(io.StringIO()):
        selector = agentopt.ModelSelector(
            agent=agent,
            models={"solver": [MODEL]},
            eval_fn=grade,
            dataset=dataset,
            method="brute_force",
            tracker=tracker,
        )
        (result,) = selector.select_best(parallel=True, max_concurrent=slots)
    return result.accuracy


CONTENDERS = {
    "bare": bare,
    "rolecast": with_rolecast,
    "traced": partial(with_rolecast, traces=True),
    "agentopt-py": with_agentopt,
}


def measure(pipe, url, client, is_async, per_evaluation, options):
    """Seconds of CPU per call in each round, by contender and pass. A pass that was to hit and did not is left out."""
    logging.disable()
    figures = {}

    def sent():
        pipe.send(True)
        return pipe.recv()

    for number in range(options.rounds + 1):  # the first is short, and loads whatever loads late
        evaluations = options.calls // per_evaluation if number else 20
        dataset = [(f"Where is order {i}?", True) for i in range(evaluations)]
        for name, contender in CONTENDERS.items():
            with tempfile.TemporaryDirectory() as folder:
                for case in ("miss",) if name == "bare" else ("miss", "hit"):
                    agent = make_agent(client, is_async, url, per_evaluation, options.kilobytes)
                    gc.collect()
                    before, started = sent(), time.process_time()
                    score = contender(agent, dataset, options.slots, Path(folder))
                    cpu_s = (time.process_time() - started) / (evaluations * per_evaluation)
                    calls = sent() - before
                    assert score == 1, (name, score)
                    assert case == "hit" or calls == evaluations * per_evaluation, (name, calls)
                    if number and (case == "miss" or not calls):
                        figures.setdefault((name, case), []).append(cpu_s)
    return figures


def ratio(figures, name, case):
    if (name, "hit") not in figures:
        return "not seen"
    rounds = zip(figures[name, case], figures["bare", "miss"], strict=True)
    return f"{statistics.median(cpu_s / bare_s for cpu_s, bare_s in rounds):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--per-evaluation", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--slots", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--clients", nargs="+", choices=["httpx", "openai"], default=["httpx", "openai"])
    parser.add_argument("--kilobytes", type=int, default=1, help="the size of the system prompt")
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    pipe, far_end = spawn.Pipe()
    spawn.Process(target=serve, args=(far_end,), daemon=True).start()
    url = pipe.recv()
    print("| client | calls a run | bare, µs | rolecast miss | hit | traced miss | hit | agentopt-py miss | hit |")
    print("|---" * 9 + "|")
    for client, is_async, calls in itertools.product(options.clients, (False, True), options.per_evaluation):
        with ProcessPoolExecutor(1, spawn) as pool:
            figures = pool.submit(measure, pipe, url, client, is_async, calls, options).result()
        cells = [f"{client}, {'async' if is_async else 'sync'}", str(calls)]
        cells.append(f"{statistics.median(figures['bare', 'miss']) * 1e6:,.0f}")
        cells += [ratio(figures, name, case) for name in list(CONTENDERS)[1:] for case in ("miss", "hit")]
        print(f"| {' | '.join(cells)} |", flush=True)
    pipe.send(False)


if __name__ == "__main__":
    main()
