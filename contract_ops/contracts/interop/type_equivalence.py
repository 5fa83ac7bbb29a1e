"""Decide whether a type in a producer's schema is just that format's way to write the contract's type.

`old` is the contract's field, and `new` is the schema's field loaded as a contract's.
"""

from __future__ import annotations

from contract_ops.contracts.interop import capabilities
from contract_ops.contracts.interop.model import (
    AVRO,
    JSON_SCHEMA,
    PROTOBUF,
    SQL,
    Schema,
    SchemaNode,
)
from contract_ops.contracts.model import TEMPORAL_TYPES, Field
from contract_ops.contracts.physical_types import PhysicalType


def has_same_logical_type(old: Field, new: Field, schema_format: str) -> bool:
    """Return whether the schema's logical type is the contract's, or the nearest to it that the format has."""
    if old.type is None:
        implied_type = capabilities.logical_type_of(old)
        return implied_type in (None, new.type) or new.type is None or schema_format == JSON_SCHEMA
    if old.type == new.type or _is_stand_in(old, new, schema_format):
        return True
    if schema_format == SQL:
        return _is_stored_alike_in_sql(old, new)
    return new.type == "string" and _is_temporal_text(old, schema_format)


def _is_stand_in(old: Field, new: Field, schema_format: str) -> bool:
    """Return whether the schema has an array for a vector, a date where dates are accepted, or an object for a map."""
    if (old.type, new.type) == ("vector", "array"):
        return True
    if old.accepts_dates and new.type == "date":
        return True
    return schema_format == JSON_SCHEMA and (old.type, new.type) == ("map", "object") and not new.members


def _is_stored_alike_in_sql(old: Field, new: Field) -> bool:
    """Return whether a column is stored as the contract says, although its logical type differs."""
    if not new.physical:
        return False
    if old.physical and old.physical.kinds == new.physical.kinds:
        return True
    # A type that only the database knows cannot contradict a contract that names no stored type.
    return new.type is None and (old.physical is None or not capabilities.stored_types_of(old))


def _is_temporal_text(field: Field, schema_format: str) -> bool:
    """Return whether a field is a date or a time that a schema may hold as text."""
    if field.type not in TEMPORAL_TYPES:
        return False
    if capabilities.has_custom_time_format(field) or (field.physical and field.physical.logical == "string"):
        return True
    return schema_format == PROTOBUF and not capabilities.stored_types_of(field)


def has_same_physical_type(old: Field, new: Field, schema: Schema) -> bool:
    """Return whether the schema's physical type agrees with all that the contract says of how a field is stored."""
    if new.physical is None:
        return True
    if schema.format == SQL and old.physical and _differs_in_database(old.physical, new.physical, schema):
        return False
    if capabilities.logical_type_of(old) != new.type:
        return True
    stored_types = capabilities.stored_types_in_format(old, schema.format)
    if not stored_types:
        return old.physical is not None or "BLOB" not in new.physical.kinds  # plain text is not bytes
    if not set(stored_types) & set(new.physical.kinds):
        return False
    return old.physical is None or _has_same_size(old.physical, new.physical, stored_types, schema.format)


def _differs_in_database(old: PhysicalType, new: PhysicalType, schema: Schema) -> bool:
    """Return whether just one of two types is a UUID, JSON, or a timestamp with a zone that a bare one lacks.

    A file may store each of these as another type, but in a database each is a type of its own.
    """
    if not old.kinds or not new.kinds or old.kinds[0] == new.kinds[0]:
        return False
    distinct_types = {"UUID", "JSON"} if schema.bare_timestamp_has_zone else {"UUID", "JSON", "TIMESTAMPTZ"}
    return old.kinds[0] in distinct_types or new.kinds[0] in distinct_types


def _has_same_size(old: PhysicalType, new: PhysicalType, stored_types: tuple[str, ...], schema_format: str) -> bool:
    """Return whether two types agree in length, precision and scale, as far as the format can express those.

    Outside SQL only a decimal has a size, and it must have one even where the contract gives none.
    """
    if schema_format != SQL and ("DECIMAL" not in stored_types or old.size is None):
        return True
    return (old.size, old.scale) == (new.size, new.scale)


def is_between_integer_and_decimal(old: Field, new: Field) -> bool:
    """Return whether an integer became a decimal or the reverse, which to Avro is no widening: a decimal is bytes."""
    stored_types = (*capabilities.stored_types_of(old), *capabilities.stored_types_of(new))
    return "DECIMAL" in stored_types and {old.type, new.type} == {"integer", "number"}


def describe_avro_break(old: Field, node: SchemaNode, new: Field, schema_format: str) -> str | None:
    """Describe a change that leaves the values alone but breaks Avro's readers, if there is one."""
    if schema_format != AVRO or old.physical is None:
        return None
    before = old.physical.spelling
    after = new.physical.spelling if new.physical else new.type
    if not _breaks_avro_readers(old, node, new, before, after):
        return None
    return f"Avro does not read {before} and {after} alike, which counts as a change of type"


def _breaks_avro_readers(old: Field, node: SchemaNode, new: Field, before: str, after: str | None) -> bool:
    """Return whether Avro reads two types differently. `before` and `after` are their spellings."""
    old_named = capabilities.avro_named_type(old)
    new_named = capabilities.avro_named_type(new)
    if old_named:
        if not new_named or (old_named.kind, old_named.size) != (new_named.kind, new_named.size):
            return True
        return old_named.name not in (new_named.name, *node.type_aliases)
    if before.startswith("union<") or before == "null":
        return before != after
    if new_named:  # plain text or bytes became an enum or a fixed type
        return old.enum is None and before in ("string", "bytes", "uuid") and new_named.kind != "record"
    return _changes_time_unit(old, new, before)


def _changes_time_unit(old: Field, new: Field, old_spelling: str) -> bool:
    """Return whether a time or a timestamp went from one of milli-, micro- and nanoseconds to another."""
    if old.type != new.type or (old.type == "time" and "9" in old_spelling):  # Avro has no time of day in nanoseconds
        return False
    return capabilities.fractional_second_digits(old) not in (None, capabilities.fractional_second_digits(new))
