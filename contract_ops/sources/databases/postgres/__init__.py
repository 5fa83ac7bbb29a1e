"""Read tables and views in PostgreSQL."""
