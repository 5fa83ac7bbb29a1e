"""Check row rules on one record at a time in plain Python, with the same results as the DuckDB engine."""
