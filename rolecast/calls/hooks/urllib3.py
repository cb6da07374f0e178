"""The hook on urllib3, which carries boto3 and requests.

It sits on `HTTPConnectionPool.urlopen`, above the pool, so a call that waits for a limit holds no connection.
"""

from __future__ import annotations

import functools
import http.client
import io
import os
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from rolecast.calls.drivers import Stream, send_unseen
from rolecast.calls.effects import Trouble, Whole
from rolecast.calls.hooks.dispatch import Patch, dispatch
from rolecast.calls.roles.passage import FRAMING
from rolecast.providers import HttpRequest

_POSITIONAL = (
    *("method", "url", "body", "headers", "retries", "redirect", "assert_same_host", "timeout", "pool_timeout"),
    *("release_conn", "chunked", "body_pos", "preload_content", "decode_content"),
)
_KEPT_CONNECTIONS = 32
_CHUNK_BYTES = 2**16


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `urllib3`."""
    yield module.HTTPConnectionPool, "urlopen", _Hook(module).urlopen


class _Hook:
    def __init__(self, urllib3: Any) -> None:
        self._urllib3 = urllib3
        self._streaming = type("HTTPResponse", (urllib3.HTTPResponse,), {"stream": _as_it_comes})
        self._manager = functools.cache(self._new_manager)
        # Retries are the pipeline's: it cannot bill or pace an attempt that it does not see.
        self._redirects_only = urllib3.Retry(
            None, connect=False, read=False, other=0, redirect=3, respect_retry_after_header=False
        )

    def urlopen(self, original: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
        options = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
        method = options.pop("method")
        url = options.pop("url")
        if (dispatcher := dispatch(method, url)) is None:
            return original(*args, **kwargs)
        if options.get("body") is not None:
            options |= {"body": _read(options["body"]), "body_pos": None}
        passage = None
        with dispatcher:
            headers = _lower(pool.headers if options.get("headers") is None else options["headers"])
            passage = dispatcher.passage(HttpRequest(method, _absolute(pool, url), headers, options.get("body") or b""))
        if passage is None:
            return original(method, url, **options)

        upstream: list[Any] = []

        def begin(outgoing: HttpRequest, **own: Any) -> Any:
            if outgoing is passage.asked:
                return original(method, url, **(options | own))
            kept = {name: value for name, value in outgoing.headers.items() if name not in FRAMING}
            own |= {"body": outgoing.body, "headers": kept, "chunked": False}
            if passage.moved:
                own |= {"timeout": options.get("timeout", pool.timeout), "redirect": False}
                return self._manager(_proxy(outgoing.url), getattr(pool, "ca_certs", None), os.getpid()).urlopen(
                    method, outgoing.url, **own
                )
            origin = _absolute(pool, url).removesuffix(url)
            return original(method, outgoing.url.removeprefix(origin), **(options | own))

        def send(outgoing: HttpRequest) -> Stream:
            # Under `apply`, today's model is asked with the agent's own retries, and the pick is asked once.
            is_own = dispatcher.trial is None and passage.request is passage.asked
            retries = {} if is_own else {"retries": self._redirects_only}
            response = begin(outgoing, **retries, preload_content=False, release_conn=False)
            upstream[:] = [] if passage.moved else [response]
            return _opened(response)

        if passage.direct:
            return send_unseen(begin, passage.request)
        response = self._response(passage.call(send, self._classify), passage.asked, options)
        for answered in upstream:  # requests reads cookies from `_original_response`
            response._original_response, response.retries = answered._original_response, answered.retries
        return response

    def _new_manager(self, proxy: str | None, ca_certs: str | None, process: int) -> Any:
        """For calls to another provider, since the agent's pool reaches one host. A forked `process` gets its own."""
        options = {"ca_certs": ca_certs, "maxsize": _KEPT_CONNECTIONS}
        if proxy is None:
            return self._urllib3.PoolManager(**options)
        login = self._urllib3.util.parse_url(proxy).auth
        headers = self._urllib3.make_headers(proxy_basic_auth=login and unquote(login))
        return self._urllib3.ProxyManager(proxy, proxy_headers=headers, **options)

    def _classify(self, error: Exception) -> Trouble | None:
        errors = self._urllib3.exceptions
        if isinstance(error, errors.ReadTimeoutError):
            return "stalled"
        lost = (errors.TimeoutError, errors.ProtocolError, errors.MaxRetryError, errors.ProxyError, errors.SSLError)
        return "dropped" if isinstance(error, (*lost, errors.DecodeError)) else None

    def _response(self, result: Whole | Stream, request: HttpRequest, options: Mapping[str, Any]) -> Any:
        kind = self._urllib3.HTTPResponse if isinstance(result, Whole) else self._streaming
        return kind(
            io.BytesIO(result.body) if isinstance(result, Whole) else io.BufferedReader(_Body(result)),
            headers=result.headers,
            status=result.status,
            version=11,
            reason=http.client.responses.get(result.status, ""),
            preload_content=options.get("preload_content", True),
            decode_content=options.get("decode_content", True),
            request_method=request.method,
            request_url=options.get("request_url", request.url),
        )


class _Body(io.RawIOBase):
    def __init__(self, stream: Stream) -> None:
        self._stream, self._held = stream, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._held:
            self._held = memoryview(next(self._stream.chunks, b""))
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size

    def close(self) -> None:
        self._stream.close()
        super().close()


def _as_it_comes(response: Any, amt: int | None = _CHUNK_BYTES, decode_content: bool | None = None) -> Iterator[bytes]:
    """urllib3's own `stream` waits for `amt` bytes, unless it is reading HTTP chunks off a socket."""
    while not response.closed and (data := response._fp.read1(amt or _CHUNK_BYTES)):
        yield data
    response.close()


def _opened(response: Any) -> Stream:
    def close() -> None:
        response.close()  # a connection that was read to its end is back in the pool already, and stays open
        response.release_conn()

    if hasattr(response, "read1"):
        chunks = iter(lambda: response.read1(_CHUNK_BYTES, decode_content=True), b"")
    else:  # before urllib3 2.2
        chunks = response.stream(_CHUNK_BYTES, decode_content=True)
    return Stream(response.status, list(response.headers.items()), chunks, close)


def _read(body: Any) -> bytes:
    """A file or an iterator can be read only once, so its bytes take its place."""
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode()
    return bytes(body) if isinstance(body, bytes | bytearray | memoryview) else b"".join(map(_read, body))


def _absolute(pool: Any, url: str) -> str:
    if not url.startswith("/"):  # as sent to a proxy
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    return f"{pool.scheme}://{host}{f':{pool.port}' if pool.port else ''}{url}"


def _proxy(url: str) -> str | None:
    parts = urlsplit(url)
    return None if urllib.request.proxy_bypass(parts.netloc) else urllib.request.getproxies().get(parts.scheme)


def _lower(headers: Mapping[Any, Any]) -> dict[str, str]:
    return {_text(name).lower(): _text(value) for name, value in headers.items()}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
