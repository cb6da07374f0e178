"""Searches that cost nothing: on a recorded table, or on a simulation that forecasts a real one."""
