"""Gemini's API, direct and on Vertex."""

from __future__ import annotations

import re
from urllib.parse import unquote

from rolecast.core.calls import Usage
from rolecast.intercept.formats.endpoint import Asked, Recognised
from rolecast.intercept.formats.fields import Json, count, mapping, mappings, text, tokens
from rolecast.intercept.formats.reader import EventReader

PATH = re.compile(
    r"/(?P<kind>models|tunedModels|endpoints)/(?P<model>[^/]+)(?::|%3A)"
    r"(?P<verb>generateContent|streamGenerateContent|embedContent|batchEmbedContents)$"
)


def recognise(asked: Asked) -> Recognised | None:
    body, verb = asked.body, asked.found["verb"]
    if not any(key in body for key in ("contents", "content", "requests")):
        return None
    config = mapping(body.get("generationConfig") or body.get("generation_config"))
    most = count(config, "maxOutputTokens", "max_output_tokens")
    return Recognised(
        "vertex" if "/publishers/" in asked.url.path or "/locations/" in asked.url.path else "gemini",
        unquote(asked.found["model"]),
        asked.request.body,
        _ContentReader,
        streamed=verb == "streamGenerateContent",
        stateful=bool(body.get("cachedContent") or body.get("cached_content")),
        alias=asked.found["kind"] != "models",
        max_output_tokens=0 if "mbed" in verb else most and most * (count(config, "candidateCount") or 1),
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
            )
        candidates = mappings(event.get("candidates"))
        if any(c.get("finishReason") for c in candidates) or mapping(event.get("promptFeedback")).get("blockReason"):
            self.started = self.finished = True
        elif any(mapping(candidate.get("content")).get("parts") for candidate in candidates):
            self.started = True
