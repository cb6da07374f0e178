"""Sends one call in production, as `fallback.py` decides. Nothing is stored, and nothing waits but for the provider."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from rolecast.calls.drivers import AsyncStream, Classify, Stream, unseen
from rolecast.calls.effects import Whole
from rolecast.calls.roles.fallback import Attempt, LivePlan
from rolecast.providers import HttpRequest


class LivePassage(LivePlan):
    """A plan that a hook can carry out, unless it is `direct`."""

    __slots__ = ()

    def call(self, send: Callable[[HttpRequest], Stream], classify: Classify) -> Whole | Stream:
        """Make the call, blocking. It raises only what `send` raises for today's model."""
        self.began = time.perf_counter()
        with unseen():
            while True:
                attempt = Attempt(self)
                stream = None
                try:
                    stream = send(attempt.outgoing())
                    attempt.begin(stream.status, stream.headers)
                    while attempt.holding:
                        attempt.hold(next(stream.chunks, None))
                except BaseException as error:
                    if stream is not None:
                        stream.close()
                    if attempt.is_last(error, classify):
                        raise
                    continue
                if attempt.ended:
                    stream.close()
                    return attempt.whole()
                relay = _Relay(attempt, stream)
                return Stream(stream.status, attempt.release(), relay, relay.close)

    async def acall(
        self, send: Callable[[HttpRequest], Awaitable[AsyncStream]], classify: Classify
    ) -> Whole | AsyncStream:
        """As `call`."""
        self.began = time.perf_counter()
        with unseen():
            while True:
                attempt = Attempt(self)
                stream = None
                try:
                    stream = await send(attempt.outgoing())
                    attempt.begin(stream.status, stream.headers)
                    while attempt.holding:
                        attempt.hold(await anext(stream.chunks, None))
                except BaseException as error:
                    is_last = attempt.is_last(error, classify)  # first, since `close` may be cancelled too
                    if stream is not None:
                        await stream.close()
                    if is_last:
                        raise
                    continue
                if attempt.ended:
                    reply = attempt.whole()
                    await stream.close()
                    return reply
                relay = _AsyncRelay(attempt, stream)
                return AsyncStream(stream.status, attempt.release(), relay, relay.close)


class _Relay:
    """The rest of a stream. It is not a generator, whose `finally` would not run if the agent never read from it."""

    def __init__(self, attempt: Attempt, stream: Stream) -> None:
        self._attempt = attempt
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        attempt = self._attempt
        piece = attempt.first()
        try:
            while not piece and not attempt.ended:
                piece = attempt.passed(next(self._stream.chunks, None))
        except BaseException as error:
            attempt.broke(error)
            raise
        if not piece:
            self.close()
            raise StopIteration
        return piece

    def close(self) -> None:
        self._attempt.finish()
        self._stream.close()


class _AsyncRelay:
    """As `_Relay`."""

    def __init__(self, attempt: Attempt, stream: AsyncStream) -> None:
        self._attempt = attempt
        self._stream = stream

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        attempt = self._attempt
        piece = attempt.first()
        try:
            while not piece and not attempt.ended:
                piece = attempt.passed(await anext(self._stream.chunks, None))
        except BaseException as error:
            attempt.broke(error)
            raise
        if not piece:
            await self.close()
            raise StopAsyncIteration
        return piece

    async def close(self) -> None:
        self._attempt.finish()
        await self._stream.close()
