"""View Arrow columns as NumPy arrays, without a copy. Arrow's own `to_numpy` would spend a second importing pandas."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(column: Any, dtype: Any) -> Any:
    """Return a numeric column's values. Where the column is null, the array holds an arbitrary number."""
    return np.frombuffer(column.buffers()[1] or b"", dtype)[column.offset :][: len(column)]


def to_arrow(counts: NDArray[np.int64]) -> Any:
    """Return an array of 64-bit integers as an Arrow column."""
    return pa.Array.from_buffers(pa.int64(), len(counts), [None, pa.py_buffer(counts)])


def to_booleans(column: Any) -> NDArray[np.bool_]:
    """Return the values of a boolean column that has no nulls."""
    packed = np.frombuffer(column.buffers()[1] or b"", np.uint8)
    flags = np.unpackbits(packed, bitorder="little").view(np.bool_)
    return flags[column.offset :][: len(column)]


def to_numpy_filled(column: Any, dtype: Any, fill_value: float) -> Any:
    """Return a numeric column's values, with `fill_value` where the column is null."""
    values = to_numpy(column, dtype)
    return np.where(to_booleans(column.is_null()), dtype(fill_value), values) if column.null_count else values


def to_utf8(texts: Any) -> tuple[memoryview, NDArray[np.int32]]:
    """Return a text column's bytes, and the offsets at which each text begins and the last one ends."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1]
    return memoryview(data or b"")[edges[0] : edges[-1]], edges - edges[0]
