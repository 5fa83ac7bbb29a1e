"""Open a table's data as DuckDB relations, with no value converted and no row dropped on the way.

`registry.open_table` is the entry point, and `model.Source` is what it returns. Each subpackage reads one kind of
source, as do `dataframes`, `duckdb_file` and `plugins`. The other modules hold what the readers share.
"""
