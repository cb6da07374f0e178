"""`rolecast.check`: whether an exported combination still does what it did, or holds on new inputs.

`earlier` reads the search's record, `run` evaluates the combination afresh, `comparison` sets the two side by side, and
`result` reports it.
"""
