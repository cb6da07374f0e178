"""Anthropic's Messages API, direct and on Vertex."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import unquote

from rolecast.core.calls import Usage
from rolecast.intercept.formats.endpoint import Asked, Recognised
from rolecast.intercept.formats.fields import Json, count, mapping, mappings, text, tier, tokens
from rolecast.intercept.formats.reader import EventReader

PATH = re.compile(r"/v1/messages$|/publishers/anthropic/models/(?P<model>[^/]+)(?::|%3A)(?:rawP|streamRawP)redict$")


def recognise(asked: Asked) -> Recognised | None:
    in_path = asked.found["model"]
    model = unquote(in_path) if in_path else asked.model
    if not model or model == "count-tokens" or not asked.has_list("messages"):
        return None
    provider = "vertex" if in_path else asked.provider("anthropic")
    return Recognised(
        provider,
        model,
        asked.request.body,
        MessagesReader,
        streamed=asked.body.get("stream") is True,
        stateful=bool(asked.body.get("container") or asked.body.get("mcp_servers")),
        alias=provider == "azure",
        max_output_tokens=count(asked.body, "max_tokens"),
    )


def usage_of(counts: Json) -> Usage | None:
    if count(counts, "input_tokens") is None:
        return None
    # Compacting the context is billed too, but left out of the top-level counts.
    parts = [counts, *(step for step in mappings(counts.get("iterations")) if step.get("type") == "compaction")]
    fresh, output, read, written = (
        sum(tokens(part, name) for part in parts)
        for name in ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    )
    for_an_hour = sum(tokens(mapping(part.get("cache_creation")), "ephemeral_1h_input_tokens") for part in parts)
    return Usage(
        input_tokens=fresh + read + written,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
        web_searches=tokens(mapping(counts.get("server_tool_use")), "web_search_requests"),
        service_tier=tier(counts.get("speed")),
    )


class MessagesReader(EventReader):
    def __init__(self, content_type: str, headers: Mapping[str, str]) -> None:
        super().__init__(content_type, headers)
        self._counts: Json = {}

    def take(self, event: Json, name: str) -> None:
        message = mapping(event.get("message")) or event
        self.model = text(message.get("model")) or self.model
        if counts := mapping(message.get("usage")):
            # Counts are running totals, and a later event may leave out or null those that have not changed.
            self._counts |= {key: value for key, value in counts.items() if value or key not in self._counts}
            self.usage = usage_of(self._counts)
        kind = event.get("type") or name
        if kind in ("content_block_delta", "content_block_stop", "message_delta"):
            self.started = True
        elif kind == "message_stop":
            self.started = self.complete = True
