"""The executor actor: owns the evaluations in flight and the meter of their calls.

It runs each job and hands its outcome to the metrics actor. It does not know what comes next, or why a search ends.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from rolecast.actors.borrowing import replies_of
from rolecast.actors.controls import Controls, Rerun, Shape
from rolecast.actors.effects import Effects
from rolecast.actors.messages import (
    Answers,
    Cancel,
    Channels,
    Drain,
    Ended,
    Freed,
    Job,
    Notice,
    PartDropped,
    Stuck,
)
from rolecast.actors.remarks import remarks
from rolecast.actors.roster import Part, Roster
from rolecast.actors.supervisor import Supervisor
from rolecast.actors.tasks import Tasks
from rolecast.calls import chat
from rolecast.calls.meter import Meter
from rolecast.calls.ports import Refusal
from rolecast.calls.trial import Trial, current
from rolecast.core.calls import Call
from rolecast.core.choice import holds
from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import StoreError
from rolecast.core.messages import Advice, Consult, Control, Controlled
from rolecast.core.outcomes import Cell, Outcome
from rolecast.core.space import Space
from rolecast.runners.calling import in_own_task
from rolecast.runners.evaluator import Assignment, Evaluation
from rolecast.runners.references import REFERENCE, References, labelled, recorded, unscored
from rolecast.runners.threads import Threads

_LINGER_S = 0.01  # an outcome waits this long for others to share its commit and its trip round the actors
# Calls already sent are paid for, so they get a moment to land in the store: a short one if the user has cancelled.
_CANCELLED_LANDING_S = 1.0
_LANDING_S = 2.0
_FREED = Freed()
_OVER = (
    "The search has spent ${spent:.6g}, which is ${excess:.2g} more than budget_usd. One call may always be in flight "
    "whatever it could cost. A charge, or a reply with no output limit, can also cost more than was held for it."
)


@dataclass(frozen=True, slots=True)
class Proving:
    """What the executor must know in a search for a proof. `keys` name the datapoints.

    A *control* is an output that is known to be bad, graded to test the scorer; `width` of them may run at once.
    `judged` says that the scorer asks an LLM, and `reads_calls` that it takes `calls`. `shape` makes a control for a
    scorer that needs a special form. If today's outputs come from a log, `logged` is the baseline's arm. The
    log's calls are `replayed` if there is no agent to run.
    """

    keys: Sequence[str]
    width: int = 1
    judged: bool = False
    reads_calls: bool = False
    shape: Shape | None = None
    logged: int | None = None
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class Material:
    """What the executor needs to turn a cell (an arm, a datapoint and a repeat) into an evaluation.

    `ungraded` has the store's row for each cell whose output only needs grading, and `recall` fetches such a row. A job
    makes `repeats` runs, less those that are `done`. If there are no labels, the outputs of the arm `referee` are the
    expected answers. `stored_calls` fetches the calls of an arm's stored runs that worked.
    """

    space: Space
    candidates: Callable[[int], dict[str, Any]]
    dataset: Sequence[Datapoint]
    ungraded: dict[Cell, int]
    recall: Callable[[int], Outcome]
    stored_calls: Callable[[int], list[Call]]
    repeats: int = 1
    done: Container[Cell] = ()
    referee: int | None = None
    proving: Proving | None = None

    def row(self, point: int) -> str:
        """The `Assignment.row` of a datapoint. In a proof each row is a sample of its own, so none share a reply."""
        return self.proving.keys[point] if self.proving else ""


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
        self._tasks = Tasks(channels.crash)
        self._scopes = self._tasks.scopes
        self._proving = proving = material.proving or Proving(())
        self._references: dict[int, References] = {}
        self._controls = Controls(
            self._todays,
            self._graded,
            proving.width,
            judged=proving.judged,
            shape=proving.shape,
            rerun=self._rerun(material.referee if proving.logged is None else proving.logged),
            logged=None if proving.logged is None else lambda point: recorded(material.dataset[point]),
        )
        self._effects = Effects(self._lender, self._offline, proving.width)
        self._is_gone = self._draining = False
        self.references_usd = self.controls_usd = 0.0
        self._roster = Roster(material.space, len(material.dataset), self._drop, meter.halt)
        self._supervisor = Supervisor(channels, meter, self._roster, self._scopes)
        self._recalled: set[int] = set()
        self._ended: list[Ended] = []
        self._linger: asyncio.TimerHandle | None = None
        self._resumed_usd = meter.budget.spent_usd

    async def run(self) -> None:
        """Return once the inbox is closed, every task has ended, and every call is on the bill."""
        async with self._tasks as tasks, anyio.create_task_group() as watching:
            watching.start_soon(self._supervisor.run)
            async for batch in self._channels.executor:
                for message in batch:
                    match message:
                        case Job(arm, point):
                            tasks.start(self._run_job(arm, point))
                        case Consult():
                            tasks.start(self._consult(message))
                        case Control():
                            tasks.start(self._control(message))
                        case Stuck() | Drain():
                            self._draining |= isinstance(message, Drain)
                            self._supervisor.heed(message)
                        case Cancel():
                            await self._stop_calls(_CANCELLED_LANDING_S)
                            tasks.cancel()
            await self._stop_calls(_LANDING_S)  # a thread that timed out may still have one in flight
            watching.cancel_scope.cancel()
            tasks.cancel()
        self._flush()
        self._meter.write_off()
        budget = self._meter.budget
        # The margin is for sums of floats, which can pass a cap that they fill exactly.
        if budget.cap_usd is not None and budget.spent_usd > max(self._resumed_usd, budget.cap_usd * (1 + 1e-9)):
            excess_usd = budget.spent_usd - budget.cap_usd
            self._channels.metrics.send(Notice(_OVER.format(spent=budget.spent_usd, excess=excess_usd)))
        self._channels.metrics.send(self._supervisor.reading())
        self._channels.metrics.close()

    async def _stop_calls(self, landing_s: float) -> None:
        self._meter.stop()
        await asyncio.wait([asyncio.wrap_future(self._meter.landed())], timeout=landing_s)

    def _in_flight(self) -> anyio.CancelScope:
        """A scope for work that is about to start. Whoever enters it removes it from `_scopes` afterwards."""
        self._scopes.add(scope := anyio.CancelScope())
        self._supervisor.changed()
        return scope

    async def _run_job(self, arm: int, point: int) -> None:
        """Make the cell's runs in turn, until one has no score: the cell then has none, whatever the rest give."""
        material = self._material
        final = material.repeats - 1
        while material.done and Cell(arm, point, final) in material.done:
            final -= 1
        for repeat in range(final + 1):
            if (cell := Cell(arm, point, repeat)) in material.done:
                continue
            self._roster.began(arm)
            outcome = await self._judged(cell, await self._run(self._evaluate, cell))
            last = repeat == final or outcome.status not in ("scored", "failed")
            self._hand_in(Ended(cell, outcome, last))
            if last:
                return

    def _hand_in(self, ended: Ended) -> None:
        """Pass an outcome on, in a batch with others.

        The selector may be waiting for it, so the batch is sent once it holds as many outcomes as there are runs in
        flight.
        """
        # A run that would cost money to make again keeps its slot until its commit, to bound what a crash can lose.
        calls = ended.outcome.calls
        replayable = not calls or (self._meter.ledger.caching and all(call.provider != "charge" for call in calls))
        if ended.last and replayable:
            ended.freed = True
            self._channels.scheduler.send(_FREED)
        self._ended.append(ended)
        if len(self._ended) >= len(self._scopes):
            self._flush()
        elif len(self._ended) == 1:
            self._linger = asyncio.get_running_loop().call_later(_LINGER_S, self._flush)

    def _flush(self) -> None:
        if self._linger:
            self._linger.cancel()
        for ended in self._ended:
            self._channels.metrics.send(ended)
        self._ended.clear()

    async def _run(self, work: Callable[..., Awaitable[Outcome]], *arguments: object) -> Outcome:
        try:
            with self._in_flight() as scope:
                if not self._meter.stopped:
                    return await work(*arguments)
        except KeyboardInterrupt:  # meant for the program, and only landed here
            asyncio.get_running_loop().call_soon(_interrupt)
        except Exception as error:  # the store's or the runner's, since the agent's own are in its outcome
            self._channels.crash(error)
        finally:
            self._scopes.discard(scope)
            self._supervisor.changed()
        return Outcome("stopped")

    async def _judged(self, cell: Cell, outcome: Outcome) -> Outcome:
        """The outcome as it is to be stored.

        If a provider rejected one of its requests, this waits for other inputs to show whether the input or the
        candidate is at fault.
        """
        roster = self._roster
        for remark in remarks(outcome.calls, partial(self._material.space.models, cell.arm)):
            self._meter.warn(remark)
        refusal = self._meter.refusal(cell)
        if refusal is None:
            roster.answered(cell.arm, outcome.calls)
        elif refusal.lasting:
            self._refused(cell, refusal)
        elif outcome.status not in ("stopped", "budget"):
            if await self._is_the_inputs_fault(cell, refusal):
                return outcome
            return _unanswered(outcome, refusal)
        roster.ended(cell.arm)
        return outcome

    def _refused(self, cell: Cell, refusal: Refusal) -> None:
        is_gone = self._shows_shutdown(refusal)
        self._is_gone |= is_gone
        if not (is_gone and cell.arm == self._proving.logged):  # the log stands in for the baseline
            self._roster.refused(cell, refusal)

    def _shows_shutdown(self, refusal: Refusal) -> bool:
        """Whether the provider says that one of the models which made the log does not exist."""
        if (baseline := self._proving.logged) is None or refusal.kind != "candidate" or refusal.purpose != "agent":
            return False
        return any(holds(label, refusal.model) for label in self._material.space.models(baseline).values())

    async def _is_the_inputs_fault(self, cell: Cell, refusal: Refusal) -> bool:
        if cell.arm not in self._recalled:
            self._recalled.add(cell.arm)
            try:
                self._roster.answered(cell.arm, await self._threads.run(self._material.stored_calls, cell.arm))
            except StoreError as error:
                self._channels.crash(error)
        verdict = asyncio.get_running_loop().create_future()
        self._roster.rejected(cell, refusal, verdict.set_result)
        self._roster.ended(cell.arm)
        if verdict.done():
            return bool(verdict.result())
        with self._supervisor.undecided(cell.arm):
            return bool(await asyncio.shield(verdict))

    def _drop(self, part: Part, warning: str) -> None:
        self._channels.scheduler.send(PartDropped(part))
        self._meter.warn(warning)

    async def _evaluate(self, cell: Cell) -> Outcome:
        material = self._material
        datapoint = material.dataset[cell.point]
        reference_usd = 0.0
        if material.referee is not None:
            reference = await self._reference_of(material.referee, cell.point)
            if reference.status != "ungraded":
                return unscored(reference)
            datapoint = labelled(datapoint, reference)
            reference_usd = reference.spent_usd
        stored = await self._stored(cell)
        assignment = Assignment(material.candidates(cell.arm), datapoint, cell, stored, row=material.row(cell.point))
        if material.repeats > 1:
            outcome = await in_own_task(partial(self._evaluation, assignment))
        else:
            outcome = await self._evaluation(assignment)
        outcome.spent_usd += reference_usd  # on the job that needed it, so that the selector sees all the spend
        return outcome

    async def _reference_of(self, arm: int, point: int) -> Outcome:
        if arm not in self._references:
            make = partial(self._reference, arm)
            halt = partial(self._channels.halt, "failing") if self._proving.logged is None else None
            self._references[arm] = References(make, len(self._material.dataset), halt, self._proving.reads_calls)
        return await self._references[arm].of(point)

    async def _reference(self, arm: int, point: int) -> Outcome:
        material = self._material
        cell = Cell(arm, point, REFERENCE)
        if stored := await self._stored(cell):
            return stored
        assignment = Assignment(
            material.candidates(arm), material.dataset[point], cell, grade=False, row=material.row(point)
        )
        outcome = await in_own_task(partial(self._evaluation, assignment))
        self.references_usd += outcome.spent_usd
        if (refusal := self._meter.refusal(cell)) is None:
            self._roster.answered(cell.arm, outcome.calls)
        elif refusal.lasting:
            self._refused(cell, refusal)
        elif outcome.status == "ungraded" and not self._roster.is_known_to_work(cell.arm, refusal):
            # An agent's apology for an error must not be kept as the expected answer. Nor can this wait for a verdict,
            # as the jobs that would give one may be waiting for it.
            outcome = _unanswered(outcome, refusal)
        self._channels.metrics.send(Ended(cell, replace(outcome, spent_usd=0.0), last=False))
        if outcome.status == "provider" and self._meter.stopped:
            # What ended the search, such as a model that is shut down, must not count as today's failure on this row.
            return replace(outcome, status="stopped")
        return outcome

    async def _control(self, control: Control) -> None:
        if not control.roles:
            answer = await self._controls.run(control)
        elif self._proving.reads_calls:  # the scorer sees every reply
            answer = Controlled(effects={role: {None} for role in control.roles})
        else:
            answer = await self._effects.run(control)
        self.controls_usd += answer.grading_usd
        self._channels.selector.send(Answers([replace(answer, is_gone=self._is_gone)]))

    async def _todays(self, arm: int, point: int) -> Outcome:
        material = self._material
        if self._is_gone:
            return Outcome("missing")
        arm = arm if material.referee is None else material.referee
        return await self._unless_draining(partial(self._reference_of, arm, point))

    async def _graded(self, cell: Cell, today: Outcome, bad: Outcome) -> Outcome:
        material = self._material
        datapoint = material.dataset[cell.point]
        datapoint = datapoint if material.referee is None else labelled(datapoint, today)
        assignment = Assignment(
            material.candidates(cell.arm), datapoint, cell, replace(bad, spent_usd=0.0), row=material.row(cell.point)
        )
        outcome = await self._unless_draining(partial(in_own_task, partial(self._evaluation, assignment)))
        if (refusal := self._meter.refusal(cell)) and refusal.lasting:
            self._roster.refused(cell, refusal)
        return outcome

    def _rerun(self, baseline: int | None) -> Rerun | None:
        if baseline is None or self._proving.replayed:
            return None
        dataset = self._material.dataset
        return Rerun(
            lambda point: dataset[point].input, partial(self._lender, baseline), partial(self._offline, baseline)
        )

    async def _lender(self, arm: int, point: int) -> Outcome:
        run = await self._todays(arm, point)
        if run.status == "ungraded" and run.metered and not (self._meter.traces or replies_of(run)):
            return replace(run, replies=(await self._offline(arm, point)).replies)  # only the cache has them
        return run

    async def _offline(self, arm: int, point: int, borrowed: Sequence[Call] | None = None) -> Outcome:
        """The reference run once more, on its own cached replies or on `borrowed` ones."""
        material = self._material
        assignment = Assignment(
            material.candidates(arm),
            material.dataset[point],
            Cell(arm, point, REFERENCE),
            grade=False,
            offline=True,
            row=material.row(point),
            borrowed=borrowed,
        )
        return await self._unless_draining(partial(in_own_task, partial(self._evaluation, assignment)))

    async def _unless_draining(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """The scheduler starts no job once the search is stopping. This does the same for the work of a control."""
        return Outcome("stopped") if self._draining else await self._run(work)

    async def _stored(self, cell: Cell) -> Outcome | None:
        row = self._material.ungraded.get(cell)
        return None if row is None else await self._threads.run(self._material.recall, row)

    async def _consult(self, consult: Consult) -> None:
        trial = Trial(self._meter, "selector")
        current.set(trial)
        text = ""
        problem = None
        with self._in_flight() as scope:
            try:
                reply: str | Awaitable[str]
                if isinstance(consult.model, str):
                    reply = chat.complete(consult.model, consult.prompt)
                else:
                    reply = await self._threads.run(consult.model, consult.prompt)
                text = str(await reply if inspect.isawaitable(reply) else reply)
            except (Exception, asyncio.CancelledError) as error:
                problem = trial.skip[1] if trial.skip else f"{type(error).__name__}: {error}"
        self._scopes.discard(scope)
        trial.close()
        redact = self._meter.secrets.redact
        spent_usd = sum(call.spent_usd for call in trial.calls)
        self._channels.selector.send(Answers([Advice(redact(text), problem and redact(problem), spent_usd)]))


def _unanswered(outcome: Outcome, refusal: Refusal) -> Outcome:
    """Its output was made without a reply that it asked for, so it is never to be graded."""
    return replace(outcome, status="provider", score=None, form="repr", error=refusal.cause, traceback=None)


def _interrupt() -> None:
    raise KeyboardInterrupt
