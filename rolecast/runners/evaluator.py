"""One evaluation: the agent, then `eval_fn`, under a trial. It knows nothing of slots or the store."""

from __future__ import annotations

import asyncio
import copy
import inspect
import math
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from rolecast.calls.ports import Metering
from rolecast.calls.roles import stack
from rolecast.calls.roles.casting import Casting
from rolecast.calls.tools.guard import Guard
from rolecast.calls.trial import Trial, current
from rolecast.core.calls import Call, Purpose, cost_of_run
from rolecast.core.datapoints import Datapoint
from rolecast.core.grades import NO_RESULT, CompareActions, extras_of, score_of
from rolecast.core.outcomes import Cell, Outcome, Score, Status
from rolecast.core.roles import Role
from rolecast.core.tools import ACTIONS, Tools
from rolecast.core.traces import traced
from rolecast.runners import calling
from rolecast.runners.references import REFERENCE
from rolecast.runners.threads import Threads
from rolecast.store import outputs

_ERROR_CHARS = 1_000
_TRACEBACK_CHARS = 20_000
_SEQUENCES = frozenset({list, tuple, set})
_SCALARS = frozenset({bool, int, float, type(None)})
_SHORT_CHARS = 2_000
_FIRST_METRIC = "eval_fn gives several metrics, and the search ranks by the first, {!r}. To choose, pass metric=."
_OWN_FILES = (__file__, calling.__file__, inspect.getfile(Threads))


@dataclass(frozen=True, slots=True)
class Work:
    """The user's code, and how long each of its two parts may work.

    `arguments` holds all that they may be given, so that a runner can check beforehand that it can carry that.
    `searched` are the roles with more than one candidate. A score must have `metric` and the `needed` metrics.
    `compare_actions` grades a run's actions where `eval_fn` does not. If `eval_fn` `never_waits`, it grades short
    values on the event loop.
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
    compare_actions: CompareActions | None = None
    never_waits: bool = False


@dataclass(slots=True)  # never changed; frozen, it would cost four times as much to make
class Assignment:
    """One evaluation, as a runner gets it.

    With an `earlier` outcome, only its output is graded; without `grade`, the output is left `ungraded`.
    An `offline` one sends nothing: its calls are answered from `replies`, by digest, or the cache, or else refused.
    With `borrowed`, the calls of another run, they are answered with its replies in turn.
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
    borrowed: Sequence[Call] | None = None


Evaluation = Callable[[Assignment], Awaitable[Outcome]]
"""Raises only if it is cancelled, a tool has no policy, or the runner itself fails."""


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
        self._known_roles: dict[tuple[str, str, str], tuple[str, str | None]] = {}
        self._site = lru_cache(maxsize=256)(stack.site)
        self._extras = extras_of(work.eval_fn)

    def through(self, meter: Metering, settled: Callable[[], Awaitable[None]]) -> Evaluator:
        """A copy for a distant meter, whose answers come late. `settled` returns once those to bills are in."""
        other = copy.copy(self)
        other._meter = meter
        other._settled = settled
        return other

    async def evaluate(self, assignment: Assignment) -> Outcome:
        """Evaluate, and again if a stream broke under the agent. Every attempt counts in the spend.

        Raises `MissingPolicy` if the agent has a tool for which the user must first choose a policy.
        """
        spent_usd = 0.0
        attempts = 0
        while True:
            trials = [self._agents_trial(assignment)]
            try:
                outcome = await self._attempt(trials, assignment)
            finally:
                for trial in trials:
                    trial.close()
            if self._settled:
                await self._settled()
            if (guard := trials[0].guard) and guard.missing:
                raise guard.missing
            if calls := [call for trial in trials for call in trial.calls]:
                _add_calls(outcome, calls)
            outcome.replies = trials[0].replies
            outcome.missed = [call for trial in trials for call in trial.missed]
            outcome.spent_usd = spent_usd = spent_usd + outcome.spent_usd
            if skip := trials[0].skip or trials[-1].skip:
                reason, error = skip
                status: Status = reason if reason in ("budget", "provider") else "stopped"
            elif not (trials[0].rerun or trials[-1].rerun) or outcome.status == "stopped":
                return outcome
            elif (attempts := attempts + 1) <= self._meter.max_retries:
                continue
            else:
                status = "provider"
                error = f"A stream broke in each of {attempts} attempts."
            return replace(outcome, status=status, score=None, traceback=None, error=self._meter.secrets.redact(error))

    def _agents_trial(self, assignment: Assignment) -> Trial:
        work = self._work
        casting = Casting(
            work.roles,
            assignment.models,
            searched=work.searched,
            rewrites=not work.takes_models,
            known=self._known_roles,
            site=self._site,
        )
        return self._trial(assignment, "agent", casting, Guard(work.tools, "run" if work.takes_models else None))

    def _trial(
        self, assignment: Assignment, purpose: Purpose, casting: Casting | None = None, guard: Guard | None = None
    ) -> Trial:
        """A new trial, which becomes the current one."""
        trial = Trial(
            self._meter,
            purpose,
            repeat=assignment.cell.repeat,
            row=assignment.row,
            casting=casting,
            offline=assignment.offline,
            earlier=assignment.replies,
            borrowed=assignment.borrowed,
            lends=assignment.cell.repeat == REFERENCE and not self._meter.traces,
            cell=assignment.cell,
            guard=guard,
        )
        current.set(trial)
        return trial

    async def _attempt(self, trials: list[Trial], assignment: Assignment) -> Outcome:
        """Run the agent under the first of `trials`, and add a second for grading.

        A thread or task that the agent leaves behind keeps the first, and so can never pass for the judge.
        """
        trial = trials[0]
        guard = trial.guard
        assert guard is not None
        redact = self._meter.secrets.redact
        if earlier := assignment.earlier:
            outcome = replace(earlier)
            output = outputs.restored(earlier)
        else:
            handed = (assignment.models,) if self._work.takes_models else ()
            agent = partial(self._agent, *handed, _copied(assignment.datapoint.input))
            try:
                output, latency_s = await calling.run_agent(agent, trial, self._agent_threads, self._work.timeout_s)
                if self._meter.stopped and calling.cancelling():  # the agent swallowed it: its output means nothing
                    raise asyncio.CancelledError
            except BaseException as error:
                return self._raised(
                    Outcome("failed", latency_s=trial.latency_s(), actions=guard.conclude(redact)), error
                )
            outcome = Outcome("ungraded", latency_s=latency_s, actions=guard.conclude(redact))
            outputs.keep(output, outcome, redact)
            if outputs.was_cut(outcome):
                self._meter.warn(outputs.TOO_LARGE)
        if trial.skip or trial.rerun or guard.missing:
            outcome.form = "repr"  # made without a reply that it asked for, so never to be graded
        elif assignment.grade:
            extras = _extras(self._extras, assignment, outcome, trial)
            scorer = partial(self._work.eval_fn, _copied(assignment.datapoint.expected), output, **extras)
            trials.append(self._trial(assignment, "judge"))
            await self._grade(scorer, trials[1], assignment, outcome)
        elif outcome.form in ("repr", "object") and assignment.cell.repeat < 0:
            outcome.value = output
        return outcome

    async def _grade(self, scorer: partial[Any], trial: Trial, assignment: Assignment, outcome: Outcome) -> None:
        work = self._work
        try:
            compared = None
            if work.compare_actions is not None:
                compare = partial(work.compare_actions, assignment.datapoint._actions, outcome.actions)
                compared, _ = await calling.call(compare, trial, None, work.timeout_s)
            if compared is not None and compared.score is not None:
                score = Score(compared.score)
            else:
                score = await self._score(scorer, trial)
            outcome.score = score if compared is None else compared.applied_to(score, work.metric)
            outcome.status = "scored"
        except BaseException as error:
            self._raised(outcome, error)

    async def _score(self, scorer: partial[Any], trial: Trial) -> Score:
        work = self._work
        if work.never_waits and all(map(_is_short, scorer.args)):
            result = scorer()
        else:
            result, _ = await calling.call(scorer, trial, self._scorer_threads, work.timeout_s)
        if result is None:
            self._meter.warn(NO_RESULT)
        added = ACTIONS if work.compare_actions else ""  # the scorer need not give this metric itself
        needed = [name for name in work.needed if name != added]
        score = score_of(result, None if work.metric == added else work.metric, needed)
        if work.metric is None and len(score.metrics.keys() - {ACTIONS}) > 1:
            self._meter.warn(_FIRST_METRIC.format(next(iter(score.metrics))))
        return score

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


def _extras(names: Iterable[str], assignment: Assignment, outcome: Outcome, trial: Trial) -> dict[str, Any]:
    return {name: _extra(name, assignment, outcome, trial) for name in names}


def _extra(name: str, assignment: Assignment, outcome: Outcome, trial: Trial) -> Any:
    if name == "input":
        return _copied(assignment.datapoint.input)
    if name == "tags":
        return dict(assignment.datapoint.tags)
    if name in ("actions", "expected_actions"):
        return list(copy.deepcopy(outcome.actions if name == "actions" else assignment.datapoint._actions))
    named = {role: candidate for role, candidate in assignment.models.items() if isinstance(candidate, str)}
    return traced([*outcome.calls, *trial.calls], named)


def _copied(value: Any) -> Any:
    """With its plain containers copied, so that an agent which appends to its messages misleads no other."""
    if (kind := type(value)) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return kind(map(_copied, value)) if kind in _SEQUENCES else value


def _is_short(value: Any) -> bool:
    """Whether it is a short string, a number or `None`. A subclass is none of these, as its methods may do anything."""
    return len(value) <= _SHORT_CHARS if type(value) is str else type(value) in _SCALARS


def _run_instance(cls: Any, *arguments: Any) -> Any:
    *handed, given = arguments
    return cls(*handed).run(given)


def _add_calls(outcome: Outcome, calls: list[Call]) -> None:
    outcome.spent_usd = math.fsum(call.spent_usd for call in calls)
    outcome.calls = [*outcome.calls, *calls]
    outcome.metered = any(call.purpose == "agent" for call in outcome.calls)
    outcome.cost_usd = cost_of_run(outcome.calls)
