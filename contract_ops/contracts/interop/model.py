"""What a schema says, in the same terms for every format."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.tables import MAX_NESTING_DEPTH

AVRO, JSON_SCHEMA, PROTOBUF, SQL = "Avro", "JSON Schema", "Protobuf", "SQL DDL"
MAX_FIELDS = 5_000  # counted with named types expanded, as a few lines can stand for millions


@dataclass(kw_only=True)
class SchemaNode:
    """A field at any depth, or a whole object."""

    name: str = ""
    id: str | None = None
    type: str | None = None
    physical: str | None = None
    required: bool | None = None  # None where the format does not say
    unique: bool = False
    key_position: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    enum: list[Any] | None = None
    description: str | None = None
    deprecated: bool = False
    members: list[SchemaNode] = field(default_factory=list)
    aliases: tuple[str, ...] = ()  # the field's former names
    type_aliases: tuple[str, ...] = ()  # the former names of its Avro type
    needs_value: bool = False  # an Avro field with no default, which data written without it cannot supply
    unread: bool = False  # recursive, too deep, or defined elsewhere: nothing is known of its inside


@dataclass(frozen=True)
class Link:
    """A foreign key."""

    table: str
    fields: tuple[str, ...]
    target: str
    targets: tuple[str, ...]


@dataclass
class Schema:
    """Filled in by a format's reader."""

    source: str
    format: str
    objects: list[SchemaNode] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_checks: bool = True  # some SQL dialects have no CHECK, or no keys
    has_keys: bool = True
    bare_timestamp_has_zone: bool = True  # or may have; in PostgreSQL it has none
    visited: int = 0

    def fault(self, place: str, message: str) -> ContractOpsError:
        return ContractOpsError(f"{self.source}: {place}: {message}" if place else f"{self.source}: {message}")

    def note(self, place: str, message: str) -> None:
        if (text := f"{place}: {message}") not in self.notes:
            self.notes.append(text)

    def visit(self, place: str) -> None:
        self.visited += 1
        if self.visited > MAX_FIELDS:
            raise self.fault(place, f"past the limit of {MAX_FIELDS:,} fields, named types expanded; split the schema")

    def unread(self, place: str, why: str, kind: str | None = None) -> SchemaNode:
        self.note(place, f"{why}, so {'its inside is left undeclared' if kind else 'it is declared as text'}")
        return SchemaNode(type=kind, unread=True)

    def too_deep(self, place: str, depth: int) -> SchemaNode | None:
        """What stands for a nested type that a contract has no room for. A column's depth is 1."""
        return (
            self.unread(place, f"nests deeper than {MAX_NESTING_DEPTH} levels") if depth > MAX_NESTING_DEPTH else None
        )

    def distinct(self, place: str, members: list[SchemaNode]) -> list[SchemaNode]:
        seen = set()
        for member in members:
            if member.name in seen:
                raise self.fault(place, f"two fields are named '{member.name}'; rename one")
            seen.add(member.name)
        return members


def map_of(value: SchemaNode, key: SchemaNode | None = None) -> SchemaNode:
    return SchemaNode(type="map", members=[key or SchemaNode(type="string"), value])


def parse_json(text: str, schema: Schema) -> Any:
    def pairs(items: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in items:
            if key in mapping:
                raise schema.fault("", f"the key '{key}' appears twice in one object; keep one")
            mapping[key] = value
        return mapping

    try:
        return json.loads(text, parse_float=Decimal, object_pairs_hook=pairs)
    except json.JSONDecodeError as error:
        raise schema.fault(f"line {error.lineno}", f"invalid JSON: {error.msg}; check the commas and quotes") from None
    except (ValueError, ArithmeticError):
        raise schema.fault("", "holds a number too long to read; shorten it") from None


def to_json(value: Any, indent: str = "") -> str:
    """As `json.dumps` with an indent, which cannot write a Decimal exactly."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        entries = (f"{inner}{json.dumps(key)}: {to_json(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    if isinstance(value, list):
        if any(isinstance(item, dict) for item in value):
            return "[\n" + ",\n".join(inner + to_json(item, inner) for item in value) + f"\n{indent}]"
        return "[" + ", ".join(map(to_json, value)) + "]"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)
