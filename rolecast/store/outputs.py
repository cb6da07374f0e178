"""An agent's output as the store keeps it."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable
from typing import Any

from rolecast.core.outcomes import Outcome, as_text
from rolecast.store import objects

MOST_CHARS = 1_000_000
CUT = " [cut short]"
TOO_LARGE = (
    f"Some outputs are longer than {MOST_CHARS:,} characters. They were scored whole, but are stored cut short, so "
    "another scorer cannot regrade them without running the agent again."
)
_LONGEST_SECRET = 8_192  # masking looks this far past the cut, which could otherwise fall inside a key

_OUTLINE = reprlib.Repr()
_OUTLINE.maxstring = _OUTLINE.maxother = 10_000
_OUTLINE.maxlist = _OUTLINE.maxtuple = _OUTLINE.maxdict = 10
_OUTLINE.maxlevel = 3


def keep(output: object, outcome: Outcome, redact: Callable[[str], str]) -> None:
    """Put `output` into `outcome` with its secrets masked, in a time that does not grow past `MOST_CHARS`."""
    large = _is_large(output)
    if large and not isinstance(output, str):
        output = _OUTLINE.repr(output[:MOST_CHARS] if isinstance(output, bytes) else output)
    text, form = as_text(output)
    safe = cut_short(text, redact) if large or len(text) > MOST_CHARS else redact(text)
    outcome.output = safe
    outcome.form = form if safe == text else "repr"
    if form == "repr" and safe == text:
        state = objects.dumps(output, MOST_CHARS)
        if state is not None and redact(state) == state:
            outcome.form, outcome.state = "object", state


def cut_short(text: str, redact: Callable[[str], str]) -> str:
    """The start of a text that is too large to keep, with its secrets masked."""
    return redact(text[: MOST_CHARS + _LONGEST_SECRET])[:MOST_CHARS] + CUT


def was_cut(outcome: Outcome) -> bool:
    """Whether the output is too large to be stored whole."""
    return outcome.form == "repr" and (outcome.output or "").endswith(CUT)


def restored(outcome: Outcome) -> Any:
    """What the agent returned. An outcome whose `form` is `repr` can say only if it has a `value`."""
    if outcome.form == "repr" or outcome.value is not None:
        return outcome.value
    if outcome.form == "object":
        return objects.loads(outcome.state or "")
    return json.loads(outcome.output or "") if outcome.form == "json" else outcome.output


def _is_large(output: object) -> bool:
    size = 0
    waiting = [output]
    seen = set()
    while waiting and size <= MOST_CHARS:
        value = waiting.pop()
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            size += 3 * len(value)  # an item and its separator take at least that
            if size <= MOST_CHARS:
                waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return size > MOST_CHARS
