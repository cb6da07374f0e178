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

from rolecast.calls.ports import Metered, Receipt, Target
from rolecast.calls.trouble import Refusal
from rolecast.core.calls import Call
from rolecast.core.outcomes import Cell
from rolecast.core.secrets import Secrets
from rolecast.runners.ray import wire

_POLL_S = 5.0


class Uplink:
    """Safe from any thread, and takes no lock: the garbage collector can end a call in the middle of another."""

    def __init__(self) -> None:
        self._outbox: SimpleQueue[wire.Up] = SimpleQueue()
        self._waiting: dict[int, Future[Any]] = {}
        self.numbers = itertools.count()
        self.priced: dict[tuple[str, str], Future[None]] = {}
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

    def __init__(self, uplink: Uplink, job: int | None, secrets: Secrets, load: wire.Load) -> None:
        self.uplink = uplink
        self.job = job
        self.secrets = secrets
        self.max_retries = load.max_retries
        self.traces = load.traces
        self.assumed_output_tokens = load.assumed_output_tokens
        self.stopped = False
        self.last_bill: Future[Any] | None = None

    def load_price(self, model: str, provider: str) -> Future[None]:
        if (model, provider) not in self.uplink.priced:  # the answer to the model's first call saves the rest a trip
            self.uplink.priced[model, provider] = self.uplink.ask(self.job, None, "load_price", model, provider)
        return self.uplink.priced[model, provider]

    def open(self, target: Target) -> Metered:
        for secret in target.credentials:
            self.secrets.add(secret)
        number = next(self.uplink.numbers)
        self.uplink.tell(self.job, number, "open", target)
        return cast(Metered, _RemoteCall(self, number))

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

    def __init__(self, meter: RemoteMeter, number: int) -> None:
        self._meter = meter
        self._number = number

    def _ask(self, method: str, *arguments: object) -> Future[Any]:
        return self._meter.uplink.ask(self._meter.job, self._number, method, *arguments)

    def _tell(self, method: str, *arguments: object) -> None:
        self._meter.uplink.tell(self._meter.job, self._number, method, *arguments)

    look_up = partialmethod(_ask, "look_up")
    admit = partialmethod(_ask, "admit")
    woken = partialmethod(_ask, "woken")
    heard = partialmethod(_ask, "heard")
    close = partialmethod(_ask, "close")
    failed = partialmethod(_tell, "failed")
    exhausted = partialmethod(_tell, "exhausted")
    release = partialmethod(_tell, "release")
    quit = partialmethod(_tell, "quit")

    def bill(self, receipt: Receipt) -> Future[Call | None]:
        if receipt.keep and self._meter.secrets.found_in(receipt.keep[1]):
            receipt.keep = None
        self._meter.last_bill = billed = self._ask("bill", receipt)
        return billed
