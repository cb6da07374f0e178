"""What the conditions of a proof must know beyond the scores. A search stores it, to load with the same decision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from rolecast.core.messages import ControlScore, Reward
from rolecast.core.results import ModelEnd, RoleUse
from rolecast.core.scoreboard import Scoreboard

_LONGEST_LABEL = 80  # characters
_MOST_LABELS = 100
_MOST_SINGLES = 0.1  # of the rows may have an output that no other row has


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

    Of the agent: its calls are `rewritten` on the wire, or else it is handed its models. `labels` has today's output
    or the expected answer for the datapoints where that is known, and `None` for one that is too long to be a label.
    `unseen_usd` is, by role, what a run costs in production but not in the search, as when the agent memoises a call.

    Of a log: `left_out` counts by reason its runs that are no datapoints, and `logged` has one run for each datapoint.
    Those stand in for the baseline's second runs if the search is `from_log`, because today's model is shut down.
    Where its calls are `replayed` with no agent, a score is the share of a run's steps that match.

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
    replayed: bool = False
    from_log: bool = False
    unchecked: str = ""
    outdated: bool = False
    shared_replies: int = 0
    ending: tuple[ModelEnd, ...] = ()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Grounds:
        """The inverse of `dataclasses.asdict`, by way of JSON."""
        controls = tuple(ControlScore(*each) for each in stored["controls"])
        labels = {int(point): label for point, label in stored["labels"].items()}
        logged = tuple(LoggedCost(*each) for each in stored["logged"])
        ending = tuple(ModelEnd(**each) for each in stored.get("ending", ()))
        return cls(**{**stored, "controls": controls, "labels": labels, "logged": logged, "ending": ending})

    @cached_property
    def by_label(self) -> dict[str, list[int]]:
        """The datapoints of each label. It is empty unless the outputs are labels."""
        found: dict[str, list[int]] = {}
        for point, label in self.labels.items() if are_labels(self.labels) else ():
            if label is not None:
                found.setdefault(label, []).append(point)
        return found

    def stand_in(self, board: Scoreboard, baseline: int) -> None:
        """If the search is `from_log`, give the baseline the highest score on every row that it has not run."""
        high = board.objective.limits[1]
        for point, (cost_usd, latency_s, roles) in enumerate(self.logged if self.from_log else ()):
            by_role = {role: RoleUse(*use) for role, use in roles.items()}
            board.assume(Reward(baseline, point, high, cost_usd, latency_s, by_role=by_role))


def label_of(text: str | None) -> str | None:
    """An output's text, if it is short enough to be a label."""
    return text if text is not None and len(text) <= _LONGEST_LABEL else None


def are_labels(outputs: Mapping[int, str | None], singles_share: float = _MOST_SINGLES) -> bool:
    """Whether the outputs are short, and nearly all from a small set."""
    counts = Counter(outputs.values())
    singles = counts.pop(None, 0) + sum(count == 1 for count in counts.values())
    return 2 <= len(counts) <= _MOST_LABELS and singles <= singles_share * len(outputs)
