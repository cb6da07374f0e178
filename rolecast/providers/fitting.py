"""Works out the request that asks a candidate what the agent asked its own model: where, in which format, and how.

`destinations` says where the candidate is, `translation` carries the request into that place's format if it must, and
the format's editor fits the settings to the model's profile.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from rolecast.core.choice import PROVIDERS, Choice
from rolecast.core.errors import unknown
from rolecast.providers import translation
from rolecast.providers.anthropic import MESSAGES
from rolecast.providers.anthropic.requests import effort_in
from rolecast.providers.conversation import Conversation
from rolecast.providers.destinations import KEY_HEADERS, Destination, destination, find_key, maker_at, usual
from rolecast.providers.draft import Draft, Unsendable
from rolecast.providers.fields import Json, mapping, text, text_of
from rolecast.providers.gemini import CONTENTS
from rolecast.providers.openai import CHAT, RESPONSES
from rolecast.providers.profiles import profile_for, profile_of
from rolecast.providers.request import ModelRequest, WireFormat

FRAMING = ("host", "content-length", "transfer-encoding")
"""The headers that a client must work out again for another request."""
_KEY_IN_QUERY = re.compile(r"(?<=[?&])key=[^&]*")


@dataclass(slots=True)
class Fitted:
    """The candidate's request, with its body still in the `draft`. If it has `moved`, it goes to another provider.

    `asked` is the agent's body, if the request was translated.
    """

    draft: Draft
    url: str
    headers: dict[str, str]
    moved: bool
    asked: Json | None = None


def fit(asked: ModelRequest, choice: Choice, environ: Mapping[str, str]) -> Fitted:
    """The agent's request, fitted to `choice`. Raises `Unsendable`, naming the cause, if it cannot be."""
    request = asked.request
    place = destination(choice, request.url, environ)
    away = place if place and not place.serves(request.url, asked.format) else None
    if asked.signed and not away:
        raise Unsendable(
            f"The agent's request for {asked.model!r} is signed with AWS credentials, so it cannot be edited to ask "
            f"{choice.label!r}. Have the agent take `models` and pass the candidate to its client, or call Bedrock "
            "with an API key (AWS_BEARER_TOKEN_BEDROCK)."
        )
    draft = _draft(asked.fields, choice, place.address if place else request.url)
    draft.reusable = place is None  # the place may depend on the environment
    draft.any_server = bool(place and place.chat_only)
    target = _format_for(asked, draft, place)
    effort, own_body = choice.effort, None
    if target is asked.format:
        draft.version = request.headers.get("anthropic-version") or text(asked.fields.get("anthropic_version")) or ""
        if target is CHAT:
            _note_prefill(asked, draft)
    else:
        conversation = translation.read_for(draft, asked.format)
        effort, own_body = effort or conversation.effort, draft.body
        translation.write(conversation, draft, target)
    if away and away.chat_only and draft.profile.maker != "openai":
        _use_older_spellings(draft)
    if (draft.translated or away or asked.url.model is None or "model" in draft.body) and target is not CONTENTS:
        draft.body["model"] = draft.model
    target.editor.edit(draft, effort)
    url, headers = _elsewhere(asked, draft, target, away, environ) if away else _in_place(asked, draft, target, environ)
    return Fitted(draft, url, headers, bool(away), own_body)


def fit_conversation(
    conversation: Conversation, choice: Choice, provider: str | None, environ: Mapping[str, str]
) -> Fitted:
    """A request of its own for `conversation`, at the candidate's address. See `request_for`."""
    provider = provider or profile_of(choice.model).maker or "openai"
    if provider not in PROVIDERS:
        raise unknown("provider", provider, PROVIDERS)
    place = destination(choice, "", environ) or Destination(provider, usual(provider, environ))
    draft = _draft({}, choice, place.address)
    draft.any_server = place.chat_only
    if place.provider == "openai":
        needs_responses = _needs_responses(draft, bool(conversation.tools), conversation.effort)
        target = RESPONSES if needs_responses and not place.chat_only else CHAT
    else:
        target = MESSAGES if place.provider == "anthropic" else CONTENTS
    write_for(conversation, draft, target)
    return Fitted(draft, place.url(target, draft.model, conversation.streamed), place.headers(choice, environ), True)


def write_for(conversation: Conversation, draft: Draft, target: WireFormat) -> None:
    """Make the draft a whole request for its model, in the format `target`."""
    translation.write(conversation, draft, target)
    if target is not CONTENTS:
        draft.body["model"] = draft.model
    target.editor.edit(draft, draft.choice.effort or conversation.effort)


def check(candidate: str | Choice, environ: Mapping[str, str] = os.environ, today: str | None = None) -> None:
    """Raise a `ConfigError` for what is wrong with a candidate whatever the agent asks, such as a missing key.

    `today` is the model that the agent asks for now. Its maker needs no key here, as the agent may bring its own.
    Where a plain name goes depends on the host that the agent calls, so only `rewrite` can tell if it lacks a key.
    """
    if isinstance(candidate, str):
        return
    profile_for(candidate)
    place = destination(candidate, "", environ)
    if candidate.api_key_env:
        find_key(candidate, (candidate.api_key_env,), environ)
    elif place:
        is_todays = today and profile_of(today).maker == place.provider
        if not (is_todays and place.address == usual(place.provider, environ)):
            place.headers(candidate, environ)
    if place and place.provider == "anthropic":
        MESSAGES.editor.edit(Draft({"messages": []}, candidate), candidate.effort)


def _draft(body: Json, choice: Choice, address: str) -> Draft:
    draft = Draft(body, choice)
    draft.host = urlsplit(address).hostname or ""
    if "/" in draft.model and (maker := maker_at(address)):
        draft.model = draft.model.removeprefix(f"{maker}/")  # as LiteLLM and gateways name a maker's models
    return draft


def _format_for(asked: ModelRequest, draft: Draft, place: Destination | None) -> WireFormat:
    """The format in which to ask the candidate: the agent's own, wherever that will do."""
    own, body = asked.format, asked.fields
    effort = effort_in(body) if own is MESSAGES else text(body.get("reasoning_effort"))
    needs_responses = _needs_responses(draft, bool(body.get("tools")), effort)
    if place is None:
        return RESPONSES if own is CHAT and needs_responses and maker_at(asked.request.url) == "openai" else own
    if place.provider == "anthropic":
        return MESSAGES
    if place.provider == "gemini":
        return own if own.maker == "gemini" else CONTENTS
    if own.maker == "openai" and own not in (CHAT, RESPONSES):
        return own
    return RESPONSES if not place.chat_only and (own is RESPONSES or needs_responses) else CHAT


def _needs_responses(draft: Draft, has_tools: bool, own_effort: str | None) -> bool:
    """Whether OpenAI would refuse the request on Chat Completions."""
    profile = draft.profile
    if not profile.chat or profile.chat_tools_when_thinking or not has_tools:
        return not profile.chat
    own_effort = text((draft.choice.params or {}).get("reasoning_effort", own_effort))
    return profile.nearest(draft.choice.effort or own_effort or profile.default_effort or "none") != "none"


def _note_prefill(asked: ModelRequest, draft: Draft) -> None:
    """Claude behind a gateway continues a last message from the assistant. Another maker's model says it again."""
    if profile_of(asked.model).maker == "anthropic" != draft.profile.maker:
        last = mapping(next(reversed(draft.turns(clue=b'"assistant"')), None))
        if last.get("role") == "assistant":
            draft.repairs.prefill = text_of(last.get("content"), "")


def _use_older_spellings(draft: Draft) -> None:
    """Use the older spellings of Chat Completions, which are all that many compatible servers know."""
    body = draft.body
    if (limit := body.pop("max_completion_tokens", None)) is not None:
        body["max_tokens"] = limit
    if isinstance(body.get("messages"), list):
        body["messages"] = [
            message | {"role": "system"} if mapping(message).get("role") == "developer" else message
            for message in body["messages"]
        ]


def _in_place(
    asked: ModelRequest, draft: Draft, target: WireFormat, environ: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """The URL and headers for the host that the agent called."""
    choice = draft.choice
    url = asked.url_for(draft.model)
    if target is not asked.format:
        old, new = ("/responses", "/chat/completions") if target is CHAT else ("/chat/completions", "/responses")
        url = new.join(url.rsplit(old, 1))
    headers = dict(asked.request.headers)
    for name in FRAMING:
        headers.pop(name, None)
    if choice.api_key_env:
        _, key = find_key(choice, (choice.api_key_env,), environ)
        url, in_query = _KEY_IN_QUERY.subn(lambda _: f"key={key}", url)
        for name in [name for name in KEY_HEADERS if name in headers] or ([] if in_query else ["authorization"]):
            headers[name] = f"Bearer {key}" if name == "authorization" else key
    return url, headers


def _elsewhere(
    asked: ModelRequest, draft: Draft, target: WireFormat, place: Destination, environ: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """The URL and headers for another provider. Of the agent's headers, only those that name a format go along."""
    if target not in (CHAT, RESPONSES, MESSAGES, CONTENTS):
        raise draft.refusal(f"a format ({target.title}) that is tied to its host")
    request = asked.request
    headers = place.headers(draft.choice, environ)
    kept = ["accept-encoding"]  # what the agent's client can decompress
    if target is MESSAGES and asked.format is MESSAGES:
        kept += ["anthropic-version", "anthropic-beta"]
        draft.body.pop("anthropic_version", None)  # the clouds have it in the body
    headers |= {name: request.headers[name] for name in kept if name in request.headers}
    if asked.streamed and "/model/" in asked.url.found[0]:
        raise draft.refusal("a reply in Bedrock's own stream format")
    url = place.url(target, draft.model, asked.streamed)
    return (url if "alt=sse" in request.url or asked.format is not CONTENTS else url.partition("?")[0]), headers
