"""What a simulated model of each size makes of a word problem: one about a shop's boxes, or one of `rolecast init`.

Roles interact, as AgentOpt found that they do. The strongest model is the worst planner, since it blurts out an answer
in place of a plan, and a solver is only as good as the plan that it is given.
"""

from __future__ import annotations

import csv
import random
import re
from importlib import resources

_PLANS = {"large": 0.25, "medium": 0.85, "small": 0.95, "tiny": 0.55}
_SOLVES = {"large": 0.96, "medium": 0.80, "small": 0.60, "tiny": 0.35}
_WITHOUT_A_PLAN = 0.35
_STARTER = resources.files("rolecast.inputs") / "templates" / "questions.csv"
_KNOWN = {row["question"]: float(row["answer"]) for row in csv.DictReader(_STARTER.read_text("utf-8").splitlines())}


def reply(name: str, size: str, prompt: str) -> str | None:
    """A plan or an answer, or `None` if the prompt holds no problem."""
    if not (problem := _problem(prompt)):
        return None
    answer, plan = problem
    luck = random.Random(f"{name} {prompt}")
    guess = answer + luck.choice([-10, -1, 1, 10])
    if prompt.startswith("Plan") or "Do not solve" in prompt:
        return (
            f"{plan} (Planned by {name}.)" if luck.random() < _PLANS[size] else f"No plan is needed. It is {guess:g}."
        )
    skill = _SOLVES[size] * (_WITHOUT_A_PLAN if "No plan" in prompt else 1)
    hardness = random.Random(answer).random()
    draw = hardness if luck.random() < 0.7 else luck.random()  # hard questions are hard for every model
    return f"{answer if draw < skill else guess:.15g}"


def _problem(prompt: str) -> tuple[float, str] | None:
    """Its answer, and a plan for it."""
    for question, answer in _KNOWN.items():
        if question in prompt:
            return answer, "Write down what is given. Then work it out step by step."
    match [int(digits) for digits in re.findall(r"\d{1,9}", prompt)[:3]]:
        case [boxes, each, sold]:
            return boxes * each - sold, f"First multiply {boxes} by {each}. Then subtract {sold}."
    return None
