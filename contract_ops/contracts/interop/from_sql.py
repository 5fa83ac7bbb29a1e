"""Read SQL DDL: CREATE TABLE statements, and the ALTER, DROP and COMMENT statements that follow them.

The statements are applied in order, so a series of migrations gives the tables as they end up. A statement that may
change a table but is not understood is an error, since to skip it could hide a breaking change from the gate.
"""

from __future__ import annotations

import logging
import re
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialects
from sqlglot.errors import ParseError, SqlglotError

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.model import Schema, SchemaNode
from contract_ops.contracts.interop.sql_columns import (
    SqlColumnReader,
    constraints_of,
    find_column,
    identifier_of,
    normalize_type_name,
)
from contract_ops.contracts.interop.sql_constraints import SqlConstraintReader

_DIALECTS_WITHOUT_KEYS = ("athena", "clickhouse", "hive", "presto", "spark", "spark2", "trino")
_DIALECTS_WITHOUT_CHECKS = (*_DIALECTS_WITHOUT_KEYS, "bigquery", "redshift", "snowflake")
_SYNTAX_REMEDY = "correct it, or name its dialect with --dialect or a line '-- dialect: NAME'"

_DIALECT_COMMENT = re.compile(r"^--\s*dialect:\s*(\S+)", re.MULTILINE | re.IGNORECASE)
_PSQL_COMMAND = re.compile(r"(?m)^\\\w.*$")  # pg_dump writes these between the statements
_STRING_LITERAL = r"'((?:[^']|'')*)'"
_CREATE_ENUM = re.compile(r"(?is)CREATE TYPE\s+(\S+)\s+AS ENUM\s*\((.*)\)")
_ALTER_ENUM = re.compile(
    r"(?is)ALTER\s+TYPE\s+(\S+)\s+"
    rf"(?:ADD\s+VALUE(?:\s+IF\s+NOT\s+EXISTS)?|RENAME\s+VALUE\s+{_STRING_LITERAL}\s+TO)\s+{_STRING_LITERAL}"
)
_TABLE_OR_TYPE_CHANGE = re.compile(
    r"(?is)\s*(DO\b.*)?\b(CREATE\s+(\w+\s+){0,3}?TABLE|(ALTER|DROP|RENAME)\s+(\w+\s+)?TABLE|ALTER\s+(TYPE|DOMAIN))\b"
)
_HARMLESS_ACTION = re.compile(r"(?i)\b(OWNER TO|SET DEFAULT|ROW LEVEL SECURITY|REPLICA IDENTITY|ADD GENERATED)\b")


def read_sql(schema: Schema, text: str, dialect: str | None) -> None:
    """Add the tables that SQL DDL creates to `schema`, with their foreign keys."""
    dialect = _choose_dialect(schema, text, dialect)
    schema.supports_keys = dialect not in _DIALECTS_WITHOUT_KEYS
    schema.supports_checks = dialect not in _DIALECTS_WITHOUT_CHECKS
    bare_timestamp = exp.DataType.build("timestamp", dialect=dialect)
    schema.bare_timestamp_has_zone = bare_timestamp.this != exp.DataType.Type.TIMESTAMP

    reader = _DdlReader(schema, dialect)
    logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of each statement that it cannot parse in full
    try:
        for statement in sqlglot.parse(_PSQL_COMMAND.sub("", text), read=dialect):
            if statement is not None and not isinstance(statement, exp.Semicolon):
                reader.apply(statement)
    except SqlglotError as error:
        raise schema.error(_locate_error(error), f"is not valid {dialect} SQL; {_SYNTAX_REMEDY}") from None
    reader.finish()


def _choose_dialect(schema: Schema, text: str, requested: str | None) -> str:
    """Return the requested dialect, or else the one that a comment names, or else PostgreSQL."""
    if not requested:
        comment = _DIALECT_COMMENT.search(text)
        requested = comment[1] if comment else "postgres"
    dialect = requested.lower().replace("postgresql", "postgres")
    known = [member.value for member in Dialects if member.value]
    if dialect not in known:
        raise schema.error("", f"unknown dialect {quote_value(dialect)}; {suggest_alternative(dialect, known)}")
    return dialect


def _locate_error(error: SqlglotError) -> str:
    """Return the line and the token of a syntax error, or an empty string if sqlglot does not give them."""
    details = error.errors[0] if isinstance(error, ParseError) and error.errors else {}
    return f"line {details['line']}, at {quote_value(details['highlight'])}" if details else ""


class _DdlReader:
    """Applies DDL statements, one at a time, to the tables that they describe."""

    def __init__(self, schema: Schema, dialect: str) -> None:
        self.schema = schema
        self.dialect = dialect
        self.tables: dict[str, SchemaNode] = {}  # by case-folded name
        self.enum_types: dict[str, list[str]] = {}
        self.columns = SqlColumnReader(schema, dialect, self.enum_types)
        self.constraints = SqlConstraintReader(schema, dialect)

    def apply(self, statement: Any) -> None:
        """Apply one statement. Those on enum types are read from their text, as sqlglot does not parse them all."""
        text = statement.sql(self.dialect, comments=False)
        if match := _CREATE_ENUM.match(text):
            values = re.findall(_STRING_LITERAL, match[2])
            self.enum_types[normalize_type_name(match[1])] = [_unescape(value) for value in values]
        elif (match := _ALTER_ENUM.match(text)) and normalize_type_name(match[1]) in self.enum_types:
            self._alter_enum(normalize_type_name(match[1]), old_literal=match[2], new_literal=match[3])
        elif _is_on_table(statement, exp.Create) and isinstance(statement.this, exp.Schema):
            self._create_table(statement)
        elif _is_on_table(statement, exp.Alter) and statement.this.name.casefold() in self.tables:
            self._alter_table(statement)
        elif _is_on_table(statement, exp.Drop):
            self._drop_tables(statement)
        elif isinstance(statement, exp.Comment):
            self._apply_comment(statement)
        else:
            self._skip_or_reject(statement, text)

    def finish(self) -> None:
        """Add the tables and their foreign keys to the schema, and raise if there is no table."""
        if not self.tables:
            raise self.schema.error("", "has no CREATE TABLE with columns; give the table's DDL")
        for table in self.tables.values():
            self.schema.require_distinct_names(table.name, table.members)
            self.schema.objects.append(table)
        self.constraints.resolve_foreign_keys(self.tables)

    def _alter_enum(self, type_name: str, old_literal: str | None, new_literal: str) -> None:
        """Add a value to an enum type, in place of an old one if it is a rename."""
        old_value = None if old_literal is None else _unescape(old_literal)
        new_value = _unescape(new_literal)
        values = self.enum_types[type_name]
        # In place, as the columns of this type hold the same list.
        values[:] = [*(value for value in values if value not in (old_value, new_value)), new_value]

    def _create_table(self, statement: Any) -> None:
        """Apply CREATE TABLE. Partition columns that are declared apart, as in Hive, count as columns."""
        name = statement.this.this.name
        if name.casefold() in self.tables:
            raise self.schema.error(name, "two tables have this name; keep one in each file")
        if statement.find(exp.LikeProperty, exp.InheritsProperty):
            raise self.schema.error(name, "takes columns from another table; list them in full")
        comment = statement.find(exp.SchemaCommentProperty)
        table = SchemaNode(name=name, type="object", description=comment.name if comment else None)
        self.tables[name.casefold()] = table
        elements = list(statement.this.expressions)
        if partitions := statement.find(exp.PartitionedByProperty):
            elements += partitions.find_all(exp.ColumnDef)
        # Columns come first, as a constraint may be written before the columns that it names.
        for element in sorted(elements, key=lambda element: not _is_column_definition(element)):
            self._add_element(table, element)

    def _add_element(self, table: SchemaNode, element: Any) -> None:
        """Add a column or a constraint to a table."""
        if _is_column_definition(element):
            column = self.columns.read_column(element, table.name)
            table.members.append(column)
            for constraint in constraints_of(element):
                self.constraints.apply(table, constraint, column.name)
        elif isinstance(element, exp.Constraint | exp.AddConstraint):
            for inner_element in element.expressions:
                self._add_element(table, inner_element)
        else:
            self.constraints.apply(table, element)

    def _alter_table(self, statement: Any) -> None:
        """Apply each action of ALTER TABLE, and raise at one that is not understood."""
        table = self.tables[statement.this.name.casefold()]
        for action in statement.args.get("actions") or ():
            if isinstance(action, exp.ColumnDef | exp.AddConstraint):
                self._add_unless_present(table, action)
            elif isinstance(action, exp.Drop) and action.kind == "COLUMN":
                self._drop_column(table, action)
            elif isinstance(action, exp.RenameColumn):
                column = find_column(self.schema, table, action.this.name)
                column.aliases = (*column.aliases, column.name)
                column.name = action.args["to"].name
            elif isinstance(action, exp.AlterColumn):
                self._alter_column(table, action)
            else:
                change = quote_value(action.sql(self.dialect))
                message = f"the change {change} is not understood; write it into the CREATE TABLE"
                raise self.schema.error(table.name, message)

    def _add_unless_present(self, table: SchemaNode, action: Any) -> None:
        """Apply ADD COLUMN or ADD CONSTRAINT, honouring IF NOT EXISTS."""
        if not (action.args.get("exists") and _has_column(table, action.name)):
            self._add_element(table, action)

    def _drop_column(self, table: SchemaNode, action: Any) -> None:
        """Apply DROP COLUMN, honouring IF EXISTS."""
        name = identifier_of(action)
        if _has_column(table, name) or not action.args.get("exists"):
            table.members.remove(find_column(self.schema, table, name))

    def _alter_column(self, table: SchemaNode, action: Any) -> None:
        """Apply a change to a column's type or its nullability."""
        column = find_column(self.schema, table, action.this.name)
        if data_type := action.args.get("dtype"):
            retyped = self.columns.read_type(data_type, f"{table.name}.{column.name}")
            if "enum" in (column.physical, retyped.physical):  # values that come from a CHECK outlast the type
                column.enum = retyped.enum
            column.type = retyped.type
            column.physical = retyped.physical
            column.members = retyped.members
        if action.args.get("allow_null") is not None:
            column.required = not action.args["allow_null"]

    def _drop_tables(self, statement: Any) -> None:
        """Apply DROP TABLE to those of its tables that exist."""
        for table in statement.find_all(exp.Table):
            self.tables.pop(table.name.casefold(), None)

    def _apply_comment(self, statement: Any) -> None:
        """Apply COMMENT ON, if it is on a known table or on one of its columns."""
        subject = statement.this
        is_on_column = isinstance(subject, exp.Column)
        table_name = subject.table if is_on_column else subject.name
        if table := self.tables.get(table_name.casefold()):
            node = find_column(self.schema, table, subject.name) if is_on_column else table
            node.description = statement.expression.name

    def _skip_or_reject(self, statement: Any, text: str) -> None:
        """Raise if a statement that was not applied may change a table or a type, and otherwise note it."""
        may_change_table = isinstance(statement, exp.Command | exp.Alter) and _TABLE_OR_TYPE_CHANGE.match(text)
        if not may_change_table or _is_harmless(text):
            self.schema.add_note(" ".join(text.split()[:2]).upper(), "such statements are passed over")
            return
        location = quote_value(" ".join(text.split()))
        if isinstance(statement, exp.Alter):
            message = "changes a table that this file does not create; put its CREATE TABLE first"
            raise self.schema.error(location, message)
        raise self.schema.error(location, f"is not understood; {_SYNTAX_REMEDY}")


def _is_on_table(statement: Any, statement_type: type[exp.Create | exp.Alter | exp.Drop]) -> bool:
    """Return whether a statement is a CREATE, ALTER or DROP of this type, and is about a table."""
    return isinstance(statement, statement_type) and statement.kind == "TABLE"


def _is_column_definition(element: Any) -> bool:
    """Return whether an element of a table defines a column, which in SQLite may be just a name."""
    return isinstance(element, exp.ColumnDef | exp.Identifier)


def _has_column(table: SchemaNode, name: str) -> bool:
    """Return whether a table now has a column of this name, in any case."""
    return any(column.name.casefold() == name.casefold() for column in table.members)


def _is_harmless(statement: str) -> bool:
    """Return whether a statement has just one action, and one that changes no column."""
    if not _HARMLESS_ACTION.search(statement):
        return False
    outside_quotes_and_parentheses = re.sub(rf"{_STRING_LITERAL}|\([^()]*\)", "", statement)
    return not re.search("[,;]", outside_quotes_and_parentheses)


def _unescape(literal: str) -> str:
    """Return the text between the quotes of a SQL string, with each doubled quote made single."""
    return literal.replace("''", "'")
