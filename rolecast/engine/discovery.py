"""Runs an agent as it is on a few inputs, metered and cached as in a search, for `discover` to read."""

from __future__ import annotations

import asyncio
import copy
import inspect
import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from rolecast.actors.messages import Channels
from rolecast.calls import hooks
from rolecast.calls.limits.budget import Budget
from rolecast.calls.meter import Meter
from rolecast.calls.roles.casting import Casting
from rolecast.calls.tools.guard import Guard, MissingPolicy
from rolecast.calls.trial import Trial, current, witness
from rolecast.core.errors import RolecastError, number
from rolecast.core.results import StopReason
from rolecast.core.tools import Action, Tools
from rolecast.discover import Discovered, Watch, discovered
from rolecast.engine.ledger import SearchLedger
from rolecast.engine.run import Shared
from rolecast.identity.fingerprint import content
from rolecast.problem import check_agent, checked_inputs
from rolecast.runners import calling
from rolecast.runners.threads import Threads
from rolecast.store.records import SearchRow
from rolecast.store.writer import SearchWriter

_LANDING_S = 5.0  # for calls that a run left in flight to give their usage
_LONGEST_CAUSE = 1_000
_UNFINISHED = (
    "The agent did not finish on {failed} of {total} inputs, so roles may be missing. The first cause: {cause}"
)
_NO_CALL = (
    "The agent made no LLM call that rolecast could see, so it has no roles. Calls must go through httpx, aiohttp, "
    "urllib3 or requests, in this process or a rolecast.Command, and not be answered by a cache of the agent's own."
)


async def discover(
    shared: Shared,
    agent: Any,
    inputs: object,
    timeout_s: float | None,
    budget_usd: float | None,
    tenant: str,
    tools: Tools,
) -> Discovered:
    """The implementation of `Engine.discover`, which documents the arguments."""
    check_agent(agent, takes_models=False)
    # An input that occurs twice would be mistaken for a fixed part of the prompt.
    given = list({content(row.input): row.input for row in checked_inputs(inputs)}.values())
    if hasattr(type(agent), "_check_problem"):  # a Command, whose placeholders must fit
        agent._check_problem({}, given)
    for name, value in (("timeout_s", timeout_s), ("budget_usd", budget_usd)):
        if value is not None:
            number(name, value, above=0)
    ledger = _Ledger(shared, tenant)
    meter = Meter(ledger, Budget(budget_usd), shared.limiter, shared.prices, shared.secrets, shared.max_retries)
    ledger.stop_calls = meter.stop
    watches = [Watch(one, shared.secrets.redact, _package(agent)) for one in given]
    runs = _Runs(agent, meter, timeout_s, shared.slots.total, tools)
    try:
        with hooks.watching(meter):
            async with anyio.create_task_group() as tasks:
                for one, watch in zip(given, watches, strict=True):
                    tasks.start_soon(runs.run, one, watch)
        found = await runs.threads.run(discovered, watches)
    finally:
        meter.stop()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([asyncio.wrap_future(meter.landed())], timeout=_LANDING_S)
            meter.write_off()
            await runs.threads.close()
            await shared.store.flushed()
    if ledger.error:
        raise ledger.error
    offered = tuple(dict.fromkeys(name for guard in runs.guards for name in guard.offered))
    if missing := [guard.missing for guard in runs.guards if guard.missing]:
        lacking = [name for error in missing for name in error.tools]
        hosted = [name for error in missing for name in error.hosted]
        doubts = {tool: doubt for error in missing for tool, doubt in error.doubts.items()}
        unchosen = MissingPolicy(lacking, offered, hosted, doubts)
        unchosen.spent_usd = meter.budget.spent_usd
        raise unchosen
    cause = shared.secrets.redact(next(iter(runs.causes), ""))[:_LONGEST_CAUSE]
    if not found or (len(runs.causes) == len(given) and not any(found.calls.values())):
        raise RolecastError(f"The agent failed before any LLM call was answered. {cause}" if cause else _NO_CALL)
    unfinished = [_UNFINISHED.format(failed=len(runs.causes), total=len(given), cause=cause)] if cause else []
    found.warnings = (*unfinished, *ledger.warnings, *found.warnings)
    found.outputs = [runs.outputs[watch] for watch in watches if watch in runs.outputs]
    found.actions = [runs.actions[watch] for watch in watches if watch in runs.outputs]
    found.tools = offered
    found.spent_usd = meter.budget.spent_usd
    for warning in found.warnings:
        logging.getLogger("rolecast").warning(warning)
    return found


class _Runs:
    """Runs the agent, and collects each run's output and actions. `causes` say why the other runs did not finish."""

    def __init__(self, agent: Any, meter: Meter, timeout_s: float | None, slots: int, tools: Tools) -> None:
        is_class = isinstance(agent, type)
        self._agent: Callable[[Any], Any] = (lambda given: agent().run(given)) if is_class else agent
        self._is_async = calling.is_async(agent.run if is_class else agent)
        self._meter = meter
        self._timeout_s = timeout_s
        self._slots = anyio.Semaphore(slots)
        self._tools = tools
        self.threads = Threads()
        self.causes: list[str] = []
        self.outputs: dict[Watch, Any] = {}
        self.actions: dict[Watch, tuple[Action, ...]] = {}
        self.guards: list[Guard] = []

    async def run(self, given: Any, watch: Watch) -> None:
        """Run the agent on one input. This sets context variables, so each call needs a task of its own."""
        with suppress(Exception):  # the agent may append to its input, which the search must get as it was
            given = copy.deepcopy(given)
        async with self._slots:
            self.guards.append(guard := Guard(self._tools))
            trial = Trial(self._meter, casting=Casting(listener=watch.asked), guard=guard)
            current.set(trial)
            witness.set(watch.answered)
            cause = None
            try:
                threads = None if self._is_async else self.threads
                output, _ = await calling.run_agent(partial(self._agent, given), trial, threads, self._timeout_s)
            except (Exception, SystemExit) as error:
                cause = "".join(traceback.format_exception_only(error)).strip()
            except BaseException:
                trial.abort()
                raise
            finally:
                trial.close()
            if cause := trial.skip[1] if trial.skip else cause:
                self.causes.append(cause)
            else:
                self.outputs[watch] = output
                self.actions[watch] = guard.conclude(self._meter.secrets.redact)


class _Ledger(SearchLedger):
    """Stores discovery's payments under no search, and keeps its warnings, since no actor is there to take them."""

    def __init__(self, shared: Shared, tenant: str) -> None:
        writer = SearchWriter(shared.store, SearchRow(0, "", 0, tenant), shared.secrets)
        channels = Channels()
        channels.discard()
        super().__init__(shared.cache, writer, channels, shared.secrets, shared.caching)
        self.warnings: dict[str, None] = {}

    def warn(self, message: str) -> None:
        self.warnings[message] = None

    def halt(self, reason: StopReason, detail: str) -> None:
        if reason != "budget":
            self.stop_calls()


def _package(agent: object) -> str | None:
    """The package that defines the agent. `None` for a method, which may be a framework's, as `graph.invoke` is."""
    code = inspect.unwrap(agent) if inspect.isfunction(agent) else agent
    return (code.__module__ or "").partition(".")[0] if inspect.isfunction(code) or isinstance(code, type) else None
