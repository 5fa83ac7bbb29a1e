"""Turn the rows that a driver gives as Python values into Arrow."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa


def to_batch(rows: Sequence[Sequence[Any]], schema: Any) -> Any:
    """Return some rows as an Arrow batch of a schema. Raises one of Arrow's errors if a value does not fit."""
    columns = zip(*rows, strict=True)
    arrays = [_to_array(values, arrow_type) for values, arrow_type in zip(columns, schema.types, strict=True)]
    return pa.record_batch(arrays, schema=schema)


def _to_array(values: Sequence[Any], arrow_type: Any) -> Any:
    """Return a column's values in an Arrow type, without rounding any."""
    if pa.types.is_integer(arrow_type) and not set(map(type, values)) <= {int, type(None)}:
        return pa.array(values).cast(arrow_type)  # which refuses a fraction, where the constructor would cut it off
    try:
        return pa.array(values, arrow_type)
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        if pa.types.is_string(arrow_type):
            return pa.array(map(_to_text, values), arrow_type)
        return pa.array(values).cast(arrow_type)


def _to_text(value: Any) -> str | None:
    """Return a value as text. One that the driver has parsed from JSON or an array is written as JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return json.dumps(value, default=str) if isinstance(value, dict | list | bool) else str(value)
