"""Reads an HTTP request of the agent's own as a call of a tool. No I/O."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from typing import Any
from urllib.parse import parse_qs, urlsplit

from rolecast.calls.tools.guard import Guard
from rolecast.calls.tools.spelling import requests_meant, shared_part
from rolecast.core.secrets import MASK, carries_credential, is_real, names_credential
from rolecast.core.tools import Policy, Tools
from rolecast.providers import HttpRequest, read_request

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_USUAL_PORTS = {"http": 80, "https": 443}
_LONGEST_BODY = 1_000_000
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
# Requests that libraries make for themselves, and that change nothing in the user's business. Which run makes one is
# chance: the first fetches a token for all, and any may start the thread that exports traces.
_HOUSEKEEPING = re.compile(
    r"POST \S*(?:/messages/count_tokens|/responses/input_tokens|/model/[^/]+/count-tokens|/v1/moderations)"
    r"|POST \S*/models/[^/]+(?::|%3A)(?:countTokens|computeTokens)"
    r"|POST \S*/v1/traces/ingest|POST \S*/api/public/(?:ingestion|otel/v1/traces)"
    r"|(?:POST|PATCH) (?:[\w-]+\.)*smith\.langchain\.com/(?:api/v1/)?runs\S*"
    r"|POST iamcredentials\.googleapis\.com/\S*:generate(?:Access|Id)Token"
    r"|POST sts(?:\.[\w-]+)?\.(?:amazonaws|googleapis)\.com/(?:v1/token)?|POST oidc\.[\w-]+\.amazonaws\.com/token"
    r"|PUT \S*/latest/api/token|POST \S*\.ingest\.(?:\w+\.)?sentry\.io/api/\d+/envelope/"
)
_OTLP = re.compile(r"/v1/(?:traces|metrics|logs)\Z")
_ONE_USE = re.compile(r"(?i)idempoten\w*[-_]?\w*|nonce|client_?(?:request_?)?token")  # random in every request
# A value and its name, in a member of an XML-RPC struct, an XML element, or a part of a multipart form.
_NAMED_VALUE = re.compile(
    r"(?P<opening><name>(?P<member>[^<]*+)</name>\s*+<value>(?:\s*+<string>)?"
    r"|<(?:[\w.-]++:)?(?P<element>[\w.-]++)[^<>]*+>"
    r'|; name="(?P<part>[^"\r]*+)"\r\n\r\n)'
    r"(?P<value>(?(part)[^\r]++|[^<]++(?=</)))"
)
_OPAQUE = re.compile(r"(?=.*\d)[\w+=%.-]{20,}")
# The address of a webhook, or of a Telegram bot, holds its credential.
_KEY_IN_PATH = re.compile(r"(^POST (?=\S*hook)\S*/)(?=[^/]*[0-9A-Z])[\w=-]{20,}\Z|(/bot)\d+(?::|%3A)[\w-]{20,}")
_OFFERS_TOOLS = re.compile(rb'"(?:tools|functions|toolConfig)"')
_TOKEN_PATH = re.compile(r"(?i)token|oauth")
_MISSPELT = (
    "The name {written!r} is held, but the agent's request is {name!r}. Correct the name or, if they are different "
    "requests, give this one a policy under its own name."
)
_UNREAD = (
    "The request {name!r} offers the held tool {tool!r} to a model, through an API whose replies rolecast cannot read, "
    "so the tool could not be held. If no model answers that request, give it a policy under its own name."
)


def policy_of(guard: Guard, request: HttpRequest) -> tuple[str, Policy | None]:
    """The tool's name and its policy, as `read_write` gives them."""
    return read_write(guard, request)[:2]


def read_write(guard: Guard, request: HttpRequest) -> tuple[str, Policy | None, str | None]:
    """The tool's name, such as `POST shop.example:8443/orders`, its policy, and any doubt that leaves it without one.

    The user may leave out the port. A request that a library makes for itself is `read`, unless the user wrote its
    whole name. A credential in the path is replaced by `*`, since the name is stored, shown, and written to the search
    file.
    """
    url, method = urlsplit(request.url), request.method.upper()
    address = url.netloc.rpartition("@")[2].lower()
    host = re.sub(r":\d*\Z", "", address)
    address = address.removesuffix(f":{_USUAL_PORTS.get(url.scheme)}")
    name = f"{method} {address}{url.path or '/'}"
    tools = _for_address(guard.tools, method, host, address)
    if _is_housekeeping(request, name):
        return name, tools.to_dict().get(name, "read"), None
    policy, shown = tools.policy(name) or guard.default, _KEY_IN_PATH.sub(r"\1\2*", name)
    doubt = _doubt(guard, tools, request, shown, policy) if guard.holds and policy in ("read", "run") else None
    return shown, None if doubt else policy, doubt


def _doubt(guard: Guard, tools: Tools, request: HttpRequest, name: str, policy: Policy | None) -> str | None:
    """Why a request that only a wide pattern lets through may get round a `hold`, in words for the user."""
    allowing = [written for written, own in tools.policies if own != "hold" and Tools(((written, own),)).policy(name)]
    if name in allowing:
        return None
    for written, own in guard.tools.policies:
        part = shared_part(written, name, policy) if own == "hold" else None
        if part and not any(part in pattern for pattern in allowing):
            return _MISSPELT.format(written=written, name=name)
    offered = read_request(request.body).tools if _OFFERS_TOOLS.search(request.body) else ()
    held = next((tool.name for tool in offered if guard.policy(tool.name) == "hold"), None)
    return held and _UNREAD.format(name=name, tool=held)


@functools.lru_cache(maxsize=64)
def _for_address(tools: Tools, method: str, host: str, address: str) -> Tools:
    """The policies with this host's port in their names, and with the other spellings of the requests that are held."""

    def with_port(pattern: str) -> str:
        return pattern.replace(f"{host}/", f"{address}/", 1)

    written = [(with_port(name), policy) for name, policy in tools.policies]
    held = (name for name, policy in tools.policies if policy == "hold")
    meant = (with_port(each) for name in held for each in requests_meant(name, method, address))
    exact = {name for name, _ in written if "*" not in name}
    return Tools((*written, *((name, "hold") for name in meant if name not in exact)))


def _is_housekeeping(request: HttpRequest, name: str) -> bool:
    """Whether the request only fetches an access token, counts tokens, or exports traces."""
    if _HOUSEKEEPING.fullmatch(name):
        return True
    if _OTLP.search(name):
        return "otlp" in request.headers.get("user-agent", "").lower() or request.body.startswith(b'{"resource')
    return bool(_TOKEN_PATH.search(name)) and b"grant_type" in request.body


def arguments(request: HttpRequest) -> Any:
    """The fields of the request's JSON or form. Any other body is under `body`, and the URL's query under `query`."""
    body = _body(request)
    given = body if isinstance(body, dict) else {"body": body}
    fields = {name: value for name, value in given.items() if not _ONE_USE.fullmatch(name)}
    if query := _form(urlsplit(request.url).query):
        return {"query": query, "body": fields} if "query" in fields else {"query": query, **fields}
    return fields


def _body(request: HttpRequest) -> Any:
    body, kind = request.body, request.headers.get("content-type", "")
    if boundary := _BOUNDARY.search(kind):  # it is random, so two equal uploads would differ in it
        body = body.replace(boundary[1].encode(), b"")
    try:
        if len(body) <= _LONGEST_BODY:
            return _decoded(body.decode(), kind) if body else {}
    except UnicodeDecodeError:
        pass
    return f"sha256:{hashlib.sha256(body).hexdigest()}"


def _decoded(text: str, kind: str) -> Any:
    try:
        return json.loads(text, parse_constant=str, object_hook=_masked)
    except (ValueError, RecursionError):
        return _form(text) if "urlencoded" in kind else _NAMED_VALUE.sub(_masked_value, text)


def _masked_value(found: re.Match[str]) -> str:
    name = found["member"] or found["element"] or found["part"]
    return found["opening"] + MASK if _is_credential(name, found["value"]) else found[0]


def _form(text: str) -> dict[str, Any]:
    fields = parse_qs(text, keep_blank_values=True)
    return _masked({name: values[0] if len(values) == 1 else values for name, values in fields.items()})


def _masked(fields: dict[str, Any]) -> dict[str, Any]:
    """The agent's code may add a credential that nothing else has shown, such as the password of a login."""
    return {name: MASK if _is_credential(name, value) else value for name, value in fields.items()}


def _is_credential(name: str, value: object) -> bool:
    if not isinstance(value, str):
        return False
    # A short `key` or `token` may be the name of a file or of a coin, and a wrong one must show.
    return names_credential(name) or (carries_credential(name) and is_real(value) and bool(_OPAQUE.fullmatch(value)))
