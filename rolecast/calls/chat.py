"""The one LLM call that rolecast makes itself, for judges and the proposer. The hooks meter it like any other.

It is written as a Chat Completion, and reaches other providers the way an agent's call reaches a candidate.
"""

from __future__ import annotations

import functools
import json
import os
import ssl
from collections.abc import Mapping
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


def check_ready(model: str | Choice | None = None) -> None:
    """Raise a `ConfigError` unless the environment says where to call `model`, and with which key."""
    _prepare(model or "default", "", None, None)


async def complete(
    model: str | Choice, prompt: str, *, system: str | None = None, schema: Mapping[str, Any] | None = None
) -> str:
    """`model`'s reply to `prompt`. With `schema`, the JSON Schema of an object, it is asked for JSON that fits it.

    A name goes to OPENAI_BASE_URL if that is set, and else to the model's maker. A small server may ignore `schema`.

    Raises a `ConfigError` if a key is missing, and a `RolecastError` with the provider's own words if it refuses, or
    replies with no text. Retries are the hooks' work, so outside a search there are none.
    """
    call = _prepare(model, prompt, system, schema)
    status, reply = await _send(call)
    if schema and status in (400, 422) and any(word.encode() in reply.lower() for word in _ABOUT_THE_FORMAT):
        # Not every server or model takes a schema, and a refusal costs nothing.
        in_words = "\n\n".join(filter(None, (system, Output(dict(schema)).in_words())))
        status, reply = await _send(_prepare(model, prompt, in_words, None))
    choices = mappings(mapping(parse(reply)).get("choices"))
    text = mapping(choices[0].get("message")).get("content") if choices else None
    if not 200 <= status < 300 or not isinstance(text, str):
        secrets = Secrets(os.environ)
        for credential in keys.credentials(call.request):
            secrets.add(credential)
        said = secrets.redact(reply.decode(errors="replace"))[:_LONGEST_QUOTE]
        raise RolecastError(f"The model {str(model)!r} gave no reply (HTTP {status}): {said}")
    return text


def _prepare(
    model: str | Choice, prompt: str, system: str | None, schema: Mapping[str, Any] | None
) -> providers.Rewritten:
    choice = model if isinstance(model, Choice) else Choice(model)
    messages = [{"role": "system", "content": system}] if system else []
    # Under a blank name, which no Choice has, so that the request is fitted like one that was made for another model.
    body: Json = {"model": " ", "messages": [*messages, {"role": "user", "content": prompt}]}
    if schema:
        wanted = {"name": "reply", "schema": dict(schema), "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    headers = {"content-type": "application/json"}
    if os.environ.get("OPENAI_API_KEY", "").strip():
        headers["authorization"] = f"Bearer {find_key(choice, ('OPENAI_API_KEY',), os.environ)[1]}"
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
    # A client per call, since a client's connections belong to one event loop.
    async with httpx.AsyncClient(verify=_ssl_context(), timeout=_TIMEOUT) as client:
        response = await client.post(request.url, content=request.body, headers=request.headers)
    if not call.translates:
        return response.status_code, response.content
    translator = call.translator(response.status_code, response.headers.get("content-type", ""))
    return response.status_code, translator.feed(response.content) + translator.close()


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    """Shared, since building one takes about 50 ms."""
    return httpx.create_ssl_context()
