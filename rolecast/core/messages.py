"""What a selector says and hears. A *cell* is one arm on one datapoint; a *point* is a datapoint's position."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rolecast.core.results import RoleUse

ArmPoint = tuple[int, int]  # a cell as selectors see it, with its repeats taken together


@dataclass(frozen=True, slots=True)
class Evaluate:
    """Evaluate each of `arms` on `points`: these datapoints, or with a number n the first n of the shuffled order.

    Cells that are answered or pending are left out, so asking for 20 points after 10 runs 10 more.
    """

    arms: Sequence[int]
    points: int | Sequence[int]


@dataclass(frozen=True, slots=True)
class Withdraw:
    """Drop the cells of `arms` that have not started. Each is answered as skipped, and may be asked for again."""

    arms: Sequence[int]


@dataclass(frozen=True, slots=True)
class Consult:
    """Ask an LLM, on the search's bill. `model` is a model's name, or a function from prompt to reply."""

    model: str | Callable[[str], str | Awaitable[str]]
    prompt: str


@dataclass(frozen=True, slots=True)
class Wait:
    """Nothing to ask until another answer comes. An error when nothing is pending."""


@dataclass(frozen=True, slots=True)
class Done:
    """End the search: cells that have not started are dropped, and those in flight are still told.

    `detail` is a sentence for the user. `reason` is `complete` when the method ran its course, `confident` when
    more spending is unlikely to change the decision, `inconclusive` when the data cannot settle it, `budget` when
    the money is used up, and `failing` when the selector could not do its work.
    """

    detail: str = ""
    reason: Literal["complete", "confident", "inconclusive", "budget", "failing"] = "complete"


@dataclass(frozen=True, slots=True)
class Control:
    """For a proof alone: get today's outputs on `points`, and if `graded`, grade known-bad outputs in their place.

    Where the rows have expected answers of their own, the outputs are those of `arm`. Where a log gave them, `arm` is
    run unless they are `graded`. If `roles` are given, nothing is graded: the work is to find what the replies of each
    of them affect. The answer is `Controlled`.
    """

    arm: int
    points: Sequence[int]
    graded: bool = True
    roles: Sequence[str] = ()


Action = Evaluate | Withdraw | Consult | Control | Wait | Done


@dataclass(slots=True, unsafe_hash=True)  # made for every evaluation, and a frozen one costs five times as much
class Reward:
    """The result of evaluating one arm on one point. Do not change it.

    `cost_usd` is what the run would cost in production, or `None` if a call had no price. If no call was seen at all,
    it is 0 and `metered` is false. `spent_usd` is what was really paid for it just now. That is less after a cache hit,
    more with a judge, and 0 for a score that came from the store. `grading_usd` is the full price of the scorer's own
    calls for one run.

    `metrics` are the scorer's, by name. A run that `failed` has none, and one that was `held` at an action lacks those
    of the scorer.

    With repeats, every figure is a mean over them, and `samples` and `latencies_s` have each repeat's score and time.
    With one run, those two may be empty.
    """

    arm: int
    point: int
    score: float
    cost_usd: float | None
    latency_s: float
    spent_usd: float = 0.0
    failed: bool = False
    metered: bool = True
    metrics: Mapping[str, float] | None = field(default=None, hash=False)
    samples: tuple[float, ...] = ()
    latencies_s: tuple[float, ...] = ()
    by_role: Mapping[str, RoleUse] | None = field(default=None, hash=False)
    grading_usd: float = 0.0
    held: bool = False


SkipReason = Literal["withdrawn", "budget", "provider", "ungraded", "missing", "stopped"]


@dataclass(frozen=True, slots=True)
class Skipped:
    """A cell that has no score. Only a `withdrawn` one can be asked for again in this run."""

    arm: int
    point: int
    reason: SkipReason
    spent_usd: float = 0.0


@dataclass(frozen=True, slots=True)
class Advice:
    """The answer to a `Consult`: the model's reply, or why there is none."""

    text: str = ""
    error: str | None = None
    spent_usd: float = 0.0


ControlKind = Literal["other", "commonest", "nonsense", "borrowed"]


class ControlScore(NamedTuple):
    """What a known-bad output scored on a datapoint. `None` if the scorer refused it."""

    point: int
    kind: ControlKind
    score: float | None


@dataclass(frozen=True, slots=True)
class Controlled(Advice):
    """The answer to a `Control`. `labels` has today's outputs, and `None` for one that is too long to be a label.

    `grading_usd` of the spend went on the `scores`. `cut` says what kept some of the work from being done, and
    `is_gone` that the provider says that a model of the baseline does not exist. `reached` says how many of today's
    runs called each role. `effects` has, for each role that could be tried, the roles whose requests its replies
    affect, and `None` if they affect the output or the actions.
    """

    scores: Sequence[ControlScore] = ()
    grading_usd: float = 0.0
    labels: Mapping[int, str | None] = field(default_factory=dict)
    is_gone: bool = False
    cut: SkipReason | None = None
    reached: Mapping[str, int] = field(default_factory=dict)
    effects: Mapping[str, set[str | None]] = field(default_factory=dict)


Answer = Reward | Skipped | Advice


@dataclass(frozen=True, slots=True)
class Estimate:
    """A selector's own estimate of an arm's score, with a 95 % interval.

    `cost_usd` and `latency_s` replace the plain means, which mislead if the datapoints were not chosen at random.
    """

    score: float
    interval: tuple[float, float]
    cost_usd: float | None = None
    latency_s: float | None = None


@dataclass(frozen=True, slots=True)
class Odds:
    """How sure a selector's model is of its pick, on this dataset.

    `chance` is that nothing beats the pick by more than `tolerance`, or under `within` by more than the margin. It
    leaves out the bounds of `require`, which the decision adds. `contender` is the arm most likely to upset it.
    `more_rows` are the further datapoints that the two need to settle it, and `more_usd` is the whole price of that.
    """

    chance: float
    tolerance: float | None = None
    contender: int | None = None
    more_rows: int | None = None
    more_usd: float | None = None


@dataclass(frozen=True, slots=True)
class Conclusion:
    """A selector's own verdict on the search. rolecast works out whatever it leaves out from the mean scores.

    `pick` is the arm to recommend, and must have at least one reward. `estimates` replace the arms' mean scores.
    `verdicts` are words to show beside arms, such as `above`, and `warnings` are sentences for the user. `odds` say how
    sure the selector is of `pick`, and are ignored if rolecast has to pick another arm.
    """

    pick: int | None = None
    estimates: Mapping[int, Estimate] = field(default_factory=dict)
    verdicts: Mapping[int, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    odds: Odds | None = None

    def to_dict(self) -> dict[str, Any]:
        """As the store keeps it. Arms may be numpy's integers, and figures its floats."""
        odds = self.odds
        return {
            "pick": _whole(self.pick),
            "estimates": [
                [int(arm), e.score, *e.interval, e.cost_usd, e.latency_s] for arm, e in self.estimates.items()
            ],
            "verdicts": [[int(arm), verdict] for arm, verdict in self.verdicts.items()],
            "warnings": list(self.warnings),
            "odds": odds
            and [odds.chance, odds.tolerance, _whole(odds.contender), _whole(odds.more_rows), odds.more_usd],
        }

    @classmethod
    def from_dict(cls, said: Mapping[str, Any]) -> Conclusion:
        """The inverse of `to_dict`, in this release or an earlier one."""
        estimates = {arm: Estimate(score, (low, high), *rest) for arm, score, low, high, *rest in said["estimates"]}
        odds = Odds(*said["odds"]) if said.get("odds") else None
        return cls(said["pick"], estimates, dict(said["verdicts"]), said["warnings"], odds)


def _whole(number: int | None) -> int | None:
    return None if number is None else int(number)
