"""Where searches, evaluations, payments and responses are kept. No SQL stands outside this package.

- `store.Store` is an open store, and `writer.SearchWriter` writes one search's records to it.
- `location.Location` is where a store is. `reader`, `evidence` and `catalogue` read one without opening it.
- `database.Database` is what those need of a database. `sqlite` and `postgres` are the two.
- `migrations` has the tables, and `adoption` the part of a migration that needs the user's code.
"""
