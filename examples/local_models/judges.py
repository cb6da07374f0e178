"""Asks how far the larger model can be trusted as a judge, and then searches with it and no labels."""

import asyncio

from agent import MODEL, answer
from run import QUESTIONS, ROWS, discover
from server import MODELS, PRICES, models_served

import rolecast
from rolecast import scorers


def labelled_outputs():
    """For each question its own answer, which should pass, and the answer to the one before, which should not."""
    for i, (question, right) in enumerate(ROWS):
        yield question, right, f"It is {right}.", True
        yield question, right, f"It is {ROWS[i - 1][1]}.", False


async def main():
    judges = {"judge": scorers.judge(MODEL), "rubric": scorers.rubric(MODEL, "It answers the question correctly.")}
    for name, scorer in judges.items():
        print(f"{name}: {await scorers.agreement(scorer, labelled_outputs(), max_concurrent=1)}")
    roles = await discover()
    models = dict.fromkeys(roles, tuple(MODELS))
    problem = rolecast.Problem(answer, models, inputs=QUESTIONS, eval_fn=scorers.prefer(MODEL), roles=roles)
    async with (
        rolecast.Engine(max_concurrent=1, model_prices=PRICES) as engine,
        engine.search(problem, method="brute_force") as running,
    ):
        (await running.results()).print_summary()


if __name__ == "__main__":
    with models_served(__doc__):
        asyncio.run(main())
