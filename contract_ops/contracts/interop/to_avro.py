"""Convert one object of a contract to an Avro schema."""

from __future__ import annotations

from typing import Any

from contract_ops.contracts.interop import capabilities
from contract_ops.contracts.interop.model import AVRO
from contract_ops.contracts.model import NESTED_TYPES, TEMPORAL_TYPES, Field, Table
from contract_ops.contracts.physical_types import PhysicalType

_TIME_UNIT_BY_DIGITS = {3: "millis", 6: "micros", 9: "nanos"}
_DEFAULT_SECOND_DIGITS = 6
_DEFAULT_PRECISION_AND_SCALE = (38, 9)  # Avro needs a precision where the contract gives none
_PRIMITIVE_BY_STORED_TYPE = {"INTEGER": "int", "FLOAT": "float", "BLOB": "bytes"}
_PRIMITIVE_BY_LOGICAL_TYPE = {"integer": "long", "number": "double", "boolean": "boolean"}
# The branches that can be written back from a physical type such as `union<int, string>`.
_PRIMITIVE_BY_UNION_BRANCH = {
    **{name: name for name in ("boolean", "int", "long", "double", "string", "bytes")},
    "float32": "float",
}


def to_avro(table: Table) -> dict[str, Any]:
    """Return an object as an Avro record. Raise `ValueError` if two of its fields would get the same name."""
    record = _record_type(capabilities.to_identifier(table.name), "", table.fields, parent=None)
    if table.description:
        record["doc"] = table.description
    return record


def _record_type(name: str, namespace: str, fields: tuple[Field, ...], parent: Field | None) -> dict[str, Any]:
    """Return a record of the fields that are stored. A nullable field gets null as its default."""
    entries: dict[str, dict[str, Any]] = {}
    for field in fields:
        if field.derived:
            continue
        field_name = capabilities.to_identifier(field.column)
        if field_name in entries:
            message = f"two fields would be named '{field_name}' in Avro; give '{field.path}' another physicalName"
            raise ValueError(message)
        # Each named type gets a namespace of its own, so that equal names never collide.
        entry = {"name": field_name, "type": _field_type(field, parent, f"{namespace or name}.{field_name}")}
        if not capabilities.is_never_null(field, parent):
            entry["default"] = None
        if field.description:
            entry["doc"] = field.description
        entries[field_name] = entry
    record = {"type": "record", "name": name}
    if namespace:
        record["namespace"] = namespace
    return {**record, "fields": list(entries.values())}


def _field_type(field: Field, parent: Field | None, namespace: str) -> Any:
    """Return a field's Avro type, in a union with null if the field is nullable."""
    if capabilities.logical_type_of(field) in NESTED_TYPES:
        avro_type = _nested_type(field, namespace)
    else:
        avro_type = _enum_or_fixed_type(field, namespace) or _scalar_type(field)
    if capabilities.is_never_null(field, parent) or avro_type == "null":
        return avro_type
    return ["null", *avro_type] if isinstance(avro_type, list) else ["null", avro_type]


def _nested_type(field: Field, namespace: str) -> Any:
    """Return the record, array or map for a field with members. Undeclared items and values are text."""
    logical_type = capabilities.logical_type_of(field)
    if logical_type == "object":
        return _record_type(_type_name(field, namespace), namespace, field.members, field)
    if logical_type == "vector":
        return {"type": "array", "items": "double" if field.options.get("elementType") == "float64" else "float"}
    member_type = _field_type(field.members[-1], field, namespace) if field.members else "string"
    if logical_type == "array":
        return {"type": "array", "items": member_type}
    return {"type": "map", "values": member_type}


def _enum_or_fixed_type(field: Field, namespace: str) -> dict[str, Any] | None:
    """Return an enum for a field whose values Avro can list, a fixed type for one that names its size, or None."""
    name = _type_name(field, namespace)
    if field.enum and capabilities.can_express_enum(field, AVRO):
        return {"type": "enum", "name": name, "namespace": namespace, "symbols": list(dict.fromkeys(field.enum))}
    named_type = capabilities.avro_named_type(field)
    if named_type and named_type.size:
        return {"type": "fixed", "name": name, "namespace": namespace, "size": int(named_type.size)}
    return None


def _type_name(field: Field, namespace: str) -> str:
    """Return the name that a field's physical type gives its Avro type, or else one made from the field's name."""
    named_type = capabilities.avro_named_type(field)
    return named_type.name if named_type else namespace.rpartition(".")[2].capitalize() + "Type"


def _scalar_type(field: Field) -> Any:
    """Return the primitive type, logical type or union for a field with no members."""
    logical_type = capabilities.logical_type_of(field)
    stored_type = next(iter(capabilities.stored_types_in_format(field, AVRO)), None)
    spelling = field.physical.spelling if field.physical else ""
    if logical_type in TEMPORAL_TYPES:
        return _temporal_type(field, logical_type)
    if logical_type == "number" and stored_type == "DECIMAL" and field.physical:
        return _decimal_type(field.physical)
    if spelling.startswith("union<"):
        return _union_type(spelling)
    if stored_type == "UUID":
        return {"type": "string", "logicalType": "uuid"}
    if stored_type in _PRIMITIVE_BY_STORED_TYPE:
        return _PRIMITIVE_BY_STORED_TYPE[stored_type]
    return _PRIMITIVE_BY_LOGICAL_TYPE.get(logical_type or "", "null" if spelling == "null" else "string")


def _temporal_type(field: Field, logical_type: str) -> dict[str, str]:
    """Return the Avro logical type for a date, a time or a timestamp."""
    if logical_type == "date":
        return {"type": "int", "logicalType": "date"}
    unit = _TIME_UNIT_BY_DIGITS[capabilities.fractional_second_digits(field) or _DEFAULT_SECOND_DIGITS]
    if logical_type == "time":
        if unit == "millis":
            return {"type": "int", "logicalType": "time-millis"}
        return {"type": "long", "logicalType": "time-micros"}  # Avro has no finer time of day
    has_no_zone = capabilities.stored_types_of(field) == ("TIMESTAMP",)
    return {"type": "long", "logicalType": f"local-timestamp-{unit}" if has_no_zone else f"timestamp-{unit}"}


def _decimal_type(physical: PhysicalType) -> dict[str, Any]:
    """Return an Avro decimal with a physical type's precision and scale."""
    precision, scale = (physical.size, physical.scale) if physical.size else _DEFAULT_PRECISION_AND_SCALE
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def _union_type(spelling: str) -> list[str] | str:
    """Return the union that a physical type such as `union<int, string>` spells, or text if it is not of primitives."""
    branches = spelling[len("union<") : -1].split(", ")
    if all(branch in _PRIMITIVE_BY_UNION_BRANCH for branch in branches):
        return [_PRIMITIVE_BY_UNION_BRANCH[branch] for branch in branches]
    return "string"
