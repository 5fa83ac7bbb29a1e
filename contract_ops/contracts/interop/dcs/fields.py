"""Convert a model's fields, at any depth, to ODCS properties."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.constraints import BOUND_OPTIONS
from contract_ops.contracts.interop.dcs.definitions import Definitions
from contract_ops.contracts.interop.dcs.quality import convert_quality
from contract_ops.contracts.interop.dcs.section import Section
from contract_ops.contracts.interop.model import MAX_FIELDS
from contract_ops.contracts.literals import parse_literal
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, Field
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.tables import MAX_NESTING_DEPTH, is_classified
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap


@dataclass(frozen=True)
class _Type:
    """A type in the terms of ODCS. A number's width is its `format`, which judges values and not their storage."""

    logical: str | None = None
    physical: str | None = None
    width: str | None = None


_DECIMAL_NAMES = ("number", "decimal", "numeric")
_TYPES = {
    **{name: _Type(name) for name in ("boolean", "date", "time", "timestamp", "array", "map")},
    **dict.fromkeys(("string", "text", "varchar"), _Type("string")),
    **dict.fromkeys(_DECIMAL_NAMES, _Type("number")),
    **dict.fromkeys(("int", "integer"), _Type("integer", width="i32")),
    **dict.fromkeys(("long", "bigint"), _Type("integer", width="i64")),
    **dict.fromkeys(("object", "record", "struct"), _Type("object")),
    **dict.fromkeys(("variant", "json"), _Type()),  # they hold any value
    "float": _Type("number", width="f32"),
    "double": _Type("number", width="f64"),
    "timestamp_tz": _Type("timestamp", "timestamptz"),
    "timestamp_ntz": _Type("timestamp", "timestamp_ntz"),
    "bytes": _Type("string", "bytes"),
}
_TYPE_IMPLIED_BY_KEY = {"fields": "object", "items": "array"}
_DEFAULT_PRECISION = 38  # the specification's


@dataclass(frozen=True)
class _Place:
    """Where a field stands: its path, its depth (a column's is 1), and the references followed to reach it."""

    path: str
    depth: int
    open_references: tuple[str, ...] = ()


class FieldConverter:
    """Converts the fields of all models, and then the references between them."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._references: list[tuple[Section, YamlMap]] = []  # each field that has one, with its property
        self.by_path: dict[str, YamlMap] = {}  # every property so far, as `model.field` or `model.items[].sku`

    def convert_columns(self, model: Section) -> list[YamlMap]:
        """Return the properties of a model, whose location is its name."""
        return self._convert_named(model, _Place(model.location, depth=0))

    def link_references(self) -> None:
        """Turn each `references` into a foreign key. One to a field outside the contract cannot be checked."""
        for field, converted in self._references:
            target = field.text("references") or ""
            if target in self.by_path:
                converted |= field.to_odcs({"relationships": [{"type": "foreignKey", "to": target}]})
            else:
                field.note(f"references {quote_value(target)}, which is not in this contract, so that is left out")

    def _convert_named(self, parent: Section, place: _Place) -> list[YamlMap]:
        """Return the properties for the `fields` of a model or an object."""
        return [
            self._convert(node, name, _Place(f"{place.path}.{name}", place.depth + 1, place.open_references))
            for name, node in parent.named_mappings("fields")
        ]

    def _convert(self, node: YamlMap, name: str | None, place: _Place) -> YamlMap:
        """Return one field as a property. An array's item and a map's key and value have no name."""
        if len(self.by_path) >= MAX_FIELDS:
            raise ParseError(node.line, f"past the limit of {MAX_FIELDS:,} fields, with $ref expanded; split the file")
        field, open_references = self._definitions.inherit(node, place.path, place.open_references)
        field_type = _read_type(field)
        if field_type.logical in NESTED_TYPES and place.depth > MAX_NESTING_DEPTH:
            field.note(f"nests deeper than {MAX_NESTING_DEPTH} levels, so it may hold any value")
            field_type = _Type()
        converted = field.to_odcs(
            {
                "name": name,
                "businessName": field.text("title"),
                "description": field.text("description"),
                **_convert_constraints(field, field_type),
                **_convert_labels(field, field_type),
                **self._convert_members(field, field_type, _Place(place.path, place.depth, open_references)),
                "quality": convert_quality(field),
                "customProperties": field.custom_properties("config", "lineage"),
            }
        )
        self.by_path[place.path] = converted
        if field.peek_text("references"):
            self._references.append((field, converted))
        return converted

    def _convert_members(self, field: Section, field_type: _Type, place: _Place) -> dict[str, Any]:
        """Return the keys that hold an object's properties, an array's item, or a map's key and value."""

        def convert_member(key: str, suffix: str, default: dict[str, str]) -> YamlMap:
            node = field.take(key) if isinstance(field.node.get(key), YamlMap) else field.to_odcs(default)
            return self._convert(node, None, _Place(place.path + suffix, place.depth + 1, place.open_references))

        if field_type.logical == "object":
            return {"properties": self._convert_named(field, place)}
        if field_type.logical == "array":
            return {"items": convert_member("items", "[]", {})}
        if field_type.logical == "map":
            key = convert_member("keys", "{key}", {"type": "string"})
            return {"map": {"key": key, "value": convert_member("values", "{value}", {})}}
        return {}


def _read_type(field: Section) -> _Type:
    """Take a field's type. One that the specification does not name is read as a database's own, like `char(2)`."""
    spelling = field.text("type")
    if not spelling:
        return _Type(next((implied for key, implied in _TYPE_IMPLIED_BY_KEY.items() if key in field.node), None))
    name = spelling.lower()
    if name in _DECIMAL_NAMES:
        precision = field.number("precision")
        scale = field.number("scale")
        if precision or scale:
            return _Type("number", f"decimal({precision or _DEFAULT_PRECISION},{scale or 0})")
    if name in _TYPES:
        return _TYPES[name]
    if logical := parse_physical_type(spelling).logical:
        return _Type(logical, spelling)
    field.note(f"the type {quote_value(spelling)} is not known, so it may hold any value")
    return _Type()


def _convert_constraints(field: Section, field_type: _Type) -> dict[str, Any]:
    """Return the keys of a property that limit its values. A constraint that does not suit the type is not taken."""
    options: dict[str, Any] = {"format": field_type.width}
    if field_type.logical == "string":
        options |= {key: field.number(key) for key in ("minLength", "maxLength")}
        options |= {key: field.text(key) for key in ("pattern", "format")}
    elif field_type.logical in NUMERIC_TYPES:
        options |= {key: field.number(key) for key in BOUND_OPTIONS}
    is_key = any([field.flag("primaryKey"), field.flag("primary")])  # a list, so that both are taken
    return {
        "logicalType": field_type.logical,
        "physicalType": field_type.physical,
        "required": field.flag("required") or None,
        "unique": field.flag("unique") or None,
        "primaryKey": is_key or None,
        "logicalTypeOptions": field.to_odcs(options),
        "enum": [{"value": value} for value in _read_enum(field, field_type)],
    }


def _read_enum(field: Section, field_type: _Type) -> list[Any]:
    """Take a field's allowed values, which the specification writes as text whatever the type."""
    texts = field.texts("enum")
    typed_field = Field(name="", path=field.location, column="", type=field_type.logical)
    try:
        values = [parse_literal(text, typed_field) for text in texts]
    except ValueError:
        field.note(f"its enum is left out, as not all of its values are of the type {field_type.logical}")
        return []
    return list(dict.fromkeys(values)) if field_type.logical in (*NUMERIC_TYPES, "boolean") else texts


def _convert_labels(field: Section, field_type: _Type) -> dict[str, Any]:
    """Return the keys of a property that describe it. Personal data is always classified, so that it stays private."""
    classification = field.text("classification") or ""
    tags = field.texts("tags")
    if field.flag("pii"):
        tags = list(dict.fromkeys([*tags, "pii"]))
        if not (classification.strip() and is_classified(classification)):
            if classification:
                field.note(
                    f"is classified as 'pii' in place of {quote_value(classification)}, to keep its values private"
                )
            classification = "pii"
    return {
        "classification": classification,
        "tags": tags,
        "examples": _read_examples(field, field_type),
        "authoritativeDefinitions": field.links(),
    }


def _read_examples(field: Section, field_type: _Type) -> list[Any]:
    """Take a field's `examples`, and the older `example`. Those of a string are text, even without quotes."""
    if field_type.logical == "string":
        return [text for text in (*field.texts("examples"), field.text("example")) if text is not None]
    examples = field.take("examples") if isinstance(field.node.get("examples"), YamlList) else []
    return [example for example in (*examples, field.take("example")) if example is not None]
