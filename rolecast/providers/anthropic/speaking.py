"""Writes a reply for an agent that speaks Anthropic's Messages API."""

from __future__ import annotations

from rolecast.core.calls import Usage
from rolecast.providers.anthropic.writing import tool_use
from rolecast.providers.conversation import ModelReply
from rolecast.providers.fields import Json, dump
from rolecast.providers.framing import typed_event

_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal", "tool_calls": "tool_use"}


class MessagesSpeaker:
    def __init__(self, reply: ModelReply, asked: Json) -> None:
        self._reply = reply
        self._in_text = False

    def whole(self) -> Json:
        reply = self._reply
        content = [{"type": "text", "text": reply.text}] * bool(reply.text) + list(map(tool_use, reply.calls))
        return self._head() | {"content": content, "stop_reason": self._stop_reason(), "usage": self._usage()}

    def error(self, status: int, message: str, code: str | None) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def start(self) -> bytes:
        # The counts come with the end, where every provider has given them.
        begun: Json = {"content": [], "stop_reason": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        return typed_event("message_start", message=self._head() | begun)

    def text(self, piece: str) -> bytes:
        opening = (
            b""
            if self._in_text
            else typed_event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        )
        self._in_text = True
        return opening + typed_event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})

    def end(self) -> bytes:
        events = [typed_event("content_block_stop", index=0)] * self._in_text
        for index, block in enumerate(map(tool_use, self._reply.calls), len(events)):
            delta = {"type": "input_json_delta", "partial_json": dump(block["input"])}
            events.append(typed_event("content_block_start", index=index, content_block=block | {"input": {}}))
            events.append(typed_event("content_block_delta", index=index, delta=delta))
            events.append(typed_event("content_block_stop", index=index))
        stop = {"stop_reason": self._stop_reason(), "stop_sequence": None}
        return (
            b"".join(events)
            + typed_event("message_delta", delta=stop, usage=self._usage())
            + typed_event("message_stop")
        )

    def failure(self, status: int, message: str, code: str | None) -> bytes:
        return typed_event("error", error=self.error(status, message, code)["error"])

    def _head(self) -> Json:
        reply = self._reply
        return {"id": reply.id, "type": "message", "role": "assistant", "model": reply.model, "stop_sequence": None}

    def _stop_reason(self) -> str:
        return _STOP_REASONS.get(self._reply.finish_reason or "", "end_turn")

    def _usage(self) -> Json:
        used = self._reply.usage or Usage()
        return {
            "input_tokens": used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
            "output_tokens": used.output_tokens,
            "cache_read_input_tokens": used.cache_read_tokens,
            "cache_creation_input_tokens": used.cache_write_tokens,
        }
