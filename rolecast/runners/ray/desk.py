"""A worker's way to the driver. No step needs the worker's event loop, which an agent may be blocking."""

from __future__ import annotations

import asyncio
import itertools
import pickle
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from rolecast.core.secrets import Secrets
from rolecast.intercept import steps
from rolecast.runners.ray import wire

_UNANSWERED = (steps.Release, steps.Quit, steps.Charge, steps.Warn, steps.Halt)
_POLL_S = 5.0

_NOTHING: Future[None] = Future()
_NOTHING.set_result(None)


class Uplink:
    """Safe from any thread, and takes no lock: the garbage collector can end a call in the middle of another."""

    def __init__(self) -> None:
        self._outbox: SimpleQueue[wire.Up] = SimpleQueue()
        self._tickets = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._priced: dict[tuple[str, str], Future[None]] = {}
        self.send = self._outbox.put

    def ask(self, job: int | None, step: steps.Step) -> Future[Any]:
        """Forward a step to the meter."""
        if isinstance(step, _UNANSWERED):
            self.send(wire.Ask(None, job, step))
            return _NOTHING
        if isinstance(step, steps.Begin) and (priced := self._priced.get((step.model, step.provider))):
            self.send(wire.Ask(None, job, step))  # the answer is that of the model's first call, which saves a trip
            return priced
        ticket, future = next(self._tickets), Future[Any]()
        self._waiting[ticket] = future
        if isinstance(step, steps.Begin):
            self._priced[step.model, step.provider] = future
        self.send(wire.Ask(ticket, job, step))
        return future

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


class RemoteDesk:
    """Stands in for the meter in one job. The driver cannot mask what only this node knows, so that is done here."""

    def __init__(self, uplink: Uplink, job: int | None, secrets: Secrets, max_retries: int) -> None:
        self._uplink, self._job, self.secrets, self.max_retries = uplink, job, secrets, max_retries
        self._billed: Future[Any] = _NOTHING
        self.stopped = False

    def answer(self, step: steps.Step) -> Future[Any]:
        """Take a step, from any thread, without blocking."""
        match step:
            case steps.Begin():
                for secret in step.credentials:
                    self.secrets.add(secret)
            case steps.Bill(keep=keep):
                if keep and self.secrets.found_in(keep.body):
                    step = replace(step, keep=None)
                self._billed = billed = self._uplink.ask(self._job, step)
                return billed
            case steps.Redact(text=text):
                step = replace(step, text=self.secrets.redact(text))
            case steps.Warn(message):
                step = steps.Warn(self.secrets.redact(message))
            case steps.Halt(cause):
                step = steps.Halt(self.secrets.redact(cause))
        return self._uplink.ask(self._job, step)

    async def settled(self) -> None:
        """Return once the bills so far are priced. Cancellation is put off, since the evaluation is already over."""
        if self._billed is _NOTHING:
            return
        # Callbacks run in the order added, so the trial has counted the call by the time that this one runs.
        loop, counted = asyncio.get_running_loop(), asyncio.Event()
        self._billed.add_done_callback(lambda _: loop.call_soon_threadsafe(counted.set))
        while not counted.is_set():
            with suppress(asyncio.CancelledError):
                await counted.wait()
