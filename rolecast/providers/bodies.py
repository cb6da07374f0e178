"""Reads a request or a reply from its body alone, as a trace or a log has it. Nothing here raises on a strange body."""

from __future__ import annotations

from collections.abc import Mapping

from rolecast.providers import anthropic, bedrock, gemini, ollama, openai
from rolecast.providers.conversation import Conversation, ModelReply
from rolecast.providers.fields import Json, mapping, mappings, parse, text
from rolecast.providers.framing import BodyFrame, frames_in
from rolecast.providers.request import FormatName, WireFormat

FORMATS: Mapping[FormatName, WireFormat] = {
    one.name: one
    for one in (
        *(openai.CHAT, openai.RESPONSES, openai.COMPLETIONS, anthropic.MESSAGES),
        *(gemini.CONTENTS, gemini.INTERACTIONS, bedrock.CONVERSE, bedrock.INVOKE, ollama.OLLAMA),
    )
}

# For each format, the fields that only its replies or their events have. The first format that fits is taken.
_REPLY_FIELDS: tuple[tuple[FormatName, set[str]], ...] = (
    ("chat", {"choices"}),
    ("contents", {"candidates", "promptFeedback"}),
    ("interactions", {"event_type", "steps"}),
    ("converse", {"stopReason", "contentBlockIndex"}),
    ("invoke", {"bytes", "generation", "generations", "results", "outputs"}),
    ("messages", {"stop_reason", "content_block"}),
    ("ollama", {"done"}),
)


def read_request(body: object, format: FormatName | None = None) -> Conversation:
    """The conversation in a request's body, which is bytes, text, parsed JSON, or only a list of messages.

    With no `format`, it is recognised from the body. A body that is no request gives a conversation with no turns.
    """
    value = parse(_as_bytes(body)) if isinstance(body, bytes | str) else body
    fields = _around(value, format) if isinstance(value, list) else mapping(value)
    conversation = FORMATS[format or _format_of_request(fields)].read(fields)
    conversation.model = text(fields.get("model"))
    conversation.streamed = fields.get("stream") is True
    return conversation


def read_reply(body: object, format: FormatName | None = None) -> ModelReply | None:
    """The reply in a response's body, whole or streamed, or `None` if the body holds no message of a model's.

    `body` is bytes, text, parsed JSON, a list of a stream's parsed events, or only the assistant's message. With no
    `format`, it is recognised from the body.
    """
    whole = parse(_as_bytes(body)) if isinstance(body, bytes | str) else body
    frames: list[BodyFrame] = frames_in(body) if whole is None and isinstance(body, bytes | str) else []
    values = [parse(frame.data) for frame in frames]
    events = mappings(values or (whole if isinstance(whole, list) else [whole]))
    if name := format or next(filter(None, map(_format_of_event, events)), None):
        reader = FORMATS[name].reader()
        reader.take_whole(whole)
        for frame, value in zip(frames, values, strict=True):
            reader.take_parsed(value, frame.name)
        reader.close()
        if reader.answered:
            return reader.reply
    said = [turn for turn in read_request(events).turns if turn.role == "assistant"]
    if not said:
        return None
    return ModelReply("\n\n".join(turn.text for turn in said), [call for turn in said for call in turn.calls])


def _as_bytes(body: bytes | str) -> bytes:
    return body if isinstance(body, bytes) else body.encode(errors="replace")


def _around(messages: list[object], format: FormatName | None) -> Json:
    """A body that holds only `messages`."""
    if format:
        return {FORMATS[format].turns_at[0]: messages}
    items = mappings(messages)
    if any("parts" in item for item in items):
        return {"contents": messages}
    typed = any("role" not in item and "type" in item for item in items)
    return {"input" if typed else "messages": messages}


def _format_of_request(body: Json) -> FormatName:
    if "contents" in body:
        return "contents"
    if "messages" in body:
        return _format_of_messages(body)
    if body.keys() & {"input", "instructions", "previous_response_id"} or isinstance(body.get("prompt"), dict):
        steps = (item.get("type") for item in mappings(body.get("input")))
        is_gemini = any(step in ("user_input", "model_output", "function_result", "text") for step in steps)
        return "interactions" if is_gemini or body.keys() & {"system_instruction", "generation_config"} else "responses"
    if "inputText" in body:
        return "invoke"
    return "ollama" if body.keys() & {"system", "options", "images"} else "completions"


def _format_of_messages(body: Json) -> FormatName:
    """Four formats have `messages`. Plain text messages are the same in all, so Chat Completions is the default."""
    messages = mappings(body["messages"])
    blocks = [block for message in messages for block in mappings(message.get("content"))]
    untyped = any("type" not in block for block in [*blocks, *mappings(body.get("system"))])
    if body.keys() & {"options", "think", "keep_alive"} or any("images" in message for message in messages):
        return "ollama"
    if any(message.get("tool_calls") or message.get("role") == "tool" for message in messages):
        return "chat"
    if untyped or body.keys() & {"toolConfig", "inferenceConfig"}:
        return "converse"
    tools = mappings(body.get("tools"))
    is_claude = (
        body.keys() & {"system", "anthropic_version", "stop_sequences", "output_config", "mcp_servers"}
        or any("source" in block or block["type"] in ("tool_use", "tool_result", "thinking") for block in blocks)
        or any("input_schema" in tool or "_20" in str(tool.get("type")) for tool in tools)
    )
    return "messages" if is_claude else "chat"


def _format_of_event(event: Json) -> FormatName | None:
    kind = str(event.get("type"))
    if kind.startswith("response.") or isinstance(event.get("output"), list):
        return "responses"
    if kind in ("message_start", "message_delta", "content_block_delta"):
        return "messages"
    return next((name for name, fields in _REPLY_FIELDS if not fields.isdisjoint(event)), None)
