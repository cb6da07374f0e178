"""An actor's inbox.

Sending never blocks, so a ring of actors cannot deadlock. Forward edges are bounded by credit instead: the selector
asks only while few cells are pending, and the scheduler starts a job only in a free slot.
"""

from __future__ import annotations

import math
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class Channel(Generic[T]):
    """Used from one event loop. `size` is how many messages wait."""

    def __init__(self) -> None:
        self._sender, self._receiver = anyio.create_memory_object_stream[list[T]](math.inf)
        self._open: list[T] | None = None
        self._closed = False
        self.size = 0

    def send(self, message: T) -> None:
        """Add to the batch that is on its way, or start one. After `close`, the message is dropped."""
        self.size += 1
        if self._open is not None:
            self._open.append(message)
        elif not self._closed:
            self._open = [message]
            self._sender.send_nowait(self._open)

    def close(self) -> None:
        """End the receiver's loop, once it has had what was sent."""
        self._closed = True
        self._sender.close()

    def discard(self) -> None:
        """Close both ends."""
        self.close()
        self._receiver.close()

    def __aiter__(self) -> Channel[T]:
        return self

    async def __anext__(self) -> list[T]:
        """Everything that has been sent since the last batch, in order."""
        batch = await self._receiver.__anext__()
        self._open, self.size = None, 0
        return batch
