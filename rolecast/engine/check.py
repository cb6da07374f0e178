"""The old home of `rolecast.checking.run`."""

from rolecast.checking.result import Check
from rolecast.checking.run import check

__all__ = ["Check", "check"]
