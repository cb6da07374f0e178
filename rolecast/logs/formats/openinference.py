"""The attributes of a span in the OpenInference conventions, which flatten each message into many keys."""

from __future__ import annotations

from typing import Any

from rolecast.core.calls import Usage
from rolecast.logs.formats.messages import chat_call, chat_message, logged_call
from rolecast.logs.formats.span import count, is_cut_json, name, numbered, table, unquoted
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Json, read_reply


def is_call(attributes: Json) -> bool:
    return attributes.get("openinference.span.kind") == "LLM"


def has_request(attributes: Json) -> bool:
    """Whether the span has the provider's whole request, which says more than the flattened messages."""
    body = table(attributes.get("input.value"))
    return "model" in body and bool(body.keys() & {"messages", "input", "contents"})


def call(attributes: Json, host: str) -> LoggedCall:
    parameters = table(attributes.get("llm.invocation_parameters"))
    schemas = [tool.get("tool.json_schema") for tool in numbered(attributes, "llm.tools")]
    if schemas:
        parameters["tools"] = [table(schema) for schema in schemas]
    is_whole = has_request(attributes)
    asked = (
        attributes["input.value"] if is_whole else list(map(_chat_message, numbered(attributes, "llm.input_messages")))
    )
    answered: Any = table(attributes.get("output.value"))
    if not (is_whole and read_reply(answered)):
        # The Responses API gives one reply as several messages.
        pieces = list(map(_chat_message, numbered(attributes, "llm.output_messages")))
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


def _chat_message(message: Json) -> Json:
    parts: list[Json] = []
    for part in numbered(message, "message.contents"):
        kind = part.get("message_content.type", "text")
        if url := part.get("message_content.image.image.url"):
            parts.append({"type": "image_url", "image_url": {"url": url}})
        elif kind not in ("reasoning", "tool_use"):
            parts.append({"type": kind, "text": part.get("message_content.text")})
    calls = [
        chat_call(*(each.get(f"tool_call.{key}") for key in ("id", "function.name", "function.arguments")))
        for each in numbered(message, "message.tool_calls")
    ]
    answers = message.get("message.tool_call_id")
    role = "tool" if answers else message.get("message.role", "assistant" if calls else "user")
    return chat_message(role, message.get("message.content", parts or None), calls, answers)
