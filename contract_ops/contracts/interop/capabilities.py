"""Which parts of a contract's field each schema format can express.

Exporting and merging share these answers, so that a contract never differs from its own export.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from contract_ops.contracts.constraints import BOUND_OPTIONS
from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, PROTOBUF, SQL
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.contracts.physical_types import INTEGER_FORMATS

# The `logicalTypeOptions` of each logical type that JSON Schema has too, under the same name.
JSON_SCHEMA_OPTIONS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "integer": (*BOUND_OPTIONS, "multipleOf"),
    "number": (*BOUND_OPTIONS, "multipleOf"),
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}
JSON_SCHEMA_TEXT_FORMATS = ("email", "uuid", "uri", "hostname", "ipv4", "ipv6")  # those that both standards have

_IDENTIFIER = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_AVRO_NAMED_TYPE = re.compile(r"(record|enum|binary)\(([A-Za-z_][A-Za-z0-9_]*)(?:, ?([0-9]{1,9}))?\)")
_STORED_TYPE_BY_FORMAT = {
    **{number_format: stored_type for stored_type, number_format in INTEGER_FORMATS.items()},
    "f32": "FLOAT",
    "f64": "DOUBLE",
}
_FITS_INT32 = {"TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT"}


class AvroNamedType(NamedTuple):
    """An Avro record, enum or fixed type, as a physical type such as `enum(Status)` or `binary(Hash, 16)` gives it."""

    kind: str  # record, enum or binary
    name: str
    size: str | None


def to_identifier(name: str) -> str:
    """Return the nearest name that Avro and Protobuf allow."""
    return name if _IDENTIFIER.fullmatch(name) else re.sub("^(?=[0-9]|$)|[^A-Za-z0-9_]", "_", name)


def avro_named_type(field: Field) -> AvroNamedType | None:
    """Return the named Avro type that a field's physical type spells, if it spells one."""
    match = _AVRO_NAMED_TYPE.fullmatch(field.physical.spelling) if field.physical else None
    if not match or match[2] == "max":  # SQL Server's `binary(max)`
        return None
    return AvroNamedType(kind=match[1], name=match[2], size=match[3])


def fractional_second_digits(field: Field) -> int | None:
    """Return the 3, 6 or 9 digits that hold a time's fraction of a second, if its physical type gives a precision."""
    match = re.search(r"\(([0-9])\)", field.physical.spelling) if field.physical else None
    if not match or logical_type_of(field) not in TEMPORAL_TYPES:
        return None
    return max(3, math.ceil(int(match[1]) / 3) * 3)


def logical_type_of(field: Field) -> str | None:
    """Return a field's declared logical type, or else the one that its physical type implies."""
    return field.type or (field.physical.logical if field.physical else None)


def stored_types_of(field: Field) -> tuple[str, ...]:
    """Return the DuckDB types that a field may be stored as, the likeliest first; none if the contract does not say."""
    if field.physical and field.physical.kinds and field.physical.logical == logical_type_of(field):
        return field.physical.kinds
    stored_type = _STORED_TYPE_BY_FORMAT.get(str(field.options.get("format")))
    return (stored_type,) if stored_type and field.type in NUMERIC_TYPES else ()


def stored_types_in_format(field: Field, schema_format: str) -> tuple[str, ...]:
    """Return the stored types that a format would use for a field: Avro's int also stands for a smallint."""
    stored_types = stored_types_of(field)
    if schema_format == SQL:
        return stored_types
    if logical_type_of(field) != "integer":
        return tuple("TIME" if stored_type == "TIMETZ" else stored_type for stored_type in stored_types)
    if schema_format == PROTOBUF and stored_types and stored_types[0] in ("UINTEGER", "UBIGINT"):
        return stored_types
    return tuple("INTEGER" if stored_type in _FITS_INT32 else "BIGINT" for stored_type in stored_types)


def has_custom_time_format(field: Field) -> bool:
    """Return whether a date or time is text in a pattern of the contract's own, and not in ISO 8601."""
    return field.type in TEMPORAL_TYPES and field.options.get("format", ISO_8601) not in (ISO_8601, "yyyy-MM-dd")


def is_never_null(field: Field, parent: Field | None) -> bool:
    """Return whether a field is required, is part of the primary key, or is listed as required by its parent."""
    required_by_parent = parent is not None and field.name in parent.options.get("required", ())
    return field.required or field.key_position is not None or required_by_parent


def can_express_enum(field: Field, schema_format: str) -> bool:
    """Return whether a format could list a field's allowed values. Avro and Protobuf can list only identifiers."""
    if schema_format in (AVRO, PROTOBUF):
        all_identifiers = all(isinstance(value, str) and _IDENTIFIER.fullmatch(value) for value in field.enum or ())
        return logical_type_of(field) == "string" and all_identifiers and "BLOB" not in stored_types_of(field)
    if field.type is None:
        return schema_format == JSON_SCHEMA
    return field.type in ("string", "boolean", *NUMERIC_TYPES)


def expressible_options(field: Field, schema_format: str) -> tuple[str, ...]:
    """Return the names of the `logicalTypeOptions` that a format could express for a field."""
    if schema_format == SQL:
        return BOUND_OPTIONS if field.type in NUMERIC_TYPES else ()
    if schema_format != JSON_SCHEMA:
        return ()
    options = JSON_SCHEMA_OPTIONS.get(field.type or "", ())
    if "format" in field.options and field.options["format"] not in JSON_SCHEMA_TEXT_FORMATS:
        return tuple(option for option in options if option != "format")
    return options
