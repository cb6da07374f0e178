"""A worker's way to the driver's meter. Nothing here needs the worker's event loop, which an agent may be blocking."""

from __future__ import annotations

import asyncio
import itertools
import pickle
from concurrent.futures import Future
from contextlib import suppress
from functools import partialmethod
from queue import Empty, SimpleQueue
from typing import Any, cast

from rolecast.calls.keys import Addresses
from rolecast.calls.ports import Metered, Receipt, Refusal, Target
from rolecast.calls.prompt_cache import Prompt
from rolecast.core.calls import Call
from rolecast.core.outcomes import Cell
from rolecast.runners.ray import wire

_POLL_S = 5.0


class Uplink:
    """Safe from any thread, and takes no lock: the garbage collector can end a call in the middle of another."""

    def __init__(self) -> None:
        self._outbox: SimpleQueue[wire.Up] = SimpleQueue()
        self._waiting: dict[int, Future[Any]] = {}
        self.numbers = itertools.count()
        self.send = self._outbox.put

    def ask(self, job: int | None, call: int | None, method: str, *arguments: object) -> Future[Any]:
        """Have the driver call a method, and answer with its result."""
        ticket = next(self.numbers)
        self._waiting[ticket] = future = Future[Any]()
        self.send(wire.Ask(ticket, job, call, method, arguments))
        return future

    def tell(self, job: int | None, call: int | None, method: str, *arguments: object) -> None:
        """As `ask`, with no answer."""
        self.send(wire.Ask(None, job, call, method, arguments))

    def answered(self, answer: wire.Answer) -> None:
        """Pass on what the driver said."""
        self._waiting.pop(answer.ticket).set_result(answer.value)

    def batch(self) -> bytes:
        """Everything sent since the last batch. Blocks for a while if there is nothing."""
        batch = []
        with suppress(Empty):
            batch.append(self._outbox.get(timeout=_POLL_S))
            while True:
                batch.append(self._outbox.get_nowait())
        return pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)


class RemoteMeter:
    """The `Metering` of one job. The driver cannot mask what only this node knows, so that is done here."""

    def __init__(self, uplink: Uplink, job: int | None, addresses: Addresses, load: wire.Load) -> None:
        self.uplink = uplink
        self.job = job
        self.addresses = addresses
        self.secrets = addresses.secrets
        self.max_retries = load.max_retries
        self.traces = load.traces
        self.assumed_output_tokens = load.assumed_output_tokens
        self.capped = load.assumed_output_tokens is not None
        self.stopped = False
        self.last_bill: Future[Any] | None = None

    def open(self, target: Target) -> Metered:
        return cast(Metered, _RemoteCall(self, target))

    def in_production(self, target: Target, prompt: Prompt, call: Call, notes: dict[str, str]) -> Future[Call]:
        return self.uplink.ask(self.job, None, "in_production", target, prompt, call, notes)

    def charge(self, call: Call) -> None:
        self.uplink.tell(self.job, None, "charge", call)

    def expire(self, keys: list[bytes]) -> None:
        self.uplink.tell(self.job, None, "expire", keys)

    def reject(self, cell: Cell, refusal: Refusal) -> None:
        self.uplink.tell(self.job, None, "reject", cell, refusal)

    def warn(self, message: str) -> None:
        self.uplink.tell(self.job, None, "warn", self.secrets.redact(message))

    def halt(self, cause: str) -> None:
        self.uplink.tell(self.job, None, "halt", self.secrets.redact(cause))

    async def settled(self) -> None:
        """Return once the bills so far are priced. Cancellation is put off, since the evaluation is already over."""
        if self.last_bill is None:
            return
        # Callbacks run in the order added, so the trial has counted the call by the time that this one runs.
        loop = asyncio.get_running_loop()
        counted = asyncio.Event()
        self.last_bill.add_done_callback(lambda _: loop.call_soon_threadsafe(counted.set))
        while not counted.is_set():
            with suppress(asyncio.CancelledError):
                await counted.wait()


class _RemoteCall:
    """A `Metered` whose every method runs at the driver, in the order called."""

    def __init__(self, meter: RemoteMeter, target: Target) -> None:
        self._meter = meter
        self._number = next(meter.uplink.numbers)
        meter.uplink.tell(meter.job, self._number, "open", target)  # it travels in one batch with `start`

    def _ask(self, method: str, *arguments: object) -> Future[Any]:
        return self._meter.uplink.ask(self._meter.job, self._number, method, *arguments)

    def _tell(self, method: str, *arguments: object) -> None:
        self._meter.uplink.tell(self._meter.job, self._number, method, *arguments)

    start = partialmethod(_ask, "start")
    woken = partialmethod(_ask, "woken")
    heard = partialmethod(_ask, "heard")
    close = partialmethod(_ask, "close")
    failed = partialmethod(_tell, "failed")
    exhausted = partialmethod(_tell, "exhausted")
    release = partialmethod(_tell, "release")
    quit = partialmethod(_tell, "quit")

    def bill(self, receipt: Receipt) -> Future[tuple[Call | None, bool]]:
        self._meter.last_bill = billed = self._ask("bill", receipt)
        return billed
