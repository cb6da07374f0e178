"""Chooses the calls that the HTML report carries, and writes each as messages, within a fixed number of bytes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from jinja2.utils import htmlsafe_json_dumps

from rolecast.core.results import Combo, Evidence
from rolecast.core.traces import TracedCall
from rolecast.providers import read_reply, read_request
from rolecast.report.notation import abridged, counted, dollars, duration, printable
from rolecast.report.transcripts import Excerpt

_ALL_BYTES = 4_000_000
_ALL_CALLS = 2_000  # each is read from the store and parsed
_MOST_COMBINATIONS = 30
_BATCHES = (0, 10, 100)
_MOST_CALLS = 30
_FIRST_TURNS, _LAST_TURNS = 2, 8
_LONGEST_TEXT = 2_000
_LEADERS = 2  # the two that the page opens with

_Turn = tuple[int, int]  # the speaker and the text, as places in `texts`
_Call = tuple[int, str, list[_Turn]]  # who made it, its figures, and the messages with the reply last


@dataclass(slots=True)
class Calls:
    """`runs` maps a rank and a datapoint to calls. `texts` holds each message once, however often it was sent."""

    runs: dict[int, dict[int, list[_Call]]] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    left_out: str | None = None


def calls_of(evidence: Evidence, ranked: Sequence[tuple[int, Combo]], excerpt: Excerpt) -> Calls:
    """For the runs in `excerpt`. Each combination gets a share of the room, and spends it where the pick differs."""
    shown = [(rank, combo) for rank, combo in ranked if rank in excerpt.runs][:_MOST_COMBINATIONS]
    calls_per_run = max((sum(use.calls for use in combo.by_role.values()) for _, combo in shown), default=0)
    most_runs = int(_ALL_CALLS / min(_MOST_CALLS, max(1, calls_per_run)))
    points = _by_interest([excerpt.runs[rank] for rank, _ in shown])
    writer = _Writer()
    result = Calls(texts=writer.texts)
    read = 0
    for place, (rank, combo) in enumerate(shown):
        ways = min(len(shown) - place, 3) if place < _LEADERS else len(shown) - place
        most_bytes = writer.size + (_ALL_BYTES - writer.size) // ways
        wanted = [point for point in points if point in excerpt.runs[rank]][: max(1, (most_runs - read) // ways)]
        runs = result.runs[rank] = {}
        # Traces come in the dataset's order, so the wanted ones are read in growing batches.
        batches = (wanted[start:end] for start, end in pairwise((*_BATCHES, len(wanted))) if wanted[start:end])
        for trace in chain.from_iterable(evidence.traces(combo.models, batch) for batch in batches):
            if trace.repeat:
                continue
            if (written := writer.run(trace.calls, most_bytes)) is None:
                break
            runs[trace.datapoint] = written
        read += len(runs)
    if read < (total := sum(map(len, excerpt.runs.values()))):
        result.left_out = f"Calls are shown for {read:,} of those {total:,} runs. results.traces has them all."
    return result


def _by_interest(runs: Sequence[Mapping[int, Sequence[object]]]) -> list[int]:
    """Datapoints: first those on which the first two combinations differ, then those on which any do."""

    def scores(point: int, most: int) -> int:
        return len({each[point][0] for each in runs[:most] if point in each})

    points = {point for each in runs for point in each}
    return sorted(points, key=lambda point: (scores(point, _LEADERS) < 2, scores(point, len(runs)) < 2, point))


class _Writer:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.size = 0
        self._places: dict[str, int] = {}

    def run(self, calls: Sequence[TracedCall], most_bytes: int) -> list[_Call] | None:
        """`None`, with nothing kept, if these calls would take `size` past `most_bytes`."""
        half, size, count = _MOST_CALLS // 2, self.size, len(self.texts)
        if len(calls) <= _MOST_CALLS:
            written = list(map(self._call, calls))
        else:
            gap: _Call = (self._text(f"{counted(len(calls) - 2 * half, 'call')} left out"), "", [])
            written = [*map(self._call, calls[:half]), gap, *map(self._call, calls[-half:])]
        self.size += len(htmlsafe_json_dumps(written)) + 12
        if self.size <= most_bytes:
            return written
        while len(self.texts) > count:
            del self._places[self.texts.pop()]
        self.size = size
        return None

    def _call(self, call: TracedCall) -> _Call:
        turns: list[tuple[str, str]] = [
            (turn.role if turn.content or not turn.results else "tool", str(turn))
            for turn in read_request(call.request).turns
        ]
        if not turns and call.request is not None:  # such as a request for embeddings
            body = call.request
            turns = [("request", body if isinstance(body, str) else json.dumps(body, ensure_ascii=False))]
        if (skipped := len(turns) - _FIRST_TURNS - _LAST_TURNS) > 0:
            turns[_FIRST_TURNS:-_LAST_TURNS] = [(f"{counted(skipped, 'message')} left out", "")]
        if call.changes:
            turns.insert(0, ("adapted", f"rolecast {'; '.join(call.changes)}"))
        if call.reply is not None:
            turns.append(("reply", str(read_reply(call.reply) or call.reply)))
        tokens = (
            f"{call.input_tokens:,} tokens in, {call.output_tokens:,} out" if call.output_tokens is not None else ""
        )
        ending = "cut short" if call.finish_reason == "length" else abridged(call.finish_reason or "", 40)
        price = "unknown cost" if call.cost_usd is None else dollars(call.cost_usd)
        figures = " · ".join(filter(None, (tokens, price, duration(call.latency_s), ending, call.site)))
        messages = [(self._text(speaker), self._text(said)) for speaker, said in turns]
        return self._text(f"{call.role}: {call.model}"), printable(figures), messages

    def _text(self, text: str) -> int:
        text = printable(abridged(text, _LONGEST_TEXT), keep="\n\r\t")
        if text not in self._places:
            self._places[text] = len(self.texts)
            self.texts.append(text)
            self.size += len(htmlsafe_json_dumps(text)) + 2
        return self._places[text]
