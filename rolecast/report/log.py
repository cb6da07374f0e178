"""Events as log lines. The host's configuration of structlog, or failing that of `logging`, is left as it is."""

from __future__ import annotations

import logging
import time
from dataclasses import asdict
from typing import Any

import structlog

from rolecast.core.events import Event

_LEVELS = {"evaluated": "debug", "unscored": "debug", "warning": "warning"}
_PROGRESS_EVERY_S = 5.0


def hosts_logger() -> Any:
    """A structlog logger as the host has configured it. If it has not, the lines go to `logging`."""
    if structlog.is_configured():
        return structlog.get_logger("rolecast")
    renderer = structlog.processors.KeyValueRenderer(key_order=["event"])  # structlog's own default prints everything
    return structlog.wrap_logger(logging.getLogger("rolecast"), [renderer], structlog.stdlib.BoundLogger)


class EventLog:
    """Each line carries the search's id. `verbose` says whether single evaluations would be shown."""

    def __init__(self, search_id: str) -> None:
        self._logger = hosts_logger().bind(search_id=search_id)
        kind = type(self._logger)
        enabled = getattr(kind, "is_enabled_for", None) or getattr(kind, "isEnabledFor", None)
        try:
            self.verbose = not enabled or bool(enabled(self._logger, logging.DEBUG))
        except AttributeError:  # a stdlib wrapper around a logger that has no levels
            self.verbose = True
        self._progress_at = time.monotonic()

    def write(self, event: Event) -> None:
        """Log an event; progress only every few seconds."""
        if event.kind == "progress":
            if time.monotonic() - self._progress_at < _PROGRESS_EVERY_S:
                return
            self._progress_at = time.monotonic()
        fields = asdict(event)
        del fields["kind"], fields["search_id"]
        if event.kind == "progress":
            fields["leader"] = next(iter(fields.pop("leaders")), None)
        getattr(self._logger, _LEVELS.get(event.kind, "info"))(event.kind, **fields)
