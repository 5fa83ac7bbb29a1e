"""Hand rows that Python has read to DuckDB, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from contract_ops.sources.model import Source

_BATCH_CELLS = 500_000


def group_batches(batches: Iterable[Any], rows: int, nbytes: int | None = None) -> Iterator[list[Any]]:
    """Arrow batches in order, in groups that each end on reaching this many rows or bytes."""
    group, length, size = [], 0, 0
    for batch in batches:
        group.append(batch)
        length += len(batch)
        if length >= rows or (nbytes and (size := size + batch.nbytes) >= nbytes):
            yield group
            group, length, size = [], 0, 0
    if group:
        yield group


def stage_rows(source: Source, rows: Iterable[Sequence[object]], types: Sequence[Any]) -> str:
    """Returns a table with the columns c0, c1, ... of these Arrow types."""
    import pyarrow as pa

    schema = pa.schema([(f"c{index}", kind) for index, kind in enumerate(types)])
    table, remaining = source.stage("FROM incoming", schema.empty_table()), iter(rows)
    while batch := list(islice(remaining, max(_BATCH_CELLS // len(types), 1))):
        columns = [pa.array(values, kind) for values, kind in zip(zip(*batch, strict=True), schema.types, strict=True)]
        source.connection.from_arrow(pa.table(columns, schema=schema)).insert_into(table)
    return table
