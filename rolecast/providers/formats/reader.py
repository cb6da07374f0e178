"""What the readers of all formats share: choosing the framing, spotting errors, and passing bytes on."""

from __future__ import annotations

import json
from collections.abc import Mapping

from rolecast.core.calls import Usage
from rolecast.providers.faults import status_of
from rolecast.providers.formats.fields import Json, count, mapping, mappings, parse, text
from rolecast.providers.formats.framing import AwsEvents, Document, Frame, Framing, Lines, ServerSentEvents
from rolecast.providers.formats.protocol import Fault

_LEADING = b" \t\r\n\xef\xbb\xbf"

_REASONS = {
    "stop": "end_turn stop_sequence completed complete eos eos_token finish",
    "length": "max_tokens max_output_tokens model_context_window_exceeded model_length incomplete",
    "tool_calls": "tool_use function_call requires_action",
    "content_filter": "refusal safety recitation blocklist prohibited_content spii image_safety model_armor escalation "
    "image_prohibited_content image_recitation guardrail_intervened content_filtered",
}
_FINISH_REASONS = {word: reason for reason, words in _REASONS.items() for word in words.split()}
# Finish reasons that say nothing of the model, with the status that each stands for.
_FAILURES = {
    "error": 500,
    "network_error": 500,  # Z.ai
    "insufficient_system_resource": 503,  # DeepSeek
    "pup_limited_disabled": 403,  # Google has restricted the account
}


def fault(error: object) -> Fault:
    """The fault for a provider's error object, or for its bare message."""
    details = error if isinstance(error, dict) else {"message": str(error)}
    status = count(details, "code", "status") or 0
    if not 400 <= status < 600:
        status = status_of(str(details.get(key)) for key in ("code", "type", "status"))
    return Fault(status, json.dumps({"error": details}).encode())


class EventReader:
    """A `Reader` that hands each JSON object of a reply to `take`. A reply that is not streamed is one object.

    A format sets `complete` on an event that is always the last, and `finished` on one that makes the reply whole
    but that more may follow. It keeps `may_end` true while a stream could stop with no part of its reply half sent.
    """

    def __init__(self, content_type: str, headers: Mapping[str, str], *, lines: bool = False) -> None:
        self.started = False
        self.complete = False
        self.finished = False
        self.fault: Fault | None = None
        self.usage: Usage | None = None
        self.model: str | None = None
        self.finish_reason: str | None = None
        self.response_id: str | None = None
        self.may_end = False
        self._lines = lines
        self._leading = b""
        self._held: list[bytes] = []
        self._framing: Framing | None = AwsEvents() if "amazon.eventstream" in content_type.lower() else None

    def take(self, event: Json, name: str) -> None:
        """Note what one object says. `name` is its event type, if the framing has one."""
        raise NotImplementedError

    def note_reason(self, word: object) -> None:
        """Note why a reply ended. Of several replies to one request, one that was cut short stands for all."""
        reason = (text(word) or "").lower()
        if reason in _FAILURES:
            self.fault = self.fault or fault({"code": _FAILURES[reason], "message": f"The reply ended with {word}."})
        elif reason and self.finish_reason != "length":
            self.finish_reason = _FINISH_REASONS.get(reason, reason)

    def show(self, frame: Frame, value: object) -> bytes:
        """What the agent gets of a frame whose payload is `value`."""
        return frame.raw

    def feed(self, chunk: bytes) -> bytes:
        ready = 0
        for frame in self._cut(chunk):
            self._held.append(self.show(frame, self._read(frame)))
            # Many agents stop reading at the finish reason. It waits for the end, or the usage after it is lost.
            if not self.finished or self.complete or self.fault:
                ready = len(self._held)
        shown, self._held = self._held[:ready], self._held[ready:]
        return b"".join(shown)

    def close(self) -> bytes:
        held, self._held = self._held, []
        for frame in self._rest():
            value = self._read(frame)
            held.append(self.show(frame, value))
            if value is None and frame.raw.strip():  # it stopped inside an event
                self.may_end = False
        self.complete = self.complete or self.finished or (self.may_end and self.fault is None)
        self.started = self.started or (self.complete and self.fault is None)
        return b"".join(held)

    def _cut(self, chunk: bytes) -> list[Frame]:
        # The first byte decides: servers mislabel streams, and answer a streamed request with a plain error.
        if self._framing is None:
            self._leading += chunk
            first = self._leading.lstrip(_LEADING)[:1]
            if not first:
                return []
            self._framing = ServerSentEvents() if first not in b"{[" else Lines() if self._lines else Document()
            chunk, self._leading = self._leading, b""
        return self._framing.feed(chunk)

    def _rest(self) -> list[Frame]:
        leading, self._leading = self._leading, b""
        return [Frame(leading, b"")] if self._framing is None else self._framing.close()

    def _read(self, frame: Frame) -> object:
        if frame.data == b"[DONE]":
            self.started = self.complete = True
            return None
        value = parse(frame.data) if frame.data else None
        for event in mappings(value if isinstance(value, list) else [value]):
            self.take(event, frame.name)
            if event.get("error") or "error" in (frame.name, event.get("type"), event.get("object")):
                self.fault = self.fault or fault(event.get("error") or event)
        if isinstance(self._framing, Document) and mapping(value):
            self.finished = True
        return value
