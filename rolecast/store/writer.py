"""Everything that a search writes, to an open `Store`."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import fields
from itertools import compress
from operator import attrgetter, length_hint, ne
from typing import Any

from rolecast.core.calls import Call, Reply, Usage
from rolecast.core.errors import StoreError
from rolecast.core.outcomes import Outcome, OutputForm, as_text
from rolecast.core.secrets import Secrets
from rolecast.providers.fields import encode
from rolecast.store.actions import dump_actions
from rolecast.store.bodies import pack
from rolecast.store.database import Statement
from rolecast.store.grading import graded_under
from rolecast.store.leases import Lease
from rolecast.store.records import Ending, SearchRow, Spec
from rolecast.store.store import Store
from rolecast.store.waiting import in_thread, result_of

_VALUES_PER_STATEMENT = 999  # the limit of SQLite before 3.32, and of some builds since
_BYTES_PER_STATEMENT = 64 * 2**10  # a prepared statement keeps a copy of what was last bound to it
_PACKED_INLINE_BYTES = 256 * 2**10  # more would hold the host's loop for milliseconds

_LAST_EVALUATION = "SELECT coalesce(max(id), 0) FROM evaluations"
_PAYMENT = "INSERT INTO payments (search, paid_at, model, usd, call) VALUES (?, ?, ?, ?, ?)"
_RESPONSE = "INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_EVALUATIONS = """evaluations (search, combination, datapoint, repeat, finished_at, status, score, cost_usd, metered,
    latency_s, form, metrics, calls, error, traceback, output, trace, actions, state, graded_under)"""


class SearchWriter:
    """One search's way into the store. A coroutine returns once what it wrote is committed.

    What it writes under a `lease` that has been lost is refused. `secrets` are masked in inputs and traces.
    """

    def __init__(self, store: Store, search: SearchRow, secrets: Secrets | None = None) -> None:
        self.store = store
        self._database = store._database
        self.search = search
        self.lease: Lease | None = None
        self._secrets = secrets or Secrets({})
        self._under: dict[str, str] = {}

    async def take_charge(self) -> None:
        """Clear the stop that was asked of the search's last owner, and what that relayed.

        It stays followed, since this run may end before a follower could ask again.
        """
        reset = "UPDATE searches SET stop_asked = 0 WHERE id = ? AND key != ''"
        still_there = "SELECT id FROM searches WHERE id = ? AND key != ''"
        steps = "DELETE FROM events WHERE search = ?", reset, still_there
        if not await self._write(*((step, [self.search.id]) for step in steps)):
            raise StoreError(f"The search {self.search.name} was forgotten as it was about to start. Start it again.")

    async def begin_run(self, spec: Spec, dataset: Sequence[tuple[Any, Any]], *, keep_record: bool) -> None:
        """Note that the search is running, and keep its inputs and expected answers for its reports.

        With `keep_record`, what an earlier run noted is left as it is.
        """

        def statements() -> list[Statement]:
            self._under = graded_under(spec)
            rows = (self._datapoint(key, pair) for key, pair in zip(spec.datapoints, dataset, strict=True))
            update = "UPDATE searches SET run_at = ?, ended_at = NULL, ending = NULL, spec = ? WHERE id = ?"
            record = update + " AND spec IS NULL" * keep_record, (time.time(), spec.dumps(), self.search.id)
            return [*_inserts("datapoints", rows), record]

        await self._write(*await in_thread(statements))

    async def save_spec(self, spec: Spec) -> None:
        """Replace the running search's spec."""
        await self._write(("UPDATE searches SET spec = ? WHERE id = ?", (spec.dumps(), self.search.id)))

    async def end_run(self, ending: Ending) -> None:
        """Note how a run ended."""
        update = "UPDATE searches SET ended_at = ?, ending = ? WHERE id = ?"
        await self._write((update, (time.time(), ending.dumps(), self.search.id)))

    async def last_evaluation(self) -> int:
        """The id of the store's last evaluation, whichever search made it."""
        return int((await result_of(self._database.transact([(_LAST_EVALUATION, ())], brief=True)))[0][0])

    async def add_evaluations(self, entries: Iterable[tuple[str, str, int, Outcome]]) -> None:
        """Keep outcomes, each given with its combination, datapoint and repeat."""
        entries = list(entries)

        def statements() -> list[Statement]:
            now = time.time()
            rows = (
                (self.search.id, combination, point, repeat, now, *self._columns(outcome), self._under.get(point))
                for combination, point, repeat, outcome in entries
            )
            return list(_inserts(_EVALUATIONS, rows))

        traced = sum(len(call.request) + len(call.reply) for *_, outcome in entries for call in outcome.calls)
        made = statements() if traced < _PACKED_INLINE_BYTES else await in_thread(statements)
        size = sum([sum(map(length_hint, values)) for _, values in made])
        await result_of(self._database.insert(made, size, self.lease))

    async def retire(self) -> None:
        """Have none of the agent's stored evaluations count from now on. Searches that have ended keep theirs."""
        row = self.search.id, "", "", 0, time.time(), "retired", *self._columns(Outcome("stopped"))[1:], None
        await self._write(*_inserts(_EVALUATIONS, [row]))

    async def void_failures(self, after: int) -> None:
        """Mark the search's failures since row `after` as no fault of their combinations, so that they run again."""
        update = "UPDATE evaluations SET status = 'stopped' WHERE search = ? AND id > ? AND status = 'failed'"
        await self._write((update, (self.search.id, after)))

    def add_payment(self, call: Call, key: bytes | None = None, reply: Reply | None = None) -> Future[Any] | None:
        """Write down a call that was paid for, and cache its reply. The first reply stored under a key stays.

        It is safe from any thread, and does not block. It gives `None` if all is committed, and else a future.
        """
        text = dump_calls((call,))
        payment = _PAYMENT, (self.search.id, time.time(), call.model, call.cost_usd, text)
        if not (key and reply):
            return self._database.insert((payment,), 0, self.lease)
        row = key, text, encode(reply.notes).decode(), encode(reply.headers).decode(), reply.body, self.search.tenant
        return self._database.insert((payment, (_RESPONSE, row)), len(reply.body), self.lease)

    async def _write(self, *statements: Statement) -> list[Any]:
        return await result_of(self._database.transact(statements, lease=self.lease))

    def _datapoint(self, key: str, datapoint: tuple[Any, Any]) -> tuple[str | None, ...]:
        given, expected = datapoint
        actions = dump_actions(getattr(datapoint, "_actions", ()), self._secrets.redact)
        given_text, given_form = self._masked(given)
        expected_text, expected_form = self._masked(expected)
        return self.search.tenant, key, given_text, expected_text, given_form, expected_form, actions

    def _masked(self, value: object) -> tuple[str, OutputForm]:
        text, form = as_text(value)
        safe = self._secrets.redact(text)
        return safe, form if safe == text else "repr"  # masking may have broken the JSON

    def _columns(self, outcome: Outcome) -> tuple[Any, ...]:
        score = outcome.score
        # An evaluation that ran in another process was masked without the secrets that only this one knows.
        leaks = outcome.state is not None and self._secrets.redact(outcome.state) != outcome.state
        form = "repr" if leaks else outcome.form
        return (
            outcome.status,
            score and score.value,
            outcome.cost_usd,
            int(outcome.metered),
            outcome.latency_s,
            form,
            json.dumps(dict(score.metrics)) if score and score.metrics else None,
            dump_calls(outcome.calls) if outcome.calls else None,
            outcome.error,
            outcome.traceback,
            outcome.output,
            pack(outcome.calls, self._secrets),
            dump_actions(outcome.actions, self._secrets.redact),
            outcome.state if form == "object" else None,
        )


def dump_calls(calls: Sequence[Call]) -> str:
    """Calls as a JSON list, without their requests and replies. `records.load_calls` reads it."""
    return encode([_call_fields(call) for call in calls]).decode()


def _call_fields(call: Call) -> dict[str, Any]:
    found = _changed_fields(call)
    if call.usage is not None:
        found["usage"] = _usage_fields(call.usage)
    return found


def _usage_fields(usage: Usage) -> dict[str, Any]:
    found = _changed_fields(usage)
    if usage.others:
        found["others"] = [(model, _usage_fields(other)) for model, other in usage.others]
    return found


def _changed_fields(record: Call | Usage) -> dict[str, Any]:
    """The fields that differ from their defaults, which is half of them."""
    names, defaults, values_of = _FIELDS[type(record)]
    values = values_of(record)
    return dict(compress(zip(names, values, strict=False), map(ne, values, defaults)))


def _stored_fields(kind: Any) -> tuple[list[str], list[Any], attrgetter[Any]]:
    stored = [field for field in fields(kind) if field.name not in ("request", "reply")]
    names = [field.name for field in stored]
    return names, [field.default for field in stored], attrgetter(*names)


_FIELDS = {kind: _stored_fields(kind) for kind in (Call, Usage)}


def _inserts(table: str, rows: Iterable[tuple[Any, ...]]) -> Iterator[Statement]:
    """Many rows to a statement, since `executemany` gives up the GIL and must win it back for every row."""
    values: list[Any] = []
    width = total = 0
    for row in rows:
        width = len(row)
        size = sum(map(length_hint, row))
        if values and (len(values) + width > _VALUES_PER_STATEMENT or total + size > _BYTES_PER_STATEMENT):
            yield _insert(table, width, values)
            values = []
            total = 0
        values += row
        total += size
    if values:
        yield _insert(table, width, values)


def _insert(table: str, width: int, values: list[Any]) -> Statement:
    marks = ",".join([f"({','.join('?' * width)})"] * (len(values) // width))
    return f"INSERT INTO {table} VALUES {marks} ON CONFLICT DO NOTHING", values
