"""What a search found, as plain values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

StopReason = Literal[
    "complete", "confident", "inconclusive", "budget", "stopped", "failing", "provider", "unpriced", "unfinished"
]


@dataclass(frozen=True, slots=True)
class Combo:
    """One combination. `models` maps each role to its candidate's label.

    `interval` is a 95 % interval for the score on new data from the same source. `cost_usd` (`None` if unknown)
    and `latency_s` are means per run. `failures` of the `n` evaluations raised or timed out. `verdict` is set by
    methods that classify, such as `threshold`.
    """

    models: dict[str, str]
    score: float
    interval: tuple[float, float]
    cost_usd: float | None
    latency_s: float
    n: int
    failures: int = 0
    verdict: str | None = None


@dataclass(frozen=True, slots=True)
class Comparison:
    """The pick's score minus `other`'s, with a 95 % interval from pairing them on the `n` datapoints that both have.

    `difference` is the mean over those datapoints, unless the method gave its own estimates: then it is theirs.
    """

    other: Combo
    difference: float
    interval: tuple[float, float]
    n: int


@dataclass(frozen=True, slots=True)
class Failure:
    """The first evaluation that ended with a given error. `source` says who raised it."""

    models: dict[str, str]
    datapoint: int
    source: Literal["agent", "eval_fn", "provider"]
    error: str
    traceback: str
    count: int = 1


@dataclass(frozen=True)
class Findings:
    """The figures of a search.

    `combos` is ranked, the pick first; `best` is `None` when nothing was scored or nothing meets the goal.
    `runner_up` compares the pick with the next in rank, `cheaper` with the cheapest combination that is not clearly
    worse, and `baseline` with the user's current one. `spent_usd` covers the search and its resumes, and
    `resumed_usd` of it was paid by earlier runs. `reused` of the `evaluations` came from the store.
    """

    search_id: str
    method: str
    goal: str
    candidates: dict[str, tuple[str, ...]]
    datapoints: int
    best: Combo | None
    combos: tuple[Combo, ...]
    pareto: tuple[Combo, ...]
    stop_reason: StopReason
    stop_detail: str = ""
    spent_usd: float = 0.0
    resumed_usd: float = 0.0
    budget_usd: float | None = None
    evaluations: int = 0
    reused: int = 0
    skipped: int = 0
    runner_up: Comparison | None = None
    cheaper: Comparison | None = None
    baseline: Comparison | None = None
    errors: tuple[Failure, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Row:
    """One scored evaluation. `key` names the datapoint by its content, so it is the same in every search."""

    models: Mapping[str, str]
    datapoint: int
    key: str
    score: float
    cost_usd: float | None
    latency_s: float
    input_tokens: int | None
    output_tokens: int | None
    failed: bool


@dataclass(frozen=True, slots=True)
class Transcript:
    """What one combination did with one datapoint, as text."""

    datapoint: int
    input: str
    expected: str
    output: str | None
    error: str | None
    score: float | None


@dataclass(frozen=True, slots=True)
class ModelUse:
    """The calls that one role made to one model, over a search's evaluations.

    Calls are matched to roles by the model's name, so where two roles of a combination hold the same model, `role`
    names both. It is `judge` for calls made by `eval_fn`, and `other` for a model that no role holds.
    """

    role: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


class Evidence(Protocol):
    """The evaluations behind some findings, read on demand. It blocks, and needs no open Engine."""

    def rows(self) -> Iterator[Row]:
        """Every scored evaluation."""

    def transcripts(self, models: Mapping[str, str]) -> Iterator[Transcript]:
        """One combination's evaluations, by datapoint."""

    def usage(self) -> list[ModelUse]:
        """Calls, tokens and full price, by role and model."""

    def spend(self) -> Iterator[tuple[float, float]]:
        """Each payment, in order, as Unix time and dollars."""
