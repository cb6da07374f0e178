"""Where AgentOpt's programs import the tracker from."""

from rolecast.compat import CallRecord, LLMTracker

__all__ = ["CallRecord", "LLMTracker"]
