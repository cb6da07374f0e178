"""Writes a reply for an agent that speaks Chat Completions or the Responses API."""

from __future__ import annotations

import itertools

from rolecast.core.calls import Usage
from rolecast.providers.conversation import ModelReply, ToolCall
from rolecast.providers.fields import Json, fingerprint, mapping
from rolecast.providers.framing import server_sent, typed_event
from rolecast.providers.openai.writing import call_item, chat_call

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# A response repeats these from its request, or has their defaults. LangChain parses a reply by the `text` found there.
_ECHOED: Json = {
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    **dict.fromkeys(("instructions", "metadata", "reasoning", "max_output_tokens", "temperature", "top_p")),
}


class ChatSpeaker:
    def __init__(self, reply: ModelReply, asked: Json) -> None:
        self._reply = reply
        self._wants_usage = bool(mapping(asked.get("stream_options")).get("include_usage"))

    def whole(self) -> Json:
        reply = self._reply
        message: Json = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.calls:
            message |= {"content": reply.text or None, "tool_calls": [chat_call(call, call.id) for call in reply.calls]}
        choice = {"index": 0, "message": message, "finish_reason": self._reply.finish_reason, "logprobs": None}
        return self._head("chat.completion") | {"choices": [choice], "usage": self._usage()}

    def error(self, status: int, message: str, code: str | None) -> Json:
        return _error(status, message, code)

    def start(self) -> bytes:
        return self._delta({"role": "assistant", "content": ""})

    def text(self, piece: str) -> bytes:
        return self._delta({"content": piece})

    def end(self) -> bytes:
        calls = enumerate(self._reply.calls)
        chunks = [self._delta({"tool_calls": [{"index": i} | chat_call(call, call.id)]}) for i, call in calls]
        chunks.append(self._delta({}, self._reply.finish_reason))
        if self._wants_usage and (usage := self._usage()):
            chunks.append(server_sent(self._head("chat.completion.chunk") | {"choices": [], "usage": usage}))
        return b"".join(chunks) + b"data: [DONE]\n\n"

    def failure(self, status: int, message: str, code: str | None) -> bytes:
        return server_sent(self.error(status, message, code))

    def _head(self, kind: str) -> Json:
        return {"id": self._reply.id, "object": kind, "created": self._reply.created, "model": self._reply.model}

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return server_sent(self._head("chat.completion.chunk") | {"choices": [choice]})

    def _usage(self) -> Json | None:
        return _usage(self._reply.usage, "prompt_tokens", "completion_tokens")


class ResponsesSpeaker:
    def __init__(self, reply: ModelReply, asked: Json) -> None:
        self._reply = reply
        self._asked = asked
        self._numbers = itertools.count()
        self._message_id: str | None = None

    def whole(self) -> Json:
        reply = self._reply
        cut = _INCOMPLETE.get(reply.finish_reason or "")
        return self._response("incomplete" if cut else "completed") | {
            "output": [self._message()] * bool(reply.text) + [self._call(call) for call in reply.calls],
            "incomplete_details": {"reason": cut} if cut else None,
            "usage": _usage(reply.usage, "input_tokens", "output_tokens"),
        }

    def error(self, status: int, message: str, code: str | None) -> Json:
        return _error(status, message, code)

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
        return typed_event(
            "error", sequence_number=next(self._numbers), code=code, message=message, param=None, **error
        )

    def _event(self, name: str, /, **fields: object) -> bytes:
        return typed_event(f"response.{name}", sequence_number=next(self._numbers), **fields)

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
        return call_item(call) | {"id": f"fc_{fingerprint(call.id)}", "status": "completed"}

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


def _usage(used: Usage | None, input_name: str, output_name: str) -> Json | None:
    if used is None:
        return None
    return {
        input_name: used.input_tokens,
        output_name: used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        f"{input_name}_details": {
            "cached_tokens": used.cache_read_tokens,
            "cache_write_tokens": used.cache_write_tokens,
        },
        f"{output_name}_details": {"reasoning_tokens": used.reasoning_tokens},
    }


def _error(status: int, message: str, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
