"""Count each file's rows in each window by reading the time column alone, and use the counts to skip files."""

from __future__ import annotations

from collections.abc import Collection

from contract_ops.common import sql
from contract_ops.engines.duckdb.ranges import in_ranges_sql
from contract_ops.engines.duckdb.relation import FILE, PART, TIME, WINDOW, Relation
from contract_ops.engines.row_counts import FileWindowCount, WindowRowCounts
from contract_ops.engines.timeline import NOT_ASKED, NOT_YET, Timeline
from contract_ops.sources.model import UnsentRows


def count_rows_by_window(relation: Relation) -> WindowRowCounts:
    """Count a relation's rows: in all, in the windows that were not asked for, and in each scope of each file."""
    source = relation.source
    (rows_read,) = relation.connection.execute(f"SELECT count(*) FROM {relation.sql}").fetchall()[0]
    counts = WindowRowCounts(rows_read + source.skipped_rows, has_uncounted_rows=source.has_uncounted_rows)
    if not relation.timeline:
        return counts
    # This query skips most rows that were not asked for, so their number is what is left without all the others.
    counts.rows_before = counts.rows
    columns = f"{WINDOW}, {PART}, {FILE}, count(*), count({TIME})"
    query = f"SELECT {columns} FROM {relation.pruned_sql} GROUP BY ALL ORDER BY ALL"
    for index, part, file, rows, dated_rows in relation.connection.execute(query).fetchall():
        counts.timeless_rows += rows - dated_rows
        if index != NOT_ASKED:
            counts.rows_before -= rows
        if index == NOT_YET:
            counts.rows -= rows
        if 0 <= index < len(relation.timeline.scopes):
            label = source.parts[part].labels[file]
            counts.by_file.append(FileWindowCount(index, part, file, rows, label, source.versions.get(label)))
    if source.unsent:
        _add_unsent_rows(counts, source.unsent, relation.timeline, source.parts[0].labels[0])
    return counts


def _add_unsent_rows(counts: WindowRowCounts, unsent: UnsentRows, timeline: Timeline, label: str) -> None:
    """Count in each measured window the rows that stayed in the database, and give it the version of its rows."""
    by_scope = {count.window: count for count in counts.by_file}
    for index, window in enumerate(timeline.all_windows):
        kept = unsent.rows.get(window, 0)
        counts.rows_before -= kept
        if rows := kept + (by_scope[index].rows if index in by_scope else 0):
            is_whole = window in unsent.digests and unsent.digests[window].rows == rows
            by_scope[index] = FileWindowCount(index, 0, 0, rows, label, unsent.versions[window] if is_whole else None)
    counts.by_file = [by_scope[index] for index in sorted(by_scope)]
    counts.has_window_versions = True


def select_windows(relation: Relation, row_counts: WindowRowCounts, scope_indexes: Collection[int]) -> str:
    """Return a subquery for the rows of some scopes, written so that DuckDB skips whole files and row groups."""
    counts = [count for count in row_counts.by_file if count.window in scope_indexes]
    if not counts:
        return f"(FROM {relation.sql} LIMIT 0)"
    with_rows = sorted({count.window for count in counts})
    in_files = in_ranges_sql(FILE, {(count.file, count.file + 1) for count in counts})
    in_scopes = sql.in_list(WINDOW, with_rows)
    return f"(FROM {relation.sql} WHERE {in_files} AND {in_scopes} AND {relation.time_filter(with_rows)})"
