"""Where searches, evaluations, payments and responses are kept. It knows rows, and not how a search runs.

`protocol` says what a store guarantees, and `sqlite` is one. `writer` and `reader` hold the SQL, the same for all.
"""
