"""Reads Bedrock's replies, whole or in its binary stream."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rolecast.core.calls import Usage
from rolecast.providers.anthropic.replies import MessagesReader
from rolecast.providers.conversation import ToolCall
from rolecast.providers.fields import Json, count, mapping, mappings, parse, text, text_of, tier, tokens
from rolecast.providers.openai import replies as openai
from rolecast.providers.reader import Reader, fault

_HEADER = re.compile(r"x-amzn-bedrock-(input|output|cache-read-input|cache-write-input)-token-count")


def tier_in(fields: Json, headers: Mapping[str, str]) -> str | None:
    """Converse has it in the body and InvokeModel in a header, both ways."""
    named = (
        mapping(fields.get("serviceTier")).get("type"),
        mapping(fields.get("performanceConfig")).get("latency"),
        headers.get("x-amzn-bedrock-service-tier"),
        headers.get("x-amzn-bedrock-performanceconfig-latency"),
    )
    return next(filter(None, map(tier, named)), None)


def _usage_of(counts: Json) -> Usage | None:
    """Reads Amazon's own counts, under the names of Converse, of Nova or of a stream's invocation metrics."""
    fresh = count(counts, "inputTokens", "inputTokenCount")
    if fresh is None:
        return None
    read = tokens(counts, "cacheReadInputTokens", "cacheReadInputTokenCount")
    written = tokens(counts, "cacheWriteInputTokens", "cacheWriteInputTokenCount")
    for_an_hour = sum(tokens(d, "inputTokens") for d in mappings(counts.get("cacheDetails")) if d.get("ttl") == "1h")
    return Usage(fresh + read + written, tokens(counts, "outputTokens", "outputTokenCount"), read, written, for_an_hour)


def _is_error(name: str) -> bool:
    return name.endswith(("Exception", "Error", "Failure"))


class _ConverseContent:
    """Reads the text and the tool calls in Converse's events, which Amazon's own models use for InvokeModel too."""

    def __init__(self) -> None:
        self._open: dict[int | None, ToolCall] = {}  # the calls that may grow, by the index of their blocks

    def take(self, event: Json, reader: Reader) -> None:
        index, delta = count(event, "contentBlockIndex"), mapping(event.get("delta"))
        message = mapping(mapping(event.get("output")).get("message"))
        reader.answered = reader.answered or bool(message or delta or event.get("start") or event.get("stopReason"))
        for block in mappings(message.get("content") or [event.get("start")]):
            reader.note_text(block.get("text") or text_of(mapping(block.get("citationsContent")).get("content"), ""))
            reader.note_aside(mapping(mapping(block.get("reasoningContent")).get("reasoningText")).get("text"))
            if use := mapping(block.get("toolUse")):
                note = reader.note_hosted_call if use.get("type") == "server_tool_use" else reader.note_call
                self._open[index] = note(use.get("toolUseId"), use.get("name"), use.get("input"))
        reader.note_text(delta.get("text"))
        reader.note_aside(mapping(delta.get("reasoningContent")).get("text"))
        if call := self._open.get(index):
            call.arguments += text(mapping(delta.get("toolUse")).get("input")) or ""


class ConverseReader(Reader):
    def __init__(self, *response: Any) -> None:
        super().__init__(*response)
        self._content = _ConverseContent()

    def take(self, event: Json, name: str) -> None:
        self._content.take(event, self)
        if usage := _usage_of(mapping(event.get("usage"))):
            self.usage = replace(usage, service_tier=tier_in(event, {}))
        self.note_reason(event.get("stopReason"))
        self.may_end = name == "contentBlockStop" or (self.started and name == "metadata")
        if _is_error(name):
            self.fault = fault(event | {"type": name[0].upper() + name[1:]})
        elif name in ("contentBlockDelta", "contentBlockStop"):
            self.started = True
        elif name == "messageStop":
            self.started = self.finished = True
        elif name == "metadata":
            self.complete = self.finished


class InvokeReader(MessagesReader):
    """Claude's own counts come first, since only they tell one-hour cache writes apart. Amazon's come next."""

    def __init__(self, content_type: str = "", headers: Mapping[str, str] | None = None) -> None:
        super().__init__(content_type)
        headers = headers or {}
        self._content = _ConverseContent()
        self._chat = openai.ChatReader()  # for the makers whose replies are like OpenAI's
        self._chat.pieces, self._chat.calls, self._chat.asides = self.pieces, self.calls, self.asides
        self._claude = False
        self._tier = tier_in({}, headers)
        stated = {
            m[1]: int(v) for k, v in headers.items() if (m := _HEADER.fullmatch(k)) and re.fullmatch("[0-9]{1,15}", v)
        }
        self.usage = self._stated = _usage_of(
            {f"{kind[0]}{kind.title().replace('-', '')[1:]}Tokens": number for kind, number in stated.items()}
        )

    def take(self, event: Json, name: str) -> None:
        if _is_error(name):
            self.fault = fault(event | {"type": name[0].upper() + name[1:]})
            return
        if name == "chunk" or event.keys() == {"bytes"}:
            event = _unwrapped(event)
        metrics = _usage_of(mapping(event.get("amazon-bedrock-invocationMetrics")))
        self._claude = self._claude or event.get("type") in ("message", "message_start")
        if event.get("type") == "error":
            self.fault = fault(event.get("error"))
        elif self._claude:
            super().take(event, name)
            self.usage = self.usage or metrics
        else:
            self._take_makers_content(event)
            self.started = self.started or "messageStart" not in event
            self.usage = metrics or self._stated or _makers_usage(event) or self.usage
            self.note_reason(_makers_reason(event))
            self.may_end = self.started
        if self._tier and self.usage:
            self.usage = replace(self.usage, service_tier=self._tier)
        self.complete = self.complete or metrics is not None

    def _take_makers_content(self, event: Json) -> None:
        self._content.take(mapping(event.get("contentBlockDelta") or event.get("contentBlockStart")) or event, self)
        self._chat.take(event, "")
        listed = mappings(event.get("outputs") or event.get("results") or event.get("generations"))
        for place in (event, *listed[:1]):
            self.note_text(place.get("generation") or place.get("outputText") or place.get("text"))
        self.answered = self.answered or self._chat.answered or bool(self.pieces)


def _unwrapped(chunk: Json) -> Json:
    try:
        return mapping(parse(base64.b64decode(chunk.get("bytes", ""))))
    except (TypeError, ValueError):
        return {}


def _makers_reason(event: Json) -> object:
    replies = (
        reply for name in ("choices", "outputs", "results", "generations") for reply in mappings(event.get(name))
    )
    places = (event, mapping(event.get("messageStop")), *replies)
    names = ("stop_reason", "stopReason", "finish_reason", "completionReason")
    return next((place[name] for place in places for name in names if place.get(name)), None)


def _makers_usage(event: Json) -> Usage | None:
    if (prompt := count(event, "prompt_token_count")) is not None:  # Llama
        return Usage(prompt, tokens(event, "generation_token_count"))
    if (prompt := count(event, "inputTextTokenCount")) is not None:  # Titan
        return Usage(prompt, sum(tokens(result, "tokenCount") for result in mappings(event.get("results"))))
    counts = mapping(event.get("usage") or mapping(event.get("metadata")).get("usage"))
    return _usage_of(counts) or openai.usage_of(event)
