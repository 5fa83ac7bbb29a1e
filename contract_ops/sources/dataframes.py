"""Read a pandas, Polars or Arrow table."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from contract_ops.common.errors import ContractOpsError
from contract_ops.sources.arrow_types import arrow_leaves, readable_type, with_wide_numbers
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart, unique_sql_name


def read_dataframe(source: Source, frame: Any) -> None:
    """Add a data frame to the source, as a view of its Arrow columns with the rows numbered from 1."""
    is_pandas = hasattr(frame, "iloc") and hasattr(frame, "columns")
    names, arrays = _pandas_columns(frame, source.declared_columns) if is_pandas else _arrow_columns(frame)
    row_count = len(arrays[0]) if arrays else 0
    aliases = [f"c{index}" for index in range(len(names))]
    view = unique_sql_name()
    readable = pa.table([*map(_to_readable, arrays), np.arange(1, row_count + 1)], [*aliases, "row"])
    source.connection.register(view.strip('"'), readable)
    types = source.connection.sql(f"FROM {view}").types
    columns = [
        SourceColumn(
            name,
            aliases[index],
            ColumnForm.NATIVE,
            with_wide_numbers(types[index], arrays[index].type),
            json_stands_in=is_pandas and arrays[index].type == pa.json_(),
        )
        for index, name in enumerate(names)
    ]
    source.parts.append(SourcePart(relation=view, columns=tuple(columns), labels=("",), row_number_sql='"row"'))


def _pandas_columns(frame: Any, declared_columns: tuple[str, ...]) -> tuple[list[str], list[Any]]:
    """Return the names and Arrow arrays of a pandas frame's columns, after any declared levels of its index."""
    levels = [name for name in frame.index.names if name in declared_columns and name not in frame.columns]
    columns = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    return [str(name) for name, _ in columns], [_series_to_arrow(series) for _, series in columns]


def _arrow_columns(frame: Any) -> tuple[list[str], list[Any]]:
    """Return the names and Arrow arrays of the columns of a Polars frame, lazy or not, or of an Arrow table."""
    if hasattr(frame, "collect"):
        frame = frame.collect()
    if not hasattr(frame, "__arrow_c_stream__"):
        raise ContractOpsError(f"data must be a path, or a pandas, Polars or Arrow table, not a {type(frame).__name__}")
    table = pa.table(frame.to_arrow() if hasattr(frame, "to_arrow") else frame)
    return table.column_names, table.columns


def _series_to_arrow(series: Any) -> Any:
    """Convert a pandas series to an Arrow array, which holds JSON if no one type fits all its values."""
    if series.dtype == object and len({type(value) for value in series.dropna()}) > 1:
        return json_array(series.where(series.notna(), None))  # Arrow would quietly coerce some mixtures
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return json_array(series.astype(object).where(series.notna(), None))


def _to_readable(column: Any) -> Any:
    """Return an Arrow column in a type that DuckDB reads without loss. A union becomes JSON."""
    if any(map(pa.types.is_union, arrow_leaves(column.type))):
        return json_array(column.to_pylist())
    if _needs_nanoseconds(column):
        return column.cast(pa.int64())  # as Parquet holds it, for DuckDB's intervals have only microseconds
    target = readable_type(column.type)
    try:
        return column if target == column.type else column.cast(target)
    except pa.ArrowNotImplementedError:  # as for a list view
        return json_array(column.to_pylist())


def _needs_nanoseconds(column: Any) -> bool:
    """Return whether an Arrow column holds a duration that is no whole number of microseconds."""
    if column.type != pa.duration("ns"):
        return False
    in_microseconds = column.cast(pa.duration("us"), safe=False)
    return not in_microseconds.cast(column.type).equals(column)


def json_array(values: Iterable[Any]) -> Any:
    """Return values of mixed types as an Arrow array of JSON, in which each keeps its type."""
    return pa.array([to_json_text(value) for value in values], pa.json_())


def to_json_text(value: Any) -> str | None:
    """Return a Python or NumPy value as JSON text. None stays None."""
    return None if value is None else json.dumps(value, default=_to_json_compatible)


def _to_json_compatible(value: Any) -> Any:
    """Convert a value that `json` cannot write to a number, a list or text."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind != "M":  # M is datetime64
        return value.tolist()
    if isinstance(value, Decimal):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
