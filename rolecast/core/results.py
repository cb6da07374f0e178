"""What a search found, as plain values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Protocol

from rolecast.core.tools import Action
from rolecast.core.traces import Trace

StopReason = Literal[
    "complete", "confident", "inconclusive", "budget", "stopped", "failing", "provider", "unpriced", "unfinished"
]


@dataclass(frozen=True, slots=True)
class RoleUse:
    """What one role takes of a run: its calls, their full price (`None` if unknown) and their time."""

    calls: float
    cost_usd: float | None
    latency_s: float


@dataclass(frozen=True, slots=True)
class Combo:
    """One combination. `models` maps each role to its candidate's label.

    `interval` is a 95 % interval for the score on new data from the same source. `cost_usd` (`None` if unknown)
    and `latency_s` are means per run. `failures` of the `n` evaluations raised or timed out. `verdict` is set by
    methods that classify, such as `threshold`.

    `score` is the method's estimate where it has one. `observed` and `metrics` are plain means of the combination's
    own rows. `ungraded` more of its outputs got no score. With repeats, `disagreement` is how often two runs on one
    datapoint score differently. `unmet` lists the bounds of `require` and the ceilings that it breaks.
    """

    models: dict[str, str]
    score: float
    interval: tuple[float, float]
    cost_usd: float | None
    latency_s: float
    n: int
    failures: int = 0
    verdict: str | None = None
    observed: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    latency_p95_s: float | None = None
    by_role: dict[str, RoleUse] = field(default_factory=dict)
    disagreement: float | None = None
    ungraded: int = 0
    unmet: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Unmet:
    """A condition of a proof that does not hold: what is wrong, and what you can do about it.

    - `sensitivity`: the comparison could have failed. Known-bad outputs score clearly too low, and no label is lost.
    - `margin`: the margin means what it says, for the outputs and for the actions.
    - `traffic`: the rows that were compared stand for the whole file.
    - `changes`: each swapped role was tested on the rows that reach it, with no reply shared between rows.
    - `freshness`: the scores are those of today's agent and scorer.
    - `production`: the pick is not much slower, and is clearly cheaper unless today's model is being shut down.
    """

    condition: Literal["sensitivity", "margin", "traffic", "changes", "freshness", "production"]
    problem: str
    remedy: str


@dataclass(frozen=True, slots=True)
class ModelEnd:
    """The `model` of a `role`, which its provider shuts down on an ISO `date`."""

    role: str
    model: str
    date: str

    def __str__(self) -> str:
        return f"The shutdown date of {self.model} (role {self.role}) is {self.date}."


@dataclass(frozen=True, slots=True)
class Decision:
    """What may be said of the pick. `claim` is the sentence that `status` and `chance` are about.

    - `proven`: a test that assumes only that the rows are a random sample holds the claim, with at most 5 % error
      over all combinations tried and all looks taken. The six conditions that `Unmet` lists hold too.
    - `likely`: the claim has a chance of 90 % or more on this dataset, which has at least 30 distinct rows.
    - `open`: neither. `contender` is the combination that may yet take the pick's place. About `more_rows` further
      datapoints could settle it, for `more_usd`, and the dataset lacks `new_rows` of those. They are `None` where
      more rows are not expected to help.
    - `none`: there is nothing worth picking, and `claim` says why.

    `reason` says in a sentence what the status rests on, or what it lacks. `rows` are the distinct datapoints behind
    it. Under `match`, `margin` is the smallest margin proven and `saving` the share of the baseline's cost saved:
    by the pick once there is a proof, and until then by the contender. The saving is measured and not proven: it has
    a 95 % `saving_interval`, from `saving_rows` datapoints, and comes to `saving_usd` a run. After `payback_runs` runs
    it has paid for the search.

    `unmet` lists the conditions that keep the claim from being proven, and is empty when it is. Where each row passes
    or fails, the pick `passed` so many of the `rows`, and the baseline `baseline_passed`. The baseline failed on
    `unrun_rows` more, where nothing was compared. Of the `controls`, which are outputs known to be bad, the scorer
    failed `controls_caught`. `rare_labels` came too seldom to check. `kept_roles` are reached by few rows, on which
    no other model was proven, and so keep today's.

    `scope` is `runs` where whole runs were compared. It is `steps` where runs were cut short at a held action or
    replayed from a log, and the advice is then to start a rollout, never to ship.

    `compared_with` says what an output was graded against: your `labels`, a `rerun` of today's setup, a `replay` of a
    log's calls, or the `log` alone, because today's model is shut down. It is `judged` if an LLM graded it. `limits`
    are the last sentences of a proven claim, which say what it does not cover.

    `ending` lists today's and the pick's models that had been shut down, or were to be within 90 days, when the search
    ran. Under `match` a move is `forced` if a role with such a model has a candidate that will last. The pick is then
    never today's setup, and its saving is negative if it costs more. A rollout withdraws a dearer pick unless it is
    given `max_cost_ratio`, which is set here where that may be needed.
    """

    status: Literal["proven", "likely", "open", "none"]
    claim: str
    chance: float = 0.0
    reason: str = ""
    rows: int = 0
    contender: Combo | None = None
    more_rows: int | None = None
    more_usd: float | None = None
    new_rows: int | None = None
    margin: float | None = None
    saving: float | None = None
    scope: Literal["runs", "steps"] = "runs"
    unmet: tuple[Unmet, ...] = ()
    saving_interval: tuple[float, float] | None = None
    saving_rows: int = 0
    payback_runs: int | None = None
    passed: int | None = None
    baseline_passed: int | None = None
    unrun_rows: int = 0
    controls: int = 0
    controls_caught: int = 0
    rare_labels: tuple[str, ...] = ()
    kept_roles: tuple[str, ...] = ()
    saving_usd: float | None = None
    compared_with: Literal["labels", "rerun", "replay", "log"] = "labels"
    judged: bool = False
    limits: tuple[str, ...] = ()
    ending: tuple[ModelEnd, ...] = ()
    forced: bool = False
    max_cost_ratio: float | None = None


@dataclass(frozen=True, slots=True)
class Comparison:
    """The pick's score minus `other`'s, with a 95 % interval from pairing them on the `n` datapoints that both have.

    `difference` is the mean over those datapoints, unless the method gave its own estimates: then it is theirs.
    `observed` has the pick's mean score on those datapoints, and then the other's.
    """

    other: Combo
    difference: float
    interval: tuple[float, float]
    n: int
    observed: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Failure:
    """The first of `count` evaluations that ended with one kind of error. `source` says who raised it.

    They were in so many `combinations`, which all have the candidates in `shared`. Their messages may have `varied`.
    """

    models: dict[str, str]
    datapoint: int
    source: Literal["agent", "eval_fn", "provider"]
    error: str
    traceback: str
    count: int = 1
    combinations: int = 1
    shared: dict[str, str] = field(default_factory=dict)
    varied: bool = False


@dataclass(frozen=True)
class Findings:
    """The figures of a search.

    `combos` is ranked, the pick first; `best` is `None` when nothing was scored or nothing meets the goal.
    `runner_up` compares the pick with the next in rank, `cheaper` with the cheapest combination that is not clearly
    worse, and `baseline` with the user's current one. `spent_usd` covers the search and its resumes, and
    `resumed_usd` of it was paid by earlier runs. `reused` of the `evaluations` came from the store.

    `bounds` are the ceilings and the bounds of `require`, in words. Without `labelled` rows, a score is agreement
    with the baseline. `by_slice` has the figures of the pick, the baseline and the contender, by tag and value.
    Each of those is on its own rows. `slice_comparisons` sets the pick against the baseline on the rows that both ran,
    or against the contender if the pick is the baseline or there is none.

    `spent_by_purpose` adds up to `spent_usd`. It has those of these that cost anything: `candidates` (the runs that
    were scored, the baseline's included), `references` (today's runs that gave the expected answers), `judge`,
    `controls` (the judge's grading of known-bad outputs), `selector` and `unattributed`.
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
    decision: Decision = Decision("none", "No evaluation got a score.")
    bounds: tuple[str, ...] = ()
    labelled: bool = True
    by_slice: dict[str, dict[str, tuple[Combo, ...]]] = field(default_factory=dict)
    max_cost_usd: float | None = None
    max_latency_s: float | None = None
    spent_by_purpose: dict[str, float] = field(default_factory=dict)
    slice_comparisons: dict[str, dict[str, Comparison]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The figures as dicts, lists and scalars."""
        return {name: plain(getattr(self, name)) for name in ("decision", *(each.name for each in fields(Findings)))}


def plain(value: Any) -> Any:
    """A value of this module, or an event, as dicts, lists and scalars."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return {each.name: plain(getattr(value, each.name)) for each in fields(value)}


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
    metrics: Mapping[str, float] = field(default_factory=dict)


class Mark(NamedTuple):
    """A combination's mean score on one datapoint, if it has one. It `is_broken` if the agent or the scorer raised."""

    score: float | None
    is_broken: bool


@dataclass(frozen=True, slots=True)
class Transcript:
    """What one combination did with one datapoint, as text."""

    datapoint: int
    input: str
    expected: str
    output: str | None
    error: str | None
    score: float | None
    metrics: Mapping[str, float] = field(default_factory=dict)
    actions: tuple[Action, ...] = ()
    expected_actions: tuple[Action, ...] = ()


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

    def marks(self, models: Mapping[str, str]) -> dict[int, Mark]:
        """How one combination did on each datapoint that it ran on. No output is read."""

    def transcripts(self, models: Mapping[str, str], points: Collection[int] | None = None) -> Iterator[Transcript]:
        """One combination's evaluations, by datapoint; with `points`, only on those."""

    def traces(self, models: Mapping[str, str], points: Collection[int] | None = None) -> Iterator[Trace]:
        """One combination's runs with their calls, by datapoint and repeat; with `points`, only on those."""
