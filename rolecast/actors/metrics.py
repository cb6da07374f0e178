"""The metrics actor: owns the tallies and the events. It commits an outcome before anyone else may act on it."""

from __future__ import annotations

import time
from collections import Counter
from functools import lru_cache

import anyio

from rolecast.actors.failures import FailureLog
from rolecast.actors.messages import Answers, Channels, Ended, Notice, Reading, Standing
from rolecast.core.errors import ConfigError, StoreError
from rolecast.core.events import Event, Progress, Unscored, Warned
from rolecast.core.messages import Answer, Reward, Skipped
from rolecast.report.feed import Feed
from rolecast.report.log import EventLog
from rolecast.store.reader import History
from rolecast.store.records import Spec
from rolecast.store.samples import Samples, reward_of
from rolecast.store.writer import SearchWriter


class Metrics:
    """`reading` is the last that the executor sent. After `run` it is final. `held` says that a run was held."""

    def __init__(self, channels: Channels, writer: SearchWriter, spec: Spec, feed: Feed) -> None:
        self._channels = channels
        self._writer = writer
        self._search = writer.search
        self._spec = spec
        self._combination = lru_cache(maxsize=1024)(spec.combination)
        self._feed = feed
        self._log = EventLog(writer.search.name)
        self._started = time.monotonic()
        self.reading = self._resumed = Reading(0.0, 0.0)
        self.evaluations = self._reused = self._failures = 0
        self._negative = self._crashed = self.held = False
        self._samples = Samples({})
        self.errors = FailureLog()
        self.skipped = Counter[str]()
        self.warnings: dict[str, None] = {}

    def resume(self, history: History, reading: Reading) -> None:
        """Count what the store already holds. Raises if that makes the scores unsound."""
        self.evaluations = self._reused = len(history.rewards)
        self.reading = self._resumed = reading
        self._failures = sum(reward.failed for reward in history.rewards)
        self._negative = any(run.score < 0 for run in history.runs.values())
        self._crashed = any(run.failed for run in history.runs.values())
        self._samples = Samples(history.partial)
        self.held = history.held
        for (arm, point, _), status, error, traceback in history.errors:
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

    async def run(self) -> None:
        """Return once the inbox is closed and all of it is committed."""
        async for batch in self._channels.metrics:
            await self._commit([message for message in batch if isinstance(message, Ended)])
            for message in batch:
                match message:
                    case Reading():
                        self.reading = message
                    case Standing():
                        self.emit(self._progress(message))
                    case Notice(warning):
                        self.warn(warning)
            batch.clear()  # outputs may be large, and the next batch may be long in coming
        self._channels.selector.close()

    async def _commit(self, batch: list[Ended]) -> None:
        if not batch:
            return
        spec = self._spec
        entries = [
            (self._combination(e.cell.arm), spec.datapoints[e.cell.point], e.cell.repeat, e.outcome) for e in batch
        ]
        try:
            with anyio.CancelScope(shield=True):
                await self._writer.add_evaluations(entries)
        except StoreError as error:
            self._channels.crash(error)
            answers: list[Answer] = [Skipped(e.cell.arm, e.cell.point, "stopped") for e in batch if e.last]
            self._channels.selector.send(Answers(answers))
        else:
            errors = {(e.cell.arm, e.cell.point): e.outcome.error for e in batch if e.outcome.error and e.last}
            answers = [answer for ended in batch if (answer := self._count(ended))]
            try:
                self._check_failure_score()
            except ConfigError as error:
                self._channels.crash(error)
            self._channels.selector.send(Answers(answers, errors))
        # A slot is held until now, which bounds what a crash can lose, and what waits in memory.
        for ended, answer in zip((e for e in batch if e.last), answers, strict=True):
            ended.outcome.spent_usd = answer.spent_usd  # of all the job's runs
            self._channels.scheduler.send(ended)

    def _count(self, ended: Ended) -> Answer | None:
        cell = ended.cell
        outcome = ended.outcome
        models = self._spec.space.models(cell.arm)
        run = None
        if outcome.status in ("scored", "failed") and cell.repeat >= 0:
            run = reward_of(cell, outcome, models, self._spec.failure_score)
            self._crashed |= run.failed
            self._negative |= run.score < 0
        self.held |= bool(outcome.actions) and outcome.held
        if outcome.error:
            self.errors.add(models, cell.point, outcome.status, outcome.error, outcome.traceback)
        self._samples.add(cell, run, outcome.spent_usd)
        if not ended.last:
            return None
        item: Event | Reward
        if isinstance(answer := self._samples.answer(cell, outcome), Reward):
            item = answer
            self.evaluations += 1
            self._failures += answer.failed
        else:
            item = Unscored(self._search.name, models, cell.point, answer.reason, outcome.error)
            self.skipped[answer.reason] += 1
        self._feed.publish([item])
        if self._log.verbose:
            self._log.write(self._feed.event(item))
        return answer

    def _check_failure_score(self) -> None:
        if self._negative and self._crashed and self._spec.failure_score is None:
            raise ConfigError(
                "eval_fn gives scores below 0, so a crash, which scores 0, would beat a real answer. "
                "Pass failure_score= with your worst score and run again: the evaluations so far are in the store."
            )

    def _progress(self, standing: Standing) -> Progress:
        reading = self.reading
        cap_usd = self._spec.budget_usd
        elapsed_s = time.monotonic() - self._started
        shares_left = []
        if done := self.evaluations - self._reused:
            shares_left.append(standing.open_cells / done)
        if cap_usd is not None and (paid_usd := reading.spent_usd - self._resumed.spent_usd) > 0:
            shares_left.append(max(0.0, cap_usd - reading.spent_usd) / paid_usd)
        return Progress(
            self._search.name,
            evaluations=self.evaluations,
            failures=self._failures,
            in_flight=reading.in_flight,
            spent_usd=reading.spent_usd,
            budget_usd=cap_usd,
            elapsed_s=elapsed_s,
            remaining_s=elapsed_s * min(shares_left) if shares_left else None,
            leaders=standing.leaders,
            throttled=dict(reading.throttled),
        )
