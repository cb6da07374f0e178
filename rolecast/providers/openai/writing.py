"""Writes a conversation as a request in one of OpenAI's formats."""

from __future__ import annotations

from rolecast.providers import memory, schemas
from rolecast.providers.conversation import Conversation, Media, Output, Tool, ToolCall, ToolResult, Turn
from rolecast.providers.draft import Draft
from rolecast.providers.editor import top_level
from rolecast.providers.fields import Json, text, without_none
from rolecast.providers.memory import portable
from rolecast.providers.openai.replies import message_parts
from rolecast.providers.openai.requests import CHAT_SETTINGS, ENCRYPTED_REASONING, SETTINGS
from rolecast.providers.writing import write_settings

_MOST_STOPS = 4
_RESPONSES_PATHS = top_level(*SETTINGS) | {"limit": ("max_output_tokens",), "verbosity": ("text", "verbosity")}


def write_chat(conversation: Conversation, draft: Draft) -> None:
    body = draft.body
    body["messages"] = [message for turn in conversation.turns for message in _messages(turn, draft)]
    limit = "max_completion_tokens" if "max_tokens" in draft.profile.refuses else "max_tokens"
    write_settings(conversation, draft, top_level(*CHAT_SETTINGS, "stop") | {"limit": (limit,)})
    if len(body.get("stop") or ()) > _MOST_STOPS and draft.profile.maker == "openai":
        body["stop"] = body["stop"][:_MOST_STOPS]
        draft.note(f"kept the first {_MOST_STOPS} stop sequences, the most that {draft.model} takes")
    if conversation.tools:
        tools = conversation.tools
        body["tools"] = [{"type": "function", "function": _function_fields(tool, draft)} for tool in tools]
        forced = conversation.forced_tool and {"type": "function", "function": {"name": conversation.forced_tool}}
        draft.set(("tool_choice",), forced or conversation.tool_choice)
        if not conversation.parallel_calls:
            body["parallel_tool_calls"] = False
    if conversation.output and conversation.output.schema:
        schema = _schema_fields(conversation.output, draft)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif conversation.output:
        body["response_format"] = {"type": "json_object"}
    if conversation.streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}


def _messages(turn: Turn, draft: Draft) -> list[Json]:
    own_id = portable if draft.profile.maker else str  # some open models read meaning into the ids that they gave
    if turn.role != "user":
        if not turn.calls:
            return [{"role": turn.role, "content": turn.text}]
        calls = [chat_call(call, own_id(call.id)) for call in turn.calls]
        return [{"role": turn.role, "content": turn.text or None, "tool_calls": calls}]
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": own_id(result.call_id), "content": _result_text(result, draft)}
        for result in turn.results
    ]
    attached = [media for result in turn.results for media in result.media]
    if attached:
        draft.note(f"sent the images and files in a tool's result after it, as {draft.model} takes only text there")
    content = [*attached, *turn.content]
    if any(isinstance(part, Media) for part in content):
        messages.append({"role": "user", "content": [_chat_part(part, draft) for part in content]})
    elif content or not messages:
        messages.append({"role": "user", "content": turn.text})
    return messages


def _chat_part(part: str | Media, draft: Draft) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.kind == "image":
        return {"type": "image_url", "image_url": without_none(url=part.as_url(), detail=part.detail)}
    if part.url:
        raise draft.refusal("a document given by its URL")
    return {"type": "file", "file": _file_fields(part)}


def chat_call(call: ToolCall, call_id: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}


def write_responses(conversation: Conversation, draft: Draft) -> None:
    body = draft.body
    own_ids: dict[str, str] = {}
    body["input"] = [item for turn in conversation.turns for item in _items(turn, own_ids, draft)]
    body["store"] = False  # the other formats keep nothing unless asked
    write_settings(conversation, draft, _RESPONSES_PATHS)
    if conversation.tools:
        # Here a tool that does not say is strict.
        unsaid = {"type": "function", "strict": False}
        body["tools"] = [unsaid | _function_fields(tool, draft) for tool in conversation.tools]
        forced = conversation.forced_tool and {"type": "function", "name": conversation.forced_tool}
        draft.set(("tool_choice",), forced or conversation.tool_choice)
        if not conversation.parallel_calls:
            body["parallel_tool_calls"] = False
        if draft.profile.efforts:
            body["include"] = [ENCRYPTED_REASONING]
    if conversation.output and conversation.output.schema:
        draft.set(("text", "format"), {"type": "json_schema"} | _schema_fields(conversation.output, draft))
    elif conversation.output:
        draft.set(("text", "format"), {"type": "json_object"})
    if conversation.streamed:
        body["stream"] = True


def _items(turn: Turn, own_ids: dict[str, str], draft: Draft) -> list[Json]:
    if turn.role != "user":
        calls = [memory.recall(call, draft.model) for call in turn.calls]
        own_ids |= {known.id: own.id for known, own in zip(turn.calls, calls, strict=True)}
        own = [item for call in calls for item in _as_it_came(call)]
        told = not turn.text or turn.text == "".join(_words(own))
        return own if told else [{"role": turn.role, "content": turn.text}, *own]
    items: list[Json] = []
    for result in turn.results:
        words = _result_text(result, draft)
        output = [_input_part(words), *map(_input_part, result.media)] if result.media else words
        call_id = own_ids.get(result.call_id, result.call_id)
        items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    if turn.content:
        items.append({"role": "user", "content": [_input_part(part) for part in turn.content]})
    return items


def _as_it_came(call: ToolCall) -> list[Json]:
    """A call, after the items that led to it. Reasoning is refused unless the next item follows it, with its id."""
    if not call.state:
        return [call_item(call)]
    *before, own = call.state
    return [*before, call_item(call) | without_none(id=own.get("id"))]


def _words(items: list[Json]) -> list[str]:
    return [text(part.get("text")) or text(part.get("refusal")) or "" for part in message_parts(items)]


def _input_part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.as_url(), "detail": part.detail or "auto"}
    return {"type": "input_file"} | ({"file_url": part.url} if part.url else _file_fields(part))


def call_item(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments or "{}"}


def _function_fields(tool: Tool, draft: Draft) -> Json:
    # OpenAI refuses an object with no properties, which Anthropic allows.
    schema = tool.schema if "properties" in tool.schema else tool.schema | {"properties": {}}
    strict = schemas.strict_for_openai(schema, tool.strict, draft)
    return without_none(name=tool.name, description=tool.description, parameters=schema, strict=strict or None)


def _schema_fields(output: Output, draft: Draft) -> Json:
    schema = output.schema or {}
    return {"name": output.name, "schema": schema, "strict": schemas.strict_for_openai(schema, output.strict, draft)}


def _result_text(result: ToolResult, draft: Draft) -> str:
    if not result.failed:
        return result.text
    draft.note(f"said is_error in the text of a tool's result, as {draft.model} has no such flag")
    return f"Error: {result.text}"


def _file_fields(media: Media) -> Json:
    return {"filename": "document.pdf", "file_data": media.as_url()}
