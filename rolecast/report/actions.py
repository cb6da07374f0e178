"""A run's actions in words, and how they differ from today's."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from rolecast.core.results import Transcript
from rolecast.core.tools import ACTIONS, Action
from rolecast.core.traces import Trace
from rolecast.report.notation import abridged
from rolecast.verdict.actions import is_long, leaves, long_texts, paired

_LONGEST_VALUE = 200
_MOST_ARGUMENTS = 5


def listed(actions: Sequence[Action]) -> str:
    """One line for each action."""
    return "\n".join(f"{_call(action)}{', held' * action.held}" for action in actions)


def differences(run: Trace | Transcript) -> list[str]:
    """A phrase for each action in which a graded run departs from today's. No judge is asked.

    Long text in other words is a difference only if the run's grade says that its actions differ.
    """
    same = run.metrics.get(ACTIONS)
    if same or run.error or (same is None and not run.expected_actions):
        return []
    pairs, unpaired = paired(run.expected_actions, run.actions)
    long = [] if same is None else [pair for pair in pairs if long_texts(*pair)]
    return [_phrase(todays, new) for todays, new in unpaired or long]


def _phrase(todays: Action | None, new: Action | None) -> str:
    if new is None:
        assert todays is not None
        return f"it does not call {_call(todays)}"
    if todays is None:
        return f"it calls {_call(new)}, which today's run does not"
    if todays.name != new.name:
        return f"it calls {_call(new)} before {_call(todays)}, and today's run after"
    before, now = dict(leaves(todays.arguments)), dict(leaves(new.arguments))
    changed = [path for path in now | before if _shown(before, path) != _shown(now, path) or before[path] != now[path]]
    changed.sort(key=lambda path: is_long(now.get(path)))
    arguments = [
        f"{'.'.join(map(str, path)) or 'the input'} is {_shown(now, path)} (today: {_shown(before, path)})"
        for path in changed[:_MOST_ARGUMENTS]
    ]
    return f"in {new.name}, {' and '.join(arguments)}"


def _shown(arguments: dict[tuple[str | int, ...], Any], path: tuple[str | int, ...]) -> str:
    return _value(arguments[path]) if path in arguments else "left out"


def _call(action: Action) -> str:
    return f"{action.name}({_value(action.arguments)})"


def _value(value: Any) -> str:
    return abridged(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
