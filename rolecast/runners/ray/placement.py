"""Which worker runs which evaluation, and which evaluation is to blame when a worker dies. It does no I/O."""

from __future__ import annotations

import asyncio
import heapq
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rolecast.core.outcomes import Outcome

STRIKES = 3

_MOST_STRIKES = 10  # whatever became of their nodes: by now it is the job that takes them down
_THINNING = 4


@dataclass(slots=True, eq=False)
class RayJob:
    """One evaluation, over all attempts at it. `spent_usd` is what lost attempts paid, and `paid_usd` the current one.

    `company` is the most evaluations that its worker may run at once, itself included; that falls each time its worker
    dies. `strikes` has the node of each worker that died while running this evaluation alone.
    """

    id: int
    arguments: tuple[Any, ...]
    result: asyncio.Future[Outcome]
    cancelled: bool = False
    deaths: int = 0
    strikes: tuple[str, ...] = ()
    company: float = math.inf
    spent_usd: float = 0.0
    paid_usd: float = 0.0


@dataclass(eq=False)
class Berth:
    """A worker, as placement sees it. It has no `room` until it is ready, nor once it is leaving."""

    room: int = 0
    jobs: dict[int, RayJob] = field(default_factory=dict)
    node: str = ""


B = TypeVar("B", bound=Berth)


class Waiting:
    """The jobs that have no worker. Suspects, which must have little company, go first."""

    def __init__(self) -> None:
        self._ordinary: deque[RayJob] = deque()
        self._suspects: list[RayJob] = []

    def __len__(self) -> int:
        return len(self._ordinary) + len(self._suspects)

    def add(self, job: RayJob) -> None:
        """A new job."""
        self._ordinary.append(job)

    def remove(self, job: RayJob) -> bool:
        """Take a job out, and return whether it was here."""
        queue = self._ordinary if job.company == math.inf else self._suspects
        if found := job in queue:
            queue.remove(job)
        return found

    def drain(self) -> list[RayJob]:
        """Take every job out."""
        jobs = [*self._suspects, *self._ordinary]
        self._suspects.clear()
        self._ordinary.clear()
        return jobs

    def orphaned(self, dead: Berth, living_nodes: Callable[[], Collection[str]]) -> list[RayJob]:
        """Take back the jobs of a worker that died, and return the one, if any, that keeps killing its workers.

        One death is most likely the machine's doing. After each further one, a job runs in smaller company, so an
        innocent one is soon parted from the culprit, and only a job that was alone is ever blamed. A death
        is not held against it if the whole node has since turned out to be gone.
        """
        jobs = [*dead.jobs.values()]
        for job in reversed(jobs):
            job.deaths += 1
            if len(jobs) == 1:
                job.strikes += (dead.node,)
                if _guilty(job, living_nodes):
                    return [job]
            if job.deaths > 1 or len(jobs) == 1:
                job.company = max(1, len(jobs) // _THINNING)
            if job.company == math.inf:
                self._ordinary.appendleft(job)
            else:
                self._suspects.append(job)
        return []

    def place(self, berths: Collection[B], expected: int = 0) -> Iterator[tuple[RayJob, B]]:
        """Move jobs to the emptiest workers, leaving their share for those `expected` to be ready soon."""
        ready = [berth for berth in berths if berth.room]
        if not ready or not self:
            return
        for job in [*self._suspects]:
            if fitting := [berth for berth in ready if len(berth.jobs) < min(_limit(berth), job.company)]:
                self._suspects.remove(job)
                yield _put(job, min(fitting, key=_load))
        if self._suspects:  # some workers must be left to run dry for them
            ready = sorted(ready, key=_load)[(len(ready) + 1) // 2 :]
        total = len(self._ordinary) + sum(map(_load, ready))
        share = math.ceil(total / (len(ready) + expected)) if ready else 0
        heap = [(_load(berth), i, min(share, _limit(berth))) for i, berth in enumerate(ready) if _load(berth) < share]
        heapq.heapify(heap)
        while heap and self._ordinary:
            load, i, limit = heapq.heappop(heap)
            if load < limit:
                yield _put(self._ordinary.popleft(), ready[i])
                heapq.heappush(heap, (load + 1, i, limit))


def _guilty(job: RayJob, living_nodes: Callable[[], Collection[str]]) -> bool:
    if len(job.strikes) < STRIKES:
        return False
    living = living_nodes()
    return len(job.strikes) >= _MOST_STRIKES or sum(node in living for node in job.strikes) >= STRIKES


def _load(berth: Berth) -> int:
    return len(berth.jobs)


def _limit(berth: Berth) -> float:
    return min(berth.room, min((job.company for job in berth.jobs.values()), default=math.inf))


def _put(job: RayJob, berth: B) -> tuple[RayJob, B]:
    berth.jobs[job.id] = job
    return job, berth
