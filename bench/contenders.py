"""The same search run three ways: by rolecast with its store on disk, by agentopt-py with none, and by bare asyncio.

An agent here is a class, as agentopt-py requires. The floor only calls it and grades it, in `slots` workers.
"""

import asyncio
import contextlib
import inspect
import io
import itertools
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def grade(expected, actual):
    return expected == actual


def grade_by_pattern(expected, actual):
    """rolecast cannot tell that this one is quick, so it runs it in a thread."""
    return re.fullmatch(expected, actual) is not None


def with_rolecast(agent, models, dataset, slots, method="brute_force", grade=grade):
    import rolecast

    async def search(store):
        problem = rolecast.Problem(agent, models, dataset, grade)
        async with rolecast.Engine(store, max_concurrent=slots) as engine, engine.search(problem, method) as search:
            return (await search.results()).evaluations

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(search(Path(folder) / "bench.db"))


def with_agentopt(agent, models, dataset, slots, method="brute_force", grade=grade):
    import agentopt

    tracker = agentopt.LLMTracker(cache=False, cache_dir=None)
    with contextlib.redirect_stdout(io.StringIO()):
        selector = agentopt.ModelSelector(
            agent=agent, models=models, eval_fn=grade, dataset=dataset, method=method, tracker=tracker
        )
        return sum(result.num_samples for result in selector.select_best(parallel=True, max_concurrent=slots))


def with_asyncio(agent, models, dataset, slots, method="brute_force", grade=grade):
    combinations = [dict(zip(models, chosen, strict=True)) for chosen in itertools.product(*models.values())]
    cells, scores = itertools.product(dataset, combinations), []

    async def work(pool):
        for (given, expected), chosen in cells:
            run = agent(chosen).run
            running = run(given) if is_async else asyncio.get_running_loop().run_in_executor(pool, run, given)
            scores.append(grade(expected, await running))

    async def search():
        with ThreadPoolExecutor(slots) as pool:
            await asyncio.gather(*(work(pool) for _ in range(slots)))

    is_async = inspect.iscoroutinefunction(agent.run)
    asyncio.run(search())
    return len(scores)


CONTENDERS = {"rolecast": with_rolecast, "agentopt-py": with_agentopt, "asyncio": with_asyncio}
