"""Where searches, evaluations, payments and responses are kept. It knows rows, and not how a search runs.

`protocol` says what a store guarantees, and `sqlite` and `postgres` are the two. The SQL that they share is in
`writer`, `reader`, `evidence`, `catalogue` and `forgetting`.
"""
