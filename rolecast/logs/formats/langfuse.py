"""Langfuse's observations, from its API (in camelCase) or its exports (in snake_case), and traces that hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rolecast.core.calls import Usage
from rolecast.logs.formats.messages import logged_call, tokens
from rolecast.logs.formats.span import (
    LogFormat,
    Root,
    Span,
    count,
    elapsed,
    first,
    name,
    seconds,
    table,
    tags,
    unquoted,
)
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Json, mapping, mappings

_TYPES = ("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
# The SDK logs these where the agent set none. Sent again, they would be refused by a model that reasons.
_UNSET = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "max_tokens": "Infinity"}
_OWN_METADATA = ("resourceAttributes", "scope", "attributes")


def _recognises(record: Json) -> bool:
    if name(record, "type").upper() in _TYPES and record.keys() & {"traceId", "trace_id"}:
        return True
    return _is_trace(record)


def _is_trace(record: Json) -> bool:
    is_exported = {"id", "timestamp", "input"} <= record.keys() and record.keys() & {
        "projectId",
        "project_id",
        "htmlPath",
    }
    return "type" not in record and bool(
        is_exported or any("type" in each and "id" in each for each in mappings(record.get("observations")))
    )


def _spans(records: Iterable[Json]) -> Iterator[Span]:
    for record in records:
        session = name(record, "sessionId", "session_id")
        if _is_trace(record):
            trace = name(record, "id")
            fields = {key: value for key, value in record.items() if key != "observations"}
            yield Span(trace, f"trace {trace}", "", session, seconds(record.get("timestamp")), fields=fields)
            yield from (_span(each, trace, session) for each in mappings(unquoted(record.get("observations"))))
        elif "type" in record:  # a folder of exports has scores too
            yield _span(record, name(record, "traceId", "trace_id"), session)


def _span(record: Json, trace: str, session: str) -> Span:
    parent = name(record, "parentObservationId", "parent_observation_id")
    kind = name(record, "type").upper()
    agent = name(record, "name") if kind == "AGENT" and parent else ""
    started_at = seconds(first(record, "startTime", "start_time"))
    is_call = kind == "GENERATION" and "embed" not in _model(record)
    return Span(
        trace,
        name(record, "id"),
        parent,
        session,
        started_at,
        is_call,
        agent,
        record if is_call or not parent else None,
    )


def _model(record: Json) -> str:
    return name(record, "provided_model_name", "providedModelName", "model")


def _calls(record: Json) -> list[LoggedCall]:
    logged = table(first(record, "modelParameters", "model_parameters"))
    parameters = {key: value for key, value in logged.items() if key not in _UNSET or _UNSET[key] != value}
    metadata = table(record.get("metadata"))
    parameters |= {key: metadata[key] for key in ("tools", "response_format") if key in metadata}
    asked = unquoted(record.get("input"))
    if isinstance(asked, list):
        # The handler for LangChain lists each tool's definition as a message.
        tools = [each for each in mappings(asked) if each.get("role") == "tool" and _is_tool(each.get("content"))]
        parameters |= {"tools": [each["content"] for each in tools]} if tools else {}
        asked = [each for each in asked if each not in tools]
    latency_s = elapsed(first(record, "startTime", "start_time"), first(record, "endTime", "end_time"))
    return [
        logged_call(
            asked,
            record.get("output"),
            parameters,
            model=_model(record),
            provider=name(metadata, "ls_provider"),
            usage=_usage(table(first(record, "usageDetails", "usage_details", "usage"))) or _flat_usage(record),
            latency_s=latency_s,
            failed=record.get("level") == "ERROR",
        )
    ]


def _is_tool(content: Any) -> bool:
    return bool(mapping(content).keys() & {"function", "input_schema", "parameters"})


def _usage(counts: Json) -> Usage | None:
    """Langfuse splits the tokens into kinds that do not overlap, such as `input` and `input_cached_tokens`."""

    def total(*words: str) -> int:
        return sum(count(n) for kind, n in counts.items() if all(word in kind for word in words))

    if "input" not in counts:
        return tokens(counts)
    written = total("input", "cache_creation")
    return (
        Usage(total("input"), total("output"), total("input", "cache") - written, written) if total("input") else None
    )


def _flat_usage(record: Json) -> Usage | None:
    return tokens({"prompt_tokens": record.get("promptTokens"), "completion_tokens": record.get("completionTokens")})


def _root(record: Json) -> Root:
    given = unquoted(record.get("input"))
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"}:  # as the decorator logs a function's arguments
        values = [*(given["args"] or ()), *mapping(given["kwargs"]).values()]
        given = values[0] if len(values) == 1 else given
    metadata = {key: value for key, value in table(record.get("metadata")).items() if not key.startswith(_OWN_METADATA)}
    return Root(given, unquoted(record.get("output")), tags(metadata, record.get("tags")))


LANGFUSE = LogFormat(
    "Langfuse",
    _recognises,
    _spans,
    _calls,
    _root,
    {
        "content": "Export observations with their input and output (the field group `io`), and leave capture_input "
        "and capture_output on.",
        "cut": "Langfuse keeps files outside the export, and shortens very large fields. Record such runs with "
        "`rolecast serve --record`.",
        "tools": "Log the generation's input as {'messages': ..., 'tools': ...}, as langfuse.openai does.",
    },
    (b"@@@langfuseMedia:", b"<truncated due to size exceeding limit>"),
)
