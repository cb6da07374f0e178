"""Gemini's generateContent and Interactions, direct and on Vertex."""

from __future__ import annotations

import re

from rolecast.providers.fields import Json, count, has_state, mapping, text, tier
from rolecast.providers.gemini import editing, replies, requests, writing
from rolecast.providers.request import ApiUrl, HttpRequest, ModelRequest, WireFormat

PATH = re.compile(
    r"/(?P<kind>models|tunedModels|endpoints)/(?P<model>[^/]+)(?::|%3A)"
    r"(?P<verb>generateContent|streamGenerateContent|embedContent|batchEmbedContents)$"
    r"|/v1(?:alpha|beta1?)?/(?:projects/[^/]+/locations/[^/]+/)?interactions$"
)

CONTENTS = WireFormat(
    "contents",
    "Gemini's generateContent",
    requests.read_contents,
    requests.read_tools,
    replies.ContentsReader,
    editing.ContentsEditor(),
    maker="gemini",
    system_at=("systemInstruction", "system_instruction"),
    turns_at=("contents",),
    write=writing.write,
)
INTERACTIONS = WireFormat(
    "interactions",
    "Gemini's Interactions",
    requests.read_interaction,
    requests.read_interaction_tools,
    replies.InteractionsReader,
    editing.InteractionsEditor(),
    maker="gemini",
    system_at=("system_instruction",),
    turns_at=("input",),
    tools_at=("tools", "input"),
)

_TIER = "x-vertex-ai-llm-shared-request-type"
_CONTENT_STATE = ("cachedContent", "cached_content", "continuationToken")
_INTERACTION_STATE = ("previous_interaction_id", "background", "cached_content", "continuation_token", "environment")


def recognise(request: HttpRequest, url: ApiUrl, body: Json) -> ModelRequest | None:
    """The call that a request to `PATH` makes, or `None` if its body does not fit."""
    verb = url.found["verb"]
    provider = "vertex" if "/publishers/" in url.path or "/locations/" in url.path else "gemini"
    if url.model is None:
        return _interaction(request, url, body, provider)
    if not any(key in body for key in ("contents", "content", "requests")):
        return None
    config = mapping(body.get("generationConfig") or body.get("generation_config"))
    embeds = "mbed" in verb
    return ModelRequest(
        request,
        url,
        CONTENTS,
        body,
        provider,
        url.model,
        wants_text="contents" in body and not embeds,
        streamed=verb == "streamGenerateContent",
        stateful=any(body.get(key) for key in _CONTENT_STATE) or has_state(body.get("tools")),
        alias=url.found["kind"] != "models",
        output_limit=0 if embeds else count(config, "maxOutputTokens", "max_output_tokens"),
        replies=count(config, "candidateCount", "candidate_count") or 1,
        service_tier=tier(body.get("serviceTier") or body.get("service_tier") or request.headers.get(_TIER)),
    )


def _interaction(request: HttpRequest, url: ApiUrl, body: Json, provider: str) -> ModelRequest | None:
    if not (model := text(body.get("model"))) or "input" not in body:
        return None
    return ModelRequest(
        request,
        url,
        INTERACTIONS,
        body,
        provider,
        model.removeprefix("models/"),
        streamed=body.get("stream") is True,
        stateful=any(body.get(key) for key in _INTERACTION_STATE) or has_state(body.get("tools")),
        output_limit=count(mapping(body.get("generation_config")), "max_output_tokens"),
        continues=text(body.get("previous_interaction_id")),
        service_tier=tier(body.get("service_tier")),
    )
