"""The attributes of a span in OpenTelemetry's GenAI conventions."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from rolecast.core.calls import Usage
from rolecast.logs.formats.messages import chat_call, chat_message, chat_tool, logged_call
from rolecast.logs.formats.span import count, first, is_cut_json, name, numbered, table, unquoted
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Json, mappings

_OPERATIONS = ("chat", "text_completion", "generate_content")
_CONTENT = ("gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.definitions")


def is_call(attributes: Json) -> bool:
    """Whether the span is a request for text, and not for embeddings, an agent or a tool."""
    if operation := first(attributes, "gen_ai.operation.name", "llm.request.type"):
        return operation in _OPERATIONS
    return "gen_ai.request.model" in attributes


def call(attributes: Json, host: str) -> LoggedCall:
    system, asked, answered, tools = (unquoted(attributes.get(key)) for key in _CONTENT)
    parts = [{"type": "text", "content": system}] if isinstance(system, str) else system
    messages = mappings(asked)
    if system and messages and messages[0].get("role") != "system":
        messages = [{"role": "system", "parts": parts}, *messages]
    settings = {key.removeprefix("gen_ai.request."): value for key, value in attributes.items()}
    offered = mappings(tools) or numbered(attributes, "llm.request.functions")
    settings |= {"stop": settings.get("stop_sequences"), "tools": list(map(chat_tool, offered))}
    schema = table(settings.get("structured_output_schema"))  # OpenLLMetry logs a format with no schema here too
    if schema and schema.get("type") not in ("json_object", "text"):
        settings["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    elif schema.get("type") == "json_object" or attributes.get("gen_ai.output.type") == "json":
        settings["response_format"] = {"type": "json_object"}
    given = count(first(attributes, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"))
    made = count(first(attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"))
    read = count(attributes.get("gen_ai.usage.cache_read.input_tokens"))
    written = first(attributes, "gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens")
    replies = [each for message in mappings(answered) for each in _chat_messages(message)]
    found = logged_call(
        [each for message in messages for each in _chat_messages(message)] or _flat(attributes, "gen_ai.prompt"),
        next(iter(replies or _flat(attributes, "gen_ai.completion")), None),
        settings,
        model=name(attributes, "gen_ai.response.model"),
        provider=name(attributes, "gen_ai.provider.name", "gen_ai.system"),
        address=host or name(attributes, "gen_ai.openai.api_base"),
        usage=Usage(given, made, read, count(written)) if given else None,
    )
    if any(map(is_cut_json, (system, asked, answered, tools))):
        found.gap = "cut"
    elif found.request.output and not found.request.output.schema and not found.gap:
        # The conventions do not record a schema. A request for JSON with no schema says in its prompt what it wants.
        found.gap = None if any("json" in turn.text.lower() for turn in found.request.turns) else "schema"
    return found


def ends(attributes: Json) -> tuple[Any, Any]:
    """What the user last said to an agent, and what the agent answered."""

    def last_text(key: str, role: str) -> str | None:
        messages = [each for message in mappings(unquoted(attributes.get(key))) for each in _chat_messages(message)]
        texts = (each["content"] for each in reversed(messages) if each["role"] == role)
        return next((text for text in texts if isinstance(text, str)), None)

    return last_text("gen_ai.input.messages", "user"), last_text("gen_ai.output.messages", "assistant")


def _flat(attributes: Json, prefix: str) -> list[Json]:
    """Messages in the numbered keys that instrumentations wrote before the conventions had attributes for them."""
    messages = []
    for each in numbered(attributes, prefix):
        calls = [chat_call(c.get("id"), c.get("name"), c.get("arguments")) for c in numbered(each, "tool_calls")]
        parts = unquoted(content := each.get("content"))
        is_parts = isinstance(parts, list) and all("type" in part for part in mappings(parts) or [{}])
        role = each.get("role", "assistant")
        messages.append(
            chat_message(role, parts if is_parts and role == "user" else content, calls, each.get("tool_call_id"))
        )
    return messages


def _chat_messages(message: Json) -> Iterator[Json]:
    """One message as Chat Completions has it, where each tool's result is a message of its own."""
    content: list[Json] = []
    calls = []
    parts = mappings(message.get("parts")) if "parts" in message else [{"type": "text", **message}]
    for part in parts:
        match part.get("type"):
            case "text":
                content.append({"type": "text", "text": str(first(part, "content", "text") or "")})
            case "tool_call":
                calls.append(chat_call(part.get("id"), part.get("name"), part.get("arguments")))
            case "tool_call_response":
                result = part.get("response", part.get("result"))
                text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
                yield {"role": "tool", "tool_call_id": part.get("id") or "", "content": text}
            case "uri" if part.get("modality") == "image":
                content.append({"type": "image_url", "image_url": {"url": part.get("uri")}})
            case "blob" if part.get("modality") == "image":
                url = f"data:{part.get('mime_type')};base64,{part.get('content')}"
                content.append({"type": "image_url", "image_url": {"url": url}})
            case "reasoning" | "thinking":
                pass
            case other:  # `providers` names it as a part that cannot be sent
                content.append({"type": str(other)})
    if content or calls or not parts:
        is_text = len(content) == 1 and content[0]["type"] == "text"
        yield chat_message(message.get("role", "user"), content[0]["text"] if is_text else content or None, calls)
