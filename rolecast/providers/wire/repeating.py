"""A quick way to rewrite in production, where call after call differs only in its messages.

The bytes around the messages are rewritten once and remembered, and the messages are put back between them as they are.
"""

from __future__ import annotations

import functools

from rolecast.core.choice import Choice
from rolecast.providers.formats.protocol import HttpRequest
from rolecast.providers.wire.dialects.openai import CHAT
from rolecast.providers.wire.draft import Unsendable
from rolecast.providers.wire.reading import Reading, read
from rolecast.providers.wire.rewriting import Rewritten, rewrite

_MESSAGES = b'"messages":'


def rewrite_again(asked: Reading, candidate: str | Choice) -> Rewritten:
    """As `rewrite`, but the request's own headers may stay, framing and all."""
    request = asked.request
    if asked.dialect is not CHAT or asked.signed:  # in other formats, settings depend on the conversation
        return rewrite(asked, candidate)
    # A guess at where the messages are, which `_edited` checks.
    body = request.body
    fields = (*asked.body, "")
    following = fields[fields.index("messages") + 1]
    start = body.find(_MESSAGES) + len(_MESSAGES)
    stop = body.rfind(b"]", 0, body.rfind(f'"{following}":'.encode()) if following else None) + 1
    if start >= stop or (edited := _edited(request.url, body[:start], body[stop:], fields, candidate)) is None:
        return rewrite(asked, candidate)
    url, before, after, changes = edited
    return Rewritten(HttpRequest("POST", url, request.headers, b"".join((before, body[start:stop], after))), changes)


@functools.lru_cache(maxsize=256)
def _edited(
    url: str, before: bytes, after: bytes, fields: tuple[str, ...], candidate: str | Choice
) -> tuple[str, bytes, bytes, tuple[str, ...]] | None:
    """The URL, the bytes on either side, and the changes. `None` unless they are the same for any messages."""
    if isinstance(candidate, Choice) and (candidate.system is not None or candidate.base_url or candidate.api_key_env):
        return None
    asked = read(HttpRequest("POST", url, {}, before + b"[]" + after))
    if asked is None or (*asked.body, "") != fields or asked.body["messages"]:
        return None
    try:
        done = rewrite(asked, candidate)
    except Unsendable:
        return None
    body = done.request.body
    if done.moved or done.translates or done.request is asked.request or body.count(_MESSAGES + b"[]") != 1:
        return None
    head, _, tail = body.partition(_MESSAGES + b"[]")
    return done.request.url, head + _MESSAGES, tail, done.changes
