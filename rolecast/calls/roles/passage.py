"""One call of a search, as a hook is to make it: the request goes through the pipeline, and the reply is translated."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from rolecast import providers
from rolecast.calls import drivers
from rolecast.calls.drivers import AsyncStream, Classify, Stream, unseen
from rolecast.calls.effects import Headers, Whole, decoded, whole
from rolecast.calls.trial import Origin, Trial
from rolecast.providers import HttpRequest, ModelRequest

FRAMING = ("content-length", "transfer-encoding")
"""The headers that a client must work out again for another body."""
# The agent's client would follow another provider's redirect with the agent's own key.
_NOT_FROM_ELSEWHERE = ("location", "set-cookie")


class Untranslated(Exception):
    """A fault of rolecast's own in translating a reply."""


@dataclass(slots=True)
class Billing:
    """What the pipeline needs to know of a call."""

    trial: Trial
    endpoint: ModelRequest
    origin: Origin


@dataclass(slots=True)
class Passage:
    """Tells a hook how to make one request. `asked` is the agent's own request, and `outgoing` what to send for it.

    A `metered` call goes through the pipeline. With a `refusal`, nothing is sent and the agent gets that response.
    `on_fault` is called if the reply cannot be translated.
    """

    asked: HttpRequest
    outgoing: providers.Rewritten
    metered: Billing | None = None
    refusal: Whole | None = None
    on_fault: Callable[[Exception], None] = lambda error: None

    @property
    def request(self) -> HttpRequest:
        """What is sent, unless the pipeline adds to it."""
        return self.outgoing.request

    @property
    def moved(self) -> bool:
        """Whether it goes to another provider, which must get nothing that the agent's client holds for its own."""
        return self.outgoing.moved

    @property
    def direct(self) -> bool:
        """Whether the hook need only send the request, and hand the agent its client's own response."""
        return self.metered is None and self.refusal is None

    def call(self, send: Callable[[HttpRequest], Stream], classify: Classify) -> Whole | Stream:
        """Make the call, as `drivers.call` does."""
        if self.refusal is not None:
            return self.refusal
        if (metered := self.metered) is not None:
            reply = drivers.call(metered.trial, self.request, metered.endpoint, send, classify, metered.origin)
            return self._returned(reply)
        with unseen():
            return self._returned(send(self.request))

    async def acall(
        self, send: Callable[[HttpRequest], Awaitable[AsyncStream]], classify: Classify
    ) -> Whole | AsyncStream:
        """Make the call, as `drivers.acall` does."""
        if self.refusal is not None:
            return self.refusal
        if (metered := self.metered) is not None:
            reply = await drivers.acall(metered.trial, self.request, metered.endpoint, send, classify, metered.origin)
            return await self._areturned(reply)
        with unseen():
            return await self._areturned(await send(self.request))

    def _returned(self, reply: Whole | Stream) -> Whole | Stream:
        if isinstance(reply, Whole):
            return self._whole(reply)
        if not self.outgoing.translates:
            return Stream(reply.status, self._headers(reply), reply.chunks, reply.close)
        try:
            translation = self._translation(reply)
            pieces = filter(None, map(translation.of, itertools.chain(reply.chunks, [None])))
            first = next(pieces, b"")  # now, while a fault can still be kept from the agent
        except BaseException:
            reply.close()
            raise
        return Stream(reply.status, translation.headers, itertools.chain([first], pieces), reply.close)

    async def _areturned(self, reply: Whole | AsyncStream) -> Whole | AsyncStream:
        if isinstance(reply, Whole):
            return self._whole(reply)
        if not self.outgoing.translates:
            return AsyncStream(reply.status, self._headers(reply), reply.chunks, reply.close)
        try:
            translation = self._translation(reply)
            pieces = _Pieces(reply.chunks, translation)
            pieces.held = await anext(pieces, b"")
        except BaseException:
            await reply.close()
            raise
        return AsyncStream(reply.status, translation.headers, pieces, reply.close)

    def _whole(self, reply: Whole) -> Whole:
        if not self.outgoing.translates:
            return whole(reply.status, self._headers(reply), reply.body) if self.moved else reply
        translation = self._translation(reply)
        return whole(reply.status, translation.headers, translation.of(reply.body) + translation.of(None))

    def _headers(self, reply: Whole | Stream | AsyncStream) -> Headers:
        return returned_headers(reply.headers, self.moved)

    def _translation(self, reply: Whole | Stream | AsyncStream) -> Translation:
        return Translation(self.outgoing, reply.status, self._headers(reply), self.on_fault)


def returned_headers(headers: Headers, moved: bool) -> Headers:
    """Those of a response's headers that the agent gets, with the decoded body."""
    kept = decoded(headers)
    return [pair for pair in kept if pair[0].lower() not in _NOT_FROM_ELSEWHERE] if moved else kept


class Translation:
    """Puts one response into the agent's format. `headers` are those of the result. Raises `Untranslated`."""

    def __init__(
        self, outgoing: providers.Rewritten, status: int, headers: Headers, on_fault: Callable[[Exception], None]
    ) -> None:
        self._on_fault = on_fault
        content_type = next((value for name, value in headers if name.lower() == "content-type"), "")
        try:
            self._translator = outgoing.translator(status, content_type)
        except Exception as error:
            raise self._fault(error) from error
        kept = [pair for pair in headers if pair[0].lower() != "content-type"]
        self.headers = [*kept, ("content-type", self._translator.content_type)]

    def of(self, chunk: bytes | None) -> bytes:
        """What the agent gets for a chunk, or with `None` for the end."""
        try:
            return self._translator.close() if chunk is None else self._translator.feed(chunk)
        except Exception as error:
            raise self._fault(error) from error

    def _fault(self, error: Exception) -> Untranslated:
        self._on_fault(error)
        return Untranslated("rolecast failed to translate the reply.")


class _Pieces:
    """The translated chunks of an async stream, starting with `held`.

    It is not a generator, since one would have to be closed when the agent leaves the stream unread.
    """

    def __init__(self, chunks: AsyncIterator[bytes], translation: Translation) -> None:
        self._chunks = chunks
        self._translation = translation
        self._ended = False
        self.held = b""

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        piece, self.held = self.held, b""
        while not piece and not self._ended:
            chunk = await anext(self._chunks, None)
            self._ended = chunk is None
            piece = self._translation.of(chunk)
        if not piece:
            raise StopAsyncIteration
        return piece
