"""The hook on aiohttp, which carries google-genai's async calls, aiobotocore and plain async code.

It sits on `ClientSession._request`, above the session's timeout, so a wait for a limit does not use that up. aiohttp
has no public way to make a response, so `_response` fills in what `ClientResponse.start` would.
"""

from __future__ import annotations

import asyncio
import http.client
import inspect
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import urlencode

from rolecast.calls.drivers import AsyncStream, unseen
from rolecast.calls.effects import Trouble, Whole
from rolecast.calls.hooks.dispatch import Patch, dispatch
from rolecast.calls.roles.live import LivePassage
from rolecast.calls.roles.passage import FRAMING
from rolecast.providers import HttpRequest

_BUFFER_BYTES = 2**18
_OF_THE_NETWORK = ("timeout", "ssl", "proxy", "proxy_auth", "proxy_headers")

_closing: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `aiohttp`."""
    yield module.ClientSession, "_request", _Hook(module).request


def classify(aiohttp: Any, error: Exception) -> Trouble | None:
    """What one of the module's errors says of the connection, if anything."""
    if isinstance(error, TimeoutError) and not isinstance(error, getattr(aiohttp, "ConnectionTimeoutError", ())):
        return "stalled"
    return "dropped" if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError) else None


class _Hook:
    def __init__(self, aiohttp: Any) -> None:
        self._aiohttp = aiohttp
        self._classify = partial(classify, aiohttp)
        self._content = type("StreamReader", (_Pulling, aiohttp.StreamReader), {})
        self._response_options = inspect.signature(aiohttp.ClientResponse).parameters.keys()

    def request(self, original: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> Any:
        return self._request(original, session, *args, **kwargs)

    async def _request(self, original: Any, session: Any, /, method: str, str_or_url: Any, **options: Any) -> Any:
        target = str_or_url if session._base_url is None else f"{str(session._base_url).rstrip('/')}/{str_or_url}"
        if (dispatcher := dispatch(method, target)) is None:
            return await original(method, str_or_url, **options)
        if options.get("data") is not None:
            await self._read_once(options)
        passage = None
        with dispatcher:
            url = session._build_url(str_or_url)
            if options.get("params"):
                url = url.update_query(options["params"])
            headers = session._prepare_headers(options.get("headers"))
            lower = {name.lower(): value for name, value in headers.items()}
            passage = dispatcher.passage(HttpRequest(method, str(url), lower, self._body(session, options)))
        if passage is None:
            return await original(method, str_or_url, **options)

        def begin(outgoing: HttpRequest, **own: Any) -> Any:
            if outgoing is passage.asked:
                return original(method, str_or_url, **(options | own))
            address = url if outgoing.url == passage.asked.url else type(url)(outgoing.url, encoded=True)
            kept = {name: value for name, value in outgoing.headers.items() if name not in FRAMING}
            own |= {"data": outgoing.body, "headers": {"content-type": "application/json"} | kept}
            if passage.moved:
                carried = {name: options[name] for name in _OF_THE_NETWORK if name in options}
                return self._elsewhere(session, method, address, carried | own)
            within = address if session._base_url is None else address.relative()
            return original(method, within, **(options | own | {"json": None, "params": None}))

        upstream: Any = None

        async def send(outgoing: HttpRequest) -> AsyncStream:
            nonlocal upstream
            upstream = await begin(outgoing, raise_for_status=False, auto_decompress=True)
            return _opened(upstream)

        if passage.direct:
            with unseen():
                return await begin(passage.request)
        result = await passage.acall(send, self._classify)
        is_verbatim = isinstance(passage, LivePassage) and passage.is_verbatim and not passage.reading.streamed
        if is_verbatim and isinstance(result, Whole) and "content-encoding" not in upstream.headers:
            response = upstream  # with its cookies and history, and at less cost than a new one
            self._fill(response, result)
        else:
            response = self._response(session, method.upper(), url, headers, result)
        check = session.raise_for_status if options.get("raise_for_status") is None else options["raise_for_status"]
        if callable(check):
            await check(response)
        elif check:
            response.raise_for_status()
        return response

    async def _elsewhere(self, session: Any, method: str, url: Any, options: dict[str, Any]) -> Any:
        """Over the session's connections, but with none of its headers, cookies or middlewares: they may hold a key."""
        shared = {"connector": session.connector, "timeout": session.timeout, "trust_env": session.trust_env}
        async with self._aiohttp.ClientSession(connector_owner=False, **shared) as bare:
            return await bare.request(method, url, allow_redirects=False, **options)

    async def _read_once(self, options: dict[str, Any]) -> None:
        """A file or an iterator can be read only once, so its bytes take its place in `options`."""
        data: Any = options.get("data")
        if isinstance(data, AsyncIterable) and not isinstance(data, self._aiohttp.Payload):
            options["data"] = b"".join([chunk async for chunk in data])
        elif hasattr(data, "read"):
            options["data"] = data.read()

    def _body(self, session: Any, options: dict[str, Any]) -> bytes:
        """A form is no LLM call, but may be a tool's, whose arguments its text fields are."""
        data = options.get("data")
        if options.get("json") is not None:
            data = (getattr(session, "_json_serialize_bytes", None) or session.json_serialize)(options["json"])
        elif isinstance(data, self._aiohttp.BytesPayload):
            data = data._value
        elif isinstance(data, self._aiohttp.FormData):
            data = urlencode([(kind["name"], value) for kind, _, value in data._fields if isinstance(value, str)])
        elif isinstance(data, Mapping | list | tuple):
            data = urlencode(data, doseq=True)
        if isinstance(data, str):
            return data.encode()
        return bytes(data) if isinstance(data, bytes | bytearray | memoryview) else b""

    def _response(self, session: Any, method: str, url: Any, sent: Any, result: Whole | AsyncStream) -> Any:
        aiohttp, loop = self._aiohttp, asyncio.get_running_loop()
        frozen = aiohttp.client_reqrep.CIMultiDictProxy
        options = {
            "writer": None,
            "continue100": None,
            "timer": None,
            "request_info": aiohttp.RequestInfo(url, method, frozen(sent), url),
            "traces": [],
            "loop": loop,
            "session": session,
            "stream_writer": SimpleNamespace(output_size=0),
        }
        response = session._response_class(
            method, url, **{k: options[k] for k in options.keys() & self._response_options}
        )
        response.version, response.status = aiohttp.HttpVersion11, result.status
        response.reason = http.client.responses.get(result.status, "")
        response._headers = frozen(type(sent)(result.headers))
        response._raw_headers = tuple((k.encode("latin-1"), v.encode("latin-1")) for k, v in result.headers)
        self._fill(response, result)
        return response

    def _fill(self, response: Any, result: Whole | AsyncStream) -> None:
        """Give a response the body of `result` to read."""
        loop = asyncio.get_running_loop()
        content = response.content = self._content(_NoFlowControl(), _BUFFER_BYTES, loop=loop)
        if isinstance(result, Whole):
            content.feed_data(result.body)
            content.feed_eof()
        else:
            content.source = response._connection = _Connection(result, loop)
            response._closed = False


class _Connection:
    """Stands where a response keeps its connection, and so hears when the agent is done with the stream."""

    protocol = None

    def __init__(self, stream: AsyncStream, loop: asyncio.AbstractEventLoop) -> None:
        self._stream, self._loop, self._open = stream, loop, True

    async def read(self) -> bytes:
        chunk = await anext(self._stream.chunks, b"")
        self._open = self._open and bool(chunk)
        return chunk

    def close(self) -> None:
        if self._open:
            self._open = False
            with suppress(RuntimeError):  # the garbage collector calls this from any thread, or after the loop's end
                self._loop.call_soon_threadsafe(self._start_closing)

    release = close

    def _start_closing(self) -> None:
        task = asyncio.ensure_future(self._stream.close())
        _closing.add(task)
        task.add_done_callback(_closing.discard)


class _Pulling:
    """A `StreamReader` that fetches its next chunk where aiohttp's would wait for the socket."""

    source: _Connection

    async def _wait(self: Any, func_name: str) -> None:
        try:
            chunk = await self.source.read()
        except Exception as error:
            self.set_exception(error)
            raise
        if chunk:
            self.feed_data(chunk)
        else:
            self.feed_eof()


class _NoFlowControl:
    """A reader that pulls has nothing to pause."""

    _reading_paused = False

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass


def _opened(response: Any) -> AsyncStream:
    async def close() -> None:
        if not response.content.at_eof():  # or else its connection is back in the pool already
            response.close()

    headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in response.raw_headers]
    return AsyncStream(response.status, headers, response.content.iter_any(), close)
