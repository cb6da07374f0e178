"""The driver's end of one worker: its two streams, and what its calls hold at the meter."""

from __future__ import annotations

import asyncio
import pickle
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import RayError

from rolecast.calls.meter import Meter, MeteredCall
from rolecast.calls.ports import Receipt
from rolecast.core.errors import RolecastError
from rolecast.runners.ray import cluster, wire
from rolecast.runners.ray.placement import Berth
from rolecast.runners.ray.worker import RayWorker

T = TypeVar("T")


class LoopRelay(Generic[T]):
    """Hands items from any thread to `receive` on `loop`, in order, and wakes the loop once for a whole batch."""

    def __init__(self, loop: asyncio.AbstractEventLoop, receive: Callable[[list[T]], None]) -> None:
        self._loop, self._receive = loop, receive
        self._items: deque[T] = deque()
        self._due = False

    def send(self, item: T) -> None:
        """Never blocks."""
        self._items.append(item)
        if not self._due:
            self._due = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._flush, context=Context())

    def _flush(self) -> None:
        self._due = False
        if items := [self._items.popleft() for _ in range(len(self._items))]:
            self._receive(items)


def actor_class() -> Any:
    """A dead worker is replaced, not restarted: its streams cannot be resumed, and it keeps nothing of value."""
    options = {"num_cpus": 1, "max_concurrency": 2, "scheduling_strategy": "SPREAD", "enable_task_events": False}
    return ray.remote(**options)(RayWorker)  # type: ignore[call-overload]


class WorkerLink(Berth):
    """Made and used on the pool's loop, except for `send`. `leaving_since` is set once it takes no more jobs."""

    def __init__(self, actor: Any, meter: Meter) -> None:
        super().__init__()
        self._actor, self._meter = actor, meter
        self._outbox: list[wire.Down] = []
        self._sendable = asyncio.Event()
        self._calls: dict[int, MeteredCall] = {}
        self.send = LoopRelay[wire.Down](asyncio.get_running_loop(), self._queue).send
        self.asked_at = time.monotonic()
        self.leaving_since: float | None = None
        self.killed = False

    @property
    def loaded(self) -> bool:
        """Whether the worker has ever been ready."""
        return bool(self.node)

    @property
    def paying(self) -> bool:
        """Whether a call is with the provider."""
        return any(call.in_flight for call in self._calls.values())

    async def run(self, receive: Callable[[WorkerLink, list[wire.Up]], None]) -> RayError:
        """Carry messages until the worker is gone, and return why. Its calls then hold nothing."""
        delivering = asyncio.create_task(self._deliver())
        try:
            while True:
                with cluster.held():
                    collected = self._actor.collect.remote()
                receive(self, pickle.loads(await collected))
        except RayError as error:
            return error
        finally:
            delivering.cancel()
            while self._calls:
                self._calls.popitem()[1].write_off("agent")
            self._end_actor()  # it may only be out of reach

    def leave(self) -> None:
        """Take no more jobs."""
        self.room, self.leaving_since = 0, self.leaving_since or time.monotonic()

    def kill(self) -> None:
        """End the worker, whatever it is doing."""
        if not self.killed:
            self.killed = True
            self._end_actor()

    def forward(self, ask: wire.Ask) -> None:
        """Call the meter, and send back the answer when there is one."""
        answer = None
        if ask.call is None:
            answer = getattr(self._meter, ask.method)(*ask.arguments)
        elif ask.method == "open":
            self._calls[ask.call] = self._meter.open(target := ask.arguments[0])
            for secret in target.credentials:
                self._meter.secrets.add(secret)
        elif (call := self._calls.get(ask.call)) is not None:
            if ask.method == "bill":
                self._withhold_secrets(*ask.arguments)
            answer = getattr(call, ask.method)(*ask.arguments)
            if call.closed and (ask.method != "bill" or (answer and answer[1])):  # or its commit is yet to be awaited
                del self._calls[ask.call]
        paid = ask.arguments[0] if ask.method == "charge" else answer[0] if ask.method == "bill" and answer else None
        if paid is not None and ask.job in self.jobs:
            self.jobs[ask.job].paid_usd += paid.spent_usd
        if ask.ticket is None:
            return
        if isinstance(answer, Future):
            answer.add_done_callback(partial(self._answer, ask.ticket))
        else:
            self.send(wire.Answer(ask.ticket, answer))

    def _withhold_secrets(self, receipt: Receipt) -> None:
        """The worker has looked for the secrets that it knows, but not for those in this machine's environment."""
        if receipt.keep and self._meter.secrets.found_in(receipt.keep[1]):
            receipt.keep = None

    def _answer(self, ticket: int, answer: Future[Any]) -> None:
        self.send(wire.Answer(ticket, answer.result()))

    def _queue(self, messages: list[wire.Down]) -> None:
        self._outbox += messages
        self._sendable.set()

    async def _deliver(self) -> None:
        """One batch at a time, since Ray keeps no order among the calls of a threaded actor."""
        try:
            while await self._sendable.wait():
                self._sendable.clear()
                batch, self._outbox = self._outbox, []
                with cluster.held():
                    delivered = self._actor.deliver.remote(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
                await delivered
        except (RayError, RolecastError):
            self._end_actor()  # so that `run` ends too, once it has read what is left

    def _end_actor(self) -> None:
        with suppress(RolecastError), cluster.held():
            ray.kill(self._actor)
