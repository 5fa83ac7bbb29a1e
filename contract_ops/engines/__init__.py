"""Measure data against a contract's rules. Engines only count; `contract_ops.rules` decides what passes.

One evaluation goes through these modules:

1. `data_location` says where the data is, and `interface.MeasureRequest` adds the rules and the windows.
   A table's `timeline` says which of those windows, if any, each time belongs to.
2. `registry` chooses an `interface.Engine`: `duckdb` on this machine, or `spark` on a cluster.
3. `table_cache` reuses the tables that have not changed (`table_versions`). For the others, `pushdown` works out which
   columns and rows the sources may leave unread.
4. The engine opens each table, compares its columns with the contract, and counts its rows (`row_counts`).
5. `scan_plan` decides which rules to measure in which windows, and reuses unchanged windows (`window_cache`).
6. The engine scans the data, following `foreign_keys` to other tables, and returns `Measurements`. A SQL
   rule in its server's dialect is sent by `server_sql`, and `locating` chooses the failures whose rows are located.
7. `counterparts` measures the other side of each `reconcile` rule.

Before a run with a history, `survey` digests each window's rows, so that only changed windows are asked for. In a
database, `server_side` has the server count and hash them.

`python` stands apart: it validates one record at a time, with no database, and does not implement `Engine`.
"""
