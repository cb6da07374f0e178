"""The hooks on WebSocket clients.

An LLM call over a WebSocket is not metered, swapped or guarded, so it is refused wherever a search depends on one of
those. The hooks sit on the sending of a message, since an agent may keep one connection for all its runs.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from rolecast.calls.hooks.dispatch import Patch, searched_trial
from rolecast.calls.roles.casting import Casting
from rolecast.calls.trial import Trial
from rolecast.core.errors import RolecastError

# OpenAI's Responses and Realtime APIs, and Gemini's Live API.
_ASKS_A_MODEL = re.compile(
    rb'"type"\s*:\s*"(?:response\.create|input_audio_buffer\.append)"'
    rb'|^\s*\{\s*"(?:client_?[cC]ontent|realtime_?[iI]nput)"\s*:'
)
_UNMETERED = "LLM calls over a WebSocket are not metered: they are in no cost or spend, and are not cached."
_REFUSED = (
    "The agent made an LLM call over a WebSocket, where {reason}, so it was not sent. Have the agent use HTTP while it "
    "is searched."
)
_SENDERS = {
    "websockets.asyncio.connection": [("Connection", "send")],
    "websockets.sync.connection": [("Connection", "send")],
    "websockets.legacy.protocol": [("WebSocketCommonProtocol", "send")],
    "aiohttp.client_ws": [("ClientWebSocketResponse", name) for name in ("send_str", "send_bytes", "send_frame")],
    "websocket": [("WebSocket", "send")],  # websocket-client
    "wsproto.connection": [("Connection", "send")],  # beneath httpx2's and trio's clients
}
MODULES = tuple(_SENDERS)


def patches(module: ModuleType) -> Iterator[Patch]:
    """For any of `MODULES`."""
    for name, method in _SENDERS[module.__name__]:
        if hasattr(owner := getattr(module, name, None), method):
            yield owner, method, _send  # type: ignore[misc]


def _send(original: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    if (trial := searched_trial()) is not None:
        message = next(iter([*args, *kwargs.values()]), None)
        message = getattr(message, "data", message)  # wsproto sends events
        if isinstance(message, str):
            message = message.encode(errors="replace")
        if isinstance(message, bytes | bytearray) and _ASKS_A_MODEL.search(message):
            _admit(trial)
    return original(*args, **kwargs)


def _admit(trial: Trial) -> None:
    if trial.meter.capped:
        reason = "its cost cannot be counted against the budget"
    elif isinstance(trial.casting, Casting) and trial.casting.rewrites:
        reason = "it cannot be given to a candidate"
    elif trial.offline:
        reason = "it cannot be answered from the cache"
    elif trial.guard is not None and trial.guard.may_stop:
        reason = "its tool calls cannot be held"
    else:
        trial.meter.warn(_UNMETERED)
        return
    cause = _REFUSED.format(reason=reason)
    trial.skip = trial.skip or ("provider", cause)
    trial.meter.halt(cause)
    raise RolecastError(cause)
