"""Read a text column through Arrow, and keep the rows whose shape meets a predicate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from contract_ops.engines.duckdb.arrow_numpy import to_arrow, to_numpy
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.duplicate_hashes import DuplicateHashFinder, HashArray
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, WINDOW, Relation
from contract_ops.sources.arrow_batches import group_batches

_BATCH_ROWS = 8192
_GROUP_ROWS = 130_000  # whose distinct shapes share a query
_GROUP_BYTES = 8_000_000
# Past either share of a group's rows, the regular expressions are as quick on the texts themselves.
_MAX_SHAPE_SHARE = 0.05
_MAX_KEPT_SHARE = 0.05
_MIN_ROWS_TO_JUDGE = 10_000  # the last group may be too small to show such a share
_MAX_KEPT_BYTES = 64_000_000


class ScreenedRows(NamedTuple):
    """What one reading of a column has found."""

    table: str  # a temporary table of the rows that were kept, with their windows, positions and cells
    duplicate_hashes: HashArray | None  # of the texts of all rows, if they were asked for


def screen_column(
    relation: Relation, rows: str, cell: Cell, predicate: str, shape_table: bytes, with_hashes: bool
) -> ScreenedRows | None:
    """Store those of a subquery's rows whose cell meets a predicate, by testing only the distinct shapes.

    Returns None as soon as the column shows too many shapes or too many such rows for that to be quicker.
    """
    hashes = DuplicateHashFinder()
    hash_column = f", hash({cell.value}) AS hash" if with_hashes else ""
    varying, zeros = _divide_position_columns(relation)
    query = f"SELECT {', '.join(varying)}, {cell.value} AS text{hash_column} FROM {rows}"
    kept: list[Any] = []
    kept_bytes = 0
    # A query on the relation's own connection would end the stream.
    with relation.connection.cursor() as judge, relation.connection.sql(query).to_arrow_reader(_BATCH_ROWS) as reader:
        for group in group_batches(reader, _GROUP_ROWS, _GROUP_BYTES):
            found = _filter_group(group, judge, cell, predicate, shape_table)
            kept_bytes += sum(batch.nbytes for batch in found or ())
            if found is None or kept_bytes > _MAX_KEPT_BYTES:
                return None
            kept += found
            for batch in group if with_hashes else ():
                hashes.add(to_numpy(batch["hash"], np.uint64))
        kept_rows = pa.Table.from_batches(kept, reader.schema)
    columns = [*varying, *(f"0 AS {name}" for name in zeros), _cell_columns(cell)]
    table = relation.source.stage(f"SELECT {', '.join(columns)} FROM incoming", kept_rows)
    return ScreenedRows(table, hashes.distinct_duplicates() if with_hashes else None)


def _divide_position_columns(relation: Relation) -> tuple[list[str], list[str]]:
    """Return the columns of a row's window and position that must be read, and those that are 0 in every row."""
    parts = relation.source.parts
    varies = {
        WINDOW: relation.timeline is not None,
        PART: len(parts) > 1,
        FILE: any(len(part.labels) > 1 for part in parts),
        ROW: True,
    }
    return [name for name in varies if varies[name]], [name for name in varies if not varies[name]]


def _filter_group(batches: Sequence[Any], judge: Any, cell: Cell, predicate: str, table: bytes) -> list[Any] | None:
    """Return the rows of some batches whose shapes meet a predicate, or None if the shapes or those rows are many."""
    rows = max(sum(map(len, batches)), _MIN_ROWS_TO_JUDGE)
    batches = [batch for batch in batches if len(batch)]
    shapes = pa.chunked_array([to_shapes(batch["text"], table) for batch in batches], pa.string())
    encoded = shapes.dictionary_encode(null_encoding="encode").chunks  # all with one dictionary
    if not encoded:
        return []
    if len(encoded[0].dictionary) > _MAX_SHAPE_SHARE * rows:
        return None
    is_met = _test_shapes(encoded[0].dictionary, judge, cell, predicate)
    positions = [np.flatnonzero(is_met.take(to_numpy(chunk.indices, np.int32))) for chunk in encoded]
    if sum(map(len, positions)) > _MAX_KEPT_SHARE * rows:
        return None
    return [batch.take(to_arrow(own)) for batch, own in zip(batches, positions, strict=True) if len(own)]


def to_shapes(texts: Any, shape_table: bytes) -> Any:
    """Return the shape of each text in an Arrow column."""
    validity, offsets, data = texts.buffers()
    translated = pa.py_buffer(bytearray(data or b"").translate(shape_table))  # a fifth quicker than `bytes`
    return pa.Array.from_buffers(texts.type, len(texts), [validity, offsets, translated], offset=texts.offset)


def _test_shapes(shapes: Any, judge: Any, cell: Cell, predicate: str) -> Any:
    """Return for each shape whether a cell that holds it meets a predicate."""
    numbered = pa.Table.from_arrays([to_arrow(np.arange(len(shapes))), shapes], ["number", "text"])
    judge.register("shapes", numbered)
    query = f"SELECT number FROM (SELECT number, {_cell_columns(cell)} FROM shapes) WHERE {predicate}"
    is_met = np.zeros(len(shapes), np.bool_)
    is_met[[number for (number,) in judge.execute(query).fetchall()]] = True
    return is_met


def _cell_columns(cell: Cell) -> str:
    """Return a SELECT list that makes a string's cell from a column called `text`."""
    return f"text AS {cell.value}, text AS {cell.raw}, text IS NULL AS {cell.null}"
