"""Gemini's API, direct and on Vertex."""

from __future__ import annotations

import re
from urllib.parse import unquote

from rolecast.core.calls import Usage
from rolecast.intercept.formats.endpoint import Asked, Recognised
from rolecast.intercept.formats.fields import Json, count, mapping, mappings, text, tier, tokens
from rolecast.intercept.formats.reader import EventReader, fault

PATH = re.compile(
    r"/(?P<kind>models|tunedModels|endpoints)/(?P<model>[^/]+)(?::|%3A)"
    r"(?P<verb>generateContent|streamGenerateContent|embedContent|batchEmbedContents)$"
    r"|/v1(?:alpha|beta1?)?/(?:projects/[^/]+/locations/[^/]+/)?interactions$"
)

_INTERACTION_STATE = ("previous_interaction_id", "background", "cached_content", "continuation_token", "environment")


def recognise(asked: Asked) -> Recognised | None:
    body, verb = asked.body, asked.found["verb"]
    provider = "vertex" if "/publishers/" in asked.url.path or "/locations/" in asked.url.path else "gemini"
    if verb is None:
        return _interaction(asked, provider)
    if not any(key in body for key in ("contents", "content", "requests")):
        return None
    config = mapping(body.get("generationConfig") or body.get("generation_config"))
    most = count(config, "maxOutputTokens", "max_output_tokens")
    return Recognised(
        provider,
        unquote(asked.found["model"]),
        asked.request.body,
        _ContentReader,
        streamed=verb == "streamGenerateContent",
        stateful=bool(body.get("cachedContent") or body.get("cached_content")),
        alias=asked.found["kind"] != "models",
        max_output_tokens=0 if "mbed" in verb else most and most * (count(config, "candidateCount") or 1),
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
        stateful=any(asked.body.get(key) for key in _INTERACTION_STATE),
        max_output_tokens=count(mapping(asked.body.get("generation_config")), "max_output_tokens"),
    )


class _ContentReader(EventReader):
    def take(self, event: Json, name: str) -> None:
        self.model = text(event.get("modelVersion")) or self.model
        counts = mapping(event.get("usageMetadata"))
        if (prompt := count(counts, "promptTokenCount")) is not None:  # running totals, so the last one stands
            self.usage = Usage(
                input_tokens=prompt + tokens(counts, "toolUsePromptTokenCount"),
                output_tokens=tokens(counts, "candidatesTokenCount") + tokens(counts, "thoughtsTokenCount"),
                cache_read_tokens=tokens(counts, "cachedContentTokenCount"),
                service_tier=tier(counts.get("serviceTier") or counts.get("trafficType")),
            )
        candidates = mappings(event.get("candidates"))
        if any(c.get("finishReason") for c in candidates) or mapping(event.get("promptFeedback")).get("blockReason"):
            self.started = self.finished = True
        elif any(mapping(candidate.get("content")).get("parts") for candidate in candidates):
            self.started = True


class _InteractionReader(EventReader):
    def take(self, event: Json, name: str) -> None:
        kind = event.get("event_type") or name
        if kind in ("step.delta", "step.stop"):
            self.started = True
        interaction = mapping(event.get("interaction")) or event
        self.model = text(interaction.get("model")) or self.model
        counts = mapping(interaction.get("usage"))
        if (prompt := count(counts, "total_input_tokens")) is not None:
            self.usage = Usage(
                input_tokens=prompt + tokens(counts, "total_tool_use_tokens"),
                output_tokens=tokens(counts, "total_output_tokens") + tokens(counts, "total_thought_tokens"),
                cache_read_tokens=tokens(counts, "total_cached_tokens"),
                service_tier=tier(interaction.get("service_tier")),
            )
        if interaction.get("status") == "failed":
            self.fault = fault(interaction.get("error") or "The interaction failed.")
        elif kind == "interaction.completed":
            self.started = self.complete = True
