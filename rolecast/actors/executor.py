"""The executor actor: owns the evaluations in flight and the meter of their calls.

It runs each job and hands its outcome to metrics. It may not know what comes next, or why a search ends.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from rolecast.actors.messages import Answers, Cancel, Channels, Ended, Job, Reading
from rolecast.core.datapoints import Datapoint
from rolecast.core.messages import Advice, Consult
from rolecast.core.outcomes import Cell, Outcome
from rolecast.intercept import chat
from rolecast.intercept.meter import Meter
from rolecast.intercept.trial import Trial, current
from rolecast.runners.calling import in_own_task
from rolecast.runners.evaluator import Assignment, Evaluation
from rolecast.runners.references import REFERENCE, References, labelled, unscored
from rolecast.runners.threads import Threads

_READING_S = 0.2  # several to each progress event, which comes once a second
# Calls already sent are paid for, so they get a moment to land in the store: a short one if the user has cancelled.
_CANCELLED_LANDING_S = 1.0
_LANDING_S = 2.0


@dataclass(frozen=True, slots=True)
class Material:
    """What cells stand for. `ungraded` are the cells whose stored outcome `recall` fetches, to be graded again.

    A job makes `repeats` runs, but for those that are `done`. With a `referee` there are no labels, and that arm's
    outputs are the expected answers.
    """

    candidates: Callable[[int], dict[str, Any]]
    dataset: Sequence[Datapoint]
    ungraded: dict[Cell, int]
    recall: Callable[[int], Outcome]
    repeats: int = 1
    done: Container[Cell] = ()
    referee: int | None = None


class Executor:
    """Each job has a task of its own, so no context variable leaks from one evaluation to the next."""

    def __init__(
        self, channels: Channels, evaluation: Evaluation, material: Material, meter: Meter, threads: Threads
    ) -> None:
        self._channels = channels
        self._evaluation = evaluation
        self._material = material
        self._meter = meter
        self._threads = threads
        self._scopes: set[anyio.CancelScope] = set()
        self._references = References(self._reference, len(material.dataset), partial(channels.halt, "failing"))

    def reading(self) -> Reading:
        """All that the other actors may know of the meter."""
        budget = self._meter.budget
        return Reading(budget.spent_usd, budget.left_usd, len(self._scopes), dict(self._meter.limiter.waiting()))

    async def run(self) -> None:
        """Return once the inbox is closed, every task has ended, and every call is on the bill."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._send_readings)
            async for batch in self._channels.executor:
                for message in batch:
                    match message:
                        case Job(arm, point):
                            tasks.start_soon(self._run_job, arm, point)
                        case Consult():
                            tasks.start_soon(self._consult, message)
                        case Cancel():
                            await self._stop_calls(_CANCELLED_LANDING_S)
                            for scope in self._scopes:
                                scope.cancel()
            await self._stop_calls(_LANDING_S)  # a thread that timed out may still have one in flight
            tasks.cancel_scope.cancel()
        self._meter.write_off()
        self._channels.metrics.send(self.reading())
        self._channels.metrics.close()

    async def _stop_calls(self, landing_s: float) -> None:
        self._meter.stop()
        await asyncio.wait([asyncio.wrap_future(self._meter.landed())], timeout=landing_s)

    async def _send_readings(self) -> None:
        while True:
            await anyio.sleep(_READING_S)
            reading = self.reading()
            self._channels.scheduler.send(reading)
            self._channels.metrics.send(reading)

    @contextmanager
    def _cancellable(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)

    async def _run_job(self, arm: int, point: int) -> None:
        """Make the cell's runs in turn, until one has no score: the cell then has none, whatever the rest give."""
        cells = [Cell(arm, point, repeat) for repeat in range(self._material.repeats)]
        missing = [cell for cell in cells if cell not in self._material.done]
        for cell in missing:
            outcome = await self._run(cell)
            last = cell == missing[-1] or outcome.status not in ("scored", "failed")
            self._channels.scheduler.send(self.reading())
            self._channels.metrics.send(Ended(cell, outcome, last))
            if last:
                return

    async def _run(self, cell: Cell) -> Outcome:
        outcome = Outcome("stopped")
        try:
            with self._cancellable():
                if not self._meter.stopped:
                    outcome = await self._evaluate(cell)
        except KeyboardInterrupt:  # meant for the program, and only landed here
            asyncio.get_running_loop().call_soon(_interrupt)
        except Exception as error:  # the store's or the runner's, since the agent's own are in its outcome
            self._channels.crash(error)
        return outcome

    async def _evaluate(self, cell: Cell) -> Outcome:
        material = self._material
        datapoint = material.dataset[cell.point]
        reference_usd = 0.0
        if material.referee is not None:
            reference = await self._references.of(cell.point)
            if reference.status != "ungraded":
                return unscored(reference)
            datapoint = labelled(datapoint, reference)
            reference_usd = reference.spent_usd
        assignment = Assignment(material.candidates(cell.arm), datapoint, cell, await self._stored(cell))
        run = partial(self._evaluation, assignment)
        outcome = await (in_own_task(run) if material.repeats > 1 else run())
        outcome.spent_usd += reference_usd  # on the job that needed it, so that the selector sees all the spend
        return outcome

    async def _reference(self, point: int) -> Outcome:
        material = self._material
        assert material.referee is not None
        cell = Cell(material.referee, point, REFERENCE)
        if stored := await self._stored(cell):
            return stored
        assignment = Assignment(material.candidates(cell.arm), material.dataset[point], cell, grade=False)
        outcome = await in_own_task(partial(self._evaluation, assignment))
        self._channels.metrics.send(Ended(cell, replace(outcome, spent_usd=0.0), last=False))
        return outcome

    async def _stored(self, cell: Cell) -> Outcome | None:
        row = self._material.ungraded.get(cell)
        return None if row is None else await self._threads.run(self._material.recall, row)

    async def _consult(self, consult: Consult) -> None:
        trial = Trial(self._meter, "selector")
        current.set(trial)
        text = ""
        problem = None
        with self._cancellable():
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
        self._channels.selector.send(Answers([Advice(redact(text), problem and redact(problem), spent_usd)]))


def _interrupt() -> None:
    raise KeyboardInterrupt
