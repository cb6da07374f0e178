"""Logs of chat requests: where a record keeps its conversation, and which part of that is the answer."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from rolecast.inputs.records import is_conversation
from rolecast.inputs.sheet import Sheet

# A bare request; a line of OpenAI's, Anthropic's or Gemini's batch file; a proxy's log.
_WRAPPERS = ("", "body.", "params.", "request.", "request.body.")
_KEYS = ("messages", "contents", "input")
_ASKERS = ("user", "human")
_ANSWERERS = ("assistant", "model", "ai", "gpt", "bot")


class Log(NamedTuple):
    """Each row's request. `asked` ends before a closing turn of the model's, whose text is then in `answers`."""

    position: int
    asked: list[Any]
    answers: list[str | None]


def find_log(sheet: Sheet) -> Log | None:
    """The conversations of a sheet whose first row is a chat request."""
    if sheet.header is not None:
        return None
    for wrapper in _WRAPPERS:
        for key in _KEYS:
            position = sheet.reach(wrapper + key)
            if position is None:
                continue
            cells = sheet.column(position)
            # The Responses API takes plain text too, but a bare `input` of text is any dataset's.
            if is_conversation(cells[0]) or (wrapper and key == "input" and isinstance(cells[0], str)):
                turns = [_split(cell) for cell in cells]
                return Log(position, [asked for asked, _ in turns], [answer for _, answer in turns])
    return None


def unanswered(cell: Any) -> Any:
    """A conversation without a closing turn of the model's. JSON text stays text, and any other value is unchanged."""
    if not (isinstance(cell, str) and cell.startswith("[")):
        return _split(cell)[0] if is_conversation(cell) else cell
    try:
        messages = json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        return cell
    if not is_conversation(messages) or (asked := _split(messages)[0]) is messages:
        return cell
    return asked and json.dumps(asked, ensure_ascii=False)


def last_user_message(asked: Any) -> str | None:
    """What the user said last. A tool's result, which Anthropic also files under the user, has no text."""
    if not is_conversation(asked):
        return asked if isinstance(asked, str) else None
    turns = (turn for turn in reversed(asked) if isinstance(turn, dict) and _speaker(turn) in _ASKERS)
    return next(filter(None, map(_said, turns)), None)


def reply_text(reply: Any) -> Any:
    """The text of a provider's whole response, or `None` if it has none. Any other value comes back as it is."""
    match reply:
        case {"choices": [{"message": turn}, *_]} | {"candidates": [{"content": turn}, *_]}:
            return _said(turn)
        case {"role": "assistant", "content": _}:
            return _said(reply)
        case {"object": "response", "output": [*items]}:
            return "\n".join(filter(None, map(_said, items))) or None
        case {"status_code": _, "body": body}:
            return reply_text(body)
        case {"error": dict()}:
            return None
    return reply


def _split(messages: Any) -> tuple[Any, str | None]:
    last = messages[-1] if is_conversation(messages) else None
    if isinstance(last, dict) and _speaker(last) in _ANSWERERS:
        return messages[:-1] or None, _said(last)
    return messages or None, None


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("role", turn.get("type", "user"))).strip().lower()


def _said(turn: Any) -> str | None:
    content = (turn.get("content") or turn.get("parts")) if isinstance(turn, dict) else None
    if isinstance(content, list):
        spoken = (part for part in content if isinstance(part, dict) and not part.get("thought"))
        content = "\n".join(part["text"] for part in spoken if isinstance(part.get("text"), str))
    return content if isinstance(content, str) and content else None
