"""The attributes of a span in the OpenInference conventions, which flatten each message into many keys."""

from __future__ import annotations

from typing import Any

from rolecast.core.calls import Usage
from rolecast.logs.formats.messages import chat_call, logged_call
from rolecast.logs.formats.span import count, is_cut_json, name, table, unquoted
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Json, mapping, read_reply


def is_call(attributes: Json) -> bool:
    return attributes.get("openinference.span.kind") == "LLM"


def has_request(attributes: Json) -> bool:
    """Whether the span has the provider's whole request, which says more than the flattened messages."""
    body = table(attributes.get("input.value"))
    return "model" in body and bool(body.keys() & {"messages", "input", "contents"})


def call(attributes: Json, host: str) -> LoggedCall:
    fields = _nested(attributes)
    parameters = table(attributes.get("llm.invocation_parameters"))
    schemas = [mapping(tool.get("tool")).get("json_schema") for tool in _items(fields.get("tools"))]
    if schemas:
        parameters["tools"] = [table(schema) for schema in schemas]
    is_whole = has_request(attributes)
    asked = attributes["input.value"] if is_whole else list(map(_chat_message, _items(fields.get("input_messages"))))
    answered: Any = table(attributes.get("output.value"))
    if not (is_whole and read_reply(answered)):
        # The Responses API gives one reply as several messages.
        pieces = list(map(_chat_message, _items(fields.get("output_messages"))))
        said = next((piece["content"] for piece in pieces if piece["content"]), None)
        calls = [each for piece in pieces for each in piece.get("tool_calls", ())]
        answered = pieces and {"role": "assistant", "content": said, "tool_calls": calls}
    kinds = "prompt", "completion", "prompt_details.cache_read", "prompt_details.cache_write"
    given, made, read, written = (count(attributes.get(f"llm.token_count.{kind}")) for kind in kinds)
    found = logged_call(
        asked,
        answered,
        {} if is_whole else parameters,
        model=name(attributes, "llm.model_name"),
        provider=name(attributes, "llm.provider", "llm.system"),
        address=host,
        usage=Usage(given, made, read, written) if given else None,
    )
    if not is_whole and any(map(is_cut_json, (attributes.get("input.value"), *schemas))):
        found.gap = "cut"
    return found


def ends(attributes: Json) -> tuple[Any, Any]:
    """The span's input and output."""

    def value(side: str) -> Any:
        text = attributes.get(f"{side}.value")
        is_json = attributes.get(f"{side}.mime_type") == "application/json"
        return None if text == "__REDACTED__" else unquoted(text) if is_json else text

    return value("input"), value("output")


def _nested(attributes: Json) -> Json:
    """The keys of the messages and tools, as the tables that were flattened into them."""
    top: Json = {}
    for key, value in attributes.items():
        if key.startswith(("llm.input_messages.", "llm.output_messages.", "llm.tools.")):
            _, *path, last = key.split(".")
            inner = top
            for part in path:
                inner = mapping(inner.setdefault(part, {}))
            inner[last] = value
    return top


def _items(numbered: Any) -> list[Json]:
    found = mapping(numbered)
    return [mapping(found[key]) for key in sorted(filter(str.isdecimal, found), key=int)]


def _chat_message(item: Json) -> Json:
    message = mapping(item.get("message"))
    parts: list[Json] = []
    for part in (mapping(each.get("message_content")) for each in _items(message.get("contents"))):
        if url := mapping(mapping(part.get("image")).get("image")).get("url"):
            parts.append({"type": "image_url", "image_url": {"url": url}})
        elif part.get("type") not in ("reasoning", "tool_use"):
            parts.append({"type": part.get("type", "text"), "text": part.get("text")})
    calls = []
    for each in (mapping(each.get("tool_call")) for each in _items(message.get("tool_calls"))):
        function = mapping(each.get("function"))
        calls.append(chat_call(each.get("id"), function.get("name"), function.get("arguments")))
    role = "tool" if message.get("tool_call_id") else message.get("role", "assistant" if calls else "user")
    rest = {"tool_calls": calls, "tool_call_id": message.get("tool_call_id")}
    return {"role": role, "content": message.get("content", parts or None)} | {k: v for k, v in rest.items() if v}
