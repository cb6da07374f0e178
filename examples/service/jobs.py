"""Runs searches in the background, and remembers them across restarts.

The Engine's store keeps every evaluation. All that is kept here is what was asked for, and how it ended.
"""

import asyncio
import dataclasses
import hashlib
from typing import Any, Literal

import structlog
from pydantic import BaseModel, ConfigDict, Field

import rolecast

DRAIN_S = 20
log = structlog.get_logger("service")


class Order(BaseModel):
    """A client's request. The budget is required, since a search spends real money."""

    model_config = ConfigDict(extra="forbid")

    problem: str
    budget_usd: float = Field(gt=0, le=100)
    method: str = "auto"
    goal: str = "best"

    @property
    def id(self):
        """The same for the same order, so a client can repeat a request whose reply it missed."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]


class Job(BaseModel):
    """`search_id` is the Engine's name for the search, in its logs and for `rolecast report`."""

    id: str
    order: Order
    state: Literal["running", "finished", "cancelled", "failed"] = "running"
    search_id: str | None = None
    result: dict[str, Any] | None = None
    error: str | None = None


@dataclasses.dataclass
class Run:
    """A job in this process. `started` is set once the search has begun, or has failed to."""

    job: Job
    search: rolecast.Search
    task: asyncio.Task | None = None
    started: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)


class Jobs:
    """Use with `async with`, inside the Engine's block. Entering it resumes what the last process left running."""

    def __init__(self, engine, problems, folder):
        self._engine, self._problems, self._folder = engine, problems, folder
        self._jobs, self._runs = {}, {}
        self._closing = False

    async def __aenter__(self):
        self._folder.mkdir(exist_ok=True)
        for path in sorted(self._folder.glob("*.json")):
            job = Job.model_validate_json(path.read_bytes())
            self._jobs[job.id] = job
            if job.state == "running":
                try:
                    self._launch(job.order)
                except rolecast.ConfigError as error:  # this release no longer offers the problem or the method
                    job.state, job.error = "failed", str(error)
                    self._save(job)
        return self

    async def __aexit__(self, *exc):
        """Let evaluations in flight finish, because a call that is cut off is paid for again after the restart."""
        self._closing = True
        tasks = [run.task for run in self._runs.values()]
        for run in self._runs.values():
            run.search.stop()
        if tasks:
            _, late = await asyncio.wait(tasks, timeout=DRAIN_S)
            for task in late:
                task.cancel()
            await asyncio.wait(tasks)

    def get(self, job_id):
        return self._jobs.get(job_id)

    async def start(self, order):
        """Start or resume the search, unless it is running. A bad order raises `rolecast.ConfigError`."""
        run = self._runs.get(order.id) or self._launch(order)
        await run.started.wait()
        return run.job

    async def cancel(self, job):
        """Stop for good, and wait for the results so far."""
        if run := self._runs.get(job.id):
            run.job.state = "cancelled"
            self._save(run.job)  # first, so that a crash from here on does not resume it
            run.search.stop()
            await asyncio.wait([run.task])

    async def events(self, job):
        """The search's events, if it is running. When they end, `job` holds the outcome."""
        if run := self._runs.get(job.id):
            await run.started.wait()
            if run.job.search_id:
                async for event in run.search:
                    yield event
            await asyncio.wait([run.task])

    def _launch(self, order):
        if order.problem not in self._problems:
            raise rolecast.ConfigError(f"Unknown problem {order.problem!r}. Choose from: {', '.join(self._problems)}.")
        problem = self._problems[order.problem]
        search = self._engine.search(problem, order.method, goal=order.goal, budget_usd=order.budget_usd)
        job = self._jobs[order.id] = Job(id=order.id, order=order)
        self._save(job)
        run = self._runs[job.id] = Run(job, search)
        # A task of its own, so that the search outlives the request that started it.
        run.task = asyncio.create_task(self._run(run))
        return run

    async def _run(self, run):
        job = run.job
        structlog.contextvars.bind_contextvars(job_id=job.id)
        try:
            async with run.search as search:
                job.search_id = search.id
                run.started.set()
                results = await search.results()
            job.result = _summary(results)
            if job.state == "running" and not (self._closing and results.stop_reason == "stopped"):
                job.state = "finished"
        except Exception as error:
            if job.state == "running" and not self._closing:
                log.exception("search failed")
                job.state, job.error = "failed", str(error)
        finally:
            del self._runs[job.id]
            run.started.set()
            self._save(job)

    def _save(self, job):
        draft = self._folder / f"{job.id}.draft"
        draft.write_text(job.model_dump_json(), encoding="utf-8")
        draft.replace(draft.with_suffix(".json"))


def _summary(results):
    figures = ("stop_reason", "stop_detail", "spent_usd", "evaluations", "reused", "warnings")
    best = results.best and dataclasses.asdict(results.best)
    return {"best": best, **{name: getattr(results, name) for name in figures}}
