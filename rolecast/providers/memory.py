"""Keeps what a provider wants back in the next request of a tool loop, where the agent would lose it.

That is Gemini's thought signatures, Claude's thinking blocks, OpenAI's reasoning items and other hosts'
`reasoning_content`. An agent sends back a call's id and little else, so the agent is given a digest of the state as the
id, and the state is kept here under it. The id cannot hold the state itself, since the agent may show its history to
another role's model, and OpenAI refuses an id of over 40 characters.

A cached reply passes through here again, so a resumed search gets the same ids. Where a loop goes on in another process
the state is not found, and the call is sent as one that another model made.
"""

from __future__ import annotations

import json
import re
import threading
from collections import OrderedDict

from rolecast.providers.conversation import ToolCall
from rolecast.providers.fields import dump, fingerprint

_MOST_CHARACTERS = 32_000_000  # some ten thousand signatures, of which only those of running loops are needed
_ENTRY_CHARACTERS = 200  # what an entry takes beside its record
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic limits the characters, and OpenAI the length

_lock = threading.Lock()
_kept: OrderedDict[str, str] = OrderedDict()
_characters = 0


def remember(call: ToolCall, model: str, place: object) -> str:
    """The id by which the agent is to know `call`. `place` tells it from an equal call in another turn."""
    if call.state is None and call.id:
        return call.id
    call_id = f"call_{fingerprint([place, model, call.id, call.name, call.arguments, call.state])}"
    _put(call_id, dump([model, call.id, call.state]))
    return call_id


def recall(call: ToolCall, model: str) -> ToolCall:
    """A call from the agent's history, with the id and the state that `model` gave it, if it was `model` that did."""
    record = _get(call.id)
    maker, own_id, state = json.loads(record) if record else (None, None, None)
    if maker != model:
        return ToolCall(portable(call.id), call.name, call.arguments)
    return ToolCall(own_id or call.id, call.name, call.arguments, state)


def remember_signature(signature: object, prompt: str) -> None:
    """Note that a thinking block was made in reply to the prompt whose digest is `prompt`."""
    _put(fingerprint([signature, prompt]), "")


def was_signed(signature: object, prompt: str) -> bool:
    """Whether `remember_signature` was told of this pair."""
    return _get(fingerprint([signature, prompt])) is not None


def portable(call_id: str) -> str:
    """An id of a tool call that every provider accepts."""
    return call_id if _PORTABLE_ID.fullmatch(call_id) else f"call_{fingerprint(call_id)}"


def _put(key: str, record: str) -> None:
    global _characters
    with _lock:
        if (old := _kept.pop(key, None)) is not None:
            _characters -= len(old) + _ENTRY_CHARACTERS
        _characters += len(record) + _ENTRY_CHARACTERS
        _kept[key] = record
        while _characters > _MOST_CHARACTERS:
            _characters -= len(_kept.popitem(last=False)[1]) + _ENTRY_CHARACTERS


def _get(key: str) -> str | None:
    with _lock:
        if (record := _kept.get(key)) is not None:
            _kept.move_to_end(key)
    return record
