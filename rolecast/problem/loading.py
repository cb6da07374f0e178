"""Reads the rows of a search from a file or a data frame."""

from rolecast.inputs.dataset import load_dataset, load_inputs

__all__ = ["load_dataset", "load_inputs"]
