"""Judge one record in plain Python, as the engine judges a row. Nothing here imports DuckDB, NumPy or pandas."""
