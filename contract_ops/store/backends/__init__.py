"""The databases that can hold the history: DuckDB and PostgreSQL."""
