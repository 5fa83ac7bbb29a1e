"""Copy a remote table's Arrow batches to a private Parquet file, because the engine reads its rows several times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from contract_ops.common import sql
from contract_ops.sources.arrow_batches import group_batches
from contract_ops.sources.files.parquet import read_parquet
from contract_ops.sources.model import MIN_EARLY_TIME, Selection, Source, SourceFile, normalize_name

# Enough rows for a scan to run at full speed, in few enough bytes to leave the memory to the engine.
_ROW_GROUP_ROWS = 120_000
_ROW_GROUP_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class TimeFilter:
    """A filter that keeps the rows whose `column` is in `[floor, boundary)` if `early`, and otherwise all others."""

    column: str
    floor: date | datetime  # this and the next are of the column's own type
    boundary: date | datetime
    early: bool

    def to_sql(self) -> str:
        """Return the filter as a SQL condition. A row without a time is not early."""
        column = sql.identifier(self.column)
        floor, boundary = sql.literal(self.floor.isoformat()), sql.literal(self.boundary.isoformat())
        if self.early:
            return f"{column} >= {floor} AND {column} < {boundary}"
        return f"{column} < {floor} OR {column} >= {boundary} OR {column} IS NULL"


def spool(source: Source, label: str, schema: Any, batches: Iterable[Any]) -> None:
    """Write Arrow batches to a Parquet file, and add it to the source as a part.

    Nothing is added unless every batch arrives. A column that a batch lacks is null.
    """
    schema = pa.schema([field.with_nullable(True) for field in schema])
    file = SourceFile(source.context.new_folder() / "rows.parquet", label)
    conforming = (_conform_to_schema(batch, schema) for batch in batches)
    try:
        with pq.ParquetWriter(file.path, schema, compression="lz4", store_schema=False) as writer:
            for group in group_batches(conforming, _ROW_GROUP_ROWS, _ROW_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group))
    except BaseException:
        file.path.unlink(missing_ok=True)
        raise
    source.files.append(file)
    read_parquet(source, [file])


def spool_selected(
    source: Source,
    label: str,
    schema: Any,
    scan: Callable[[list[str], TimeFilter | None], Iterable[Any]],
) -> None:
    """Spool only the columns and rows that the source's selection needs.

    `scan` yields the batches of some columns under a filter. It may be called twice, and must see one version of the
    table.
    """
    selection = source.selection
    late_filter = _late_rows_filter(selection, schema)
    skipped_rows = 0

    def batches() -> Iterator[Any]:
        nonlocal skipped_rows
        needed = [name for name in schema.names if selection.needs_column(name)]
        yield from scan(needed or schema.names[:1], late_filter)  # rows cannot be counted without a column
        if late_filter is None:
            return
        early_filter = replace(late_filter, early=True)
        if selection.early_row_columns:
            yield from scan([name for name in schema.names if selection.needs_column(name, early=True)], early_filter)
            return
        column = early_filter.column
        rows, latest = _count_and_max(scan([column], early_filter), column)
        if rows:
            skipped_rows = rows - 1
            yield pa.record_batch({column: pa.array([latest])})

    spool(source, label, schema, batches())
    source.skipped_rows = skipped_rows


def _conform_to_schema(batch: Any, schema: Any) -> Any:
    """Return a batch with exactly the schema's columns and types, with nulls for a column that it lacks."""
    names = batch.schema.names
    if names == schema.names:  # by position, as a name may be there twice
        columns = batch.columns
    else:
        columns = [batch[field.name] if field.name in names else pa.nulls(len(batch), field.type) for field in schema]
    arrays = [column.cast(field.type) for column, field in zip(columns, schema, strict=True)]
    return pa.record_batch(arrays, schema=schema)


def _late_rows_filter(selection: Selection, schema: Any) -> TimeFilter | None:
    """Return the filter that leaves out early rows, or None unless exactly one column holds their dates or times."""
    fields = [field for field in schema if normalize_name(field.name) == selection.time_column]
    if selection.start is None or selection.start <= MIN_EARLY_TIME or len(fields) != 1:
        return None
    (field,) = fields
    start = selection.start.astimezone(UTC)
    if pa.types.is_date(field.type):
        first_day = start.date() if start.time() == time() else start.date() + timedelta(days=1)
        return TimeFilter(field.name, MIN_EARLY_TIME.date(), first_day, early=False)
    if pa.types.is_timestamp(field.type) and not selection.expects_dates:
        zone = UTC if field.type.tz else None
        return TimeFilter(field.name, MIN_EARLY_TIME.replace(tzinfo=zone), start.replace(tzinfo=zone), early=False)
    return None


def _count_and_max(batches: Iterable[Any], column: str) -> tuple[int, Any]:
    """Return the number of rows in the batches, and a column's largest value as an Arrow scalar."""
    rows = 0
    maxima = []
    for batch in filter(len, batches):
        rows += len(batch)
        maxima.append(pc.max(batch[column]))
    return rows, max(maxima, key=lambda scalar: scalar.value, default=None)
