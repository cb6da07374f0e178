"""Reads a traced request or reply as who said what, in any provider's format.

The formats differ in their nesting more than in their parts, so parts are known by their keys wherever they are. The
bodies come from servers that may send anything: what is not understood is given as JSON, and nothing here raises.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_CONVERSATION = ("messages", "input", "contents", "prompt")
# The keys that lead from a reply, a message or a tool's result down to its parts.
_WRAPPERS = ("message", "content", "parts", "output", "steps", "toolResult", "text", "refusal", "response")
_TOOL_CALLS = ("function", "function_call", "functionCall", "toolUse")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_DEEPEST = 12  # no format nests its parts half as deep


@dataclass(frozen=True, slots=True)
class ToolCall:
    """`arguments` are as the model gave them: a value, or text that should be JSON."""

    name: str
    arguments: Any

    def __str__(self) -> str:
        return f"{self.name}({self.arguments if isinstance(self.arguments, str) else _json(self.arguments)})"


@dataclass(frozen=True, slots=True)
class Turn:
    """One message."""

    speaker: str
    text: str
    tool_calls: tuple[ToolCall, ...] = ()

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.text, *map(str, self.tool_calls)]))


def asked(request: Any) -> list[Turn]:
    """The messages of a request, its system prompt first."""
    if not isinstance(request, dict):
        return [] if request is None else [Turn("request", _json(request))]
    turns = [_turn("system", request[key]) for key in _SYSTEM if request.get(key)]
    given = next((request[key] for key in _CONVERSATION if request.get(key)), None)
    if given is None:
        return [Turn("request", _json(request))]
    for message in given if isinstance(given, list) else [given]:
        turns.append(_turn(str(_at(message, "role") or _at(message, "type") or "user"), message))
    return turns


def answered(reply: Any) -> Turn | None:
    """What the model said, or `None` if the reply was not kept or is in no known format."""
    events = _events(reply) if isinstance(reply, str) else reply if isinstance(reply, list) else [reply]
    parts: list[str | ToolCall] = []
    growing: dict[str, ToolCall] = {}  # tool calls whose arguments come in pieces, by their index
    known = False
    for event in events:
        if isinstance(whole := _at(event, "response"), dict):  # each such event repeats all that has been said
            parts, event = [], whole
        said = _at(event, "choices", 0) or _at(event, "candidates", 0) or event
        if isinstance(delta := _at(said, "delta"), dict) or _at(said, "content_block"):
            parts += _parts(delta and {"content": _at(delta, "content") or _at(delta, "text")})
            _grow(growing, said)
        elif isinstance(said, dict) and not str(said.get("type")).startswith("response."):
            parts += _parts(said)
        known = known or (isinstance(said, dict) and any(key in said for key in (*_WRAPPERS, "delta", "finishReason")))
    return _joined("assistant", [*parts, *growing.values()], "") if known else None


def offered(request: Any) -> dict[str, Any]:
    """The schema of the arguments of each tool that a request names."""
    tools = _at(request, "tools") or _at(request, "toolConfig", "tools") or _at(request, "functions")
    found = {}
    for tool in _list(tools):
        for each in _list(_at(tool, "functionDeclarations") or _at(tool, "function_declarations")) or [tool]:
            each = _at(each, "function") or _at(each, "toolSpec") or each
            if isinstance(name := _at(each, "name"), str):
                schema = next((each[key] for key in _SCHEMAS if key in each), None)
                found[name] = _at(schema, "json") or schema
    return found


def _events(stream: str) -> list[Any]:
    events = []
    for line in stream.split("\n"):
        if (data := line.removeprefix("data:").strip()).startswith("{"):
            with suppress(ValueError, RecursionError):
                events.append(json.loads(data))
    return events


def _grow(growing: dict[str, ToolCall], event: Any) -> None:
    """Add one event's pieces of tool calls, as Chat Completions and Anthropic stream them."""
    pieces = [
        (_at(call, "index"), _at(call, "function", "name"), _at(call, "function", "arguments"))
        for call in _list(_at(event, "delta", "tool_calls"))
    ]
    if _at(event, "content_block", "type") == "tool_use":
        pieces.append((_at(event, "index"), _at(event, "content_block", "name"), ""))
    elif (more := _at(event, "delta", "partial_json")) and str(_at(event, "index")) in growing:
        pieces.append((_at(event, "index"), "", more))
    for index, name, arguments in pieces:
        # Some servers give whole calls and no index.
        place = str(len(growing) - (not name)) if index is None else str(index)
        so_far = growing.get(place, ToolCall("", ""))
        arguments = arguments if isinstance(arguments, str | None) else _json(arguments)
        growing[place] = ToolCall(so_far.name or str(name or ""), so_far.arguments + (arguments or ""))


def _parts(node: Any, depth: int = 0) -> Iterator[str | ToolCall]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list) and depth < _DEEPEST:
        for item in node:
            yield from _parts(item, depth + 1)
    elif isinstance(node, dict) and depth < _DEEPEST and not node.get("thought"):
        kind = str(node.get("type"))
        call = node if kind in ("tool_use", "function_call") else next(filter(None, map(node.get, _TOOL_CALLS)), None)
        if _at(call, "name") is not None:
            arguments = next((_at(call, key) for key in ("arguments", "input", "args") if _at(call, key)), "")
            yield ToolCall(str(_at(call, "name")), arguments)
        if result := node.get("functionResponse") or node.get("function_response") or node.get("json"):
            yield _json(_at(result, "response") or result)
        elif any(word in kind for word in ("image", "audio", "file", "document")) or "inlineData" in node:
            yield "[attachment]"
        elif kind != "reasoning":
            yield from _parts(next(filter(None, map(node.get, _WRAPPERS)), None), depth + 1)
        yield from _parts(_list(node.get("tool_calls")), depth + 1)


def _turn(speaker: str, message: Any) -> Turn:
    return _joined(speaker, list(_parts(message)), "\n")


def _joined(speaker: str, parts: list[str | ToolCall], between: str) -> Turn:
    text = between.join(part for part in parts if isinstance(part, str))
    return Turn(speaker, text, tuple(part for part in parts if isinstance(part, ToolCall)))


def _at(node: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(step, int):
            node = node[step] if step < len(_list(node)) else None
        else:
            node = node.get(step) if isinstance(node, dict) else None
    return node


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
