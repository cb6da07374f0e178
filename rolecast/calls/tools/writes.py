"""Reads an HTTP request of the agent's own as a call of a tool. No I/O."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from typing import Any
from urllib.parse import parse_qs, urlsplit

from rolecast.calls.tools.guard import Guard
from rolecast.calls.tools.spelling import requests_meant
from rolecast.core.secrets import MASK, carries_credential, is_real, names_credential
from rolecast.core.tools import Policy, Tools
from rolecast.providers import HttpRequest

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
_OPAQUE = re.compile(r"(?=.*\d)[\w+=%.-]{20,}")
# The address of a webhook, or of a Telegram bot, holds its credential.
_KEY_IN_PATH = re.compile(r"(^POST (?=\S*hook)\S*/)(?=[^/]*[0-9A-Z])[\w=-]{20,}\Z|(/bot)\d+(?::|%3A)[\w-]{20,}")
_TOKEN_PATH = re.compile(r"(?i)token|oauth")


def policy_of(guard: Guard, request: HttpRequest) -> tuple[str, Policy | None]:
    """The tool's name, such as `POST shop.example:8443/orders`, and its policy. The user may leave out the port.

    A request that a library makes for itself is `read`, unless the user wrote its whole name. A credential in the
    path is replaced by `*`, since the name is stored, shown, and written to the search file.
    """
    url = urlsplit(request.url)
    address = url.netloc.rpartition("@")[2].lower()
    host = re.sub(r":\d*\Z", "", address)
    address = address.removesuffix(f":{_USUAL_PORTS.get(url.scheme)}")
    name = f"{request.method.upper()} {address}{url.path or '/'}"
    tools = _for_address(guard.tools, host, address)
    if _is_housekeeping(request, name):
        return name, tools.to_dict().get(name, "read")
    return _KEY_IN_PATH.sub(r"\1\2*", name), tools.policy(name) or guard.default


@functools.lru_cache(maxsize=64)
def _for_address(tools: Tools, host: str, address: str) -> Tools:
    """The policies with this host's port in their names, and with the other spellings of the requests that are held."""
    policies = list(tools.policies)
    policies += [(each, policy) for name, policy in tools.policies if policy == "hold" for each in requests_meant(name)]
    return Tools(tuple((pattern.replace(f"{host}/", f"{address}/", 1), policy) for pattern, policy in policies))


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
        return _form(text) if "urlencoded" in kind else text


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
