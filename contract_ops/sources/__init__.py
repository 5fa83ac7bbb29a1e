"""Open a table's data as DuckDB relations, with no value converted and no row dropped on the way.

`registry.open_table` is the entry point, and `model.Source` is what it returns. The other modules each read one kind
of source.
"""
