"""The executor actor: runs each job as a task, and hands its outcome to metrics. It may not know what comes next."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import anyio

from rolecast.actors.evaluator import Evaluation
from rolecast.actors.messages import Cancel, Channels, Jobs
from rolecast.actors.threads import Threads
from rolecast.core.messages import Advice, Cell, Consult
from rolecast.core.outcomes import Outcome
from rolecast.intercept import chat
from rolecast.intercept.meter import Meter
from rolecast.intercept.trial import Trial, current

_UNCOMMITTED = 1_000
_LARGE_OUTPUT = 4_096
_GRACE_S = 1.0


@dataclass(frozen=True, slots=True)
class Material:
    """What cells stand for. `ungraded` are the cells whose stored outcome `recall` fetches, to be graded again."""

    candidates: Callable[[int], dict[str, Any]]
    dataset: Sequence[tuple[Any, Any]]
    ungraded: dict[Cell, int]
    recall: Callable[[int], Outcome]


class Executor:
    """Each evaluation has a task of its own, so that no context variable or cancellation leaks to the next."""

    def __init__(
        self, channels: Channels, evaluation: Evaluation, material: Material, meter: Meter, threads: Threads
    ) -> None:
        self._channels, self._evaluation, self._material = channels, evaluation, material
        self._meter, self._threads = meter, threads
        self._candidates = lru_cache(4_096)(material.candidates)
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self.error: Exception | None = None

    @property
    def in_flight(self) -> int:
        return len(self._tasks)

    async def run(self) -> None:
        """Return once the inbox is closed and every task has ended."""
        try:
            async for batch in self._channels.executor:
                for message in batch:
                    match message:
                        case Jobs(cells):
                            for cell in cells:
                                self._start(cell, self._evaluate(cell))
                        case Consult():
                            self._start(key := object(), self._consult(key, message))
                        case Cancel():
                            await self._cancel(_GRACE_S)
            while self._tasks and not self._meter.stopped:  # only a consultation can be left
                await anyio.sleep(0.01)
        finally:
            with anyio.CancelScope(shield=True):
                if self._tasks:
                    self._meter.stop()
                    await self._cancel(0)
        self._channels.metrics.close()

    def _start(self, key: object, work: Coroutine[Any, Any, None]) -> None:
        self._tasks[key] = task = self._loop.create_task(work)
        if task.done():  # under an eager task factory
            del self._tasks[key]

    async def _cancel(self, grace_s: float) -> None:
        """Calls already sent are paid for, so they get a moment to land in the store."""
        deadline = time.monotonic() + grace_s
        await anyio.sleep(0)
        while self._meter.budget.calls_in_flight and time.monotonic() < deadline:
            await anyio.sleep(0.01)
        while tasks := [task for task in self._tasks.values() if not task.done()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=grace_s or _GRACE_S)

    async def _evaluate(self, cell: Cell) -> None:
        arm, point = cell
        material, metrics = self._material, self._channels.metrics
        try:
            earlier = None
            if material.ungraded and cell in material.ungraded:
                earlier = await self._threads.run(material.recall, material.ungraded[cell])
            outcome = await self._evaluation(dict(self._candidates(arm)), *material.dataset[point], earlier)
        except (asyncio.CancelledError, KeyboardInterrupt) as error:
            outcome = Outcome("stopped")
            if isinstance(error, KeyboardInterrupt):
                self._loop.call_soon(_interrupt)
        except Exception as error:  # the store's or the runner's, since the agent's own are in its outcome
            outcome = Outcome("stopped")
            self.error = self.error or error
            self._channels.halt("stopped")
        self._tasks.pop(cell, None)
        # Holding the slot until the commit bounds what a crash can lose, what waits in memory, and how far a
        # broken agent gets. The rest would only be slowed by it.
        holds = bool(
            outcome.spent_usd
            or outcome.error
            or len(outcome.output or "") > _LARGE_OUTPUT
            or metrics.size >= _UNCOMMITTED
        )
        metrics.send((arm, point, outcome, holds))
        if not holds:
            self._channels.scheduler.send((arm, outcome))

    async def _consult(self, key: object, consult: Consult) -> None:
        trial = Trial(self._meter, "selector")
        current.set(trial)
        text, problem = "", None
        try:
            reply: str | Awaitable[str]
            if isinstance(consult.model, str):
                reply = chat.complete(consult.model, consult.prompt)
            else:
                reply = await self._threads.run(consult.model, consult.prompt)
            text = str(await reply if inspect.isawaitable(reply) else reply)
        except (Exception, asyncio.CancelledError) as error:
            problem = trial.skip[1] if trial.skip else f"{type(error).__name__}: {error}"
        trial.close()
        self._tasks.pop(key, None)
        redact = self._meter.secrets.redact
        spent_usd = sum(call.spent_usd for call in trial.calls)
        self._channels.selector.send([Advice(redact(text), problem and redact(problem), spent_usd)])


def _interrupt() -> None:
    raise KeyboardInterrupt
