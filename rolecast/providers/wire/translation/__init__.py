"""Carries a request into another provider's format, and its reply back, by way of the values in `conversation`.

Whatever a request holds is carried over, or noted as dropped if the agent's code cannot depend on it, or refused by
name. Nothing here is random or read from a clock. The libraries for this job fail those two rules: they drop parts in
silence, and make up ids, with which a resumed search would pay again for every tool loop.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from rolecast.providers.formats.fields import Json, mapping, parse, text
from rolecast.providers.formats.framing import Document, Frame, Framing, ServerSentEvents
from rolecast.providers.formats.reader import fault
from rolecast.providers.wire.dialects.anthropic import MESSAGES
from rolecast.providers.wire.dialects.dialect import Dialect
from rolecast.providers.wire.dialects.gemini import CONTENTS
from rolecast.providers.wire.dialects.openai import CHAT, RESPONSES
from rolecast.providers.wire.draft import Draft, Unsendable
from rolecast.providers.wire.translation import chat, gemini, memory, messages, responses
from rolecast.providers.wire.translation.conversation import Conversation, Reply, dump
from rolecast.providers.wire.translation.protocol import Listener, Speaker

_AS_AGENTS: dict[Dialect, tuple[Callable[[Draft], Conversation], type[Speaker]]] = {
    CHAT: (chat.read, chat.ChatSpeaker),
    RESPONSES: (responses.read, responses.ResponsesSpeaker),
    MESSAGES: (messages.read, messages.MessagesSpeaker),
}
_AS_CANDIDATES: dict[Dialect, tuple[Callable[[Conversation, Draft], None], type[Listener]]] = {
    CHAT: (chat.write, chat.ChatListener),
    RESPONSES: (responses.write, responses.ResponsesListener),
    MESSAGES: (messages.write, messages.MessagesListener),
    CONTENTS: (gemini.write, gemini.GeminiListener),
}
_EVENTS = "text/event-stream"
_LONGEST_QUOTE = 500


@dataclass(frozen=True, slots=True)
class Carried:
    """A request that has been translated: the body that the agent `asked` with, and what its reply will need."""

    asked: Json
    model: str
    conversation: Conversation
    listener: type[Listener]
    speaker: type[Speaker]


def carry(draft: Draft, source: Dialect, target: Dialect) -> Carried:
    """Replace the draft's body with its translation. Raises `Unsendable` for a part that cannot be carried over."""
    if source not in _AS_AGENTS:
        raise Unsendable(
            f"The candidate {draft.choice.label!r} is another provider's, and {source.name} cannot be translated: only "
            "OpenAI's Chat Completions and Responses and Anthropic's Messages can. Use candidates of the same provider."
        )
    read, speaker = _AS_AGENTS[source]
    write, listener = _AS_CANDIDATES[target]
    for name, value in (draft.choice.params or {}).items():
        if value is None:  # the way to be rid of a parameter that would be refused
            draft.set((name,), None)
    asked = draft.body
    conversation = read(draft)
    conversation.streamed = asked.get("stream") is True
    if any(turn.role != "user" and not all(isinstance(p, str) for p in turn.content) for turn in conversation.turns):
        raise draft.refusal("an image or a file in a message that is not the user's")
    draft.body = {}
    write(conversation, draft)
    return Carried(asked, draft.model, conversation, listener, speaker)


class Translator:
    """Turns the decompressed body of one response into the agent's format. Never raises on odd bytes.

    Text is passed on piece by piece. Tool calls follow at the end, each whole. An error keeps the provider's words.
    """

    def __init__(self, carried: Carried, sent: bytes, status: int, content_type: str) -> None:
        self._status = status
        self._succeeded = 200 <= status < 300
        self._streams = self._succeeded and carried.conversation.streamed
        self.content_type = _EVENTS if self._streams else "application/json"
        self._model = carried.model
        self._sent = hashlib.blake2b(sent, digest_size=12).hexdigest()
        self._reply = Reply(id=self._sent, model=carried.model)
        self._framing: Framing = ServerSentEvents() if _EVENTS in content_type.lower() else Document()
        self._listener = carried.listener(self._reply)
        self._speaker = carried.speaker(self._reply, carried.asked)
        self._last = b""
        self._said = 0
        self._started = False

    def feed(self, chunk: bytes) -> bytes:
        """Take bytes cut anywhere, and return what the agent can have so far."""
        self._take(self._framing.feed(chunk))
        return self._new_text() if self._streams else b""

    def close(self) -> bytes:
        """The body has ended. Return the rest, which is all of a reply that is not streamed."""
        self._take(self._framing.close())
        reply = self._reply
        if not self._succeeded or reply.error or not reply.stop:
            error = self._error()
            if self._streams:
                return self._new_text() + self._speaker.failure(*error)
            return dump(self._speaker.error(*error)).encode()
        for position, call in enumerate(reply.calls):
            call.id = memory.remember(call, self._model, [self._sent, position])
        if self._streams:
            return self._start() + self._new_text() + self._speaker.end()
        return dump(self._speaker.whole()).encode()

    def _take(self, frames: list[Frame]) -> None:
        reply = self._reply
        for frame in frames:
            self._last = frame.data or self._last
            if frame.data == b"[DONE]":  # some servers give no reason before it
                reply.stop = reply.stop or "end"
            value = parse(frame.data)
            for event in map(mapping, value if isinstance(value, list) else [value]):
                if event.get("error"):
                    reply.error = event["error"]
                elif self._succeeded:
                    self._listener.take(event)

    def _start(self) -> bytes:
        opening = b"" if self._started else self._speaker.start()
        self._started = True
        return opening

    def _new_text(self) -> bytes:
        pieces = self._reply.pieces[self._said :]
        self._said += len(pieces)
        return self._start() + b"".join(map(self._speaker.text, pieces)) if pieces else b""

    def _error(self) -> tuple[int, str, str | None]:
        """The status, the message and the provider's code."""
        error = self._reply.error
        details = mapping(error)
        quoted = self._last[:_LONGEST_QUOTE].decode(errors="replace")
        unread = f"The reply of {self._model} ended early or could not be read: {quoted}" if self._succeeded else quoted
        message = text(details.get("message")) or text(error) or unread
        code = text(details.get("code")) or text(details.get("status")) or text(details.get("type"))
        return (fault(error).status if self._succeeded else self._status), message, code
