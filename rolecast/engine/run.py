"""One run of a search: reads what the store holds, wires the actors, and shuts them down in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import anyio

from rolecast.actors.cache import Cache
from rolecast.actors.evaluator import Work
from rolecast.actors.executor import Executor, Material
from rolecast.actors.feed import Feed
from rolecast.actors.messages import Cancel, Channels, Halt
from rolecast.actors.metrics import Metrics
from rolecast.actors.scheduler import Scheduler, Widths
from rolecast.actors.selector import SelectorActor
from rolecast.actors.slots import Slots
from rolecast.actors.threads import Threads
from rolecast.core.errors import ConfigError
from rolecast.core.events import Finished, Started
from rolecast.core.messages import Conclusion
from rolecast.core.outcomes import as_text
from rolecast.core.pricing import Prices
from rolecast.core.problem import Identity
from rolecast.core.secrets import Secrets
from rolecast.engine.ledger import SearchLedger
from rolecast.engine.plan import Plan
from rolecast.engine.results import Results, assemble, read_results
from rolecast.engine.runner import Runner
from rolecast.intercept import hooks
from rolecast.intercept.budget import Budget, guess_usd
from rolecast.intercept.limiter import Limiter
from rolecast.intercept.meter import Meter
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.store.database import Database
from rolecast.store.journal import History, Journal
from rolecast.store.records import Ending, SearchRow, Spec

_BASELINE_SHARE = 0.15  # of the budget, kept back from the selector
_STOPPED = "The search was stopped. Run it again to carry on."
_STALE = (
    "{name} has changed since some of the stored scores were made, and they are still reused. "
    "If it affects the agent or eval_fn, run again with fresh=True (--fresh)."
)
_UNSCORED = {
    "ungraded": "have no score because eval_fn did not give one. Running the search again grades them.",
    "provider": "have no score because the provider failed. Running the search again repeats them.",
}


@dataclass(frozen=True)
class Shared:
    """What the searches of one Engine have in common."""

    database: Database
    cache: Cache
    slots: Slots
    widths: Widths
    limiter: Limiter
    prices: Prices
    secrets: Secrets
    runner: Runner
    caching: bool
    max_retries: int


def specify(plan: Plan) -> tuple[Identity, Spec]:
    """Name everything in a search as the store will. It reads the whole dataset, so it belongs in a thread."""
    identity = Identity(plan.problem)
    space = identity.space
    baseline = None if plan.baseline is None else identity.find(plan.baseline)
    if baseline is not None and not space.allows(baseline):
        raise ConfigError("The baseline is ruled out by exclude. Allow it, so that it can be evaluated.")
    if not space.any_allowed():
        raise ConfigError("exclude rules out every combination. It should return True only for those to leave out.")
    spec = Spec(
        identity.version,
        {role: list(labels) for role, labels in zip(space.roles, space.labels, strict=True)},
        identity.candidate_keys,
        identity.datapoint_keys,
        plan.objective,
        plan.method,
        plan.budget_usd,
        plan.failure_score,
        baseline,
    )
    return identity, spec


class Run:
    """`stop` and `cancel` may be called at any time, before `execute` too. `discard` comes last."""

    def __init__(self, shared: Shared, plan: Plan, identity: Identity, spec: Spec, row: SearchRow, threads: Threads):
        self._shared, self._plan, self._identity, self._spec, self._row = shared, plan, identity, spec, row
        self._threads = threads
        self._channels = Channels()
        self._journal = Journal(shared.database.location, row, spec)
        self._ledger = SearchLedger(shared.cache, row, self._channels, shared.secrets, shared.caching)
        budget = Budget(plan.budget_usd)
        self._meter = Meter(self._ledger, budget, shared.limiter, shared.prices, shared.secrets, shared.max_retries)
        self._ledger.stop_calls = self._meter.stop
        self._changed_tables: list[str] = []
        self.feed = Feed(row.name, spec.space.models)
        self._metrics = Metrics(self._channels, shared.database, row, spec, self._meter, self.feed)

    def stop(self) -> None:
        """Start nothing more, and let what is in flight finish."""
        self._channels.halt("stopped", _STOPPED)

    def cancel(self) -> None:
        """Send no more calls, and cut short what is in flight."""
        self.stop()
        self._meter.stop()
        self._channels.executor.send(Cancel())

    async def execute(self, on_start: Callable[[], None]) -> Results:
        """Run the search to its end. `on_start` is called once nothing is left to check, before any spending."""
        metrics, budget = self._metrics, self._meter.budget
        try:
            with self._shared.database.location.running(self._row.name):
                results = await self._execute(on_start)
        except BaseException as error:
            detail = self._shared.secrets.redact(f"{type(error).__name__}: {error}")
            metrics.emit(Finished(self._row.name, "error", detail, None, metrics.evaluations, budget.spent_usd))
            raise
        return self._finish(results)

    async def stand_down(self) -> Results:
        """In place of `execute`, when stopped while another run has the search: what that one has stored so far."""
        database = self._shared.database
        ending = Ending("stopped", _STOPPED, ceiling=await database.last_evaluation())
        return self._finish(await self._threads.run(read_results, database.location, self._row, self._spec, ending))

    def discard(self) -> None:
        """Let go of everything, whether or not the search ran."""
        self._meter.stop()
        self._channels.discard()
        self.feed.close()

    def _finish(self, results: Results) -> Results:
        for warning in results.warnings:
            self._metrics.warn(warning)
        figures = results.best, results.evaluations, results.spent_usd
        self._metrics.emit(Finished(self._row.name, results.stop_reason, results.stop_detail, *figures))
        return results

    async def _execute(self, on_start: Callable[[], None]) -> Results:
        shared, plan, channels, meter, metrics = self._shared, self._plan, self._channels, self._meter, self._metrics
        threads, space = self._threads, self._identity.space
        first_row = await shared.database.last_evaluation()
        history, driver, texts = await threads.run(self._recall)
        metrics.resume(history)
        resumed_usd, reused = meter.budget.spent_usd, len(history.rewards)
        work = Work(
            plan.problem.agent, plan.problem.eval_fn, plan.timeout_s, (plan.problem.models, plan.problem.dataset)
        )
        async with shared.runner._open(work, meter, threads) as evaluation:
            await shared.database.begin_run(self._row, self._spec, texts)
            del texts
            material = Material(
                self._identity.candidates, plan.problem.dataset, history.ungraded, self._journal.ungraded
            )
            executor = Executor(channels, evaluation, material, meter, threads)
            selector = SelectorActor(driver, channels, threads, self._spec.baseline, plan.retry_failures)
            sizes = space.size, len(plan.problem.dataset)
            metrics.emit(
                Started(self._row.name, plan.method, str(plan.objective), *sizes, reused, resumed_usd, plan.budget_usd)
            )
            for name in self._changed_tables:
                metrics.warn(_STALE.format(name=name))
            on_start()
            with hooks.watching(meter):
                async with anyio.create_task_group() as actors:
                    actors.start_soon(selector.run)
                    actors.start_soon(Scheduler(channels, shared.slots, shared.widths, meter, space).run)
                    actors.start_soon(executor.run)
                    actors.start_soon(metrics.run, lambda: executor.in_flight)
        await shared.cache.flushed()
        if error := metrics.error or self._ledger.error or executor.error or selector.error:
            raise error
        halt = self._explained(selector.halt)
        unscored = [f"{n:,} evaluation(s) {_UNSCORED[why]}" for why, n in metrics.skipped.items() if why in _UNSCORED]
        ending = Ending(
            halt.reason,
            shared.secrets.redact(halt.detail),
            await threads.run(driver.conclusion),
            (*metrics.warnings, *unscored),
            resumed_usd,
            reused,
            metrics.skipped.total(),
            await shared.database.last_evaluation(),
        )
        if selector.opening.broken and selector.opening.proven:  # the zeros must not spoil the scores that are there
            await shared.database.void_failures(self._row, first_row)
            await shared.database.end_run(self._row, ending := replace(ending, conclusion=Conclusion()))
            sound = await threads.run(read_results, shared.database.location, self._row, self._spec, ending)
            return replace(sound, errors=metrics.errors.failures())
        await shared.database.end_run(self._row, ending)
        bill = await threads.run(self._journal.bill)
        parts = shared.database.location, self._row, self._spec, ending, driver.board, metrics.errors, bill
        return await threads.run(assemble, *parts)

    def _recall(self) -> tuple[History, Driver, list[tuple[str, str]]]:
        """The slow part of starting: read the store, and start the selector on what it holds."""
        plan, space, budget = self._plan, self._identity.space, self._meter.budget
        history, bill = self._journal.history(hints=True), self._journal.bill()
        arms = {reward.arm for reward in (*history.rewards, *history.hints)}
        excluded = {arm for arm in arms if not space.allows(arm)}
        tables, earlier = self._identity.tables, self._journal.earlier_tables() if history.rewards else {}
        self._changed_tables = [name for name, now in tables.items() if earlier.get(name, now) != now]
        kept = earlier if history.rewards else tables
        self._spec = replace(self._spec, excluded=sorted(excluded), tables=kept)
        # If nothing has ever worked, the fault lay outside the agent's code, and may since have been put right.
        retry = plan.retry_failures or all(reward.failed for reward in history.rewards)
        history.rewards = [r for r in history.rewards if r.arm not in excluded and not (retry and r.failed)]
        history.errors = [e for e in history.errors if e[1] == "failed" and not retry and e[0][0] not in excluded]
        unknown = {model: (n, guess_usd(self._shared.prices.rates(model))) for model, n in bill.unknown.items()}
        budget.resume(bill.spent_usd, bill.dearest_usd, unknown)
        left_usd = None if plan.budget_usd is None else max(0.0, plan.budget_usd - bill.spent_usd)
        if plan.budget_usd is not None and plan.baseline is not None:
            left_usd = max(0.0, plan.budget_usd * (1 - _BASELINE_SHARE) - bill.spent_usd)
        slots = self._shared.slots.total
        context = Context(
            space,
            len(plan.problem.dataset),
            plan.objective,
            slots + slots // 4,  # some to spare, so that no slot waits for a commit and the selector's reply
            left_usd,
            plan.seed,
            [hint for hint in history.hints if hint.arm not in excluded],
            self._shared.prices.rates,
            plan.problem.dataset,
        )
        driver = Driver(plan.selector, context, history.rewards)
        redact = self._shared.secrets.redact
        texts = [(redact(as_text(given)[0]), redact(as_text(expected)[0])) for given, expected in plan.problem.dataset]
        return history, driver, texts

    def _explained(self, halt: Halt) -> Halt:
        if halt.reason != "failing" or halt.detail or not (failures := self._metrics.errors.failures()):
            return halt
        first = max(failures, key=lambda failure: failure.count)
        return Halt("failing", f"Every one of the first evaluations failed. From the {first.source}: {first.error}")
