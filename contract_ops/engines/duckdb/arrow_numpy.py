"""Arrow columns as NumPy arrays, without a copy. Arrow's own `to_numpy` would spend a second importing pandas."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(column: Any, kind: Any) -> Any:
    """Where the column is null, this holds any number."""
    return np.frombuffer(column.buffers()[1] or b"", kind)[column.offset :][: len(column)]


def to_arrow(counts: NDArray[np.int64]) -> Any:
    return pa.Array.from_buffers(pa.int64(), len(counts), [None, pa.py_buffer(counts)])


def to_booleans(column: Any) -> NDArray[np.bool_]:
    """Of a boolean column with no nulls."""
    return np.unpackbits(np.frombuffer(column.buffers()[1] or b"", np.uint8), bitorder="little").view(np.bool_)[
        column.offset :
    ][: len(column)]


def to_numpy_filled(column: Any, kind: Any, null: float) -> Any:
    values = to_numpy(column, kind)
    return np.where(to_booleans(column.is_null()), kind(null), values) if column.null_count else values


def to_utf8(texts: Any) -> tuple[memoryview, NDArray[np.int32]]:
    """A text column's UTF-8, and where in it each text begins and the last one ends."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1]
    return memoryview(data or b"")[edges[0] : edges[-1]], edges - edges[0]
