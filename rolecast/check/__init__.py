"""The old name of `rolecast.checking`."""
