"""Read a text column through Arrow, and keep the rows whose shape may meet a predicate."""

from __future__ import annotations

from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from contract_ops.engines.duckdb.arrow_numpy import to_arrow, to_numpy
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.duplicate_hashes import DuplicateHashFinder, HashArray
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, WINDOW, Relation

_BATCH_ROWS = 8192  # whose memory the next batch reuses
# Past either limit, the regular expressions are as quick on the texts themselves.
_MAX_SHAPES_PER_BATCH = 400
_MAX_KEPT_SHARE = 0.05
_MIN_ROWS_TO_JUDGE_SHARE = 100_000
_MAX_KEPT_BYTES = 64_000_000
# Testing new shapes takes a query, which costs as much as several batches.
_FREE_QUERIES = 4
_BATCHES_PER_QUERY = 16


class ScreenedRows(NamedTuple):
    """What one reading of a column has found."""

    table: str  # a temporary table of the rows that were kept, with their windows, positions and cells
    duplicate_hashes: HashArray | None  # of the texts of all rows, if they were asked for


def screen_column(
    relation: Relation, rows: str, cell: Cell, predicate: str, shape_table: bytes, with_hashes: bool
) -> ScreenedRows | None:
    """Store every row of a subquery whose cell meets a predicate, and few others, by testing only distinct shapes.

    Returns None as soon as the column shows too many shapes or too many such rows for that to be quicker.
    """
    hashes = DuplicateHashFinder()
    hash_column = f", hash({cell.value}) AS hash" if with_hashes else ""
    varying, zeros = _divide_position_columns(relation)
    query = f"SELECT {', '.join(varying)}, {cell.value} AS text{hash_column} FROM {rows}"
    # A query on the relation's own connection would end the stream.
    with relation.connection.cursor() as cursor, relation.connection.sql(query).to_arrow_reader(_BATCH_ROWS) as reader:
        shape_filter = _ShapeFilter(cursor, cell, predicate, shape_table)
        for batch in reader:
            if not shape_filter.add(batch):
                return None
            if with_hashes:
                hashes.add(to_numpy(batch["hash"], np.uint64))
        kept_rows = pa.Table.from_batches(shape_filter.kept, reader.schema).combine_chunks()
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


class _ShapeFilter:
    """Keeps the rows of Arrow batches, apart from those whose shape is known not to meet a predicate."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, cell: Cell, predicate: str, shape_table: bytes) -> None:
        self.kept: list[Any] = []
        self._connection = connection
        self._query = f"SELECT text FROM (SELECT text, {_cell_columns(cell)} FROM shapes) WHERE {predicate}"
        self._shape_table = shape_table
        self._is_met: dict[str | None, bool] = {}  # by shape
        self._batches = self._queries = self._rows = self._kept_rows = self._kept_bytes = 0

    def add(self, batch: Any) -> bool:
        """Filter a batch by its column `text`. Returns false if the shapes or the kept rows have become too many."""
        encoded = to_shapes(batch["text"], self._shape_table).dictionary_encode(null_encoding="encode")
        if len(encoded.dictionary) > _MAX_SHAPES_PER_BATCH:
            return False
        self._batches += 1
        self._rows += len(batch)
        is_kept = self._may_meet_predicate(encoded.dictionary)
        if any(is_kept):
            positions = np.flatnonzero(np.array(is_kept).take(to_numpy(encoded.indices, np.int32)))
            self.kept.append(batch.take(to_arrow(positions)))
            self._kept_rows += len(positions)
            self._kept_bytes += self.kept[-1].get_total_buffer_size()
        max_rows = _MAX_KEPT_SHARE * max(self._rows, _MIN_ROWS_TO_JUDGE_SHARE)
        return self._kept_rows <= max_rows and self._kept_bytes <= _MAX_KEPT_BYTES

    def _may_meet_predicate(self, distinct_shapes: Any) -> list[bool]:
        """Return for each shape whether it meets the predicate, or true if it is new and no query can be spared."""
        shapes = distinct_shapes.to_pylist()
        can_query = self._queries < _FREE_QUERIES + self._batches // _BATCHES_PER_QUERY
        if can_query and any(shape not in self._is_met for shape in shapes):
            self._queries += 1
            self._connection.register("shapes", pa.Table.from_arrays([distinct_shapes], ["text"]))
            meeting = {shape for (shape,) in self._connection.execute(self._query).fetchall()}
            self._is_met |= {shape: shape in meeting for shape in shapes}
        return [self._is_met.get(shape, True) for shape in shapes]


def to_shapes(texts: Any, shape_table: bytes) -> Any:
    """Return the shape of each text in an Arrow column."""
    validity, offsets, data = texts.buffers()
    translated = pa.py_buffer(bytearray(data or b"").translate(shape_table))  # a fifth quicker than `bytes`
    return pa.Array.from_buffers(texts.type, len(texts), [validity, offsets, translated], offset=texts.offset)


def _cell_columns(cell: Cell) -> str:
    """Return a SELECT list that makes a string's cell from a column called `text`."""
    return f"text AS {cell.value}, text AS {cell.raw}, text IS NULL AS {cell.null}"
