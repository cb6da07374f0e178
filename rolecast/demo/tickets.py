"""Simulated support tickets, and what a model of each size makes of one.

Any model but the tiniest can sort a ticket. It takes a medium one to apply a policy, and the largest to find it.
"""

from __future__ import annotations

import random
import re
from typing import NamedTuple


class _Case(NamedTuple):
    complaint: str
    queue: str
    remedy: str


_CASES = (
    _Case("I was charged twice", "billing", "refund"),
    _Case("My invoice has the wrong address", "billing", "reissue"),
    _Case("My parcel never arrived", "shipping", "resend"),
    _Case("The lamp arrived broken", "shipping", "replace"),
    _Case("I cannot log in", "account", "reset"),
    _Case("Someone else is using my account", "account", "lock"),
)
_OPENINGS = ("Hello.", "Good morning.", "Please help.", "This is my second message.", "Sorry to bother you.")
# How often each step goes wrong, by the model's size.
_SLIPS = {
    "queue": {"large": 0, "medium": 0, "small": 0, "tiny": 0.3},
    "policy": {"large": 0, "medium": 0.4, "small": 0.6, "tiny": 0.8},
    "remedy": {"large": 0, "medium": 0, "small": 0.4, "tiny": 0.6},
}
_REMEDY = re.compile(rf"\b(?:{'|'.join(case.remedy for case in _CASES)})\b")


def tickets(count: int) -> list[str]:
    """Different tickets, the same every time."""
    rng = random.Random(0)
    return [f"{rng.choice(_OPENINGS)} {rng.choice(_CASES).complaint} (order {10_000 + n})." for n in range(count)]


def reply(name: str, size: str, prompt: str) -> str | None:
    """The answer to a prompt that holds a ticket, or else `None`. Its first line says what is wanted."""
    if not (case := _case(prompt)):
        return None
    luck = random.Random(f"{name} {prompt}")

    def taken_for(step: str) -> _Case:
        return luck.choice([each for each in _CASES if each != case]) if luck.random() < _SLIPS[step][size] else case

    task = prompt.partition("\n")[0].lower()
    writes = re.search("reply|answer|write", task)
    if re.search("queue|classify|triage", task) and not writes:
        return taken_for("queue").queue
    if "policy" in task and not writes:
        return f"Our policy in such a case is to {taken_for('policy').remedy}."
    quoted = _REMEDY.search(prompt.partition(case.complaint)[2])
    understood = taken_for("remedy")
    remedy = quoted[0] if quoted and understood == case else understood.remedy
    if "remedy" in task and not writes:
        return remedy
    return f"{luck.choice(('Thank you for writing.', 'We are sorry to hear that.'))} We will {remedy} it today."


def is_right(ticket: str, answer: str) -> bool:
    """Whether an answer names the ticket's remedy."""
    case = _case(ticket)
    return case is not None and _REMEDY.findall(answer) == [case.remedy]


def _case(text: str) -> _Case | None:
    return next((case for case in _CASES if case.complaint in text), None)
