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
    """One combination, with its figures.

    - `models` maps each role to its candidate's label.
    - `score` is the method's estimate, or the mean score if it makes none. `interval` is a 95 % interval for the score
      on new data from the same source.
    - `observed` is the plain mean of its scores, and `metrics` has the mean of each metric.
    - `cost_usd` and `latency_s` are means for one run, and `by_role` splits them by role. An unknown cost is `None`.
      95 % of runs finish within `latency_p95_s`.
    - `n` is how many evaluations it has, and `failures` is how many of those raised or timed out. `ungraded` counts
      further outputs to which the scorer gave no score.
    - `disagreement` is how often two `repeats` on one datapoint score differently.
    - `unmet` lists the ceilings, and the bounds of `require`, that it breaks.
    - `verdict` is set by methods that classify combinations, such as `threshold`.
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
    """Says that the provider shuts down `model`, which `role` uses, on `date`. The date is in ISO 8601."""

    role: str
    model: str
    date: str

    def __str__(self) -> str:
        return f"The shutdown date of {self.model} (role {self.role}) is {self.date}."


@dataclass(frozen=True, slots=True)
class Decision:
    """What may be claimed of the pick. `claim` is that sentence, and `chance` is how likely it is to be true.

    `status` is one of:

    - `proven`: a statistical test supports the claim, and the six conditions that `Unmet` lists hold. The chance of a
      false proof is at most 5 %, over all the combinations tried. It assumes that the rows are a random sample.
    - `likely`: the claim has a chance of at least 90 % on this dataset, which has at least 30 distinct rows.
    - `open`: neither holds yet.
    - `none`: nothing is worth picking, and `claim` says why.

    The evidence:

    - `reason` says what the status rests on, or what it lacks. `limits` are the sentences of a proven claim that say
      what it does not cover.
    - `scope` is `runs` if whole runs were compared. It is `steps` if runs stopped at a held tool or were replayed from
      a log. The advice is then to start a rollout, never to ship.
    - `rows` is how many distinct datapoints were compared. Where each one passes or fails, `passed` is how many the
      pick passed, and `baseline_passed` how many the baseline did. `unrun_rows` counts further rows that could not be
      compared, because the baseline gave no output.
    - `compared_with` says what an output was graded against: your `labels`, a `rerun` of today's models, a `replay` of
      a log's calls, or the `log` alone if today's model is shut down. `judged` is true if an LLM graded it.
    - `controls` is how many outputs that are known to be bad were graded, to test the scorer. `controls_caught` is how
      many of those it failed.
    - `rare_labels` are labels that came up too seldom to be checked. `kept_roles` keep today's model because too few
      rows reach them to prove another, or because the agent memoises their calls.

    While it is open:

    - `contender` is the combination that may yet become the pick.
    - `unmet` lists the conditions that stand in the way of a proof.
    - `more_rows` is about how many more datapoints would settle it, `more_usd` is their price, and `new_rows` is how
      many of them the dataset lacks. They are `None` if more rows are not expected to help.

    Under `match`, these describe the pick once there is a proof, and until then the contender:

    - `margin` is the smallest margin that is proven.
    - `saving` is the share of the baseline's cost that is saved, and `saving_usd` is that in dollars for one run. It is
      measured on `saving_rows` datapoints, with a 95 % `saving_interval`, and is not proven.
    - `payback_runs` is after how many runs the saving has paid for the search.

    `ending` lists the baseline's and the pick's models that had been shut down when the search ran, or were to be
    within 90 days. `forced` is true if today's combination cannot be kept. The pick is then a replacement, and its
    saving is negative if it costs more. If `max_cost_ratio` is set, pass it to the rollout.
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
    """The pick compared with the combination `other`, on the `n` datapoints that both have run on.

    `difference` is the pick's score minus the other's, and `interval` is its 95 % interval. If the method estimates
    scores, as `auto` does, it is the difference of those estimates. `observed` has the pick's plain mean on those
    datapoints, and then the other's.
    """

    other: Combo
    difference: float
    interval: tuple[float, float]
    n: int
    observed: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Failure:
    """One kind of error, with its first occurrence. `source` says who raised it.

    `count` is how many evaluations ended with it, and `combinations` is in how many combinations. `shared` has the
    candidates that all of those have in common. `varied` is true if their messages differed.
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

    - `decision` says what may be claimed of the pick, and `stop_reason` and `stop_detail` say why the search ended.
    - `best` is the pick. It is `None` if nothing was scored, or nothing meets the goal. `combos` is the ranking, with
      the pick first. `pareto` has the combinations that no other beats on score, cost and latency together.
    - `runner_up` compares the pick with the next in rank, `cheaper` with the cheapest combination that is not clearly
      worse, and `baseline` with the one that you run today.
    - `evaluations` is how many scores the search has, and `reused` is how many of those came from the store.
    - `spent_usd` is what the search has paid in all its runs, and `resumed_usd` is the part that earlier runs paid.
    - `spent_by_purpose` splits `spent_usd` into `candidates` (the runs that were scored, the baseline's included),
      `references` (today's runs that gave the expected answers), `judge`, `controls` (the judge's grading of outputs
      that are known to be bad), `selector` and `unattributed`. A purpose that cost nothing is left out.
    - `labelled` is false if the data has no labels. A score is then agreement with the baseline.
    - `bounds` are the ceilings and the bounds of `require`, in words.
    - `by_slice` has the figures of the pick, the baseline and the contender, by tag and then by the tag's value. Each
      is measured on its own rows.
    - `slice_comparisons` compares the pick with the baseline in each slice, on the rows that both ran. If the pick is
      the baseline, or there is no baseline, it compares the pick with the contender.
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
    if value is None or isinstance(value, (float, str, int)):
        return value
    if isinstance(value, (tuple, list)):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}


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
