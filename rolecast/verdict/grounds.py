"""What the conditions of a proof must know beyond the scores. A search stores it, to load with the same decision."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from rolecast.core.messages import ControlScore, Reward
from rolecast.core.results import ModelEnd, RoleUse
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.tools import Action
from rolecast.verdict.structures import structure_of

_LONGEST_LABEL = 80  # characters
_MOST_LABELS = 100
_MOST_FIELDS = 50  # of one output or action are read
_MOST_ITEMS = 5  # of one list in an output
_CALLED = "called"  # the value of the field that stands for an action
_MOST_SINGLES = 0.1  # of the rows may have an output that no other row has
_MOST_EARLY_SINGLES = 0.8  # the same, in the few rows of a search that stopped early


class LoggedCost(NamedTuple):
    """What one of today's runs took, as a log recorded it, and by role its calls, their cost and their time."""

    cost_usd: float | None
    latency_s: float
    roles: Mapping[str, tuple[float, float | None, float]]


@dataclass(frozen=True)
class Grounds:
    """The defaults describe a replayed table: it has labels, a scorer that is not known, and no calls.

    Of the scorer: a row passes if it scores at least `pass_mark`, where that is known. It is `judged` if it asks an
    LLM. It `needs_controls` if it is judged or the rows have no labels, and `controls` are its scores of them.
    For a function of the user's on labelled rows that is `None`, since only its calls can tell.
    It `ignores_actions` if it cannot compare a held action with anything, which matters once a run has been `held`.

    Of the agent: its calls are `rewritten` on the wire, or else it is handed its models. `labels` has the `label_of`
    today's output or of the expected answer, for the datapoints where that is known.
    `unseen_usd` is, by role, what a run costs in production but not in the search. That includes the whole cost of the
    roles whose calls the agent has `memoised`, which is `None` until today's agent has run twice on some rows.
    `has_effect` says, for the roles where that was looked into, whether their replies may affect what is compared.

    Of a log: `left_out` counts by reason its runs that are no datapoints, and `logged` has one run for each datapoint.
    Those stand in for the baseline's second runs if the search is `from_log`, because today's model is shut down.
    Where its calls are `replayed` with no agent, a score is the share of a run's steps that match. If it has
    `recorded` today's outputs, the datapoints' expected answers are those, and are not known to be right.

    Of the stored scores: `unchecked` says why they could not be checked against today's agent, if they could not.
    A search that is `outdated` was made by a release that did not know the conditions, and `shared_replies` of its
    evaluations used a reply that was made for another row.

    Of the candidates: those that are `ending` were shut down, or within 90 days of that, when the search last ran.
    """

    pass_mark: float | None = None
    judged: bool = False
    needs_controls: bool | None = False
    controls: tuple[ControlScore, ...] = ()
    ignores_actions: bool = False
    held: bool = False
    rewritten: bool = False
    labels: Mapping[int, str | None] = field(default_factory=dict)
    unseen_usd: Mapping[str, float] = field(default_factory=dict)
    left_out: Mapping[str, int] = field(default_factory=dict)
    logged: tuple[LoggedCost, ...] = ()
    recorded: bool = False
    replayed: bool = False
    from_log: bool = False
    unchecked: str = ""
    outdated: bool = False
    shared_replies: int = 0
    ending: tuple[ModelEnd, ...] = ()
    memoised: tuple[str, ...] | None = None
    has_effect: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Grounds:
        """The inverse of `dataclasses.asdict`, by way of JSON."""
        controls = tuple(ControlScore(*each) for each in stored["controls"])
        labels = {int(point): label for point, label in stored["labels"].items()}
        logged = tuple(LoggedCost(*each) for each in stored["logged"])
        ending = tuple(ModelEnd(**each) for each in stored.get("ending", ()))
        memoised = None if (roles := stored.get("memoised")) is None else tuple(roles)
        read = {"controls": controls, "labels": labels, "logged": logged, "ending": ending, "memoised": memoised}
        return cls(**{**stored, **read})

    @cached_property
    def by_label(self) -> dict[str, list[int]]:
        """The datapoints of each label. It is empty unless the outputs, or some of their fields, are labels."""
        return {
            f"{name}: {value}" if name else value: points
            for name, values in _label_fields(self.labels, _MOST_SINGLES).items()
            for value, points in values.items()
        }

    @cached_property
    def idle(self) -> list[str]:
        """The roles whose replies were found to have no effect."""
        return [role for role, has_effect in self.has_effect.items() if not has_effect]

    @property
    def may_have_labels(self) -> bool:
        """Whether the outputs are labels, or some are short and recur, so that more rows may show them to be."""
        return are_labels(self.labels, _MOST_EARLY_SINGLES)

    def stand_in(self, board: Scoreboard, baseline: int) -> None:
        """If the search is `from_log`, give the baseline the highest score on every row that it has not run."""
        high = board.objective.limits[1]
        for point, (cost_usd, latency_s, roles) in enumerate(self.logged if self.from_log else ()):
            by_role = {role: RoleUse(*use) for role, use in roles.items()}
            board.assume(Reward(baseline, point, high, cost_usd, latency_s, by_role=by_role))


def label_of(text: str | None, actions: Sequence[Action] = ()) -> str | None:
    """What may be a label in a run: all of a short output, or else JSON with the short fields of a structure.

    The name and the arguments of each action are fields too. Numbers are then left out, as they are from a longer
    object, since most are amounts or counts of tokens.
    """
    if not actions and (text is None or len(text) <= _LONGEST_LABEL):
        return text
    fields = dict(() if text is None else _fields(text))
    for action in actions:
        fields[action.name] = _CALLED
        if isinstance(action.arguments, dict):
            fields.update(islice(_leaves(action.arguments, f"{action.name}."), _MOST_FIELDS))
    words = {name: _spelt(value) for name, value in fields.items() if type(value) not in (int, float)}
    short = {name: word for name, word in words.items() if len(word) <= _LONGEST_LABEL}
    return json.dumps(short, ensure_ascii=False) if short else None


def are_labels(outputs: Mapping[int, str | None], singles_share: float = _MOST_SINGLES) -> bool:
    """Whether the outputs, or the values of one of their fields, are short and nearly all from a small set."""
    return bool(_label_fields(outputs, singles_share))


def _label_fields(outputs: Mapping[int, str | None], singles_share: float) -> dict[str, dict[str, list[int]]]:
    """For each field that holds labels, the datapoints of each of its values."""
    fields: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for point, text in outputs.items():
        for name, value in () if text is None else _fields(text):
            fields[name][_spelt(value)].append(point)

    def holds_labels(name: str, values: Mapping[str, list[int]]) -> bool:
        sizes = [len(points) for points in values.values()]
        # A field may be one that only some outputs have, and then its absence is one more value.
        rows = sum(sizes) if name else len(outputs)
        kinds = len(sizes) + (rows < len(outputs))
        singles = 0 if name and values.keys() == {_CALLED} else rows - sum(size for size in sizes if size > 1)
        return 2 <= kinds <= _MOST_LABELS and singles <= singles_share * rows

    return {name: values for name, values in fields.items() if holds_labels(name, values)}


def _fields(text: str) -> list[tuple[str, object]]:
    """The values in a structure, by dotted name. Any other text is one value with no name.

    A list is one value, and its first items follow by position. They come last, so that they crowd out no other field.
    """
    if (parsed := structure_of(text)) is not None:
        with suppress(RecursionError):
            fields = list(islice(_leaves(parsed if isinstance(parsed, dict) else {"": parsed}, ""), _MOST_FIELDS))
            for name, value in fields:  # which grows as it is read
                if isinstance(value, list):
                    items = {f"{name}[{place}]": item for place, item in enumerate(value[:_MOST_ITEMS])}
                    fields += islice(_leaves(items, ""), _MOST_FIELDS - len(fields))
            return fields
    return [("", text)]


def _leaves(fields: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
