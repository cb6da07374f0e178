"""OpenAI's chat, completions, responses, embeddings and decisions, as also spoken by Azure, routers and others."""

from __future__ import annotations

import json
import math
import re
from urllib.parse import parse_qs, unquote

from rolecast.core.calls import Usage
from rolecast.providers.formats.endpoint import Asked, Recognised
from rolecast.providers.formats.fields import Json, count, has_state, mapping, mappings, text, tier, tokens
from rolecast.providers.formats.framing import Frame
from rolecast.providers.formats.reader import EventReader, fault

PATH = re.compile(
    r"(?:/openai/deployments/(?P<deployment>[^/]+))?"
    r"/(?P<api>chat/completions|completions|responses(?:/compact)?|embeddings|decisions)$"
    r"|/serving-endpoints/(?P<served>[^/]+)/invocations$"  # Databricks
)

_STATE = ("previous_response_id", "conversation", "background", "prompt")
_PAID_TOOLS = {
    "file_search_call": "file search",
    "code_interpreter_call": "code execution",
    "image_generation_call": "generated images",
}
_NULL_USAGE = re.compile(rb', ?"usage": ?null')


def recognise(asked: Asked) -> Recognised | None:
    body, api, deployment = asked.body, asked.found["api"], asked.found["deployment"]
    named = deployment or asked.found["served"]
    model = unquote(named) if named else asked.model
    api = api or "chat/completions"
    if api == "chat/completions":
        # A server of one model needs no name, but then the messages have to look the part.
        fits = asked.has_list("messages") and bool(model or any("role" in m for m in mappings(body["messages"])))
    elif api.startswith("responses"):
        stored_prompt = "id" in mapping(body.get("prompt"))
        fits = stored_prompt or bool(model and any(key in body for key in ("input", "instructions", *_STATE)))
    else:
        fits = bool(model) and {"completions": "prompt", "embeddings": "input", "decisions": "questions"}[api] in body
    if not fits:
        return None

    provider = "azure" if deployment else asked.provider("openai")
    if api == "decisions" and provider == "openai":  # the same model has another price here
        provider = "openai-decisions"
    streamed = body.get("stream") is True
    sent = asked.request.body
    reader: type[EventReader] = ResponsesReader if api.startswith("responses") else ChatReader
    if streamed and api.endswith("completions") and _must_ask_for_usage(asked, provider):
        options = mapping(body.get("stream_options")) | {"include_usage": True}
        sent, reader = json.dumps(body | {"stream_options": options}, separators=(",", ":")).encode(), _UsageHider
    most = count(body, "max_completion_tokens", "max_output_tokens", "max_tokens")
    prompts = body["prompt"] if api == "completions" and asked.has_list("prompt") else []
    return Recognised(
        provider,
        model or "default",
        sent,
        reader,
        streamed=streamed,
        stateful=_uses_state(body) if api.startswith("responses") else bool(body.get("data_sources")),
        alias=provider == "azure" or not model,
        output_limit=0 if api == "embeddings" else most,
        replies=(count(body, "best_of", "n") or 1) * (sum(not isinstance(p, int) for p in prompts) or 1),
        continues=text(body.get("previous_response_id")),
        service_tier=tier(body.get("service_tier")),
    )


def _must_ask_for_usage(asked: Asked, provider: str) -> bool:
    if mapping(asked.body.get("stream_options")).get("include_usage") or asked.signed:
        return False
    if provider in ("openrouter", "api.mistral.ai"):  # both send it unasked
        return False
    version = parse_qs(asked.url.query).get("api-version", [""])[0]
    return not "2000" < version < "2024-08"  # older versions of Azure's API refuse the option


def _uses_state(body: Json) -> bool:
    return (
        any(body.get(key) for key in _STATE)
        or any(item.get("type") == "item_reference" for item in mappings(body.get("input")))
        or has_state(body.get("tools"))
        or any(_names_a_container(tool) for tool in mappings(body.get("tools")))
    )


def _names_a_container(tool: Json) -> bool:
    return bool(text(tool.get("container")) or mapping(tool.get("environment")).get("container_id"))


def usage_of(reply: Json) -> Usage | None:
    """The usage in a reply, or a chunk, of any of these APIs."""
    counts = mapping(reply.get("usage") or mapping(reply.get("x_groq")).get("usage"))
    prompt = count(counts, "prompt_tokens", "input_tokens")
    output = count(counts, "completion_tokens", "output_tokens")
    total = count(counts, "total_tokens")
    if prompt is None:
        if total is None:
            return None
        prompt = max(0, total - (output or 0))
    details = mapping(counts.get("prompt_tokens_details") or counts.get("input_tokens_details"))
    by_ttl = mapping(details.get("cache_write_tokens_details"))
    written = tokens(details, "cache_write_tokens") or tokens(counts, "cache_creation_input_tokens")
    made = mapping(counts.get("completion_tokens_details") or counts.get("output_tokens_details"))
    return Usage(
        input_tokens=prompt,
        # xAI and Gemini leave reasoning out of the completion's count, but not out of the total or the bill.
        output_tokens=max(output or 0, (total or 0) - prompt),
        cache_read_tokens=tokens(details, "cached_tokens") or tokens(counts, "prompt_cache_hit_tokens"),
        cache_write_tokens=max(written, tokens(by_ttl, "ttl_30m_tokens") + tokens(by_ttl, "ttl_12h_tokens")),
        cache_write_12h_tokens=tokens(by_ttl, "ttl_12h_tokens"),
        reported_usd=_reported_usd(counts),
        web_searches=sum(map(_is_search, mappings(reply.get("output")))),
        service_tier=tier(reply.get("service_tier")),
        extra=_extra(reply, details, made),
        reasoning_tokens=tokens(made, "reasoning_tokens"),
    )


def _extra(reply: Json, *details: Json) -> str | None:
    if any(tokens(part, "audio_tokens") for part in details):
        return "audio"
    used = (_PAID_TOOLS.get(text(item.get("type")) or "") for item in mappings(reply.get("output")))
    return next(filter(None, used), None)


def _is_search(item: Json) -> bool:
    """The web search tool also opens pages and finds text in them, which carries no fee."""
    return item.get("type") == "web_search_call" and mapping(item.get("action")).get("type", "search") == "search"


def _reported_usd(counts: Json) -> float | None:
    if (ticks := count(counts, "cost_in_usd_ticks")) is not None:  # xAI's, with the fees for its tools
        return ticks / 1e10
    cost = counts.get("cost")
    parts = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if counts.get("is_byok"):  # with the user's own key, OpenRouter's figure is only its fee
        parts.append(mapping(counts.get("cost_details")).get("upstream_inference_cost"))
    known = [part for part in parts if isinstance(part, int | float) and part is not True and 0 <= part < 1e9]
    return math.fsum(known) if len(known) == len(parts) else None


class ChatReader(EventReader):
    """Chat, legacy completions, embeddings and decisions."""

    def take(self, event: Json, name: str) -> None:
        self.model = text(event.get("model")) or self.model
        self.response_id = text(event.get("id")) or self.response_id
        if event.get("usage") or "x_groq" in event:
            self.usage = usage_of(event) or self.usage
        for choice in mappings(event.get("choices")):
            if choice.get("error") or choice.get("finish_reason") == "error":
                self.fault = fault(choice.get("error") or event.get("error") or "The model failed.")
            elif choice.get("finish_reason"):
                self.note_reason(choice["finish_reason"])
                if self.fault is None:
                    self.started = self.finished = True
            elif not self.started:
                delta = mapping(choice.get("delta"))
                self.started = bool(choice.get("text")) or any(v for key, v in delta.items() if key != "role")
        self.may_end = self.started  # some compatible servers send neither a finish reason nor [DONE]


class _UsageHider(ChatReader):
    """Takes out of a stream what asking for usage put in. The extra chunk would break `chunk.choices[0]`."""

    def show(self, frame: Frame, value: object) -> bytes:
        event = mapping(value)
        if "usage" not in event or event.get("error") or frame.raw == frame.data:
            return frame.raw
        if event["usage"] is None:
            return _NULL_USAGE.sub(b"", frame.raw)
        return frame.raw if event.get("choices") else b""


class ResponsesReader(EventReader):
    def take(self, event: Json, name: str) -> None:
        kind = text(event.get("type")) or name
        response = mapping(event.get("response")) or event
        self.model = text(response.get("model")) or self.model
        self.response_id = text(response.get("id")) or self.response_id
        self.usage = usage_of(response) or self.usage
        self.may_end = kind.endswith(".done")
        if response.get("status") == "incomplete":
            self.note_reason(mapping(response.get("incomplete_details")).get("reason") or "incomplete")
        elif response.get("status") == "completed" or kind == "response.completed":
            kinds = [item.get("type") for item in mappings(response.get("output"))]
            self.note_reason("tool_calls" if "function_call" in kinds or "custom_tool_call" in kinds else "stop")
        if kind == "response.failed" or response.get("status") == "failed":
            self.fault = fault(response.get("error") or "The response failed.")
        elif kind in ("response.completed", "response.incomplete"):
            self.started = self.complete = True
        elif kind.endswith((".delta", ".done", ".partial_image")):
            self.started = True
