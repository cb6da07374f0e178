"""The former home of this name."""

from rolecast.calls.ports import Refusal

__all__ = ["Refusal"]
