"""What a format provides so that an agent can be answered in it, whichever provider gave the reply."""

from __future__ import annotations

from typing import Protocol

from rolecast.providers.conversation import ModelReply
from rolecast.providers.fields import Json


class Speaker(Protocol):
    """Writes one reply in the agent's format. `asked` is the body of the agent's request.

    A reply that is not streamed is `whole`, or an `error`. A stream is `start`, then `text` for each piece, and then
    `end` or `failure`. The caller fills in `reply` as it learns more, and sets its `finish_reason` to `stop`,
    `tool_calls`, `length` or `content_filter` before the end.
    """

    def __init__(self, reply: ModelReply, asked: Json) -> None: ...

    def whole(self) -> Json: ...

    def error(self, status: int, message: str, code: str | None) -> Json: ...

    def start(self) -> bytes: ...

    def text(self, piece: str) -> bytes: ...

    def end(self) -> bytes: ...

    def failure(self, status: int, message: str, code: str | None) -> bytes: ...
