"""What a provider says of its own models: which of them a key can use, and when they are shut down.

This builds the request for the provider's list and reads the answer. The caller sends it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from urllib.parse import parse_qsl, urlencode, urlsplit

from rolecast.providers import end_dates
from rolecast.providers.fields import mapping, mappings, parse, text
from rolecast.providers.request import HttpRequest, ModelRequest

# For each format, the end of a call's path, which `/models` replaces, and the query that asks for one long page.
_ROUTES = {
    "chat": ("/chat/completions$", {}),
    "responses": ("/responses$", {}),
    "messages": ("/messages$", {"limit": "1000"}),
    "contents": ("/models/[^/]+$", {"pageSize": "1000"}),
    "interactions": ("/interactions$", {"pageSize": "1000"}),
}
_CLOUDS = ("azure", "bedrock", "vertex")  # their lists are elsewhere, and need other rights
_ABOUT_THE_BODY = ("host", "accept", "content-", "transfer-encoding", "idempotency-key", "anthropic-beta")
_SNAPSHOT = re.compile(r"-\d{8}$")  # Anthropic lists a model under its date, and also answers to the name without it
_RETIREMENT = re.compile(rb'"retirementTime"\s*:\s*"([^"]+)"')


@dataclass(frozen=True, slots=True)
class Catalogue:
    """The models at one `provider`, which is as in a `Call`. With the defaults, only the shipped dates are known.

    `usable` are those that the key can start to use, if that is known. `ends` are the dates that the provider gave.
    """

    provider: str | None = None
    usable: frozenset[str] | None = None
    ends: Mapping[str, date] = field(default_factory=dict)

    def end_date(self, model: str) -> date | None:
        """When the model is shut down, by the provider's word or else by the shipped dates."""
        return self.ends.get(model) or end_dates.end_date(model, self.provider)

    def is_ending(self, model: str) -> bool:
        """Whether the model is shut down, or will be within 90 days."""
        return end_dates.is_near(self.end_date(model))

    def offers(self, model: str) -> bool:
        """Whether the model can be used, as far as is known, and will last."""
        return (self.usable is None or model in self.usable) and not self.is_ending(model)


def request_for_list(asked: ModelRequest) -> HttpRequest | None:
    """The request for the list of models, at the address and with the key of `asked`. `None` if it has no such list."""
    if asked.format.name not in _ROUTES or asked.provider in _CLOUDS or asked.signed:
        return None
    ending, page = _ROUTES[asked.format.name]
    url = urlsplit(asked.request.url)
    path, fits = re.subn(ending, "/models", url.path.rstrip("/"))
    query = {name: value for name, value in parse_qsl(url.query) if name not in ("alt", "beta")} | page
    headers = {name: value for name, value in asked.request.headers.items() if not name.startswith(_ABOUT_THE_BODY)}
    return HttpRequest("GET", url._replace(path=path, query=urlencode(query)).geturl(), headers, b"") if fits else None


def read_catalogue(provider: str, model: str, listing: bytes, reply: bytes = b"") -> Catalogue:
    """What the provider's `listing` says, which may be any body at all. `model` is the one that the agent calls.

    A list that lacks `model`, or has further pages, is not all that the key can use, so only its dates are taken.
    Gemini gives a model's end date in a `reply` of that model, and not in its list.
    """
    page = mapping(parse(listing))
    listed, usable, ends = set[str](), set[str](), dict[str, date]()
    for entry in mappings(page.get("data") or page.get("models")):
        name = (text(entry.get("id")) or text(entry.get("name")) or "").removeprefix("models/")
        names = {name, _SNAPSHOT.sub("", name)}
        listed |= names
        if entry.get("lifecycle") not in ("deprecated", "retired"):  # both are closed to new users
            usable |= names
        if end := end_dates.read_date(entry.get("shutdown_date") or entry.get("retires_at")):
            ends |= dict.fromkeys(names, end)
    if (found := _RETIREMENT.search(reply)) and (end := end_dates.read_date(found[1].decode(errors="replace"))):
        ends[model] = end
    is_whole = model in listed and not (page.get("has_more") or page.get("nextPageToken"))
    return Catalogue(provider, frozenset(usable) if is_whole else None, ends)
