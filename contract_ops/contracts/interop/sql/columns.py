"""Read the definition of a column: its name, its type, and the options that say something of its data."""

from __future__ import annotations

from collections.abc import Sequence

from contract_ops.contracts.interop.model import Schema, SchemaNode
from contract_ops.contracts.interop.sql.catalog import Catalog, Constraint, ConstraintKind, SqlTable
from contract_ops.contracts.interop.sql.constraints import ConstraintReader, by_name
from contract_ops.contracts.interop.sql.tokens import (
    Cursor,
    Kind,
    SqlSyntaxError,
    Token,
    find_outside_types,
    token_at,
)
from contract_ops.contracts.interop.sql.types import TypeReader

# The words that can start an option of a column, and so end its type.
_OPTION_WORDS = frozenset((
    *("AFTER", "ALIAS", "AS", "AUTO_INCREMENT", "AUTOINCREMENT", "BINARY", "CHARACTER", "CHARSET", "CHECK", "CODEC"),
    *("COLLATE", "COLUMN_FORMAT", "COLUMN_SET", "COMMENT", "COMPRESS", "COMPRESSED", "COMPRESSION", "CONSTRAINT"),
    *("DEFAULT", "DISTKEY", "ENCODE", "ENCRYPT", "ENCRYPTED", "EPHEMERAL", "FILESTREAM", "FIRST", "FOREIGN", "FORMAT"),
    *("GENERATED", "HIDDEN", "IDENTITY", "INDEX", "INVISIBLE", "KEY", "MASK", "MASKED", "MASKING", "MATERIALIZED"),
    *("NOT", "NULL", "ON", "OPTIONS", "PRIMARY", "REFERENCES", "ROWGUIDCOL", "SORTKEY", "SPARSE", "SRID", "STORAGE"),
    *("TAG", "TTL", "UNIQUE", "USING", "VISIBLE", "WITH", "WITHOUT"),
))  # fmt: skip
_COMMON_TYPES = ("BIGINT", "BOOLEAN", "DATE", "DECIMAL", "INT", "INTEGER", "NUMERIC", "TEXT", "TIMESTAMP", "VARCHAR")
_BEFORE_TYPE_NAME = (
    *_OPTION_WORDS,
    *("AND", "BIG", "CASE", "CURRENT", "ELSE", "LONG", "NATIONAL", "OR", "SIGNED", "SUB_TYPE", "THEN", "UNSIGNED"),
    "WHEN",
)


class ColumnReader:
    """Adds columns to tables, and changes them."""

    def __init__(self, schema: Schema, dialect: str, catalog: Catalog) -> None:
        self.constraints = ConstraintReader(catalog, dialect)
        self._types = TypeReader(schema, dialect, catalog.types)
        self._schema = schema

    def add_columns(self, table: SqlTable, definitions: Sequence[Sequence[Token]]) -> None:
        """Add columns. One that the table has inherited is only given its further options."""
        pending = []
        for definition in definitions:
            cursor = Cursor(definition)
            name = cursor.identifier()
            if cursor.peek().kind is Kind.SYMBOL:
                raise SqlSyntaxError(cursor.peek())
            type_tokens, options = _split_definition(cursor.rest())
            if not (column := table.find_column(name)):
                location = f"{table.address.name}.{name}"
                if not type_tokens and token_at(options, 0).word == "AS":
                    column = self._types.read_computed(options[1:], location)
                else:
                    column = self._types.read(type_tokens, location)
                column.name, column.required = name, bool(column.required)
                table.columns.append(column)
            pending.append((column, options))
        for column, options in pending:  # a CHECK may name a column that comes after its own
            self._apply_options(table, column, Cursor(options))

    def change_column(self, table: SqlTable, column: SchemaNode, definition: Sequence[Token], is_whole: bool) -> None:
        """Give a column the type and the options after its name. If that is its whole definition, NULL is implied."""
        type_tokens, options = _split_definition(definition)
        if type_tokens:
            retyped = self._types.read(type_tokens, f"{table.address.name}.{column.name}")
            column.type, column.physical = retyped.type, retyped.physical
            column.enum, column.members = retyped.enum, retyped.members
            if is_whole:
                column.required = bool(retyped.required)
        cursor = Cursor(options)
        if not cursor.at("USING"):  # the expression that converts the old values
            self._apply_options(table, column, cursor)

    def _apply_options(self, table: SqlTable, column: SchemaNode, cursor: Cursor) -> None:
        """Apply what follows a column's type, and pass over the options that concern only its storage."""
        name = None
        previous = None  # the constraint that an option may still belong to
        while cursor:
            if cursor.accept("CONSTRAINT"):
                name = cursor.identifier()
                continue
            constraint = self.constraints.read_column_constraint(table, column, cursor)
            if not constraint and name:
                kind = ConstraintKind.NOT_NULL if cursor.at("NOT NULL") else ConstraintKind.OTHER
                constraint = Constraint(kind, by_name([column]))
            if constraint:
                constraint.name, name = name, None
                self.constraints.add(table, constraint)
                previous = constraint
            elif previous and self.constraints.is_switched_off(previous, cursor):
                previous.is_enabled, previous = False, None
            else:
                previous = None if cursor.at("NOT NULL") else previous
                self._apply_option(table, column, cursor)

    def _apply_option(self, table: SqlTable, column: SchemaNode, cursor: Cursor) -> None:
        """Apply the option at the cursor, which is not a constraint, or pass over one token."""
        if cursor.accept("SET NULL", "SET DEFAULT", "IS NOT NULL", "IS NULL", "BY DEFAULT", "NOT NULL DISABLE"):
            return
        if nullability := cursor.accept("NOT NULL", "NULL", "DEFAULT ON NULL"):
            column.required = nullability != "NULL"
        elif cursor.accept("DEFAULT"):
            cursor.take()
            self._schema.add_note("defaults", "a contract has no place for them")
        elif cursor.at("COMMENT", "OPTIONS"):
            column.description = read_description(cursor) or column.description
        elif cursor.at("FIRST", "AFTER"):
            _move_column(table, column, cursor)
        else:
            cursor.take()


def read_description(cursor: Cursor) -> str | None:
    """Read `COMMENT 'text'` or `OPTIONS (description = 'text')`, and return the text if there is one."""
    if cursor.take().word == "OPTIONS":
        cursor = Cursor(cursor.take().children)
        cursor.seek("DESCRIPTION")
    cursor.accept("=")
    return cursor.take().value if cursor.peek().kind is Kind.STRING else None


def _move_column(table: SqlTable, column: SchemaNode, cursor: Cursor) -> None:
    """Apply FIRST, or AFTER and a column's name."""
    previous = None if cursor.take().word == "FIRST" else table.column(cursor.identifier())
    others = [other for other in table.columns if other is not column]
    position = next((index + 1 for index, other in enumerate(others) if other is previous), 0)
    table.columns = [*others[:position], column, *others[position:]]


def _split_definition(tokens: Sequence[Token]) -> tuple[Sequence[Token], Sequence[Token]]:
    """Return the type and the options in what follows a column's name. Raise if another column seems to follow."""
    for index in find_outside_types(tokens, _COMMON_TYPES):
        previous = token_at(tokens, index - 1)
        if index > 1 and previous.kind in (Kind.WORD, Kind.QUOTED) and previous.word not in _BEFORE_TYPE_NAME:
            raise SqlSyntaxError(previous)  # a comma is missing, and that column would be lost
    ends = (index for index in find_outside_types(tokens, _OPTION_WORDS) if not _is_part_of_type(tokens, index))
    end = next(ends, len(tokens))
    return tokens[:end], tokens[end:]


def _is_part_of_type(tokens: Sequence[Token], index: int) -> bool:
    """Return whether a word that could start an option belongs to the type, as in `timestamp with time zone`."""
    word, following = tokens[index].word, token_at(tokens, index + 1).word
    if word in ("WITH", "WITHOUT"):
        return following in ("LOCAL", "TIME")
    if word == "CHARACTER":
        return following != "SET"
    if index == 0:
        return word in ("BINARY", "FORMAT", "KEY", "MASK", "STORAGE", "TAG") or following == "."
    return tokens[index - 1].word == "."
