"""ShareGPT's conversations, as Chat Completions has them. Tool calls are as fine-tuning tools write them."""

from __future__ import annotations

from rolecast.logs.formats.messages import chat_call, chat_tool
from rolecast.logs.formats.span import first, name, table, unquoted
from rolecast.providers import Json, mappings

_KEYS = ("conversations", "conversation", "messages")
_ROLES = {"system": "system", "human": "user", "user": "user", "observation": "tool", "tool": "tool"}


def recognises(record: Json) -> bool:
    keys = next(iter(mappings(unquoted(first(record, *_KEYS)))), {}).keys()
    return {"from", "value"} <= keys or ({"role", "content"} <= keys and bool(first(record, *_KEYS[:-1])))


def request(record: Json) -> Json:
    """The whole conversation, as if it were one request."""
    messages: list[Json] = [{"role": "system", "content": record["system"]}] if name(record, "system") else []
    unanswered: list[str] = []  # the format has no ids, so results are taken to come in the order of their calls
    for number, turn in enumerate(mappings(unquoted(first(record, *_KEYS)))):
        speaker, value = name(turn, "from").lower(), turn.get("value")
        if not speaker:
            messages.append(turn)
        elif speaker == "function_call":
            asked = enumerate(mappings(unquoted(value)) or [table(value)])
            calls = [chat_call(f"call_{number}_{i}", each.get("name"), each.get("arguments")) for i, each in asked]
            unanswered = [call["id"] for call in calls]
            messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        elif (role := _ROLES.get(speaker, "assistant")) == "tool" and unanswered:
            messages.append({"role": "tool", "tool_call_id": unanswered.pop(0), "content": value})
        else:
            messages.append({"role": "user" if role == "tool" else role, "content": value})
    tools = [chat_tool(tool) for tool in mappings(unquoted(record.get("tools")))]
    return {"messages": messages} | ({"tools": tools} if tools else {})
