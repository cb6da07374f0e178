"""Anthropic's Messages API, as the agent's format and as the candidate's."""

from __future__ import annotations

from rolecast.providers.formats.fields import Json, count, mapping, mappings, text, tokens
from rolecast.providers.wire.dialects.anthropic import effort_in
from rolecast.providers.wire.dialects.dialect import CONTINUE, top_level
from rolecast.providers.wire.draft import Draft
from rolecast.providers.wire.translation import memory, schemas
from rolecast.providers.wire.translation.conversation import (
    PDF,
    Conversation,
    Media,
    Output,
    Reply,
    Tokens,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
    dump,
    event,
    note_dropped,
    note_others,
    stop_sequences,
    take_settings,
    without_none,
)

_SAMPLERS = ("temperature", "top_p", "top_k")
_ANTHROPICS_OWN = ("metadata", "service_tier", "speed", "cache_control")
_HANDLED = (
    *("messages", "system", "tools", "tool_choice", "thinking", "output_config", "output_format"),
    *("max_tokens", "stop_sequences", "anthropic_version", *_ANTHROPICS_OWN),
)
_PATHS = top_level(*_SAMPLERS) | {"limit": ("max_tokens",), "stop": ("stop_sequences",)}
_THINKING = ("thinking", "redacted_thinking")
_MOST_STRICT_TOOLS = 20
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read(draft: Draft) -> Conversation:
    body = draft.body
    settings = take_settings(draft, _SAMPLERS, _HANDLED)
    settings |= without_none(limit=count(body, "max_tokens"), stop=stop_sequences(draft, "stop_sequences"))
    for name in _ANTHROPICS_OWN:
        if body.get(name):
            note_dropped(draft, name)
    conversation = Conversation(settings=settings, effort=effort_in(body))
    if wanted := mapping(draft.get(("output_config", "format")) or body.get("output_format")):
        conversation.output = Output(mapping(wanted.get("schema")), strict=True)
    note_others(draft, "output_config", mapping(body.get("output_config")), "effort", "format")
    _read_tools(conversation, draft)
    if body.get("system"):
        conversation.add(_read_turn({"role": "system", "content": body["system"]}, draft))
    for message in mappings(body["messages"]):
        conversation.add(_read_turn(message, draft))
    if conversation.turns and conversation.turns[-1].role == "assistant":
        conversation.add(Turn("user", [CONTINUE]))
        draft.note(f"asked in words for the prefilled reply to be continued, as {draft.model} has no prefill")
    return conversation


def _read_tools(conversation: Conversation, draft: Draft) -> None:
    for tool in mappings(draft.body.get("tools")):
        if tool.get("type") not in (None, "custom"):
            raise draft.refusal(f"a tool of the type {tool['type']}")
        note_others(draft, "tools", tool, "type", "name", "description", "input_schema", "strict")
        schema = mapping(tool.get("input_schema"))
        strict = tool.get("strict") is True
        conversation.tools.append(Tool(str(tool.get("name")), text(tool.get("description")), schema, strict))
    chosen = mapping(draft.body.get("tool_choice"))
    kind = text(chosen.get("type"))
    conversation.tool_choice = "required" if kind in ("any", "tool") else kind
    conversation.forced_tool = text(chosen.get("name"))
    conversation.parallel_calls = not chosen.get("disable_parallel_tool_use")


def _read_turn(message: Json, draft: Draft) -> Turn:
    role = message.get("role")
    turn = Turn(role if role in ("system", "assistant") else "user")
    for block in _blocks(message.get("content")):
        kind = block.get("type")
        if block.get("cache_control"):
            note_dropped(draft, "cache_control")
        if kind == "tool_use":
            turn.calls.append(ToolCall(str(block.get("id")), str(block.get("name")), dump(block.get("input") or {})))
        elif kind == "tool_result":
            content = [_read_part(part, draft) for part in _blocks(block.get("content"))]
            turn.results.append(ToolResult(str(block.get("tool_use_id")), content, bool(block.get("is_error"))))
        elif kind in _THINKING:
            note_dropped(draft, "the thinking of another model")
        else:
            turn.content.append(_read_part(block, draft))
    return turn


def _blocks(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else mappings(content)


def _read_part(block: Json, draft: Draft) -> str | Media:
    kind = block.get("type")
    if kind == "text":
        return text(block.get("text")) or ""
    if kind not in ("image", "document"):
        raise draft.refusal(f"content of the type {kind}")
    if mapping(block.get("citations")).get("enabled"):
        raise draft.refusal("a document with citations")
    source = mapping(block.get("source"))
    match source.get("type"):
        case "base64":
            return Media("image" if kind == "image" else "pdf", str(source.get("media_type")), str(source.get("data")))
        case "url":
            return Media("image" if kind == "image" else "pdf", url=str(source.get("url")))
        case "text":
            return "\n\n".join(filter(None, map(text, (block.get("title"), block.get("context"), source.get("data")))))
    raise draft.refusal(f"an image or a document whose source is of the type {source.get('type')}")


def write(conversation: Conversation, draft: Draft) -> None:
    body = draft.body
    system, turns = conversation.alternating(draft)
    if output := conversation.output:
        if output.schema and draft.traits.schemas and not schemas.is_open(output.schema):
            wanted = {"type": "json_schema", "schema": schemas.for_claude(output.schema, draft)}
            draft.set(("output_config", "format"), wanted)
        else:
            conversation.reminder = output.in_words()
            draft.note(f"asked for JSON in the system prompt, as {draft.model} cannot be bound to this format")
    draft.set(("system",), system or None)
    own_ids: dict[str, str] = {}
    body["messages"] = [_message(turn, own_ids, draft) for turn in turns]
    last = body["messages"][-1]
    if last["role"] == "assistant" and "text" in last["content"][-1]:  # a prefill may not end in white space
        last["content"][-1]["text"] = last["content"][-1]["text"].rstrip()
    conversation.write_settings(draft, _PATHS)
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
    can_be_strict = draft.traits.schemas and sum(tool.strict for tool in conversation.tools) <= _MOST_STRICT_TOOLS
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


def _message(turn: Turn, own_ids: dict[str, str], draft: Draft) -> Json:
    calls = [memory.recall(call, draft.model) for call in turn.calls]
    own_ids |= {known.id: own.id for known, own in zip(turn.calls, calls, strict=True)}
    blocks: list[Json] = [block for call in calls for block in call.state or ()]
    for result in turn.results:
        block = {"type": "tool_result", "tool_use_id": own_ids.get(result.call_id, result.call_id)}
        parts = [_part(part, draft) for part in result.content if not isinstance(part, str) or part.strip()]
        blocks.append(block | {"content": parts if result.media else result.text})
    blocks += [_part(part, draft) for part in turn.content]
    return {"role": turn.role, "content": [*blocks, *map(_tool_use, calls)]}


def _part(part: str | Media, draft: Draft) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.detail not in (None, "auto"):
        note_dropped(draft, "the detail of an image")
    inline = {"type": "base64", "media_type": part.media_type or PDF, "data": part.data}
    source = {"type": "url", "url": part.url} if part.url else inline
    return {"type": "image" if part.kind == "image" else "document", "source": source}


def _tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed()}


class MessagesListener:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._thinking: list[Json] = []
        self._open: dict[int | None, ToolCall | Json] = {}
        self._counts: Json = {}

    def take(self, event: Json) -> None:
        reply = self._reply
        message = mapping(event.get("message")) or event
        delta = mapping(event.get("delta"))
        reply.id = text(message.get("id")) or reply.id
        reply.model = text(message.get("model")) or reply.model
        self._count(mapping(message.get("usage")))
        for block in mappings(message.get("content") or [event.get("content_block")]):
            self._begin(block, count(event, "index"))
        if event.get("type") == "content_block_delta":
            self._extend(delta, count(event, "index"))
        reason = message.get("stop_reason") or delta.get("stop_reason")
        if reason in ("max_tokens", "model_context_window_exceeded"):
            reply.stop = "length"
        elif reason:
            reply.stop = "filtered" if reason == "refusal" else "end"
        if reply.calls and self._thinking:
            reply.calls[0].state = self._thinking

    def _begin(self, block: Json, index: int | None) -> None:
        kind = block.get("type")
        if kind == "text":
            self._reply.say(block.get("text"))
        elif kind == "tool_use":
            arguments = dump(block["input"]) if block.get("input") else ""
            call = self._open[index] = ToolCall(text(block.get("id")) or "", str(block.get("name")), arguments)
            self._reply.calls.append(call)
        elif kind in _THINKING:
            self._open[index] = block
            self._thinking.append(block)

    def _extend(self, delta: Json, index: int | None) -> None:
        self._reply.say(delta.get("text"))
        begun = self._open.get(index)
        if isinstance(begun, ToolCall):
            begun.arguments += text(delta.get("partial_json")) or ""
        elif begun is not None:
            for name in ("thinking", "signature"):
                if more := text(delta.get(name)):
                    begun[name] = (text(begun.get(name)) or "") + more

    def _count(self, usage: Json) -> None:
        # Counts are running totals, and a later event may null those that have not changed.
        self._counts |= {name: value for name, value in usage.items() if value or name not in self._counts}
        counts = self._counts
        if usage and (fresh := count(counts, "input_tokens")) is not None:
            cache_read = tokens(counts, "cache_read_input_tokens")
            cache_write = tokens(counts, "cache_creation_input_tokens")
            thinking = tokens(mapping(counts.get("output_tokens_details")), "thinking_tokens")
            output = tokens(counts, "output_tokens")
            self._reply.tokens = Tokens(fresh + cache_read + cache_write, output, cache_read, cache_write, thinking)


class MessagesSpeaker:
    def __init__(self, reply: Reply, asked: Json) -> None:
        self._reply = reply
        self._in_text = False

    def whole(self) -> Json:
        reply = self._reply
        content = [{"type": "text", "text": reply.text}] * bool(reply.pieces) + list(map(_tool_use, reply.calls))
        return self._head() | {"content": content, "stop_reason": self._stop_reason(), "usage": self._usage()}

    def error(self, status: int, message: str, code: str | None) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def start(self) -> bytes:
        # The counts come with the end, where every provider has given them.
        begun: Json = {"content": [], "stop_reason": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        return event("message_start", message=self._head() | begun)

    def text(self, piece: str) -> bytes:
        opening = b"" if self._in_text else event("content_block_start", index=0, content_block=_blocks("")[0])
        self._in_text = True
        return opening + event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})

    def end(self) -> bytes:
        events = [event("content_block_stop", index=0)] * self._in_text
        for index, block in enumerate(map(_tool_use, self._reply.calls), len(events)):
            delta = {"type": "input_json_delta", "partial_json": dump(block["input"])}
            events.append(event("content_block_start", index=index, content_block=block | {"input": {}}))
            events.append(event("content_block_delta", index=index, delta=delta))
            events.append(event("content_block_stop", index=index))
        stop = {"stop_reason": self._stop_reason(), "stop_sequence": None}
        return b"".join(events) + event("message_delta", delta=stop, usage=self._usage()) + event("message_stop")

    def failure(self, status: int, message: str, code: str | None) -> bytes:
        return event("error", error=self.error(status, message, code)["error"])

    def _head(self) -> Json:
        reply = self._reply
        return {"id": reply.id, "type": "message", "role": "assistant", "model": reply.model, "stop_sequence": None}

    def _stop_reason(self) -> str:
        stop = self._reply.stop
        if stop in ("length", "filtered"):
            return "max_tokens" if stop == "length" else "refusal"
        return "tool_use" if self._reply.calls else "end_turn"

    def _usage(self) -> Json:
        used = self._reply.tokens or Tokens()
        return {
            "input_tokens": used.input - used.cache_read - used.cache_write,
            "output_tokens": used.output,
            "cache_read_input_tokens": used.cache_read,
            "cache_creation_input_tokens": used.cache_write,
        }
