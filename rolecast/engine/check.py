"""The old home of `rolecast.checking.run`."""

from rolecast.checking.run import Check, check

__all__ = ["Check", "check"]
