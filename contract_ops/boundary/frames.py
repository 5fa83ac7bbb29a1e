"""Return the rows of a split as the kind of table that they came in: a pandas frame or an Arrow table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

_RETURNED_METADATA_COLUMNS = ("_violations", "_source", "_position")  # which `split` adds to the rejected rows

# The accepted columns that needed no conversion, each with its index in the given table, counted from the end.
KeptColumns = Mapping[str, int]


def divide_pandas(frame: Any, accepted: Any, letters: Any, kept: KeptColumns) -> tuple[Any, Any]:
    """Return the accepted and the rejected rows of a pandas frame. The `kept` columns are taken from the frame."""
    is_rejected = _rejected_mask(len(frame), letters)
    good = to_pandas(accepted)
    for name, index in kept.items():
        if index >= -len(frame.columns):  # else it is a level of the frame's index
            good[name] = frame.iloc[~is_rejected, index].reset_index(drop=True)
    metadata = {name: letters[name].to_pylist() for name in _RETURNED_METADATA_COLUMNS}
    return good, frame.iloc[is_rejected].assign(**metadata)


def divide_arrow(table: Any, accepted: Any, letters: Any, kept: KeptColumns) -> tuple[Any, Any]:
    """Return the accepted and the rejected rows of an Arrow table. The `kept` columns are taken from the table."""
    is_rejected = _rejected_mask(len(table), letters)
    good = accepted
    for name, index in kept.items():  # a field's metadata may be part of its type, as for a Polars enum
        position = accepted.column_names.index(name)
        good = good.set_column(position, table.field(index).with_name(name), _filter(table[index], ~is_rejected))
    bad = pa.table([_filter(column, is_rejected) for column in table.columns], schema=table.schema.remove_metadata())
    for name in _RETURNED_METADATA_COLUMNS:
        bad = bad.append_column(name, letters[name])
    return good, bad


def to_pandas(table: Any) -> Any:
    """Convert an Arrow table to a pandas frame without changing a value."""
    import pandas as pd

    series = {name: _to_series(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    return pd.DataFrame(series, index=pd.RangeIndex(len(table)), copy=False)


def _to_series(column: Any) -> Any:
    """Convert an Arrow column to pandas' usual type for it, or leave it in Arrow if that type cannot hold it."""
    import pandas as pd

    if column.null_count and pa.types.is_integer(column.type):  # which would become floats
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    try:
        return column.to_pandas()
    except (pa.ArrowException, ValueError, OverflowError):  # as for a time of day in nanoseconds
        return pd.arrays.ArrowExtensionArray(column)


def _rejected_mask(row_count: int, letters: Any) -> Any:
    """Return for each row whether a letter points to it."""
    mask = np.zeros(row_count, dtype=bool)
    mask[letters["_position"].to_numpy() - 1] = True
    return mask


def _filter(column: Any, mask: Any) -> Any:
    """Return the values of an Arrow column where the mask is true."""
    if not mask.any():  # Arrow's filter crashes on an empty run-end encoding
        return column[:0]
    try:
        return column.filter(mask)
    except pa.ArrowNotImplementedError:  # as for a string view, which Arrow can only slice
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
        return pa.chunked_array([chunk for start, end in edges for chunk in column[start:end].chunks], column.type)
