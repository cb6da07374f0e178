"""The one LLM call that rolecast makes itself, for judges and the proposer. The hooks meter it like any other.

It is written as a Chat Completion, and reaches other providers the way an agent's call reaches a candidate.
"""

from __future__ import annotations

import functools
import json
import os
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import httpx

from rolecast import providers
from rolecast.calls import keys
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError, RolecastError
from rolecast.core.secrets import Secrets
from rolecast.providers import HttpRequest, Json, Output, find_key, maker_at, mapping, mappings, parse, usual

_TIMEOUT = httpx.Timeout(600, connect=10)  # as the official SDKs wait for a reply
_LONGEST_QUOTE = 500
_ABOUT_THE_FORMAT = ("response_format", "json_schema", "schema", "grammar")
_ABOUT_THE_LIMIT = ("max_tokens", "max_completion_tokens", "context")


@dataclass(frozen=True, slots=True)
class _Question:
    model: str | Choice
    prompt: str = ""
    system: str | None = None
    schema: Mapping[str, Any] | None = None
    pictures: Sequence[str] = ()
    max_tokens: int | None = None


def check_ready(model: str | Choice | None = None) -> None:
    """Raise a `ConfigError` unless the environment says where to call `model`, and with which key."""
    _prepare(_Question(model or "default"))


async def complete(
    model: str | Choice,
    prompt: str,
    *,
    system: str | None = None,
    schema: Mapping[str, Any] | None = None,
    pictures: Sequence[str] = (),
    max_tokens: int | None = None,
) -> str:
    """`model`'s reply to `prompt`. With `schema`, the JSON Schema of an object, it is asked for JSON that fits it.

    A name goes to OPENAI_BASE_URL if that is set, and else to the model's maker. A small server may ignore `schema`.
    `pictures` are URLs, which may be data URLs. `max_tokens` lets a budget reserve less for the call; if the reply is
    cut short at that limit, or the server refuses it, the question is asked again with no limit.

    Raises a `ConfigError` if a key is missing, and a `RolecastError` with the provider's own words if it refuses, or
    replies with no text. Retries are the hooks' work, so outside a search there are none.
    """
    has_own_limit = isinstance(model, Choice) and model.max_tokens is not None
    limit = None if has_own_limit else max_tokens
    question: _Question | None = _Question(model, prompt, system, schema, pictures, limit)
    while question:
        call = _prepare(question)
        status, reply = await _send(call)
        question = _simplified(question, status, reply)
    choices = mappings(mapping(parse(reply)).get("choices"))
    text = mapping(choices[0].get("message")).get("content") if choices else None
    if not 200 <= status < 300 or not isinstance(text, str):
        secrets = Secrets(os.environ)
        for credential in keys.credentials(call.request):
            secrets.add(credential)
        said = secrets.redact(reply.decode(errors="replace"))[:_LONGEST_QUOTE]
        raise RolecastError(f"The model {str(model)!r} gave no reply (HTTP {status}): {said}")
    return text


def _simplified(question: _Question, status: int, reply: bytes) -> _Question | None:
    """The question without the schema or the limit that kept it from being answered, or `None` if neither did."""
    refusal = reply.decode(errors="replace").lower() if status in (400, 422) else ""
    if question.schema and any(word in refusal for word in _ABOUT_THE_FORMAT):
        in_words = "\n\n".join(filter(None, (question.system, Output(dict(question.schema)).in_words())))
        return replace(question, system=in_words, schema=None)
    was_cut = any(each.get("finish_reason") == "length" for each in mappings(mapping(parse(reply)).get("choices")))
    if question.max_tokens and (was_cut or any(word in refusal for word in _ABOUT_THE_LIMIT)):
        return replace(question, max_tokens=None)
    return None


def _prepare(question: _Question) -> providers.Rewritten:
    choice = question.model if isinstance(question.model, Choice) else Choice(question.model)
    messages: list[Json] = [{"role": "system", "content": question.system}] if question.system else []
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in question.pictures]
    content = [{"type": "text", "text": question.prompt}, *pictures] if pictures else question.prompt
    # No Choice has a blank name, so `rewrite` always fits the request to the model that it is sent to.
    body: Json = {"model": " ", "messages": [*messages, {"role": "user", "content": content}]}
    if question.max_tokens:
        body["max_tokens"] = question.max_tokens
    if question.schema:
        wanted = {"name": "reply", "schema": dict(question.schema), "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    headers = {"content-type": "application/json"}
    if os.environ.get("OPENAI_API_KEY", "").strip():
        headers["authorization"] = f"Bearer {find_key(choice, ('OPENAI_API_KEY',), os.environ)[1]}"
    if not choice.api_key_env:
        headers |= providers.openai_account(os.environ)
    url = f"{usual('openai', os.environ)}/chat/completions"
    asked = providers.read(HttpRequest("POST", url, headers, json.dumps(body).encode()))
    assert asked is not None
    call = providers.rewrite(asked, choice)
    if maker_at(call.request.url) == "openai" and "authorization" not in call.request.headers:
        raise ConfigError(
            "There is no endpoint for the LLM judge or proposer to call. Set OPENAI_API_KEY for OpenAI, "
            "or OPENAI_BASE_URL for any server that speaks its chat API."
        )
    return call


async def _send(call: providers.Rewritten) -> tuple[int, bytes]:
    """The status and the body of the reply, as a Chat Completion."""
    request = call.request
    async with client() as own:
        response = await own.post(request.url, content=request.body, headers=request.headers)
    if not call.translates:
        return response.status_code, response.content
    translator = call.translator(response.status_code, response.headers.get("content-type", ""))
    return response.status_code, translator.feed(response.content) + translator.close()


def client() -> httpx.AsyncClient:
    """A new client. Use one for each call, since a client's connections belong to one event loop."""
    return httpx.AsyncClient(verify=ssl_context(), timeout=_TIMEOUT)


@functools.cache
def ssl_context() -> ssl.SSLContext:
    """Shared, since building one takes about 50 ms."""
    return httpx.create_ssl_context()
