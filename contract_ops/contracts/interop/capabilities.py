"""Which parts of a contract's field each format can express. Export and comparison share these answers."""

from __future__ import annotations

import re

from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, PROTOBUF, SQL
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.contracts.physical_types import INTEGER_FORMATS
from contract_ops.contracts.tables import BOUND_OPTIONS

JSON_OPTIONS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "integer": (*BOUND_OPTIONS, "multipleOf"),
    "number": (*BOUND_OPTIONS, "multipleOf"),
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}
JSON_FORMATS = ("email", "uuid", "uri", "hostname", "ipv4", "ipv6")  # those that both standards have

_SYMBOL = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_AVRO_NAME = re.compile(r"(record|enum|binary)\(([A-Za-z_][A-Za-z0-9_]*)(?:, ?([0-9]{1,9}))?\)")
_BY_FORMAT = {bits: kind for kind, bits in INTEGER_FORMATS.items()} | {"f32": "FLOAT", "f64": "DOUBLE"}
_FITS_INT = {"TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT"}


def symbol(name: str) -> str:
    """The nearest name that Avro and Protobuf allow."""
    return name if _SYMBOL.fullmatch(name) else re.sub("^(?=[0-9]|$)|[^A-Za-z0-9_]", "_", name)


def avro_name(field: Field) -> tuple[str, str, str | None] | None:
    """The kind, name and size in a physical type such as `enum(Status)` or `binary(Hash, 16)`."""
    match = _AVRO_NAME.fullmatch(field.physical.spelling) if field.physical else None
    return (match[1], match[2], match[3]) if match and match[2] != "max" else None


def second_digits(field: Field) -> int | None:
    """The 3, 6 or 9 digits that hold a time's fraction of a second, where its physical type says."""
    match = re.search(r"\(([0-9])\)", field.physical.spelling) if field.physical else None
    return max(3, (int(match[1]) + 2) // 3 * 3) if match and logical(field) in TEMPORAL_TYPES else None


def logical(field: Field) -> str | None:
    return field.type or (field.physical.logical if field.physical else None)


def stored(field: Field) -> tuple[str, ...]:
    """The types that the field may be stored as, the likeliest first; none if the contract does not say."""
    if field.physical and field.physical.kinds and field.physical.logical == logical(field):
        return field.physical.kinds
    kind = _BY_FORMAT.get(str(field.options.get("format"))) if field.type in NUMERIC_TYPES else None
    return (kind,) if kind else ()


def carriers(field: Field, form: str) -> tuple[str, ...]:
    """The stored types that the format would use for the field: Avro's int also stands for a smallint."""
    if form == SQL or logical(field) != "integer":
        return tuple("TIME" if kind == "TIMETZ" and form != SQL else kind for kind in stored(field))
    kinds = stored(field)
    if form == PROTOBUF and kinds[:1] in (("UINTEGER",), ("UBIGINT",)):
        return kinds
    return tuple("INTEGER" if kind in _FITS_INT else "BIGINT" for kind in kinds)


def has_own_format(field: Field) -> bool:
    """Whether a date or time is text in a pattern of the contract's own."""
    return field.type in TEMPORAL_TYPES and field.options.get("format", ISO_8601) not in (ISO_8601, "yyyy-MM-dd")


def never_null(field: Field, parent: Field | None) -> bool:
    listed = parent is not None and field.name in parent.options.get("required", ())
    return field.required or field.key_position is not None or listed


def expresses_enum(field: Field, form: str) -> bool:
    if form in (AVRO, PROTOBUF):
        symbols = all(isinstance(value, str) and _SYMBOL.fullmatch(value) for value in field.enum or ())
        return logical(field) == "string" and symbols and "BLOB" not in stored(field)
    return field.type in ("string", "boolean", *NUMERIC_TYPES) or (field.type is None and form == JSON_SCHEMA)


def expressed_options(field: Field, form: str) -> tuple[str, ...]:
    if form == SQL:
        return BOUND_OPTIONS if field.type in NUMERIC_TYPES else ()
    keys = JSON_OPTIONS.get(field.type or "", ()) if form == JSON_SCHEMA else ()
    return tuple(key for key in keys if key != "format" or field.options.get("format", "uri") in JSON_FORMATS)
