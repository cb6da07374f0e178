"""What clients may search. Replace this with your own agents and datasets: a request names one, and sends no code."""

import functools
import random

import openai

import rolecast

MODELS = ["gpt-5.4-mini", "gpt-5.4"]


@functools.cache
def client():
    return openai.AsyncOpenAI()


async def ask(model, prompt):
    reply = await client().chat.completions.create(
        model=model, messages=[{"role": "user", "content": prompt}], max_completion_tokens=200
    )
    return reply.choices[0].message.content or ""


async def agent(models, question):
    plan = await ask(models["planner"], f"Plan the steps, briefly, for: {question}")
    return await ask(models["solver"], f"Solve: {question}\nFollow this plan: {plan}\nReply with the number alone.")


def questions(count):
    rng = random.Random(0)  # a search resumes only on the same dataset
    for _ in range(count):
        crates, each, broken = rng.randint(12, 99), rng.randint(6, 48), rng.randint(11, 70)
        yield (
            f"{crates} crates hold {each} jars each, and {broken} jars break. How many are whole?",
            crates * each - broken,
        )


def grade(expected, actual):
    return actual.strip().replace(",", "") == str(expected)


PROBLEMS = {"arithmetic": rolecast.Problem(agent, {"planner": MODELS, "solver": MODELS}, list(questions(40)), grade)}
