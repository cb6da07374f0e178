"""The public face of the Ray runner, and all of it that runs on the host's loop."""

from __future__ import annotations

import asyncio
import importlib.util
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from rolecast.core.errors import ConfigError, whole

if TYPE_CHECKING:
    from rolecast.calls.meter import Meter
    from rolecast.runners.evaluator import Evaluation, Work
    from rolecast.runners.ray.pool import WorkerPool
    from rolecast.runners.threads import Threads


class RayRunner:
    """Runs evaluations on Ray. The selector, store, cache, budget and rate limits stay with the Engine.

    With no `address`, it uses the Ray that this process has initialised, or else the cluster at `RAY_ADDRESS`, or
    else starts one on this machine for as long as a search runs. It only ever shuts down what it started.

    A worker reserves one CPU. `workers` is the most that one search asks for; by default the searches of this
    process share the cluster's CPUs.
    """

    def __init__(self, address: str | None = None, *, workers: int | None = None) -> None:
        if not (address is None or (isinstance(address, str) and address.strip())):
            raise ConfigError(f"RayRunner's address must be text, such as 'head:6379', or None, not {address!r}.")
        self._address, self._workers = address, None if workers is None else whole("RayRunner's workers", workers)
        spec = importlib.util.find_spec("ray")
        if spec is None or spec.origin is None:  # any folder named ray is found, but has no origin
            raise ConfigError("Running on Ray needs Ray. In a clone of rolecast, run: pip install '.[ray]'")

    def __repr__(self) -> str:
        return f"RayRunner({self._address!r}, workers={self._workers})"

    @asynccontextmanager
    async def _open(self, work: Work, meter: Meter, threads: Threads) -> AsyncIterator[Evaluation]:
        pool = await threads.run(self._pool, work, meter, asyncio.get_running_loop())
        running = threads.run(pool.run, self._address)
        try:
            await asyncio.wait([running, pool.opened], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            if pool.error:
                raise pool.error
            yield pool.evaluate
        finally:
            pool.close()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([running])
        running.result()

    def _pool(self, work: Work, meter: Meter, host: asyncio.AbstractEventLoop) -> WorkerPool:
        from rolecast.runners.ray.pool import WorkerPool

        return WorkerPool(work, meter, self._workers, host)
