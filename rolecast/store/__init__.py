"""The SQLite file: schema, cached responses and the journal. It knows rows, not how a search runs."""
