"""Reads the body of a Messages request into a conversation."""

from __future__ import annotations

import re

from rolecast.providers.conversation import Conversation, Media, Output, Tool, ToolCall, ToolResult, Turn
from rolecast.providers.fields import Json, count, dump, mapping, mappings, text
from rolecast.providers.profiles import effort_of_budget

SAMPLERS = ("temperature", "top_p", "top_k")
THINKING_BLOCKS = ("thinking", "redacted_thinking")

_ANTHROPICS_OWN = ("metadata", "service_tier", "speed", "cache_control")
_HANDLED = (
    *("messages", "system", "tools", "tool_choice", "thinking", "output_config", "output_format"),
    *("max_tokens", "stop_sequences", "anthropic_version", *_ANTHROPICS_OWN),
)
_VERSION = re.compile(r"(?:_toolset)?(?:_\d{8})?$")
_RUN_BY_THE_AGENT = ("function", "bash", "text_editor", "computer", "browser", "memory", "wait")


def read(body: Json) -> Conversation:
    conversation = Conversation(effort=effort_in(body), tools=read_tools(body))
    conversation.take_settings(body, SAMPLERS, _HANDLED)
    conversation.take_limits(count(body, "max_tokens"), body.get("stop_sequences"))
    conversation.hints += [name for name in _ANTHROPICS_OWN if body.get(name)]
    config = mapping(body.get("output_config"))
    if wanted := mapping(config.get("format") or body.get("output_format")):
        conversation.output = Output(mapping(wanted.get("schema")), strict=True)
    conversation.take_hints("output_config", config, "effort", "format")
    for tool in mappings(body.get("tools")):
        if tool.get("type") not in (None, "custom"):
            conversation.foreign.append(f"a tool of the type {tool['type']}")
        conversation.take_hints("tools", tool, "type", "name", "description", "input_schema", "strict")
    chosen = mapping(body.get("tool_choice"))
    kind = text(chosen.get("type"))
    conversation.tool_choice = "required" if kind in ("any", "tool") else kind
    conversation.forced_tool = text(chosen.get("name"))
    conversation.parallel_calls = not chosen.get("disable_parallel_tool_use")
    if body.get("system"):
        conversation.add(_read_turn({"role": "system", "content": body["system"]}, conversation))
    for message in mappings(body.get("messages")):
        conversation.add(_read_turn(message, conversation))
    return conversation


def read_tools(body: Json) -> list[Tool]:
    """Every tool on offer. A toolset or an MCP server counts as one tool. A system message may define more."""
    systems = (message for message in mappings(body.get("messages")) if message.get("role") == "system")
    added = [mapping(block.get("tool")).get("definition") for one in systems for block in mappings(one.get("content"))]
    tools = []
    for tool in mappings(body.get("tools")) + mappings(added):
        kind = _VERSION.sub("", str(tool.get("type") or "custom")).replace("custom", "function")
        name = text(tool.get("name")) or text(tool.get("mcp_server_name")) or kind
        schema, strict = mapping(tool.get("input_schema")), tool.get("strict") is True
        tools.append(Tool(name, text(tool.get("description")), schema, strict, kind, kind not in _RUN_BY_THE_AGENT))
    listed = [tool.name for tool in tools if tool.kind == "mcp"]
    servers = [text(server.get("name")) or "mcp" for server in mappings(body.get("mcp_servers"))]
    return tools + [Tool(name, kind="mcp", hosted=True) for name in servers if name not in listed]


def effort_in(body: Json) -> str | None:
    """The effort that a request asks for, in whichever way it does."""
    thinking = mapping(body.get("thinking"))
    named = text(mapping(body.get("output_config")).get("effort"))
    match thinking.get("type"):
        case "disabled":
            return "none"
        case "enabled":
            return effort_of_budget(count(thinking, "budget_tokens") or 0)
        case "adaptive":
            return named or "high"
        case "between_tools":
            return named or "low"
    return named


def blocks_in(content: object) -> list[Json]:
    """A message's content as blocks. A string is short for one block of text."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else mappings(content)


def _read_turn(message: Json, conversation: Conversation) -> Turn:
    role = message.get("role")
    turn = Turn(role if role in ("system", "assistant") else "user")
    for block in blocks_in(message.get("content")):
        kind = str(block.get("type"))
        if block.get("cache_control"):
            conversation.hints.append("cache_control")
        if kind == "tool_use":
            turn.calls.append(ToolCall(str(block.get("id")), str(block.get("name")), dump(block.get("input") or {})))
        elif kind == "tool_result":
            content = [_read_part(part, conversation) for part in blocks_in(block.get("content"))]
            turn.results.append(ToolResult(str(block.get("tool_use_id")), content, bool(block.get("is_error"))))
        elif kind in THINKING_BLOCKS:
            conversation.hints.append("the thinking of another model")
        else:
            turn.content.append(_read_part(block, conversation))
    return turn


def _read_part(block: Json, conversation: Conversation) -> str | Media:
    kind = block.get("type")
    if kind == "text":
        return text(block.get("text")) or ""
    if kind not in ("image", "document"):
        return conversation.unread(f"content of the type {kind}")
    if mapping(block.get("citations")).get("enabled"):
        return conversation.unread("a document with citations")
    source = mapping(block.get("source"))
    match source.get("type"):
        case "base64":
            return Media("image" if kind == "image" else "pdf", str(source.get("media_type")), str(source.get("data")))
        case "url":
            return Media("image" if kind == "image" else "pdf", url=str(source.get("url")))
        case "text":
            return "\n\n".join(filter(None, map(text, (block.get("title"), block.get("context"), source.get("data")))))
    return conversation.unread(f"an image or a document whose source is of the type {source.get('type')}")
