"""Runs the pipeline for a blocking client (`call`) or an async one (`acall`). Neither knows any HTTP library.

A hook gives a function that sends one `HttpRequest` and returns a stream of decoded chunks, and one that says which of
its client's exceptions are the connection's fault. It gets back a `Whole` response, or a stream of the same shape.
The request's body may differ from the agent's, so the sender sets `content-length` itself.
"""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from rolecast.calls.effects import Broken, Flow, Head, Headers, Pause, Read, Send, Trouble, Whole
from rolecast.calls.pipeline import Exchange
from rolecast.calls.ports import Caller
from rolecast.calls.trial import UNKNOWN_ORIGIN, Origin, Trial
from rolecast.providers import HttpRequest, ModelRequest

T = TypeVar("T")
Classify = Callable[[Exception], Trouble | None]

sending: ContextVar[bool] = ContextVar("rolecast_sending", default=False)
"""True while a driver sends, so that a second hook further down lets the call pass."""

_FOR_THE_AGENT = (Head, bytes)
_STUCK_S = 2.0  # a loop that has not run for this long is taken to be waiting for the call
_PROCESS = int.from_bytes(os.urandom(7))  # process ids repeat across machines
_loops: weakref.WeakValueDictionary[int, asyncio.AbstractEventLoop] = weakref.WeakValueDictionary()


@dataclass(slots=True)
class Stream:
    """A response whose body is still to come. `close` may be called at any point, and more than once."""

    status: int
    headers: Headers
    chunks: Iterator[bytes]
    close: Callable[[], None]


@dataclass(slots=True)
class AsyncStream:
    """As `Stream`."""

    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]
    close: Callable[[], Awaitable[None]]


class unseen:
    """Within this block, hooks on lower HTTP layers let requests pass, so that one request is not handled twice."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = sending.set(True)

    def __exit__(self, *exception: object) -> None:
        try:  # noqa: SIM105 (`suppress` would double the cost)
            sending.reset(self._token)
        except ValueError:  # its task was lost, and is being collected in a context that must not be changed
            pass


def send_unseen(send: Callable[[Any], T], request: object) -> T:
    """As `with unseen(): send(request)`, for a blocking request that a finalizer may be making (see `hooks`)."""
    context = copy_context()
    context.run(sending.set, True)
    try:
        return context.run(send, request)
    finally:
        for variable, value in context.items():  # what the client itself has set
            if variable is not sending and variable.get(context) is not value:
                variable.set(value)


def call(
    trial: Trial,
    request: HttpRequest,
    endpoint: ModelRequest,
    send: Callable[[HttpRequest], Stream],
    classify: Classify,
    origin: Origin = UNKNOWN_ORIGIN,
) -> Whole | Stream:
    """Make one call, blocking. A stream must be read to its end or closed."""
    driver = _Blocking(Exchange(trial, request, endpoint, origin, _Whereabouts().locate).run(), send, classify)
    first = driver.advance()
    if isinstance(first, Head):
        return Stream(first.status, first.headers, driver, driver.close)
    assert isinstance(first, Whole)
    return first


async def acall(
    trial: Trial,
    request: HttpRequest,
    endpoint: ModelRequest,
    send: Callable[[HttpRequest], Awaitable[AsyncStream]],
    classify: Classify,
    origin: Origin = UNKNOWN_ORIGIN,
) -> Whole | AsyncStream:
    """As `call`. If cancelled, it gives back what it holds, and bills a request already sent at an unknown cost."""
    ident = threading.get_ident()
    if (loop := asyncio._get_running_loop()) and _loops.get(ident) is not loop:
        _loops[ident] = loop
    here = Caller(_thread(ident), blocking=False)
    driver = _Async(Exchange(trial, request, endpoint, origin, lambda: here).run(), send, classify)
    first = await driver.advance()
    if isinstance(first, Head):
        return AsyncStream(first.status, first.headers, driver, driver.close)
    assert isinstance(first, Whole)
    if first.status >= 400:
        await anyio.lowlevel.checkpoint()  # an agent that retries a refusal for ever must still be open to cancellation
    return first


class _Blocking:
    def __init__(self, flow: Flow[Whole | None], send: Callable[[HttpRequest], Stream], classify: Classify) -> None:
        self._flow, self._send, self._classify = flow, send, classify
        self._upstream: Stream | None = None

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        if isinstance(chunk := self.advance(), bytes):
            return chunk
        raise StopIteration

    def advance(self) -> Whole | Head | bytes | None:
        """Run the pipeline until it has something for the agent."""
        result: object = None
        try:
            while not isinstance(effect := self._flow.send(result), _FOR_THE_AGENT):
                result = self._do(effect)
        except StopIteration as end:
            self.close()
            return end.value  # type: ignore[no-any-return]
        except BaseException:
            self.close()
            raise
        return effect

    def close(self) -> None:
        with suppress(ValueError):  # another thread is reading, and will find the connection closed
            self._flow.close()
        self._hang_up()

    def _do(self, effect: Pause | Send | Read) -> object:
        if isinstance(effect, Pause):
            if effect.future:
                _block(effect.future, effect.seconds)
            return None
        try:
            with unseen():
                if isinstance(effect, Read):
                    return None if self._upstream is None else next(self._upstream.chunks, None)
                self._hang_up()
                self._upstream = self._send(effect.request)
            return Head(self._upstream.status, self._upstream.headers)
        except Exception as error:
            return Broken(error, self._classify(error))

    def _hang_up(self) -> None:
        upstream, self._upstream = self._upstream, None
        if upstream is not None:
            upstream.close()


class _Async:
    def __init__(
        self, flow: Flow[Whole | None], send: Callable[[HttpRequest], Awaitable[AsyncStream]], classify: Classify
    ) -> None:
        self._flow, self._send, self._classify = flow, send, classify
        self._upstream: AsyncStream | None = None
        self._read_out = False

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if isinstance(chunk := await self.advance(), bytes):
            return chunk
        raise StopAsyncIteration

    async def advance(self) -> Whole | Head | bytes | None:
        """Run the pipeline until it has something for the agent."""
        result: object = None
        try:
            while not isinstance(effect := self._flow.send(result), _FOR_THE_AGENT):
                if isinstance(effect, Pause):
                    await _pause(effect)
                    result = None
                    continue
                try:
                    with unseen():
                        if isinstance(effect, Read):
                            result = None if self._upstream is None else await anext(self._upstream.chunks, None)
                            self._read_out = result is None
                        else:
                            await self._hang_up()
                            self._upstream = await self._send(effect.request)
                            result = Head(self._upstream.status, self._upstream.headers)
                except Exception as error:
                    result = Broken(error, self._classify(error))
        except StopIteration as end:
            await self._hang_up()
            return end.value  # type: ignore[no-any-return]
        except BaseException:
            await self.close()
            raise
        return effect

    async def close(self) -> None:
        self._flow.close()
        await self._hang_up()

    async def _hang_up(self) -> None:
        upstream, self._upstream = self._upstream, None
        read_out, self._read_out = self._read_out, False
        if upstream is not None:
            # One that was read to its end has given its connection back, so closing it does not wait.
            with nullcontext() if read_out else anyio.CancelScope(shield=True):
                await upstream.close()


def _block(future: Future[Any], seconds: float | None) -> None:
    """`Future.result` would return before the future's callbacks have run."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    done.wait(seconds)


async def _pause(effect: Pause) -> None:
    """It works under trio too, which a sync agent may run inside."""
    loop = asyncio._get_running_loop()
    if effect.future is None:
        await (asyncio.sleep(0) if loop else anyio.lowlevel.checkpoint())
        return
    call_soon = loop.call_soon_threadsafe if loop else sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon
    done = anyio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            call_soon(done.set)

    effect.future.add_done_callback(wake)
    with anyio.move_on_after(effect.seconds and effect.seconds + 0.001):  # uvloop rounds timers to a millisecond
        await done.wait()


class _Whereabouts:
    """Which thread a blocking call holds up: its own, or that of a loop which seems to be waiting for it.

    An async agent that blocks on a thread's result stops its loop as surely as one that makes the call itself.
    """

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._pings: dict[int, float] = {}

    def locate(self) -> Caller:
        here = threading.get_ident()
        if asyncio._get_running_loop():
            return Caller(_thread(here), blocking=True, holds_loop=True)
        now = time.monotonic()
        if now - self._began > _STUCK_S / 4:
            for ident in _loops.copy():
                if (loop := _loops.get(ident)) is None or not loop.is_running():
                    continue
                if ident not in self._pings:
                    self._pings[ident] = now
                    with suppress(RuntimeError):
                        loop.call_soon_threadsafe(self._pings.pop, ident, None)
                elif now - self._pings.get(ident, now) > _STUCK_S:
                    return Caller(_thread(ident), blocking=True, holds_loop=True)
        return Caller(_thread(here), blocking=True)


def _thread(ident: int) -> tuple[int, int]:
    return _PROCESS + os.getpid(), ident
