"""Asks how far the larger model can be trusted as a judge, and then tries to prove a saving with it."""

import asyncio

from agent import MODEL
from run import ROWS
from server import PRICES, models_served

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
    await prove()


def order_desk(models, order):
    """A simulated agent whose two candidates give the same replies, so that the judge is the only model at work."""
    rolecast.charge(0.01 if models["reply"] == "dear" else 0.001)
    number = int(order.split()[-1])
    return f"Order {number} was sent on March {number % 28 + 1}."


async def prove():
    """Before it proves anything, a search has the judge grade outputs that are known to be bad."""
    grader = scorers.judge(rolecast.Choice(MODEL, params={"cache_prompt": True}), faults=True)
    orders = [f"Where is order {number}" for number in range(100, 140)]
    problem = rolecast.Problem(order_desk, {"reply": ["dear", "cheap"]}, inputs=orders, eval_fn=grader)
    async with (
        rolecast.Engine(max_concurrent=1, model_prices=PRICES) as engine,
        engine.search(problem, goal="match:0.05", baseline={"reply": "dear"}) as running,
    ):
        results = await running.results()
    results.print_summary()
    print(f"The judge failed {results.decision.controls_caught} of {results.decision.controls} bad outputs.")


if __name__ == "__main__":
    with models_served(__doc__):
        asyncio.run(main())
