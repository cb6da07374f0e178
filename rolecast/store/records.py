"""What the store keeps of a search and of a call, and the JSON that it keeps them as."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from rolecast.core.calls import Call, Reply, Usage
from rolecast.core.messages import Conclusion
from rolecast.core.objective import ROUTE, Objective
from rolecast.core.points import Points
from rolecast.core.results import Failure, ModelEnd, StopReason
from rolecast.core.space import Space
from rolecast.core.stakes import Stakes
from rolecast.identity.hashing import digest
from rolecast.verdict.grounds import Grounds

# Each field's default, in the order of the constructor's arguments. Passing those by position takes half the time.
_CALL_DEFAULTS: dict[str, Any] = {name: each.default for name, each in Call.__dataclass_fields__.items()}
_USAGE_DEFAULTS: dict[str, Any] = {name: each.default for name, each in Usage.__dataclass_fields__.items()}


@dataclass(frozen=True)
class Spec:
    """A search as it was last run. `version` is the agent's, and `scorer` the scorer's.

    `labels` and `keys` list each role's candidates in the same order.
    `tables` are digests of the agent's constant lists and dicts, as they were when its oldest score was made.
    `prices` are the user's `model_prices`, at which stored calls are read. `tags` has an entry for each datapoint, or
    none at all. `candidates` and `rules` are what an export needs of the problem.
    `missing` are the datapoints that the baseline gave no output for.
    `allowed` counts the arms that `exclude` leaves. Only a search for a proof has `stakes` and `grounds`, and one
    from an earlier release has no `grounds`. It is `replayed` if its agent only repeats the calls of a log.
    `scorer_data` and `scorer_reads_tags` are what `store.grading` needs; the first is `None` before format 3.
    `references_usd` and `controls_usd` are what all its runs have paid for today's outputs and for grading controls.
    `ending` are the candidates that were about to be shut down when it last ran.
    """

    version: str
    labels: dict[str, list[str]]
    keys: dict[str, list[str]]
    datapoints: list[str]
    objective: Objective
    method: str
    budget_usd: float | None = None
    failure_score: float | None = None
    baseline: int | None = None
    excluded: list[int] = field(default_factory=list)
    tables: dict[str, str] = field(default_factory=dict)
    prices: dict[str, dict[str, float]] = field(default_factory=dict)
    scorer: str = ""
    tenant: str = ""
    repeats: int = 1
    tags: list[dict[str, str]] = field(default_factory=list)
    labelled: bool = True
    stakes: Stakes | None = None
    missing: list[int] = field(default_factory=list)
    allowed: int | None = None
    label: str | None = None
    candidates: dict[str, Any] = field(default_factory=dict)
    rules: dict[str, Any] = field(default_factory=dict)
    scorer_data: str | None = None
    scorer_reads_tags: bool = False
    grounds: Grounds | None = None
    replayed: bool = False
    references_usd: float = 0.0
    controls_usd: float = 0.0
    ending: tuple[ModelEnd, ...] = ()

    @cached_property
    def space(self) -> Space:
        """Without the user's `exclude`, which is code; `excluded` lists the stored arms that it ruled out."""
        return Space(self.labels)

    @cached_property
    def points(self) -> Points:
        """The datapoints, as the statistics know them."""
        return Points(self.datapoints, self.tags, self.labelled)

    @cached_property
    def key(self) -> str:
        """The same for a search and its resumes, whatever the method, budget, repeats or order of the rows."""
        candidates = {role: sorted(keys) for role, keys in self.keys.items()}
        goal = {name: value for name, value in asdict(self.objective).items() if value}
        goal.pop("allow_slower", None)  # allowing it carries on the same search, with the same budget
        parts = [self.tenant, self.version, self.scorer, candidates, sorted(self.datapoints), goal]
        if self.objective.goal == "match" and self.baseline is not None:  # another baseline is another question
            parts.append(self.combination(self.baseline))
        if self.method == ROUTE:  # it must not use up the budget of the user's own search, nor replace its results
            parts.append(ROUTE)
        return digest(json.dumps(parts, sort_keys=True))

    @property
    def roles(self) -> str:
        """Searches share evaluations only if this is the same."""
        return json.dumps(sorted(self.keys))

    def combination(self, arm: int) -> str:
        """The name under which an arm's evaluations are stored, the same in every search."""
        chosen = {role: keys[i] for (role, keys), i in zip(self.keys.items(), self.space.choice(arm), strict=True)}
        return json.dumps(chosen, sort_keys=True, separators=(",", ":"))

    def arm(self, combination: str) -> int | None:
        """The inverse of `combination`, or `None` if this search does not have it."""
        chosen = json.loads(combination)
        try:
            return self.space.arm([keys.index(chosen[role]) for role, keys in self.keys.items()])
        except (KeyError, ValueError):
            return None

    def dumps(self) -> str:
        """As JSON."""
        plain = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return json.dumps(plain, default=asdict)

    @classmethod
    def loads(cls, text: str) -> Spec:
        """From JSON."""
        fields = json.loads(text)
        stakes = fields.get("stakes") and Stakes.from_dict(fields["stakes"])
        grounds = fields.get("grounds") and Grounds.from_dict(fields["grounds"])
        fields["ending"] = tuple(ModelEnd(**each) for each in fields.get("ending", ()))
        return cls(**fields | {"objective": Objective(**fields["objective"]), "stakes": stakes, "grounds": grounds})


@dataclass(frozen=True)
class Ending:
    """How the last run ended: what the results hold that its evaluations do not. `ceiling` is its last row.

    `errors` include those that leave no score, such as a provider's. A run that did not end, or of format 1, has none.
    """

    stop_reason: StopReason = "unfinished"
    stop_detail: str = "The search is still running, or was cut short. Run it again to carry on."
    conclusion: Conclusion = field(default_factory=Conclusion)
    warnings: tuple[str, ...] = ()
    resumed_usd: float = 0.0
    reused: int = 0
    skipped: int = 0
    ceiling: int = 2**63 - 1
    errors: tuple[Failure, ...] | None = None

    def dumps(self) -> str:
        """As JSON."""
        errors = self.errors and [asdict(failure) for failure in self.errors]
        return json.dumps(vars(self) | {"conclusion": self.conclusion.to_dict(), "errors": errors}, default=float)

    @classmethod
    def loads(cls, text: str) -> Ending:
        """From JSON."""
        fields = json.loads(text)
        conclusion = Conclusion.from_dict(fields["conclusion"])
        if fields.get("errors") is not None:
            fields["errors"] = tuple(Failure(**failure) for failure in fields["errors"])
        return cls(**fields | {"conclusion": conclusion, "warnings": tuple(fields["warnings"])})


@dataclass(frozen=True, slots=True)
class SearchRow:
    """A search's place in the store. `name` is the id that users see."""

    id: int
    name: str
    floor: int
    tenant: str = ""


def load_calls(text: str | None) -> list[Call]:
    """The inverse of `writer.dump_calls`."""
    return [call_from(fields) for fields in parse_calls(text)]


def parse_calls(text: str | None) -> list[dict[str, Any]]:
    """Stored calls as plain dicts, which is faster than `load_calls`. A field that has its default may be absent."""
    try:
        calls: list[dict[str, Any]] = from_json(text or "[]", cache_strings="keys")
    except ValueError:  # `json` is slower, but also reads half of a surrogate pair
        calls = json.loads(text or "[]")
    return calls


def load_reply(call: str, notes: str, headers: str, body: bytes) -> Reply:
    """From a row of `responses`."""
    return Reply(tuple(map(tuple, json.loads(headers))), body, load_calls(call)[0], json.loads(notes))


def call_from(fields: dict[str, Any]) -> Call:
    """One of `parse_calls` as a `Call`."""
    call = Call(*(_CALL_DEFAULTS | fields).values())
    if fields["usage"] is not None:
        call.usage = _usage_from(fields["usage"])
    if "changes" in fields:
        call.changes = tuple(fields["changes"])
    return call


def _usage_from(fields: dict[str, Any]) -> Usage:
    usage = Usage(*(_USAGE_DEFAULTS | fields).values())
    if "others" in fields:
        usage.others = tuple((model, _usage_from(other)) for model, other in fields["others"])
    return usage
