"""What the readers of all formats' replies share: choosing the framing, spotting errors, and passing bytes on."""

from __future__ import annotations

import json
from collections.abc import Mapping
from types import MappingProxyType

from rolecast.core.calls import Usage
from rolecast.providers.conversation import Fault, ModelReply, ToolCall, as_arguments
from rolecast.providers.faults import status_of
from rolecast.providers.fields import Json, count, mappings, parse, text
from rolecast.providers.framing import AwsEvents, BodyFrame, Framing, Lines, ServerSentEvents

_LEADING = b" \t\r\n\xef\xbb\xbf"
_EMPTY: Mapping[str, str] = MappingProxyType({})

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


class Reader:
    """Follows the decompressed body of one response, streamed or not. It does no I/O and never raises on odd bytes.

    Its attributes are always up to date with the bytes fed so far, and most are those of `ModelReply`. The others:

    - `started`: content has come, so the request can no longer be retried without the agent noticing.
    - `complete`: the reply has ended as its format says that it should.
    - `answered`: the body holds a model's message, and not embeddings or only an error.
    - `refused`: the model's text is a refusal, in a format that marks one.
    - `pieces` and `asides`: the texts, in the pieces in which they came.
    - `response_id`: what a later request may name as the response that it continues.

    `names` maps the names under which tools were sent to the agent's own, which are the ones in `calls`.

    A format implements `take`. It sets `complete` on an event that is always the last, and `finished` on one that
    makes the reply whole but that more may follow. It keeps `may_end` true while a stream could stop with no part of
    its reply half sent.
    """

    lines = False  # whether a body that begins with a brace is a stream of lines, and not one document

    def __init__(self, content_type: str = "", headers: Mapping[str, str] = _EMPTY) -> None:
        self.started = self.complete = self.finished = self.may_end = self.answered = self.refused = False
        self.fault: Fault | None = None
        self.usage: Usage | None = None
        self.model: str | None = None
        self.finish_reason: str | None = None
        self.response_id: str | None = None
        self.created = 0
        self.pieces: list[str] = []
        self.asides: dict[object, list[str]] = {}
        self.calls: list[ToolCall] = []
        self.hosted_calls: list[ToolCall] = []
        self.names = _EMPTY
        self._is_document = False
        self._unframed: list[bytes] = []
        self._held: list[bytes] = []
        self._framing: Framing | None = AwsEvents() if "amazon.eventstream" in content_type.lower() else None

    @property
    def reply(self) -> ModelReply:
        """The reply so far."""
        return ModelReply(
            "".join(self.pieces),
            self.calls,
            self.finish_reason,
            self.usage,
            self.model,
            self.response_id,
            self.complete,
            self.fault,
            self.hosted_calls,
            self.created,
            ["".join(pieces) for pieces in self.asides.values()],
        )

    def feed(self, chunk: bytes) -> bytes:
        """Take bytes cut anywhere. Return whole events for the agent, less a usage chunk that it did not ask for."""
        ready = 0
        for frame in self._cut(chunk):
            self._held.append(self.show(frame, self._read(frame)))
            # Many agents stop reading at the finish reason. It waits for the end, or the usage after it is lost.
            if not self.finished or self.complete or self.fault:
                ready = len(self._held)
        shown, self._held = self._held[:ready], self._held[ready:]
        return b"".join(shown)

    def close(self) -> bytes:
        """The body has ended with no error of the connection. Return any bytes still held.

        A stream that stops where a reply can stop is now `complete`, though it gave no finish reason.
        """
        held, self._held = self._held, []
        if self._framing is None:
            body, self._unframed = b"".join(self._unframed), []
            held.append(body)
            if self._is_document:
                self.take_whole(parse(body))
        else:
            for frame in self._framing.close():
                value = self._read(frame)
                held.append(self.show(frame, value))
                if value is None and frame.raw.strip():  # it stopped inside an event
                    self.may_end = False
        self.complete = self.complete or self.finished or (self.may_end and self.fault is None)
        self.started = self.started or (self.complete and self.fault is None)
        return b"".join(held)

    def take_whole(self, value: object) -> None:
        """Take a whole body that is already parsed: one reply, or a list of events."""
        self.take_parsed(value)
        if value and isinstance(value, dict):
            self.finished = True

    def take_parsed(self, value: object, name: str = "") -> None:
        """Take the parsed payload of one frame, whose event type is `name`."""
        for event in mappings(value) if isinstance(value, list) else (value,) if isinstance(value, dict) else ():
            self.take(event, name)
            if event.get("error") or "error" in (name, event.get("type"), event.get("object")):
                self.fault = self.fault or fault(event.get("error") or event)

    def take(self, event: Json, name: str) -> None:
        """Note what one object says. A reply that is not streamed is one object."""
        raise NotImplementedError

    def show(self, frame: BodyFrame, value: object) -> bytes:
        """What the agent gets of a frame whose payload is `value`."""
        return frame.raw

    def note_text(self, piece: object) -> None:
        if piece and isinstance(piece, str):
            self.pieces.append(piece)

    def note_aside(self, piece: object, of: object = "thinking") -> None:
        """Note text that is not the answer. `of` keeps apart texts whose pieces may come interleaved."""
        if piece and isinstance(piece, str):
            self.asides.setdefault(of, []).append(piece)

    def note_call(self, call_id: object, name: object, arguments: object = "") -> ToolCall:
        """Add a call for the agent to run, and return it so that more of its arguments can be added."""
        sent = text(name) or ""
        call = ToolCall(text(call_id) or "", self.names.get(sent, sent), as_arguments(arguments))
        self.calls.append(call)
        return call

    def note_hosted_call(self, call_id: object, name: object, arguments: object = "") -> ToolCall:
        """As `note_call`, for a call that the provider runs."""
        call = ToolCall(text(call_id) or "", text(name) or "", as_arguments(arguments))
        self.hosted_calls.append(call)
        return call

    def note_reason(self, word: object) -> None:
        """Note why a reply ended. Of several replies to one request, one that was cut short stands for all."""
        reason = (text(word) or "").lower()
        if reason in _FAILURES:
            self.fault = self.fault or fault({"code": _FAILURES[reason], "message": f"The reply ended with {word}."})
        elif reason and self.finish_reason != "length":
            self.finish_reason = _FINISH_REASONS.get(reason, reason)

    def _cut(self, chunk: bytes) -> list[BodyFrame]:
        if self._framing is None:
            self._unframed.append(chunk)
            # The first byte decides: servers mislabel streams, and answer a streamed request with a plain error.
            if self._is_document or not (first := chunk.lstrip(_LEADING)[:1]):
                return []
            if first in b"{[" and not self.lines:
                self._is_document = True
                return []
            self._framing = Lines() if first in b"{[" else ServerSentEvents()
            chunk, self._unframed = b"".join(self._unframed), []
        return self._framing.feed(chunk)

    def _read(self, frame: BodyFrame) -> object:
        if frame.data == b"[DONE]":
            self.started = self.finished = self.complete = True
            return None
        value = parse(frame.data) if frame.data else None
        self.take_parsed(value, frame.name)
        return value
