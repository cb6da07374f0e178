"""One connection from the program: HTTP/1.1 by h11 over an anyio stream."""

from __future__ import annotations

from http import HTTPStatus

import anyio
import h11
from anyio.abc import ByteStream

from rolecast.calls.effects import Headers

_READ = 1 << 18
_LARGEST_BODY = 1 << 28
_LOST = (anyio.BrokenResourceError, anyio.ClosedResourceError)
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Connection:
    """Reads raise `h11.RemoteProtocolError` on what is not HTTP. Once the program has `gone`, writes are dropped."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)
        self._bodiless = self.gone = False

    @property
    def unanswered(self) -> bool:
        """Whether no response has begun."""
        return self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE)

    async def request(self) -> h11.Request | None:
        """The head of the next request, or None if there will be no more."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        if self.gone or self._http.our_state is not h11.IDLE:
            return None
        self._bodiless = False
        if not isinstance(event := await self._event(), h11.Request):
            return None
        self._bodiless = event.method == b"HEAD"
        return event

    async def body(self, *, keep: bool = True) -> bytes:
        """Read even a body that is not wanted: closing on one would reset the connection, and lose the response."""
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        chunks, size = [], 0
        while isinstance(event := await self._event(), h11.Data):
            if (size := size + len(event.data)) > _LARGEST_BODY:
                raise h11.RemoteProtocolError(f"The body is larger than {_LARGEST_BODY >> 20} MiB.", 413)
            if keep:
                chunks.append(event.data)
        return b"".join(chunks)

    async def hung_up(self) -> None:
        """Return when the program closes the connection, while its request is being answered."""
        while len(self._http.trailing_data[0]) < _READ:
            if not await self._receive():
                self.gone = True
                return
        await anyio.sleep_forever()

    async def begin(self, status: int, headers: Headers) -> None:
        """Begin a response. With no `content-length`, it is chunked."""
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        await self._send(h11.Response(status_code=status, headers=raw, reason=_PHRASES.get(status, "")))
        self._bodiless = self._bodiless or status in (204, 304)

    async def write(self, chunk: bytes) -> None:
        if chunk and not self._bodiless:
            await self._send(h11.Data(chunk))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def _event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            await self._receive()
        return event

    async def _receive(self) -> bool:
        try:
            data = await self._stream.receive(_READ)
        except (anyio.EndOfStream, *_LOST):
            data = b""
        self._http.receive_data(data)
        return bool(data)

    async def _send(self, event: h11.Event) -> None:
        if (data := self._http.send(event)) and not self.gone:
            try:
                await self._stream.send(data)
            except _LOST:
                self.gone = True
