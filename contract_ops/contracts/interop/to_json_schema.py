"""Convert one object of a contract to a JSON Schema of draft 2020-12."""

from __future__ import annotations

from typing import Any

from contract_ops.contracts.interop import capabilities
from contract_ops.contracts.interop.model import JSON_SCHEMA
from contract_ops.contracts.model import Field, Table
from contract_ops.contracts.wire import JSON_WIRE, WireForm

_FORMAT_BY_TEMPORAL_TYPE = {"timestamp": "date-time", "date": "date", "time": "time"}
# The logical types that JSON Schema lacks. It knows the others by the same name.
_JSON_TYPE_BY_LOGICAL_TYPE = {**dict.fromkeys(_FORMAT_BY_TEMPORAL_TYPE, "string"), "map": "object", "vector": "array"}


def to_json_schema(table: Table) -> dict[str, Any]:
    """Return the JSON Schema of one row of an object."""
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": table.name, "type": "object"}
    if table.description:
        document["description"] = table.description
    return document | _object_keywords(table.fields, parent=None) | _content_keywords(table.wire)


def _object_keywords(fields: tuple[Field, ...], parent: Field | None) -> dict[str, Any]:
    """Return `properties` and `required` for the fields that are stored."""
    stored = [field for field in fields if not field.derived]
    keywords: dict[str, Any] = {"properties": {field.column: _field_schema(field, parent) for field in stored}}
    if required := [field.column for field in stored if _must_be_present(field, parent)]:
        keywords["required"] = required
    return keywords


def _content_keywords(wire: WireForm | None) -> dict[str, Any]:
    """Return the keyword that closes an object, if the contract records it as closed."""
    return {"additionalProperties": False} if wire and wire.content == "closed" else {}


def _must_be_present(field: Field, parent: Field | None) -> bool:
    """Return whether a field is never null, or is recorded as a key that every message has."""
    is_required_key = field.wire is not None and field.wire.extension == JSON_WIRE and field.wire.required
    return is_required_key or capabilities.is_never_null(field, parent)


def _field_schema(field: Field, parent: Field | None) -> dict[str, Any]:
    """Return the schema of one field's values."""
    refuses_null = field.wire is not None and field.wire.nullable is False
    nullable = not (refuses_null or capabilities.is_never_null(field, parent))
    keywords = _type_keywords(field, nullable)
    for option in capabilities.expressible_options(field, JSON_SCHEMA):
        if option in field.options:
            keywords[option] = field.options[option]
    if field.enum and capabilities.can_express_enum(field, JSON_SCHEMA):
        keywords["enum"] = [*field.enum, None] if nullable else list(field.enum)
    if field.description:
        keywords["description"] = field.description
    if field.lifecycle.stage == "deprecated":
        keywords["deprecated"] = True
    return keywords | _member_keywords(field)


def _type_keywords(field: Field, nullable: bool) -> dict[str, Any]:
    """Return `type`, and `format` for a date or time in ISO 8601."""
    if not field.type:
        return {} if nullable else {"type": ["string", "number", "boolean", "object", "array"]}
    json_type = _JSON_TYPE_BY_LOGICAL_TYPE.get(field.type, field.type)
    keywords = {"type": [json_type, "null"] if nullable else json_type}
    if field.type in _FORMAT_BY_TEMPORAL_TYPE and not capabilities.has_custom_time_format(field):
        keywords["format"] = _FORMAT_BY_TEMPORAL_TYPE[field.type]
    return keywords


def _member_keywords(field: Field) -> dict[str, Any]:
    """Return the keywords that describe what is inside a vector, an object, an array or a map."""
    if field.type == "vector":
        return {"items": {"type": "number"}}
    if field.type == "object":
        return _object_keywords(field.members, field) | _content_keywords(field.wire)
    if not field.members:
        return {}
    keyword = "items" if field.type == "array" else "additionalProperties"
    return {keyword: _field_schema(field.members[-1], field)}
