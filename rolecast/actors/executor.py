"""The executor actor: runs each job, and hands its outcome to metrics. It may not know what comes next."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import anyio

from rolecast.actors.messages import Cancel, Channels, ClearDeck, Jobs
from rolecast.core.datapoints import Datapoint
from rolecast.core.messages import Advice, ArmPoint, Consult
from rolecast.core.outcomes import Outcome
from rolecast.intercept import chat
from rolecast.intercept.meter import Meter
from rolecast.intercept.trial import Trial, current
from rolecast.runners.evaluator import Assignment, Evaluation
from rolecast.runners.threads import Threads

_UNCOMMITTED = 1_000
_LARGE_OUTPUT = 4_096
_GRACE_S = 1.0


@dataclass(frozen=True, slots=True)
class Material:
    """What cells stand for. `ungraded` are the cells whose stored outcome `recall` fetches, to be graded again."""

    candidates: Callable[[int], dict[str, Any]]
    dataset: Sequence[Datapoint]
    ungraded: dict[ArmPoint, int]
    recall: Callable[[int], Outcome]


class Executor:
    """Starts a task for each job. Where evaluations never wait, one task does many, as a task costs as much as one.

    A task takes a further job only if its context is as it began, so nothing leaks from one evaluation to the next.
    """

    def __init__(
        self, channels: Channels, evaluation: Evaluation, material: Material, meter: Meter, threads: Threads
    ) -> None:
        self._channels, self._evaluation, self._material = channels, evaluation, material
        self._meter, self._threads = meter, threads
        self._candidates = lru_cache(4_096)(material.candidates)
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any] | None] = set()
        self._jobs: deque[ArmPoint] = deque()
        self._instant = False
        self._unreported = self._workers = self._width = 0
        self.error: Exception | None = None

    @property
    def in_flight(self) -> int:
        return self._unreported - len(self._jobs)

    async def run(self) -> None:
        """Return once the inbox is closed and every task has ended."""
        try:
            async for batch in self._channels.executor:
                for message in batch:
                    match message:
                        case Jobs(cells, width):
                            self._jobs += cells
                            self._unreported, self._width = self._unreported + len(cells), width
                            self._hire(1 if self._instant else width)
                            if self._instant:
                                self._loop.call_soon(self._hire_for_the_rest)
                        case ClearDeck():
                            self._drop_jobs(keep=self._width - self.in_flight)
                        case Consult():
                            self._tasks.add(self._loop.create_task(self._consult(message)))
                        case Cancel():
                            await self._cancel(_GRACE_S)
            while self._alive() and not self._meter.stopped:  # a consultation, or a task that found no job
                await anyio.sleep(0.001)
        finally:
            with anyio.CancelScope(shield=True):
                if self._alive():
                    self._meter.stop()
                    await self._cancel(0)
        self._channels.metrics.close()

    def _hire(self, most: int) -> None:
        count = max(0, min(most, min(self._width, self._unreported) - self._workers))
        self._workers += count
        self._tasks.update([asyncio.Task(self._work(), loop=self._loop) for _ in range(count)])

    def _hire_for_the_rest(self) -> None:
        self._instant = not self._jobs
        self._hire(self._width)

    def _drop_jobs(self, keep: int) -> None:
        while len(self._jobs) > max(0, keep):
            self._report(*self._jobs.pop(), Outcome("stopped"))

    def _alive(self) -> list[asyncio.Task[Any]]:
        return [task for task in self._tasks if task and not task.done()]

    async def _cancel(self, grace_s: float) -> None:
        """Calls already sent are paid for, so they get a moment to land in the store."""
        self._drop_jobs(keep=0)
        deadline = time.monotonic() + grace_s
        await anyio.sleep(0)
        while self._meter.budget.calls_in_flight and time.monotonic() < deadline:
            await anyio.sleep(0.01)
        while tasks := self._alive():
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=grace_s or _GRACE_S)

    async def _work(self) -> None:
        jobs, material, task = self._jobs, self._material, asyncio.current_task()
        self._instant |= not jobs  # another task has done this one's job too
        current.set(None)
        clean = copy_context()
        while jobs:
            arm, point = cell = jobs.popleft()
            try:
                earlier = None
                if material.ungraded and cell in material.ungraded:
                    earlier = await self._threads.run(material.recall, material.ungraded[cell])
                outcome = await self._evaluation(
                    Assignment(self._candidates(arm).copy(), material.dataset[point], 0, earlier)
                )
            except (asyncio.CancelledError, KeyboardInterrupt) as error:
                outcome = Outcome("stopped")
                if isinstance(error, KeyboardInterrupt):
                    self._loop.call_soon(_interrupt)
            except Exception as error:  # the store's or the runner's, since the agent's own are in its outcome
                outcome = Outcome("stopped")
                self.error = self.error or error
                self._channels.halt("stopped")
            self._report(arm, point, outcome)
            if jobs and (outcome.status != "scored" or (task and task.cancelling()) or not _is_as(clean)):
                break
        self._tasks.discard(task)
        self._workers -= 1
        if jobs:
            self._hire(1)

    def _report(self, arm: int, point: int, outcome: Outcome) -> None:
        metrics = self._channels.metrics
        self._unreported -= 1
        # Holding the slot until the commit bounds what a crash can lose, what waits in memory, and how far a
        # broken agent gets. The rest would only be slowed by it.
        if (
            outcome.spent_usd
            or outcome.error
            or len(outcome.output or "") > _LARGE_OUTPUT
            or metrics.size >= _UNCOMMITTED
        ):
            metrics.send((arm, point, outcome, True))
        else:
            metrics.send((arm, point, outcome, False))
            self._channels.scheduler.send((arm, outcome))

    async def _consult(self, consult: Consult) -> None:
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
        redact = self._meter.secrets.redact
        spent_usd = sum(call.spent_usd for call in trial.calls)
        self._channels.selector.send([Advice(redact(text), problem and redact(problem), spent_usd)])


def _is_as(clean: Context) -> bool:
    current.set(None)
    try:
        return copy_context() == clean
    except Exception:  # a changed value whose == gives no plain answer
        return False


def _interrupt() -> None:
    raise KeyboardInterrupt
