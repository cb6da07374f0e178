"""Reads the body of a request in one of Gemini's formats into a conversation."""

from __future__ import annotations

import re

from rolecast.providers.conversation import (
    PDF,
    Conversation,
    Media,
    MediaKind,
    Output,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
    as_arguments,
)
from rolecast.providers.fields import Json, count, dump, mapping, mappings, text, text_of
from rolecast.providers.profiles import effort_of_budget

_CAPITAL = re.compile(r"[A-Z]")
_SAMPLERS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_LIMITS = ("max_output_tokens", "stop_sequences")
_CONFIG = (*_LIMITS, "thinking_config", "response_mime_type", "response_schema", "response_json_schema")
_TOOL_CHOICES = {"AUTO": "auto", "NONE": "none", "ANY": "required"}


def read_contents(body: Json) -> Conversation:
    conversation = Conversation(tools=read_tools(body))
    body = _snake_case(body)
    handled = ("contents", "system_instruction", "tools", "tool_config", "generation_config", "safety_settings")
    conversation.take_settings(body, (), handled)
    if body.get("safety_settings"):
        conversation.hints.append("safetySettings")
    _take_config(conversation, _snake_case(body.get("generation_config")))
    calling = _snake_case(_snake_case(body.get("tool_config")).get("function_calling_config"))
    conversation.tool_choice = _TOOL_CHOICES.get(str(calling.get("mode")).upper())
    if isinstance(allowed := calling.get("allowed_function_names"), list) and len(allowed) == 1:
        conversation.forced_tool = text(allowed[0])
    elif allowed:
        conversation.foreign.append("allowedFunctionNames with several names")
    if system := text_of(body.get("system_instruction")):
        conversation.add(Turn("system", [system]))
    unanswered: list[ToolCall] = []
    for position, content in enumerate(_listed(body.get("contents"))):
        conversation.add(_read_turn(content, position, unanswered, conversation))
    return conversation


def read_tools(body: Json) -> list[Tool]:
    tools = []
    for given in map(_snake_case, _listed(body.get("tools"))):
        for function in map(_snake_case, mappings(given.pop("function_declarations", None))):
            schema = mapping(function.get("parameters_json_schema")) or _json_schema(function.get("parameters"))
            tools.append(Tool(str(function.get("name")), text(function.get("description")), schema))
        servers = [text(server.get("name")) or "mcp" for server in mappings(given.pop("mcp_servers", None))]
        tools += [Tool(name, kind="mcp", hosted=True) for name in servers]
        tools += [Tool(kind, kind=kind, hosted=kind != "computer_use") for kind in given if given[kind] is not None]
    return tools


def _take_config(conversation: Conversation, config: Json) -> None:
    conversation.take_settings(
        config, _SAMPLERS, (*_CONFIG, *(["candidate_count"] * (config.get("candidate_count") == 1)))
    )
    conversation.take_limits(count(config, "max_output_tokens"), config.get("stop_sequences"))
    thinking = _snake_case(config.get("thinking_config"))
    if level := text(thinking.get("thinking_level")):
        conversation.effort = level.lower()
    elif isinstance(budget := thinking.get("thinking_budget"), int):
        conversation.effort = effort_of_budget(budget)
    if (wanted := config.get("response_mime_type")) == "application/json":
        schema = mapping(config.get("response_json_schema")) or _json_schema(config.get("response_schema"))
        conversation.output = Output(schema or None)
    elif wanted not in (None, "text/plain"):
        conversation.foreign.append(f"a reply format of the type {wanted}")


def _read_turn(content: Json, position: int, unanswered: list[ToolCall], conversation: Conversation) -> Turn:
    """Gemini's calls may have no id. They are given one, and a result goes to the first unanswered call of its name."""
    turn = Turn("assistant" if content.get("role") == "model" else "user")
    for part in map(_snake_case, _listed(content.get("parts"))):
        if function := mapping(part.get("function_call")):
            call_id = text(function.get("id")) or f"call_{position}_{len(turn.calls)}"
            turn.calls.append(ToolCall(call_id, str(function.get("name")), dump(function.get("args") or {})))
        elif result := mapping(part.get("function_response")):
            call_id = text(result.get("id")) or next((c.id for c in unanswered if c.name == result.get("name")), "")
            unanswered[:] = [call for call in unanswered if call.id != call_id]
            turn.results.append(_read_result(call_id, mapping(result.get("response"))))
        elif part.get("thought"):
            conversation.hints.append("the thinking of another model")
        elif isinstance(part.get("text"), str):
            turn.content.append(part["text"])
        elif media := _snake_case(part.get("inline_data") or part.get("file_data")):
            turn.content.append(_read_media(media, conversation))
        elif kinds := [kind for kind in part if part[kind] and kind != "thought_signature"]:
            turn.content.append(conversation.unread(f"content of the type {kinds[0]}"))
    if turn.calls:
        unanswered[:] = turn.calls
    return turn


def _read_result(call_id: str, response: Json) -> ToolResult:
    """A result must be an object, so the SDK wraps any other value in one."""
    for wrapper in ("output", "result", "error"):
        if response.keys() == {wrapper}:
            value = response[wrapper]
            return ToolResult(call_id, [value if isinstance(value, str) else dump(value)], wrapper == "error")
    return ToolResult(call_id, [dump(response)])


def _read_media(media: Json, conversation: Conversation) -> Media:
    media_type = text(media.get("mime_type")) or ""
    url = text(media.get("file_uri")) or text(media.get("uri")) or ""
    if not media_type.startswith(("image/", PDF)):
        return conversation.unread(f"an attachment of the type {media_type or 'unknown'}")
    if url.startswith(("gs:", "https://generativelanguage.")):
        return conversation.unread("a file that is kept at Google")
    kind: MediaKind = "pdf" if media_type == PDF else "image"
    data = (text(media.get("data")) or "").replace("-", "+").replace("_", "/")  # the SDK uses URL-safe base64
    return Media(kind, media_type, url=url) if url else Media.of(kind, media_type, data)


def read_interaction(body: Json) -> Conversation:
    conversation = Conversation(tools=read_interaction_tools(body))
    conversation.take_settings(
        body, (), ("input", "system_instruction", "tools", "generation_config", "response_format", "store")
    )
    config = mapping(body.get("generation_config"))
    conversation.take_settings(config, _SAMPLERS, (*_LIMITS, "thinking_level", "thinking_summaries"))
    conversation.take_limits(count(config, "max_output_tokens"), config.get("stop_sequences"))
    conversation.effort = text(config.get("thinking_level"))
    for wanted in _listed(body.get("response_format")):
        if wanted.get("type") != "text":
            conversation.foreign.append(f"a reply format of the type {wanted.get('type')}")
        elif wanted.get("mime_type") == "application/json":
            conversation.output = Output(mapping(wanted.get("schema")) or None)
    if system := text(body.get("system_instruction")):
        conversation.add(Turn("system", [system]))
    steps = [] if isinstance(body.get("input"), str) else _listed(body.get("input"))
    if not steps or all(step.get("type") in ("text", "image", "audio", "video", "document") for step in steps):
        steps = [{"content": body.get("input")}]
    for step in steps:
        kind = step.get("type")
        if kind == "function_call":
            call = ToolCall(str(step.get("id")), str(step.get("name")), as_arguments(step.get("arguments")))
            conversation.add(Turn("assistant", calls=[call]))
        elif kind == "function_result":
            value = step.get("result")
            content: list[str | Media] = [dump(value)] if isinstance(value, dict) else _read_items(value, conversation)
            conversation.add(
                Turn("user", results=[ToolResult(str(step.get("call_id")), content, bool(step.get("is_error")))])
            )
        elif kind == "thought":
            conversation.hints.append("the thinking of another model")
        elif kind in (None, "user_input", "model_output", "system_input"):
            is_model = kind == "model_output" or step.get("role") == "model"
            content = _read_items(step.get("content"), conversation)
            conversation.add(Turn("assistant" if is_model else "system" if kind == "system_input" else "user", content))
        else:
            conversation.foreign.append(f"a step of the type {kind}")
    return conversation


def read_interaction_tools(body: Json) -> list[Tool]:
    added = [tool for step in mappings(body.get("input")) for tool in mappings(step.get("added_tools"))]
    tools = []
    for tool in mappings(body.get("tools")) + added:
        kind = str(tool.get("type") or "function").replace("mcp_server", "mcp")
        hosted = kind not in ("function", "computer_use") and tool.get("execution") != "client"
        schema = mapping(tool.get("parameters"))
        tools.append(Tool(text(tool.get("name")) or kind, text(tool.get("description")), schema, False, kind, hosted))
    return tools


def _read_items(content: object, conversation: Conversation) -> list[str | Media]:
    return [
        text(item.get("text")) or "" if "text" in item else _read_media(item, conversation) for item in _listed(content)
    ]


def _json_schema(schema: object, depth: int = 50) -> Json:
    """The JSON Schema for one in Gemini's own dialect, which has types in capitals and `nullable`."""
    given = mapping(schema) if depth else {}
    converted = {
        {"any_of": "anyOf"}.get(name, name): value
        for name, value in given.items()
        if name not in ("nullable", "propertyOrdering", "property_ordering")
    }
    if kind := text(given.get("type")):
        converted["type"] = [kind.lower(), "null"] if given.get("nullable") else kind.lower()
    if "items" in converted:
        converted["items"] = _json_schema(converted["items"], depth - 1)
    if "anyOf" in converted:
        converted["anyOf"] = [_json_schema(one, depth - 1) for one in mappings(converted["anyOf"])]
    if "properties" in converted:
        properties = mapping(converted["properties"])
        converted["properties"] = {name: _json_schema(one, depth - 1) for name, one in properties.items()}
    return converted


def _snake_case(fields: object) -> Json:
    """The API takes each field's name in either case, and its SDK mixes them."""
    return {_CAPITAL.sub(r"_\g<0>", str(name)).lower(): value for name, value in mapping(fields).items()}


def _listed(value: object) -> list[Json]:
    """The API takes one object, or text, in place of a list."""
    items = value if isinstance(value, list) else [value]
    return mappings([{"text": item, "parts": [{"text": item}]} if isinstance(item, str) else item for item in items])
