"""Read from a Parquet file's footer how late its rows are, and which of its bytes need not be downloaded."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from contract_ops.common import sql
from contract_ops.sources.model import MIN_EARLY_TIME, Selection, normalize_name

ByteRange = tuple[int, int]  # [start, end)

MIN_GAP_BYTES = 256 * 1024  # less is downloaded faster than another request is made

_NANOSECONDS_PER_DAY = 86_400 * 10**9
_NANOSECONDS_BY_UNIT = {"milliseconds": 1_000_000, "microseconds": 1000, "nanoseconds": 1}
_MIN_EARLY_MICROSECONDS = int(MIN_EARLY_TIME.timestamp()) * 10**6
# Values beyond the start of this year, in microseconds since 1970, stand for infinity.
_YEAR_9999_MICROSECONDS = 253_370_764_800_000_000
_MINUS_INFINITY = -(2**63 - 1)  # which in nanoseconds lies between those two times


class NeededColumns(NamedTuple):
    """The columns that are needed of a file, and the byte ranges that hold only the others."""

    columns: frozenset[str]
    gaps: list[ByteRange]


@dataclass(frozen=True)
class ParquetFooter:
    """What a Parquet file's footer says that matters to a selection."""

    rows: int
    has_time_column: bool  # of its own, which wins over a folder of that name
    latest_time: datetime | None  # of its rows, if each is sure to have a time
    if_early: NeededColumns  # if all its rows are early
    if_late: NeededColumns  # otherwise


def read_footer(path: Path, selection: Selection) -> ParquetFooter | None:
    """Read a Parquet file's footer.

    Returns None if it cannot be understood. The file is then fetched whole, and its reader says what is wrong.
    """
    try:
        metadata = pq.read_metadata(path)
        names = metadata.schema.to_arrow_schema().names
    except (pa.ArrowException, OSError):
        return None

    def needed_columns(early: bool) -> NeededColumns:
        columns = frozenset(name for name in names if selection.needs_column(name, early))
        return NeededColumns(columns, _find_gaps(metadata, columns))

    time_columns = [name for name in names if normalize_name(name) == selection.time_column]
    return ParquetFooter(
        rows=metadata.num_rows,
        has_time_column=bool(time_columns),
        latest_time=_latest_time(metadata, time_columns[0], selection.expects_dates)
        if len(time_columns) == 1
        else None,
        if_early=needed_columns(early=True),
        if_late=needed_columns(early=False),
    )


def _latest_time(metadata: Any, name: str, expects_dates: bool) -> datetime | None:
    """Return a column's latest time, or None unless its statistics prove that every row has a real time."""
    index = _scalar_column_index(metadata, name)
    if index is None:
        return None
    nanoseconds_per_unit = _nanoseconds_per_unit(metadata.schema.column(index), expects_dates)
    value_range = _value_range(metadata, index) if nanoseconds_per_unit else None
    if nanoseconds_per_unit is None or value_range is None:
        return None
    lowest, highest = value_range
    earliest_microseconds = lowest * nanoseconds_per_unit // 1000
    latest_microseconds = highest * nanoseconds_per_unit // 1000
    if lowest <= _MINUS_INFINITY or earliest_microseconds < _MIN_EARLY_MICROSECONDS:
        return None
    return None if latest_microseconds > _YEAR_9999_MICROSECONDS else sql.from_microseconds(latest_microseconds)


def _scalar_column_index(metadata: Any, name: str) -> int | None:
    """Return the index of the only leaf column of that name, or None if it is nested, repeated or not the only one."""
    indexes = [index for index in range(metadata.num_columns) if metadata.schema.column(index).path == name]
    if len(indexes) != 1:
        return None
    column = metadata.schema.column(indexes[0])
    return indexes[0] if column.name == name and not column.max_repetition_level else None


def _nanoseconds_per_unit(column: Any, expects_dates: bool) -> int | None:
    """Return the unit of a date or timestamp column. None for another type, and for timestamps in place of dates."""
    logical_type = json.loads(column.logical_type.to_json())
    if logical_type["Type"] == "Date":
        return _NANOSECONDS_PER_DAY
    if logical_type["Type"] == "Timestamp" and not expects_dates:
        return _NANOSECONDS_BY_UNIT.get(logical_type.get("timeUnit"))
    return None


def _value_range(metadata: Any, index: int) -> tuple[int, int] | None:
    """Return a column's lowest and highest stored value, or None if it may hold a null or lacks statistics."""
    statistics = [metadata.row_group(group).column(index).statistics for group in range(metadata.num_row_groups)]
    if not statistics or not all(map(_bounds_every_row, statistics)):
        return None
    return min(group.min_raw for group in statistics), max(group.max_raw for group in statistics)


def _bounds_every_row(statistics: Any) -> bool:
    """Return whether a row group's statistics give a minimum and a maximum, and show that there is no null."""
    return bool(statistics and statistics.has_min_max and statistics.has_null_count and not statistics.null_count)


def _find_gaps(metadata: Any, needed: frozenset[str]) -> list[ByteRange]:
    """Return the sorted byte ranges that hold only other columns than these, and are large enough to skip.

    Only pages are ever left out: a reader also consults the indexes and Bloom filters between them.
    """
    gaps: list[ByteRange] = []
    for start, end in _chunk_ranges(metadata, _unneeded_leaves(metadata, needed)):
        if gaps and gaps[-1][1] == start:
            gaps[-1] = (gaps[-1][0], end)
        else:
            gaps.append((start, end))
    return [(start, end) for start, end in gaps if end - start >= MIN_GAP_BYTES]


def _unneeded_leaves(metadata: Any, needed: frozenset[str]) -> list[int]:
    """Return the indexes of the leaf columns that are neither a needed column nor nested in one."""
    nested_prefixes = tuple(f"{name}." for name in needed)
    paths = (metadata.schema.column(index).path for index in range(metadata.num_columns))
    return [index for index, path in enumerate(paths) if path not in needed and not path.startswith(nested_prefixes)]


def _chunk_ranges(metadata: Any, leaves: list[int]) -> list[ByteRange]:
    """Return the sorted byte ranges of these leaf columns' pages, in every row group."""
    ranges = []
    for group in range(metadata.num_row_groups):
        for index in leaves:
            chunk = metadata.row_group(group).column(index)
            if chunk.num_values:
                start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
                ranges.append((start, start + chunk.total_compressed_size))
    return sorted(ranges)
