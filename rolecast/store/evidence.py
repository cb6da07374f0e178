"""The evaluations behind a search's results, read on demand for reports, exports and traces."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from statistics import fmean
from typing import Any

from rolecast.core.calls import Call
from rolecast.core.errors import StoreError
from rolecast.core.outcomes import Cell, OutputForm
from rolecast.core.results import ModelUse, Row, Transcript
from rolecast.core.traces import Trace, roles_of, traced
from rolecast.store.actions import load_actions
from rolecast.store.bodies import unpack
from rolecast.store.reader import SearchReader, Stored
from rolecast.store.samples import fold

_Text = tuple[str | None, OutputForm]

_DATAPOINT = "SELECT input, input_form, expected, expected_form, actions FROM datapoints WHERE tenant = ? AND key = ?"
# Stands in for a datapoint that was deleted with another search at the moment when this one began.
_FORGOTTEN: Any = "[forgotten]", "text", "[forgotten]", "text", None
_OUTPUT = "SELECT output, form FROM evaluations WHERE id = ?"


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
        runs = sorted(pair for pair in self._latest().items() if pair[0].repeat >= 0 and pair[1].status != "ungraded")
        metered = {cell.arm for cell, row in runs if row.metered}
        for (arm, point), group in groupby(runs, key=lambda pair: pair[0][:2]):
            if len(own := list(group)) < repeats:
                continue
            reward = fold([reader.reward(cell, row) for cell, row in own])
            calls = [call for _, row in own for call in reader.calls(row.calls)]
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

    def transcripts(self, models: Mapping[str, str]) -> Iterator[Transcript]:
        """With repeats, each is a datapoint's first run."""
        for cell, row, given, expected, output, _ in self._runs(models, repeats=1):
            score = None if row.status == "ungraded" else self.reader.reward(cell, row).score
            yield Transcript(cell.point, given[0] or "", expected[0] or "", output[0], row.error, score)

    def scores(self) -> dict[int, dict[int, float]]:
        """By arm and datapoint, the mean score of each cell that has all its repeats. No call is read."""
        spec = self.reader.spec
        runs: dict[int, dict[int, list[float]]] = {}
        for cell, row in self.reader.latest().items():
            if cell.repeat >= 0 and row.status != "ungraded":
                score = row.score.value if row.score else spec.failure_score or 0.0
                runs.setdefault(cell.arm, {}).setdefault(cell.point, []).append(score)
        whole = {arm: {p: fmean(s) for p, s in own.items() if len(s) == spec.repeats} for arm, own in runs.items()}
        return {arm: own for arm, own in whole.items() if own}

    def traces(self, models: Mapping[str, str], points: Collection[int] | None = None) -> Iterator[Trace]:
        reader = self.reader
        tags = reader.spec.tags
        for cell, row, given, expected, output, expected_actions in self._runs(models, reader.spec.repeats, points):
            [(packed,)] = reader.query("SELECT trace FROM evaluations WHERE id = ?", row.id)
            run = reader.reward(cell, row)
            yield Trace(
                cell.point,
                cell.repeat,
                _value(given),
                _value(expected),
                tags[cell.point] if tags else {},
                _value(output),
                None if row.status == "ungraded" else run.score,
                run.metrics or {},
                row.error,
                run.cost_usd if run.metered else None,
                run.latency_s,
                traced(unpack(reader.calls(row.calls), packed), reader.models(cell.arm)),
                load_actions(row.actions),
                load_actions(expected_actions),
            )

    def usage(self) -> list[ModelUse]:
        totals: dict[tuple[str, str], ModelUse] = {}
        for cell, row in self._latest().items():
            calls = self.reader.calls(row.calls)
            for call, role in zip(calls, roles_of(calls, self.reader.models(cell.arm)), strict=True):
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
        query = "SELECT paid_at, usd FROM payments WHERE search = ? AND usd IS NOT NULL ORDER BY id"
        yield from self.reader.query(query, self.reader.search.id)

    def _latest(self, arm: int | None = None) -> dict[Cell, Stored]:
        reader = self.reader
        if not reader.query("SELECT id FROM searches WHERE id = ? AND key != ''", reader.search.id):
            raise StoreError(f"The search {reader.search.name} has been forgotten, and its evaluations with it.")
        return reader.latest(arm=arm)

    def _runs(
        self, models: Mapping[str, str], repeats: int, points: Collection[int] | None = None
    ) -> Iterator[tuple[Cell, Stored, _Text, _Text, _Text, str | None]]:
        """The first `repeats` runs of a combination, and their inputs, labels, outputs and expected actions."""
        reader = self.reader
        spec = reader.spec
        runs = self._latest(spec.space.find(models))
        references = {} if spec.labelled else reader.latest(arm=spec.baseline)
        wanted = None if points is None else set(points)
        with reader.location.reading() as db:
            for cell, row in sorted(runs.items()):
                if 0 <= cell.repeat < repeats and (wanted is None or cell.point in wanted):
                    texts = db.execute(_DATAPOINT, (reader.search.tenant, spec.datapoints[cell.point])).fetchone()
                    texts = texts or _FORGOTTEN
                    reference = references.get(Cell(spec.baseline or 0, cell.point, -1))
                    expected = db.execute(_OUTPUT, (reference.id,)).fetchone() if reference else texts[2:4]
                    actions = reference.actions if reference else texts[4]
                    yield cell, row, texts[:2], expected, db.execute(_OUTPUT, (row.id,)).fetchone(), actions


def _value(stored: _Text) -> Any:
    text, form = stored
    return json.loads(text) if text and form == "json" else text
