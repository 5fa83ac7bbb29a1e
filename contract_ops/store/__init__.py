"""Keep the history (reports, profiles, incidents and the outbox) in one DuckDB or PostgreSQL database.

`database.Store` opens transactions. Most other modules hold the queries of a table or two, as functions that take a
transaction: `reports.load_newest(db)`. `migrations` defines the tables.
"""
