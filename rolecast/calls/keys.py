"""What makes two calls the same call, and what of a request or response must never be stored."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from rolecast.providers import HttpRequest

_CREDENTIAL = re.compile(r"(^|[-_])(authorization|auth|(api)?key|token|secret|password|sig|signature|credential)$")
_NOT_CREDENTIAL = re.compile(r"idempotency")
_SIGNING = re.compile(r"x-(amz|goog)-(date|expires|algorithm|signedheaders)$")
_SHAPES_REPLY = re.compile(r"(?!x-stainless-).*(version|beta)|x-amzn-bedrock-|azureml-model-deployment$")
_AWS_KEY = re.compile(r"^AWS4-\S+ Credential=(\w+)")
_SHORT_LIVED = ("eyJ", "ya29.")  # a JSON Web Token, and Google's access token
_PAYERS = ("openai-organization", "openai-project", "x-goog-user-project")
_WORTH_KEEPING = re.compile(r"content-type$|(x-|x-amzn-|apim-)?request-?id$|openai-(model|version)$|x-amzn-bedrock-")


def digest(request: HttpRequest) -> bytes:
    """A hash of all that can change the reply. Credentials, dates and SDK telemetry are no part of it."""
    where = _where(request.url)
    headers = sorted([pair for pair in request.headers.items() if _shapes_reply(pair[0])])
    head = ascii((request.method.upper(), where.host, where.path, where.query, headers))
    return hashlib.sha256(head.encode() + b"\n" + request.body).digest()


def wording(request: HttpRequest) -> str:
    """A short hash of what is asked. A server's new port or an SDK's new headers are no edit to the agent."""
    return hashlib.sha256(ascii(_where(request.url).path).encode() + request.body).hexdigest()[:16]


def key(digest: bytes, times_sent: int, repeat: int = 0, row: str = "") -> bytes:
    """The cache key of a request. Each time that an evaluation sends it, and each repeat, is a sample of its own."""
    sample = b"%d/%d" % (times_sent, repeat) if repeat else b"%d" % times_sent  # stored keys have no repeat 0
    return hashlib.sha256(digest + sample + (b"@" + row.encode() if row else b"")).digest()


def host(request: HttpRequest) -> str:
    """`host:port`, with no user or password."""
    return _where(request.url).host


def credentials(request: HttpRequest) -> tuple[str, ...]:
    """The secrets that a request carries. An AWS signature is good for that request alone, so it is not one."""
    values = [value for name, value in request.headers.items() if _is_credential(name) and value[:5] != "AWS4-"]
    return tuple([value.split()[-1] for value in (*values, *_where(request.url).secrets) if value.strip()])


def account(request: HttpRequest, credentials: tuple[str, ...]) -> bytes:
    """Tells apart those whom a provider limits apart. It is a short hash, which gives no credential back.

    A token that is renewed every hour, or for each request, says nothing of whose it is.
    """
    signer = _AWS_KEY.search(request.headers.get("authorization", ""))
    lasting = [secret for secret in credentials if not secret.startswith(_SHORT_LIVED)]
    names = [*lasting, signer[1] if signer else "", *(request.headers.get(name, "") for name in _PAYERS)]
    return hashlib.sha256(ascii(names).encode()).digest()[:8]


def storable(headers: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """The response headers that a cache hit repeats. Cookies, accounts and quotas are left out."""
    return tuple([pair for pair in headers if _is_worth_keeping(pair[0])])


def leaks(secrets: Iterable[str], headers: Iterable[tuple[str, str]], body: bytes) -> bool:
    """Whether a response repeats a credential. Placeholders for local servers, such as `anything`, do not count."""
    text = "\n".join(value for _, value in headers)
    real = (secret for secret in secrets if len(secret) >= 16 or (len(secret) >= 8 and not secret.isalpha()))
    return any(secret in text or secret.encode(errors="replace") in body for secret in real)


class _Where(NamedTuple):
    """A URL, with what can change a reply apart from its `secrets`."""

    host: str
    path: str
    query: list[tuple[str, str]]
    secrets: tuple[str, ...]


def _where(url: str) -> _Where:
    """An agent calls the same few addresses over and over. One that holds a secret is not remembered."""
    return _parsed(url) if "@" in url or "=" in url else _remembered(url)


def _parsed(url: str) -> _Where:
    parts = urlsplit(url)
    pairs = parse_qsl(parts.query, keep_blank_values=True, errors="backslashreplace")
    query = sorted(pair for pair in pairs if not _is_credential(pair[0]) and not _SIGNING.match(pair[0].lower()))
    secrets = [value for name, value in pairs if _is_credential(name) and not value.startswith("AWS4-")]
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return _Where(f"{parts.hostname}:{port}", parts.path, query, (*secrets, parts.password or ""))


_remembered = lru_cache(maxsize=256)(_parsed)


@lru_cache(maxsize=1024)
def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name.lower())) and not _NOT_CREDENTIAL.search(name.lower())


@lru_cache(maxsize=1024)
def _shapes_reply(name: str) -> bool:
    return bool(_SHAPES_REPLY.match(name))


@lru_cache(maxsize=1024)
def _is_worth_keeping(name: str) -> bool:
    return bool(_WORTH_KEEPING.match(name.lower()))
