"""Reads the journal back for one search. It blocks, uses a connection of its own, and needs no Engine."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from rolecast.core.calls import Call, cost_of_run
from rolecast.core.errors import StoreError, unknown
from rolecast.core.identity.candidates import holds
from rolecast.core.messages import ArmPoint, Reward
from rolecast.core.outcomes import Outcome, Status
from rolecast.core.pricing import Prices
from rolecast.core.results import ModelUse, Row, Transcript
from rolecast.store.location import Location
from rolecast.store.records import Ending, SearchRow, Spec, load_calls

# An output is ungraded too if its judge was stopped by the budget, the provider or a cancellation.
_FIGURES = """CASE WHEN status IN ('scored', 'failed') THEN status ELSE 'ungraded' END,
    score, cost_usd, latency_s, metered, calls"""
_HAS_RESULT = "(status IN ('scored', 'failed', 'ungraded') OR form != 'repr')"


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
class Bill:
    """What a search has paid: in all, at most for one call to each model, and for how many calls it is not known."""

    spent_usd: float
    dearest_usd: dict[str, float]
    unknown: dict[str, int]


class Journal:
    """The evaluations that count for a search: each cell's latest of the same version, whichever search made it.

    It is the `Evidence` of that search's results. Rows after `ceiling` are not seen.
    """

    def __init__(self, location: Location, search: SearchRow, spec: Spec, ceiling: int = Ending.ceiling) -> None:
        self._location, self._search, self._spec, self._ceiling = location, search, spec, ceiling
        self._prices = Prices(spec.prices)

    def history(self, *, hints: bool = False) -> History:
        """Read what there is to reuse. A failure is given the search's `failure_score`."""
        history = History()
        traces: dict[str, str] = {}
        columns = "id, form, error, traceback"
        for cell, (status, *figures, row, form, error, trace) in self._latest(f"{_FIGURES}, {columns}").items():
            if trace is not None:
                history.errors.append((cell, status, error, traces.setdefault(trace, trace)))
            if status != "ungraded":
                history.rewards.append(self._reward(cell, status, *figures))
            elif form != "repr":
                history.ungraded[cell] = row
        if hints and not self._search.floor:
            old = self._latest(_FIGURES, same_version=False).items()
            history.hints = [self._reward(cell, *row) for cell, row in old if row[0] != "ungraded"]
        return history

    def earlier_tables(self) -> dict[str, str]:
        """`Spec.tables` of this search's last run, or else of the last run of any with this version."""
        query = "SELECT spec FROM searches WHERE version = ? AND spec IS NOT NULL ORDER BY id = ? DESC, run_at DESC"
        with self._location.reading() as db:
            row = db.execute(f"{query} LIMIT 1", (self._spec.version, self._search.id)).fetchone()
        return Spec.loads(row[0]).tables if row else {}

    def bill(self) -> Bill:
        """Add up the search's payments, over all its runs. One that had no price gets today's, if there is one."""
        priced = "SELECT model, total(usd), max(usd) FROM payments WHERE search = ? AND usd IS NOT NULL GROUP BY model"
        with self._location.reading() as db:
            rows = db.execute(priced, (self._search.id,)).fetchall()
            rest = db.execute("SELECT call FROM payments WHERE search = ? AND usd IS NULL", (self._search.id,))
            calls = [self._calls(text)[0] for (text,) in rest]
        rows += [(call.model, call.cost_usd, call.cost_usd) for call in calls if call.cost_usd is not None]
        dearest = {model: most for model, _, most in sorted(rows, key=lambda row: row[2])}
        unknown = Counter(call.model for call in calls if call.cost_usd is None)
        return Bill(math.fsum(total for _, total, _ in rows), dearest, unknown)

    def ungraded(self, row: int) -> Outcome:
        """One of `History.ungraded`, with the agent's output and calls."""
        query = "SELECT metered, latency_s, calls, output, form FROM evaluations WHERE id = ?"
        with self._location.reading() as db:
            metered, latency_s, calls, output, form = db.execute(query, (row,)).fetchone()
        made = [call for call in self._calls(calls) if call.purpose == "agent"]
        return Outcome("ungraded", None, cost_of_run(made), bool(metered), latency_s, 0.0, made, output, form)

    def rows(self) -> Iterator[Row]:
        """See `Evidence`."""
        return (row for row, _ in self.calls())

    def calls(self) -> Iterator[tuple[Row, list[Call]]]:
        """Every scored evaluation, with its calls."""
        models = cache(self._spec.space.models)
        latest = self._latest(_FIGURES)
        metered = {arm for (arm, _), (*_, was_metered, _) in latest.items() if was_metered}
        for (arm, point), (status, *figures) in sorted(latest.items()):
            if status == "ungraded":
                continue
            r = self._reward((arm, point), status, *figures)
            calls = self._calls(figures[-1])
            usages = [c.usage for c in calls if c.purpose == "agent" and c.provider != "charge"]
            known = [usage for usage in usages if usage] if all(usages) else []
            read = sum(usage.input_tokens for usage in known) if known else None
            written = sum(usage.output_tokens for usage in known) if known else None
            key = self._spec.datapoints[point]
            cost_usd = r.cost_usd if arm in metered else None
            yield Row(models(arm), point, key, r.score, cost_usd, r.latency_s, read, written, r.failed), calls

    def transcripts(self, models: Mapping[str, str]) -> Iterator[Transcript]:
        """See `Evidence`."""
        query = """SELECT input, expected, output, error, score, status FROM evaluations
            JOIN datapoints ON key = datapoint WHERE id = ?"""
        latest = self._latest("id", arm=self._spec.space.find(models))
        with self._location.reading() as db:
            for (_, point), row in sorted(latest.items()):
                given, expected, output, error, score, status = db.execute(query, row).fetchone()
                yield Transcript(point, given, expected, output, error, self._failure if status == "failed" else score)

    def usage(self) -> list[ModelUse]:
        """See `Evidence`."""
        totals: dict[tuple[str, str], ModelUse] = {}
        models = cache(self._spec.space.models)
        for (arm, _), (text,) in self._latest("calls").items():
            for call in self._calls(text):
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
        with self._location.reading() as db:
            yield from db.execute(query, (self._search.id,))

    @property
    def _failure(self) -> float:
        return self._spec.failure_score or 0.0

    def _calls(self, text: str | None) -> list[Call]:
        return [self._prices.repriced(call) for call in load_calls(text)]

    def _reward(
        self,
        cell: ArmPoint,
        status: Status,
        score: float,
        cost_usd: float | None,
        latency_s: float,
        metered: int,
        calls: str,
    ) -> Reward:
        failed = status == "failed"
        if metered and self._spec.prices:
            cost_usd = cost_of_run(self._calls(calls))
        return Reward(*cell, self._failure if failed else score, cost_usd, latency_s, 0.0, failed, bool(metered))

    def _latest(self, columns: str, *, same_version: bool = True, arm: int | None = None) -> dict[ArmPoint, list[Any]]:
        spec = self._spec
        query = f"""SELECT combination, datapoint, {columns} FROM evaluations
            WHERE search IN (SELECT id FROM searches WHERE roles = ? AND (version = ?) = ?)
            AND id > ? AND id <= ? AND {_HAS_RESULT} AND combination = coalesce(?, combination) ORDER BY id"""
        only = None if arm is None else spec.combination(arm)
        values = (json.dumps(sorted(spec.keys)), spec.version, same_version, self._search.floor, self._ceiling, only)
        points = {key: point for point, key in enumerate(spec.datapoints)}
        arm_of, excluded = cache(spec.arm), {None, *spec.excluded}
        latest: dict[Any, list[Any]] = {}
        with self._location.reading() as db:
            for combination, datapoint, *row in db.execute(query, values):
                if datapoint in points and (found := arm_of(combination)) not in excluded:
                    latest[found, points[datapoint]] = row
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
        query = "SELECT id, name, floor, spec, ending FROM searches WHERE name = ?"
        *row, spec, ending = db.execute(query, (search_id or names[-1],)).fetchone()
    return SearchRow(*row), Spec.loads(spec), Ending.loads(ending) if ending else Ending()


def _role(models: Mapping[str, str], call: Call) -> str:
    if call.purpose == "judge":
        return "judge"
    return " + ".join(role for role, label in models.items() if holds(label, call.model)) or "other"
