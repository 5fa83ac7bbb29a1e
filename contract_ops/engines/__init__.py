"""Measure data against a contract's rules, on DuckDB, on Spark or in plain Python."""
