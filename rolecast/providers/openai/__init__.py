"""OpenAI's Chat Completions, Responses and legacy completions, as also spoken by Azure, gateways and local servers.

Embeddings and decisions are recognised too, so that they are metered.
"""

from __future__ import annotations

import re
from urllib.parse import parse_qs

from rolecast.providers.fields import Json, count, has_state, mapping, mappings, text, tier
from rolecast.providers.openai import editing, repairing, replies, requests, speaking, writing
from rolecast.providers.request import ApiUrl, HttpRequest, ModelRequest, WireFormat

PATH = re.compile(
    r"(?:/openai/deployments/(?P<deployment>[^/]+))?"
    r"/(?P<api>chat/completions|completions|responses(?:/compact)?|embeddings|decisions)$"
    r"|/serving-endpoints/(?P<served>[^/]+)/invocations$"  # Databricks
)

CHAT = WireFormat(
    "chat",
    "OpenAI's Chat Completions",
    requests.read_chat,
    requests.read_tools,
    replies.ChatReader,
    editing.ChatEditor(),
    maker="openai",
    system_in_turns=True,
    write=writing.write_chat,
    speaker=speaking.ChatSpeaker,
    repairer=repairing.ChatRepairer,
)
RESPONSES = WireFormat(
    "responses",
    "OpenAI's Responses",
    requests.read_responses,
    requests.read_tools,
    replies.ResponsesReader,
    editing.ResponsesEditor(),
    maker="openai",
    system_at=("instructions",),
    turns_at=("input",),
    tools_at=("tools", "input"),
    system_in_turns=True,
    write=writing.write_responses,
    speaker=speaking.ResponsesSpeaker,
    repairer=repairing.ResponsesRepairer,
)
COMPLETIONS = WireFormat(
    "completions",
    "OpenAI's legacy completions",
    requests.read_completions,
    requests.read_tools,
    replies.ChatReader,
    editing.CompletionsEditor(),
    maker="openai",
    turns_at=("prompt",),
)

_STATE = ("previous_response_id", "conversation", "background", "prompt")
_INPUT_OF = {"completions": "prompt", "embeddings": "input", "decisions": "questions"}


def recognise(request: HttpRequest, url: ApiUrl, body: Json) -> ModelRequest | None:
    """The call that a request to `PATH` makes, or `None` if its body does not fit."""
    api = url.found["api"] or "chat/completions"
    model = url.model or text(body.get("model"))
    if api == "chat/completions":
        # A server of one model needs no name, but then the messages must have roles.
        wire, messages = CHAT, body.get("messages")
        fits = isinstance(messages, list) and bool(model or any("role" in message for message in mappings(messages)))
    elif api.startswith("responses"):
        wire, stored_prompt = RESPONSES, "id" in mapping(body.get("prompt"))
        fits = stored_prompt or bool(model and any(key in body for key in ("input", "instructions", *_STATE)))
    else:
        wire, fits = COMPLETIONS, bool(model) and _INPUT_OF[api] in body
    if not fits:
        return None

    provider = "azure" if url.found["deployment"] else url.provider
    if api == "decisions" and provider == "openai":  # the same model has another price here
        provider = "openai-decisions"
    call = ModelRequest(
        request,
        url,
        wire,
        body,
        provider,
        model or "default",
        wants_text=api.endswith(("completions", "responses")),
        streamed=body.get("stream") is True,
        stateful=_uses_state(body) if wire is RESPONSES else bool(body.get("data_sources")),
        alias=provider == "azure" or not model,
        output_limit=0
        if api == "embeddings"
        else count(body, "max_completion_tokens", "max_output_tokens", "max_tokens"),
        replies=count(body, "best_of", "n") or 1,
        continues=text(body.get("previous_response_id")),
        service_tier=tier(body["service_tier"]) if "service_tier" in body else None,
    )
    if api == "completions" and isinstance(body["prompt"], list):  # several prompts, or the tokens of one
        call.replies *= sum(not isinstance(prompt, int) for prompt in body["prompt"]) or 1
    if call.streamed and api.endswith("completions") and _must_ask_for_usage(call):
        call.added = {"stream_options": mapping(body.get("stream_options")) | {"include_usage": True}}
        call.own_reader = replies.UsageHidingReader
    return call


def _must_ask_for_usage(call: ModelRequest) -> bool:
    if mapping(call.fields.get("stream_options")).get("include_usage") or call.signed:
        return False
    if call.provider in ("openrouter", "api.mistral.ai"):  # both send it unasked
        return False
    version = parse_qs(call.url.query).get("api-version", [""])[0] if call.url.query else ""
    return not "2000" < version < "2024-08"  # older versions of Azure's API refuse the option


def _uses_state(body: Json) -> bool:
    return (
        any(body.get(key) for key in _STATE)
        or any(item.get("type") == "item_reference" for item in mappings(body.get("input")))
        or has_state(body.get("tools"))
        or any(_names_a_container(tool) for tool in mappings(body.get("tools")))
    )


def _names_a_container(tool: Json) -> bool:
    return bool(text(tool.get("container")) or mapping(tool.get("environment")).get("container_id"))
