"""OpenAI's Responses API, as the agent's format and as the candidate's."""

from __future__ import annotations

import itertools

from rolecast.providers.formats.fields import Json, count, mapping, mappings, text
from rolecast.providers.wire.dialects.dialect import top_level
from rolecast.providers.wire.draft import Draft
from rolecast.providers.wire.translation import memory, openai_parts
from rolecast.providers.wire.translation.conversation import (
    Conversation,
    Media,
    Reply,
    ToolCall,
    ToolResult,
    Turn,
    event,
    fingerprint,
    note_dropped,
    note_others,
    take_settings,
    without_none,
)

_HANDLED = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning"),
    *("max_output_tokens", "include", "stream_options", "truncation"),
)
_PATHS = top_level(*openai_parts.SETTINGS) | {"limit": ("max_output_tokens",), "verbosity": ("text", "verbosity")}
_ENCRYPTED = "reasoning.encrypted_content"
_INCOMPLETE = {"length": "max_output_tokens", "filtered": "content_filter"}
# A response repeats these from its request, or has their defaults. LangChain parses a reply by the `text` found there.
_ECHOED: Json = {
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    **dict.fromkeys(("instructions", "metadata", "reasoning", "max_output_tokens", "temperature", "top_p")),
}


def read(draft: Draft) -> Conversation:
    body = draft.body
    settings = take_settings(draft, openai_parts.SETTINGS, _HANDLED)
    for included in body.get("include") or ():
        if included != _ENCRYPTED:
            raise draft.refusal(f"{included} in include")
    reasoning = mapping(body.get("reasoning"))
    note_others(draft, "reasoning", reasoning, "effort")
    note_others(draft, "text", mapping(body.get("text")), "format", "verbosity")
    if body.get("truncation") == "auto":
        note_dropped(draft, "truncation")
    if limit := count(body, "max_output_tokens"):
        settings["limit"] = limit
    if verbosity := draft.get(("text", "verbosity")):
        settings["verbosity"] = verbosity
    conversation = Conversation(settings=settings, effort=text(reasoning.get("effort")))
    conversation.output = openai_parts.read_output(mapping(draft.get(("text", "format"))), draft)
    openai_parts.read_tools(conversation, draft)
    if instructions := text(body.get("instructions")):
        conversation.add(Turn("system", [instructions]))
    if given := text(body.get("input")):
        conversation.add(Turn("user", [given]))
    for item in mappings(body.get("input")):
        if item.get("type") == "reasoning":
            note_dropped(draft, "the reasoning of another model")
        else:
            conversation.add(_read_turn(item, draft))
    return conversation


def _read_turn(item: Json, draft: Draft) -> Turn:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "function_call":
        call = ToolCall(str(item.get("call_id")), str(item.get("name")), text(item.get("arguments")) or "")
        return Turn("assistant", calls=[call])
    if kind == "function_call_output":
        output = openai_parts.read_content(item.get("output"), draft)
        return Turn("user", results=[ToolResult(str(item.get("call_id")), output)])
    if kind != "message":
        raise draft.refusal(f"an input item of the type {kind}")
    content = openai_parts.read_content(item.get("content"), draft)
    role = item.get("role")
    return Turn(role if role in ("user", "assistant") else "system", content)


def write(conversation: Conversation, draft: Draft) -> None:
    body = draft.body
    own_ids: dict[str, str] = {}
    body["input"] = [item for turn in conversation.turns for item in _items(turn, own_ids, draft)]
    body["store"] = False  # the other formats keep nothing unless asked
    conversation.write_settings(draft, _PATHS)
    if conversation.tools:
        # Here a tool that does not say is strict.
        unsaid = {"type": "function", "strict": False}
        body["tools"] = [unsaid | openai_parts.function_fields(tool, draft) for tool in conversation.tools]
        forced = conversation.forced_tool and {"type": "function", "name": conversation.forced_tool}
        draft.set(("tool_choice",), forced or conversation.tool_choice)
        if not conversation.parallel_calls:
            body["parallel_tool_calls"] = False
        if draft.traits.efforts:
            body["include"] = [_ENCRYPTED]
    if conversation.output and conversation.output.schema:
        draft.set(("text", "format"), {"type": "json_schema"} | openai_parts.schema_fields(conversation.output, draft))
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
        words = openai_parts.result_text(result, draft)
        output = [_part(words), *map(_part, result.media)] if result.media else words
        call_id = own_ids.get(result.call_id, result.call_id)
        items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    if turn.content:
        items.append({"role": "user", "content": [_part(part) for part in turn.content]})
    return items


def _as_it_came(call: ToolCall) -> list[Json]:
    """A call, after the items that led to it. Reasoning is refused unless the next item follows it, with its id."""
    if not call.state:
        return [_call(call)]
    *before, own = call.state
    return [*before, _call(call) | without_none(id=own.get("id"))]


def _parts(items: list[Json]) -> list[Json]:
    return [part for item in items if item.get("type") == "message" for part in mappings(item.get("content"))]


def _words(items: list[Json]) -> list[str]:
    return [text(part.get("text")) or text(part.get("refusal")) or "" for part in _parts(items)]


def _part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.as_url(), "detail": part.detail or "auto"}
    return {"type": "input_file"} | ({"file_url": part.url} if part.url else openai_parts.file_fields(part))


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments or "{}"}


class ResponsesListener:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def take(self, event: Json) -> None:
        reply = self._reply
        kind = event.get("type")
        response = mapping(event.get("response")) if kind else event
        reply.id = text(response.get("id")) or reply.id
        reply.model = text(response.get("model")) or reply.model
        reply.created = count(response, "created_at") or reply.created
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            reply.say(event.get("delta"))
        elif kind == "error" or response.get("status") == "failed":
            reply.error = response.get("error") or event
        elif kind in ("response.completed", "response.incomplete") or (kind is None and "output" in response):
            self._finish(response)

    def _finish(self, response: Json) -> None:
        reply = self._reply
        items = mappings(response.get("output"))
        if not reply.pieces:
            for words in _words(items):
                reply.say(words)
        reasoned = any(item.get("encrypted_content") for item in items)
        begin = 0
        for end, item in enumerate(items, 1):
            if item.get("type") == "function_call":
                call = ToolCall(
                    text(item.get("call_id")) or "", str(item.get("name")), text(item.get("arguments")) or ""
                )
                call.state = items[begin:end] if reasoned else None
                begin = end
                reply.calls.append(call)
        reason = mapping(response.get("incomplete_details")).get("reason")
        if reason == "content_filter" or any(part.get("type") == "refusal" for part in _parts(items)):
            reply.stop = "filtered"
        else:
            reply.stop = "length" if reason else "end"
        reply.tokens = openai_parts.read_tokens(mapping(response.get("usage")))


class ResponsesSpeaker:
    def __init__(self, reply: Reply, asked: Json) -> None:
        self._reply = reply
        self._asked = asked
        self._numbers = itertools.count()
        self._message_id: str | None = None

    def whole(self) -> Json:
        reply = self._reply
        cut = _INCOMPLETE.get(reply.stop or "")
        return self._response("incomplete" if cut else "completed") | {
            "output": [self._message()] * bool(reply.pieces) + [self._call(call) for call in reply.calls],
            "incomplete_details": {"reason": cut} if cut else None,
            "usage": openai_parts.usage(reply.tokens, "input_tokens", "output_tokens"),
        }

    def error(self, status: int, message: str, code: str | None) -> Json:
        return openai_parts.error(status, message, code)

    def start(self) -> bytes:
        begun = self._response("in_progress")
        return self._event("created", response=begun) + self._event("in_progress", response=begun)

    def text(self, piece: str) -> bytes:
        opening = b""
        if self._message_id is None:
            item = self._message() | {"status": "in_progress", "content": []}
            opening = self._event("output_item.added", output_index=0, item=item)
            opening += self._event("content_part.added", **self._in_text(), part=_output_text(""))
        return opening + self._event("output_text.delta", **self._in_text(), delta=piece, logprobs=[])

    def end(self) -> bytes:
        response = self.whole()
        events = []
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                part = item["content"][0]
                events.append(self._event("output_text.done", **self._in_text(), text=part["text"], logprobs=[]))
                events.append(self._event("content_part.done", **self._in_text(), part=part))
            else:
                at = {"item_id": item["id"], "output_index": index}
                begun = item | {"status": "in_progress", "arguments": ""}
                whole = {"name": item["name"], "arguments": item["arguments"]}
                events.append(self._event("output_item.added", output_index=index, item=begun))
                events.append(self._event("function_call_arguments.delta", **at, delta=item["arguments"]))
                events.append(self._event("function_call_arguments.done", **at, **whole))
            events.append(self._event("output_item.done", output_index=index, item=item))
        return b"".join(events) + self._event(response["status"], response=response)

    def failure(self, status: int, message: str, code: str | None) -> bytes:
        # The SDK raises only for an event that has `error`, and frameworks read the fields beside it.
        error = self.error(status, message, code)
        return event("error", sequence_number=next(self._numbers), code=code, message=message, param=None, **error)

    def _event(self, name: str, /, **fields: object) -> bytes:
        return event(f"response.{name}", sequence_number=next(self._numbers), **fields)

    def _in_text(self) -> Json:
        return {"item_id": self._message_id, "output_index": 0, "content_index": 0}

    def _message(self) -> Json:
        self._message_id = self._message_id or f"msg_{fingerprint([self._reply.id, self._asked.get('input')])}"
        content = [_output_text(self._reply.text)]
        return {
            "type": "message",
            "id": self._message_id,
            "role": "assistant",
            "status": "completed",
            "content": content,
        }

    def _call(self, call: ToolCall) -> Json:
        return _call(call) | {"id": f"fc_{fingerprint(call.id)}", "status": "completed"}

    def _response(self, status: str) -> Json:
        reply = self._reply
        return {
            "id": reply.id,
            "object": "response",
            "created_at": reply.created,
            "model": reply.model,
            "status": status,
            "output": [],
            "error": None,
            "usage": None,
        } | {name: usual if self._asked.get(name) is None else self._asked[name] for name, usual in _ECHOED.items()}


def _output_text(words: str) -> Json:
    return {"type": "output_text", "text": words, "annotations": []}
