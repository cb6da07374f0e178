"""Providers' wire formats: which requests are LLM calls, and what their replies say was used. No I/O.

A call is known by its path, since gateways and local servers share the providers' paths, and then by its body,
since an agent's tools may share them too.
"""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from rolecast.providers.formats import anthropic, bedrock, gemini, ollama, openai
from rolecast.providers.formats.endpoint import Asked
from rolecast.providers.formats.fields import parse
from rolecast.providers.formats.paid import paid
from rolecast.providers.formats.protocol import Endpoint, Fault, HttpRequest, Reader

__all__ = ["Endpoint", "Fault", "HttpRequest", "Reader", "might_be_call", "recognise", "unread"]

_FORMATS = (
    (openai.PATH, openai.recognise),
    (anthropic.PATH, anthropic.recognise),
    (gemini.PATH, gemini.recognise),
    (bedrock.PATH, bedrock.recognise),
    (ollama.PATH, ollama.recognise),
)
_QUERY = re.compile("[?#]")


def might_be_call(method: str, url: str) -> bool:
    """Whether `recognise` could accept the request. If not, a hook need not read its body. `url` may be a path."""
    if method.upper() != "POST":
        return False
    path = _path(url)
    return any(pattern.search(path) for pattern, _ in _FORMATS)


def recognise(request: HttpRequest) -> Endpoint | None:
    """The LLM call that `request` makes, or `None` if it is any other request."""
    if request.method.upper() != "POST":
        return None
    path = _path(request.url)
    for pattern, accept in _FORMATS:
        if found := pattern.search(path):
            try:
                url = urlsplit(request.url)
            except ValueError:
                return None
            body = parse(request.body)
            if isinstance(body, dict) and (endpoint := accept(Asked(request, url, found, body))):
                return endpoint
    return None


def unread(method: str, url: str) -> str | None:
    """A warning if the request is to a paid endpoint that no format reads. It is the same for each such request."""
    if method.upper() != "POST" or (path := paid(_path(url))) is None or might_be_call(method, url):
        return None
    return (
        f"Calls to {path} may cost money, but are not metered: they are in no cost, spend or budget, and are not "
        "cached. An agent in Python can count them with rolecast.charge."
    )


def _path(url: str) -> str:
    return _QUERY.split(url, maxsplit=1)[0].rstrip("/")
