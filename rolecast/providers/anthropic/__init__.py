"""Anthropic's Messages API, direct and on Vertex."""

from __future__ import annotations

import re

from rolecast.providers.anthropic import editing, repairing, replies, requests, speaking, writing
from rolecast.providers.fields import Json, count, mapping, mappings, text, tier
from rolecast.providers.request import ApiUrl, HttpRequest, ModelRequest, OtherModel, WireFormat

PATH = re.compile(r"/v1/messages$|/publishers/anthropic/models/(?P<model>[^/]+)(?::|%3A)(?:rawP|streamRawP)redict$")

MESSAGES = WireFormat(
    "messages",
    "Anthropic's Messages",
    requests.read,
    requests.read_tools,
    replies.MessagesReader,
    editing.MessagesEditor(),
    maker="anthropic",
    system_at=("system",),
    tools_at=("tools", "mcp_servers", "messages"),
    write=writing.write,
    speaker=speaking.MessagesSpeaker,
    repairer=repairing.MessagesRepairer,
)

_ADVICE = 3  # how often an advisor with no `max_uses` is taken to be asked


def recognise(request: HttpRequest, url: ApiUrl, body: Json) -> ModelRequest | None:
    """The call that a request to `PATH` makes, or `None` if its body does not fit."""
    model = url.model or text(body.get("model"))
    if not model or model == "count-tokens" or not isinstance(body.get("messages"), list):
        return None
    provider = "vertex" if url.model else url.provider
    limit = count(body, "max_tokens")
    continues = text(mapping(body.get("thread")).get("previous_message_id"))
    resumes = mapping(body.get("resumption")).get("token")
    return ModelRequest(
        request,
        url,
        MESSAGES,
        body,
        provider,
        model,
        streamed=body.get("stream") is True,
        stateful=bool(continues or resumes or body.get("container") or body.get("mcp_servers")),
        alias=provider == "azure",
        output_limit=limit,
        continues=continues,
        service_tier=tier(body.get("speed")),
        region=replies.region_in(body),
        other_models=_other_models(body, model, limit),
    )


def _other_models(body: Json, model: str, limit: int | None) -> tuple[OtherModel, ...]:
    # With "default" the server picks the fallback, and the model asked for stands in for it.
    fallbacks = [{"model": model}] if body.get("fallbacks") == "default" else mappings(body.get("fallbacks"))
    advisors = [tool for tool in mappings(body.get("tools")) if str(tool.get("type")).startswith("advisor_")]
    return (
        *(OtherModel(str(other.get("model")), count(other, "max_tokens") or limit) for other in fallbacks),
        *(
            OtherModel(str(tool.get("model")), count(tool, "max_tokens"), min(count(tool, "max_uses") or _ADVICE, 100))
            for tool in advisors
        ),
    )
