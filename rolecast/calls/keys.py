"""What is fixed for a call's URL and headers: where it goes, whose account it is, and which parts are credentials.

Stored replies are found by hashes of an address's `head` and `path`, so what goes into those must not change.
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


class CallAddress(NamedTuple):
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


class Addresses(dict[tuple[str, str, tuple[str, ...], tuple[str, ...]], CallAddress]):
    """The addresses that a search has called, by method, URL, and the names and values of the `telling_headers`.

    It tells `secrets` of their credentials. Safe from any thread.
    """

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets

    def __missing__(self, fixed: tuple[str, str, tuple[str, ...], tuple[str, ...]]) -> CallAddress:
        method, url, names, values = fixed
        address = _address(HttpRequest(method, url, dict(zip(names, values, strict=True)), b""))
        for secret in address.credentials:
            self.secrets.add(secret)
        if len(self) >= _MOST_ADDRESSES:
            self.clear()
        self[fixed] = address
        return address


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
def telling_headers(names: tuple[str, ...]) -> tuple[str, ...]:
    """Those of a request's headers that can change the reply, or say who pays."""
    return tuple(name for name in names if carries_credential(name) or _SHAPES_REPLY.match(name) or name in _PAYERS)


def _address(request: HttpRequest) -> CallAddress:
    url = urlsplit(request.url)
    host = f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}"
    query = [pair for pair in _query(url.query) if not (carries_credential(pair[0]) or _SIGNING.match(pair[0].lower()))]
    headers = [pair for pair in request.headers.items() if _SHAPES_REPLY.match(pair[0])]
    head = ascii((request.method.upper(), host, url.path, sorted(query), sorted(headers))) + "\n"
    secrets = credentials(request)
    return CallAddress(host, _account(request, secrets), secrets, head.encode(), ascii(url.path).encode())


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
