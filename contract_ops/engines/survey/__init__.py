"""Survey a contract's windowed tables: count and digest the rows of every window, so that a change at any age shows.

`tables` chooses the way for each table. `files` reads only the files that have changed, `database` lets the server do
the work, and `digests` hashes the rows of any source that is open. All of it runs on this machine's DuckDB.
"""
