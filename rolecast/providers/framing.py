"""Cuts a body, which arrives in arbitrary pieces, into frames, and writes frames. Knows nothing of what they say."""

from __future__ import annotations

import json
import re
import struct
import zlib
from contextlib import suppress
from typing import NamedTuple, Protocol

from rolecast.providers.fields import Json, dump

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n))(?:\r\n|\n|\r(?=[^\n]))")
_LINE_END = re.compile(rb"\n")
_AWS_TYPE = re.compile(r":(?:event|exception)-type\x07\x00(.)", re.DOTALL)  # a header of type string, and its length
_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and a checksum of those two
_FIXED_WIDTH = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by header type; types 6 and 7 state their length


class BodyFrame(NamedTuple):
    """`raw` is the frame as it came, `data` its payload, and `name` its event type if the framing has one."""

    raw: bytes
    data: bytes
    name: str = ""


class Framing(Protocol):
    def feed(self, chunk: bytes) -> list[BodyFrame]:
        """The frames that `chunk` completes."""

    def close(self) -> list[BodyFrame]:
        """What is left at the end of the body."""


class Document:
    """A body that is one document."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> list[BodyFrame]:
        self._chunks.append(chunk)
        return []

    def close(self) -> list[BodyFrame]:
        body, self._chunks = b"".join(self._chunks), []
        return [BodyFrame(body, body)] if body else []


class Lines:
    """Newline-delimited JSON."""

    _end = _LINE_END

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, chunk: bytes) -> list[BodyFrame]:
        resume = max(0, len(self._held) - 4)  # so that a long frame in small pieces is scanned once
        self._held += chunk
        frames, start = [], 0
        for end in [found.end() for found in self._end.finditer(self._held, resume)]:
            frames.append(self._frame(bytes(self._held[start:end])))
            start = end
        del self._held[:start]
        return frames

    def close(self) -> list[BodyFrame]:
        rest, self._held = bytes(self._held), bytearray()
        return [self._frame(rest)] if rest else []

    def _frame(self, raw: bytes) -> BodyFrame:
        return BodyFrame(raw, raw)


class ServerSentEvents(Lines):
    _end = _BLANK_LINE

    def _frame(self, raw: bytes) -> BodyFrame:
        data, name = [], b""
        for line in raw.removeprefix(b"\xef\xbb\xbf").splitlines():
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif line.startswith(b"event:"):
                name = line[6:]
            elif line.startswith((b"{", b" ", b"}")):  # Gemini ends a failed stream with a bare JSON error
                data.append(line)
        return BodyFrame(raw, b"\n".join(data).strip(), name.strip().decode("latin-1"))


class AwsEvents:
    """Amazon's binary event stream. Nothing after a damaged frame is read."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, chunk: bytes) -> list[BodyFrame]:
        self._held += chunk
        frames = []
        while len(self._held) >= _PRELUDE.size:
            length, header_length, checksum = _PRELUDE.unpack_from(self._held)
            if checksum != zlib.crc32(self._held[:8]) or not 16 + header_length <= length <= len(self._held):
                break
            raw = bytes(self._held[:length])
            if zlib.crc32(raw[:-4]) != int.from_bytes(raw[-4:]):
                break
            del self._held[:length]
            payload_at = _PRELUDE.size + header_length
            headers = _aws_headers(raw[_PRELUDE.size : payload_at])
            name = headers.get(b":exception-type") or headers.get(b":error-code") or headers.get(b":event-type", b"")
            frames.append(BodyFrame(raw, raw[payload_at:-4] or b"{}", name.decode("latin-1")))
        return frames

    def close(self) -> list[BodyFrame]:
        rest, self._held = bytes(self._held), bytearray()
        return [BodyFrame(rest, b"")] if rest else []


def frames_in(body: bytes | str) -> list[BodyFrame]:
    """The frames of a whole stream, in whichever framing it has."""
    if isinstance(body, str):
        if "-type\x07" in body:
            return _aws_frames_in_text(body)
        body = body.encode(errors="replace")
    framing = AwsEvents() if b"-type\x07" in body else Lines() if body.lstrip()[:1] == b"{" else ServerSentEvents()
    return framing.feed(body) + framing.close()


def server_sent(data: Json, name: str | None = None) -> bytes:
    """A server-sent event."""
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {dump(data)}\n\n".encode()


def typed_event(name: str, /, **fields: object) -> bytes:
    """A server-sent event whose name is also the `type` in its data."""
    return server_sent({"type": name, **fields}, name)


def _aws_frames_in_text(body: str) -> list[BodyFrame]:
    """A trace keeps a binary stream as text. That loses its lengths and checksums, but not its headers or its JSON."""
    frames, decoder = [], json.JSONDecoder()
    for header in _AWS_TYPE.finditer(body):
        name_end = header.end() + ord(header[1])
        with suppress(ValueError, RecursionError):
            start = body.index("{", name_end)
            payload = body[start : decoder.raw_decode(body, start)[1]].encode(errors="replace")
            frames.append(BodyFrame(payload, payload, body[header.end() : name_end]))
    return frames


def _aws_headers(block: bytes) -> dict[bytes, bytes]:
    headers, at = {}, 0
    while at < len(block) and (type_at := at + 1 + block[at]) < len(block):
        name, at = block[at + 1 : type_at], type_at + 1
        width = _FIXED_WIDTH.get(block[type_at])
        if width is None:
            width, at = int.from_bytes(block[at : at + 2]), at + 2
        headers[name] = block[at : at + width]
        at += width
    return headers
