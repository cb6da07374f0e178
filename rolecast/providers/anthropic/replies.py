"""Reads a Messages reply, whole or streamed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from rolecast.core.calls import Usage
from rolecast.providers.anthropic.requests import THINKING_BLOCKS
from rolecast.providers.conversation import ToolCall
from rolecast.providers.fields import Json, count, mapping, mappings, text, tier, tokens
from rolecast.providers.reader import Reader

_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")  # if they come before any output


def region_in(source: Json) -> str | None:
    region = text(source.get("inference_geo"))
    return None if region in ("global", "not_available") else region


def _tokens_of(*parts: Json) -> Usage:
    fresh, output, read, written = (
        sum(tokens(part, name) for part in parts)
        for name in ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    )
    for_an_hour = sum(tokens(mapping(part.get("cache_creation")), "ephemeral_1h_input_tokens") for part in parts)
    thinking = sum(tokens(mapping(part.get("output_tokens_details")), "thinking_tokens") for part in parts)
    return Usage(fresh + read + written, output, read, written, for_an_hour, reasoning_tokens=thinking)


class MessagesReader(Reader):
    """`thinking` holds the reply's thinking blocks, as Claude wants them back."""

    def __init__(self, *response: Any) -> None:
        super().__init__(*response)
        self.thinking: list[Json] = []
        self._open: dict[int | None, ToolCall | Json] = {}  # the blocks that may grow, by index
        self._begun_with: dict[int | None, str] = {}  # the input in a call's first event, which deltas replace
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
            self._begin(block, count(event, "index"))
            if block.get("type") == "fallback":
                self.model = self._fallback = text(mapping(block.get("to")).get("model")) or self.model
                self._declined.append(mapping(block.get("trigger")).get("category"))
        ending = mapping(event.get("delta")) or message
        if kind == "content_block_delta":
            self._extend(ending, count(event, "index"))
        self.answered = self.answered or kind == "content_block_delta" or isinstance(message.get("content"), list)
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

    def _begin(self, block: Json, index: int | None) -> None:
        kind = block.get("type")
        if kind == "text":
            self.note_text(block.get("text"))
        elif kind in THINKING_BLOCKS:
            self.note_aside(block.get("thinking"))
            self.thinking.append(dict(block))
            self._open[index] = self.thinking[-1]
        elif kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
            note = self.note_call if kind == "tool_use" else self.note_hosted_call
            group = block.get("toolset_name") or block.get("server_name")
            call = note(block.get("id"), group or block.get("name"), block.get("input"))
            call.member = (group and text(block.get("name"))) or ""
            self._open[index], self._begun_with[index] = call, call.arguments
        if self.calls and self.thinking:
            self.calls[0].state = self.thinking

    def _extend(self, delta: Json, index: int | None) -> None:
        self.note_text(delta.get("text"))
        self.note_aside(delta.get("thinking"))
        begun = self._open.get(index)
        if isinstance(begun, ToolCall):
            if more := text(delta.get("partial_json")):
                begun.arguments = begun.arguments.removeprefix(self._begun_with.pop(index, "")) + more
        elif begun is not None:
            for name in ("thinking", "signature"):
                if more := text(delta.get(name)):
                    begun[name] = (text(begun.get(name)) or "") + more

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
        region = region_in(counts)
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
