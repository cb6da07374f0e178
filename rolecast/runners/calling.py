"""Calls a function of the user's, sync or async, within its time limit."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import anyio

from rolecast.calls import hooks
from rolecast.calls.tools.guard import whereabouts
from rolecast.calls.trial import Trial
from rolecast.runners.threads import Threads

T = TypeVar("T")

_UNWINDING_S = 1.0  # for an agent whose run is over to clean up
_SETTLING_S = 60.0  # for its other calls to end, which they never do if the agent has stopped their event loop
_SHORTEST_WAIT_S = 0.005  # the trial's clock stops while a call waits, and the timer must not spin meanwhile


def is_async(function: Any) -> bool:
    """Whether calling it only makes a coroutine, and so is safe on the event loop."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def cancelling() -> bool:
    """Whether the running task has been cancelled."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def call(
    function: Callable[[], Any], trial: Trial, threads: Threads | None, timeout_s: float | None
) -> Awaitable[tuple[Any, float]]:
    """The function's result, and the trial's latency at the moment that it returned.

    It runs in one of `threads`, or with `None` on the loop. Raises `TimeoutError` after `timeout_s` of the trial's
    working time, which stands still while it waits for a provider.
    """
    running = _timed(function, trial, threads)
    return running if timeout_s is None else _within(timeout_s, trial, running)


def run_agent(
    agent: Callable[[], Any], trial: Trial, threads: Threads | None, timeout_s: float | None
) -> Awaitable[tuple[Any, float]]:
    """As `call`, but the trial's guard may end the run. Its output is then `None`, whatever the agent does next."""
    run = _run_guarded if trial.guard is not None and trial.guard.may_stop else call
    return run(agent, trial, threads, timeout_s)


async def _run_guarded(
    agent: Callable[[], Any], trial: Trial, threads: Threads | None, timeout_s: float | None
) -> tuple[Any, float]:
    guard = trial.guard
    assert guard is not None
    ending = _Ending(trial, cancels=threads is None)
    guard.on_end = ending.begin
    try:
        with ending:
            result = await call(partial(_hooked, agent) if threads else agent, trial, threads, timeout_s)
        if guard.over is None:
            return result
    except BaseException as error:
        if guard.over is None or isinstance(error, KeyboardInterrupt | GeneratorExit) or cancelling():
            raise
    finally:
        if guard.over is None:
            guard.on_end = None
    with anyio.move_on_after(_SETTLING_S):
        await guard.settled()
    trial.abort()
    return None, ending.latency_s or trial.latency_s()


class _Ending:
    """Ends the agent that runs within this block. It gets a moment for its `finally` blocks, and is then abandoned.

    With `cancels`, the agent is async, and its task is cancelled. A sync agent is unwound by its next request.
    """

    def __init__(self, trial: Trial, *, cancels: bool) -> None:
        self._trial = trial
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task() if cancels else None
        self._scope = anyio.CancelScope()
        self._within = self._cancelled = False
        self.latency_s = 0.0

    def begin(self) -> None:
        """The run is over. Safe from any thread."""
        self.latency_s = self._trial.latency_s()
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if self._within:
            self._scope.deadline = self._loop.time() + _UNWINDING_S
            # Cancelling the scope instead would also cancel each `await` in the agent's `finally` blocks.
            self._cancelled = self._task is not None and self._task.cancel()

    def __enter__(self) -> None:
        self._scope.__enter__()
        self._within = True

    def __exit__(self, *raised: Any) -> bool | None:
        self._within = False
        if self._cancelled and self._task:
            self._task.uncancel()
        return self._scope.__exit__(*raised)


async def in_own_task(function: Callable[[], Awaitable[T]]) -> T:
    """Await `function()` so that the context variables which it sets stay with it. Cancelling this cancels that."""
    results = []

    async def run() -> None:
        results.append(await function())

    try:
        async with anyio.create_task_group() as own:
            own.start_soon(run)
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None
    await anyio.lowlevel.checkpoint_if_cancelled()
    return results[0]


def _hooked(agent: Callable[[], Any]) -> Any:
    """Keep the hooks in place for as long as a sync agent runs.

    Its thread cannot be stopped after a timeout or a held call, and may go on after the Engine has closed. Without the
    hooks, its tools would then run whatever their policies.
    """
    with hooks.installed():
        return agent()


async def _timed(function: Callable[[], Any], trial: Trial, threads: Threads | None) -> tuple[Any, float]:
    result, latency_s = await threads.run(_begin, function, trial) if threads else _begin(function, trial)
    if inspect.isawaitable(result):  # also from a lambda around a coroutine function
        result = await result
        latency_s = trial.latency_s()
        if cancelling():  # the function cancelled its own task; take that here, or it would hit the executor
            await anyio.lowlevel.checkpoint()
    return result, latency_s


def _begin(function: Callable[[], Any], trial: Trial) -> tuple[Any, float]:
    if trial.guard is not None:
        trial.guard.home = whereabouts()
    trial.running = True
    try:
        return function(), trial.latency_s()
    finally:
        trial.running = False


async def _within(timeout_s: float, trial: Trial, running: Awaitable[tuple[Any, float]]) -> tuple[Any, float]:
    loop = asyncio.get_running_loop()
    deadline = trial.latency_s() + timeout_s
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (left := deadline - trial.latency_s()) > 0:
            timer = loop.call_later(max(left, _SHORTEST_WAIT_S), check)
        else:
            trial.abort()
            scope.cancel()

    timer = loop.call_later(timeout_s, check)
    try:
        with anyio.CancelScope() as scope:
            result = await running
    except Exception:
        if not scope.cancel_called:
            raise
    finally:
        timer.cancel()
    if scope.cancel_called or result[1] > deadline:  # cache hits pass the deadline in no time
        raise TimeoutError(f"no result within timeout_s={timeout_s:g}")
    return result
