"""The metrics actor: commits an outcome to the journal, then releases its reward, then emits its event."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter

import anyio

from rolecast.actors.messages import Channels, Ended, Notice, Standing
from rolecast.core.errors import ConfigError, RolecastError, StoreError
from rolecast.core.events import Event, Progress, Unscored, Warned
from rolecast.core.messages import Answer, Reward, Skipped
from rolecast.core.outcomes import FailureLog
from rolecast.intercept.meter import Meter
from rolecast.report.feed import Feed
from rolecast.report.log import EventLog
from rolecast.store.database import Database
from rolecast.store.journal import History
from rolecast.store.records import SearchRow, Spec

_HOLDS = itemgetter(3)
_BUSY, _GATHER_S = 10, 0.005
_OUTAGE = 100  # evaluations in a row that the provider failed, or the agent
_BROKE_DOWN = (
    f"The agent worked, and then failed {_OUTAGE} times in a row. These count as failures until you run again with "
    "retry_failures=True (--retry-failures). The last: {error}"
)


class Metrics:
    """After `run`, `error` is set if the search must not give results: the store failed, or its scores would lie."""

    def __init__(
        self, channels: Channels, database: Database, search: SearchRow, spec: Spec, meter: Meter, feed: Feed
    ) -> None:
        self._channels, self._database, self._search, self._spec = channels, database, search, spec
        self._meter, self._feed = meter, feed
        self._log = EventLog(search.name)
        self._combination = lru_cache(4_096)(spec.combination)
        self._started, self._resumed_usd = time.monotonic(), 0.0
        self.evaluations = self._reused = self._failures = self._unavailable = 0
        self._negative = False
        self._worked: set[int] = set()
        self._streak: list[int] = []  # the datapoints on which arms that used to work have failed, since any worked
        self.errors = FailureLog()
        self.skipped = Counter[str]()
        self.warnings: dict[str, None] = {}
        self.error: RolecastError | None = None

    def resume(self, history: History) -> None:
        """Count what the store already holds. Raises if that makes the scores unsound."""
        self.evaluations = self._reused = len(history.rewards)
        self._resumed_usd = self._meter.budget.spent_usd
        self._failures = sum(reward.failed for reward in history.rewards)
        self._negative = any(reward.score < 0 for reward in history.rewards)
        for (arm, point), status, error, traceback in history.errors:
            self.errors.add(self._spec.space.models(arm), point, status, error, traceback)
        self._check_failure_score()

    def emit(self, event: Event) -> None:
        """Send an event to the subscribers and the log."""
        self._feed.publish([event])
        self._log.write(event)

    def warn(self, message: str) -> None:
        """Emit a warning, unless it has been given."""
        if message not in self.warnings:
            self.warnings[message] = None
            self.emit(Warned(self._search.name, message))

    async def run(self, in_flight: Callable[[], int]) -> None:
        """Return once the inbox is closed and all of it is committed."""
        async for batch in self._channels.metrics:
            if ended := [message for message in batch if isinstance(message, tuple)]:
                await self._commit(ended)
            for message in batch if len(ended) < len(batch) else ():
                if isinstance(message, Standing):
                    self.emit(self._progress(message, in_flight()))
                elif isinstance(message, Notice):
                    self.warn(message.message)
            busy = (len(ended) >= _BUSY or in_flight() >= 5 * _BUSY) and not any(map(_HOLDS, ended))
            del batch, ended  # outputs may be large, and the next batch may be long in coming
            if busy:  # a commit costs as much as ten evaluations, so let more gather
                await anyio.sleep(_GATHER_S)
        self._channels.selector.close()

    async def _commit(self, ended: list[Ended]) -> None:
        combination, keys = self._combination, self._spec.datapoints
        try:
            with anyio.CancelScope(shield=True):
                entries = [(combination(arm), keys[point], outcome) for arm, point, outcome, _ in ended]
                await self._database.add_evaluations(self._search, entries)
        except StoreError as error:
            self._fail(error)
            self._channels.selector.send([Skipped(arm, point, "stopped") for arm, point, _, _ in ended])
        else:
            self._release(ended)
        for arm, _, outcome, holds in ended:
            if holds:
                self._channels.scheduler.send((arm, outcome))

    def _release(self, ended: list[Ended]) -> None:
        answers: list[Answer] = []
        items: list[Event | Reward] = []
        models, failure_score = self._spec.space.models, self._spec.failure_score or 0.0
        for arm, point, o, _ in ended:
            self._unavailable = self._unavailable + 1 if o.status == "provider" else 0
            if o.status == "scored" or o.status == "failed":
                failed = o.score is None
                score = failure_score if o.score is None else o.score.value
                answers.append(
                    reward := Reward(arm, point, score, o.cost_usd, o.latency_s, o.spent_usd, failed, o.metered)
                )
                items.append(reward)
                self.evaluations += 1
                self._failures += failed
                self._negative |= score < 0
                if not failed:
                    self._worked.add(arm)
                    self._streak.clear()
                elif arm in self._worked:
                    self._streak.append(point)
            else:
                answers.append(Skipped(arm, point, o.status, o.spent_usd))
                items.append(Unscored(self._search.name, models(arm), point, o.status, o.error))
                self.skipped[o.status] += 1
            if o.error:
                self.errors.add(models(arm), point, o.status, o.error, o.traceback)
        self._channels.selector.send(answers)
        self._feed.publish(items)
        for item in items if self._log.verbose else ():
            self._log.write(self._feed.event(item))
        if self._unavailable >= _OUTAGE:
            self._channels.halt("provider", f"The provider failed {_OUTAGE} evaluations in a row: {ended[-1][2].error}")
        if len(self._streak) >= _OUTAGE and len(set(self._streak)) >= _OUTAGE // 10:
            self._channels.halt("failing", _BROKE_DOWN.format(error=ended[-1][2].error))
        try:
            self._check_failure_score()
        except ConfigError as error:
            self.error = self.error or error
            self._channels.halt("stopped")

    def _check_failure_score(self) -> None:
        if self._negative and self._failures and self._spec.failure_score is None:
            raise ConfigError(
                "eval_fn gives scores below 0, so a crash, which scores 0, would beat a real answer. "
                "Pass failure_score= with your worst score and run again: the evaluations so far are in the store."
            )

    def _fail(self, error: StoreError) -> None:
        self.error = self.error or error
        self._meter.stop()
        self._channels.halt("stopped")

    def _progress(self, standing: Standing, in_flight: int) -> Progress:
        budget, elapsed_s = self._meter.budget, time.monotonic() - self._started
        shares_left = []
        if done := self.evaluations - self._reused:
            shares_left.append(standing.open_cells / done)
        if budget.cap_usd is not None and (paid_usd := budget.spent_usd - self._resumed_usd) > 0:
            shares_left.append(max(0.0, budget.cap_usd - budget.spent_usd) / paid_usd)
        return Progress(
            self._search.name,
            evaluations=self.evaluations,
            failures=self._failures,
            in_flight=in_flight,
            spent_usd=budget.spent_usd,
            budget_usd=budget.cap_usd,
            elapsed_s=elapsed_s,
            remaining_s=elapsed_s * min(shares_left) if shares_left else None,
            leaders=standing.leaders,
            throttled=dict(self._meter.limiter.waiting()),
        )
