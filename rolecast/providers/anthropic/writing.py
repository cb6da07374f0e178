"""Writes a conversation as a Messages request."""

from __future__ import annotations

from rolecast.providers import memory, schemas
from rolecast.providers.anthropic.editing import ask_for_json
from rolecast.providers.anthropic.requests import SAMPLERS
from rolecast.providers.conversation import PDF, Conversation, Media, ToolCall, Turn
from rolecast.providers.draft import Draft
from rolecast.providers.editor import top_level
from rolecast.providers.fields import Json, without_none
from rolecast.providers.writing import alternating, write_settings

_MOST_STRICT_TOOLS = 20
_PATHS = top_level(*SAMPLERS) | {"limit": ("max_tokens",), "stop": ("stop_sequences",)}


def write(conversation: Conversation, draft: Draft) -> None:
    body = draft.body
    system, turns = alternating(conversation, draft)
    if output := conversation.output:
        if output.schema and draft.profile.schemas and not schemas.is_open(output.schema):
            wanted = {"type": "json_schema", "schema": schemas.for_claude(output.schema, draft)}
            draft.set(("output_config", "format"), wanted)
        else:
            ask_for_json(output, draft)
    draft.set(("system",), system or None)
    own_ids: dict[str, str] = {}
    used: set[str] = set()
    body["messages"] = [_message(turn, own_ids, used, draft) for turn in turns]
    last = body["messages"][-1]
    if last["role"] == "assistant" and "text" in last["content"][-1]:  # a prefill may not end in white space
        last["content"][-1]["text"] = last["content"][-1]["text"].rstrip()
    write_settings(conversation, draft, _PATHS)
    stops = body.get("stop_sequences") or []
    if any(not stop.strip() for stop in stops):
        draft.set(("stop_sequences",), [stop for stop in stops if stop.strip()] or None)
        draft.note(f"dropped a stop sequence of white space alone, which {draft.model} refuses")
    if conversation.tools:
        _write_tools(conversation, draft)
    elif called := dict.fromkeys(call.name for turn in turns for call in turn.calls):
        # Claude has been known to refuse a history of tool calls in a request with no tools, which OpenAI accepts.
        body["tools"] = [{"name": name, "input_schema": {"type": "object"}} for name in called]
        body["tool_choice"] = {"type": "none"}
        draft.note(f"declared the tools of earlier calls to {draft.model}, with tool_choice none")
    if conversation.streamed:
        body["stream"] = True


def _write_tools(conversation: Conversation, draft: Draft) -> None:
    can_be_strict = draft.profile.schemas and sum(tool.strict for tool in conversation.tools) <= _MOST_STRICT_TOOLS
    written = []
    for tool in conversation.tools:
        fields = without_none(name=tool.name, description=tool.description)
        schema = {"type": "object"} | tool.schema
        if tool.strict and can_be_strict and not schemas.is_open(schema):
            written.append(fields | {"input_schema": schemas.for_claude(schema, draft), "strict": True})
            continue
        if tool.strict:
            draft.note(f"dropped strict from a tool, as {draft.model} cannot enforce it there")
        written.append(fields | {"input_schema": schema})
    draft.body["tools"] = written
    kind = conversation.tool_choice
    chosen: Json = {"type": "any" if kind == "required" else kind or "auto"}
    if conversation.forced_tool:
        chosen = {"type": "tool", "name": conversation.forced_tool}
    if not conversation.parallel_calls and kind != "none":
        chosen["disable_parallel_tool_use"] = True
    if chosen != {"type": "auto"}:
        draft.body["tool_choice"] = chosen


def _message(turn: Turn, own_ids: dict[str, str], used: set[str], draft: Draft) -> Json:
    """`own_ids` maps the agent's ids for calls to those that are sent, and `used` holds all that have been sent."""
    calls = [memory.recall(call, draft.model) for call in turn.calls]
    for call in calls:
        if call.id in used:  # other providers may give the same id in two turns, which Claude refuses
            call.id = f"{call.id}_{len(used)}"
        used.add(call.id)
    own_ids |= {known.id: own.id for known, own in zip(turn.calls, calls, strict=True)}
    blocks: list[Json] = [block for call in calls for block in call.state or ()]
    for result in turn.results:
        block = {"type": "tool_result", "tool_use_id": own_ids.get(result.call_id, result.call_id)}
        parts = [_part(part, draft) for part in result.content if not isinstance(part, str) or part.strip()]
        blocks.append(
            block | {"content": parts if result.media else result.text} | without_none(is_error=result.failed or None)
        )
    blocks += [_part(part, draft) for part in turn.content]
    return {"role": turn.role, "content": [*blocks, *map(tool_use, calls)]}


def _part(part: str | Media, draft: Draft) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.detail not in (None, "auto"):
        draft.note_dropped("the detail of an image")
    inline = {"type": "base64", "media_type": part.media_type or PDF, "data": part.data}
    source = {"type": "url", "url": part.url} if part.url else inline
    return {"type": "image" if part.kind == "image" else "document", "source": source}


def tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed()}
