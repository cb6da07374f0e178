"""Ollama's own API, for chat, for a single prompt and for embeddings. It streams unless told not to."""

from __future__ import annotations

import re

from rolecast.providers.fields import Json, count, mapping, text
from rolecast.providers.ollama import editing, replies, requests
from rolecast.providers.openai.requests import read_tools
from rolecast.providers.request import ApiUrl, HttpRequest, ModelRequest, WireFormat

PATH = re.compile(r"/api/(?P<api>chat|generate|embed)$")

OLLAMA = WireFormat(
    "ollama",
    "Ollama's API",
    requests.read,
    read_tools,
    replies.OllamaReader,
    editing.OllamaEditor(),
    system_at=("system",),
    turns_at=("messages", "prompt"),
    system_in_turns=True,
)


def recognise(request: HttpRequest, url: ApiUrl, body: Json) -> ModelRequest | None:
    """The call that a request to `PATH` makes, or `None` if its body does not fit."""
    api, model = url.found["api"], text(body.get("model"))
    # With nothing to answer, the request only loads or unloads the model.
    content = body.get({"chat": "messages", "generate": "prompt", "embed": "input"}[api])
    if not model or not content or (api == "chat" and not isinstance(content, list)):
        return None
    streamed = api != "embed" and body.get("stream") is not False
    return ModelRequest(
        request,
        url,
        OLLAMA,
        body,
        "ollama",
        model,
        wants_text=api != "embed",
        streamed=streamed,
        output_limit=0 if api == "embed" else count(mapping(body.get("options")), "num_predict"),
        own_reader=replies.OllamaStreamReader if streamed else None,
    )
