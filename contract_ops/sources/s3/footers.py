"""What a Parquet file's footer says of its rows' times, and of where its columns are."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from contract_ops.common import sql
from contract_ops.sources.model import Selection, normalize_name

ByteRange = tuple[int, int]

MIN_GAP_BYTES = 256 * 1024  # bytes; less is fetched faster than another request is made

_DAY = 86_400_000_000
_NANOSECONDS = {"milliseconds": 1_000_000, "microseconds": 1000, "nanoseconds": 1}
_YEAR_ONE, _YEAR_9999 = -62_135_596_800_000_000, 253_370_764_800_000_000  # beyond them lie the infinities


@dataclass(frozen=True)
class ParquetFooter:
    rows: int
    has_time: bool  # a column of its own, which wins over a folder of that name
    latest: datetime | None  # of its rows, if each is sure to have a time
    columns: dict[bool, frozenset[str]]  # that are wanted, by whether the file is early
    gaps: dict[bool, list[ByteRange]]  # the bytes of the others


def read_footer(path: Path, selection: Selection) -> ParquetFooter | None:
    """None if it cannot be understood. The file is then fetched whole, and its reader says what is wrong."""
    try:
        metadata = pq.read_metadata(path)
        names = metadata.schema.to_arrow_schema().names
    except (pa.ArrowException, OSError):
        return None
    times = [name for name in names if normalize_name(name) == selection.time_column]
    columns = {
        early: frozenset(name for name in names if selection.needs_column(name, early)) for early in (False, True)
    }
    return ParquetFooter(
        rows=metadata.num_rows,
        has_time=bool(times),
        latest=_latest(metadata, times[0], selection.expects_dates) if len(times) == 1 else None,
        columns=columns,
        gaps={early: _gaps(metadata, wanted) for early, wanted in columns.items()},
    )


def _latest(metadata: Any, name: str, dates: bool) -> datetime | None:
    leaves = [i for i in range(metadata.num_columns) if metadata.schema.column(i).path == name]
    if len(leaves) != 1 or (column := metadata.schema.column(leaves[0])).name != name or column.max_repetition_level:
        return None
    kind = json.loads(column.logical_type.to_json())
    units = {"Date": _DAY * 1000, "Timestamp": None if dates else _NANOSECONDS.get(kind.get("timeUnit"))}
    unit = units.get(kind["Type"])
    groups = [metadata.row_group(i).column(leaves[0]).statistics for i in range(metadata.num_row_groups)]
    if not (unit and groups and all(s and s.has_min_max and s.has_null_count and not s.null_count for s in groups)):
        return None
    lowest, highest = min(s.min_raw for s in groups), max(s.max_raw for s in groups)
    if lowest <= -(2**63 - 1) or lowest * unit // 1000 < _YEAR_ONE or highest * unit // 1000 > _YEAR_9999:
        return None
    return sql.from_microseconds(highest * unit // 1000)


def _gaps(metadata: Any, wanted: frozenset[str]) -> list[ByteRange]:
    """Only pages are ever left out: a reader also consults the indexes and Bloom filters between them."""
    inside = tuple(f"{name}." for name in wanted)
    paths = (metadata.schema.column(index).path for index in range(metadata.num_columns))
    unwanted = [index for index, path in enumerate(paths) if path not in wanted and not path.startswith(inside)]
    chunks = (metadata.row_group(group).column(index) for group in range(metadata.num_row_groups) for index in unwanted)
    gaps: list[ByteRange] = []
    for start, size in sorted((_start(chunk), chunk.total_compressed_size) for chunk in chunks if chunk.num_values):
        joined = gaps.pop()[0] if gaps and gaps[-1][1] == start else start
        gaps.append((joined, start + size))
    return [(start, end) for start, end in gaps if end - start >= MIN_GAP_BYTES]


def _start(chunk: Any) -> int:
    return int(min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset))
