"""Reduce Python's many kinds of value to a few built-in types, and write those as the text that JSON would give."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

PLAIN_TYPES = frozenset({str, int, float, bool, dict, list, Decimal, datetime, date, time, bytes})
SPACES = " \t\u00a0"
MIN_FLOAT_WITH_EXPONENT = 1e21  # DuckDB's JSON reader writes a float this large with an exponent
_MIN_FLOAT_WITHOUT_EXPONENT = 1e-6  # and also one that is smaller than this

_CONVERSIONS: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (Decimal, Decimal),
    (UUID, str),
    ((bytes, bytearray, memoryview), bytes),
    (Mapping, dict),
    ((list, tuple, set, frozenset), list),
)


def to_plain(value: Any) -> Any:
    """Convert a value to one of `PLAIN_TYPES`, or to None if it stands for a null.

    A value that stands for none of them is returned as it is, and will be of the wrong type.
    """
    kind = type(value)
    if value is None or kind in PLAIN_TYPES:
        return value
    if kind is UUID:
        return str(value)
    if isinstance(value, Enum):
        return to_plain(value.value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if kind.__module__ == "numpy" and hasattr(value, "dtype"):
        return _from_numpy(value)
    return _from_subclass(value)


def _from_subclass(value: Any) -> Any:
    """Convert an instance of a subclass, or a collection of another kind, to the built-in type that it stands for."""
    for base, convert in _CONVERSIONS:
        if isinstance(value, base):
            return convert(value)
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    return time.fromisoformat(value.isoformat()) if isinstance(value, time) else value


def _from_numpy(value: Any) -> Any:
    """Convert a NumPy scalar or array to a built-in value."""
    if value.ndim:
        return list(value)
    if value.dtype.kind == "f":
        return float(str(value))  # through text, so that a 32-bit 0.1 is 0.1
    if value.dtype.kind == "M" and value.dtype.name != "datetime64[D]":
        return value.astype("datetime64[us]").tolist()
    return value if value.dtype.kind == "m" else value.tolist()


def to_text(value: Any) -> str:
    """Return a plain value as text, as `missingValues`, a physical length and a field without a type see it."""
    if type(value) is str:
        return value
    if type(value) in (dict, list):
        return _to_json(value, sort_keys=False)
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is float:
        return _float_to_text(value)
    if type(value) is bytes:
        return "".join(map(_byte_to_text, value))
    return "null" if value is None else str(value)


def _byte_to_text(byte: int) -> str:
    """Return a byte as DuckDB prints it: printable ASCII as itself, and quotes and all else as a hex escape."""
    character = chr(byte)
    is_safe = character.isascii() and character.isprintable() and character not in "\\'\""
    return character if is_safe else f"\\x{byte:02X}"


def to_canonical_text(value: Any) -> str:
    """Return a plain value as text in which equal objects are the same, whatever the order of their keys."""
    return _to_json(value, sort_keys=True) if type(value) in (dict, list) else to_text(value)


def _to_json(value: Any, sort_keys: bool) -> str:
    """Write a value as compact JSON, as DuckDB does."""
    value = to_plain(value)
    if type(value) is list:
        return f"[{','.join(_to_json(item, sort_keys) for item in value)}]"
    if type(value) is dict:
        keys = [json.dumps(to_text(to_plain(key)), ensure_ascii=False) for key in value]
        members = [f"{key}:{_to_json(member, sort_keys)}" for key, member in zip(keys, value.values(), strict=True)]
        return f"{{{','.join(sorted(members) if sort_keys else members)}}}"
    is_unquoted = value is None or type(value) in (bool, int, float, Decimal)
    return to_text(value) if is_unquoted else json.dumps(to_text(value), ensure_ascii=False)


def _float_to_text(value: float) -> str:
    """Write a float as DuckDB's JSON reader does."""
    if not math.isfinite(value):
        return json.dumps(value)
    digits, _, exponent = repr(value).partition("e")
    if not exponent:
        return digits
    if _MIN_FLOAT_WITHOUT_EXPONENT <= abs(value) < MIN_FLOAT_WITH_EXPONENT:
        written_out = f"{Decimal(repr(value)):f}"
        return f"{written_out}.0" if abs(value) > 1 else written_out
    return f"{digits}e{int(exponent)}"
