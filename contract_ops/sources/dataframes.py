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
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart, unique_sql_name


def read_dataframe(source: Source, frame: Any) -> None:
    """Add a data frame to the source, as a view of its Arrow columns with the rows numbered from 1."""
    is_pandas = hasattr(frame, "iloc") and hasattr(frame, "columns")
    names, arrays = _pandas_columns(frame, source.declared_columns) if is_pandas else _arrow_columns(frame)
    row_count = len(arrays[0]) if arrays else 0
    aliases = [f"c{index}" for index in range(len(names))]
    view = unique_sql_name()
    source.connection.register(view.strip('"'), pa.table([*arrays, np.arange(1, row_count + 1)], [*aliases, "row"]))
    types = source.connection.sql(f"FROM {view}").types
    columns = [SourceColumn(name, aliases[index], ColumnForm.NATIVE, types[index]) for index, name in enumerate(names)]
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
    return table.column_names, [_widen_half_floats(column) for column in table.columns]


def _series_to_arrow(series: Any) -> Any:
    """Convert a pandas series to an Arrow array, which holds JSON if no one type fits all its values."""
    if series.dtype == object and len({type(value) for value in series.dropna()}) > 1:
        return json_array(series.where(series.notna(), None))  # Arrow would quietly coerce some mixtures
    try:
        return _widen_half_floats(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError):
        return json_array(series.astype(object).where(series.notna(), None))


def _widen_half_floats(column: Any) -> Any:
    """Cast a column of 16-bit floats, which DuckDB lacks, to 32 bits."""
    return column.cast(pa.float32()) if column.type == pa.float16() else column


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
