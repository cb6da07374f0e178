"""Amazon Bedrock: Converse, and InvokeModel, whose body is in the format of the model's maker.

Requests are signed, so they are never edited.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote

from rolecast.core.calls import Usage
from rolecast.providers.formats import openai
from rolecast.providers.formats.anthropic import MessagesReader
from rolecast.providers.formats.endpoint import Asked, Recognised
from rolecast.providers.formats.fields import Json, count, mapping, mappings, parse, tier, tokens
from rolecast.providers.formats.reader import EventReader, fault

PATH = re.compile(r"/model/(?P<model>[^/]+|arn[:%].+)/(?P<api>converse(?:-stream)?|invoke(?:-with-response-stream)?)$")

_LIMITS = ("maxTokens", "max_tokens", "max_completion_tokens", "max_new_tokens", "max_gen_len", "maxTokenCount")
_HEADER = re.compile(r"x-amzn-bedrock-(input|output|cache-read-input|cache-write-input)-token-count")


def recognise(asked: Asked) -> Recognised | None:
    api, body, model = asked.found["api"], asked.body, unquote(asked.found["model"])
    for_bedrock = "bedrock" in asked.host or "/bedrock/aws4_request" in asked.request.headers.get("authorization", "")
    # Behind a gateway only the body tells a call from a tool's request to some other model server.
    by_id = "." in model or model.startswith("arn:")
    if not (for_bedrock or asked.has_list("messages") or (by_id and ("prompt" in body or "inputText" in body))):
        return None
    limits = body | mapping(body.get("inferenceConfig")) | mapping(body.get("textGenerationConfig"))
    return Recognised(
        "bedrock",
        model,
        asked.request.body,
        _ConverseReader if api.startswith("converse") else _InvokeReader,
        streamed=api.endswith("stream"),
        stateful=":prompt/" in model,
        output_limit=0 if "embed" in model else count(limits, *_LIMITS),
        service_tier=_tier(body, asked.request.headers),
    )


def _tier(fields: Json, headers: Mapping[str, str]) -> str | None:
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


class _ConverseReader(EventReader):
    def take(self, event: Json, name: str) -> None:
        if usage := _usage_of(mapping(event.get("usage"))):
            self.usage = replace(usage, service_tier=_tier(event, {}))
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


class _InvokeReader(MessagesReader):
    """Claude's own counts come first, since only they tell one-hour cache writes apart. Amazon's come next."""

    def __init__(self, content_type: str, headers: Mapping[str, str]) -> None:
        super().__init__(content_type, headers)
        self._claude = False
        self._tier = _tier({}, headers)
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
        if name == "chunk":
            event = _unwrapped(event)
        metrics = _usage_of(mapping(event.get("amazon-bedrock-invocationMetrics")))
        self._claude = self._claude or event.get("type") in ("message", "message_start")
        if event.get("type") == "error":
            self.fault = fault(event.get("error"))
        elif self._claude:
            super().take(event, name)
            self.usage = self.usage or metrics
        else:
            self.started = self.started or "messageStart" not in event
            self.usage = metrics or self._stated or _makers_usage(event) or self.usage
            self.note_reason(_makers_reason(event))
            self.may_end = self.started
        if self._tier and self.usage:
            self.usage = replace(self.usage, service_tier=self._tier)
        self.complete = self.complete or metrics is not None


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
