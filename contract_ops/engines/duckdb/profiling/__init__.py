"""Profile each field's values in each window, for drift detection.

`profiler` streams a table's rows out of DuckDB, as `columns`, into `accumulators`, which use `rounding` for numbers and
`text_patterns` for labels. Accumulators merge, so a cluster gives the same profiles as one machine.
"""
