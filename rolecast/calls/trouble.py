"""The former home of these names."""

from rolecast.calls.health import Delays as Trouble
from rolecast.calls.health import Route
from rolecast.calls.ports import Refusal

__all__ = ["Refusal", "Route", "Trouble"]
