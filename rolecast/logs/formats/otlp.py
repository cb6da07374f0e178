"""OpenTelemetry spans as OTLP JSON. A span's attributes follow the GenAI conventions, or OpenInference's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rolecast.logs.formats import genai, openinference
from rolecast.logs.formats.span import LogFormat, Root, Span, count, elapsed, first, name, seconds, tags
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Json, mapping, mappings

_SESSIONS = (
    "session.id",
    "gen_ai.conversation.id",
    "langfuse.session.id",
    "traceloop.association.properties.session_id",
)
_ERROR = (2, "STATUS_CODE_ERROR")
_EVENT = "gen_ai.client.inference.operation.details"  # where the content is, if it is not on the span itself


def _spans(records: Iterable[Json]) -> Iterator[Span]:
    for span in (record for record in records if "spanId" in record):  # a collector may write metrics and logs too
        attributes = _attributes(span.get("attributes"))
        for event in mappings(span.get("events")):
            if event.get("name") == _EVENT:
                attributes = _attributes(event.get("attributes")) | attributes
        parent = name(span, "parentSpanId").strip("0") and name(span, "parentSpanId")
        is_call = genai.is_call(attributes) or openinference.is_call(attributes)
        is_agent = attributes.get("openinference.span.kind") == "AGENT"
        agent = name(attributes, "gen_ai.agent.name", "agent.name") or name(span, "name") * (is_agent and bool(parent))
        fields = {
            "attributes": attributes,
            "latency_s": elapsed(span.get("startTimeUnixNano"), span.get("endTimeUnixNano")),
            "failed": mapping(span.get("status")).get("code") in _ERROR,
            "dropped": count(span.get("droppedAttributesCount")),
        }
        # A web framework's span often stands above the agent's, which then has the input and the output.
        has_input = not parent or is_agent or attributes.get("gen_ai.operation.name") == "invoke_agent"
        has_input = has_input or attributes.get("openinference.span.kind") == "CHAIN"
        place = name(span, "traceId"), name(span, "spanId"), parent, name(attributes, *_SESSIONS)
        yield Span(
            *place, seconds(span.get("startTimeUnixNano")), is_call, agent, fields if is_call or has_input else None
        )


def _attributes(pairs: Any) -> Json:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in mappings(pairs)}


def _value(typed: Any) -> Any:
    """The plain value in one of OTLP's `AnyValue`s."""
    match typed:
        case {"stringValue": value} | {"doubleValue": value} | {"boolValue": value}:
            return value
        case {"intValue": value}:
            return count(value)
        case {"arrayValue": array}:
            return [_value(item) for item in mappings(mapping(array).get("values"))]
        case {"kvlistValue": table}:
            return _attributes(mapping(table).get("values"))
    return None


def _calls(fields: Json) -> list[LoggedCall]:
    attributes = fields["attributes"]
    is_genai = "gen_ai.input.messages" in attributes or not openinference.is_call(attributes)
    call = (genai if is_genai else openinference).call(attributes, name(attributes, "server.address"))
    call.latency_s = fields["latency_s"]
    if fields["failed"]:
        call.gap = "failed"
    elif fields["dropped"] and (call.gap or not openinference.has_request(attributes)):
        call.gap = "cut"
    return [call]


def _root(fields: Json) -> Root:
    attributes = fields["attributes"]
    ends = openinference.ends(attributes) if "input.value" in attributes else genai.ends(attributes)
    return Root(*ends, tags(attributes.get("metadata"), first(attributes, "tag.tags")))


OTLP = LogFormat(
    "OpenTelemetry",
    lambda record: "traceId" in record and "spanId" in record,
    _spans,
    _calls,
    _root,
    {
        "content": "Set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY. With OpenInference, unset OPENINFERENCE_HIDE_*.",
        "cut": "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, and unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and "
        "OPENINFERENCE_HIDE_*.",
        "tools": "Use an instrumentation that writes gen_ai.tool.definitions or llm.tools, with "
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY.",
    },
    (b"__REDACTED__",),
)
