"""The DuckDB engine: turn rules into SQL, and the results of that SQL into measurements.

Start at `measure`, which takes each table of a request through these steps:

1. `catalog` opens the table's source on a private `connection`.
2. `relation` presents its files as one typed view, with `column_matching` and `casting`.
3. `row_counts` counts its rows in each window, from which the scan plan is made.
4. `table_run` hands each rule to the code that measures it. Row rules become `predicates` and `aggregates`, which
   `scan` counts together and `samples` illustrates; `shapes` first narrows down a large text column's rows. `keys`
   finds duplicates and orphans, in windows of any age (`other_windows`). With a history, `row_ids` tells one bad row
   from another.
5. `profiling` summarises each window for drift detection, if there is a history.
6. `custom_sql` runs the contract's own conditions and queries, and `declared_aggregates` its metrics and
   reconciliations. They run last, inside the `sandbox`.
7. `breakdowns` counts the rows of the rules that failed by label, file and time.

`row_filter` uses the same predicates to tell a batch's good rows from its bad ones.
"""
