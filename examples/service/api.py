"""The HTTP interface: one Engine in each worker, and routes that any worker can answer for any search."""

from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from jobs import Jobs, Order

import rolecast

router = APIRouter(prefix="/searches")
Tenant = Annotated[str | None, Header(alias="x-tenant")]  # take this from your authentication instead


def create_app(problems, folder, store=None):
    """An app that searches `problems`, a dict by name. Without a `store` URL it keeps a SQLite file in `folder`."""

    @asynccontextmanager
    async def lifespan(app):
        folder.mkdir(parents=True, exist_ok=True)
        async with rolecast.Engine(store or folder / "runs.db") as engine, Jobs(engine, problems) as jobs:
            yield {"engine": engine, "jobs": jobs}

    app = FastAPI(title="rolecast service", lifespan=lifespan)
    app.include_router(router)
    app.add_exception_handler(rolecast.ConfigError, lambda _, error: JSONResponse({"detail": str(error)}, 422))
    app.add_exception_handler(rolecast.StoreError, lambda _, error: JSONResponse({"detail": str(error)}, 409))
    return app


async def find_job(request: Request, job_id: str, tenant: Tenant = None):
    if job := await request.state.jobs.get(job_id, tenant):
        return job
    raise HTTPException(404, f"There is no search {job_id!r}.")


Job = Annotated[dict, Depends(find_job)]


@router.post("", status_code=202)
async def start(request: Request, order: Order, tenant: Tenant = None):
    return await find_job(request, await request.state.jobs.start(order, tenant), tenant)


@router.delete("")
async def forget(request: Request, tenant: Tenant = None):
    return {"forgotten": await request.state.engine.forget(tenant=tenant)}


@router.get("/{job_id}")
async def status(job: Job):
    return job


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def events(request: Request, job: Job, tenant: Tenant = None):
    async for event in request.state.jobs.events(job["id"], tenant):
        yield ServerSentEvent(event=event.kind, data=event.to_dict())
    yield ServerSentEvent(event="job", data=await find_job(request, job["id"], tenant))


@router.delete("/{job_id}")
async def cancel(request: Request, job: Job, tenant: Tenant = None):
    await request.state.engine.stop(job["id"], tenant=tenant)
    return await find_job(request, job["id"], tenant)
