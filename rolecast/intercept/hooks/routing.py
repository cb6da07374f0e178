"""Whose request is this? The first question of every hook, answered without reading the body."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rolecast.intercept.drivers import sending
from rolecast.intercept.formats import might_be_call
from rolecast.intercept.ports import Metering
from rolecast.intercept.trial import Trial, current, spawned

Patch = tuple[type, str, Callable[..., Any]]

_OUTSIDE = (
    "LLM calls were made outside any evaluation while this search ran, and are not in its spend, budget or limits. "
    "That is right if they are your application's own. If the agent hands calls to a worker that was started "
    "earlier, have the worker run each in the sender's context (contextvars.copy_context), or use a ThreadPoolExecutor."
)

_running: set[Metering] = set()
_unwarned: set[Metering] = set()
_unhooked: set[str] = set()
_over: weakref.WeakSet[Metering] = weakref.WeakSet()


@contextmanager
def watching(meter: Metering) -> Iterator[None]:
    """Say that a search is running, so that it hears of LLM calls which may be its agent's but have no trial."""
    _over.discard(meter)
    _unwarned.add(meter)
    _running.add(meter)
    for message in _unhooked.copy():
        meter.warn(message)
    try:
        yield
    finally:
        _running.discard(meter)
        _unwarned.discard(meter)
        _over.add(meter)


def unhooked(client: str, error: Exception) -> None:
    """Note that a client could not be patched, for every search to warn of."""
    message = f"This version of {client} cannot be hooked ({error}), so LLM calls made with it are not metered."
    _unhooked.add(message)
    for meter in _running.copy():
        meter.warn(message)


def route(method: str, url: object) -> Trial | None:
    """The trial to which a request belongs if it may be an LLM call. With `None`, pass it on untouched."""
    trial = current.get()
    if trial is not None and trial.closed and trial.meter in _over and (spawned.get() or not trial.aborted):
        trial = None  # a worker left by a search that has ended now works for someone else
    if (trial is None and not _unwarned) or sending.get() or not might_be_call(method, str(url)):
        return None
    if trial is None:
        for meter in _unwarned.copy():
            _unwarned.discard(meter)
            meter.warn(_OUTSIDE)
    return trial
