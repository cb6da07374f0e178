"""A replayed run in words. The store has its input with a key beside it, and its replies as a list of steps in JSON."""

from __future__ import annotations

import json
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from rolecast.core.results import Transcript
from rolecast.providers import parse


def readable(run: Transcript, *, only_differing: bool = False) -> Transcript:
    """The run with its own input, and a paragraph for each step. One that was not replayed from a log is unchanged."""
    given = parse(run.input.encode(errors="replace"))
    if not (isinstance(given, dict) and given.keys() == {"input", "calls"} and (expected := _steps(run.expected))):
        return run
    output = _steps(run.output or "")
    if only_differing and output and output != expected:
        pairs = [pair for pair in zip_longest(expected, output, fillvalue="") if pair[0] != pair[1]]
        expected, output = [todays for todays, _ in pairs], [new for _, new in pairs]
    text = "\n".join(output) or run.output
    return replace(run, input=_text(given["input"]), expected="\n".join(expected), output=text)


def _steps(stored: str) -> list[str]:
    """Each step as text, or none if `stored` is something else or was cut short."""
    steps = parse(stored.encode(errors="replace"))
    lines = []
    for number, step in enumerate(steps if isinstance(steps, list) else (), 1):
        match step:
            case {"role": role, "text": str(text), "calls": list(calls)}:
                said = [text.strip(), *(f"{call['name']}({_text(call['arguments'])})" for call in calls)]
                lines.append(f"Step {number}{f', {role}' if role else ''}: {' '.join(filter(None, said))}")
            case _:
                return []
    return lines


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
