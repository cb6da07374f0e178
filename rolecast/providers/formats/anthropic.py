"""Anthropic's Messages API, direct and on Vertex."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from urllib.parse import unquote

from rolecast.core.calls import Usage
from rolecast.providers.formats.endpoint import Asked, Helper, Recognised
from rolecast.providers.formats.fields import Json, count, mapping, mappings, text, tier, tokens
from rolecast.providers.formats.reader import EventReader

PATH = re.compile(r"/v1/messages$|/publishers/anthropic/models/(?P<model>[^/]+)(?::|%3A)(?:rawP|streamRawP)redict$")

_ADVICE = 3  # how often an advisor with no `max_uses` is taken to be asked
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")  # if they come before any output


def recognise(asked: Asked) -> Recognised | None:
    in_path = asked.found["model"]
    model = unquote(in_path) if in_path else asked.model
    if not model or model == "count-tokens" or not asked.has_list("messages"):
        return None
    provider = "vertex" if in_path else asked.provider("anthropic")
    body = asked.body
    limit = count(body, "max_tokens")
    continues = text(mapping(body.get("thread")).get("previous_message_id"))
    resumes = mapping(body.get("resumption")).get("token")
    return Recognised(
        provider,
        model,
        asked.request.body,
        MessagesReader,
        streamed=body.get("stream") is True,
        stateful=bool(continues or resumes or body.get("container") or body.get("mcp_servers")),
        alias=provider == "azure",
        output_limit=limit,
        continues=continues,
        service_tier=tier(body.get("speed")),
        region=_region(body),
        helpers=_helpers(body, model, limit),
    )


def _helpers(body: Json, model: str, limit: int | None) -> tuple[Helper, ...]:
    # With "default" the server picks the fallback, and the model asked for stands in for it.
    fallbacks = [{"model": model}] if body.get("fallbacks") == "default" else mappings(body.get("fallbacks"))
    advisors = [tool for tool in mappings(body.get("tools")) if str(tool.get("type")).startswith("advisor_")]
    return (
        *(Helper(str(other.get("model")), count(other, "max_tokens") or limit) for other in fallbacks),
        *(
            Helper(str(tool.get("model")), count(tool, "max_tokens"), min(count(tool, "max_uses") or _ADVICE, 100))
            for tool in advisors
        ),
    )


def _region(source: Json) -> str | None:
    region = text(source.get("inference_geo"))
    return None if region in ("global", "not_available") else region


def _tokens_of(*parts: Json) -> Usage:
    fresh, output, read, written = (
        sum(tokens(part, name) for part in parts)
        for name in ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    )
    for_an_hour = sum(tokens(mapping(part.get("cache_creation")), "ephemeral_1h_input_tokens") for part in parts)
    return Usage(fresh + read + written, output, read, written, for_an_hour)


class MessagesReader(EventReader):
    def __init__(self, content_type: str, headers: Mapping[str, str]) -> None:
        super().__init__(content_type, headers)
        self._counts: Json = {}
        self._fallback: str | None = None
        self._declined: list[object] = []  # the category of each refusal that led to a fallback
        self._refusal: Json = {}

    def take(self, event: Json, name: str) -> None:
        message = mapping(event.get("message")) or event
        kind = event.get("type") or name
        self.model = text(message.get("model")) or self.model
        self.response_id = text(message.get("id")) or self.response_id
        for block in mappings(message.get("content") or [event.get("content_block")]):
            if block.get("type") == "fallback":
                self.model = self._fallback = text(mapping(block.get("to")).get("model")) or self.model
                self._declined.append(mapping(block.get("trigger")).get("category"))
        ending = mapping(event.get("delta")) or message
        self.note_reason(ending.get("stop_reason"))
        if ending.get("stop_reason") == "refusal":
            self._refusal = mapping(ending.get("stop_details"))
        if counts := mapping(message.get("usage")):
            self._count(counts)
        if kind in ("content_block_delta", "content_block_stop", "message_delta"):
            self.started = True
        elif kind == "message_stop":
            self.started = self.complete = True
        if kind != "ping":
            self.may_end = kind in ("content_block_stop", "message_delta")

    def _count(self, counts: Json) -> None:
        # Counts are running totals, and a later event may leave out or null those that have not changed.
        self._counts |= {key: value for key, value in counts.items() if value or key not in self._counts}
        counts = self._counts
        if count(counts, "input_tokens") is None:
            return
        steps = mappings(counts.get("iterations"))
        for step in steps:
            if step.get("type") == "fallback_message":  # the only sign of a fallback that was not tried second
                self.model = self._fallback = text(step.get("model")) or self.model
                # The first event counted for the model that declined, so here a zero does replace its counts.
                served = [step, *(s for s in steps if s.get("model") == self.model and s.get("type") == "message")]
                counts = {key: counts.get(key) for key in ("speed", "inference_geo", "server_tool_use")}
                break
        else:
            served = [counts]
        region = _region(counts)
        # Compacting the context is billed too, but left out of the top-level counts.
        own = _tokens_of(*served, *(step for step in steps if step.get("type") == "compaction"))
        free = self._refusal and not own.output_tokens and self._refusal.get("category") in _FREE_REFUSALS
        self.usage = replace(
            own,
            reported_usd=0.0 if free else None,
            web_searches=tokens(mapping(counts.get("server_tool_use")), "web_search_requests"),
            service_tier=tier(counts.get("speed")) or tier(counts.get("service_tier")),
            region=region,
            answered_by=self._fallback,
            others=tuple((str(s.get("model")), replace(_tokens_of(s), region=region)) for s in self._others(steps)),
        )

    def _others(self, steps: list[Json]) -> Iterator[Json]:
        """The billed work of other models: advisors, and those that declined before the one that answered."""
        yield from (step for step in steps if step.get("type") == "advisor_message")
        if self._fallback is not None:
            tried = [s for s in steps if s.get("type") == "message" and text(s.get("model")) not in (None, self.model)]
            categories = iter(self._declined)
            for _, group in groupby(tried, key=lambda step: step["model"]):
                attempt, category = list(group), next(categories, None)
                if category not in _FREE_REFUSALS or _tokens_of(*attempt).output_tokens:
                    yield from attempt
