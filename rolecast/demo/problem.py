"""The demo's problem: an ordinary agent, with no rolecast code in it, on generated arithmetic questions."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from rolecast.core.problem import Problem
from rolecast.demo.provider import MODELS, serving


def questions(count: int = 150) -> list[tuple[str, str]]:
    """Word problems and their answers, the same every time."""
    rng = random.Random(0)
    drawn = [(rng.randint(12, 99), rng.randint(6, 48), rng.randint(11, 70)) for _ in range(count)]
    story = "A shop has {} boxes of {} pens, and sells {} pens. How many are left?"
    return [(story.format(boxes, each, sold), str(boxes * each - sold)) for boxes, each, sold in drawn]


@contextmanager
def demo_problem() -> Iterator[Problem]:
    """The problem, for as long as its simulated provider is up."""
    with serving() as url, httpx.Client(base_url=url, trust_env=False, timeout=30) as client:

        def ask(model: str, prompt: str) -> str:
            body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
            response = client.post("/chat/completions", json=body).raise_for_status()
            return str(response.json()["choices"][0]["message"]["content"])

        def agent(models: dict[str, str], question: str) -> str:
            plan = ask(models["planner"], f"Plan the steps for: {question}")
            return ask(models["solver"], f"Solve: {question}\nFollow this plan: {plan}")

        candidates = {"planner": list(MODELS), "solver": list(MODELS)}
        yield Problem(agent, candidates, questions(), lambda expected, actual: expected == actual, version="demo")
