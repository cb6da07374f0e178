"""Starts a command with its gateway once the system has room for them, and takes both down again."""

from __future__ import annotations

import asyncio
import os
import time
import weakref
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import anyio

from rolecast.calls.gateway.blame import SHORTAGES, off_the_clock, warn
from rolecast.calls.gateway.server import Gateway
from rolecast.calls.gateway.upstreams import Upstreams
from rolecast.calls.trial import Trial
from rolecast.runners.command.process import Process

_FILES_EACH = 10  # a listener, four pipes, and both sides of two or three calls
_FILES_SPARED = 64  # for the store and the host
_PATIENCE_S = 10.0

# Open files are limited per process, so this count spans its loops and Engines.
_running: set[Process] = set()
_turns: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Launch:
    """A command with its placeholders filled."""

    argv: Sequence[str]
    stdin: bytes | None
    cwd: Path | None
    upstreams: Upstreams


async def launch(command: Launch, trial: Trial | None) -> tuple[Process, Gateway]:
    """Run the command to its end, and return both parts closed. Raises `OSError` if it could not be started."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return await _attempt(command, trial)
        except OSError as error:
            if any(process.pid for process in _running.copy()):  # its end will make room
                deadline = time.monotonic() + _PATIENCE_S
            if error.errno not in SHORTAGES or time.monotonic() > deadline:
                raise
        with off_the_clock(trial):
            await anyio.sleep(0.25)


async def _attempt(command: Launch, trial: Trial | None) -> tuple[Process, Gateway]:
    async with AsyncExitStack() as exits:
        with off_the_clock(trial):
            async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                await _room(trial)
                gateway = exits.enter_context(closing(Gateway(command.upstreams, trial)))
                environ = command.upstreams.environment(gateway.url, gateway.token)
                _running.add(process := Process(command.argv, environ, command.cwd, command.stdin))
                exits.callback(_running.discard, process)
                exits.push_async_callback(process.close)
                await asyncio.sleep(0)  # starting a process blocks briefly, so the loop gets a turn between any two
            await process.ready()
        await gateway.serve(process.run)
    if process.errno is not None:
        raise OSError(process.errno, os.strerror(process.errno))
    return process, gateway


async def _room(trial: Trial | None) -> None:
    """Commands that had started but could not open their calls would all wait for each other."""
    files = os.sysconf("SC_OPEN_MAX")
    most = max(1, (files - _FILES_SPARED) // _FILES_EACH)
    while files > 0 and len(_running) >= most:
        warn(trial, f"The limit of {files} open files lets only {most} commands run at once. Raise it with ulimit -n.")
        await anyio.sleep(0.02)
