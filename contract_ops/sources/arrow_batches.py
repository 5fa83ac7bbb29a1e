"""Move rows from Python to DuckDB in Arrow batches of a bounded size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from contract_ops.sources.model import Source

_MAX_BATCH_CELLS = 500_000


def group_batches(batches: Iterable[Any], rows: int, nbytes: int | None = None) -> Iterator[list[Any]]:
    """Yield Arrow batches in order, in groups that each end on reaching this many rows or bytes."""
    group: list[Any] = []
    group_rows = group_bytes = 0
    for batch in batches:
        group.append(batch)
        group_rows += len(batch)
        if nbytes:  # measuring a batch is not free
            group_bytes += batch.nbytes
        if group_rows >= rows or (nbytes and group_bytes >= nbytes):
            yield group
            group = []
            group_rows = group_bytes = 0
    if group:
        yield group


def stage_rows(source: Source, rows: Iterable[Sequence[object]], types: Sequence[Any], listed_cells: int = 0) -> str:
    """Store rows in a temporary table whose columns c0, c1, ... have these Arrow types, and return its name.

    `listed_cells` is how many more cells each row has inside lists.
    """
    import pyarrow as pa

    schema = pa.schema([(f"c{index}", arrow_type) for index, arrow_type in enumerate(types)])
    table = source.stage("FROM incoming", schema.empty_table())
    rows_per_batch = max(_MAX_BATCH_CELLS // (len(types) + listed_cells), 1)
    remaining = iter(rows)
    while batch := list(islice(remaining, rows_per_batch)):
        columns = zip(*batch, strict=True)
        arrays = [pa.array(values, arrow_type) for values, arrow_type in zip(columns, schema.types, strict=True)]
        source.connection.from_arrow(pa.table(arrays, schema=schema)).insert_into(table)
    return table
