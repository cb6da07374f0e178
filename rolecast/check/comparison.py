"""The old name of `rolecast.checking.comparison`."""

from rolecast.checking.comparison import Recheck

__all__ = ["Recheck"]
