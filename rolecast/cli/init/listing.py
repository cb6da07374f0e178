"""Asks each provider that the agent called which models its key can use, and when they are shut down."""

from __future__ import annotations

import time

import httpx

from rolecast.discover import Discovered
from rolecast.providers import HttpRequest
from rolecast.providers.catalogue import Catalogue, read_catalogue, request_for_list

_PATIENCE_S = 5.0
_LONGEST_LIST = 16 * 2**20  # bytes; a gateway with a thousand models sends about a tenth of this


def catalogues(found: Discovered) -> dict[str, Catalogue]:
    """For each role that made a call, what is known of its provider's models. Each list is asked for once.

    The request goes to the address that the role called, with the key that it sent there, and follows no redirect.
    Roles that were found in a log have no address, so they get the shipped dates, as do those whose server has no list.
    """
    known = {role: Catalogue(calls[0].provider or None) for role, calls in found.calls.items() if calls}
    lists: dict[tuple[str, ...], bytes] = {}
    for role, (asked, reply) in found._exchanges.items():
        listing = b""
        if request := request_for_list(asked):
            keys = (value for name, value in request.headers.items() if name.endswith(("authorization", "key")))
            if (place := (request.url, *keys)) not in lists:
                lists[place] = _fetch(request)
            listing = lists[place]
        known[role] = read_catalogue(asked.provider, asked.model, listing, reply)
    return known


def _fetch(request: HttpRequest) -> bytes:
    """The body of a successful response, or else nothing: many gateways and local servers have no such route."""
    body, deadline = bytearray(), time.monotonic() + _PATIENCE_S
    try:
        with httpx.stream("GET", request.url, headers=request.headers, timeout=_PATIENCE_S) as response:
            for chunk in response.iter_bytes() if response.is_success else ():
                body += chunk
                if len(body) > _LONGEST_LIST or time.monotonic() > deadline:
                    return b""
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError):
        return b""
    return bytes(body)
