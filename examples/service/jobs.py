"""Runs searches in the background, and takes over those that another worker left. All state is in the store."""

import asyncio
from contextlib import AsyncExitStack, suppress

import structlog
from pydantic import BaseModel, ConfigDict, Field

import rolecast

DRAIN_S = 20
ADOPT_S = 1  # within the two seconds that `engine.follow` waits for a new owner
STATES = {"interrupted": "running", "stopped": "cancelled"}  # as a client sees them
log = structlog.get_logger("service")


class Order(BaseModel):
    """A client's request. The budget is required, since a search spends real money."""

    model_config = ConfigDict(extra="forbid")

    problem: str
    budget_usd: float = Field(gt=0, le=100)
    method: str = "auto"
    goal: str = "best"


class Jobs:
    """Use with `async with`, inside the Engine's block. A search's label holds its order."""

    def __init__(self, engine, problems):
        self._engine = engine
        self._problems = problems
        self._tasks = {}
        self._starting = asyncio.Lock()

    async def __aenter__(self):
        self._closing = asyncio.get_running_loop().create_future()
        self._adopting = asyncio.create_task(self._adopt())
        return self

    async def __aexit__(self, *exc):
        """Let evaluations in flight finish, because a call that is cut off is paid for again by the next owner."""
        self._closing.set_result(None)
        self._adopting.cancel()
        await asyncio.wait([self._adopting, *self._tasks.values()], timeout=DRAIN_S)

    async def start(self, order, tenant):
        """Start or resume the search, unless this worker has it already, and return its id."""
        if order.problem not in self._problems:
            raise rolecast.ConfigError(f"Unknown problem {order.problem!r}. Choose from: {', '.join(self._problems)}.")
        options = order.model_dump(exclude={"problem"}) | {"tenant": tenant, "label": order.model_dump_json()}
        async with self._starting, AsyncExitStack() as block:
            search = await block.enter_async_context(self._engine.search(self._problems[order.problem], **options))
            if search.id not in self._tasks:  # in a task of its own, so that it outlives the request
                self._tasks[search.id] = asyncio.create_task(self._run(search, block.pop_all()))
            return search.id

    async def get(self, job_id, tenant):
        if not (found := await self._find(job_id, tenant)):
            return None
        state = STATES.get(found.state, found.state)
        job = {"id": job_id, "search_id": job_id, "order": Order.model_validate_json(found.label), "state": state}
        result = None
        if state in ("finished", "cancelled"):  # to_dict reads the store, which must not hold up the loop
            result = await asyncio.to_thread((await self._engine.load(job_id, tenant=tenant)).to_dict)
        return job | {"result": result, "error": found.stop_detail if state == "failed" else None}

    async def events(self, job_id, tenant):
        """The search's events for as long as it runs, under whichever owners."""
        while (found := await self._find(job_id, tenant)) and found.state in ("running", "interrupted"):
            if found.state == "interrupted":
                await asyncio.sleep(0.2)
                continue
            async for event in self._engine.follow(job_id, tenant=tenant):
                yield event

    async def _find(self, job_id, tenant):
        searches = await self._engine.searches(tenant=tenant)  # with no tenant, those of all
        return next((s for s in searches if (s.search_id, s.tenant) == (job_id, tenant) and s.label), None)

    async def _run(self, search, block):
        try:
            async with block:  # leaving it early hands the search over
                ended = asyncio.gather(search.results(), return_exceptions=True)
                await asyncio.wait([ended, self._closing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._tasks[search.id]

    async def _adopt(self):
        while True:
            try:
                for found in await self._engine.searches():
                    if found.state == "interrupted" and found.label and found.search_id not in self._tasks:
                        await self._resume(found)
            except rolecast.StoreError as error:
                log.warning("cannot take over", error=str(error))
            await asyncio.sleep(ADOPT_S)

    async def _resume(self, found):
        with suppress(rolecast.ConfigError):  # a new release may no longer offer the problem
            if await self.start(Order.model_validate_json(found.label), found.tenant) == found.search_id:
                return
        await self._engine.stop(found.search_id)  # or may have changed it, which makes it another search
