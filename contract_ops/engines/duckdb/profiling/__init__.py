"""Profile each field's values in each window, for drift detection.

`profiler` streams a table's rows out of DuckDB, as `columns`, into `accumulators`, which use `rounding` for numbers and
`text_patterns` for labels. `across_fields` counts segments (`segment_counts`), and keeps a `row_sample` for
`relation_search`. Accumulators merge, so a cluster gives the same profiles as one machine.
"""
