"""The events of a search, for `match` and `isinstance`."""

from rolecast.core.events import Dropped, Evaluated, Event, Finished, Progress, Started, Unscored, Warned

__all__ = ["Dropped", "Evaluated", "Event", "Finished", "Progress", "Started", "Unscored", "Warned"]
