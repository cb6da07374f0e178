"""The requests and replies of one evaluation, packed so that what they repeat is kept once.

Each turn of a conversation sends all the earlier ones again, so its requests add up to the square of its length. They
are cut into pieces at the ends of messages and of lines. A body is kept as the numbers of its pieces, less those that
it begins with as an earlier one does. zlib alone would not do: it looks back only 32 KB. Masking, which is slow, then
also reads each piece only once.
"""

from __future__ import annotations

import json
import operator
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, takewhile

from rolecast.core.calls import LONGEST_BODY, Call
from rolecast.core.secrets import Secrets
from rolecast.store.outputs import cut_short

_LONGEST_PIECE = 1_024  # so that a single line that keeps growing is also shared
_SMALL = 8 * 2**10
_LOOK_BACK = 16  # bodies; other roles may speak between two turns of one conversation


class _Pieces(dict[str, list[int]]):
    """For each piece as it came, the numbers under which its masked text is kept."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.kept: dict[str, int] = {}

    def __missing__(self, piece: str) -> list[int]:
        text = self._secrets.redact(piece)
        parts = (text[start : start + _LONGEST_PIECE] for start in range(0, len(text), _LONGEST_PIECE))
        numbers = self[piece] = [self.kept.setdefault(part, len(self.kept)) for part in parts]
        return numbers

    def of(self, body: bytes) -> list[int]:
        text = body[:LONGEST_BODY].decode(errors="surrogateescape")
        if len(body) > LONGEST_BODY:
            return self[cut_short(text, self._secrets.redact)]
        # JSON holds no NUL, which leaves it free to mark the cuts. A password may hold a brace, and must stay whole.
        if "\0" in text or self._secrets.found_in(body):
            return self[text]
        pieces = text.replace("}", "}\0").replace("\\n", "\\n\0").split("\0")
        return list(chain.from_iterable(map(self.__getitem__, pieces)))


def pack(calls: Sequence[Call], secrets: Secrets) -> bytes | None:
    """The bodies of `calls` with secrets masked, or `None` if they have none."""
    if not (size := sum([len(call.request) + len(call.reply) for call in calls])):
        return None
    if size < _SMALL:
        return _packed_whole(calls, secrets)
    pieces = _Pieces(secrets)
    bodies = [pieces.of(body) for call in calls for body in (call.request, call.reply)]
    kept = []
    for place, numbers in enumerate(bodies):
        earlier = range(max(0, place - _LOOK_BACK), place)
        shared, base = max(((_shared(bodies[other], numbers), other) for other in earlier), default=(0, 0))
        kept.append((base, shared, numbers[shared:]))
    return zlib.compress(json.dumps([list(pieces.kept), kept]).encode(), level=1)


def _packed_whole(calls: Sequence[Call], secrets: Secrets) -> bytes:
    """Short calls repeat nothing that zlib cannot find, and its small tables are much quicker to set up."""
    bodies = [body for call in calls for body in (call.request, call.reply)]
    texts = [secrets.redact(body.decode(errors="surrogateescape")) for body in bodies]
    packer = zlib.compressobj(level=1, wbits=13, memLevel=4)
    return packer.compress(json.dumps([texts, [(0, 0, (n,)) for n in range(len(texts))]]).encode()) + packer.flush()


def _shared(first: list[int], second: list[int]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


def unpack(calls: Sequence[Call], packed: bytes | None) -> list[Call]:
    """`calls` with the bodies that `pack` took from them."""
    if not packed:
        return list(calls)
    pieces, kept = json.loads(zlib.decompress(packed))
    numbers: list[list[int]] = []
    for base, shared, rest in kept:
        numbers.append(numbers[base][:shared] + rest if shared else rest)
    bodies = ["".join(map(pieces.__getitem__, body)).encode(errors="surrogateescape") for body in numbers]
    return [
        replace(call, request=request, reply=reply)
        for call, request, reply in zip(calls, bodies[::2], bodies[1::2], strict=True)
    ]
