"""`rolecast serve`: an HTTP proxy through which a service in any language is recorded, or gets a pick's models.

It passes on the caller's own key, and sends requests only to the providers' addresses in its own environment.
"""

from __future__ import annotations

import asyncio
import functools
import hmac
import ipaddress
import re
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from yarl import URL

from rolecast.calls.drivers import AsyncStream
from rolecast.calls.effects import Whole
from rolecast.calls.gateway.addressing import Refused, forwarded, is_plain, joined, returned
from rolecast.calls.gateway.upstreams import usual_base_url
from rolecast.calls.hooks.aiohttp import classify
from rolecast.calls.roles.deployed import Deployment
from rolecast.calls.roles.steering import Steering
from rolecast.core.errors import ConfigError, StoreError
from rolecast.live.experiment import checked_score
from rolecast.live.recording import Recording
from rolecast.live.sides import hashed
from rolecast.live.status import status_of
from rolecast.live.worker import RolloutWorker
from rolecast.providers import HttpRequest, mapping, might_be_call, parse

BASE_PATHS = {"/openai/v1": "openai", "/anthropic": "anthropic", "/gemini": "gemini"}
TOKEN_VARIABLE = "ROLECAST_TOKEN"
MOST_BODY = 64 * 2**20  # above what any of the three providers accepts in one call

_RUN, _ROLE, _TOKEN = "x-rolecast-run", "x-rolecast-role", "x-rolecast-token"
_PORT = re.compile(r":\d+$")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=600)
_DRAIN_S = 30.0  # for the calls under way when it is told to stop
_Send = Callable[[HttpRequest], Awaitable[AsyncStream]]


def is_loopback(host: str | None) -> bool:
    """Whether a name or an address can be reached from this machine alone."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class ProxySettings:
    """Where the proxy listens, the token that callers must then give, and the upstream behind each base path.

    Raises a `ConfigError` if these are unsafe or cannot work.
    """

    def __init__(self, host: str, port: int, environ: Mapping[str, str]) -> None:
        self.host = host
        self.port = port
        self.token = environ.get(TOKEN_VARIABLE, "").strip()
        if not self.token and not is_loopback(host):
            raise ConfigError(
                f"Other machines can reach {host}, so the proxy needs a token. Set {TOKEN_VARIABLE} to a long random "
                f"text, and have callers send it in the header {_TOKEN}."
            )
        self.upstreams = {path: usual_base_url(name, environ) for path, name in BASE_PATHS.items()}
        for path, upstream in self.upstreams.items():
            url = URL(upstream)
            if url.port == port and (url.host == host or is_loopback(url.host)):
                raise ConfigError(
                    f"The {BASE_PATHS[path]} base URL in this environment is the proxy's own address, so it would call "
                    "itself. Set that variable for your service only."
                )


class Proxy:
    """With no `deployment` it only forwards. With one and no `worker` it applies the pick, and else it rolls it out."""

    def __init__(
        self,
        settings: ProxySettings,
        deployment: Deployment | None,
        worker: RolloutWorker | None,
        recording: Recording | None,
    ) -> None:
        self._settings = settings
        self._deployment = deployment
        self._worker = worker
        self._recording = recording

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Serve within this block, whose value is the proxy's URL. Raises a `ConfigError` if the port is taken."""
        app = web.Application(client_max_size=MOST_BODY)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=_DRAIN_S)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("user-agent", "content-type", "accept"),
            timeout=_TIMEOUT,
        ) as self._client:
            await runner.setup()
            try:
                host, port = self._settings.host, self._settings.port
                try:
                    await web.TCPSite(runner, host, port, backlog=4096).start()
                except OSError as error:
                    raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
                yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
            finally:
                await runner.cleanup()

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        try:
            headers = joined(incoming.raw_headers)
            self._admit(headers)
            if (incoming.content_length or 0) > MOST_BODY:
                raise web.HTTPRequestEntityTooLarge(MOST_BODY, incoming.content_length or 0)
            if (incoming.method, incoming.path) == ("POST", "/outcomes"):
                return self._take_outcome(await incoming.read())
            if (incoming.method, incoming.path) == ("GET", "/status"):
                return await self._status()
            return await self._forward(incoming, headers)
        except web.HTTPRequestEntityTooLarge:
            refused = Refused(413, f"The body is larger than {MOST_BODY >> 20} MiB.")
        except ConfigError as error:
            refused = Refused(400, str(error))
        except Refused as error:
            refused = error
        return _response(refused.response())

    def _admit(self, headers: Mapping[str, str]) -> None:
        if token := self._settings.token:
            offered = headers.get(_TOKEN) or headers.get("authorization", "").removeprefix("Bearer ")
            if not hmac.compare_digest(offered.encode("latin-1"), token.encode()):
                raise Refused(401, f"Send the value of {TOKEN_VARIABLE} in the header {_TOKEN}.")
            return
        # A web page can make a browser on this machine call loopback, under the page's own host name too.
        name = _PORT.sub("", headers.get("host", "localhost")).strip("[]").lower()
        if "origin" in headers or not is_loopback(name):
            raise Refused(403, f"With no {TOKEN_VARIABLE} set, it serves only programs that call a loopback address.")

    def _take_outcome(self, body: bytes) -> web.Response:
        worker = self._rollout()
        fields = mapping(parse(body))
        if type(run := fields.get("run")) not in (str, int):
            raise Refused(400, 'Send JSON such as {"run": "the value of x-rolecast-run", "score": 1}.')
        worker.outcome(hashed(worker.name, str(run)), checked_score("score", fields.get("score")))
        return web.json_response({"ok": True})

    async def _status(self) -> web.Response:
        worker = self._rollout()
        try:
            return web.json_response(status_of(worker.name, await asyncio.to_thread(worker.sync)).to_dict())
        except StoreError as error:
            raise Refused(503, str(error)) from None

    def _rollout(self) -> RolloutWorker:
        if self._worker is None:
            raise Refused(404, "There is no rollout here. Start the proxy with an export and --store.")
        return self._worker

    async def _forward(self, incoming: web.Request, headers: dict[str, str]) -> web.StreamResponse:
        url = self._upstream_url(incoming.raw_path)
        run = incoming.headers.get(_RUN)
        sent = {name: value for name, value in forwarded(headers).items() if not name.startswith("x-rolecast-")}
        sent.pop("content-encoding", None)  # the server has decompressed the body
        if token := self._settings.token:  # an SDK may send it as its key, in any of several headers
            sent = {name: value for name, value in sent.items() if value.removeprefix("Bearer ") != token}
        request = HttpRequest(incoming.method, url, sent, await incoming.read())
        if not might_be_call(request.method, url):
            return await _relay(incoming, self._send(request))
        send = functools.partial(self._send_and_record, run) if self._recording else self._send
        role = incoming.headers.get(_ROLE)
        if (worker := self._worker) is None or not run:
            return await _relay(incoming, self._call(request, None, role, send))
        turn = worker.enter(hashed(worker.name, run))
        try:
            return await _relay(incoming, self._call(request, turn.steering(), role, send))
        finally:
            turn.leave(raised=False)  # the caller may retry a failed call, and still do well

    def _upstream_url(self, target: str) -> str:
        path, mark, query = target.partition("?")
        for base, upstream in self._settings.upstreams.items():
            if path.startswith(f"{base}/") and is_plain(path):
                return f"{upstream}{path.removeprefix(base)}{mark}{query}"
        raise Refused(404, f"Call a plain path below one of {', '.join(BASE_PATHS)}.")

    def _call(
        self, request: HttpRequest, steering: Steering | None, role: str | None, send: _Send
    ) -> Awaitable[Whole | AsyncStream]:
        passage = self._deployment and self._deployment.passage(request, steering, role)
        return passage.acall(send, functools.partial(classify, aiohttp)) if passage else send(request)

    async def _send(self, request: HttpRequest) -> AsyncStream:
        url = URL(request.url, encoded=True)
        response = await self._client.request(
            request.method,
            url,
            headers=forwarded(request.headers),
            data=request.body or None,
            allow_redirects=False,
            proxy=_outbound_proxy(url.scheme, url.host or ""),
        )

        async def close() -> None:
            response.release()

        return AsyncStream(response.status, list(response.headers.items()), response.content.iter_any(), close)

    async def _send_and_record(self, run: str | None, request: HttpRequest) -> AsyncStream:
        assert self._recording is not None
        started_at = time.time()
        return self._recording.of(run, request, await self._send(request), started_at)


async def _relay(incoming: web.Request, answer: Awaitable[Whole | AsyncStream]) -> web.StreamResponse:
    """Pass a reply on as it comes. The names of errors are given, and not their messages, which may hold a key."""
    try:
        reply = await answer
    except (aiohttp.ClientError, TimeoutError) as error:
        failed = Refused(502, f"The provider gave no answer: {type(error).__name__}.").response()
        return _response(Whole(failed.status, [("content-type", "application/json")], failed.body))  # SDKs may retry
    if isinstance(reply, Whole):
        return _response(reply)
    response = web.StreamResponse(status=reply.status, headers=returned(reply.headers))
    try:
        await response.prepare(incoming)
        async for chunk in reply.chunks:
            await response.write(chunk)
    except Exception:
        if incoming.transport:
            incoming.transport.close()  # with no last chunk, so that the caller does not take a part for the whole
    finally:
        await reply.close()
    return response


def _response(whole: Whole) -> web.Response:
    return web.Response(status=whole.status, headers=returned(whole.headers), body=whole.body)


@functools.lru_cache(maxsize=64)
def _outbound_proxy(scheme: str, host: str) -> str | None:
    """As HTTPS_PROXY and NO_PROXY say. aiohttp's own `trust_env` would read them, and .netrc, for every call."""
    return None if is_loopback(host) or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
