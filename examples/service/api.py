"""The HTTP interface: one Engine for the life of the process, and routes to start, follow and cancel searches."""

import dataclasses
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from jobs import Job, Jobs, Order

import rolecast

router = APIRouter(prefix="/searches")


def create_app(problems, folder):
    """An app that searches `problems`, a dict by name, and keeps its state in `folder`."""

    @asynccontextmanager
    async def lifespan(app):
        folder.mkdir(parents=True, exist_ok=True)
        async with rolecast.Engine(folder / "runs.db") as engine, Jobs(engine, problems, folder / "jobs") as jobs:
            yield {"jobs": jobs}

    app = FastAPI(title="rolecast service", lifespan=lifespan)
    app.include_router(router)
    return app


async def find_job(request: Request, job_id: str):
    if job := request.state.jobs.get(job_id):
        return job
    raise HTTPException(404, f"There is no search {job_id!r}.")


Found = Annotated[Job, Depends(find_job)]


@router.post("", status_code=202)
async def start(request: Request, order: Order) -> Job:
    try:
        return await request.state.jobs.start(order)
    except rolecast.ConfigError as error:
        raise HTTPException(422, str(error)) from None


@router.get("/{job_id}")
async def status(job: Found) -> Job:
    return job


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def events(request: Request, job: Found):
    async for event in request.state.jobs.events(job):
        yield ServerSentEvent(event=event.kind, data=dataclasses.asdict(event))
    yield ServerSentEvent(event="job", data=job)


@router.delete("/{job_id}")
async def cancel(request: Request, job: Found) -> Job:
    await request.state.jobs.cancel(job)
    return job
