"""Keeps numpy's linear algebra to one thread while a model is being fitted.

The matrices here have a few hundred rows. More threads make that no faster, and they spin while they wait: a search
then takes several times the CPU, on cores that the agent and the host need.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController


class _Limit:
    """The number of threads is one setting for the whole process, so the last fit to end puts the host's back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fits = 0
        self._restoring = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._fits:
                self._restoring.enter_context(_libraries().limit(limits=1))
            self._fits += 1
        try:
            yield
        finally:
            with self._lock:
                self._fits -= 1
                if not self._fits:
                    self._restoring.close()


@functools.cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds. numpy's is loaded before any fit."""
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _Limit()
