"""Tells which HTTP requests are LLM calls, and parses those that are.

A call is known by its path, since gateways and local servers use the providers' paths. Its body has to fit too, since
an agent's tools may use the same paths.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from rolecast.providers import anthropic, bedrock, gemini, ollama, openai
from rolecast.providers.fields import Json, parse
from rolecast.providers.paid import paid
from rolecast.providers.request import ApiUrl, HttpRequest, ModelRequest

_Recognise = Callable[[HttpRequest, ApiUrl, Json], ModelRequest | None]

_APIS: tuple[tuple[str, re.Pattern[str], _Recognise], ...] = (
    ("openai", openai.PATH, openai.recognise),
    ("anthropic", anthropic.PATH, anthropic.recognise),
    ("gemini", gemini.PATH, gemini.recognise),
    ("bedrock", bedrock.PATH, bedrock.recognise),
    ("ollama", ollama.PATH, ollama.recognise),
)
_QUERY = re.compile("[?#]")
_SIGNATURE = re.compile(r"x-(?:amz|goog)-signature=", re.IGNORECASE)
_LOCAL = re.compile(r"localhost|[\d.]*|.*:.*")


def might_be_call(method: str, url: str) -> bool:
    """Whether `recognise` could accept the request. If not, a hook need not read its body. `url` may be a path."""
    return method.upper() == "POST" and _api_at(url) is not None


def recognise(request: HttpRequest, fields: Json | None = None) -> ModelRequest | None:
    """The LLM call that `request` makes, or `None` if it is any other request. `fields` saves parsing its body."""
    if request.method.upper() != "POST" or (api := _api_at(request.url)) is None:
        return None
    url, accept = api
    body = parse(request.body) if fields is None else fields
    return accept(request, url, body) if isinstance(body, dict) else None


def read(request: HttpRequest) -> ModelRequest | None:
    """As `recognise`, but only for a call that asks a model for text. Embeddings belong to no role."""
    call = recognise(request)
    return call if call and call.wants_text else None


def unread(method: str, url: str) -> str | None:
    """A warning if the request is to a paid endpoint that no format reads. It is the same for each such request."""
    if method.upper() != "POST" or (path := paid(_without_query(url))) is None or might_be_call(method, url):
        return None
    return (
        f"Calls to {path} may cost money, but are not metered: they are in no cost, spend or budget, and are not "
        "cached. An agent in Python can count them with rolecast.charge."
    )


@functools.lru_cache(maxsize=1024)
def _api_at(url: str) -> tuple[ApiUrl, _Recognise] | None:
    bare = _without_query(url)
    for maker, pattern, accept in _APIS:
        if found := pattern.search(bare):
            try:
                parts = urlsplit(url)
            except ValueError:
                return None
            host = parts.hostname or ""
            group = next((name for name in ("model", "deployment", "served") if found.groupdict().get(name)), None)
            model, model_at = (unquote(found[group]), found.span(group)) if group else (None, None)
            provider = provider_at(maker, host, parts.path)
            presigned = _SIGNATURE.search(parts.query) is not None
            return ApiUrl(found, host, parts.path, parts.query, provider, model, model_at, presigned), accept
    return None


def provider_at(maker: str, host: str, path: str) -> str:
    """Who sends the bill for a call to `host` in the format of `maker`."""
    if host.endswith("openrouter.ai"):
        return "openrouter"
    if host.endswith((".azure.com", ".azure-api.net")):
        return "azure"
    if host.startswith("bedrock"):
        return "bedrock"
    if host.endswith("aiplatform.googleapis.com"):
        return "vertex"
    if host == "router.huggingface.co" and (seller := path.split("/")[1]) != "v1":
        return f"{host}/{seller}"
    return maker if host == f"api.{maker}.com" or _LOCAL.fullmatch(host) else host


def _without_query(url: str) -> str:
    return _QUERY.split(url, maxsplit=1)[0].rstrip("/")
