"""The request that asks a candidate what the agent asked its own model."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pydantic_core import to_json

from rolecast.core.choice import Choice
from rolecast.providers.formats.fields import Json, mapping
from rolecast.providers.formats.protocol import HttpRequest
from rolecast.providers.wire import translation
from rolecast.providers.wire.destinations import KEY_HEADERS, Destination, destination, find_key, maker_at, usual
from rolecast.providers.wire.dialects.anthropic import MESSAGES, effort_in
from rolecast.providers.wire.dialects.dialect import QUOTE, Dialect
from rolecast.providers.wire.dialects.gemini import CONTENTS
from rolecast.providers.wire.dialects.openai import CHAT, RESPONSES
from rolecast.providers.wire.draft import Draft, Unsendable
from rolecast.providers.wire.models import traits_of
from rolecast.providers.wire.reading import Reading

_FRAMING = ("host", "content-length", "transfer-encoding")
_KEY_IN_QUERY = re.compile(r"(?<=[?&])key=[^&]*")


@dataclass(slots=True)
class Rewritten:
    """`request` is the agent's own object if nothing had to change. `changes` say what was adapted or dropped.

    A request that has `moved` goes to another provider, and must be sent with its own headers and no others.
    """

    request: HttpRequest
    changes: tuple[str, ...] = ()
    moved: bool = False
    _new_translator: Callable[[int, str], translation.Translator] | None = None

    @property
    def translates(self) -> bool:
        """Whether the reply will be in a format that the agent does not speak."""
        return self._new_translator is not None

    def translator(self, status: int, content_type: str) -> translation.Translator:
        """A translator for one response, of any status. Only for a request that `translates`."""
        assert self._new_translator is not None
        return self._new_translator(status, content_type)


def rewrite(asked: Reading, candidate: str | Choice, environ: Mapping[str, str] = os.environ) -> Rewritten:
    """The request of `asked`, made of `candidate`. Raises `Unsendable`, naming the cause, if there can be none."""
    choice = _plain(candidate) if isinstance(candidate, str) else candidate
    request = asked.request
    if choice.model == asked.model and _is_bare(choice):
        return Rewritten(request)
    place = destination(choice, request.url, environ)
    away = place if place and not place.serves(request.url, asked.dialect) else None
    if asked.signed and not away:
        raise Unsendable(
            f"The agent's request for {asked.model!r} is signed with AWS credentials, so it cannot be edited to ask "
            f"{choice.label!r}. Have the agent take `models` and pass the candidate to its client, or call Bedrock "
            "with an API key (AWS_BEARER_TOKEN_BEDROCK)."
        )
    draft = Draft(asked.body, choice)
    if "/" in draft.model and (maker := maker_at(place.address if place else request.url)):
        draft.model = draft.model.removeprefix(f"{maker}/")  # as LiteLLM and gateways name a maker's models
    dialect = _dialect_for(asked, draft, place)
    effort = choice.effort
    carried = None
    if dialect is not asked.dialect:
        carried = translation.carry(draft, asked.dialect, dialect)
        effort = effort or carried.conversation.effort
    if away and away.chat_only and draft.traits.maker != "openai":
        _for_any_server(draft)
    if (carried or away or asked.model_at is None or "model" in draft.body) and dialect is not CONTENTS:
        draft.body["model"] = draft.model
    dialect.edit(draft, effort)
    if carried and carried.conversation.reminder:
        dialect.set_system(draft, QUOTE + "\n\n" * bool(dialect.system(draft.body)) + carried.conversation.reminder)

    if away:
        url, headers = _elsewhere(asked, draft, dialect, away, environ)
    else:
        url, headers = _in_place(asked, draft, dialect, environ)
    same_body = draft.body == asked.body
    if same_body and url == request.url and not choice.api_key_env:
        return Rewritten(request, tuple(draft.changes))
    body = request.body if same_body else _encoded(draft.body)
    new_translator = functools.partial(translation.Translator, carried, body) if carried else None
    return Rewritten(HttpRequest(request.method, url, headers, body), tuple(draft.changes), bool(away), new_translator)


def check(candidate: str | Choice, environ: Mapping[str, str] = os.environ, today: str | None = None) -> None:
    """Raise `Unsendable` for what is wrong with a candidate whatever the agent asks, such as a missing key.

    `today` is the model that the agent asks for now. Its maker needs no key here, as the agent may bring its own.
    Where a plain name goes depends on the host that the agent calls, so only `rewrite` can tell if it lacks a key.
    """
    if isinstance(candidate, str):
        return
    place = destination(candidate, "", environ)
    if candidate.api_key_env:
        find_key(candidate, (candidate.api_key_env,), environ)
    elif place and not (today and traits_of(today).maker == place.provider and _may_serve(place, environ)):
        place.headers(candidate, environ)
    if place and place.provider == "anthropic":
        MESSAGES.edit(Draft({"messages": []}, candidate), candidate.effort)


@functools.lru_cache(maxsize=1024)
def _plain(name: str) -> Choice:
    return Choice(name)


def _encoded(body: Json) -> bytes:
    try:
        return to_json(body)
    except ValueError:  # half of a surrogate pair, which only an escape can carry, or very deep nesting
        return json.dumps(body, separators=(",", ":")).encode()


def _is_bare(choice: Choice) -> bool:
    """Whether the choice says no more than its model's name."""
    settings = (choice.effort, choice.temperature, choice.max_tokens, choice.system, choice.params)
    return all(setting is None for setting in (*settings, choice.provider, choice.base_url, choice.api_key_env))


def _may_serve(place: Destination, environ: Mapping[str, str]) -> bool:
    return place.address == usual(place.provider, environ)


def _dialect_for(asked: Reading, draft: Draft, place: Destination | None) -> Dialect:
    """The format in which to ask the candidate: the agent's own, wherever that will do."""
    own = asked.dialect
    if place is None:
        at_openai = own is CHAT and maker_at(asked.request.url) == "openai"
        return RESPONSES if at_openai and _needs_responses(asked, draft) else own
    if place.provider == "anthropic":
        return MESSAGES
    if place.provider == "gemini":
        return own if own.maker == "gemini" else CONTENTS
    if own.maker == "openai" and own not in (CHAT, RESPONSES):
        return own
    return RESPONSES if not place.chat_only and (own is RESPONSES or _needs_responses(asked, draft)) else CHAT


def _needs_responses(asked: Reading, draft: Draft) -> bool:
    traits = draft.traits
    if not traits.chat or traits.chat_tools_when_thinking or not asked.body.get("tools"):
        return not traits.chat
    own_effort = effort_in(asked.body) if asked.dialect is MESSAGES else asked.body.get("reasoning_effort")
    return traits.nearest(draft.choice.effort or own_effort or traits.default_effort or "none") != "none"


def _for_any_server(draft: Draft) -> None:
    """Use the older spellings of Chat Completions, which are all that many compatible servers know."""
    body = draft.body
    if (limit := body.pop("max_completion_tokens", None)) is not None:
        body["max_tokens"] = limit
    if isinstance(body.get("messages"), list):
        body["messages"] = [
            message | {"role": "system"} if mapping(message).get("role") == "developer" else message
            for message in body["messages"]
        ]


def _in_place(asked: Reading, draft: Draft, dialect: Dialect, environ: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The URL and headers for the host that the agent called."""
    choice = draft.choice
    url = asked.url_for(draft.model)
    if dialect is not asked.dialect:
        old, new = ("/responses", "/chat/completions") if dialect is CHAT else ("/chat/completions", "/responses")
        url = new.join(url.rsplit(old, 1))
    headers = dict(asked.request.headers)
    for name in _FRAMING:
        headers.pop(name, None)
    if choice.api_key_env:
        _, key = find_key(choice, (choice.api_key_env,), environ)
        url, in_query = _KEY_IN_QUERY.subn(lambda _: f"key={key}", url)
        for name in [name for name in KEY_HEADERS if name in headers] or ([] if in_query else ["authorization"]):
            headers[name] = f"Bearer {key}" if name == "authorization" else key
    return url, headers


def _elsewhere(
    asked: Reading, draft: Draft, dialect: Dialect, place: Destination, environ: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """The URL and headers for another provider. Of the agent's headers, only those that name a format go along."""
    if dialect not in (CHAT, RESPONSES, MESSAGES, CONTENTS):
        raise draft.refusal(f"a format ({dialect.name}) that is tied to its host")
    request = asked.request
    headers = place.headers(draft.choice, environ)
    kept = ["accept-encoding"]  # what the agent's client can decompress
    if dialect is MESSAGES and asked.dialect is MESSAGES:
        kept += ["anthropic-version", "anthropic-beta"]
        draft.body.pop("anthropic_version", None)  # the clouds have it in the body
    headers |= {name: request.headers[name] for name in kept if name in request.headers}
    if "/model/" in request.url and asked.model_at and "stream" in request.url[asked.model_at[1] :]:
        raise draft.refusal("a reply in Bedrock's own stream format")
    url = place.url(dialect, draft.model, _is_streamed(asked.body, request.url))
    return (url if "alt=sse" in request.url or asked.dialect is not CONTENTS else url.partition("?")[0]), headers


def _is_streamed(body: Json, url: str) -> bool:
    return body.get("stream") is True or "streamGenerateContent" in url
