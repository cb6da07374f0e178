"""Runs a coroutine to its end for a caller that blocks. It gets a thread of its own, so a notebook's loop may run."""

from __future__ import annotations

import asyncio
import contextvars
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from rolecast.calls.trial import current, witness

T = TypeVar("T")

_POLL_S = 0.1  # on Windows, no signal interrupts a wait
_CANCEL_PATIENCE_S = 1.0


class Background(Generic[T]):
    """Runs `work` when `result` is called, in the caller's context but outside any evaluation."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._outcome: Future[T] = Future()
        self._loop = asyncio.new_event_loop()
        context = contextvars.copy_context()
        context.run(current.set, None)
        context.run(witness.set, None)
        self._task = self._loop.create_task(work, context=context)
        self._thread = threading.Thread(target=self._run, name="rolecast-blocking", daemon=True)

    def call(self, function: Callable[[], object]) -> None:
        """Run `function` on the work's loop, unless that has ended."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function)

    def result(self) -> T:
        """Start the work, and wait for it. An exception in the waiting thread, such as Ctrl-C's, cancels it."""
        try:
            contextvars.Context().run(self._thread.start)
            while self._thread.is_alive():
                self._thread.join(_POLL_S)
        except BaseException:
            self.call(self._task.cancel)
            wait([self._outcome], _CANCEL_PATIENCE_S)
            raise
        return self._outcome.result()

    def _run(self) -> None:
        async def finish() -> T:
            return await self._task

        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                result = runner.run(finish())
        except BaseException as error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(result)


@contextmanager
def draining(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Call `stop` on the first Ctrl-C or SIGTERM, and raise on the second. Yields the signals caught.

    Signals that the host ignores, or in SIGTERM's case handles, are left alone, as are all off the main thread.
    """
    caught: list[int] = []

    def handle(number: int, frame: object) -> None:
        caught.append(number)
        if len(caught) > 1:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        stop()

    ours = {
        signal.SIGINT: signal.getsignal(signal.SIGINT) not in (signal.SIG_IGN, None),
        signal.SIGTERM: signal.getsignal(signal.SIGTERM) == signal.SIG_DFL,
    }
    on_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number, wanted in ours.items() if wanted and on_main}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
