"""Runs a search, or discovery, in the foreground: logs or live progress on stderr, and a drain on Ctrl-C or SIGTERM."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import structlog

from rolecast.cli.target import Setup

if TYPE_CHECKING:
    from rolecast.discover import Discovered
    from rolecast.engine.results import Results

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
NO_ANSWER = ("failing", "provider", "unpriced")


def search(setup: Setup, *, json_logs: bool) -> tuple[Results, int]:
    """The results, and the exit code that goes with them."""
    live = sys.stderr.isatty() and not json_logs
    configure_logs(json_logs, logging.ERROR if live else logging.INFO)
    caught: list[int] = []
    with redirect_stdout(sys.stderr):  # whatever the agent prints is no part of the result
        results = asyncio.run(_search(setup, live, caught))
    if caught:
        return results, 128 + caught[0]
    return results, int(results.decision.status == "none" or results.stop_reason in NO_ANSWER)


def discover(
    agent: Any,
    inputs: list[Any],
    engine: dict[str, Any],
    *,
    json_logs: bool,
    runner: asyncio.Runner | None = None,
    **keywords: Any,
) -> Discovered:
    """The agent's roles. `engine` holds keywords for `Engine`, and the rest are for `Engine.discover`.

    Give the same `runner` each time that one agent is run again: its async clients and tasks belong to one event loop.
    """
    from rolecast.engine.engine import Engine

    async def run() -> Discovered:
        async with Engine(**engine) as opened:
            return await opened.discover(agent, inputs, **keywords)

    configure_logs(json_logs, logging.ERROR)
    # Without a handler Python prints each warning, which the caller does too, as part of the result.
    logger, quiet = logging.getLogger("rolecast"), logging.NullHandler()
    logger.addHandler(quiet)
    try:
        with redirect_stdout(sys.stderr):
            return runner.run(run()) if runner else asyncio.run(run())
    finally:
        logger.removeHandler(quiet)


async def _search(setup: Setup, live: bool, caught: list[int]) -> Results:
    from rolecast.calls.hooks import without_host
    from rolecast.engine.engine import Engine
    from rolecast.providers.pricing import Prices
    from rolecast.report.progress import show

    engine = Engine(**setup.engine)
    running = engine.search(setup.problem, **setup.search)
    with _draining(running.stop, caught), without_host(Prices(setup.engine.get("model_prices"))):
        async with engine, running:
            if live:
                await show(running, sys.stderr)
            return await running.results()


@contextmanager
def _draining(stop: Callable[[], object], caught: list[int]) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def drain() -> None:
        stop()
        structlog.get_logger("rolecast").error("stopping", hint="Finishing what is in flight. Again to exit at once.")

    # Not the loop's own signal handlers: the second signal must work while an agent blocks the loop.
    def handle(number: int, frame: object) -> None:
        if caught:
            os._exit(128 + number)
        caught.append(number)
        loop.call_soon_threadsafe(drain)

    previous = {number: signal.signal(number, handle) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def configure_logs(json_logs: bool, level: int = logging.INFO) -> None:
    """Send the log to stderr, as JSON lines or as lines for a person."""
    processors: list[Any] = [structlog.processors.add_log_level]
    if json_logs:
        processors += [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
    else:
        renderer = structlog.dev.ConsoleRenderer(pad_event_to=9, colors=False, sort_keys=False, pad_level=False)
        processors += [structlog.processors.TimeStamper("%H:%M:%S", utc=False), _readable, renderer]
    structlog.configure(
        processors,
        structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),  # looked up late: the live display swaps it
    )


def _readable(logger: object, method: str, event: dict[str, Any]) -> dict[str, Any]:
    """Without what is empty, with short numbers, and with a combination as its models and score."""
    from rolecast.report.notation import assignment, printable

    readable: dict[str, Any] = {}
    for key, value in event.items():
        if isinstance(value, dict) and "models" in value:
            readable[key] = f"{assignment(value['models'])} ({value['score']:.3g}, n={value['n']})"
        elif key == "decision" and isinstance(value, dict):  # the summary follows, with the rest of it
            readable[key] = value["status"]
        elif isinstance(value, float):
            readable[key] = float(f"{value:.4g}")
        elif value not in (None, "", {}):
            readable[key] = printable(value) if isinstance(value, str) else value
    return readable
