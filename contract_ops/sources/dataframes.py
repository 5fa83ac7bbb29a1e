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
    names, arrays = _columns(frame, source.declared_columns)
    table = pa.table(
        [*arrays, np.arange(1, len(arrays[0] if arrays else ()) + 1)], [*(f"c{i}" for i in range(len(names))), "row"]
    )
    view = unique_sql_name()
    source.connection.register(view.strip('"'), table)
    types = source.connection.sql(f"FROM {view}").types
    columns = tuple(
        SourceColumn(name, f"c{index}", ColumnForm.NATIVE, types[index]) for index, name in enumerate(names)
    )
    source.parts.append(SourcePart(relation=view, columns=columns, labels=("",), row_number_sql='"row"'))


def _columns(frame: Any, declared: tuple[str, ...]) -> tuple[list[str], list[Any]]:
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        index = [name for name in frame.index.names if name in declared and name not in frame.columns]
        named = [*((name, frame.index.get_level_values(name)) for name in index), *frame.items()]
        return [str(name) for name, _ in named], [_from_pandas(series) for _, series in named]
    frame = frame.collect() if hasattr(frame, "collect") else frame
    if not hasattr(frame, "__arrow_c_stream__"):
        raise ContractOpsError(f"data must be a path, or a pandas, Polars or Arrow table, not a {type(frame).__name__}")
    table = pa.table(frame.to_arrow() if hasattr(frame, "to_arrow") else frame)
    return table.column_names, [_widened(column) for column in table.columns]


def _from_pandas(series: Any) -> Any:
    if series.dtype == object and len({type(value) for value in series.dropna()}) > 1:
        return json_array(series.where(series.notna(), None))  # Arrow would quietly coerce some mixtures
    try:
        return _widened(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError):
        return json_array(series.astype(object).where(series.notna(), None))


def _widened(column: Any) -> Any:
    return column.cast(pa.float32()) if column.type == pa.float16() else column


def json_array(values: Iterable[Any]) -> Any:
    """Values of mixed types, each of which JSON keeps apart."""
    return pa.array([to_json_text(value) for value in values], pa.json_())


def to_json_text(value: Any) -> str | None:
    return None if value is None else json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind != "M":
        return value.tolist()
    if isinstance(value, Decimal):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
