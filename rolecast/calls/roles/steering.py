"""Which combination serves the code that is running: that of the `rollout.run` or `using` block around it.

A context variable carries it. That is not enough for a block in a generator, since a web framework may run each step
in a new copy of the context, which lacks what an earlier step set. Such a block is also found by its generator's frame.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType, MappingProxyType
from typing import Any

from rolecast.calls.roles.fallback import LiveCall

_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@dataclass(slots=True)
class Steering:
    """The combination for one run, and who is told of the run's calls. A role that `models` leaves out is untouched.

    `on_call` may run on any thread, and must not block. With `keep_replies`, it gets each reply's body too.
    """

    models: Mapping[str, Any]
    on_call: Callable[[LiveCall], None] | None = None
    keep_replies: bool = False


Steerings = Mapping[object, Steering]
"""By deployment, what takes the place of its default."""

chosen: ContextVar[Steerings] = ContextVar("rolecast_chosen", default=MappingProxyType({}))
_in_generators: dict[FrameType, Steerings] = {}


@contextlib.contextmanager
def steered(deployment: object, steering: Steering) -> Iterator[None]:
    """Use `steering` for the deployment within this block, and in the tasks and threads that it starts."""
    within = {**steerings(), deployment: steering}
    token = chosen.set(within)
    outer = None
    if generator := _entering_generator():
        outer, _in_generators[generator] = _in_generators.get(generator), within
    try:
        yield
    finally:
        if generator and outer:
            _in_generators[generator] = outer
        elif generator:
            _in_generators.pop(generator, None)
        with contextlib.suppress(ValueError):  # the block began in another copy of the context, which has ended
            chosen.reset(token)


def steerings() -> Steerings:
    """Those of the blocks that the caller is in."""
    found = chosen.get()
    frame: FrameType | None = sys._getframe(1) if _in_generators else None
    while frame is not None:
        if (begun := _in_generators.get(frame)) is not None:
            return {**begun, **found}
        frame = frame.f_back
    return found


def _entering_generator() -> FrameType | None:
    """The frame whose `with` statement is being entered, if it is a generator's. Context managers are passed over."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (_is_entering(frame) or (frame.f_back and _is_contextlibs(frame.f_back))):
        frame = frame.f_back
    return frame if frame is not None and frame.f_code.co_flags & _GENERATORS else None


def _is_entering(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("__enter__", "__aenter__") or _is_contextlibs(frame)


def _is_contextlibs(frame: FrameType) -> bool:
    return frame.f_globals is vars(contextlib)
