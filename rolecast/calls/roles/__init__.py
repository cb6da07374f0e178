"""Whose role a call is, and what is sent in its place. It sits above the pipeline, which sees only what is sent.

`casting` tells the role from the rules, the `marks` and the `stack`. A hook then gets a passage, which is the plan for
one call. Within an evaluation, `searching` makes a `passage`. Under `apply`, `deployed` checks the call's `likeness` to
the tested ones and the pick's `breaker`, and makes one with a `fallback` to today's model.
"""
