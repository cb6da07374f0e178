"""A run's actions as the store keeps them: a JSON list, with secrets masked."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from rolecast.core.tools import Action


def dump_actions(actions: Sequence[Action], redact: Callable[[str], str]) -> str | None:
    """`None` if there are none."""
    if not actions:
        return None
    return json.dumps(
        [
            {
                "name": redact(action.name),
                "arguments": _masked(action.arguments, redact),
                "step": action.step,
                "role": action.role,
                "held": action.held,
            }
            for action in actions
        ],
        separators=(",", ":"),
        default=repr,
    )


def load_actions(text: str | None) -> tuple[Action, ...]:
    """The inverse of `dump_actions`."""
    return tuple([Action(**fields) for fields in json.loads(text)]) if text else ()


def was_held(text: str | None) -> bool:
    """Whether any of the stored actions was held."""
    return text is not None and '"held":true' in text and any(action.held for action in load_actions(text))


def _masked(arguments: Any, redact: Callable[[str], str]) -> Any:
    masked = redact(json.dumps(arguments, default=repr))
    try:
        return json.loads(masked)
    except ValueError:  # the secret was a bare number, or ran across a quote
        return masked
