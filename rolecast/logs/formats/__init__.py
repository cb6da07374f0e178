"""The formats of log that can be read. Each module maps one onto `span.Span` and the conversation of `providers`."""

from __future__ import annotations

from rolecast.logs.formats.langfuse import LANGFUSE
from rolecast.logs.formats.langsmith import LANGSMITH
from rolecast.logs.formats.litellm import LITELLM
from rolecast.logs.formats.otlp import OTLP
from rolecast.logs.formats.plain import PLAIN

FORMATS = (OTLP, LANGSMITH, LANGFUSE, LITELLM, PLAIN)
"""In the order in which they are tried. The records of a service may hold what looks like a plain request."""
