"""Which combination serves the code that is running: that of the `rollout.run` or `using` block around it.

A context variable carries it. That will not do for a block in a generator. A web framework may run each step in a new
copy of the context, and several generators may take turns in one context and end in any order. So such a block is found
by its generator's frame, and it leaves that variable alone.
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
_in_generators: dict[FrameType, steered] = {}
# Between its steps, a generator's block also covers the code that reads from it, as a test's fixture expects.
_suspended: ContextVar[tuple[steered, ...]] = ContextVar("rolecast_suspended", default=())


class _BeneathGenerator(dict[object, Steering]):
    """The steerings of a block that began while the generator of `block` was running, and so is the inner one."""

    __slots__ = ("block",)
    block: steered


class steered:
    """Uses `steering` for the deployment within a `with` block, and in the tasks and threads that it starts."""

    __slots__ = ("_outer", "_token", "before", "generator", "within")

    def __init__(self, deployment: object, steering: Steering) -> None:
        self.within: Steerings = {deployment: steering}

    def __enter__(self) -> None:
        self.generator = generator = _generator_entering(sys._getframe(1))
        running = _running_block()
        if generator:
            self.before = chosen.get()
            self.within = {**_beneath(running, self.before), **self.within}
            self._outer, _in_generators[generator] = _in_generators.get(generator), self
            _suspended.set((*[block for block in _suspended.get() if block.generator], self))
        elif running:
            within = _BeneathGenerator({**steerings(), **self.within})
            within.block = running
            self._token = chosen.set(within)
        else:
            self._token = chosen.set({**steerings(), **self.within})

    def __exit__(self, *exception: object) -> None:
        generator, self.generator = self.generator, None
        if generator is None:
            with contextlib.suppress(ValueError):  # the block began in another copy of the context, which has ended
                chosen.reset(self._token)
        elif self._outer:
            _in_generators[generator] = self._outer
        else:
            _in_generators.pop(generator, None)


def steerings() -> Steerings:
    """Those of the blocks that the caller is in."""
    found = own = chosen.get()
    if not _in_generators:
        return found
    for block in _suspended.get():
        if block.generator and block.before is own:  # or else a later block has set the variable
            found = {**found, **block.within}
    return _beneath(_running_block(), found)


def _running_block() -> steered | None:
    """The innermost block of the generators that are on the caller's stack."""
    frame: FrameType | None = sys._getframe(1) if _in_generators else None
    while frame is not None:
        if (block := _in_generators.get(frame)) is not None:
            return block
        frame = frame.f_back
    return None


def _beneath(running: steered | None, found: Steerings) -> Steerings:
    if running is None or (isinstance(found, _BeneathGenerator) and found.block is running):
        return found
    return {**found, **running.within}


def _generator_entering(frame: FrameType) -> FrameType | None:
    """The frame whose `with` statement is being entered, if it is a generator's. Context managers are passed over."""
    while (caller := frame.f_back) is not None:
        is_contextlibs = frame.f_globals is _CONTEXTLIB or caller.f_globals is _CONTEXTLIB
        if not is_contextlibs and frame.f_code.co_name not in ("__enter__", "__aenter__"):
            break
        frame = caller
    return frame if frame.f_code.co_flags & _GENERATORS else None
