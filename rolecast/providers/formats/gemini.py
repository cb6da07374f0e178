"""Gemini's API, direct and on Vertex."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import unquote

from rolecast.core.calls import Usage
from rolecast.providers.formats.endpoint import Asked, Recognised
from rolecast.providers.formats.fields import Json, count, has_state, mapping, mappings, text, tier, tokens
from rolecast.providers.formats.reader import EventReader, fault

PATH = re.compile(
    r"/(?P<kind>models|tunedModels|endpoints)/(?P<model>[^/]+)(?::|%3A)"
    r"(?P<verb>generateContent|streamGenerateContent|embedContent|batchEmbedContents)$"
    r"|/v1(?:alpha|beta1?)?/(?:projects/[^/]+/locations/[^/]+/)?interactions$"
)

_TIER = "x-vertex-ai-llm-shared-request-type"
_CONTENT_STATE = ("cachedContent", "cached_content", "continuationToken")
_INTERACTION_STATE = ("previous_interaction_id", "background", "cached_content", "continuation_token", "environment")


def recognise(asked: Asked) -> Recognised | None:
    body, verb = asked.body, asked.found["verb"]
    provider = "vertex" if "/publishers/" in asked.url.path or "/locations/" in asked.url.path else "gemini"
    if verb is None:
        return _interaction(asked, provider)
    if not any(key in body for key in ("contents", "content", "requests")):
        return None
    config = mapping(body.get("generationConfig") or body.get("generation_config"))
    return Recognised(
        provider,
        unquote(asked.found["model"]),
        asked.request.body,
        _ContentReader,
        streamed=verb == "streamGenerateContent",
        stateful=any(body.get(key) for key in _CONTENT_STATE) or has_state(body.get("tools")),
        alias=asked.found["kind"] != "models",
        output_limit=0 if "mbed" in verb else count(config, "maxOutputTokens", "max_output_tokens"),
        replies=count(config, "candidateCount", "candidate_count") or 1,
        service_tier=tier(body.get("serviceTier") or body.get("service_tier") or asked.request.headers.get(_TIER)),
    )


def _interaction(asked: Asked, provider: str) -> Recognised | None:
    if not asked.model or "input" not in asked.body:
        return None
    return Recognised(
        provider,
        asked.model.removeprefix("models/"),
        asked.request.body,
        _InteractionReader,
        streamed=asked.body.get("stream") is True,
        stateful=any(asked.body.get(key) for key in _INTERACTION_STATE) or has_state(asked.body.get("tools")),
        output_limit=count(mapping(asked.body.get("generation_config")), "max_output_tokens"),
        continues=text(asked.body.get("previous_interaction_id")),
        service_tier=tier(asked.body.get("service_tier")),
    )


def _extra(inputs: object, outputs: object) -> str | None:
    """From a reply's tokens by modality. Pictures and video that are read cost what text does."""
    read, written = ({str(part.get("modality")).lower() for part in mappings(parts)} for parts in (inputs, outputs))
    return "audio" if "audio" in read | written else "generated images" if written & {"image", "video"} else None


def _billed_searches(queries: int, model: str | None) -> int:
    """Before Gemini 3 the fee is for a prompt, however many queries it led to."""
    return min(queries, 1) if (model or "").startswith(("gemini-1", "gemini-2")) else queries


class _ContentReader(EventReader):
    def __init__(self, content_type: str, headers: Mapping[str, str]) -> None:
        super().__init__(content_type, headers)
        self._queries: set[str] = set()
        self._calls_tools = False

    def take(self, event: Json, name: str) -> None:
        self.model = text(event.get("modelVersion")) or self.model
        self.response_id = text(event.get("responseId")) or self.response_id
        candidates = mappings(event.get("candidates"))
        for candidate in candidates:
            self._follow(candidate)
        if mapping(event.get("promptFeedback")).get("blockReason"):
            self.note_reason("content_filter")
            self.started = self.finished = True
        counts = mapping(event.get("usageMetadata"))
        if (prompt := count(counts, "promptTokenCount")) is not None:  # running totals, so the last one stands
            self.usage = Usage(
                input_tokens=prompt + tokens(counts, "toolUsePromptTokenCount"),
                output_tokens=tokens(counts, "candidatesTokenCount") + tokens(counts, "thoughtsTokenCount"),
                reasoning_tokens=tokens(counts, "thoughtsTokenCount"),
                cache_read_tokens=tokens(counts, "cachedContentTokenCount"),
                service_tier=tier(counts.get("serviceTier") or counts.get("trafficType")),
                web_searches=_billed_searches(len(self._queries), self.model),
                extra=_extra(counts.get("promptTokensDetails"), counts.get("candidatesTokensDetails")),
            )

    def _follow(self, candidate: Json) -> None:
        if parts := mappings(mapping(candidate.get("content")).get("parts")):
            self.started = self.may_end = True
            self._calls_tools = self._calls_tools or any("functionCall" in part for part in parts)
        if isinstance(queries := mapping(candidate.get("groundingMetadata")).get("webSearchQueries"), list):
            self._queries.update(filter(None, map(text, queries)))
        if reason := candidate.get("finishReason"):
            self.note_reason("tool_calls" if reason == "STOP" and self._calls_tools else reason)
            if self.fault is None:
                self.started = self.finished = True


class _InteractionReader(EventReader):
    def take(self, event: Json, name: str) -> None:
        kind = event.get("event_type") or name
        if kind in ("step.delta", "step.stop"):
            self.started = True
        interaction = mapping(event.get("interaction")) or event
        self.model = text(interaction.get("model")) or self.model
        self.response_id = text(interaction.get("id")) or self.response_id
        self.may_end = kind == "step.stop"
        if interaction.get("status") not in ("in_progress", "queued", "failed"):
            self.note_reason(interaction.get("status"))
        counts = mapping(interaction.get("usage"))
        grounding = mappings(counts.get("grounding_tool_count"))
        queries = sum(tokens(tool, "count") for tool in grounding if tool.get("type") == "google_search")
        if (prompt := count(counts, "total_input_tokens")) is not None:
            self.usage = Usage(
                input_tokens=prompt + tokens(counts, "total_tool_use_tokens"),
                output_tokens=tokens(counts, "total_output_tokens") + tokens(counts, "total_thought_tokens"),
                reasoning_tokens=tokens(counts, "total_thought_tokens"),
                cache_read_tokens=tokens(counts, "total_cached_tokens"),
                service_tier=tier(interaction.get("service_tier")),
                web_searches=_billed_searches(queries, self.model),
                extra=_extra(counts.get("input_tokens_by_modality"), counts.get("output_tokens_by_modality")),
            )
        if interaction.get("status") == "failed":
            errors = mappings(interaction.get("errors"))
            self.fault = fault(errors[0] if errors else interaction.get("error") or "The interaction failed.")
        elif kind == "interaction.completed":
            self.started = self.complete = True
