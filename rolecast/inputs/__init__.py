"""Reads the files that people hand over: datasets, tables of evaluations, search files and exports."""
