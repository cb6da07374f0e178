"""How an evaluation ended, as the store records it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rolecast.core.calls import Call
from rolecast.core.tools import Action

Status = Literal["scored", "failed", "ungraded", "provider", "budget", "stopped", "missing"]
OutputForm = Literal["text", "json", "object", "repr"]


class Cell(NamedTuple):
    """Identifies one evaluation: its arm, its datapoint's position, and which repeat of that pair it is."""

    arm: int
    point: int
    repeat: int = 0


@dataclass(frozen=True, slots=True)
class Score:
    """What a scorer made of an output. `value` is what the search ranks by, and is among any named `metrics`."""

    value: float
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class Outcome:
    """`failed` means that the agent raised or timed out, and `ungraded` that `eval_fn` did or was not asked.

    It is `missing` where there are no labels and the baseline gave no output to compare with.

    Only a `scored` outcome has a `score`. `cost_usd` and `metered` are as in a `Reward`. An `output` whose `form`
    is `text` or `json` gives back exactly what the agent returned, and can be graded later. An `object`, such as a
    dataclass, has its `repr` as `output` and its fields in `state`, from which it is rebuilt. A run that was `held`
    returned nothing, so its output is `None`.
    No text here holds a secret. Three fields are never stored: `value`, a reference output that no text gives back;
    `missed`, the calls that an offline run found no reply for; and `replies`, a reference run's calls with their
    replies, where no traces are kept.
    """

    status: Status
    score: Score | None = None
    cost_usd: float | None = 0.0
    metered: bool = False
    latency_s: float = 0.0
    spent_usd: float = 0.0
    calls: Sequence[Call] = ()
    output: str | None = None
    form: OutputForm = "repr"
    error: str | None = None
    traceback: str | None = None
    value: object = None
    missed: Sequence[Call] = ()
    actions: Sequence[Action] = ()
    state: str | None = None
    replies: Sequence[Call] = ()

    @property
    def held(self) -> bool:
        """Whether the run was cut short at an action that was held."""
        return any(action.held for action in self.actions)


def as_text(value: object) -> tuple[str, OutputForm]:
    """A value as the store keeps it."""
    if type(value) is str:
        return value, "text"
    try:
        if type(value) in (int, bool):
            return str(value).lower(), "json"
        text = json.dumps(value, ensure_ascii=False)
        if type(back := json.loads(text)) is type(value) and back == value:
            return text, "json"
    except (TypeError, ValueError, RecursionError):
        pass
    try:
        return repr(value), "repr"
    except Exception:
        return f"<{type(value).__name__}>", "repr"
