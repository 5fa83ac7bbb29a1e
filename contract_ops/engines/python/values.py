"""Python's many kinds of value as the few that a record is judged in, and as the text that JSON would give them."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

PLAIN = frozenset({str, int, float, bool, dict, list, Decimal, datetime, date, time, bytes})
SPACES = " \t\u00a0"
EXPONENT_FROM = 1e21  # the engine's JSON reader writes a float this large with an exponent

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


def plain(value: Any) -> Any:
    """One of `PLAIN` or None where the value stands for one. Any other value is left to be of the wrong type."""
    kind = type(value)
    if value is None or kind in PLAIN:
        return value
    if kind is UUID:
        return str(value)
    if isinstance(value, Enum):
        return plain(value.value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if kind.__module__ == "numpy" and hasattr(value, "dtype"):
        return _from_numpy(value)
    for base, convert in _CONVERSIONS:
        if isinstance(value, base):
            return convert(value)
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    return time.fromisoformat(value.isoformat()) if isinstance(value, time) else value


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        return list(value)
    if value.dtype.kind == "f":
        return float(str(value))  # through text, so that a 32-bit 0.1 is 0.1
    if value.dtype.kind == "M" and value.dtype.name != "datetime64[D]":
        return value.astype("datetime64[us]").tolist()
    return value if value.dtype.kind == "m" else value.tolist()


def text(value: Any) -> str:
    """What `missingValues`, a physical length and a field without a type see of a plain value."""
    if type(value) is str:
        return value
    if type(value) in (dict, list):
        return _as_json(value, False)
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is float:
        return _float_text(value)
    if type(value) is bytes:
        return "".join(chr(b) if 32 <= b < 127 and b not in b"\\'\"" else f"\\x{b:02X}" for b in value)
    return "null" if value is None else str(value)


def identity(value: Any) -> str:
    """Its text, but objects are equal whatever the order of their keys."""
    return _as_json(value, True) if type(value) in (dict, list) else text(value)


def _as_json(value: Any, ordered: bool) -> str:
    value = plain(value)
    if type(value) is list:
        return f"[{','.join(_as_json(item, ordered) for item in value)}]"
    if type(value) is dict:
        members = [f"{_as_json(text(plain(key)), False)}:{_as_json(each, ordered)}" for key, each in value.items()]
        return f"{{{','.join(sorted(members) if ordered else members)}}}"
    bare = value is None or type(value) in (bool, int, float, Decimal)
    return text(value) if bare else json.dumps(text(value), ensure_ascii=False)


def _float_text(value: float) -> str:
    if not math.isfinite(value):
        return json.dumps(value)
    digits, _, exponent = repr(value).partition("e")
    if not exponent:
        return digits
    if 1e-6 <= abs(value) < EXPONENT_FROM:
        return f"{Decimal(repr(value)):f}" + ".0" * (abs(value) > 1)
    return f"{digits}e{int(exponent)}"
