"""Decides whether a request belongs to an evaluation, to a pick that `apply` has put in force, or to neither."""

from __future__ import annotations

import functools
import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rolecast.calls.drivers import sending
from rolecast.calls.effects import refusal
from rolecast.calls.hooks import children
from rolecast.calls.hooks.workers import SHARED_WORKER, may_be_shared, note_call, workers
from rolecast.calls.ports import Metering
from rolecast.calls.roles import deployed, searching, stack
from rolecast.calls.roles.casting import Casting
from rolecast.calls.roles.deployed import in_force
from rolecast.calls.roles.fallback import LiveCall
from rolecast.calls.roles.live import LivePassage
from rolecast.calls.roles.passage import Passage
from rolecast.calls.tools.guard import Guard
from rolecast.calls.tools.writes import SAFE_METHODS, policy_of
from rolecast.calls.trial import Trial, current
from rolecast.core.calls import Call
from rolecast.providers import HttpRequest, Rewritten, might_be_call, read, recognise, unread
from rolecast.providers.pricing import Prices

Patch = tuple[type, str, Callable[..., Any]]
AnyPassage = Passage | LivePassage

_OUTSIDE = (
    "LLM calls were made outside any evaluation while this search ran, and are not in its spend, budget or limits. "
    "That is right if they are your application's own. If the agent hands calls to a worker that was started "
    "earlier, its costs here are too low, and any percentage saved is too high. Have the worker run each call in the "
    "sender's context (contextvars.copy_context), or use a ThreadPoolExecutor."
)

_AGENTS_WORKER = (
    "The agent hands calls to a worker that was started before the search. They stay on today's model, and their cost "
    "is in the spend and in any proven saving, but the budget cannot refuse them. To search that role too, have the "
    "worker run each call in the sender's context (contextvars.copy_context), or use a ThreadPoolExecutor."
)

_without_host: list[Prices] = []
_running: set[Metering] = set()
_unwarned: set[Metering] = set()
_unhooked: set[str] = set()
_over: weakref.WeakSet[Metering] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # the parent's searches do not run in a child
    os.register_at_fork(after_in_child=_running.clear)
    os.register_at_fork(after_in_child=_unwarned.clear)


@dataclass(slots=True)
class Dispatcher:
    """Decides on the requests of a trial, or with no trial on those of the host, for `apply`.

    As a `with` block for the host, it logs and swallows any fault of rolecast's own.
    """

    trial: Trial | None

    def passage(self, request: HttpRequest) -> AnyPassage | None:
        """How to make the request, or `None` to pass it on untouched."""
        return deployed.passage(request) if self.trial is None else searching.passage(self.trial, request)

    @property
    def owner(self) -> Trial | None:
        """The trial whose tool policies apply. A worker that outlives its trial is still bound by those."""
        return self.trial

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if self.trial is not None or not isinstance(error, Exception):
            return False
        deployed.report(error)
        return True


@dataclass(slots=True)
class _SharedWorker(Dispatcher):
    """For a worker that the evaluation `born_in` has left behind. Its requests may be anybody's."""

    born_in: Trial

    @property
    def owner(self) -> Trial:
        return self.born_in

    def passage(self, request: HttpRequest) -> AnyPassage | None:
        trial = self.born_in
        guard = trial.guard
        if not (guard is not None and guard.held) and recognise(request) is not None:
            trial.meter.halt(SHARED_WORKER)
        return searching.late(trial, request) or deployed.passage(request)


class _AgentsWorker(Dispatcher):
    """For a call outside any evaluation, in a process that runs nothing but the agent.

    It is sent untouched and billed afterwards. A refusal would fail some evaluation, and be scored against its models.
    """

    def passage(self, request: HttpRequest) -> AnyPassage | None:
        if (asked := read(request)) is None:
            return None
        return LivePassage(asked, None, None, None, lambda handling: None, self._bill, deployed.report)

    def _bill(self, call: LiveCall) -> None:
        for prices, meter in zip(_without_host, _running.copy(), strict=False):
            meter.warn(_AGENTS_WORKER)
            if call.usage is not None:
                cost_usd = prices.cost(call.usage, call.model, call.provider, call.reply_model)
                began = time.time() - call.latency_s
                meter.charge(
                    Call(call.provider, call.model, call.usage, cost_usd, began, call.latency_s, "unattributed")
                )


class InChild(Dispatcher):
    """For a child process that is working for an evaluation."""

    def passage(self, request: HttpRequest) -> AnyPassage | None:
        if (parent := children.parent) is None:
            return deployed.passage(request)
        is_refused = recognise(request) is not None
        if not is_refused and parent.policies is not None:
            is_refused = policy_of(Guard(*parent.policies), request)[1] not in ("read", "run")
        if is_refused and children.tell_parent(parent.folder):
            return Passage(request, Rewritten(request), refusal=refusal(children.CALLED_IN_CHILD))
        return deployed.passage(request)


_HOST = Dispatcher(None)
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
        children.remove_folder(meter)


@contextmanager
def without_host(prices: Prices) -> Iterator[None]:
    """Say that this process runs one search and no application, so that every LLM call in it is the agent's."""
    _without_host.append(prices)
    try:
        yield
    finally:
        _without_host.remove(prices)


def unhooked(client: str, error: Exception) -> None:
    """Note that a client could not be patched, for every search to warn of."""
    message = f"This version of {client} cannot be hooked ({error}), so LLM calls made with it are not metered."
    _unhooked.add(message)
    for meter in _running.copy():
        meter.warn(message)


def dispatch(method: str, url: object) -> Dispatcher | None:
    """Who decides on a request, if it may be an LLM call or a tool's write. With `None`, pass it on untouched."""
    trial = current.get() and live_trial()
    if (trial is None and not (_unwarned or in_force.deployments or children.parent)) or sending.get():
        return None
    if trial is None and children.parent:
        return None if method.upper() in SAFE_METHODS else InChild(None)
    if not _might_be_call(method, str(url)):
        if trial is None:
            return None
        if warning := unread(method, str(url)):
            trial.meter.warn(warning)
        if trial.guard is None or method.upper() in SAFE_METHODS:
            return None
    elif trial is None:
        if _without_host and _running and not in_force.deployments:
            return _AgentsWorker(None)
        for meter in _unwarned.copy() if _unwarned else ():
            _unwarned.discard(meter)
            meter.warn(_OUTSIDE)
        return _HOST if in_force.deployments else None
    elif not trial.closed and (callers := workers.get()) and not callers[-1].called:
        note_call(callers)
    return _SharedWorker(None, trial) if trial.closed and _running and may_be_shared(trial) else Dispatcher(trial)


def starters() -> stack.Frames:
    """The frames on this stack that a new task or thread must remember, so that the role of its calls can be found."""
    if sending.get():  # the client's own, such as aiohttp's task that writes the body
        return ()
    if (trial := live_trial()) is None:
        wanted = in_force.wanted
    else:
        wanted = trial.casting.wanted if isinstance(trial.casting, Casting) and trial.casting.rewrites else None
    return stack.frames(wanted) if wanted else ()


def searched_trial() -> Trial | None:
    """The trial of the evaluation that is running here, if a search is running."""
    trial = live_trial() if _running else None
    return None if trial is None or (trial.closed and may_be_shared(trial)) else trial


def live_trial() -> Trial | None:
    """The current trial, unless its search is over and this is a worker that now serves the host."""
    trial = current.get()
    if trial is not None and trial.closed and trial.meter in _over and (not trial.aborted or may_be_shared(trial)):
        return None
    return trial
