"""One evaluation: the agent, then `eval_fn`, under a trial. It knows nothing of cells, slots or the store."""

from __future__ import annotations

import asyncio
import copy
import inspect
import json
import math
import reprlib
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from rolecast.core.calls import cost_of_run
from rolecast.core.datapoints import Datapoint
from rolecast.core.outcomes import Outcome, Score, Status, as_text
from rolecast.intercept.ports import Metering
from rolecast.intercept.trial import Trial, current
from rolecast.runners.threads import Threads

_ERROR_CHARS = 1_000
_TRACEBACK_CHARS = 20_000
_SEQUENCES = frozenset({list, tuple, set})


@dataclass(frozen=True, slots=True)
class Work:
    """The user's code, and how long each of its two parts may work.

    `arguments` holds all that they may be given, so that a runner can check beforehand that it can carry that.
    """

    agent: Callable[..., Any]
    eval_fn: Callable[[Any, Any], Any]
    timeout_s: float | None = None
    arguments: object = ()


@dataclass(frozen=True, slots=True)
class Assignment:
    """One evaluation, as a runner gets it. With an `earlier` outcome, only its output is graded."""

    models: dict[str, Any]
    datapoint: Datapoint
    repeat: int = 0
    earlier: Outcome | None = None


Evaluation = Callable[[Assignment], Awaitable[Outcome]]
"""Raises only if it is cancelled, or the runner itself fails."""


class Evaluator:
    """`evaluate` is an `Evaluation`, and needs a task of its own.

    A `CancelledError` is the agent's own failure, unless the meter is stopped or the task that made this is cancelled.
    """

    def __init__(self, work: Work, meter: Metering, threads: Threads) -> None:
        self._work, self._meter, self._threads = work, meter, threads
        self._owner = asyncio.current_task()
        self._settled: Callable[[], Awaitable[None]] | None = None
        is_class = isinstance(work.agent, type)
        self._agent = partial(_run_instance, work.agent) if is_class else work.agent
        self._agent_is_async = _is_async(work.agent.run if is_class else work.agent)  # type: ignore[attr-defined]
        self._eval_is_async = _is_async(work.eval_fn)

    def through(self, meter: Metering, settled: Callable[[], Awaitable[None]]) -> Evaluator:
        """A copy for a distant meter, whose answers come late. `settled` returns once those to bills are in."""
        other = copy.copy(self)
        other._meter, other._settled = meter, settled
        return other

    async def evaluate(self, assignment: Assignment) -> Outcome:
        """Evaluate, and again if a stream broke under the agent. Every attempt counts in the spend."""
        models, (given, expected), earlier = assignment.models, assignment.datapoint, assignment.earlier
        spent_usd, attempts = 0.0, 0
        while True:
            trial = Trial(self._meter)
            current.set(trial)
            try:
                outcome = await self._attempt(trial, models, _copied(given), _copied(expected), earlier)
            finally:
                trial.close()
            if self._settled:
                await self._settled()
            if trial.calls:
                _add_calls(outcome, trial)
            outcome.spent_usd = spent_usd = spent_usd + outcome.spent_usd
            if trial.skip:
                reason, error = trial.skip
                status: Status = reason if reason in ("budget", "provider") else "stopped"
            elif not trial.rerun or outcome.status == "stopped":
                return outcome
            elif (attempts := attempts + 1) <= self._meter.max_retries:
                continue
            else:
                status, error = "provider", f"A stream broke in each of {attempts} attempts."
            outcome.status, outcome.score, outcome.traceback = status, None, None
            outcome.error = self._meter.secrets.redact(error)
            return outcome

    async def _attempt(
        self, trial: Trial, models: dict[str, Any], given: Any, expected: Any, earlier: Outcome | None
    ) -> Outcome:
        if earlier is None:
            try:
                output, latency_s = await self._call(trial, self._agent, self._agent_is_async, models, given)
                if self._meter.stopped and _cancelling():  # the agent swallowed it, and its output means nothing
                    raise asyncio.CancelledError
            except BaseException as error:
                return self._raised(Outcome("failed", latency_s=trial.latency_s()), error)
            text, form = as_text(output)
            safe = self._meter.secrets.redact(text)
            outcome = Outcome("ungraded", None, 0.0, False, latency_s, 0.0, (), safe, form if safe == text else "repr")
        else:
            outcome = replace(earlier)
            output = json.loads(earlier.output or "") if earlier.form == "json" else earlier.output
        if trial.skip or trial.rerun:
            outcome.form = "repr"  # made without a reply that it asked for, so never to be graded
            return outcome
        trial.purpose = "judge"
        try:
            score, _ = await self._call(trial, self._work.eval_fn, self._eval_is_async, expected, output)
            outcome.score, outcome.status = Score(_finite(score)), "scored"
        except BaseException as error:
            return self._raised(outcome, error)
        return outcome

    def _call(self, trial: Trial, function: Callable[..., Any], is_async: bool, *args: Any) -> Awaitable[Any]:
        """The function's result, and the trial's latency at the moment that it returned."""
        call = _timed_async(trial, function, args) if is_async else self._in_thread(trial, function, args)
        return call if self._work.timeout_s is None else _within(self._work.timeout_s, trial, call)

    async def _in_thread(self, trial: Trial, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, float]:
        result, latency_s = await self._threads.run(_timed, trial, function, args)
        if inspect.isawaitable(result):  # a lambda around a coroutine function
            return await result, trial.latency_s()
        return result, latency_s

    def _raised(self, outcome: Outcome, error: BaseException) -> Outcome:
        if isinstance(error, KeyboardInterrupt | GeneratorExit):  # meant for the program; they only landed here
            raise error
        unwanted = self._meter.stopped or (self._owner and self._owner.cancelling())
        if unwanted and (isinstance(error, asyncio.CancelledError) or _cancelling()):
            outcome.status, outcome.error = "stopped", "The search was cancelled."
            return outcome
        described = traceback.TracebackException.from_exception(error)
        described.stack[:] = [frame for frame in described.stack if frame.filename not in _OWN_FILES]
        redact = self._meter.secrets.redact
        outcome.error = redact("".join(described.format_exception_only()).strip())[:_ERROR_CHARS]
        outcome.traceback = redact("".join(described.format()))[-_TRACEBACK_CHARS:]
        return outcome


_OWN_FILES = (__file__, inspect.getfile(Threads))


def _copied(value: Any) -> Any:
    """With its plain containers copied, so that an agent which appends to its messages misleads no other."""
    if (kind := type(value)) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return kind(map(_copied, value)) if kind in _SEQUENCES else value


def _cancelling() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _run_instance(cls: Any, models: dict[str, Any], given: Any) -> Any:
    return cls(models).run(given)


def _timed(trial: Trial, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, float]:
    return function(*args), trial.latency_s()


async def _timed_async(trial: Trial, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, float]:
    result = await function(*args), trial.latency_s()
    if _cancelling():  # one that the function asked for and never met would strike the executor's task group
        await anyio.lowlevel.checkpoint()
    return result


async def _within(timeout_s: float, trial: Trial, call: Awaitable[Any]) -> Any:
    """Await `call` for `timeout_s` of the trial's working time, which stands still while it waits for a provider."""
    loop, deadline = asyncio.get_running_loop(), trial.latency_s() + timeout_s

    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (left := deadline - trial.latency_s()) > 0:
            timer = loop.call_later(max(left, 0.005), check)
        else:
            trial.abort()
            scope.cancel()

    timer = loop.call_later(timeout_s, check)
    try:
        with anyio.CancelScope() as scope:
            result = await call
    except Exception:
        if not scope.cancel_called:
            raise
    finally:
        timer.cancel()
    if scope.cancel_called or result[1] > deadline:  # cache hits pass the deadline in no time
        raise TimeoutError(f"no result within timeout_s={timeout_s:g}")
    return result


def _finite(score: Any) -> float:
    try:
        if not isinstance(score, (str, bytes)) and math.isfinite(value := float(score)):
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise TypeError(f"eval_fn returned {reprlib.repr(score)}, not a finite number or a bool")


def _add_calls(outcome: Outcome, trial: Trial) -> None:
    outcome.spent_usd = math.fsum(call.spent_usd for call in trial.calls)
    outcome.calls = [*outcome.calls, *trial.calls]
    outcome.metered = any(call.purpose == "agent" for call in outcome.calls)
    outcome.cost_usd = cost_of_run(outcome.calls)
