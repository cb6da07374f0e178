"""OpenTelemetry spans, through its API alone. Unless the host has set a tracer provider, none of this is loaded."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer


def hosts_tracer() -> Tracer | None:
    """A tracer of the host's provider, if it has set one, which it cannot have done without importing the API."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return provider.get_tracer("rolecast")
