"""OpenAI's Chat Completions, as the agent's format and as the candidate's."""

from __future__ import annotations

from rolecast.providers.formats.fields import Json, count, mapping, mappings, text
from rolecast.providers.wire.dialects.dialect import text_of, top_level
from rolecast.providers.wire.draft import Draft
from rolecast.providers.wire.translation import openai_parts
from rolecast.providers.wire.translation.conversation import (
    Conversation,
    Media,
    Reply,
    ToolCall,
    ToolResult,
    Turn,
    dump,
    note_dropped,
    portable,
    stop_sequences,
    take_settings,
    without_none,
)

_SETTINGS = (
    *openai_parts.SETTINGS,
    *("seed", "frequency_penalty", "presence_penalty", "logit_bias", "verbosity", "prediction"),
)
_HANDLED = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
    *("max_tokens", "max_completion_tokens", "stop", "stream_options", "n", "modalities"),
)
_MOST_STOPS = 4


def read(draft: Draft) -> Conversation:
    body = draft.body
    settings = take_settings(draft, (*_SETTINGS, "top_k"), _HANDLED)
    if body.get("n") not in (None, 1):
        raise draft.refusal("the parameter n, for more than one reply")
    if body.get("modalities") not in (None, ["text"]):
        raise draft.refusal("modalities other than text")
    limit = count(body, "max_completion_tokens", "max_tokens")
    settings |= without_none(limit=limit or None, stop=stop_sequences(draft, "stop"))
    conversation = Conversation(settings=settings, effort=text(body.get("reasoning_effort")))
    conversation.output = openai_parts.read_output(mapping(body.get("response_format")), draft)
    openai_parts.read_tools(conversation, draft)
    for message in mappings(body["messages"]):
        conversation.add(_read_turn(message, draft))
    return conversation


def _read_turn(message: Json, draft: Draft) -> Turn:
    role = message.get("role")
    for name in ("function_call", "audio"):
        if message.get(name):
            raise draft.refusal(f"a message with {name}")
    content = openai_parts.read_content(message.get("content") or message.get("refusal"), draft)
    if role == "tool":
        return Turn("user", results=[ToolResult(str(message.get("tool_call_id")), content)])
    if message.get("name"):
        note_dropped(draft, "the name of a message's author")
    if role in ("system", "developer"):
        return Turn("system", content)
    if role == "user":
        return Turn("user", content)
    if role != "assistant":
        raise draft.refusal(f"a message with the role {role}")
    turn = Turn("assistant", content)
    for call in mappings(message.get("tool_calls")):
        if not (function := mapping(call.get("function"))):
            raise draft.refusal(f"a tool call of the type {call.get('type')}")
        turn.calls.append(ToolCall(str(call.get("id")), str(function.get("name")), _arguments(function)))
    return turn


def write(conversation: Conversation, draft: Draft) -> None:
    body = draft.body
    body["messages"] = [message for turn in conversation.turns for message in _messages(turn, draft)]
    limit = "max_completion_tokens" if "max_tokens" in draft.traits.refuses else "max_tokens"
    conversation.write_settings(draft, top_level(*_SETTINGS, "stop") | {"limit": (limit,)})
    if len(body.get("stop") or ()) > _MOST_STOPS and draft.traits.maker == "openai":
        body["stop"] = body["stop"][:_MOST_STOPS]
        draft.note(f"kept the first {_MOST_STOPS} stop sequences, the most that {draft.model} takes")
    if conversation.tools:
        tools = conversation.tools
        body["tools"] = [{"type": "function", "function": openai_parts.function_fields(tool, draft)} for tool in tools]
        forced = conversation.forced_tool and {"type": "function", "function": {"name": conversation.forced_tool}}
        draft.set(("tool_choice",), forced or conversation.tool_choice)
        if not conversation.parallel_calls:
            body["parallel_tool_calls"] = False
    if conversation.output and conversation.output.schema:
        schema = openai_parts.schema_fields(conversation.output, draft)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif conversation.output:
        body["response_format"] = {"type": "json_object"}
    if conversation.streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}


def _messages(turn: Turn, draft: Draft) -> list[Json]:
    own_id = portable if draft.traits.maker else str  # some open models read meaning into the ids that they gave
    if turn.role != "user":
        if not turn.calls:
            return [{"role": turn.role, "content": turn.text}]
        calls = [_call(call, own_id(call.id)) for call in turn.calls]
        return [{"role": turn.role, "content": turn.text or None, "tool_calls": calls}]
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": own_id(result.call_id), "content": openai_parts.result_text(result, draft)}
        for result in turn.results
    ]
    attached = [media for result in turn.results for media in result.media]
    if attached:
        draft.note(f"sent the images and files in a tool's result after it, as {draft.model} takes only text there")
    content = [*attached, *turn.content]
    if any(isinstance(part, Media) for part in content):
        messages.append({"role": "user", "content": [_part(part, draft) for part in content]})
    elif content or not messages:
        messages.append({"role": "user", "content": turn.text})
    return messages


def _part(part: str | Media, draft: Draft) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.kind == "image":
        return {"type": "image_url", "image_url": without_none(url=part.as_url(), detail=part.detail)}
    if part.url:
        raise draft.refusal("a document given by its URL")
    return {"type": "file", "file": openai_parts.file_fields(part)}


def _call(call: ToolCall, call_id: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}


def _arguments(function: Json) -> str:
    """Some local servers give an object in place of its JSON."""
    arguments = function.get("arguments") or ""
    return arguments if isinstance(arguments, str) else dump(arguments)


class ChatListener:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._open: dict[int, ToolCall] = {}
        self._refused = False

    def take(self, event: Json) -> None:
        reply = self._reply
        reply.id = text(event.get("id")) or reply.id
        reply.model = text(event.get("model")) or reply.model
        reply.created = count(event, "created") or reply.created
        reply.tokens = openai_parts.read_tokens(mapping(event.get("usage"))) or reply.tokens
        for choice in mappings(event.get("choices"))[:1]:
            said = mapping(choice.get("message") or choice.get("delta"))
            reply.say(text_of(said.get("content"), ""))
            reply.say(said.get("refusal"))
            reply.error = choice.get("error") or reply.error
            self._refused = self._refused or bool(said.get("refusal"))
            for position, piece in enumerate(mappings(said.get("tool_calls"))):
                self._take_call(piece, position if "message" in choice else count(piece, "index") or 0)
            reason = choice.get("finish_reason")
            if self._refused or reason == "content_filter":
                reply.stop = "filtered"
            elif reason or "message" in choice:
                reply.stop = "length" if reason == "length" else "end"

    def _take_call(self, piece: Json, index: int) -> None:
        call = self._open.get(index)
        call_id = text(piece.get("id"))
        if call is None or (call_id and call.id and call_id != call.id):  # some servers number every call 0
            call = self._open[index] = ToolCall(call_id or "", "")
            self._reply.calls.append(call)
        function = mapping(piece.get("function"))
        call.name = call.name or text(function.get("name")) or ""
        call.arguments += _arguments(function)


class ChatSpeaker:
    def __init__(self, reply: Reply, asked: Json) -> None:
        self._reply = reply
        self._wants_usage = bool(mapping(asked.get("stream_options")).get("include_usage"))

    def whole(self) -> Json:
        reply = self._reply
        message: Json = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.calls:
            message |= {"content": reply.text or None, "tool_calls": [_call(call, call.id) for call in reply.calls]}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason(), "logprobs": None}
        return self._head("chat.completion") | {"choices": [choice], "usage": self._usage()}

    def error(self, status: int, message: str, code: str | None) -> Json:
        return openai_parts.error(status, message, code)

    def start(self) -> bytes:
        return self._delta({"role": "assistant", "content": ""})

    def text(self, piece: str) -> bytes:
        return self._delta({"content": piece})

    def end(self) -> bytes:
        calls = enumerate(self._reply.calls)
        chunks = [self._delta({"tool_calls": [{"index": i} | _call(call, call.id)]}) for i, call in calls]
        chunks.append(self._delta({}, self._finish_reason()))
        if self._wants_usage and (usage := self._usage()):
            chunks.append(_data(self._head("chat.completion.chunk") | {"choices": [], "usage": usage}))
        return b"".join(chunks) + b"data: [DONE]\n\n"

    def failure(self, status: int, message: str, code: str | None) -> bytes:
        return _data(self.error(status, message, code))

    def _head(self, kind: str) -> Json:
        return {"id": self._reply.id, "object": kind, "created": self._reply.created, "model": self._reply.model}

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _data(self._head("chat.completion.chunk") | {"choices": [choice]})

    def _finish_reason(self) -> str:
        stop = self._reply.stop
        if stop in ("length", "filtered"):
            return "length" if stop == "length" else "content_filter"
        return "tool_calls" if self._reply.calls else "stop"

    def _usage(self) -> Json | None:
        return openai_parts.usage(self._reply.tokens, "prompt_tokens", "completion_tokens")


def _data(value: Json) -> bytes:
    return f"data: {dump(value)}\n\n".encode()
