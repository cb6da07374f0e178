"""The gateway of one evaluation: its own port and token, so that no call can be billed to another.

It runs in the evaluation's task and shares nothing, so it needs no Engine and leaves nothing behind.
"""

from __future__ import annotations

import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

import anyio
import h11
import httpx
from anyio.abc import SocketListener, SocketStream, TaskGroup

from rolecast.calls import keys
from rolecast.calls.chat import ssl_context
from rolecast.calls.drivers import AsyncStream
from rolecast.calls.effects import Trouble, Whole
from rolecast.calls.gateway.addressing import Refused, address, returned
from rolecast.calls.gateway.blame import excuse
from rolecast.calls.gateway.connection import Connection
from rolecast.calls.gateway.upstreams import Upstream, Upstreams
from rolecast.calls.roles import searching
from rolecast.calls.trial import Trial
from rolecast.providers import HttpRequest, unread

T = TypeVar("T")

_TIMEOUT = httpx.Timeout(600, connect=10)
_GRACE_S = 2.0  # a call that the program has left is paid for, so it gets a moment to give its usage
_LONG_WAIT_S = 0.5


class Gateway:
    """Listens from the moment it is made, until `close`. With no trial, it forwards without metering.

    `tired` is set if the program hung up on a call that a limit or a retry was holding back.
    """

    def __init__(self, upstreams: Upstreams, trial: Trial | None) -> None:
        self._upstreams = upstreams.by_name
        self._settings = upstreams.settings
        self._trial = trial
        self._client = httpx.AsyncClient(
            verify=ssl_context(), timeout=_TIMEOUT, limits=httpx.Limits(max_connections=None)
        )
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._sockets: set[SocketStream] = set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.token = f"sk-rolecast-{secrets.token_hex(20)}"  # shaped like a key, so that it is redacted like one
        self.tired = False

    async def serve(self, during: Callable[[], Awaitable[T]]) -> T:
        """Serve until `during` returns and the calls under way have ended. If cancelled, it abandons them."""
        try:
            async with anyio.create_task_group() as connections, anyio.create_task_group() as accepting:
                accepting.start_soon(self._accept, connections)
                result = await during()
                accepting.cancel_scope.cancel()
                for stream in self._sockets.copy():  # in case a process that could not be ended holds the other side
                    await stream.aclose()
            return result
        finally:
            with anyio.CancelScope(shield=True):
                await self._client.aclose()

    def close(self) -> None:
        """Stop listening. Not while serving."""
        self._listener.close()

    async def _accept(self, connections: TaskGroup) -> None:
        try:
            async with await SocketListener.from_socket(self._listener) as listener:
                await listener.serve(self._converse, connections)
        except OSError as error:  # with the listener closed the program fails, and gives back what it holds
            excuse(self._trial, f"The gateway could not accept a call: {error.strerror}. Lower max_concurrent.")

    async def _converse(self, stream: SocketStream) -> None:
        self._sockets.add(stream)
        connection = Connection(stream)
        try:
            while head := await connection.request():
                try:
                    request, upstream = address(head, self._upstreams, self.token)
                except Refused as refused:
                    await connection.body(keep=False)
                    await self._refuse(connection, refused)
                else:
                    await self._attend(connection, replace(request, body=await connection.body()), upstream)
        except h11.RemoteProtocolError as error:
            if connection.unanswered:
                await self._refuse(connection, Refused(error.error_status_hint, f"Bad HTTP: {error}"))
        finally:
            self._sockets.discard(stream)
            await stream.aclose()

    async def _attend(self, connection: Connection, request: HttpRequest, upstream: Upstream) -> None:
        """Each call has a task of its own: that two shared a connection says nothing of how they depend."""
        sender = _Sender(self._client, connection)

        async def answer() -> None:
            try:
                await self._relay(connection, request, upstream, sender)
            except Exception as error:
                if connection.unanswered and not connection.gone:
                    await self._refuse(connection, self._explained(error))
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(answer)
            await connection.hung_up()
            self.tired = self.tired or sender.held_back
            tasks.cancel_scope.deadline = anyio.current_time() + _GRACE_S

    async def _relay(self, connection: Connection, request: HttpRequest, upstream: Upstream, sender: _Sender) -> None:
        passage = searching.passage(self._trial, request, self._settings) if self._trial else None
        if self._trial is not None and (warning := unread(request.method, request.url)):
            self._trial.meter.warn(warning)
        reply = await (passage.acall(sender.send, _classify) if passage else sender.send(request))
        if isinstance(reply, AsyncStream):
            try:
                if reply.status < 300:
                    await connection.begin(reply.status, returned(reply.headers))
                    async for chunk in reply.chunks:
                        await connection.write(chunk)
                    await connection.end()
                    return
                body = b"".join([chunk async for chunk in reply.chunks])
            finally:
                with anyio.CancelScope(shield=True):
                    await reply.close()
            reply = Whole(reply.status, reply.headers, body)
        if 300 <= reply.status < 400 and reply.status != 304:  # the program would follow it, round the meter
            who = httpx.URL(passage.request.url).host if passage and passage.moved else upstream.origin
            message = f"{who} redirects (HTTP {reply.status}). Give the final address as the upstream."
            raise Refused(502, message, halts=passage is not None and not passage.direct)
        for key in (*upstream.keys, *keys.credentials(passage.request if passage else request)):
            if reply.status >= 400 and len(key) >= 8:  # some providers quote the key that they refuse
                reply = replace(reply, body=reply.body.replace(key.encode(), b"[redacted]"))
        await _respond(connection, reply)

    def _explained(self, error: Exception) -> Refused:
        if isinstance(error, Refused):
            return error
        if _classify(error) is None:  # else it was not an LLM call, whose retries are the program's business
            excuse(self._trial, f"The gateway could not forward a request: {type(error).__name__}.")
        return Refused(502, f"The upstream gave no answer: {type(error).__name__}.")

    async def _refuse(self, connection: Connection, refused: Refused) -> None:
        if refused.halts:
            excuse(self._trial, str(refused), halt=True)
        await _respond(connection, refused.response())


class _Sender:
    """Sends the attempts of one request, for as long as the program is there to want them."""

    def __init__(self, client: httpx.AsyncClient, connection: Connection) -> None:
        self._client, self._connection = client, connection
        self._began, self._working = time.monotonic(), False

    @property
    def held_back(self) -> bool:
        """Whether the request has been kept waiting, and no attempt is under way."""
        return not self._working and self._connection.unanswered and time.monotonic() - self._began > _LONG_WAIT_S

    async def send(self, request: HttpRequest) -> AsyncStream:
        if self._connection.gone:
            raise ConnectionAbortedError
        headers = [(name.encode(), value.encode("latin-1")) for name, value in request.headers.items()]
        extensions = {"timeout": _TIMEOUT.as_dict()}
        outgoing = httpx.Request(
            request.method, request.url, headers=headers, content=request.body, extensions=extensions
        )
        self._working, response = True, None
        try:
            response = await self._client.send(outgoing, stream=True, follow_redirects=False)
        finally:
            self._working = response is not None and response.is_success
        chunks = response.aiter_bytes()

        async def close() -> None:
            await response.aclose()
            await chunks.aclose()  # type: ignore[attr-defined]

        received = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers.raw]
        return AsyncStream(response.status_code, received, chunks, close)


async def _respond(connection: Connection, whole: Whole) -> None:
    await connection.begin(whole.status, [*returned(whole.headers), ("content-length", str(len(whole.body)))])
    await connection.write(whole.body)
    await connection.end()


def _classify(error: Exception) -> Trouble | None:
    if isinstance(error, httpx.ReadTimeout):
        return "stalled"
    ours = isinstance(error, httpx.LocalProtocolError | httpx.UnsupportedProtocol)
    return "dropped" if isinstance(error, httpx.RequestError) and not ours else None
