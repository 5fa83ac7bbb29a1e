"""Read the column definitions and the types of SQL DDL, as sqlglot parses them."""

from __future__ import annotations

from typing import Any

from sqlglot import exp

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of
from contract_ops.contracts.physical_types import parse_physical_type

COLUMN_DEPTH = 1  # the depth of a table's own columns; the members of a struct lie deeper

# sqlglot's names for types, where a contract would not know them or would read them otherwise.
_CONTRACT_SPELLINGS = {
    "float": "real",
    "uint": "uinteger",
    "mediumint": "int",
    "umediumint": "uinteger",
    "timestampntz": "timestamp_ntz",
    "timestampltz": "timestamp_ltz",
    "datetime64": "datetime",
    "smalldatetime": "datetime",
    "bigdecimal": "bignumeric",
    "money": "decimal(19,4)",
    **dict.fromkeys(("tinytext", "mediumtext", "longtext"), "text"),
    **dict.fromkeys(("tinyblob", "mediumblob", "longblob"), "blob"),
}


class SqlColumnReader:
    """Reads column definitions into nodes."""

    def __init__(self, schema: Schema, dialect: str, enum_types: dict[str, list[str]]) -> None:
        """`enum_types` holds the values of each enum type by its name. The caller keeps it up to date."""
        self._schema = schema
        self._dialect = dialect
        self._enum_types = enum_types

    def read_column(self, definition: Any, parent_location: str, depth: int = COLUMN_DEPTH) -> SchemaNode:
        """Read the name, type, nullability and comment of a column, or of a struct's member."""
        node = self.read_type(definition.args.get("kind"), f"{parent_location}.{definition.name}", depth)
        node.name = definition.name
        if not node.required:
            # A column is nullable by default. Most dialects cannot say whether a struct's member is.
            node.required = False if depth == COLUMN_DEPTH else None
        for constraint in constraints_of(definition):
            if isinstance(constraint, exp.NotNullColumnConstraint):
                node.required = not constraint.args.get("allow_null")
            elif isinstance(constraint, exp.CommentColumnConstraint):
                node.description = constraint.name
            elif isinstance(constraint, exp.DefaultColumnConstraint):
                self._schema.add_note("defaults", "a contract has no place for them")
        return node

    def read_type(self, data_type: Any, location: str, depth: int = COLUMN_DEPTH) -> SchemaNode:
        """Read a type. It is None for a column that has none, as SQLite allows."""
        self._schema.count_field(location)
        if not isinstance(data_type, exp.DataType) or not hasattr(data_type.this, "value"):
            return SchemaNode(physical=data_type.sql(self._dialect).lower() if data_type else None)
        name = data_type.this.value.lower()
        if name == "lowcardinality":  # ClickHouse's wrapper, which changes only how values are stored
            return self.read_type(data_type.expressions[0], location, depth)
        if name == "user-defined":
            name = normalize_type_name(data_type.sql(self._dialect))
        elif name in ("array", "struct", "map"):
            placeholder = self._schema.placeholder_if_too_deep(location, depth)
            if node := placeholder or self._read_nested_type(name, data_type.expressions, location, depth + 1):
                return node
        return self._read_enum(name, data_type.expressions) or self._read_scalar_type(name, data_type, location)

    def _read_nested_type(self, name: str, arguments: list[Any], location: str, depth: int) -> SchemaNode | None:
        """Read a struct, an array or a map. Return None for a map that does not give its key and value types."""
        if name == "struct":
            members = [self.read_column(member, location, depth) for member in arguments]
            self._schema.require_distinct_names(location, members)
            return SchemaNode(type="object", members=members)
        if name == "array":
            members = [self.read_type(arguments[0], f"{location}[]", depth)] if arguments else []
            return SchemaNode(type="array", members=members)
        if len(arguments) != 2:
            return None
        key_type, value_type = arguments
        return map_of(value=self.read_type(value_type, location, depth), key=self.read_type(key_type, location, depth))

    def _read_enum(self, name: str, arguments: list[Any]) -> SchemaNode | None:
        """Read an enum that was created as a type, or that lists its values in place. Return None for other types."""
        if name not in self._enum_types and not name.startswith("enum"):
            return None
        # The node shares the type's list, so that a later ALTER TYPE reaches every column of the type.
        values = self._enum_types.get(name) or [(value.find(exp.Literal) or value).name for value in arguments]
        return SchemaNode(type="string", physical="enum", enum=values)

    def _read_scalar_type(self, name: str, data_type: exp.DataType, location: str) -> SchemaNode:
        """Read a type with no members, such as `numeric(9,2)`."""
        spelling = _CONTRACT_SPELLINGS.get(name, name)
        if data_type.expressions:
            spelling += f"({','.join(size.name.lower() for size in data_type.expressions)})"
        physical = parse_physical_type(spelling)
        if not physical.kinds:
            note = f"the type {quote_value(physical.spelling)} has no logical type, and is declared as text"
            self._schema.add_note(location, note)
        never_null = name.endswith("serial") or data_type.args.get("nullable") is False
        logical_type = None if physical.logical == "map" else physical.logical  # a contract's map needs its members
        return SchemaNode(type=logical_type, physical=physical.spelling, required=never_null or None)


def find_column(schema: Schema, table: SchemaNode, name: str) -> SchemaNode:
    """Return the column with this name in any case, or else one that used to have it. Raise if there is none."""
    folded_name = name.casefold()
    for column in table.members:
        if column.name.casefold() == folded_name:
            return column
    for column in table.members:
        if folded_name in map(str.casefold, column.aliases):
            return column
    remedy = suggest_alternative(name, [column.name for column in table.members])
    raise schema.error(table.name, f"has no column {quote_value(name)}; {remedy}")


def constraints_of(definition: Any) -> list[Any]:
    """Return the constraints that are written within a column's definition."""
    return [constraint.args.get("kind") for constraint in definition.args.get("constraints") or ()]


def identifier_of(expression: Any) -> str:
    """Return the name in an expression that refers to a column, such as `a`, `t.a` or `a DESC`."""
    return str((expression.find(exp.Identifier) or expression).name)


def normalize_type_name(qualified_name: str) -> str:
    """Return a user-defined type's name without its database schema, its quotes and its case."""
    return qualified_name.rpartition(".")[2].strip('"').casefold()
