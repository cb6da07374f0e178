"""The requests and replies of one evaluation, packed so that what they repeat is kept once.

Each turn of a conversation sends all the earlier ones again, so its requests add up to the square of its length. They
are cut into pieces at the ends of messages and of lines, and a body is kept as the numbers of its pieces. zlib alone
would not do: it looks back only 32 KB. Masking, which is slow, then also reads each piece only once.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from rolecast.core.calls import Call
from rolecast.core.secrets import Secrets

LONGEST_BODY = 16 * 2**20  # four times a prompt of a million tokens; what follows is not kept
_LONGEST_PIECE = 1_024  # so that a single line that keeps growing is also shared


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
        # JSON holds no NUL, which leaves it free to mark the cuts. A password may hold a brace, and must stay whole.
        if "\0" in text or self._secrets.found_in(body):
            return self[text]
        pieces = text.replace("}", "}\0").replace("\\n", "\\n\0").split("\0")
        return list(chain.from_iterable(map(self.__getitem__, pieces)))


def pack(calls: Sequence[Call], secrets: Secrets) -> bytes | None:
    """The bodies of `calls` with secrets masked, or `None` if they have none."""
    if not any(call.request or call.reply for call in calls):
        return None
    pieces = _Pieces(secrets)
    bodies = [(pieces.of(call.request), pieces.of(call.reply)) for call in calls]
    return zlib.compress(json.dumps([list(pieces.kept), bodies]).encode(), level=1)


def unpack(calls: Sequence[Call], packed: bytes | None) -> list[Call]:
    """`calls` with the bodies that `pack` took from them."""
    if not packed:
        return list(calls)
    pieces, bodies = json.loads(zlib.decompress(packed))

    def joined(numbers: list[int]) -> bytes:
        return "".join([pieces[number] for number in numbers]).encode(errors="surrogateescape")

    return [
        replace(call, request=joined(request), reply=joined(reply))
        for call, (request, reply) in zip(calls, bodies, strict=True)
    ]
