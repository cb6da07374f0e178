"""Wires the actors into a search, live or replayed."""
