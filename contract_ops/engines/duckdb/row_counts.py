"""Count each file's rows in each window by reading the time column alone, and use the counts to skip files."""

from __future__ import annotations

from collections.abc import Collection

from contract_ops.common import sql
from contract_ops.engines.duckdb.relation import BEFORE_FIRST_WINDOW, FILE, PART, WINDOW, Relation
from contract_ops.engines.row_counts import FileWindowCount, WindowRowCounts


def count_rows_by_window(relation: Relation) -> WindowRowCounts:
    """Count a relation's rows: in all, before the first window, and in each window of each file."""
    source = relation.source
    (rows_read,) = relation.connection.execute(f"SELECT count(*) FROM {relation.sql}").fetchall()[0]
    counts = WindowRowCounts(rows_read + source.skipped_rows)
    if not relation.windows:
        return counts
    # Most early rows are skipped by this query, so their number is what is left once all others are taken away.
    counts.rows_before = counts.rows
    query = f"SELECT {WINDOW}, {PART}, {FILE}, count(*) FROM {relation.pruned_sql} GROUP BY ALL ORDER BY ALL"
    for window, part, file, rows in relation.connection.execute(query).fetchall():
        if window != BEFORE_FIRST_WINDOW:
            counts.rows_before -= rows
        if window is not None and 0 <= window < len(relation.windows):
            label = source.parts[part].labels[file]
            counts.by_file.append(FileWindowCount(window, part, file, rows, label, source.versions.get(label)))
    return counts


def select_windows(relation: Relation, row_counts: WindowRowCounts, window_indexes: Collection[int]) -> str:
    """Return a subquery for the rows of some windows, written so that DuckDB skips whole files and row groups."""
    files = [count.file for count in row_counts.by_file if count.window in window_indexes]
    if not files:
        return f"(FROM {relation.sql} LIMIT 0)"
    in_files = f"{FILE} BETWEEN {min(files)} AND {max(files)}"
    in_windows = sql.in_list(WINDOW, sorted(window_indexes))
    in_time_range = relation.time_filter(min(window_indexes), max(window_indexes))
    return f"(FROM {relation.sql} WHERE {in_files} AND {in_windows} AND {in_time_range})"
