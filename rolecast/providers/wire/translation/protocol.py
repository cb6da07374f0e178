"""The two ends of a reply's translation."""

from __future__ import annotations

from typing import Protocol

from rolecast.providers.formats.fields import Json
from rolecast.providers.wire.translation.conversation import Reply


class Listener(Protocol):
    """Builds up a `Reply` from a provider's events. A reply that is not streamed is one event."""

    def __init__(self, reply: Reply) -> None: ...

    def take(self, event: Json) -> None: ...


class Speaker(Protocol):
    """Says a `Reply` in the agent's format: whole, or as `start`, `text` for each piece, and `end` or `failure`.

    `asked` is the body of the agent's request.
    """

    def __init__(self, reply: Reply, asked: Json) -> None: ...

    def whole(self) -> Json: ...

    def error(self, status: int, message: str, code: str | None) -> Json: ...

    def start(self) -> bytes: ...

    def text(self, piece: str) -> bytes: ...

    def end(self) -> bytes: ...

    def failure(self, status: int, message: str, code: str | None) -> bytes: ...
