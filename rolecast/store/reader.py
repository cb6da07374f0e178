"""Reads one search back. It blocks, uses a connection of its own, and needs no Engine."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from rolecast.core.calls import Call, cost_of_run
from rolecast.core.errors import StoreError, unknown
from rolecast.core.identity.candidates import holds
from rolecast.core.messages import ArmPoint, Reward
from rolecast.core.outcomes import Outcome, OutputForm, Status
from rolecast.core.pricing import Prices
from rolecast.core.results import ModelUse, Row, Transcript
from rolecast.store.location import Location
from rolecast.store.records import Ending, SearchRow, Spec, load_calls

# A score from another scorer is no score, but its output can be graded again. So can one whose judge was stopped by
# the budget, the provider or a cancellation.
_EVALUATIONS = """SELECT combination, datapoint, e.id,
        CASE WHEN status = 'failed' OR (status = 'scored' AND made.scorer = mine.scorer) THEN status
        ELSE 'ungraded' END, score, cost_usd, latency_s, metered, form, calls, error, traceback
    FROM searches mine JOIN searches made ON made.tenant = mine.tenant AND made.roles = mine.roles
    JOIN evaluations e ON e.search = made.id
    WHERE mine.id = ? AND (made.version = mine.version) = ? AND e.id > mine.floor AND e.id <= ?
    AND (status IN ('scored', 'failed', 'ungraded') OR form != 'repr') AND combination = coalesce(?, combination)
    ORDER BY e.id"""


class _Stored(NamedTuple):
    id: int
    status: Status
    score: float
    cost_usd: float | None
    latency_s: float
    metered: int
    form: OutputForm
    calls: str | None
    error: str
    traceback: str | None


@dataclass
class History:
    """What the store already holds for a search.

    `ungraded` gives the rows whose output only needs grading. `errors` has (cell, status, error, traceback) for
    every cell whose agent or `eval_fn` raised. `hints` are scores of other versions of the agent.
    """

    rewards: list[Reward] = field(default_factory=list)
    ungraded: dict[ArmPoint, int] = field(default_factory=dict)
    errors: list[tuple[ArmPoint, Status, str, str]] = field(default_factory=list)
    hints: list[Reward] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Spend:
    """What a search has paid: in all, at most for one call to each model, and for how many calls it is not known."""

    spent_usd: float
    dearest_usd: dict[str, float]
    unknown: dict[str, int]


class SearchReader:
    """The evaluations that count for a search: each cell's latest by the same agent, whichever search made it.

    It is the `Evidence` of that search's results. Rows after `ceiling` are not seen.
    """

    def __init__(self, location: Location, search: SearchRow, spec: Spec, ceiling: int = Ending.ceiling) -> None:
        self._location = location
        self._search = search
        self._spec = spec
        self._ceiling = ceiling
        self._prices = Prices(spec.prices)

    def history(self, *, hints: bool = False) -> History:
        """Read what there is to reuse. A failure is given the search's `failure_score`."""
        history = History()
        tracebacks: dict[str, str] = {}  # one copy of each
        for cell, row in self._latest().items():
            if row.traceback is not None:
                history.errors.append(
                    (cell, row.status, row.error, tracebacks.setdefault(row.traceback, row.traceback))
                )
            if row.status != "ungraded":
                history.rewards.append(self._reward(cell, row))
            elif row.form != "repr":
                history.ungraded[cell] = row.id
        if hints and not self._search.floor:
            old = self._latest(same_agent=False).items()
            history.hints = [self._reward(cell, row) for cell, row in old if _has_score(row)]
        return history

    def earlier_tables(self) -> dict[str, str]:
        """`Spec.tables` of this search's last run, or else of the last run of any with this agent."""
        query = """SELECT spec FROM searches WHERE tenant = ? AND version = ? AND spec IS NOT NULL
            ORDER BY id = ? DESC, run_at DESC LIMIT 1"""
        rows = self._rows(query, self._search.tenant, self._spec.version, self._search.id)
        return Spec.loads(rows[0][0]).tables if rows else {}

    def total_spend(self) -> Spend:
        """Add up the search's payments, over all its runs. One that had no price gets today's, if there is one."""
        priced = "SELECT model, sum(usd), max(usd) FROM payments WHERE search = ? AND usd IS NOT NULL GROUP BY model"
        rows = self._rows(priced, self._search.id)
        rest = self._rows("SELECT call FROM payments WHERE search = ? AND usd IS NULL", self._search.id)
        calls = [self._calls(text)[0] for (text,) in rest]
        rows += [(call.model, call.cost_usd, call.cost_usd) for call in calls if call.cost_usd is not None]
        dearest = {model: most for model, _, most in sorted(rows, key=lambda row: row[2])}
        unknown = Counter(call.model for call in calls if call.cost_usd is None)
        return Spend(math.fsum(total for _, total, _ in rows), dearest, unknown)

    def ungraded(self, row: int) -> Outcome:
        """One of `History.ungraded`, with the agent's output and calls."""
        query = "SELECT metered, latency_s, calls, output, form FROM evaluations WHERE id = ?"
        [(metered, latency_s, calls, output, form)] = self._rows(query, row)
        made = [call for call in self._calls(calls) if call.purpose == "agent"]
        return Outcome("ungraded", None, cost_of_run(made), bool(metered), latency_s, 0.0, made, output, form)

    def rows(self) -> Iterator[Row]:
        """See `Evidence`."""
        return (row for row, _ in self.calls())

    def calls(self) -> Iterator[tuple[Row, list[Call]]]:
        """Every scored evaluation, with its calls."""
        models = cache(self._spec.space.models)
        latest = self._latest()
        metered = {arm for (arm, _), row in latest.items() if row.metered}
        for (arm, point), row in sorted(latest.items()):
            if row.status == "ungraded":
                continue
            r = self._reward((arm, point), row)
            calls = self._calls(row.calls)
            usages = [c.usage for c in calls if c.purpose == "agent" and c.provider != "charge"]
            known = [usage for usage in usages if usage] if all(usages) else []
            read = sum(usage.input_tokens for usage in known) if known else None
            written = sum(usage.output_tokens for usage in known) if known else None
            key = self._spec.datapoints[point]
            cost_usd = r.cost_usd if arm in metered else None
            yield Row(models(arm), point, key, r.score, cost_usd, r.latency_s, read, written, r.failed), calls

    def transcripts(self, models: Mapping[str, str]) -> Iterator[Transcript]:
        """See `Evidence`."""
        query = """SELECT input, expected, output FROM evaluations JOIN datapoints ON key = datapoint
            WHERE tenant = ? AND id = ?"""
        latest = self._latest(arm=self._spec.space.find(models))
        with self._location.reading() as db:
            for cell, row in sorted(latest.items()):
                given, expected, output = db.execute(query, (self._search.tenant, row.id)).fetchone()
                score = None if row.status == "ungraded" else self._reward(cell, row).score
                yield Transcript(cell[1], given, expected, output, row.error, score)

    def usage(self) -> list[ModelUse]:
        """See `Evidence`."""
        totals: dict[tuple[str, str], ModelUse] = {}
        models = cache(self._spec.space.models)
        for (arm, _), row in self._latest().items():
            for call in self._calls(row.calls):
                role = _role(models(arm), call)
                use = totals.get((role, call.model)) or ModelUse(role, call.model, 0, 0, 0, 0.0)
                totals[role, call.model] = ModelUse(
                    role,
                    call.model,
                    use.calls + 1,
                    use.input_tokens + (call.usage.input_tokens if call.usage else 0),
                    use.output_tokens + (call.usage.output_tokens if call.usage else 0),
                    None if use.cost_usd is None or call.cost_usd is None else use.cost_usd + call.cost_usd,
                )
        return [use for _, use in sorted(totals.items())]

    def spend(self) -> Iterator[tuple[float, float]]:
        """See `Evidence`."""
        query = "SELECT paid_at, usd FROM payments WHERE search = ? AND usd IS NOT NULL ORDER BY id"
        yield from self._rows(query, self._search.id)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._location.reading() as db:
            return db.execute(query, values).fetchall()

    def _calls(self, text: str | None) -> list[Call]:
        return [self._prices.repriced(call) for call in load_calls(text)]

    def _reward(self, cell: ArmPoint, row: _Stored) -> Reward:
        failed = row.status == "failed"
        score = self._spec.failure_score or 0.0 if failed else row.score
        cost_usd = cost_of_run(self._calls(row.calls)) if row.metered and self._spec.prices else row.cost_usd
        return Reward(*cell, score, cost_usd, row.latency_s, 0.0, failed, bool(row.metered))

    def _latest(self, *, same_agent: bool = True, arm: int | None = None) -> dict[ArmPoint, _Stored]:
        spec = self._spec
        values = self._search.id, same_agent, self._ceiling, None if arm is None else spec.combination(arm)
        points = {key: point for point, key in enumerate(spec.datapoints)}
        arm_of = cache(spec.arm)
        excluded = {None, *spec.excluded}
        latest: dict[Any, _Stored] = {}
        with self._location.reading() as db:
            for combination, datapoint, *columns in db.execute(_EVALUATIONS, values):
                if datapoint in points and (found := arm_of(combination)) not in excluded:
                    cell = found, points[datapoint]
                    row = _Stored(*columns)
                    # What another scorer made of an output later takes nothing from this one's score.
                    if row.status != "ungraded" or cell not in latest or latest[cell].status != "scored":
                        latest[cell] = row
        return latest


def stored_searches(location: Location) -> list[str]:
    """The ids of the searches in a store, the one that ran last at the end."""
    with location.reading() as db:
        return [name for (name,) in db.execute("SELECT name FROM searches WHERE spec IS NOT NULL ORDER BY run_at")]


def stored_search(location: Location, search_id: str | None) -> tuple[SearchRow, Spec, Ending]:
    """One search, by default the one that ran last."""
    names = stored_searches(location)
    if not names:
        raise StoreError(f"The store {location} holds no search yet.")
    if search_id is not None and search_id not in names:
        raise unknown("search", search_id, names)
    with location.reading() as db:
        query = "SELECT id, name, floor, tenant, spec, ending FROM searches WHERE name = ?"
        *row, spec, ending = db.execute(query, (search_id or names[-1],)).fetchone()
    return SearchRow(*row), Spec.loads(spec), Ending.loads(ending) if ending else Ending()


def _has_score(row: _Stored) -> bool:
    """From any scorer: a hint need only be like the truth, and format 1 did not tell the scorer's version."""
    return row.status == "failed" or row.score is not None


def _role(models: Mapping[str, str], call: Call) -> str:
    if call.purpose == "judge":
        return "judge"
    return " + ".join(role for role, label in models.items() if holds(label, call.model)) or "other"
