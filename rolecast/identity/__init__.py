"""Versions and keys: the names under which an agent, a candidate and a datapoint are stored."""
