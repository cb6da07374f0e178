"""What becomes of a request to the gateway: refused, or addressed to a configured upstream with the real key. No I/O.

The host comes from the configuration alone. A request chooses only among upstreams, and a path below the base URL.
"""

from __future__ import annotations

import hmac
import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

import h11

from rolecast.calls.effects import Headers, Whole
from rolecast.calls.gateway.upstreams import Upstream, stand_ins
from rolecast.providers import HttpRequest, might_be_call

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_ONE_HOP = re.compile(r"connection|keep-alive|proxy-.*|te|trailer|upgrade|transfer-encoding|content-length")
_NOT_SENT = re.compile(r"host|expect|http2-settings|accept-encoding|forwarded|x-forwarded-.*|x-(original|rewrite)-url")
_NOT_RETURNED = re.compile(r"content-encoding|set-cookie|alt-svc")
_CLIMBS = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)")
_NO_TOKEN = (
    "Send this evaluation's token as the API key. It is in OPENAI_API_KEY and the like. "
    "A stored login, or Bedrock's or Vertex's own credentials, cannot be metered."
)


class Refused(Exception):
    """The request goes no further. With `halts`, the fault lies in the search's settings and not with the agent."""

    def __init__(self, status: int, message: str, *, halts: bool = False) -> None:
        super().__init__(message)
        self.status, self.halts = status, halts

    def response(self) -> Whole:
        """In a shape from which every SDK reads the message."""
        message = f"rolecast's gateway: {self}"
        body = json.dumps({"error": {"message": message, "type": "rolecast_refused"}, "message": message}).encode()
        return Whole(self.status, [("content-type", "application/json"), ("x-should-retry", "false")], body)


def address(head: h11.Request, upstreams: Mapping[str, Upstream], token: str) -> tuple[HttpRequest, Upstream]:
    """The request to send, still without its body, and where it goes. Raises `Refused`."""
    method, (path, _, query) = head.method.decode(), head.target.decode("latin-1").partition("?")
    headers = joined(head.headers)
    offered = {name: headers.pop(name).rpartition(" ")[2] for name in _KEY_HEADERS if name in headers}
    if found := re.search(
        f"(?:^|&)key=({token}[^&]*)", query
    ):  # Gemini's. It moves to a header, since URLs get logged.
        offered["x-goog-api-key"], query = found[1], query.replace(found[0], "").lstrip("&")
    carriers = {
        name: n
        for name, value in offered.items()
        for n, stand_in in enumerate(stand_ins(token))
        if hmac.compare_digest(value.encode(), stand_in.encode())
    }
    if not carriers:
        raise Refused(401, _NO_TOKEN)

    upstream, path = _destination(method, path, upstreams)
    if headers.get("content-encoding", "identity") != "identity" and might_be_call(method, path):
        raise Refused(415, "A compressed request cannot be metered. Send it uncompressed.")
    headers = forwarded(headers)
    for name, n in carriers.items():
        if n < len(upstream.keys):
            headers[name] = f"Bearer {upstream.keys[n]}" if name == "authorization" else upstream.keys[n]
    return HttpRequest(method, f"{upstream.origin}{path}{'?' if query else ''}{query}", headers, b""), upstream


def joined(raw: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """A request's headers by their names in lower case. The values of a repeated one are joined."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw:
        name, value = raw_name.decode().lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def forwarded(headers: Mapping[str, str]) -> dict[str, str]:
    """Those of a request's headers that the upstream gets. Raises `Refused` for a WebSocket."""
    if headers.get("upgrade", "").lower() == "websocket":
        raise Refused(426, "Calls over a WebSocket cannot be metered. Use HTTP.")
    kept = {k: v for k, v in headers.items() if not _ONE_HOP.fullmatch(k) and not _NOT_SENT.fullmatch(k)}
    return kept | {"accept-encoding": "gzip"}


def is_plain(path: str) -> bool:
    """Whether a path stays below the base URL that it is added to, however the upstream decodes it."""
    return "#" not in path and not _CLIMBS.search(unquote(unquote(path)))


def returned(headers: Headers) -> Headers:
    """Those of a response's headers that the program gets with the decoded body."""
    return [(k, v) for k, v in headers if not _ONE_HOP.fullmatch(k.lower()) and not _NOT_RETURNED.fullmatch(k.lower())]


def _destination(method: str, target: str, upstreams: Mapping[str, Upstream]) -> tuple[Upstream, str]:
    found = re.fullmatch(r"/(\w+)(/.*)?", target)
    if not found or not is_plain(target):
        raise Refused(400, "It is not a proxy. Call a plain path below OPENAI_BASE_URL or the like.")
    name, path = found[1], found[2] or ""
    if (upstream := upstreams.get(name)) is not None and upstream.origin is None:
        fix = f"Add its base URL to upstreams, as in {{{name!r}: 'https://...'}}."
        message = f"The command called {name}, which is not one of its upstreams. {fix}"
        raise Refused(403, message, halts=might_be_call(method, path))
    if upstream is None or not f"{path}/".startswith(f"{upstream.path}/"):
        raise Refused(404, "This path is below no upstream. Add to OPENAI_BASE_URL or the like, and keep its path.")
    return upstream, path
