"""Reads the body of a Bedrock request into a conversation."""

from __future__ import annotations

from rolecast.providers.conversation import PDF, Conversation, Media, Output, Tool, ToolCall, ToolResult, Turn
from rolecast.providers.fields import Json, count, dump, mapping, mappings, parse, text, text_of, without_none
from rolecast.providers.openai import requests as openai


def read_converse(body: Json) -> Conversation:
    conversation = Conversation(tools=read_tools(body))
    conversation.take_settings(
        body, (), ("messages", "system", "toolConfig", "inferenceConfig", "outputConfig", "modelId")
    )
    config = mapping(body.get("inferenceConfig"))
    conversation.settings |= without_none(temperature=config.get("temperature"), top_p=config.get("topP"))
    conversation.take_limits(count(config, "maxTokens"), config.get("stopSequences"))
    output = mapping(body.get("outputConfig"))
    conversation.effort = text(output.get("effort"))
    if wanted := mapping(mapping(mapping(output.get("textFormat")).get("structure")).get("jsonSchema")):
        schema = parse((text(wanted.get("schema")) or "").encode(errors="replace"))  # Bedrock takes it as text
        conversation.output = Output(mapping(schema), text(wanted.get("name")) or "reply", strict=True)
    if chosen := mapping(mapping(body.get("toolConfig")).get("toolChoice")):
        conversation.tool_choice = "auto" if "auto" in chosen else "required"
        conversation.forced_tool = text(mapping(chosen.get("tool")).get("name"))
    if system := text_of(body.get("system")):
        conversation.add(Turn("system", [system]))
    for message in mappings(body.get("messages")):
        conversation.add(_read_turn(message, conversation))
    return conversation


def read_invoke(body: Json) -> Conversation:
    """Each maker has a body of its own. Amazon's is that of Converse, and most others are like OpenAI's."""
    blocks = [block for message in mappings(body.get("messages")) for block in mappings(message.get("content"))]
    if any("type" not in block for block in blocks):
        return read_converse(body)
    if "messages" in body:
        return openai.read_chat(body)
    return openai.read_completions({"prompt" if name == "inputText" else name: value for name, value in body.items()})


def read_tools(body: Json) -> list[Tool]:
    tools = openai.read_tools(body)
    for tool in mappings(mapping(body.get("toolConfig")).get("tools")):
        if spec := mapping(tool.get("toolSpec")):
            schema = mapping(mapping(spec.get("inputSchema")).get("json"))
            tools.append(Tool(str(spec.get("name")), text(spec.get("description")), schema, spec.get("strict") is True))
        elif name := text(mapping(tool.get("systemTool")).get("name")):
            tools.append(Tool(name, kind=name, hosted=True))
    return tools


def _read_turn(message: Json, conversation: Conversation) -> Turn:
    turn = Turn("assistant" if message.get("role") == "assistant" else "user")
    content = message.get("content")
    for block in mappings([{"text": content}] if isinstance(content, str) else content):
        if use := mapping(block.get("toolUse")):
            turn.calls.append(ToolCall(str(use.get("toolUseId")), str(use.get("name")), dump(use.get("input") or {})))
        elif result := mapping(block.get("toolResult")):
            parts = [_read_part(part, conversation) for part in mappings(result.get("content"))]
            turn.results.append(ToolResult(str(result.get("toolUseId")), parts, result.get("status") == "error"))
        elif "cachePoint" in block or "reasoningContent" in block:
            conversation.hints.append("cachePoint" if "cachePoint" in block else "the thinking of another model")
        else:
            turn.content.append(_read_part(block, conversation))
    return turn


def _read_part(block: Json, conversation: Conversation) -> str | Media:
    if "text" in block or "json" in block:
        return dump(block["json"]) if "json" in block else text(block["text"]) or ""
    media = mapping(block.get("image") or block.get("document"))
    if data := text(mapping(media.get("source")).get("bytes")):
        if "image" in block:
            return Media("image", f"image/{media.get('format')}", data)
        if media.get("format") == "pdf":
            return Media("pdf", PDF, data)
    return conversation.unread(f"content of the type {next(iter(block), None)}")
