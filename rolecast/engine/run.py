"""One run of a search: wires the actors, shuts them down in order, and sums up."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import anyio

from rolecast.actors.cache import Cache
from rolecast.actors.executor import Executor, Material, Proving
from rolecast.actors.messages import Cancel, Channels, Reading
from rolecast.actors.metrics import Metrics
from rolecast.actors.scheduler import Scheduler, Widths
from rolecast.actors.selector import SelectorActor
from rolecast.actors.slots import Slots
from rolecast.calls import hooks
from rolecast.calls.limits.budget import Budget
from rolecast.calls.limits.limiter import Limiter
from rolecast.calls.meter import Meter
from rolecast.core.errors import StoreError
from rolecast.core.events import Event, Finished, Started, Warned
from rolecast.core.grades import extras_of
from rolecast.core.messages import Conclusion
from rolecast.core.secrets import Secrets
from rolecast.engine.grounds import with_references
from rolecast.engine.ledger import SearchLedger
from rolecast.engine.names import Identity
from rolecast.engine.owner import Ownership
from rolecast.engine.plan import Plan
from rolecast.engine.recall import Recalled, recall, start_selector
from rolecast.engine.results import Results, assemble, read_results
from rolecast.engine.stale import Staleness, check_stored, sample_stored
from rolecast.engine.stored import finished
from rolecast.engine.telemetry import hosts_tracer
from rolecast.providers.pricing import Prices
from rolecast.report.feed import Feed
from rolecast.runners.evaluator import Evaluation
from rolecast.runners.local import Runner
from rolecast.runners.threads import Threads
from rolecast.scorers.traits import unwrapped
from rolecast.selectors.driver import Driver
from rolecast.selectors.pilot import Pilot
from rolecast.store.leases import LeaseLost
from rolecast.store.reader import History, SearchReader
from rolecast.store.records import Ending, SearchRow, Spec
from rolecast.store.store import Store
from rolecast.store.waiting import result_of
from rolecast.store.writer import SearchWriter

if TYPE_CHECKING:
    from rolecast.engine.telemetry.search import SearchSpans

_STOPPED = "The search was stopped. Run it again to carry on."
_UNSCORED = {
    "ungraded": "have no score because eval_fn did not give one. Running the search again grades them; "
    "if a judge's stored reply was the cause, turn the cache off for that.",
    "missing": "have no score because the baseline gave no output to compare with on their input.",
    "provider": "have no score because the provider failed, or a call could not be sent. Running the search again "
    "repeats them.",
}


@dataclass(frozen=True)
class Shared:
    """What the searches of one Engine have in common."""

    store: Store
    cache: Cache
    slots: Slots
    widths: Widths
    limiter: Limiter
    prices: Prices
    secrets: Secrets
    runner: Runner
    caching: bool
    max_retries: int
    traces: bool
    assumed_output_tokens: int


class SearchRun:
    """Runs a search once, from reading what is stored to its results.

    `stop` and `cancel` may be called at any time, before `execute` too. `discard` must be called last.
    """

    def __init__(self, shared: Shared, plan: Plan, identity: Identity, spec: Spec, row: SearchRow, threads: Threads):
        self._shared, self._plan, self._identity, self._spec, self._row = shared, plan, identity, spec, row
        self._threads = threads
        self._begun = False
        self._spans: SearchSpans | None = None
        self._checking = anyio.CancelScope()
        self._channels = Channels()
        self._reader = SearchReader(shared.store.location, row, spec)
        self._writer = SearchWriter(shared.store, row, shared.secrets)
        self._ledger = SearchLedger(shared.cache, self._writer, self._channels, shared.secrets, shared.caching)
        budget = Budget(plan.budget_usd)
        self._meter = Meter(
            self._ledger,
            budget,
            shared.limiter,
            shared.prices,
            shared.secrets,
            shared.max_retries,
            traces=shared.traces,
            assumed_output_tokens=shared.assumed_output_tokens,
        )
        self._ledger.stop_calls = self._meter.stop
        self.feed = Feed(row.name, spec.space.models)
        self._metrics = Metrics(self._channels, self._writer, spec, self.feed)
        self._ownership = Ownership(self._writer, self.feed, self._drain, self.cancel)

    def stop(self) -> None:
        """Start nothing more, and let what is in flight finish. Another replica that owns the search carries on."""
        self._drain()
        self._ownership.leave()

    def stop_everywhere(self) -> None:
        """As `stop`, but it also stops another replica that owns the search, and then waits for that."""
        self._drain()
        self._ownership.ask_to_stop()

    def cancel(self) -> None:
        """Send no more calls, and cut short what is in flight."""
        self.stop()
        self._meter.stop()  # at once, as the executor may not have started
        self._channels.executor.send(Cancel())

    async def execute(self, on_start: Callable[[], None]) -> Results:
        """Run the search to its end. `on_start` is called once nothing is left to check, before any spending."""
        if tracer := hosts_tracer():
            from rolecast.engine.telemetry.search import SearchSpans

            self._spans = SearchSpans(tracer, self._row.name, self._plan, self._identity.space, self._shared.secrets)
            return await self._spans.around(partial(self._own_or_follow, on_start))
        return await self._own_or_follow(on_start)

    async def _own_or_follow(self, on_start: Callable[[], None]) -> Results:
        metrics = self._metrics
        try:
            if await self._ownership.acquire(on_start, self._pass_on, self._is_settled):
                results = await self._ownership.run(partial(self._execute_or_fail, on_start))
            else:
                results = await self._stored_results(_STOPPED)
        except LeaseLost as lost:
            results = await self._stored_results(str(lost))
        except BaseException as error:
            figures = metrics.evaluations, metrics.reading.spent_usd
            metrics.emit(Finished(self._row.name, "error", self._described(error), None, *figures))
            raise
        return self._finish(results)

    async def stand_down(self) -> Results:
        """In place of `execute`, when stopped while another run has the search: what that one has stored so far."""
        ending = Ending("stopped", _STOPPED, ceiling=await self._writer.last_evaluation())
        return self._finish(await self._read(self._spec, ending))

    def discard(self) -> None:
        """Let go of everything, whether or not the search ran."""
        self._meter.stop()
        self._channels.discard()
        self.feed.close()

    def _finish(self, results: Results) -> Results:
        for warning in results.warnings:
            self._metrics.warn(warning)
        self._metrics.emit(finished(results))
        return results

    def _drain(self) -> None:
        self._channels.halt("stopped", _STOPPED)
        self._checking.cancel()

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, Warned):
            self._metrics.warn(event.message)
        else:
            self.feed.publish([event])

    async def _is_settled(self) -> bool:
        """Whether another replica has just run this search to its end, and in the way that was asked here."""
        theirs, ending = await self._threads.run(self._reader.last_run)
        same = all(getattr(theirs, name) == getattr(self._spec, name) for name in ("method", "budget_usd", "repeats"))
        return same and ending.stop_reason not in ("stopped", "unfinished") and not self._plan.retry_failures

    async def _stored_results(self, unfinished: str) -> Results:
        """What another replica has made of the search. `unfinished` says why that is not the end of it."""
        spec, ending = await self._threads.run(self._reader.last_run)
        if ending.stop_reason == "unfinished":
            ending = Ending("stopped", unfinished, ceiling=await self._writer.last_evaluation())
        return await self._read(spec, ending)

    async def _read(self, spec: Spec, ending: Ending) -> Results:
        return await self._threads.run(read_results, self._shared.store.location, self._row, spec, ending)

    async def _execute_or_fail(self, on_start: Callable[[], None]) -> Results:
        """Leave the error in the store if it can be, so that other processes can tell it from a crash."""
        try:
            return await self._execute(on_start)
        except Exception as error:
            if lost := self._writer.lease and self._writer.lease.lost:
                raise lost from None
            if self._begun and not self._is_pilot:
                with suppress(StoreError):
                    await self._writer.end_run(Ending(stop_detail=self._described(error)))
            if isinstance(error, StoreError) and (spent_usd := self._meter.budget.spent_usd):
                raise StoreError(f"{error} {await self._spend_note(spent_usd)}") from error
            raise

    async def _spend_note(self, spent_usd: float) -> str:
        missing_usd = 0.0
        for call in self._ledger.unrecorded:
            try:
                await result_of(self._writer.add_payment(call))  # without its reply, it may yet fit
            except StoreError:
                missing_usd += call.spent_usd
        missing = f", of which ${missing_usd:.6g} is not in the store, and will be missing from a resume's figure"
        return f"The search has spent ${spent_usd:.6g}{missing if missing_usd else ''}."

    def _described(self, error: BaseException) -> str:
        return self._shared.secrets.redact(f"{type(error).__name__}: {error}")

    async def _execute(self, on_start: Callable[[], None]) -> Results:
        shared, plan, channels, meter, metrics = self._shared, self._plan, self._channels, self._meter, self._metrics
        threads, space, problem, writer = self._threads, self._identity.space, plan.problem, self._writer
        first_row = await writer.last_evaluation()
        async with shared.runner._open(plan.work(), meter, threads) as evaluation:
            recalled = await self._recall(evaluation)
            history = recalled.history
            driver = await threads.run(
                start_selector, plan, space, recalled, shared.slots.total, meter.budget, shared.prices
            )
            self._spec = replace(recalled.spec, stakes=driver.context.stakes)
            reading = Reading(meter.budget.spent_usd, meter.budget.left_usd)
            metrics.resume(history, reading)
            resumed_usd = reading.spent_usd
            reused = len(history.rewards)
            if recalled.never_worked:
                await writer.void_failures(0)
            await writer.begin_run(self._spec, problem.dataset, keep_record=self._is_pilot)
            self._begun = True
            material = self._material(history)
            last = self._spec.baseline if plan.ends_with_baseline else None
            meter.budget.last_arm = last
            selector = SelectorActor(driver, channels, threads, last, plan.retry_failures)
            about = self._row.name, plan.method, str(plan.objective), space.size, len(problem.dataset)
            metrics.emit(Started(*about, reused, resumed_usd, plan.budget_usd))
            for warning in recalled.warnings:
                metrics.warn(warning)
            on_start()
            if self._spans:
                evaluation = self._spans.watched(evaluation)
            executor = Executor(channels, evaluation, material, meter, threads)
            with hooks.watching(meter):
                async with anyio.create_task_group() as actors:
                    actors.start_soon(selector.run)
                    actors.start_soon(
                        Scheduler(channels, shared.slots.of(self._row.tenant), shared.widths, space, meter.budget).run
                    )
                    actors.start_soon(executor.run)
                    actors.start_soon(metrics.run)
        await shared.store.flushed()
        await self._keep_spec(driver, executor)
        if error := self._ledger.error or selector.error:
            raise error
        reason, detail = selector.stopping.reason()
        unscored = [f"{n:,} evaluation(s) {_UNSCORED[why]}" for why, n in metrics.skipped.items() if why in _UNSCORED]
        ending = Ending(
            reason,
            shared.secrets.redact(detail),
            await threads.run(driver.conclusion),
            (*metrics.warnings, *unscored),
            resumed_usd,
            reused,
            metrics.skipped.total(),
            await writer.last_evaluation(),
            metrics.errors.failures(),
        )
        if broken := selector.stopping.broken:  # no fault of the combinations, so their zeros must not stay
            await writer.void_failures(first_row)
            ending = replace(ending, conclusion=Conclusion())
        if not self._is_pilot:
            await writer.end_run(ending)
        record = shared.store.location, self._row, self._spec, ending
        if broken and selector.stopping.opening.proven:
            return await threads.run(read_results, *record)
        return await threads.run(assemble, *record, driver.board, metrics.errors, metrics.held)

    async def _keep_spec(self, driver: Driver, executor: Executor) -> None:
        """Store what this run has added to the spec, before any claim is made on it.

        The stakes of a run that was killed backed no claim, and are placed again.
        """
        spec = self._spec
        if self._ledger.error or not (spec.stakes or executor.references_usd):
            return
        paid = {
            "references_usd": spec.references_usd + executor.references_usd,
            "controls_usd": spec.controls_usd + executor.controls_usd,
        }
        if self._is_pilot:  # it adds to the search's bill, and to nothing else of its record
            spec, _ = await self._threads.run(self._reader.last_run)
        elif spec.stakes:
            spec = await self._threads.run(self._with_proof, driver)
        await self._writer.save_spec(spec := replace(spec, **paid))  # type: ignore[arg-type]
        self._spec = replace(self._spec, **paid) if self._is_pilot else spec  # type: ignore[arg-type]

    def _with_proof(self, driver: Driver) -> Spec:
        spec, grounds, missing = self._spec, driver.context.grounds, []
        if spec.baseline is not None:
            baseline = driver.board[spec.baseline]
            grounds = with_references(grounds, self._reader, baseline.rewards)
            missing = sorted(baseline.missing)
        labels = grounds.labels if grounds.may_have_labels else {}
        grounds = replace(grounds, labels=labels, logged=grounds.logged if grounds.from_log else ())
        return replace(spec, stakes=driver.context.stakes, missing=missing, grounds=grounds)

    async def _recall(self, evaluation: Evaluation) -> Recalled:
        """What the store holds for this run, once the scores that the agent would no longer earn are retired."""
        plan = self._plan
        about = plan, self._identity.space, self._spec, self._reader, self._meter.budget, self._shared.prices
        recalled = await self._threads.run(recall, *about)
        history = recalled.history
        staleness = Staleness()
        if plan.problem.version is None and (history.runs or history.ungraded):
            sample = await self._threads.run(sample_stored, self._reader, self._material(history))
            with self._checking, hooks.watching(self._meter):
                staleness = await check_stored(evaluation, sample)
        if staleness.stale:
            await self._writer.retire()
            recalled = await self._threads.run(recall, *about)
        elif staleness.warning and (grounds := recalled.spec.grounds):
            spec = replace(recalled.spec, grounds=replace(grounds, unchecked=staleness.warning))
            recalled = replace(recalled, spec=spec)
        recalled.warnings.extend(filter(None, [staleness.warning]))
        return recalled

    def _material(self, history: History) -> Material:
        return Material(
            self._identity.space,
            self._identity.candidates,
            self._plan.problem.dataset,
            history.ungraded,
            self._reader.ungraded,
            self._reader.working_calls,
            self._plan.repeats,
            history.partial,
            None if self._spec.labelled else self._spec.baseline,
            self._proving(),
        )

    def _proving(self) -> Proving | None:
        spec, problem = self._spec, self._plan.problem
        if spec.grounds is None:
            return None
        return Proving(
            spec.datapoints,
            self._shared.slots.total,
            spec.grounds.judged,
            "calls" in extras_of(problem.eval_fn),
            getattr(unwrapped(problem.eval_fn), "_control", None),
            spec.baseline if problem._recorded else None,
            problem._replayed,
        )

    @property
    def _is_pilot(self) -> bool:
        """A pilot adds to a search's evaluations and its bill, but is no conclusion of it."""
        return isinstance(self._plan.selector, Pilot)
