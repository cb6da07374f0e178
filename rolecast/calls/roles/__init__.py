"""Whose role a call is, and what is sent in its place. It sits above the pipeline, which sees only what is sent.

`casting` tells the role from the rules, the `marks` and the `stack`. `wire` edits or translates the request. A hook
gets the result as a `passage`: from `searching` within an evaluation, and from `deployed` under `apply`.
"""
