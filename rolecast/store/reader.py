"""Reads back what counts for one search. It blocks, uses a connection of its own, and needs no Engine."""

from __future__ import annotations

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from rolecast.core.calls import Call, cost_of_run
from rolecast.core.messages import ArmPoint, Reward
from rolecast.core.outcomes import Cell, Outcome, OutputForm, Score, Status
from rolecast.providers.faults import never_a_score, stored_kind
from rolecast.providers.pricing import Prices
from rolecast.store.actions import actions_of, load_actions, was_held
from rolecast.store.bodies import unpack
from rolecast.store.database import for_each
from rolecast.store.grading import graded_under
from rolecast.store.location import Location, Queries
from rolecast.store.records import Ending, SearchRow, Spec, load_calls
from rolecast.store.samples import Samples, reward_of

_AT_ONCE = 200  # rows
_CHARGE = re.compile(r'"provider": ?"charge"')  # in a row's calls; format 1 wrote the space
# `mine` is the search that reads, and `made` any that may share its evaluations. The versions are taken from its row
# and not from its `Spec`, since those of a search from format 1 can change while its results are held.
_KIN = "searches mine JOIN searches made ON made.tenant = mine.tenant AND made.roles = mine.roles"
# An output can be graded later also if its judge was stopped by the budget, the provider or a cancellation.
_EVALUATIONS = f"""SELECT combination, datapoint, repeat, e.id, status, made.scorer = mine.scorer, graded_under,
        score, metrics, cost_usd, latency_s, metered, form, error
    FROM {_KIN} JOIN evaluations e ON e.search = made.id
    WHERE mine.id = ? AND (made.version = mine.version) = ? AND e.id > mine.floor AND e.id <= ?
    AND (status IN ('scored', 'failed', 'ungraded', 'retired') OR form != 'repr')
    AND combination IN (coalesce(?, combination), '') ORDER BY e.id"""


class Stored(NamedTuple):
    """A row of `evaluations` without its output and trace, as one search sees it.

    Its `status` is `ungraded` wherever it has an output and no score by that search's scorer and metric. It is
    `refused` if that scorer was asked, and gave none.
    """

    id: int
    status: Status
    refused: bool
    score: Score | None
    cost_usd: float | None
    latency_s: float
    metered: bool
    form: OutputForm
    error: str | None
    calls: str | None = None
    traceback: str | None = None
    actions: str | None = None


@dataclass(frozen=True)
class History:
    """What the store already holds for a search.

    `runs` are those that were scored or failed, and `rewards` the cells that have all their `repeats` among them.
    `ungraded` gives the row of each output that only needs grading, and of each reference, whose repeat is -1.
    `refused` are the cells that `eval_fn` gave no score. `errors` has (cell, status, error, traceback) for every run
    whose agent or `eval_fn` raised. `hints` are scores of other versions of the agent.
    """

    repeats: int = 1
    runs: dict[Cell, Reward] = field(default_factory=dict)
    ungraded: dict[Cell, int] = field(default_factory=dict)
    refused: set[ArmPoint] = field(default_factory=set)
    errors: list[tuple[Cell, Status, str, str]] = field(default_factory=list)
    hints: list[Reward] = field(default_factory=list)
    cut_off: dict[int, list[Call]] = field(default_factory=dict)  # by arm, one run with a reply that met its limit
    held: bool = False  # whether any run or reference was cut short at an action that was held

    @cached_property
    def rewards(self) -> list[Reward]:
        return Samples(self.runs).complete(self.repeats)

    @cached_property
    def partial(self) -> dict[Cell, Reward]:
        """The runs of cells that lack some of their repeats."""
        counts = Counter(cell[:2] for cell in self.runs)
        return {cell: run for cell, run in self.runs.items() if counts[cell[:2]] < self.repeats}


@dataclass(frozen=True, slots=True)
class Spend:
    """What a search has paid: in all, at most for one call to each model, and for how many calls it is not known."""

    spent_usd: float
    dearest_usd: dict[str, float]
    unknown: dict[str, int]
    held_usd: float = 0.0  # against a cap, for those calls


class SearchReader:
    """The evaluations that count for a search: each cell's latest by the same agent, whichever search made it.

    Rows after `ceiling` are not seen, nor those of other tenants.
    """

    def __init__(self, location: Location, search: SearchRow, spec: Spec, ceiling: int = Ending.ceiling) -> None:
        self.location = location
        self.search = search
        self.spec = spec
        self.models = cache(spec.space.models)
        self._ceiling = ceiling
        self._prices = Prices(spec.prices)
        self._connection: Queries | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SearchReader, (self.location, self.search, self.spec, self._ceiling)

    @property
    def has_ended(self) -> bool:
        """Whether it reads up to the end of a run, so that evaluations which are stored later change nothing."""
        return self._ceiling != Ending.ceiling

    @contextmanager
    def connected(self) -> Iterator[SearchReader]:
        """A reader whose queries all share one connection, for use inside this block and by one thread.

        Otherwise each query opens its own, which takes longer than most queries do.
        """
        if self._connection is not None:
            yield self
            return
        with self.location.reading() as db:
            reader = copy(self)
            reader._connection = db
            yield reader

    def history(self, *, hints: bool = False) -> History:
        """Read what there is to reuse. A failure is given the search's `failure_score`."""
        tracebacks: dict[str, str] = {}  # one copy of each
        history = History(self.spec.repeats)
        held = False
        for cell, row in self.completed(self.standing().items()):
            held = held or was_held(row.actions)
            if row.status != "ungraded" and cell.repeat >= 0:
                history.runs[cell] = self.reward(cell, row)
            elif row.form != "repr":
                history.ungraded[cell] = row.id
            if row.calls and '"finish_reason":"length"' in row.calls and cell.arm not in history.cut_off:
                history.cut_off[cell.arm] = load_calls(row.calls)
            if row.refused:
                history.refused.add(cell[:2])
            if row.error and row.traceback is not None and cell.repeat >= 0:
                traceback = tracebacks.setdefault(row.traceback, row.traceback)
                history.errors.append((cell, row.status, row.error, traceback))
        if hints and not self.search.floor:
            old = self.standing(same_agent=False).items()
            scored = ((cell, row) for cell, row in old if row.status != "ungraded" and not cell.repeat)
            history.hints.extend(self.reward(cell, row) for cell, row in self.completed(scored))
        return replace(history, held=held)

    def last_run(self) -> tuple[Spec, Ending]:
        """The search's latest run, whichever process made it."""
        rows = self.query("SELECT spec, ending FROM searches WHERE id = ?", self.search.id)
        spec, ending = rows[0] if rows else (None, None)
        return Spec.loads(spec) if spec else self.spec, Ending.loads(ending) if ending else Ending()

    def specs(self) -> list[Spec]:
        """Those of all searches by this agent, this one's last run included, the one that ran first at the start."""
        query = f"""SELECT made.spec FROM {_KIN} WHERE mine.id = ? AND made.version = mine.version
            AND made.spec IS NOT NULL ORDER BY made.run_at"""
        return [Spec.loads(text) for (text,) in self.query(query, self.search.id)]

    def earlier_tables(self) -> dict[str, str]:
        """`Spec.tables` of this search's last run, or else of the last run of any by this agent."""
        query = f"""SELECT made.spec FROM {_KIN} WHERE mine.id = ? AND made.version = mine.version
            AND made.spec IS NOT NULL ORDER BY made.id = mine.id DESC, made.run_at DESC LIMIT 1"""
        rows = self.query(query, self.search.id)
        return Spec.loads(rows[0][0]).tables if rows else {}

    def total_spend(self) -> Spend:
        """Add up the search's payments, over all its runs. One that had no price gets today's, if there is one."""
        priced = "SELECT model, sum(usd), max(usd) FROM payments WHERE search = ? AND usd IS NOT NULL GROUP BY model"
        rows = self.query(priced, self.search.id)
        rest = self.query("SELECT call FROM payments WHERE search = ? AND usd IS NULL", self.search.id)
        calls = [self.calls(text)[0] for (text,) in rest]
        rows += [(call.model, call.cost_usd, call.cost_usd) for call in calls if call.cost_usd is not None]
        dearest = {model: most for model, _, most in sorted(rows, key=lambda row: row[2])}
        unknown = Counter(call.model for call in calls if call.cost_usd is None)
        held_usd = math.fsum(call.held_usd for call in calls if call.cost_usd is None)
        return Spend(math.fsum(total for _, total, _ in rows), dearest, unknown, held_usd)

    def spend_by_purpose(self) -> dict[str, float]:
        """What the search is known to have paid over all its runs, by each call's `purpose`."""
        totals: defaultdict[str, float] = defaultdict(float)
        with self._reading() as db:
            for usd, text in db.execute("SELECT usd, call FROM payments WHERE search = ?", [self.search.id]):
                # Most calls are the agent's and have a price. Their JSON names no purpose, and need not be parsed.
                if usd is not None and '"purpose"' not in text:
                    totals["agent"] += usd
                else:
                    [call] = self.calls(text)
                    totals[call.purpose] += (call.cost_usd or 0.0) if usd is None else usd
        return dict(totals)

    def outputs(self, rows: Iterable[int]) -> dict[int, Outcome]:
        """By `Stored.id`, each of those evaluations with its output and actions alone."""
        found = self.query_each("SELECT id, output, form, actions, state FROM evaluations WHERE id", list(rows))
        return {
            row: Outcome("ungraded", output=output, form=form, actions=load_actions(actions), state=state)
            for row, (_, output, form, actions, state) in found.items()
        }

    def working_calls(self, arm: int) -> list[Call]:
        """The calls of an arm's runs whose agent did not raise."""
        return [
            call for row in self.latest(arm=arm).values() if row.status != "failed" for call in load_calls(row.calls)
        ]

    def ungraded(self, row: int, *, judged: bool = False) -> Outcome:
        """One of `History.ungraded`, with the agent's output, calls and their bodies. `judged` adds the scorer's."""
        query = "SELECT metered, latency_s, calls, trace, output, form, actions, state FROM evaluations WHERE id = ?"
        [(metered, latency_s, calls, trace, output, form, actions, state)] = self.query(query, row)
        made = [call for call in unpack(self.calls(calls), trace) if judged or call.purpose == "agent"]
        outcome = Outcome("ungraded", None, cost_of_run(made), bool(metered), latency_s, 0.0, made, output, form)
        outcome.actions = actions_of(actions, made)
        outcome.state = state
        return outcome

    def spread(self, count: int, *, charged: bool = False) -> list[tuple[Cell, Outcome]]:
        """Up to `count` runs that would be reused, evenly from the oldest to the newest, as `ungraded` gives them.

        Only those are taken that made calls and did not raise, and that used no `charge` unless `charged` allows it.
        One that this search's scorer has scored has that scorer's calls too.
        """
        usable = (pair for pair in self.standing().items() if pair[1].metered and pair[1].status != "failed")
        runs = sorted(
            (row.id, cell, row.status == "scored")
            for cell, row in self.completed(usable)
            if charged or not _CHARGE.search(row.calls or "")
        )
        places = {round(i * (len(runs) - 1) / max(1, count - 1)) for i in range(count)} if runs else ()
        chosen = (runs[place] for place in sorted(places))
        return [(cell, self.ungraded(row, judged=scored)) for row, cell, scored in chosen]

    def standing(self, *, same_agent: bool = True, arm: int | None = None) -> dict[Cell, Stored]:
        """The row that counts for each cell, of one `arm` or of all, without its calls, traceback and actions."""
        spec = self.spec
        values = self.search.id, same_agent, self._ceiling, None if arm is None else spec.combination(arm)
        points = {key: point for point, key in enumerate(spec.datapoints)}
        under_now = None if spec.scorer_data is None else graded_under(spec)
        excluded = {None, *spec.excluded}

        @cache
        def arm_of(combination: str) -> int | None:
            """`None` if the search does not have it."""
            return None if (arm := spec.arm(combination)) in excluded else arm

        score_of = cache(partial(_score, spec.objective.metric))  # most scores are one of a few values
        found: dict[Cell, Stored] = {}
        with self._reading() as db:
            for columns in db.execute(_EVALUATIONS, values):
                combination, datapoint, repeat, number, status, mine, under, value, metrics = columns[:9]
                if status == "retired":
                    found.clear()
                elif datapoint in points and repeat < spec.repeats and (own := arm_of(combination)) is not None:
                    cell = Cell(own, points[datapoint], repeat)
                    if under_now is not None and under != under_now.get(datapoint):
                        mine = False  # the scorer saw other tags or data
                    # A hint may be any scorer's, since format 1 did not tell the scorer's version.
                    mine = mine or not same_agent
                    row = _stored(number, status, mine, repeat, score_of(value, metrics) if mine else None, columns[9:])
                    # What another scorer made of an output later takes nothing from this one's score.
                    if row.status != "ungraded" or cell not in found or found[cell].status != "scored":
                        found[cell] = row
        return _without_refusals(found)

    def completed(self, rows: Iterable[tuple[Cell, Stored]]) -> Iterator[tuple[Cell, Stored]]:
        """Rows of `standing`, with all their columns."""
        for cell, row, (_, calls, traceback, actions) in self.with_columns(rows, "calls, traceback, actions"):
            yield cell, Stored(*row[:-3], calls, traceback if row.error else None, actions)

    def with_columns(self, rows: Iterable[tuple[Cell, Stored]], columns: str) -> Iterator[tuple[Cell, Stored, Any]]:
        """Rows of `standing`, each with its id and `columns`. They are read a few at a time, to bound the memory."""
        rows = iter(rows)
        with self.connected() as reader:
            while some := list(islice(rows, _AT_ONCE)):
                found = reader.query_each(f"SELECT id, {columns} FROM evaluations WHERE id", [r.id for _, r in some])
                for cell, row in some:
                    if row.id in found:  # or else it has just been forgotten
                        yield cell, row, found[row.id]

    def latest(self, *, arm: int | None = None) -> dict[Cell, Stored]:
        """All of `standing`, with every column. Over a whole search, `completed` takes much less memory."""
        return dict(self.completed(self.standing(arm=arm).items()))

    def reward(self, cell: Cell, row: Stored, calls: list[Call] | None = None) -> Reward:
        """One run that was scored or failed, at today's prices. Pass its `calls` if they have been read already."""
        calls = self.calls(row.calls) if calls is None else calls
        cost_usd = cost_of_run(calls) if row.metered and self.spec.prices else row.cost_usd
        outcome = Outcome(row.status, row.score, cost_usd, row.metered, row.latency_s, 0.0, calls)
        outcome.actions = load_actions(row.actions)
        return reward_of(cell, outcome, self.models(cell.arm), self.spec.failure_score)

    def calls(self, text: str | None) -> list[Call]:
        """Stored calls, at today's prices."""
        calls = load_calls(text)
        return [self.repriced(call) for call in calls] if self.spec.prices else calls

    def repriced(self, call: Call) -> Call:
        """A stored call at the user's `model_prices`, if those cover it."""
        return self._prices.repriced(call)

    def query(self, query: str, *values: object) -> list[Any]:
        """The rows of one query."""
        with self._reading() as db:
            return db.execute(query, values).fetchall()

    def query_each(self, head: str, keys: Sequence[Any], *values: object) -> dict[Any, Any]:
        """The rows for many keys, by their first column. The arguments are those of `database.for_each`."""
        with self._reading() as db:
            return {row[0]: row for query in for_each(head, keys, *values) for row in db.execute(*query).fetchall()}

    def _reading(self) -> AbstractContextManager[Queries]:
        return self.location.reading() if self._connection is None else nullcontext(self._connection)


def _stored(number: int, status: Status, mine: bool, repeat: int, score: Score | None, rest: Sequence[Any]) -> Stored:
    """`mine` says that the row was graded as the reading search grades. `rest` are the last of `_EVALUATIONS`."""
    cost_usd, latency_s, metered, form, error = rest
    if status != "failed" and not mine:
        error = None
    refused = status == "ungraded" and bool(mine) and repeat >= 0
    seen: Status = "failed" if status == "failed" else "scored" if score else "ungraded"
    return Stored(number, seen, refused, score, cost_usd, latency_s, bool(metered), form, error)


def _score(metric: str | None, value: float | None, stored_metrics: str | None) -> Score | None:
    """A row's score by `metric`. The stored `value` is that of whichever metric its own search ranked by."""
    metrics = json.loads(stored_metrics) if stored_metrics else {}
    if value is None or (metric and metrics and metric not in metrics):
        return None
    return Score(metrics[metric or next(iter(metrics))] if metrics else value, metrics)


def _without_refusals(latest: dict[Cell, Stored]) -> dict[Cell, Stored]:
    """Leave out the failures that were the account's or the candidate's fault, which format 1 stored as scores."""
    if all(row.status != "failed" for row in latest.values()):
        return latest
    worked = {cell.arm for cell, row in latest.items() if row.status != "failed"}

    def refused(arm: int, error: str) -> bool:
        return never_a_score(error) or (arm not in worked and stored_kind(error) == "request")

    return {c: row for c, row in latest.items() if row.status != "failed" or not refused(c.arm, row.error or "")}
