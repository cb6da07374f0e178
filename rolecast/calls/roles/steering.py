"""Which combination serves the code that is running: that of the `rollout.run` or `using` block around it.

A context variable carries it. That is not enough for a block in a generator, since a web framework may run each step
in a new copy of the context, which lacks what an earlier step set. Such a block is also found by its generator's frame.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType, MappingProxyType
from typing import Any

from rolecast.calls.roles.fallback import LiveCall

_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_CONTEXTLIB = vars(contextlib)


@dataclass(slots=True)
class Steering:
    """The combination for one run, and who is told of the run's calls. A role that `models` leaves out is untouched.

    `on_call` may run on any thread, and must not block.
    """

    models: Mapping[str, Any]
    on_call: Callable[[LiveCall], None] | None = None


Steerings = Mapping[object, Steering]
"""By deployment, what takes the place of its default."""

chosen: ContextVar[Steerings] = ContextVar("rolecast_chosen", default=MappingProxyType({}))
_in_generators: dict[FrameType, Steerings] = {}


class steered:
    """Uses `steering` for the deployment within a `with` block, and in the tasks and threads that it starts."""

    __slots__ = ("_generator", "_outer", "_own", "_token")

    def __init__(self, deployment: object, steering: Steering) -> None:
        self._own = {deployment: steering}

    def __enter__(self) -> None:
        within = {**steerings(), **self._own}
        self._token = chosen.set(within)
        self._generator = generator = _generator_entering(sys._getframe(1))
        if generator:
            self._outer, _in_generators[generator] = _in_generators.get(generator), within

    def __exit__(self, *exception: object) -> None:
        if self._generator and self._outer:
            _in_generators[self._generator] = self._outer
        elif self._generator:
            _in_generators.pop(self._generator, None)
        with contextlib.suppress(ValueError):  # the block began in another copy of the context, which has ended
            chosen.reset(self._token)


def steerings() -> Steerings:
    """Those of the blocks that the caller is in."""
    found = chosen.get()
    frame: FrameType | None = sys._getframe(1) if _in_generators else None
    while frame is not None:
        if (begun := _in_generators.get(frame)) is not None:
            return {**begun, **found}
        frame = frame.f_back
    return found


def _generator_entering(frame: FrameType) -> FrameType | None:
    """The frame whose `with` statement is being entered, if it is a generator's. Context managers are passed over."""
    while (caller := frame.f_back) is not None:
        is_contextlibs = frame.f_globals is _CONTEXTLIB or caller.f_globals is _CONTEXTLIB
        if not is_contextlibs and frame.f_code.co_name not in ("__enter__", "__aenter__"):
            break
        frame = caller
    return frame if frame.f_code.co_flags & _GENERATORS else None
