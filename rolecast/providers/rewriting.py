"""Gives the request that asks a candidate what the agent asked its own model.

`fitting` works the request out. An agent's calls mostly differ only in their messages, so the edits to all else are
remembered here. Equal requests give equal bytes, so that a resumed search is answered from the cache.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

from rolecast.core.choice import Choice
from rolecast.providers import fitting
from rolecast.providers.bodies import FORMATS
from rolecast.providers.conversation import Conversation
from rolecast.providers.draft import Draft, Unsendable
from rolecast.providers.fields import Json, encode, parse
from rolecast.providers.fitting import Fitted
from rolecast.providers.recognition import read, recognise
from rolecast.providers.repairs import Repairer
from rolecast.providers.request import FormatName, HttpRequest, ModelRequest
from rolecast.providers.translation import Translator

_MESSAGES = b'"messages":'
_LONGEST_REMEMBERED = 65_536  # bytes, which bounds the memory that a different system prompt on every call can take


@dataclass(slots=True)
class Rewritten:
    """`request` is the agent's own object if nothing had to change. `changes` say what was adapted or dropped.

    A request that has `moved` goes to another provider, and must be sent with its own headers and no others.
    """

    request: HttpRequest
    changes: tuple[str, ...] = ()
    moved: bool = False
    _fields: Json | None = None
    _outgoing: ModelRequest | None = None
    _fitted: Fitted | None = None  # kept only if the reply needs work
    _asked: ModelRequest | None = None

    @property
    def outgoing(self) -> ModelRequest | None:
        """`request` as an LLM call, without parsing it again. `None` if it is not recognised as one."""
        if self._outgoing is None:
            self._outgoing = recognise(self.request, self._fields)
            if self._outgoing and self._fitted:
                self._outgoing.tool_names = self._fitted.draft.repairs.tool_names
        return self._outgoing

    @property
    def translates(self) -> bool:
        """Whether the agent must get the reply through a `translator`, as it is in another format or needs repair."""
        return self._fitted is not None and self._asked is not None

    def translator(self, status: int, content_type: str) -> Translator | Repairer:
        """A translator for one response, of any status. Only for a request that `translates`."""
        fitted, asked, outgoing = self._fitted, self._asked, self.outgoing
        assert fitted and asked and outgoing
        repairs, model = fitted.draft.repairs, fitted.draft.model
        sent = hashlib.blake2b(self.request.body, digest_size=12).hexdigest()
        reader = outgoing.reader(content_type)
        if fitted.asked is None or asked.format.speaker is None:
            return asked.format.repairer(repairs, model, sent, reader, status, content_type)
        return Translator(asked.format.speaker, fitted.asked, repairs, model, sent, reader, status)


@dataclass(frozen=True, slots=True)
class _Edit:
    """What becomes of a request apart from its messages. `fields` and `body` hold an empty list in their place.

    If only the URL changes, `fields` is `None`, and the agent's own bytes are sent. The edit does not serve a request
    that has any of the `clues` in its body.
    """

    url: str
    fields: Json | None
    body: bytes
    changes: tuple[str, ...]
    clues: tuple[bytes, ...]


def rewrite(asked: ModelRequest, candidate: str | Choice, environ: Mapping[str, str] = os.environ) -> Rewritten:
    """The request of `asked`, made of `candidate`. Raises `Unsendable`, naming the cause, if there can be none."""
    request, fields = asked.request, asked.fields
    if _is_unchanged(asked, candidate):
        return Rewritten(request, _outgoing=asked)
    name = asked.format.turns_at[0]
    if isinstance(turns := fields.get(name), list) and (
        edit := _edit_for(asked, encode(fields | {name: []}), candidate)
    ):
        headers = {header: value for header, value in request.headers.items() if header not in fitting.FRAMING}
        body = request.body if edit.fields is None else encode(fields := edit.fields | {name: turns})
        return Rewritten(HttpRequest(request.method, edit.url, headers, body), edit.changes, False, fields)
    return _rewritten(asked, _as_choice(candidate), environ)


def rewrite_again(asked: ModelRequest, candidate: str | Choice) -> Rewritten:
    """A quicker `rewrite` for production, where no cache key depends on the bytes.

    The messages are copied as bytes and not encoded again, and the request's own headers may stay, framing and all.
    """
    request, body = asked.request, asked.request.body
    if asked.format.turns_at != ("messages",) or "messages" not in asked.fields or _is_unchanged(asked, candidate):
        return rewrite(asked, candidate)
    # A guess at where the messages are, which is checked below.
    names = (*asked.fields, "")
    following = names[names.index("messages") + 1]
    start = body.find(_MESSAGES) + len(_MESSAGES)
    stop = body.rfind(b"]", 0, body.rfind(f'"{following}":'.encode(errors="replace")) if following else None) + 1
    rest = body[:start] + b"[]" + body[stop:]
    if (
        start < stop
        and len(rest) <= _LONGEST_REMEMBERED
        and _is_all_but_messages(rest, names)
        and (edit := _edit_for(asked, rest, candidate))
    ):
        head, found, tail = edit.body.partition(_MESSAGES + b"[]")
        if found and _MESSAGES + b"[]" not in tail:
            spliced = b"".join((head, _MESSAGES, body[start:stop], tail))
            fields = asked.fields if edit.fields is None else edit.fields | {"messages": asked.fields["messages"]}
            return Rewritten(HttpRequest("POST", edit.url, request.headers, spliced), edit.changes, False, fields)
    return rewrite(asked, candidate)


def write_request(conversation: Conversation, model: str | Choice, format: FormatName = "chat") -> Json:
    """The body of a request that asks `model` to continue `conversation`, fitted to the model's profile.

    `format` is `chat`, `responses`, `messages` or `contents`. Raises `Unsendable` for a part that it cannot hold.
    """
    draft = Draft({}, _as_choice(model))
    fitting.write_for(conversation, draft, FORMATS[format])
    return draft.body


def request_for(
    conversation: Conversation,
    candidate: str | Choice,
    provider: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Rewritten:
    """A whole request that asks `candidate` to continue `conversation`, with its address and key.

    It goes where the candidate says. If that does not say, it goes to the usual address of `provider`, or else of the
    model's maker, or else of OpenAI. The reply is in that provider's format: read it with `outgoing.reader`.
    Raises `Unsendable` if the key is missing, or for a part that cannot be carried over.
    """
    fitted = fitting.fit_conversation(conversation, _as_choice(candidate), provider, environ)
    body, changes = fitted.draft.body, tuple(fitted.draft.changes)
    return Rewritten(HttpRequest("POST", fitted.url, fitted.headers, encode(body)), changes, True, body, _fitted=fitted)


def _rewritten(asked: ModelRequest, choice: Choice, environ: Mapping[str, str]) -> Rewritten:
    fitted = fitting.fit(asked, choice, environ)
    draft, request = fitted.draft, asked.request
    same_body = draft.body == asked.fields
    if same_body and fitted.url == request.url and not choice.api_key_env and not draft.repairs.on_end:
        return Rewritten(request, tuple(draft.changes), _outgoing=asked)
    request = HttpRequest(request.method, fitted.url, fitted.headers, request.body if same_body else encode(draft.body))
    done = Rewritten(request, tuple(draft.changes), fitted.moved, draft.body)
    if draft.translated or draft.repairs:
        done._fitted, done._asked = fitted, asked
    return done


def _edit_for(asked: ModelRequest, rest: bytes, candidate: str | Choice) -> _Edit | None:
    """The edit for `asked`, whose body without its messages is `rest`. `None` if it depends on the messages."""
    request = asked.request
    if asked.signed or len(rest) > _LONGEST_REMEMBERED:
        return None
    edit = _edit(request.url, request.headers.get("anthropic-version", ""), rest, candidate)
    return None if edit is None or any(map(request.body.__contains__, edit.clues)) else edit


@functools.lru_cache(maxsize=256)
def _edit(url: str, version: str, rest: bytes, candidate: str | Choice) -> _Edit | None:
    choice = _as_choice(candidate)
    asked = read(HttpRequest("POST", url, {"anthropic-version": version}, rest))
    if asked is None or choice.api_key_env:
        return None
    try:
        fitted = fitting.fit(asked, choice, {})
    except Unsendable:
        return None
    draft = fitted.draft
    same_body = draft.body == asked.fields
    if not draft.reusable or draft.translated or draft.repairs or (same_body and fitted.url == url):
        return None
    return _Edit(
        fitted.url, None if same_body else draft.body, encode(draft.body), tuple(draft.changes), tuple(set(draft.clues))
    )


@functools.lru_cache(maxsize=256)
def _is_all_but_messages(rest: bytes, names: tuple[str, ...]) -> bool:
    """Whether `rest` is a body with the fields `names`, in which the messages are empty."""
    fields = parse(rest)
    return isinstance(fields, dict) and (*fields, "") == names and fields["messages"] == []


def _is_unchanged(asked: ModelRequest, candidate: str | Choice) -> bool:
    """Whether the candidate is the agent's own model, with no settings."""
    if isinstance(candidate, str):
        return candidate.strip() == asked.model
    return candidate.model == asked.model and candidate == Choice(asked.model, name=candidate.name)


def _as_choice(candidate: str | Choice) -> Choice:
    return _named(candidate) if isinstance(candidate, str) else candidate


_named = functools.lru_cache(maxsize=1024)(Choice)
