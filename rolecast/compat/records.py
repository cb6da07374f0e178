"""Calls as AgentOpt shows them, and a finished search's evaluations, read from the store when first wanted."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from rolecast.core.calls import Call
from rolecast.core.results import Row
from rolecast.providers import HttpRequest
from rolecast.store.evidence import StoredEvidence


@dataclass(frozen=True)
class CallRecord:
    """One LLM call. A `cached` one has the latency and timestamp of the call that paid for it.

    The URL, without its query or password, and the JSON bodies are kept only for calls made outside a search.
    """

    data_id: str | None
    combo_id: str | None
    agent_id: str | None
    model: str
    prompt_tokens: int
    completion_tokens: int
    latency_seconds: float
    request_url: str = ""
    request_body: dict[str, Any] = field(default_factory=dict)
    response_body: dict[str, Any] = field(default_factory=dict)
    timestamp: str = ""
    cached: bool = False


Rows = list[tuple[Row, list[CallRecord]]]


def _record_of(call: Call, data_id: str | None, combo_id: str | None, agent_id: str | None) -> CallRecord:
    """Tokens that the provider did not report count as 0."""
    tokens = (call.usage.input_tokens, call.usage.output_tokens) if call.usage else (0, 0)
    timestamp = datetime.fromtimestamp(call.started_at, UTC).isoformat()
    ids = data_id, combo_id, agent_id
    return CallRecord(*ids, call.model, *tokens, call.duration_s, timestamp=timestamp, cached=call.cached)


@dataclass(frozen=True)
class Recorder:
    """A `witness` that adds each call to `records`, under its ids."""

    data_id: str | None
    combo_id: str | None
    agent_id: str | None
    records: list[CallRecord]

    def __call__(self, request: HttpRequest, call: Call, response: bytes) -> None:
        record, parts = _record_of(call, self.data_id, self.combo_id, self.agent_id), urlsplit(request.url)
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        sent, received = _json_object(request.body), _json_object(response)
        self.records.append(replace(record, request_url=url, request_body=sent, response_body=received))


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(body)
    except ValueError:  # a stream
        return {}
    return parsed if isinstance(parsed, dict) else {}


def usage_of(records: Iterable[CallRecord]) -> dict[str, tuple[int, int]]:
    """Input and output tokens by model."""
    usage: dict[str, tuple[int, int]] = {}
    for record in records:
        read, written = usage.get(record.model, (0, 0))
        usage[record.model] = read + record.prompt_tokens, written + record.completion_tokens
    return usage


def combo_name(models: Mapping[str, str]) -> str:
    """As in `planner=gpt-5.4 + solver=gpt-6-luna`."""
    return " + ".join(f"{role}={label}" for role, label in models.items())


class Evaluations:
    """Most programs never look at single evaluations, and a large search has too many to read for nothing."""

    def __init__(self, evidence: StoredEvidence, agent_ids: Mapping[tuple[str, float], str | None]) -> None:
        self._evidence = evidence
        self._agent_ids = agent_ids
        self._found: dict[tuple[str, ...], Rows] | None = None

    def by_combination(self) -> dict[tuple[str, ...], Rows]:
        """Each evaluation with its calls, under the combination's labels. A judge's calls have no ids."""
        if self._found is None:
            found: dict[tuple[str, ...], Rows] = {}
            for row, calls in self._evidence.calls():
                records = [self._record(row, call) for call in calls if call.provider != "charge"]
                found.setdefault(tuple(row.models.values()), []).append((row, records))
            self._found = found
        return self._found

    def records(self) -> Iterator[CallRecord]:
        """Every call, by combination and datapoint."""
        return (record for rows in self.by_combination().values() for _, records in rows for record in records)

    def _record(self, row: Row, call: Call) -> CallRecord:
        agent_id = self._agent_ids.get((call.model, call.started_at))
        if call.purpose != "agent":
            return _record_of(call, None, None, agent_id)
        name = combo_name(row.models)
        return _record_of(call, f"{name}::dp_{row.datapoint + 1}", name, agent_id)
