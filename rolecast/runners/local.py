"""Where evaluations run. Whatever the runner, the selector, store, budget and limits stay with the Engine."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol, runtime_checkable

from rolecast.calls.meter import Meter
from rolecast.runners.evaluator import Evaluation, Evaluator, Work
from rolecast.runners.threads import Threads


@runtime_checkable
class Runner(Protocol):
    """Opened once per search. It raises `ConfigError` then, before any call, if it cannot run this work."""

    def _open(self, work: Work, meter: Meter, threads: Threads) -> AbstractAsyncContextManager[Evaluation]: ...


class LocalRunner:
    """In this process: async code on the Engine's loop, and sync code in the search's threads."""

    @asynccontextmanager
    async def _open(self, work: Work, meter: Meter, threads: Threads) -> AsyncIterator[Evaluation]:
        yield Evaluator(work, meter, threads).evaluate
