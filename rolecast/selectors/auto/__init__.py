"""The default selector."""

from rolecast.selectors.successive_halving import SuccessiveHalving


class Auto(SuccessiveHalving):
    """Halves the field until one combination is left."""
