"""Carries a request into another provider's format, and its reply back, by way of the values in `conversation`.

Whatever a request holds is carried over, or noted as dropped if the agent's code cannot depend on it, or refused by
name. Nothing here is random or read from a clock. The libraries for this job fail those two rules: they drop parts in
silence, and make up ids, with which a resumed search would pay again for every tool loop.
"""

from __future__ import annotations

from dataclasses import replace

from rolecast.providers import memory
from rolecast.providers.conversation import Conversation, ModelReply
from rolecast.providers.draft import Draft, Unsendable
from rolecast.providers.fields import Json, dump, mapping, parse, text
from rolecast.providers.profiles import profile_of
from rolecast.providers.reader import Reader
from rolecast.providers.repairs import Repairs, TextRepair
from rolecast.providers.request import WireFormat
from rolecast.providers.speaker import Speaker
from rolecast.providers.writing import ask_to_continue

_LONGEST_QUOTE = 500
# Providers' own reasons for a reply that is no whole answer. Of the agent's words, `length` is the one that says so.
_UNFINISHED = (
    *("length", "continuation", "pause_turn", "server_timeout", "other", "language", "no_image", "image_other"),
    "finish_reason_unspecified",
)
# The same, for a reply whose tool calls must not be run either.
_BROKEN = (
    *("malformed_function_call", "malformed_response", "unexpected_tool_call", "too_many_tool_calls"),
    *("missing_thought_signature", "schema_enforcement_failed"),
)


def read_for(draft: Draft, source: WireFormat) -> Conversation:
    """The conversation in the draft, whose body is in the agent's format. Raises `Unsendable` if that is no use."""
    if source.speaker is None:
        raise Unsendable(
            f"The candidate {draft.choice.label!r} is another provider's, and {source.title} cannot be translated: "
            "only OpenAI's Chat Completions and Responses and Anthropic's Messages can. Use candidates of the same "
            "provider."
        )
    for name, value in (draft.choice.params or {}).items():
        if value is None:  # the user's way to remove a parameter that would be refused
            draft.set((name,), None)
    conversation = source.read(draft.body)
    conversation.streamed = draft.body.get("stream") is True
    if source.maker == "anthropic":  # only there is a last message from the assistant sure to be a prefill
        ask_to_continue(conversation.turns, draft)
    return conversation


def write(conversation: Conversation, draft: Draft, target: WireFormat) -> None:
    """Make the draft's body from `conversation`. Raises `Unsendable` for a part that cannot be carried over."""
    if target.write is None:
        raise Unsendable(f"rolecast cannot write a request in the format of {target.title}.")
    if conversation.foreign:
        raise draft.refusal(conversation.foreign[0])
    for tool in conversation.tools:
        if tool.kind != "function":
            raise draft.refusal(f"a tool of the type {tool.kind}")
    if any(turn.role != "user" and not all(isinstance(p, str) for p in turn.content) for turn in conversation.turns):
        raise draft.refusal("an image or a file in a message that is not the user's")
    for hint in conversation.hints:
        draft.note_dropped(hint)
    draft.body = {}
    draft.translated = True
    # An agent that was written for Claude caches only what it marks.
    was_marked = "cache_control" in conversation.hints or "cachePoint" in conversation.hints
    draft.may_mark = was_marked or not profile_of(conversation.model or "").least_cached
    draft.repairs.bare_json = conversation.output is not None
    target.write(conversation, draft)


class Translator:
    """Turns the decompressed body of one response into the agent's format. Never raises on odd bytes.

    Text is passed on piece by piece. Tool calls follow at the end, each whole. An error keeps the provider's words.
    `asked` is the agent's body, `sent` a digest of the candidate's request, and `reader` a new reader for the response.
    """

    def __init__(
        self, speaker: type[Speaker], asked: Json, repairs: Repairs, model: str, sent: str, reader: Reader, status: int
    ) -> None:
        self._status = status
        self._succeeded = 200 <= status < 300
        self._streams = self._succeeded and asked.get("stream") is True
        self.content_type = "text/event-stream" if self._streams else "application/json"
        self._model = model
        self._sent = sent
        self._reader = reader
        self._repairs = repairs
        self._text = TextRepair(repairs)
        self._reply = ModelReply(id=sent, model=model)
        self._speaker = speaker(self._reply, asked)
        self._quote = b""
        self._taken = 0
        self._said: list[str] = []
        self._started = False

    def feed(self, chunk: bytes) -> bytes:
        """Take bytes cut anywhere, and return what the agent can have so far."""
        self._quote += chunk[: _LONGEST_QUOTE - len(self._quote)]
        self._reader.feed(chunk)
        return self._new_text() if self._streams else b""

    def close(self) -> bytes:
        """The body has ended. Return the rest, which is all of a reply that is not streamed."""
        reader, reply = self._reader, self._reply
        reader.close()
        rest = self._new_text(last=True)
        if not self._succeeded or reader.fault or not (reader.finish_reason or (reader.finished and reader.answered)):
            if self._streams:
                return rest + self._speaker.failure(*self._error())
            return dump(self._speaker.error(*self._error())).encode()
        if self._repairs.on_end:
            self._repairs.on_end(reader)
        reply.text, reply.usage = "".join(self._said), reader.usage
        if reader.finish_reason not in _BROKEN:
            reply.calls = [
                replace(call, id=memory.remember(call, self._model, [self._sent, position]))
                for position, call in enumerate(reader.calls)
            ]
        if reader.refused or reader.finish_reason == "content_filter":
            reply.finish_reason = "content_filter"
        elif reader.finish_reason in (*_UNFINISHED, *_BROKEN):
            reply.finish_reason = "length"
        else:
            reply.finish_reason = "tool_calls" if reply.calls else "stop"
        return rest + self._start() + self._speaker.end() if self._streams else dump(self._speaker.whole()).encode()

    def _start(self) -> bytes:
        opening = b"" if self._started else self._speaker.start()
        self._started = True
        return opening

    def _new_text(self, *, last: bool = False) -> bytes:
        reader, reply = self._reader, self._reply
        reply.id, reply.model, reply.created = (
            reader.response_id or reply.id,
            reader.model or reply.model,
            reader.created,
        )
        pieces = [self._text.feed(piece) for piece in reader.pieces[self._taken :]]
        self._taken += len(pieces)
        pieces = list(filter(None, [*pieces, self._text.feed("", last=True)] if last else pieces))
        self._said += pieces
        return self._start() + b"".join(map(self._speaker.text, pieces)) if pieces and self._streams else b""

    def _error(self) -> tuple[int, str, str | None]:
        """The status, the message and the provider's code."""
        fault = self._reader.fault
        details = mapping(mapping(parse(fault.body)).get("error")) if fault else {}
        quoted = self._quote.decode(errors="replace")
        unread = f"The reply of {self._model} ended early or could not be read: {quoted}" if self._succeeded else quoted
        codes = (mapping(details.get("details")).get("error_code"), *map(details.get, ("code", "status", "type")))
        status = self._status if not self._succeeded else fault.status if fault else 500
        return status, text(details.get("message")) or unread, next(filter(None, map(text, codes)), None)
