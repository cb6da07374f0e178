"""Keeps what a provider wants back with a tool call, and the agent's format has no place for.

That is Gemini's thought signatures, Claude's thinking blocks and OpenAI's reasoning items. An agent sends back a call's
id and little else, so the id is a digest of the state, under which it is kept here. The state does not ride in the id
itself, as the agent may show its history to another role's model, and OpenAI refuses an id of over 40 characters.

A cached reply is translated again, so a resumed search fills this again with the same ids. Where a loop goes on in
another process the state is not found, and the dialects send the call as one that another model made.
"""

from __future__ import annotations

import json
import threading
from collections import OrderedDict

from rolecast.providers.wire.translation.conversation import ToolCall, dump, fingerprint, portable

_MOST_CHARACTERS = 32_000_000  # some ten thousand signatures, of which only those of running loops are needed

_lock = threading.Lock()
_kept: OrderedDict[str, str] = OrderedDict()
_characters = 0


def remember(call: ToolCall, model: str, place: object) -> str:
    """The id by which the agent is to know `call`. `place` tells it from an equal call in another turn."""
    global _characters
    if call.state is None and call.id:
        return call.id
    call_id = f"call_{fingerprint([place, model, call.id, call.name, call.arguments, call.state])}"
    record = dump([model, call.id, call.state])
    with _lock:
        _characters += len(record) - len(_kept.pop(call_id, ""))
        _kept[call_id] = record
        while _characters > _MOST_CHARACTERS:
            _characters -= len(_kept.popitem(last=False)[1])
    return call_id


def recall(call: ToolCall, model: str) -> ToolCall:
    """A call from the agent's history, with the id and the state that `model` gave it, if it was `model` that did."""
    with _lock:
        record = _kept.get(call.id)
        if record is not None:
            _kept.move_to_end(call.id)
    maker, own_id, state = json.loads(record) if record else (None, None, None)
    if maker != model:
        return ToolCall(portable(call.id), call.name, call.arguments)
    return ToolCall(own_id or call.id, call.name, call.arguments, state)
