"""A producer's schema in format-neutral terms, which each format's reader fills in."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.dropped import DroppedKeywords
from contract_ops.contracts.tables import MAX_NESTING_DEPTH
from contract_ops.contracts.wire import WireForm

AVRO = "Avro"
JSON_SCHEMA = "JSON Schema"
PROTOBUF = "Protobuf"
SQL = "SQL DDL"

MAX_FIELDS = 5_000  # counted with named types expanded, as a few lines can stand for millions
_DEFAULT_SQL_SCHEMAS = frozenset(("", "dbo", "default", "main", "public"))


@dataclass(kw_only=True)
class SchemaNode:
    """A field at any depth, or a whole object."""

    name: str = ""
    id: str | None = None
    type: str | None = None  # the ODCS logical type
    physical: str | None = None
    required: bool | None = None  # None where the format does not say
    unique: bool = False
    key_position: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    enum: list[Any] | None = None
    description: str | None = None
    deprecated: bool = False
    members: list[SchemaNode] = field(default_factory=list)  # properties, an array's item, or a map's key and value
    aliases: tuple[str, ...] = ()  # the field's former names
    type_aliases: tuple[str, ...] = ()  # the former names of its Avro type
    lacks_default: bool = False  # an Avro field with no default, which data written without it cannot supply
    opaque: bool = False  # recursive, too deep, or defined elsewhere: nothing is known of its members
    wire: WireForm | None = None


@dataclass(frozen=True)
class SchemaForeignKey:
    """A foreign key in SQL DDL, by the names of its tables and columns."""

    table: str
    columns: tuple[str, ...]
    target_table: str
    target_columns: tuple[str, ...]


class SqlAddress(NamedTuple):
    """Where a table or a type is in a database server. A part that the DDL does not give is empty."""

    database: str
    schema: str
    name: str

    @classmethod
    def of(cls, parts: tuple[str, ...]) -> SqlAddress:
        """Return the address that the parts of a dotted name spell."""
        return cls(*("", "", *parts)[-3:])

    def __str__(self) -> str:
        return ".".join(part for part in self if part)

    def is_same(self, other: SqlAddress) -> bool:
        """Return whether two addresses agree in any case, with no schema standing for the default one."""
        schemas = {self.schema.casefold(), other.schema.casefold()}
        databases = {self.database.casefold(), other.database.casefold()} - {""}
        is_same_schema = len(schemas) == 1 or schemas <= _DEFAULT_SQL_SCHEMAS
        return self.name.casefold() == other.name.casefold() and is_same_schema and len(databases) <= 1


@dataclass(frozen=True)
class SqlName:
    """A name that a table or a view has, or once had, in SQL DDL."""

    address: SqlAddress
    is_current: bool
    node: SchemaNode | None  # the table as it ends up; None if it was dropped, or its columns are not known
    unread: tuple[str, ...]  # a message on each statement that touches it and was not understood
    left_out: tuple[str, ...]  # a note on each of its constraints that a contract's fields cannot hold


@dataclass
class Schema:
    """A whole schema, with notes on what of it a contract cannot hold.

    A `location` says where in the schema something is, such as `orders.items[]` or `line 3`.
    """

    source: str  # its file or URL
    format: str
    objects: list[SchemaNode] = field(default_factory=list)
    foreign_keys: list[SchemaForeignKey] = field(default_factory=list)
    sql_names: list[SqlName] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    supports_checks: bool = True  # some SQL dialects have no CHECK, or no keys
    supports_keys: bool = True
    bare_timestamp_has_zone: bool = True  # or may have; in PostgreSQL it has none
    field_count: int = 0
    dropped: DroppedKeywords = field(default_factory=DroppedKeywords)

    def error(self, location: str, message: str) -> ContractOpsError:
        """Return an error, for the caller to raise, that names the schema and the location if there is one."""
        if location:
            return ContractOpsError(f"{self.source}: {location}: {message}")
        return ContractOpsError(f"{self.source}: {message}")

    def add_note(self, location: str, message: str) -> None:
        """Record a note for the user, unless it has been recorded already."""
        note = f"{location}: {message}"
        if note not in self.notes:
            self.notes.append(note)

    def count_field(self, location: str) -> None:
        """Count one more field as read, and raise once there are more than `MAX_FIELDS`."""
        self.field_count += 1
        if self.field_count > MAX_FIELDS:
            message = f"past the limit of {MAX_FIELDS:,} fields, named types expanded; split the schema"
            raise self.error(location, message)

    def make_placeholder(self, location: str, reason: str, logical_type: str | None = None) -> SchemaNode:
        """Return a node that stands for a type that cannot be read, and note the reason."""
        consequence = "its inside is left undeclared" if logical_type else "it is declared as text"
        self.add_note(location, f"{reason}, so {consequence}")
        return SchemaNode(type=logical_type, opaque=True)

    def placeholder_if_too_deep(self, location: str, depth: int) -> SchemaNode | None:
        """Return a placeholder if a nested type lies deeper than a contract allows. A column's depth is 1."""
        if depth <= MAX_NESTING_DEPTH:
            return None
        return self.make_placeholder(location, f"nests deeper than {MAX_NESTING_DEPTH} levels")

    def require_distinct_names(self, location: str, members: list[SchemaNode]) -> None:
        """Raise if two members of an object have the same name."""
        names = set()
        for member in members:
            if member.name in names:
                raise self.error(location, f"two fields are named '{member.name}'; rename one")
            names.add(member.name)


def map_of(value: SchemaNode, key: SchemaNode | None = None) -> SchemaNode:
    """Return a map with values of one type, and with text keys unless `key` says otherwise."""
    return SchemaNode(type="map", members=[key or SchemaNode(type="string"), value])
