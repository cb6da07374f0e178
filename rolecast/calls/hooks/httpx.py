"""The hook on httpx and on httpx2, which today's official SDKs use.

It sits on `_send_single_request`: below redirects and authentication, so it sees the request as it is sent, and above
the transport, so it sees every transport.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from datetime import timedelta
from types import ModuleType
from typing import Any

from rolecast.calls.drivers import AsyncStream, Stream, send_unseen, unseen
from rolecast.calls.effects import Headers, Trouble, Whole
from rolecast.calls.hooks.dispatch import AnyPassage, Dispatcher, Patch, dispatch
from rolecast.calls.roles.passage import FRAMING
from rolecast.providers import HttpRequest

_FRAMING = tuple(name.encode() for name in FRAMING)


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
        if (dispatcher := dispatch(request.method, url := str(request.url))) is None:
            return original(request)
        passage = _passage(dispatcher, request, url, request.read())
        if passage is None:
            return original(request)
        if passage.direct:
            return send_unseen(original, request)
        began, extensions = time.perf_counter(), {}

        def send(outgoing: HttpRequest) -> Stream:
            response = original(self._as(request, outgoing, passage))
            extensions.update(response.extensions)
            headers, is_encoded = _headers(response)
            if is_encoded:
                return Stream(response.status_code, headers, response.iter_bytes(), response.close)
            return Stream(response.status_code, headers, self._raw(response.stream, request), response.stream.close)

        return self._response(client, request, passage.call(send, self._classify), extensions, began)

    async def asynchronous(self, original: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        request = args[0] if args else kwargs["request"]
        if (dispatcher := dispatch(request.method, url := str(request.url))) is None:
            return await original(request)
        passage = _passage(dispatcher, request, url, await request.aread())
        if passage is None:
            return await original(request)
        if passage.direct:
            with unseen():
                return await original(request)
        began, extensions = time.perf_counter(), {}

        async def send(outgoing: HttpRequest) -> AsyncStream:
            response = await original(self._as(request, outgoing, passage))
            extensions.update(response.extensions)
            headers, is_encoded = _headers(response)
            chunks: Any = response.aiter_bytes() if is_encoded else self._async_raw(response.stream, request)

            async def close() -> None:
                await response.aclose()
                if not chunks.ag_running:
                    await chunks.aclose()

            return AsyncStream(response.status_code, headers, chunks, close)

        return self._response(client, request, await passage.acall(send, self._classify), extensions, began)

    def _raw(self, stream: Iterable[bytes], request: Any) -> Iterator[bytes]:
        """The chunks of a body that needs no decoding, without httpx's three layers of iterators."""
        try:
            yield from filter(None, stream)
        except self._httpx.RequestError as error:
            error.request = request
            raise

    async def _async_raw(self, stream: AsyncIterable[bytes], request: Any) -> AsyncIterator[bytes]:
        try:
            async for chunk in stream:
                if chunk:
                    yield chunk
        except self._httpx.RequestError as error:
            error.request = request
            raise

    def _classify(self, error: Exception) -> Trouble | None:
        httpx = self._httpx
        if isinstance(error, httpx.ReadTimeout):
            return "stalled"
        lost = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)
        return "dropped" if isinstance(error, (*lost, httpx.DecodingError)) else None

    def _as(self, request: Any, outgoing: HttpRequest, passage: AnyPassage) -> Any:
        """`outgoing`, in place of the agent's `request`."""
        asked = passage.asked
        if outgoing is asked:
            return request
        if passage.moved:  # of the extensions, the others are about the agent's own host
            timeout = {name: value for name, value in request.extensions.items() if name == "timeout"}
            return self._httpx.Request(
                outgoing.method, outgoing.url, headers=outgoing.headers, content=outgoing.body, extensions=timeout
            )
        # A copy, since making a request anew costs a tenth of a whole call.
        edited = object.__new__(type(request))
        vars(edited).update(vars(request))
        edited.stream = self._httpx.ByteStream(outgoing.body)
        edited._content = outgoing.body
        if outgoing.url != asked.url:
            edited.url = self._httpx.URL(outgoing.url)
        edited.headers = headers = self._httpx.Headers()
        headers._list = [header for header in request.headers._list if header[1] not in _FRAMING]
        headers._list.append((b"Content-Length", b"content-length", b"%d" % len(outgoing.body)))
        if outgoing.headers is not asked.headers:
            for name, value in outgoing.headers.items() - asked.headers.items():
                headers[name] = value
        return edited

    def _response(
        self, client: Any, request: Any, result: Whole | Stream | AsyncStream, extensions: dict[str, Any], began: float
    ) -> Any:
        if isinstance(result, Whole):
            stream = self._httpx.ByteStream(result.body)
        else:
            stream = self._body(result) if isinstance(result, Stream) else self._async_body(result)
        response = self._httpx.Response(
            result.status,
            stream=stream,
            request=request,
            extensions={name: extensions[name] for name in ("http_version",) if name in extensions},
            default_encoding=client._default_encoding,
        )
        # The constructor would check each header's type and case, and these came from a response in the first place.
        response.headers._list = [
            (raw := name.encode("latin-1"), raw.lower(), value.encode("latin-1")) for name, value in result.headers
        ]
        if isinstance(result, Whole):
            response._content = result.body  # so that `read` need not go through the stream, which `iter_raw` still can
        response.elapsed = timedelta(seconds=time.perf_counter() - began)
        return response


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


def _passage(dispatcher: Dispatcher, request: Any, url: str, body: bytes) -> AnyPassage | None:
    with dispatcher:
        return dispatcher.passage(_plain(request, url, body))
    return None


def _plain(request: Any, url: str, body: bytes) -> HttpRequest:
    raw = request.headers._list
    headers = {name.decode("latin-1"): value.decode("latin-1") for _, name, value in raw}
    # httpx's own way is several times as slow, and is needed only to join a name's several values.
    return HttpRequest(
        request.method, url, headers if len(headers) == len(raw) else dict(request.headers.items()), body
    )


def _headers(response: Any) -> tuple[Headers, bool]:
    """A response's headers, and whether only httpx can give its body: it is compressed, or has been read already."""
    raw = response.headers._list
    is_encoded = response.is_stream_consumed or any(name == b"content-encoding" for _, name, _ in raw)
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, _, value in raw], is_encoded
