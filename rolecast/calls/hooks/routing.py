"""Whose request is this? The first question of every hook, answered without reading the body."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rolecast.calls.drivers import sending
from rolecast.calls.ports import Metering
from rolecast.calls.roles import deployed, searching, stack
from rolecast.calls.roles.casting import Casting
from rolecast.calls.roles.deployed import in_force
from rolecast.calls.roles.passage import Passage
from rolecast.calls.trial import Trial, current, spawned
from rolecast.providers import HttpRequest, might_be_call, unread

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


@dataclass(slots=True)
class Router:
    """Decides for a trial, or with none for `apply`. Then, as a `with` block, it logs and swallows any fault."""

    trial: Trial | None

    def passage(self, request: HttpRequest) -> Passage | None:
        """How to make the request, or `None` to pass it on untouched."""
        return deployed.passage(request) if self.trial is None else searching.passage(self.trial, request)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if self.trial is not None or not isinstance(error, Exception):
            return False
        deployed.report(error)
        return True


_DEPLOYED = Router(None)
_might_be_call = functools.lru_cache(maxsize=256)(might_be_call)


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


def route(method: str, url: object) -> Router | None:
    """Who decides on a request, if it may be an LLM call. With `None`, pass it on untouched."""
    trial = current.get() and _trial()
    if (trial is None and not _unwarned and not in_force.deployments) or sending.get():
        return None
    if not _might_be_call(method, str(url)):
        if trial is not None and (warning := unread(method, str(url))):
            trial.meter.warn(warning)
        return None
    if trial is not None:
        return Router(trial)
    for meter in _unwarned.copy() if _unwarned else ():
        _unwarned.discard(meter)
        meter.warn(_OUTSIDE)
    return _DEPLOYED if in_force.deployments else None


def starters() -> stack.Frames:
    """The frames that a task or a thread which starts here should remember, for its calls' roles to be told."""
    if sending.get():  # the client's own, such as aiohttp's task that writes the body
        return ()
    if (trial := _trial()) is None:
        wanted = in_force.wanted
    else:
        wanted = trial.casting.wanted if isinstance(trial.casting, Casting) and trial.casting.rewrites else None
    return stack.frames(wanted) if wanted else ()


def _trial() -> Trial | None:
    trial = current.get()
    if trial is not None and trial.closed and trial.meter in _over and (spawned.get() or not trial.aborted):
        return None  # a worker left by a search that has ended now works for someone else
    return trial
