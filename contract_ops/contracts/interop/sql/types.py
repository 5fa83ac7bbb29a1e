"""Read the types of SQL DDL, with sqlglot to tell which of a dialect's spellings mean the same."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of
from contract_ops.contracts.interop.sql.catalog import Namespace, UserType
from contract_ops.contracts.interop.sql.dialects import TSQL_FAMILY
from contract_ops.contracts.interop.sql.tokens import Cursor, SqlSyntaxError, Token, render
from contract_ops.contracts.physical_types import parse_physical_type

_COLUMN_DEPTH = 1  # the depth of a table's own columns; the members of a struct lie deeper
_ORACLE_MAX_PRECISION = "38"  # what the star in NUMBER(*,0) stands for
_CACHED_TYPES = 1024  # a schema has few distinct types, and parsing one is most of the time spent on a column

_FLOAT_TYPE = re.compile(r"\[?(float|real)\]?(?: ?\( ?([0-9]{1,3}) ?\))?", re.IGNORECASE)
_SINGLE_PRECISION_BITS = 24
# The names, without a size, that mean a double although sqlglot reads them as 32 bits.
_DOUBLES_BY_DIALECT = {
    **dict.fromkeys((*TSQL_FAMILY, "redshift"), ("float",)),
    **dict.fromkeys(("oracle", "sqlite", "teradata"), ("float", "real")),
    "mysql": ("real",),
}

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
    "smallmoney": "decimal(10,4)",
    "udecimal": "decimal",
    "udouble": "double",
    "serial2": "smallserial",
    "serial4": "serial",
    "serial8": "bigserial",
    **dict.fromkeys(("tinytext", "mediumtext", "longtext", "nclob"), "text"),
    **dict.fromkeys(("tinyblob", "mediumblob", "longblob", "image"), "blob"),
}


class TypeReader:
    """Reads types into nodes. A `location` names the column, for notes and errors."""

    def __init__(self, schema: Schema, dialect: str, user_types: Namespace[UserType]) -> None:
        self._schema = schema
        self._dialect = dialect
        self._user_types = user_types

    def read(self, tokens: Sequence[Token], location: str) -> SchemaNode:
        """Read a column's type. One that sqlglot cannot parse keeps its spelling, and SQLite allows none at all."""
        if not tokens:
            return SchemaNode()
        with suppress(SqlSyntaxError):
            cursor = Cursor(tokens)
            user_type = self._user_types.find(cursor.name())
            if user_type and user_type.values is not None and not cursor:
                return _enum_of(user_type.values)
        text = render(tokens)
        if spelling := _spell_float(text, self._dialect):
            return _scalar_of(spelling)
        if data_type := _parse_type(text, self._dialect):
            return self._read_type(data_type, location, _COLUMN_DEPTH)
        return _scalar_of(text.lower())

    def read_computed(self, tokens: Sequence[Token], location: str) -> SchemaNode:
        """Read the type of a computed column from what follows its AS. Only a conversion of the whole states one."""
        ends = (index for index, token in enumerate(tokens) if token.word in ("NOT", "PERSISTED"))
        if type_tokens := _find_conversion_type(tokens[: next(ends, len(tokens))]):
            return self.read(type_tokens, location)
        self._schema.add_note(
            location, "a computed column states no type, and is declared as text; set its logicalType"
        )
        return SchemaNode(opaque=True)

    def _read_type(self, data_type: Any, location: str, depth: int) -> SchemaNode:
        """Read a type as sqlglot has parsed it."""
        if not isinstance(data_type, exp.DataType) or not hasattr(data_type.this, "value"):
            return SchemaNode(physical=data_type.sql(self._dialect).lower() if data_type else None)
        name = data_type.this.value.lower()
        if name == "lowcardinality":  # ClickHouse's wrapper, which changes only how values are stored
            return self._read_type(data_type.expressions[0], location, depth)
        if name == "user-defined":
            return self._read_user_type(data_type)
        if name.startswith("enum"):
            return _enum_of([(value.find(exp.Literal) or value).name for value in data_type.expressions])
        if name in ("array", "struct", "map"):
            placeholder = self._schema.placeholder_if_too_deep(location, depth)
            if node := placeholder or self._read_nested_type(name, data_type.expressions, location, depth + 1):
                return node
        return _read_scalar_type(name, data_type)

    def _read_user_type(self, data_type: exp.DataType) -> SchemaNode:
        """Read a type that the dialect does not have. Unless it is an enum, only its name is known."""
        qualified_name = data_type.sql(self._dialect).partition("(")[0]
        name = tuple(part.strip('"[]`') for part in qualified_name.split("."))
        user_type = self._user_types.find(name)
        if user_type and user_type.values is not None:
            return _enum_of(user_type.values)
        return _read_scalar_type(name[-1].casefold(), data_type)

    def _read_member(self, definition: Any, parent_location: str, depth: int) -> SchemaNode:
        """Read a struct's member. Most dialects cannot say whether one is nullable."""
        node = self._read_type(definition.args.get("kind"), f"{parent_location}.{definition.name}", depth)
        node.name = definition.name
        for constraint in definition.args.get("constraints") or ():
            option = constraint.args.get("kind")
            if isinstance(option, exp.NotNullColumnConstraint):
                node.required = not option.args.get("allow_null")
            elif isinstance(option, exp.CommentColumnConstraint):
                node.description = option.name
        return node

    def _read_nested_type(self, name: str, arguments: list[Any], location: str, depth: int) -> SchemaNode | None:
        """Read a struct, an array or a map. Return None for a map that does not give its key and value types."""
        if name == "struct":
            members = [self._read_member(member, location, depth) for member in arguments]
            self._schema.require_distinct_names(location, members)
            return SchemaNode(type="object", members=members)
        if name == "array":
            members = [self._read_type(arguments[0], f"{location}[]", depth)] if arguments else []
            return SchemaNode(type="array", members=members)
        if len(arguments) != 2:
            return None
        key, value = (self._read_type(argument, location, depth) for argument in arguments)
        return map_of(value=value, key=key)


def _find_conversion_type(expression: Sequence[Token]) -> Sequence[Token]:
    """Return the type in an expression that is one CAST or CONVERT, and nothing for any other."""
    while len(expression) == 1:
        expression = expression[0].children
    if len(expression) != 2:
        return ()
    function, arguments = expression[0].word.removeprefix("TRY_"), expression[1].children
    words = [token.word for token in arguments]
    if function == "CAST" and "AS" in words:
        return arguments[words.index("AS") + 1 :]
    return arguments[: words.index(",")] if function == "CONVERT" and "," in words else ()


@lru_cache(maxsize=_CACHED_TYPES)
def _parse_type(text: str, dialect: str) -> Any:
    """Return a type as sqlglot parses it in a column's definition, or None if it cannot."""
    try:
        column = sqlglot.parse_one(f"CREATE TABLE t (c {text})", read=dialect).find(exp.ColumnDef)
    except SqlglotError:
        return None
    return column.args.get("kind") if column else None


def _spell_float(text: str, dialect: str) -> str | None:
    """Return `real` or `double` for a FLOAT or REAL whose width depends on its bits or its dialect, or else None."""
    if not (match := _FLOAT_TYPE.fullmatch(text)):
        return None
    if match[2] and dialect in ("mysql", "postgres", *TSQL_FAMILY):
        return "real" if int(match[2]) <= _SINGLE_PRECISION_BITS else "double"
    return "double" if match[1].lower() in _DOUBLES_BY_DIALECT.get(dialect, ()) else None


def _enum_of(values: list[str]) -> SchemaNode:
    """Return an enum that shares a list of values."""
    return SchemaNode(type="string", physical="enum", enum=values)


def _read_scalar_type(name: str, data_type: exp.DataType) -> SchemaNode:
    """Read a type with no members, such as `numeric(9,2)`."""
    spelling = _CONTRACT_SPELLINGS.get(name, name)
    if data_type.expressions:
        sizes = ",".join(size.name.lower() for size in data_type.expressions)
        spelling += f"({sizes.replace('*', _ORACLE_MAX_PRECISION)})"
    node = _scalar_of(spelling)
    if spelling.endswith("serial") or data_type.args.get("nullable") is False:
        node.required = True
    return node


def _scalar_of(spelling: str) -> SchemaNode:
    """Return a node of a physical type, with the logical type that it implies."""
    physical = parse_physical_type(spelling)
    logical_type = None if physical.logical == "map" else physical.logical  # a contract's map needs its members
    return SchemaNode(type=logical_type, physical=physical.spelling)
