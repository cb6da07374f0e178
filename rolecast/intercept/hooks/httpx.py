"""The hook on httpx and on httpx2, which today's official SDKs use.

It sits on `_send_single_request`: below redirects and authentication, so it sees the request as it is sent, and above
the transport, so it sees every transport.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from types import ModuleType
from typing import Any

from rolecast.intercept import drivers
from rolecast.intercept.drivers import AsyncStream, Stream
from rolecast.intercept.effects import Headers, Trouble, Whole
from rolecast.intercept.formats import recognise
from rolecast.intercept.formats.protocol import Request
from rolecast.intercept.hooks.routing import Patch, route


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `httpx` or `httpx2`."""
    hook = _Hook(module)
    yield module.Client, "_send_single_request", hook.blocking
    yield module.AsyncClient, "_send_single_request", hook.asynchronous


class _Hook:
    def __init__(self, httpx: Any) -> None:
        self._httpx = httpx
        # Each package checks that a body derives from its own classes.
        self._body = type("Body", (_Body, httpx.SyncByteStream), {})
        self._async_body = type("AsyncBody", (_AsyncBody, httpx.AsyncByteStream), {})

    def blocking(self, original: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        request = args[0] if args else kwargs["request"]
        if (trial := route(request.method, request.url)) is None:
            return original(request)
        plain = _plain(request, request.read())
        if (endpoint := recognise(plain)) is None:
            return original(request)
        began, extensions = time.perf_counter(), {}

        def send(outgoing: Request) -> Stream:
            response = original(self._with_body(request, outgoing.body))
            extensions.update(response.extensions)
            return Stream(response.status_code, _headers(response), response.iter_bytes(), response.close)

        result = drivers.call(trial, plain, endpoint, send, self._classify)
        return self._response(client, request, result, extensions, began)

    async def asynchronous(self, original: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        request = args[0] if args else kwargs["request"]
        if (trial := route(request.method, request.url)) is None:
            return await original(request)
        plain = _plain(request, await request.aread())
        if (endpoint := recognise(plain)) is None:
            return await original(request)
        began, extensions = time.perf_counter(), {}

        async def send(outgoing: Request) -> AsyncStream:
            response = await original(self._with_body(request, outgoing.body))
            extensions.update(response.extensions)
            chunks = response.aiter_bytes()

            async def close() -> None:
                await response.aclose()
                if not chunks.ag_running:
                    await chunks.aclose()

            return AsyncStream(response.status_code, _headers(response), chunks, close)

        result = await drivers.acall(trial, plain, endpoint, send, self._classify)
        return self._response(client, request, result, extensions, began)

    def _classify(self, error: Exception) -> Trouble | None:
        httpx = self._httpx
        if isinstance(error, httpx.ReadTimeout):
            return "stalled"
        lost = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)
        return "dropped" if isinstance(error, (*lost, httpx.DecodingError)) else None

    def _with_body(self, request: Any, body: bytes) -> Any:
        if body == request.content:
            return request
        headers = [pair for pair in request.headers.raw if pair[0].lower() not in _FRAMING]
        return self._httpx.Request(
            request.method, request.url, headers=headers, content=body, extensions=request.extensions
        )

    def _response(
        self, client: Any, request: Any, result: Whole | Stream | AsyncStream, extensions: dict[str, Any], began: float
    ) -> Any:
        if isinstance(result, Whole):
            stream = self._httpx.ByteStream(result.body)
        else:
            stream = self._body(result) if isinstance(result, Stream) else self._async_body(result)
        response = self._httpx.Response(
            result.status,
            headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in result.headers],
            stream=stream,
            request=request,
            extensions={name: extensions[name] for name in ("http_version",) if name in extensions},
            default_encoding=client._default_encoding,
        )
        response.elapsed = timedelta(seconds=time.perf_counter() - began)
        return response


_FRAMING = (b"content-length", b"transfer-encoding")


class _Body:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return self._stream.chunks

    def close(self) -> None:
        self._stream.close()


class _AsyncBody:
    def __init__(self, stream: AsyncStream) -> None:
        self._stream = stream

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._stream.chunks

    async def aclose(self) -> None:
        await self._stream.close()


def _plain(request: Any, body: bytes) -> Request:
    return Request(request.method, str(request.url), dict(request.headers.items()), body)


def _headers(response: Any) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers.raw]
