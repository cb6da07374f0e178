"""Sorts a search's errors into kinds, so that each is shown once with its own message, traceback and combination."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from rolecast.core.outcomes import Status
from rolecast.core.results import Failure

_SOURCES: dict[Status, Literal["agent", "eval_fn", "provider"]] = {
    "failed": "agent",
    "ungraded": "eval_fn",
    "provider": "provider",
}
_MOST_KINDS = 100
# Messages that quote the input are each a kind. Past this many from one line of code, the rest count as one.
_MOST_OF_A_FAMILY = 30
_TELLING_LENGTH = 300  # characters; what differs only after these is mostly quoted data
_FRAME = re.compile(r'^  File "[^\n]*", line \d+', re.MULTILINE)
# What differs between two cases of one error: ids and free-standing numbers, but not a status or a model's version.
_PARTICULARS = re.compile(
    r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]+|(?=\w*\d)\w{20,})\b"
    r"|(?<![\w.-])(?<!code: )(?<!HTTP )(?<!error ')(?<!status )-?\d[\d.,]*"
)


@dataclass(slots=True)
class _Kind:
    first: Failure
    shared: dict[str, str]
    count: int = 0
    varied: bool = False
    combinations: set[tuple[str, ...]] = field(default_factory=set)


class FailureLog:
    """Two errors are of one kind if one line of code raised both, with the same class and, numbers aside, message.

    `ungraded` counts, for each combination's labels, the outputs that `eval_fn` gave no score.
    """

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, ...], _Kind] = {}
        self._families = Counter[tuple[str, ...]]()
        self.ungraded = Counter[tuple[str, ...]]()

    def add(self, models: dict[str, str], point: int, status: Status, error: str, traceback: str | None) -> bool:
        """Count an error, and return whether it is the first of its kind. A stop is not an error."""
        if status not in _SOURCES:
            return False
        labels = tuple(models.values())
        self.ungraded[labels] += status == "ungraded"
        family = (status, error.partition(":")[0][:_TELLING_LENGTH], *_FRAME.findall(traceback or "")[-1:])
        key = (*family, _PARTICULARS.sub("#", error[: 2 * _TELLING_LENGTH])[:_TELLING_LENGTH])
        if key not in self._kinds and self._families[family] >= _MOST_OF_A_FAMILY:
            key = family
        if is_new := key not in self._kinds:
            if len(self._kinds) == _MOST_KINDS:
                return False
            self._families[family] += 1
            self._kinds[key] = _Kind(Failure(models, point, _SOURCES[status], error, traceback or ""), models)
        kind = self._kinds[key]
        kind.count += 1
        kind.varied |= error != kind.first.error
        kind.combinations.add(labels)
        kind.shared = {role: label for role, label in kind.shared.items() if models[role] == label}
        return is_new

    def failures(self) -> tuple[Failure, ...]:
        """In the order first seen."""
        return tuple(
            replace(k.first, count=k.count, combinations=len(k.combinations), shared=k.shared, varied=k.varied)
            for k in self._kinds.values()
        )
