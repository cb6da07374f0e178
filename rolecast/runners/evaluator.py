"""One evaluation: the agent, then `eval_fn`, under a trial. It knows nothing of slots or the store."""

from __future__ import annotations

import asyncio
import copy
import inspect
import math
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rolecast.calls.ports import Metering
from rolecast.calls.roles.casting import Casting
from rolecast.calls.trial import Trial, current
from rolecast.core.calls import Call, cost_of_run
from rolecast.core.datapoints import Datapoint
from rolecast.core.grades import NO_RESULT, extras_of, score_of
from rolecast.core.outcomes import Cell, Outcome, Status
from rolecast.core.roles import Role
from rolecast.core.tools import Tools
from rolecast.core.traces import traced
from rolecast.runners import calling
from rolecast.runners.threads import Threads
from rolecast.store import outputs

_ERROR_CHARS = 1_000
_TRACEBACK_CHARS = 20_000
_SEQUENCES = frozenset({list, tuple, set})
_FIRST_METRIC = "eval_fn gives several metrics, and the search ranks by the first, {!r}. To choose, pass metric=."
_OWN_FILES = (__file__, calling.__file__, inspect.getfile(Threads))


@dataclass(frozen=True, slots=True)
class Work:
    """The user's code, and how long each of its two parts may work.

    `arguments` holds all that they may be given, so that a runner can check beforehand that it can carry that.
    `searched` are the roles with more than one candidate. A score must have `metric` and the `needed` metrics.
    """

    agent: Callable[..., Any]
    eval_fn: Callable[..., Any]
    timeout_s: float | None = None
    arguments: object = ()
    takes_models: bool = True
    roles: Mapping[str, Role] = field(default_factory=dict)
    searched: frozenset[str] = frozenset()
    metric: str | None = None
    needed: tuple[str, ...] = ()
    tools: Tools = field(default_factory=Tools)


@dataclass(frozen=True, slots=True)
class Assignment:
    """One evaluation, as a runner gets it.

    With an `earlier` outcome, only its output is graded; without `grade`, the output is left `ungraded`.
    An `offline` one sends nothing: its calls are answered from `replies`, by digest, or the cache, or else refused.
    Evaluations that differ in `row` share no reply.
    """

    models: dict[str, Any]
    datapoint: Datapoint
    cell: Cell
    earlier: Outcome | None = None
    grade: bool = True
    offline: bool = False
    replies: Mapping[str, Call] | None = None
    row: str = ""


Evaluation = Callable[[Assignment], Awaitable[Outcome]]
"""Raises only if it is cancelled, or the runner itself fails."""


class Evaluator:
    """`evaluate` is an `Evaluation`, and needs a task of its own.

    A `CancelledError` is the agent's own failure, unless the meter is stopped or the task that made this is cancelled.
    """

    def __init__(self, work: Work, meter: Metering, threads: Threads) -> None:
        self._work = work
        self._meter = meter
        self._owner = asyncio.current_task()
        self._settled: Callable[[], Awaitable[None]] | None = None
        agent: Any = work.agent
        is_class = isinstance(agent, type)
        self._agent = partial(_run_instance, agent) if is_class else agent
        self._agent_threads = None if calling.is_async(agent.run if is_class else agent) else threads
        self._scorer_threads = None if calling.is_async(work.eval_fn) else threads
        self._extras = extras_of(work.eval_fn)

    def through(self, meter: Metering, settled: Callable[[], Awaitable[None]]) -> Evaluator:
        """A copy for a distant meter, whose answers come late. `settled` returns once those to bills are in."""
        other = copy.copy(self)
        other._meter = meter
        other._settled = settled
        return other

    async def evaluate(self, assignment: Assignment) -> Outcome:
        """Evaluate, and again if a stream broke under the agent. Every attempt counts in the spend."""
        spent_usd = 0.0
        attempts = 0
        while True:
            trial = self._trial(assignment)
            current.set(trial)
            try:
                outcome = await self._attempt(trial, assignment)
            finally:
                trial.close()
            if self._settled:
                await self._settled()
            if trial.calls:
                _add_calls(outcome, trial)
            outcome.missed = trial.missed
            outcome.spent_usd = spent_usd = spent_usd + outcome.spent_usd
            if trial.skip:
                reason, error = trial.skip
                status: Status = reason if reason in ("budget", "provider") else "stopped"
            elif not trial.rerun or outcome.status == "stopped":
                return outcome
            elif (attempts := attempts + 1) <= self._meter.max_retries:
                continue
            else:
                status = "provider"
                error = f"A stream broke in each of {attempts} attempts."
            return replace(outcome, status=status, score=None, traceback=None, error=self._meter.secrets.redact(error))

    def _trial(self, assignment: Assignment) -> Trial:
        work = self._work
        cell = assignment.cell
        casting = Casting(work.roles, assignment.models, searched=work.searched, rewrites=not work.takes_models)
        return Trial(
            self._meter,
            repeat=cell.repeat,
            row=assignment.row,
            casting=casting,
            offline=assignment.offline,
            earlier=assignment.replies,
            cell=cell,
        )

    async def _attempt(self, trial: Trial, assignment: Assignment) -> Outcome:
        if earlier := assignment.earlier:
            outcome = replace(earlier)
            output = outputs.restored(earlier)
        else:
            handed = [assignment.models] if self._work.takes_models else []
            agent = partial(self._agent, *handed, _copied(assignment.datapoint.input))
            try:
                output, latency_s = await calling.call(agent, trial, self._agent_threads, self._work.timeout_s)
                if self._meter.stopped and calling.cancelling():  # the agent swallowed it: its output means nothing
                    raise asyncio.CancelledError
            except BaseException as error:
                return self._raised(Outcome("failed", latency_s=trial.latency_s()), error)
            outcome = Outcome("ungraded", latency_s=latency_s)
            outputs.keep(output, outcome, self._meter.secrets.redact)
            if outputs.was_cut(outcome):
                self._meter.warn(outputs.TOO_LARGE)
        if trial.skip or trial.rerun:
            outcome.form = "repr"  # made without a reply that it asked for, so never to be graded
        elif assignment.grade:
            await self._grade(trial, assignment, output, outcome)
        elif outcome.form == "repr" and assignment.cell.repeat < 0:
            outcome.value = output
        return outcome

    async def _grade(self, trial: Trial, assignment: Assignment, output: Any, outcome: Outcome) -> None:
        work = self._work
        extras = {name: _extra(name, assignment, outcome, trial) for name in self._extras}
        trial.purpose = "judge"
        trial.casting = None  # a judge's call is no role's, whatever rule it fits
        scorer = partial(work.eval_fn, _copied(assignment.datapoint.expected), output, **extras)
        try:
            result, _ = await calling.call(scorer, trial, self._scorer_threads, work.timeout_s)
            if result is None:
                self._meter.warn(NO_RESULT)
            outcome.score = score_of(result, work.metric, work.needed)
            outcome.status = "scored"
            if work.metric is None and len(outcome.score.metrics) > 1:
                self._meter.warn(_FIRST_METRIC.format(next(iter(outcome.score.metrics))))
        except BaseException as error:
            self._raised(outcome, error)

    def _raised(self, outcome: Outcome, error: BaseException) -> Outcome:
        if isinstance(error, KeyboardInterrupt | GeneratorExit):  # meant for the program; they only landed here
            raise error
        unwanted = self._meter.stopped or (self._owner and self._owner.cancelling())
        if unwanted and (isinstance(error, asyncio.CancelledError) or calling.cancelling()):
            outcome.status = "stopped"
            outcome.error = "The search was cancelled."
            return outcome
        described = traceback.TracebackException.from_exception(error)
        described.stack[:] = [frame for frame in described.stack if frame.filename not in _OWN_FILES]
        redact = self._meter.secrets.redact
        outcome.error = redact("".join(described.format_exception_only()).strip())[:_ERROR_CHARS]
        outcome.traceback = redact("".join(described.format()))[-_TRACEBACK_CHARS:]
        return outcome


def _extra(name: str, assignment: Assignment, outcome: Outcome, trial: Trial) -> Any:
    if name == "input":
        return _copied(assignment.datapoint.input)
    if name == "tags":
        return dict(assignment.datapoint.tags)
    named = {role: candidate for role, candidate in assignment.models.items() if isinstance(candidate, str)}
    return traced([*outcome.calls, *trial.calls], named)


def _copied(value: Any) -> Any:
    """With its plain containers copied, so that an agent which appends to its messages misleads no other."""
    if (kind := type(value)) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return kind(map(_copied, value)) if kind in _SEQUENCES else value


def _run_instance(cls: Any, *arguments: Any) -> Any:
    *handed, given = arguments
    return cls(*handed).run(given)


def _add_calls(outcome: Outcome, trial: Trial) -> None:
    outcome.spent_usd = math.fsum(call.spent_usd for call in trial.calls)
    outcome.calls = [*outcome.calls, *trial.calls]
    outcome.metered = any(call.purpose == "agent" for call in outcome.calls)
    outcome.cost_usd = cost_of_run(outcome.calls)
