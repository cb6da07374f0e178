"""A run's actions as the store keeps them: a JSON list, with secrets masked."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from rolecast.core.calls import Call
from rolecast.core.tools import Action
from rolecast.providers import ToolCall, read_reply


def dump_actions(actions: Sequence[Action], redact: Callable[[str], str]) -> str:
    """Empty if there are none. A null in the store means that the run was made before actions were recorded."""
    if not actions:
        return ""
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


def actions_of(text: str | None, calls: Sequence[Call]) -> tuple[Action, ...]:
    """A stored run's actions. Earlier releases recorded none but let every tool run, so the traced replies tell."""
    if text is not None:
        return load_actions(text)
    replies = ((call.role, read_reply(call.reply)) for call in calls if call.purpose == "agent" and call.reply)
    steps = [(role, reply.calls) for role, reply in replies if reply and reply.calls]
    return tuple(
        Action(asked.name, _arguments(asked), step, role) for step, (role, asks) in enumerate(steps) for asked in asks
    )


def _arguments(call: ToolCall) -> Any:
    return {call.member: call.parsed()} if call.member else call.parsed()


def was_held(text: str | None) -> bool:
    """Whether any of the stored actions was held."""
    return text is not None and '"held":true' in text and any(action.held for action in load_actions(text))


def _masked(arguments: Any, redact: Callable[[str], str]) -> Any:
    masked = redact(json.dumps(arguments, default=repr))
    try:
        return json.loads(masked)
    except ValueError:  # the secret was a bare number, or ran across a quote
        return masked
