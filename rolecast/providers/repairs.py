"""Makes a candidate's reply look to the agent as today's model's would, where the request could not see to that."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from rolecast.providers.fields import Json, dump, parse, text
from rolecast.providers.framing import BodyFrame, Document, Framing, ServerSentEvents, server_sent
from rolecast.providers.reader import Reader

_OPENING_FENCE = re.compile(r"```(?:json)?\s*(?=[{\[])", re.IGNORECASE)
_CLOSING_FENCE = re.compile(r"\n\s*```")  # a JSON string cannot hold a line break, so this is never inside one


@dataclass(slots=True)
class Repairs:
    """What a reply needs before the agent sees it.

    - `tool_names` maps the names under which tools were sent to the agent's own.
    - `bare_json`: the agent will parse the text as JSON, so a Markdown fence must go.
    - `prefill` is the start of the reply that the agent wrote, and that the model may repeat.
    - `nonstandard`: the host may send content as a list, or reasoning that it wants back.
    - `on_end` is shown the reader of the finished reply.
    """

    tool_names: dict[str, str] = field(default_factory=dict)
    bare_json: bool = False
    prefill: str = ""
    nonstandard: bool = False
    on_end: Callable[[Reader], None] | None = None

    def __bool__(self) -> bool:
        return bool(self.tool_names or self.bare_json or self.prefill or self.nonstandard or self.on_end)


class TextRepair:
    """Takes a fence from around JSON, and a repeated prefill from the start, in text that comes piece by piece."""

    def __init__(self, repairs: Repairs) -> None:
        prefill = repairs.prefill.strip()
        # A model that says the prefill again may space it otherwise, or begin only at the JSON inside its fence.
        fence = _OPENING_FENCE.search(prefill)
        self._repeats = [_unspaced(part) for part in (prefill, prefill[fence.end() :] if fence else "") if part]
        self._state = "before" if repairs.bare_json or prefill.startswith(("{", "[")) else "plain"
        self._unfenced = ""  # text that may yet turn out to be a part of the fence
        self._start = ""  # text that may yet turn out to repeat the prefill

    def feed(self, piece: str, *, last: bool = False) -> str:
        """What can be shown so far. After the `last` piece, nothing is held back."""
        return self._without_prefill(self._without_fence(piece, last), last)

    def _without_fence(self, piece: str, last: bool) -> str:
        said, self._unfenced = self._unfenced + piece, ""
        if self._state == "before":
            if said.lstrip().startswith(("{", "[", '"')):
                self._state = "plain"
            elif opening := _OPENING_FENCE.search(said):
                self._state, said = "inside", said[opening.end() :]
            elif not last:
                self._unfenced, said = said, ""
        if self._state == "inside":
            if closing := _CLOSING_FENCE.search(said):
                self._state = "after"
                return said[: closing.start()].rstrip()
            shown = said.rstrip("` \t\r\n")
            self._unfenced = said[len(shown) :]
            return shown
        return "" if self._state == "after" else said

    def _without_prefill(self, piece: str, last: bool) -> str:
        if not self._repeats:
            return piece
        self._start += piece
        begun = _unspaced(self._start)
        repeated = next(filter(begun.startswith, self._repeats), "")
        if not (last or repeated) and any(repeat.startswith(begun) for repeat in self._repeats):
            return ""
        self._repeats = []
        ends = [0, *(found.end() for found in islice(re.finditer(r"\S", self._start), len(repeated)))]
        return self._start[ends[-1] :]


def _unspaced(words: str) -> str:
    return re.sub(r"\s+", "", words)


class Repairer:
    """Repairs the decompressed body of one response that is already in the agent's format.

    Events that need no repair, and errors, are passed on byte for byte. A format overrides `repair`.
    `sent` is a digest of the request, and `reader` a new reader for the response.
    """

    def __init__(self, repairs: Repairs, model: str, sent: str, reader: Reader, status: int, content_type: str) -> None:
        self.content_type = content_type
        self.repairs = repairs
        self.model = model
        self.sent = sent
        self._succeeded = 200 <= status < 300
        self._reader = reader if repairs.on_end and self._succeeded else None
        self._is_binary = "amazon.eventstream" in content_type.lower()
        self._framing: Framing | None = None
        self._leading = b""

    def repair(self, event: Json) -> list[Json] | None:
        """The events to send in place of `event`, or `None` to leave it as it is. It may edit `event`."""
        return None

    def rest(self) -> list[Json]:
        """The events that hold any text still held back, if a stream ends without saying why."""
        return []

    def feed(self, chunk: bytes) -> bytes:
        """Take bytes cut anywhere, and return what the agent can have so far."""
        if self._reader is not None:
            self._reader.feed(chunk)
            self._end_if_complete()  # before the agent has the last event, as it may then ask again at once
        if self._is_binary or not self._succeeded:
            return chunk
        if self._framing is None:  # the first byte decides, since servers mislabel streams
            chunk = self._leading = self._leading + chunk
            if not chunk.strip():
                return b""
            self._framing = Document() if chunk.lstrip().startswith(b"{") else ServerSentEvents()
        return b"".join(map(self._repaired, self._framing.feed(chunk)))

    def close(self) -> bytes:
        """The body has ended. Return the rest, which is all of a reply that is not streamed."""
        if self._reader is not None:
            self._reader.close()
            self._end_if_complete()
        if self._framing is None:
            return self._leading
        return b"".join(map(self._repaired, self._framing.close())) + b"".join(map(server_sent, self.rest()))

    def _end_if_complete(self) -> None:
        if self._reader is not None and self._reader.complete and self.repairs.on_end:
            self.repairs.on_end(self._reader)
            self._reader = None

    def _repaired(self, frame: BodyFrame) -> bytes:
        raw = frame.raw
        if frame.data == b"[DONE]":
            return b"".join(map(server_sent, self.rest())) + raw
        if isinstance(event := parse(frame.data), dict) and (events := self.repair(event)) is not None:
            if isinstance(self._framing, Document):
                raw = dump(events[-1]).encode()
            else:
                raw = b"".join(server_sent(one, text(one.get("type")) if frame.name else None) for one in events)
        for sent, own in self.repairs.tool_names.items():  # a name that was sent ends in a hash, so it is unique
            raw = raw.replace(sent.encode(), dump(own)[1:-1].encode())
        return raw
