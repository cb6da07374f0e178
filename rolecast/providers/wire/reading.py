"""What a request asks for, read at the cost of parsing it once."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from pydantic_core import from_json

from rolecast.providers.formats import anthropic, bedrock, gemini, ollama, openai
from rolecast.providers.formats.fields import Json, mapping, mappings, parse, text
from rolecast.providers.formats.protocol import HttpRequest
from rolecast.providers.wire.dialects.anthropic import MESSAGES
from rolecast.providers.wire.dialects.bedrock import CONVERSE, INVOKE
from rolecast.providers.wire.dialects.dialect import Dialect
from rolecast.providers.wire.dialects.gemini import CONTENTS, INTERACTIONS
from rolecast.providers.wire.dialects.ollama import OLLAMA
from rolecast.providers.wire.dialects.openai import CHAT, COMPLETIONS, RESPONSES

_PATHS = (openai.PATH, anthropic.PATH, gemini.PATH, bedrock.PATH, ollama.PATH)
_RESPONSE_INPUTS = ("input", "instructions", "prompt", "previous_response_id", "conversation")


@dataclass(slots=True)
class Reading:
    """A request for text from a model. `model` is the name asked for, which on Azure is a deployment's.

    `model_at` is where the URL holds that name, if it does.
    """

    request: HttpRequest
    dialect: Dialect
    body: Json
    model: str
    model_at: tuple[int, int] | None

    @property
    def system(self) -> str:
        """The text of the system prompt, or nothing."""
        return self.dialect.system(self.body)

    @property
    def prompt(self) -> str:
        """The text of the user's first message."""
        return self.dialect.prompt(self.body)

    @property
    def tools(self) -> tuple[str, ...]:
        """The names of the tools on offer."""
        return tuple(self.dialect.tools(self.body))

    @property
    def signed(self) -> bool:
        """Whether a signature covers the request, which then cannot be edited."""
        request = self.request
        return request.headers.get("authorization", "").startswith("AWS4-") or "X-Amz-Signature=" in request.url

    def url_for(self, model: str) -> str:
        """The request's URL, were it for `model`."""
        url = self.request.url
        if self.model_at is None or model == self.model:
            return url
        start, stop = self.model_at
        return url[:start] + quote(model.removeprefix("models/"), safe="@") + url[stop:]


def read(request: HttpRequest) -> Reading | None:
    """What `request` asks for, or `None` unless it asks a model for text. Embeddings are no role's."""
    if request.method.upper() != "POST":
        return None
    if (located := _located(request.url)) is None:
        return None
    try:
        body = from_json(request.body, cache_strings="keys")  # several times as fast as `json`, for `apply`
    except ValueError:
        body = parse(request.body)
    if not isinstance(body, dict):
        return None
    found, in_url, model_at = located
    dialect = _dialect(found, body)
    model = in_url or text(body.get("model"))
    if model is None and _needs_no_name(dialect, body):
        model = "default"
    if dialect is None or model is None or model == "count-tokens":
        return None
    if dialect is INTERACTIONS:
        model = model.removeprefix("models/")
    return Reading(request, dialect, body, model, model_at)


@functools.lru_cache(maxsize=256)
def _located(url: str) -> tuple[re.Match[str], str | None, tuple[int, int] | None] | None:
    """The format's path in a URL, and the model that this names, with its place."""
    path = url.partition("?")[0].rstrip("/")
    if (found := next(filter(None, (pattern.search(path) for pattern in _PATHS)), None)) is None:
        return None
    group = "deployment" if found.re is openai.PATH else "model"
    in_url = found.groupdict().get(group)
    return (found, unquote(in_url), found.span(group)) if in_url else (found, None, None)


def _needs_no_name(dialect: Dialect | None, body: Json) -> bool:
    """Whether this is a chat with a server of one model, or a call of a stored prompt."""
    if dialect is CHAT:
        return any("role" in message for message in mappings(body["messages"]))
    return dialect is RESPONSES and "id" in mapping(body.get("prompt"))


def _dialect(found: re.Match[str], body: Json) -> Dialect | None:
    """An agent's tools may share a provider's path, so the body has to fit too."""
    has_messages = isinstance(body.get("messages"), list)
    if found.re is anthropic.PATH:
        return MESSAGES if has_messages else None
    if found.re is gemini.PATH:
        if found["verb"] is None:
            return INTERACTIONS if "input" in body else None
        return CONTENTS if found["verb"].endswith("enerateContent") and "contents" in body else None
    api = found["api"]
    if found.re is bedrock.PATH:
        if api.startswith("converse"):
            return CONVERSE if has_messages else None
        if has_messages:
            return MESSAGES if "anthropic_version" in body else INVOKE
        return INVOKE if ("prompt" in body or "inputText" in body) and "embed" not in found["model"] else None
    if found.re is ollama.PATH:
        return OLLAMA if (has_messages and api == "chat") or (body.get("prompt") and api == "generate") else None
    if api == "chat/completions":
        return CHAT if has_messages else None
    if api == "responses":
        return RESPONSES if any(key in body for key in _RESPONSE_INPUTS) else None
    return COMPLETIONS if api == "completions" and "prompt" in body else None
