"""The span of one LLM call. The names are those of the GenAI conventions, whose Python constants are deprecated."""

from __future__ import annotations

import inspect
import json
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from rolecast import providers
from rolecast.calls.trial import Observation, Origin, observing
from rolecast.core.calls import Call
from rolecast.core.traces import traced
from rolecast.providers import ModelRequest

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "openai-decisions": "openai",
}
# Some instrumentations never make their span the current one, and show only as a frame beneath the call.
_INSTRUMENTATION = re.compile(
    r"openinference\.instrumentation\.|logfire\..*llm_providers|opentelemetry\.instrumentation\."
    r"(openai|anthropic|genai|google_gen|vertexai|bedrock|botocore|litellm|groq|mistralai|ollama|together)"
)
_MARKS_OF_A_CALL = ("llm.request.type", "llm.model_name")  # older conventions, still in use
_CALL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")


class CallSpans:
    """The `Observer` of one evaluation, or of a search's own calls. `seen` is whether it has had a call."""

    def __init__(self, tracer: trace.Tracer, parent: trace.Span, redact: Callable[[str], str]) -> None:
        self._tracer = tracer
        self._parent = trace.set_span_in_context(parent)
        self._redact = redact
        self.seen = False

    def __call__(self, endpoint: ModelRequest, host: str, origin: Origin) -> Observation:
        self.seen = True
        within = observing.get() is self  # a command's call arrives at the gateway, outside the evaluation's context
        operation = "embeddings" if endpoint.output_limit == 0 else "chat"
        span = self._start(operation, endpoint.provider, endpoint.model, None if within else self._parent)
        span.set_attributes(given({"server.address": host.rsplit(":", 1)[0], "rolecast.role": origin.role}))
        return partial(self._end, span, within and _host_counts_it())

    def add(self, call: Call, now_s: float) -> None:
        """Give a span to a call that another process made. A cache hit took no time, and is put at `now_s`."""
        if call.provider == "charge":
            return
        start_s = now_s if call.cached else call.started_at
        operation = "embeddings" if call.output_limit == 0 else "chat"
        span = self._start(operation, call.provider, call.model, self._parent, int(start_s * 1e9))
        span.set_attributes(given({"rolecast.role": call.role}))
        self._end(span, False, call, None, None, int((start_s + (0 if call.cached else call.duration_s)) * 1e9))

    def _start(
        self, operation: str, provider: str, model: str, parent: Context | None, at_ns: int | None = None
    ) -> trace.Span:
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
        }
        return self._tracer.start_span(
            f"{operation} {model}", parent, trace.SpanKind.CLIENT, attributes, start_time=at_ns
        )

    def _end(
        self,
        span: trace.Span,
        counted: bool,
        call: Call | None,
        reply_model: str | None,
        error: str | None,
        at_ns: int | None = None,
    ) -> None:
        if call and span.is_recording():
            span.set_attributes(_described(call, reply_model, counted))
            if content_wanted():
                span.set_attributes(self._content(call))
        if error:
            status = re.search(r"\bHTTP (\d{3})\b", error)
            fail(span, status[1] if status else "_OTHER", self._redact(error))
        span.end(at_ns)

    def _content(self, call: Call) -> dict[str, Any]:
        [made] = traced([call], {})
        reply = providers.read_reply(made.reply)
        turns = {
            "gen_ai.input.messages": providers.read_request(made.request).turns,
            "gen_ai.output.messages": [reply.turn] if reply else [],
        }
        return {
            name: self._redact(json.dumps([_message(turn) for turn in said], ensure_ascii=False))
            for name, said in turns.items()
            if said
        }


def content_wanted() -> bool:
    """Whether the host has asked for prompts and replies in spans, by the variable that instrumentations share."""
    asked = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return asked.lower() in ("true", "span_only", "span_and_event")


def fail(span: trace.Span, kind: str, message: str) -> None:
    """Mark a span as failed. An error's message may quote a prompt, so it counts as content."""
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR, message if content_wanted() else None)


def given(attributes: dict[str, Any]) -> dict[str, Any]:
    """Without those that are `None`, which is no value to OpenTelemetry."""
    return {name: value for name, value in attributes.items() if value is not None}


def _described(call: Call, reply_model: str | None, counted: bool) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.response.model": reply_model,
        "gen_ai.response.finish_reasons": call.finish_reason and [call.finish_reason],
        "rolecast.purpose": call.purpose,
        "rolecast.cached": call.cached,
        "rolecast.cost_usd": call.cost_usd,
        "rolecast.spent_usd": call.spent_usd,
    }
    if usage := call.usage:
        # A dashboard sums gen_ai.usage over all spans, so it may hold only tokens that were used now, and only once.
        prefix = "rolecast.usage" if counted or call.cached else "gen_ai.usage"
        attributes |= {
            f"{prefix}.input_tokens": usage.input_tokens,
            f"{prefix}.output_tokens": usage.output_tokens,
            f"{prefix}.cache_read.input_tokens": usage.cache_read_tokens or None,
            f"{prefix}.cache_write.input_tokens": usage.cache_write_tokens or None,
            f"{prefix}.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    return given(attributes)


def _message(turn: providers.Turn) -> dict[str, Any]:
    results = [{"type": "tool_call_response", "id": result.call_id, "response": result.text} for result in turn.results]
    text = [{"type": "text", "content": str(part)} for part in turn.content if part]
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments} for call in turn.calls
    ]
    return {"role": "tool" if results and not text else turn.role, "parts": [*results, *text, *calls]}


def _host_counts_it() -> bool:
    """Whether the call that begins here already has a span of the host's own instrumentation."""
    attributes = getattr(trace.get_current_span(), "attributes", None) or {}  # the SDK's spans show theirs
    if attributes.get("gen_ai.operation.name") in _CALL_OPERATIONS or any(m in attributes for m in _MARKS_OF_A_CALL):
        return True
    frame = inspect.currentframe()
    while frame and not _INSTRUMENTATION.match(frame.f_globals.get("__name__") or ""):
        frame = frame.f_back
    return frame is not None
