"""The evaluations behind a search's results, read on demand for reports, exports and traces."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from rolecast.core.calls import Call
from rolecast.core.errors import StoreError
from rolecast.core.outcomes import Cell, OutputForm
from rolecast.core.results import Mark, ModelUse, Row, Transcript
from rolecast.core.tools import Action
from rolecast.core.traces import Trace, roles_of, traced
from rolecast.store.actions import actions_of, load_actions
from rolecast.store.bodies import unpack
from rolecast.store.reader import SearchReader, Stored
from rolecast.store.records import call_from, parse_calls
from rolecast.store.samples import fold

_Text = tuple[str | None, OutputForm]

_RUNS_AT_ONCE = 32  # few, since each may have megabytes of text
_DATAPOINTS = "SELECT key, input, input_form, expected, expected_form, actions FROM datapoints WHERE tenant = ? AND key"
# Stands in for a datapoint that was deleted with another search at the moment when this one began.
_FORGOTTEN: Any = "", "[forgotten]", "text", "[forgotten]", "text", None
_REFERENCES = "SELECT id, output, form, actions FROM evaluations WHERE id"


class _Run(NamedTuple):
    """One stored run, with the texts that are kept apart from its row."""

    cell: Cell
    row: Stored
    input: _Text
    expected: _Text
    expected_actions: tuple[Action, ...]
    output: _Text
    trace: bytes | None


@dataclass(slots=True)
class _Total:
    """The figures of a `ModelUse`, while they are being added up."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0


class StoredEvidence:
    """An `Evidence`. It blocks, and needs no open Engine."""

    def __init__(self, reader: SearchReader) -> None:
        self.reader = reader

    def rows(self) -> Iterator[Row]:
        return (row for row, _ in self.calls())

    def calls(self) -> Iterator[tuple[Row, list[Call]]]:
        """Every scored cell, as the mean of its repeats, with the calls of them all."""
        reader = self.reader
        repeats = reader.spec.repeats
        runs = sorted(pair for pair in self._standing().items() if pair[0].repeat >= 0 and pair[1].status != "ungraded")
        metered = {cell.arm for cell, row in runs if row.metered}
        for (arm, point), group in groupby(reader.completed(runs), key=lambda pair: pair[0][:2]):
            if len(own := list(group)) < repeats:
                continue
            made = [reader.calls(row.calls) for _, row in own]
            reward = fold([reader.reward(cell, row, calls) for (cell, row), calls in zip(own, made, strict=True)])
            calls = [call for each in made for call in each]
            usages = [call.usage for call in calls if call.purpose == "agent" and call.provider != "charge"]
            known = [usage for usage in usages if usage] if all(usages) else []
            yield (
                Row(
                    reader.models(arm),
                    point,
                    reader.spec.datapoints[point],
                    reward.score,
                    reward.cost_usd if arm in metered else None,
                    reward.latency_s,
                    round(sum(usage.input_tokens for usage in known) / repeats) if known else None,
                    round(sum(usage.output_tokens for usage in known) / repeats) if known else None,
                    reward.failed,
                    reward.metrics or {},
                ),
                calls,
            )

    def transcripts(self, models: Mapping[str, str], points: Collection[int] | None = None) -> Iterator[Transcript]:
        """With repeats, each is a datapoint's first run."""
        for run in self._runs(models, 1, points):
            row = run.row
            yield Transcript(
                run.cell.point,
                run.input[0] or "",
                run.expected[0] or "",
                run.output[0],
                row.error,
                self._score(row),
                row.score.metrics if row.score else {},
                load_actions(row.actions),
                run.expected_actions,
            )

    def marks(self, models: Mapping[str, str]) -> dict[int, Mark]:
        rows = self._standing(self.reader.spec.space.find(models))
        broken = {cell.point for cell, row in rows.items() if row.error and not cell.repeat}
        means = self._means(rows)
        return {cell.point: Mark(means.get(cell.point), cell.point in broken) for cell in rows if cell.repeat >= 0}

    def scores(self) -> dict[int, dict[int, float]]:
        """By arm and datapoint, the mean score of each cell that has all its repeats. No call is read."""
        return {arm: means for arm, rows in self._by_arm().items() if (means := self._means(rows))}

    def _means(self, rows: Mapping[Cell, Stored]) -> dict[int, float]:
        """The mean score on each datapoint that has a score for all its repeats. `rows` are one arm's."""
        repeats = self.reader.spec.repeats
        scores: dict[int, list[float]] = {cell.point: [] for cell in rows if cell.repeat >= 0}
        for cell, row in rows.items():
            if cell.repeat >= 0 and (score := self._score(row)) is not None:
                scores[cell.point].append(score)
        return {point: math.fsum(own) / repeats for point, own in scores.items() if len(own) == repeats}

    def _score(self, row: Stored) -> float | None:
        if row.status == "ungraded":
            return None
        return row.score.value if row.score else self.reader.spec.failure_score or 0.0

    def traces(self, models: Mapping[str, str], points: Collection[int] | None = None) -> Iterator[Trace]:
        reader = self.reader
        tags = reader.spec.tags
        for run in self._runs(models, reader.spec.repeats, points, traces=True):
            cell, row = run.cell, run.row
            calls = reader.calls(row.calls)
            reward = reader.reward(cell, row, calls)
            calls = unpack(calls, run.trace)
            yield Trace(
                cell.point,
                cell.repeat,
                _value(run.input),
                _value(run.expected),
                tags[cell.point] if tags else {},
                _value(run.output),
                None if row.status == "ungraded" else reward.score,
                reward.metrics or {},
                row.error,
                reward.cost_usd if reward.metered else None,
                reward.latency_s,
                traced(calls, reader.models(cell.arm)),
                actions_of(row.actions, calls),
                run.expected_actions,
            )

    def usage(self) -> list[ModelUse]:
        """Calls, tokens and full price, by role and model."""
        reader, has_own_prices = self.reader, bool(self.reader.spec.prices)
        totals: defaultdict[tuple[str, str], _Total] = defaultdict(_Total)
        # Runs whose calls went to the same models in the same roles add to the same totals, so those are found once.
        totals_of: dict[object, list[_Total]] = {}
        for cell, _, (_, text) in reader.with_columns(self._standing().items(), "calls"):
            calls = parse_calls(text)  # making a `Call` of each would double the time
            pattern = cell.arm, *[(c["provider"], c["model"], c.get("purpose"), c.get("role")) for c in calls]
            if (own := totals_of.get(pattern)) is None:
                roles = roles_of(list(map(call_from, calls)), reader.models(cell.arm))
                own = totals_of[pattern] = [totals[role, c["model"]] for role, c in zip(roles, calls, strict=True)]
            for total, call in zip(own, calls, strict=True):
                total.calls += 1
                if usage := call["usage"]:
                    total.input_tokens += usage.get("input_tokens", 0)
                    total.output_tokens += usage.get("output_tokens", 0)
                usd = reader.repriced(call_from(call)).cost_usd if has_own_prices else call["cost_usd"]
                total.cost_usd = None if total.cost_usd is None or usd is None else total.cost_usd + usd
        return [ModelUse(*key, *astuple(totals[key])) for key in sorted(totals)]

    def snapshot(self) -> StoredEvidence:
        """The same evidence for a job that asks many questions of it. It reads the list of evaluations only once."""
        return _Snapshot(self.reader)

    def check_is_kept(self) -> None:
        """Raise a `StoreError` if the search has been forgotten, or its store is gone."""
        reader = self.reader
        if not reader.query("SELECT id FROM searches WHERE id = ? AND key != ''", reader.search.id):
            raise StoreError(f"The search {reader.search.name} has been forgotten, and its evaluations with it.")

    def _standing(self, arm: int | None = None) -> Mapping[Cell, Stored]:
        self.check_is_kept()
        return self.reader.standing(arm=arm)

    def _by_arm(self) -> dict[int, dict[Cell, Stored]]:
        found: defaultdict[int, dict[Cell, Stored]] = defaultdict(dict)
        for cell, row in self._standing().items():
            found[cell.arm][cell] = row
        return dict(found)

    def _runs(
        self, models: Mapping[str, str], repeats: int, points: Collection[int] | None = None, *, traces: bool = False
    ) -> Iterator[_Run]:
        """The first `repeats` runs of a combination on each of `points`, or on all."""
        reader = self.reader
        spec = reader.spec
        arm = spec.space.find(models)
        standing = self._standing(arm)
        wanted = sorted({cell.point for cell in standing} if points is None else set(points))
        cells = (Cell(arm, point, repeat) for point in wanted for repeat in range(repeats))
        if not (runs := [(cell, standing[cell]) for cell in cells if cell in standing]):
            return
        references = {} if spec.labelled else self._standing(spec.baseline)
        with reader.connected() as reader:
            for start in range(0, len(runs), _RUNS_AT_ONCE):
                yield from _with_texts(reader, runs[start : start + _RUNS_AT_ONCE], references, traces=traces)


class _Snapshot(StoredEvidence):
    @cached_property
    def _all(self) -> Mapping[Cell, Stored]:
        return super()._standing()

    @cached_property
    def _arms(self) -> dict[int, dict[Cell, Stored]]:
        return super()._by_arm()

    def _by_arm(self) -> dict[int, dict[Cell, Stored]]:
        return self._arms

    def _standing(self, arm: int | None = None) -> Mapping[Cell, Stored]:
        return self._all if arm is None else self._arms.get(arm, {})


def _with_texts(
    reader: SearchReader, runs: Sequence[tuple[Cell, Stored]], baseline: Mapping[Cell, Stored], *, traces: bool
) -> Iterator[_Run]:
    """Reads the texts of all `runs` together, since each query is a round trip to a PostgreSQL server.

    Where there are no labels, `baseline` has the baseline's rows, among which are those that gave the expected outputs.
    """
    spec = reader.spec
    datapoints = reader.query_each(_DATAPOINTS, [spec.datapoints[cell.point] for cell, _ in runs], reader.search.tenant)
    cells = (Cell(spec.baseline or 0, cell.point, -1) for cell, _ in runs)
    reference_ids = {cell.point: baseline[cell].id for cell in cells if cell in baseline}
    references = reader.query_each(_REFERENCES, list(reference_ids.values()))
    columns = f"calls, actions, output, form, {'trace' if traces else 'NULL'}"
    for cell, row, (_, calls, actions, output, form, trace) in reader.with_columns(runs, columns):
        _, *texts = datapoints.get(spec.datapoints[cell.point], _FORGOTTEN)
        reference = references.get(reference_ids.get(cell.point))
        expected, expected_form, stored_actions = reference[1:] if reference else texts[2:]
        if reference and stored_actions is None:  # from an earlier release
            expected_actions = tuple(reader.ungraded(reference[0]).actions)
        else:
            expected_actions = load_actions(stored_actions)
        row = row._replace(calls=calls, actions=actions)
        yield _Run(cell, row, (texts[0], texts[1]), (expected, expected_form), expected_actions, (output, form), trace)


def _value(stored: _Text) -> Any:
    text, form = stored
    return json.loads(text) if text and form == "json" else text
