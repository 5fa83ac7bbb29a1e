"""Tell whether a column's own type, in a format that has types, can hold a declared field."""

from __future__ import annotations

from collections.abc import Callable

from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.engines.duckdb.casting.datetimes import is_native_time
from contract_ops.engines.duckdb.casting.expressions import RawValue
from contract_ops.engines.duckdb.casting.numbers import NUMBER_KINDS
from contract_ops.sources.model import ColumnForm

_TEXT_KINDS = ("varchar", "enum", "uuid")

# For each logical type, whether a native column can hold a field of that type.
_CAN_HOLD: dict[str, Callable[[RawValue, Field], bool]] = {
    "string": lambda raw, field: raw.kind in _TEXT_KINDS or (raw.kind == "blob" and _is_binary(field)),
    "boolean": lambda raw, _: raw.kind == "boolean",
    **dict.fromkeys(NUMERIC_TYPES, lambda raw, _: raw.kind in NUMBER_KINDS),
    **dict.fromkeys(TEMPORAL_TYPES, lambda raw, field: raw.kind == "varchar" or is_native_time(raw, field)),
    **dict.fromkeys(("array", "vector"), lambda raw, _: raw.kind in ("list", "array")),
    **dict.fromkeys(("object", "map"), lambda raw, _: raw.kind in ("struct", "map")),
}


def can_hold(raw: RawValue, field: Field) -> bool:
    """Return whether a column's type can hold a field's. This is true if either of them has no type."""
    if raw.form is not ColumnForm.NATIVE or field.type is None:
        return True
    return is_json_in_text(raw, field) or _CAN_HOLD[field.type](raw, field)


def is_json_in_text(raw: RawValue, field: Field) -> bool:
    """Return whether a nested field is stored in a text column, as its physical type JSON allows."""
    return field.type in NESTED_TYPES and raw.kind == "varchar" and has_physical_kind(field, "JSON")


def has_physical_kind(field: Field, kind: str) -> bool:
    """Return whether a field declares a physical type of this kind, such as JSON."""
    return field.physical is not None and kind in field.physical.kinds


def _is_binary(field: Field) -> bool:
    """Return whether a string field is declared to hold bytes."""
    return field.options.get("format") == "binary" or has_physical_kind(field, "BLOB")
