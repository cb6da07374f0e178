"""The Ray actor: one process that serves one search, and runs its evaluations as the local runner would."""

from __future__ import annotations

import asyncio
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from dataclasses import replace
from queue import SimpleQueue

import ray

from rolecast.calls import hooks
from rolecast.calls.keys import Addresses
from rolecast.core.errors import ConfigError
from rolecast.core.outcomes import Outcome
from rolecast.core.secrets import Secrets
from rolecast.runners.evaluator import Evaluator, Work
from rolecast.runners.ray import wire
from rolecast.runners.ray.remote import RemoteMeter, Uplink
from rolecast.runners.ray.sources import DriverFinder
from rolecast.runners.ray.window import TICK_S, Window
from rolecast.runners.threads import Threads

_SPINNING_S = 0.5


class RayWorker:
    """Ray calls `deliver` and `collect` on a thread each. The driver has at most one call of either in flight.

    No method may be async, or Ray would run them all on one thread.
    """

    def __init__(self) -> None:
        self._uplink = Uplink()
        self._loaded: SimpleQueue[_Jobs] = SimpleQueue()
        self._jobs: _Jobs | None = None

    def deliver(self, batch: bytes) -> None:
        """Take messages from the driver."""
        orders: list[wire.StartJob | wire.CancelJob] = []
        for message in pickle.loads(batch):
            if isinstance(message, wire.Answer):
                self._uplink.answered(message)
            elif isinstance(message, wire.Load):
                _move_in(message)
                threading.Thread(target=self._serve, args=(message,), name="rolecast-loop", daemon=True).start()
            else:
                orders.append(message)
        if orders:
            self._jobs = self._jobs or self._loaded.get()
            self._jobs.loop.call_soon_threadsafe(self._jobs.obey, orders)

    def collect(self) -> bytes:
        """Wait for messages to the driver."""
        return self._uplink.batch()

    def _serve(self, load: wire.Load) -> None:
        try:
            work = pickle.loads(load.work)
        except BaseException as error:
            self._uplink.send(wire.Unfit(None, _describe(error)))
            return
        try:
            asyncio.run(_run(work, load, self._uplink, self._loaded))
        finally:
            os._exit(1)  # only an agent can have ended the loop, and the driver knows what to do about a death


async def _run(work: Work, load: wire.Load, uplink: Uplink, loaded: SimpleQueue[_Jobs]) -> None:
    jobs = _Jobs(work, load, uplink)
    with hooks.installed(), hooks.watching(jobs.meter(None)):
        loaded.put(jobs)
        uplink.send(wire.Ready(ray.get_runtime_context().get_node_id()))
        await jobs.pace()


class _Jobs:
    """Lives on the worker's event loop."""

    def __init__(self, work: Work, load: wire.Load, uplink: Uplink) -> None:
        self._load = load
        self._uplink = uplink
        self._secrets, self._threads, self._window = Secrets(os.environ), Threads(), Window()
        self._addresses = Addresses(self._secrets)
        self._evaluator = Evaluator(work, self.meter(None), self._threads)
        self._running: dict[int, tuple[asyncio.Task[None], RemoteMeter]] = {}
        self._working = asyncio.Event()
        self._room: int | None = None
        self.loop = asyncio.get_running_loop()

    def meter(self, job: int | None) -> RemoteMeter:
        return RemoteMeter(self._uplink, job, self._addresses, self._load)

    def obey(self, orders: list[wire.StartJob | wire.CancelJob]) -> None:
        for order in orders:
            if isinstance(order, wire.StartJob):
                meter = self.meter(order.job)
                evaluator = self._evaluator.through(meter, meter.settled)
                self._running[order.job] = self.loop.create_task(self._evaluate(order, evaluator)), meter
                self._window.started()
                self._working.set()
            elif order.job in self._running:
                task, meter = self._running[order.job]
                meter.stopped = True
                self.loop.call_soon(task.cancel)  # after its first step, or it would end with no word to the driver

    async def pace(self) -> None:
        """Keep the driver told of the room here, for ever."""
        while True:
            self._announce()
            if not self._running:
                self._working.clear()
                await self._working.wait()
            wall, cpu = time.perf_counter(), time.process_time()
            await asyncio.sleep(TICK_S)
            self._window.tick(time.perf_counter() - wall, time.process_time() - cpu)

    def _announce(self) -> None:
        # A thread cannot be stopped, but its process can: a worker that one keeps busy asks to be replaced.
        spoilt = self._room == 0 or (self._window.busy_s >= _SPINNING_S and self._threads.abandoned)
        if (room := 0 if spoilt else self._window.size) != self._room:
            self._room = room
            self._uplink.send(wire.Room(room))

    async def _evaluate(self, start: wire.StartJob, evaluator: Evaluator) -> None:
        result: wire.JobDone | wire.Unfit
        try:
            arguments = pickle.loads(start.arguments)
        except BaseException as error:
            result = wire.Unfit(start.job, _describe(error))
        else:
            try:
                result = wire.JobDone(start.job, self._masked(await evaluator.evaluate(*arguments)))
            except asyncio.CancelledError:
                result = wire.JobDone(start.job, Outcome("stopped"))
            except ConfigError as error:  # such as a tool that has no policy, which is no fault of the agent's
                result = wire.JobDone(start.job, error)
            except BaseException as error:  # such as KeyboardInterrupt, which here can only be the agent's own
                result = wire.JobDone(start.job, Outcome("failed", cost_usd=None, error=type(error).__name__))
        del self._running[start.job]
        self._window.finished()
        self._announce()
        self._uplink.send(result)

    def _masked(self, outcome: Outcome) -> Outcome:
        """The driver masks traces as it stores them, but not for the secrets that only this node has."""
        outcome.calls = [
            replace(call, request=self._redact(call.request), reply=self._redact(call.reply)) for call in outcome.calls
        ]
        return outcome

    def _redact(self, body: bytes) -> bytes:
        if not self._secrets.found_in(body):
            return body
        return self._secrets.redact(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _move_in(load: wire.Load) -> None:
    """Where this node shares the driver's files, relative paths mean what they do there."""
    sys.meta_path.insert(0, DriverFinder(load.sources))
    if os.path.isdir(load.cwd) and not ray.get_runtime_context().runtime_env.get("working_dir"):
        os.chdir(load.cwd)
    sys.path += [folder for folder in load.folders if folder not in sys.path]


def _describe(error: BaseException) -> str:
    described = traceback.TracebackException.from_exception(error)
    described.stack[:] = [f for f in described.stack if f.filename != __file__ and "importlib" not in f.filename]
    return Secrets(os.environ).redact(f"On {socket.gethostname()}:\n{''.join(described.format()).rstrip()}")
