"""Count a batch's rows and its rejected rows in each of its contract's windows."""

from __future__ import annotations

from contract_ops.contracts.model import ResolvedField, WindowSpec
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, Relation
from contract_ops.engines.duckdb.row_filter import RowFilter
from contract_ops.engines.time_buckets import TimeBuckets
from contract_ops.model.results import Window
from contract_ops.rules.rejection_rate import Rejections
from contract_ops.sources.arrow_batches import stage_rows

_LOOK_BACK = f"PARTITION BY {PART}, {FILE} ORDER BY {ROW}, bucket NULLS LAST ROWS UNBOUNDED PRECEDING"
_LOOK_AHEAD = f"PARTITION BY {PART}, {FILE} ORDER BY {ROW} DESC, bucket NULLS LAST ROWS UNBOUNDED PRECEDING"


def count_by_window(
    row_filter: RowFilter, spec: WindowSpec, time_column: ResolvedField
) -> dict[Window | None, Rejections]:
    """Return the counts of each window that has rows. Call this once the filter has finished.

    A row without a readable time, or a malformed record, goes with the last row before it in its file that has a time,
    or else with the next. So a steady trickle of them is spread over the windows, and a recent flood is not. Those of
    files in which no row has a time are under None.
    """
    relation = row_filter.relation
    buckets = TimeBuckets(spec, time_column.field)
    bucket = buckets.bucket_sql(relation.locate(time_column.field_path).cell.value)
    columns = f"{PART}, {FILE}, {ROW}, {bucket} AS bucket, {row_filter.bad_row_predicate()} AS is_bad"
    rows = f"SELECT {columns} FROM {relation.sql}"
    if relation.source.malformed_records:
        rows += f" UNION ALL {_select_malformed(relation)}"
    counts = _count_by_bucket(relation, rows)
    if None in counts and len(counts) > 1:
        nearest = [f"last_value(bucket IGNORE NULLS) OVER ({frame})" for frame in (_LOOK_BACK, _LOOK_AHEAD)]
        counts = _count_by_bucket(relation, f"SELECT coalesce({', '.join(nearest)}) AS bucket, is_bad FROM ({rows})")
    by_window: dict[Window | None, Rejections] = {}
    for number, counted in counts.items():
        window = None if number is None else buckets.window_of(number)
        by_window[window] = by_window.get(window, Rejections()) + counted
    return by_window


def _count_by_bucket(relation: Relation, rows: str) -> dict[int | None, Rejections]:
    """Return the counts of each bucket, in order, from a query with the columns `bucket` and `is_bad`."""
    query = f"SELECT bucket, count(*), count(*) FILTER (is_bad) FROM ({rows}) GROUP BY bucket ORDER BY bucket"
    return {bucket: Rejections(count, bad) for bucket, count, bad in relation.connection.execute(query).fetchall()}


def _select_malformed(relation: Relation) -> str:
    """Return a query for the malformed records as bad rows that have no time, each at its place in its file."""
    lines_by_label: dict[str, list[int]] = {}
    for record in relation.source.malformed_records or ():
        lines_by_label.setdefault(record.label, []).append(record.line)
    positions = []
    for part_index, part in enumerate(relation.source.parts):
        for file_index, label in enumerate(part.labels):
            lines = sorted(lines_by_label.pop(label, ()))
            if part.row_noun == "row":  # its rows are numbered without the header and the malformed lines
                lines = [line - 1 - count for count, line in enumerate(lines, 1)]
            positions += [(part_index, file_index, line) for line in lines]
    positions += [(-1, -1, line) for lines in lines_by_label.values() for line in lines]  # of files without a row
    return f"SELECT *, NULL, TRUE FROM {stage_rows(relation.source, positions, ['int64'] * 3)}"
