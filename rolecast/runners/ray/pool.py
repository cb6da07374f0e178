"""One search's workers: asks Ray for them, gives them jobs, and runs again what a dead one had.

It has a thread and an event loop of its own. So no call to Ray holds up the host's loop, and a busy host does not
hold up the workers' LLM calls.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from dataclasses import replace
from typing import Any

import anyio
from ray import cloudpickle
from ray.exceptions import RayError

from rolecast.calls.meter import Meter
from rolecast.core.errors import ConfigError, RolecastError
from rolecast.core.outcomes import Outcome
from rolecast.runners.evaluator import Assignment, Work
from rolecast.runners.ray import cluster, wire
from rolecast.runners.ray.link import LoopRelay, WorkerLink, actor_class
from rolecast.runners.ray.placement import STRIKES, RayJob, Waiting
from rolecast.runners.ray.sources import own_folders, own_sources

_TICK_S = 0.05
_CENSUS_S = 1.0
_EXPECTED_S = 10.0  # how long jobs are kept back for a worker that is starting
_PATIENCE_S = 30.0  # with no worker, before the user is told
_GRACE_S = 3.0  # for the calls of a worker that is leaving: they are paid for, so they should reach the store
_STARVED = (
    "The search had to wait for a Ray worker. Each needs a free CPU, and `ray status` shows what holds them. "
    "The wait counts in no latency or timeout."
)
_ARGUMENTS = "A candidate or a datapoint"


class WorkerPool:
    """`run` blocks its thread until `close`. `evaluate` and `opened` belong to the host's loop.

    `opened` is done once a worker has loaded the work, or there is an `error`, or it is no use waiting for either.
    """

    def __init__(self, work: Work, meter: Meter, workers: int | None, host: asyncio.AbstractEventLoop) -> None:
        self._meter, self._workers = meter, workers
        for what, value in (("The agent", work.agent), ("eval_fn", work.eval_fn), (_ARGUMENTS, work.arguments)):
            self._pickle(what, value)
        pickled = self._pickle("The agent", replace(work, arguments=()))
        settings = meter.max_retries, meter.traces, meter.assumed_output_tokens
        self._load = wire.Load(pickled, *settings, os.getcwd(), own_folders(), own_sources())
        self._host, self._loop = host, asyncio.new_event_loop()
        self._to_host = LoopRelay[tuple[asyncio.Future[Any], Any]](host, _resolve).send
        self._to_pool = LoopRelay[tuple[RayJob, bool]](self._loop, self._take).send
        self._ids, self._waiting = itertools.count(), Waiting()
        self._links: dict[WorkerLink, asyncio.Task[None]] = {}
        self._most, self._stillborn = workers or 1, 0
        self._closing = self._proven = False
        self.opened: asyncio.Future[None] = host.create_future()
        self.error: Exception | None = None

    async def evaluate(self, assignment: Assignment) -> Outcome:
        """An `Evaluation`. Cancelled, it waits a moment for what the worker has so far."""
        job = RayJob(next(self._ids), (assignment,), self._host.create_future())
        self._to_pool((job, False))
        try:
            return await asyncio.shield(job.result)
        except asyncio.CancelledError:
            self._to_pool((job, True))
            with anyio.move_on_after(_GRACE_S, shield=True):
                return await job.result
            raise

    def close(self) -> None:
        """Have `run` end every worker, and return."""
        self._closing = True

    def run(self, address: str | None) -> None:
        """Connect, and serve."""
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner, cluster.connected(address):
            runner.run(self._serve())

    async def _serve(self) -> None:
        self._actor = actor_class()
        counted_at, served_at = -_CENSUS_S, time.monotonic()
        while self._links or not self._closing:
            now = time.monotonic()
            try:
                if self._workers is None and now - counted_at > _CENSUS_S:
                    counted_at, self._most = now, cluster.fair_share()
                with cluster.held():
                    self._staff()
                self._dispatch()
            except Exception as error:
                self._fail(error)
                for task in self._links.values():
                    self._loop.call_soon(task.cancel)  # once it has started, so that it cleans up
            if any(link.loaded for link in self._links):
                served_at = now
            elif now - served_at > _PATIENCE_S:
                self._meter.warn(_STARVED)
            if not self.opened.done() and (self._proven or self._stopped or now - served_at > _PATIENCE_S):
                self._to_host((self.opened, None))
            await asyncio.sleep(_TICK_S)

    @property
    def _stopped(self) -> bool:
        return self._closing or self.error is not None or self._meter.stopped

    def _staff(self) -> None:
        """Let go of the workers that are not wanted, and ask for those that are."""
        now = time.monotonic()
        staying = sorted((link for link in self._links if not link.leaving_since), key=_worth)
        for link in staying if self._closing else staying[: -self._most]:
            link.leave()
        for link in self._links:
            if not link.leaving_since or (link.jobs and not self._closing):
                continue
            if now - link.leaving_since > _PATIENCE_S and link.killed:  # Ray has not said that it is dead
                self._links[link].cancel()
            elif not (link.jobs or link.paying) or now - link.leaving_since > _GRACE_S:
                link.kill()
        for _ in range(self._lacking(staying)):
            link = WorkerLink(self._actor.remote(), self._meter)
            link.send(self._load)
            self._links[link] = asyncio.create_task(self._follow(link))

    def _lacking(self, staying: list[WorkerLink]) -> int:
        """There should be a worker for each job, up to the most allowed. Until one has loaded the work, one will do."""
        jobs = len(self._waiting) + sum(len(link.jobs) for link in staying)
        wanted = max(1, min(self._most, jobs)) if self._proven else 1
        return 0 if self._stopped else max(0, wanted - len(staying))

    def _take(self, orders: list[tuple[RayJob, bool]]) -> None:
        for job, cancel in orders:
            if not cancel:
                self._waiting.add(job)
            elif self._waiting.remove(job):
                self._finish(job, Outcome("stopped"))
            else:
                job.cancelled = True
                for link in self._links:
                    if job.id in link.jobs:
                        link.send(wire.CancelJob(job.id))
        self._dispatch()

    def _dispatch(self) -> None:
        if not self._stopped:
            # Workers that are yet to be asked for count too, or the first would take all of a search's first jobs.
            since = time.monotonic() - _EXPECTED_S
            staying = [link for link in self._links if not link.leaving_since]
            expected = sum(not link.loaded and link.asked_at > since for link in staying)
            for job, link in self._waiting.place(staying, expected + self._lacking(staying)):
                try:
                    link.send(wire.StartJob(job.id, self._pickle(_ARGUMENTS, job.arguments)))
                except ConfigError as error:
                    self._fail(error, link.jobs.pop(job.id))
        if self._stopped:
            for job in self._waiting.drain():
                self._finish(job, self.error or Outcome("stopped"))

    async def _follow(self, link: WorkerLink) -> None:
        try:
            self._bury(link, await link.run(self._receive))
        except asyncio.CancelledError:
            for job in link.jobs.values():
                self._finish(job, self.error or Outcome("stopped"))
        except Exception as error:
            self._fail(error, *link.jobs.values())
        del self._links[link]
        self._dispatch()

    def _receive(self, link: WorkerLink, messages: list[wire.Up]) -> None:
        freed = False
        for message in messages:
            match message:
                case wire.Ask():
                    link.forward(message)
                case wire.JobDone(job, outcome):
                    freed = True
                    result = self._masked(outcome) if isinstance(outcome, Outcome) else outcome
                    self._finish(link.jobs.pop(job), result)
                case wire.Ready(node):
                    link.node, self._proven = node, True
                case wire.Room(size):
                    freed = True
                    if size and not link.leaving_since:
                        link.room = size
                    else:
                        link.leave()
                case wire.Unfit(job, cause):
                    what = "The agent or eval_fn" if job is None else _ARGUMENTS
                    fix = "Install what it imports on every node, and give each the files and variables that it reads."
                    error = self._refusal(f"{what} cannot be loaded on a Ray worker. {fix}\n{cause}")
                    self._fail(error, *([] if job is None else [link.jobs.pop(job)]))
        if freed:
            self._dispatch()

    def _bury(self, link: WorkerLink, death: RayError) -> None:
        cause = self._meter.secrets.redact(str(death))
        if not (self._proven or link.killed):
            self._stillborn += 1
            if self._stillborn == STRIKES:
                fix = "Every node needs this version of rolecast, and must be able to import the agent."
                self._fail(ConfigError(f"Ray's workers die as they start. {fix}\n{cause}"))
        for job in [*link.jobs.values()]:
            job.spent_usd, job.paid_usd = job.spent_usd + job.paid_usd, 0.0
            if job.cancelled:
                self._finish(link.jobs.pop(job.id), Outcome("stopped"))
        for job in self._waiting.orphaned(link, cluster.living_nodes):
            error = f"WorkerDied: {len(job.strikes)} Ray workers died, each while running this evaluation alone"
            self._finish(job, Outcome("failed", cost_usd=None, error=error, traceback=cause))

    def _finish(self, job: RayJob, result: Outcome | Exception) -> None:
        if isinstance(result, Outcome):
            result.spent_usd += job.spent_usd
        self._to_host((job.result, result))

    def _fail(self, error: Exception, *jobs: RayJob) -> None:
        """Start nothing more. What other workers are running is paid for, so it may finish."""
        if not isinstance(error, RolecastError):
            error = RolecastError(self._meter.secrets.redact(f"Ray failed. {type(error).__name__}: {error}"))
        self.error = self.error or error
        for job in jobs:
            self._finish(job, self.error)
        for job in self._waiting.drain():
            self._finish(job, self.error)

    def _masked(self, outcome: Outcome) -> Outcome:
        """A worker knows only its own secrets, and an agent can carry the driver's to it."""
        redact = self._meter.secrets.redact
        if outcome.output and (safe := redact(outcome.output)) != outcome.output:
            outcome.output, outcome.form = safe, "repr"
        outcome.error = outcome.error and redact(outcome.error)
        outcome.traceback = outcome.traceback and redact(outcome.traceback)
        return outcome

    def _pickle(self, what: str, value: object) -> bytes:
        try:
            return cloudpickle.dumps(value)  # type: ignore[no-any-return,no-untyped-call]
        except Exception as error:
            raise self._refusal(
                f"{what} cannot be sent to Ray's workers, because it cannot be pickled ({error}). If it holds a "
                "client, a lock or an open file, make that inside the function, or in a module that you import."
            ) from None

    def _refusal(self, message: str) -> ConfigError:
        return ConfigError(self._meter.secrets.redact(message))


def _worth(link: WorkerLink) -> tuple[bool, int]:
    return link.loaded, len(link.jobs)


def _resolve(results: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, result in results:
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
