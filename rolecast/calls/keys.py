"""What makes two calls the same call, and which of their headers are credentials or worth storing.

Stored replies are found by these hashes, so what goes into them must not change.
"""

from __future__ import annotations

import re
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from rolecast.core.secrets import Secrets, carries_credential
from rolecast.providers import HttpRequest

_SIGNING = re.compile(r"x-(amz|goog)-(date|expires|algorithm|signedheaders)$")
_SHAPES_REPLY = re.compile(r"(?!x-stainless-).*(version|beta)|x-amzn-bedrock-|azureml-model-deployment$")
_AWS_KEY = re.compile(r"^AWS4-\S+ Credential=(\w+)")
_SHORT_LIVED = ("eyJ", "ya29.")  # a JSON Web Token, and Google's access token
_PAYERS = ("openai-organization", "openai-project", "x-goog-user-project")
_WORTH_KEEPING = re.compile(r"content-type$|(x-|x-amzn-|apim-)?request-?id$|openai-(model|version)$|x-amzn-bedrock-")
_MOST_ADDRESSES = 256  # a signed request has new headers every time


class Address(NamedTuple):
    """What is fixed for a URL and a key, and so is worked out once.

    `host` is `host:port`, with no user or password. `account` tells apart those whom a provider limits apart: it is a
    short hash, which gives no credential back. `head` is all but the body that can change the reply; credentials,
    dates and SDK telemetry are no part of it. `path` is the URL's path alone.
    """

    host: str
    account: bytes
    credentials: tuple[str, ...]
    head: bytes
    path: bytes


class Addresses:
    """The addresses that a search has called. It tells `secrets` of their credentials. Safe from any thread."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._known: dict[tuple[object, ...], Address] = {}

    def of(self, request: HttpRequest) -> Address:
        """The request's address."""
        headers = request.headers
        names = _telling_headers(tuple(headers))
        fixed = request.method, request.url, names, *map(headers.get, names)
        if (address := self._known.get(fixed)) is None:
            address = _address(request)
            for secret in address.credentials:
                self.secrets.add(secret)
            if len(self._known) >= _MOST_ADDRESSES:
                self._known.clear()
            self._known[fixed] = address
        return address


def digest(address: Address, body: bytes) -> bytes:
    """A hash of all that can change the reply."""
    return sha256(address.head + body).digest()


def wording(address: Address, body: bytes) -> str:
    """A short hash of what is asked. A server's new port or an SDK's new headers are no edit to the agent."""
    return sha256(address.path + body).hexdigest()[:16]


def key(digest: bytes, times_sent: int, repeat: int = 0, row: str = "") -> bytes:
    """The cache key of a request. Each time that an evaluation sends it, and each repeat, is a sample of its own."""
    sample = b"%d/%d" % (times_sent, repeat) if repeat else b"%d" % times_sent  # stored keys have no repeat 0
    return sha256(digest + sample + (b"@" + row.encode() if row else b"")).digest()


def credentials(request: HttpRequest) -> tuple[str, ...]:
    """The secrets that a request carries. An AWS signature is good for that request alone, so it is not one."""
    url = urlsplit(request.url)
    fields = [*request.headers.items(), *_query(url.query)]
    values = [value for name, value in fields if carries_credential(name) and not value.startswith("AWS4-")]
    return tuple(value.split()[-1] for value in (*values, url.password or "") if value.strip())


@lru_cache(maxsize=1024)
def is_worth_storing(header: str) -> bool:
    """Whether a cache hit repeats a response's header of this name. Cookies, accounts and quotas are left out."""
    return bool(_WORTH_KEEPING.match(header.lower()))


@lru_cache(maxsize=256)
def _telling_headers(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if carries_credential(name) or _SHAPES_REPLY.match(name) or name in _PAYERS)


def _address(request: HttpRequest) -> Address:
    url = urlsplit(request.url)
    host = f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}"
    query = [pair for pair in _query(url.query) if not (carries_credential(pair[0]) or _SIGNING.match(pair[0].lower()))]
    headers = [pair for pair in request.headers.items() if _SHAPES_REPLY.match(pair[0])]
    head = ascii((request.method.upper(), host, url.path, sorted(query), sorted(headers))) + "\n"
    secrets = credentials(request)
    return Address(host, _account(request, secrets), secrets, head.encode(), ascii(url.path).encode())


def _account(request: HttpRequest, secrets: tuple[str, ...]) -> bytes:
    """A token that is renewed every hour, or a signature for one request, says nothing of whose the account is."""
    signer = _AWS_KEY.search(request.headers.get("authorization", ""))
    lasting = [secret for secret in secrets if not secret.startswith(_SHORT_LIVED)]
    if presigned := dict(_query(urlsplit(request.url).query)).get("X-Amz-Credential"):
        lasting = [presigned.partition("/")[0]]
    names = [*lasting, signer[1] if signer else "", *(request.headers.get(name, "") for name in _PAYERS)]
    return sha256(ascii(names).encode()).digest()[:8]


def _query(text: str) -> list[tuple[str, str]]:
    return parse_qsl(text, keep_blank_values=True, errors="backslashreplace")
