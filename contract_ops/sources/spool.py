"""Keep a stream of Arrow batches in a private Parquet file, as the engine reads its rows several times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from contract_ops.sources.arrow_batches import group_batches
from contract_ops.sources.files.parquet import read_parquet
from contract_ops.sources.model import Source, SourceFile, normalize_name
from contract_ops.sources.resources import holdings_of

# Enough rows for a scan to run at full speed, in few enough bytes to leave the memory to the engine.
_GROUP_ROWS, _GROUP_BYTES = 120_000, 32 * 1024 * 1024


@dataclass(frozen=True)
class TimeFilter:
    """The rows whose `column` is before `edge`, or all the others."""

    column: str
    boundary: date | datetime  # of the column's own kind
    early: bool


def spool(source: Source, label: str, schema: Any, batches: Iterable[Any]) -> None:
    """Add these rows as a part, if they all arrive. A column that a batch lacks is null."""
    schema = pa.schema([field.with_nullable(True) for field in schema])
    file = SourceFile(holdings_of(source.connection).new_folder() / "rows.parquet", label)
    try:
        with pq.ParquetWriter(file.path, schema, compression="lz4", store_schema=False) as writer:
            for group in group_batches((_padded(batch, schema) for batch in batches), _GROUP_ROWS, _GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group))
    except BaseException:
        file.path.unlink(missing_ok=True)
        raise
    source.files.append(file)
    read_parquet(source, [file])


def _padded(batch: Any, schema: Any) -> Any:
    if batch.schema.names == schema.names:  # by position, as a name may be there twice
        columns = batch.columns
    else:
        columns = [batch[f.name] if f.name in batch.schema.names else pa.nulls(len(batch), f.type) for f in schema]
    return pa.record_batch([column.cast(f.type) for column, f in zip(columns, schema, strict=True)], schema=schema)


def cut_of(source: Source, schema: Any) -> TimeFilter | None:
    """The late side of the selection, if the table has exactly one such column, and of a type that orders times."""
    start, fields = (
        source.selection.start,
        [field for field in schema if normalize_name(field.name) == source.selection.time_column],
    )
    if start is None or len(fields) != 1:
        return None
    name, kind, start = fields[0].name, fields[0].type, start.astimezone(UTC)
    if pa.types.is_date(kind):
        return TimeFilter(name, start.date() + timedelta(days=start.time() != time()), False)
    if pa.types.is_timestamp(kind) and not source.selection.expects_dates:
        return TimeFilter(name, start if kind.tz else start.replace(tzinfo=None), False)
    return None


def spool_selected(
    source: Source,
    label: str,
    schema: Any,
    scan: Callable[[list[str], TimeFilter | None], Iterable[Any]],
    summarise: Callable[[TimeFilter], tuple[int, Any]] | None = None,
) -> None:
    """Spool what the selection needs of a table that can be scanned twice at one version.

    `summarise` gives the number of early rows and their latest time as an Arrow scalar, if that beats scanning them.
    """
    selection, late, unread = source.selection, cut_of(source, schema), 0

    def batches() -> Iterator[Any]:
        nonlocal unread
        yield from scan([name for name in schema.names if selection.needs_column(name)] or schema.names[:1], late)
        if late is None:
            return
        early = replace(late, early=True)
        if selection.early_row_columns:
            yield from scan([name for name in schema.names if selection.needs_column(name, early=True)], early)
            return
        rows, latest = summarise(early) if summarise else _summary(scan([early.column], early), early.column)
        if rows:
            unread = rows - 1
            yield pa.record_batch({early.column: pa.array([latest])})

    spool(source, label, schema, batches())
    source.skipped_rows = unread


def _summary(batches: Iterable[Any], column: str) -> tuple[int, Any]:
    found = [(len(batch), pc.max(batch[column])) for batch in batches if len(batch)]
    return sum(rows for rows, _ in found), max((time for _, time in found), key=lambda time: time.value, default=None)
