"""Apply CREATE TABLE, in its many forms, and CREATE VIEW."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.sql.catalog import (
    ALL_KINDS,
    INDEXED_KINDS,
    Catalog,
    Constraint,
    ConstraintKind,
    SqlTable,
)
from contract_ops.contracts.interop.sql.columns import ColumnReader, read_description
from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY
from contract_ops.contracts.interop.sql.dynamic import known_prefix
from contract_ops.contracts.interop.sql.statements import DUMP_REMEDY, Certainty, Statement
from contract_ops.contracts.interop.sql.tokens import (
    Cursor,
    Kind,
    Name,
    NotUnderstoodError,
    SqlSyntaxError,
    Token,
    split_list,
    token_at,
)

_COPIES = ("LIKE", "CLONE", "COPY", "SHALLOW CLONE", "DEEP CLONE")
# The constraints that each word after INCLUDING or EXCLUDING stands for.
_COPIED_KINDS = {
    "INDEXES": INDEXED_KINDS,
    "CONSTRAINTS": (ConstraintKind.CHECK,),
    "ALL": (*INDEXED_KINDS, ConstraintKind.CHECK),
}
_QUERY_STARTS = ("AS SELECT", "AS WITH", "AS (", "AS TABLE", "AS VALUES", "AS FROM", "AS EXECUTE", "SELECT")
_NO_COLUMNS = "does not declare its columns; list them with their types, or give a dump of the schema instead"
_VIEW = "makes a view, whose columns DDL does not declare; compare the tables one at a time, with --object"


class TableCreator:
    """Creates the tables and the views of a catalog."""

    def __init__(self, catalog: Catalog, columns: ColumnReader, dialect: str) -> None:
        self._catalog = catalog
        self._columns = columns
        self._dialect = dialect

    def declare(self, statement: Statement, name: Name, if_absent: bool) -> SqlTable | None:
        """Add a table with no columns yet, and return it. Return None if one is there already, and stays."""
        if known_prefix(name[-1]) is not None:
            raise NotUnderstoodError(f"makes a table whose name is only known when it runs; {DUMP_REMEDY}")
        table = SqlTable(self._catalog.session.resolve(name), is_temporary=self._is_temporary(statement, name))
        if not table.is_temporary and (existing := self._catalog.tables.at(table.address)):
            heading = statement.heading
            if "REPLACE" in (heading.verb, *heading.modifiers) or "ALTER" in heading.modifiers:
                statement.require_certain()
            elif if_absent or statement.certainty is not Certainty.CERTAIN:
                return None
            elif existing.has_known_columns and not existing.unread:
                raise NotUnderstoodError("makes a table that is there already; drop that first, or keep one of them")
            self._catalog.drop_table(existing)
        self._catalog.create_table(table)
        return table

    def create_view(self, statement: Statement) -> None:
        """Add a view, so that a contract which names it is not taken to have lost it."""
        cursor = statement.body()
        if_absent = bool(cursor.accept("IF NOT EXISTS"))
        if view := self.declare(statement, cursor.name(), if_absent):
            view.has_known_columns = False
            view.unread.append(statement.describe(_VIEW))

    def define(self, table: SqlTable, cursor: Cursor) -> None:
        """Give a new table the columns and the constraints that follow its name."""
        table.has_known_columns = False
        if how := cursor.accept(*_COPIES):
            keeps_constraints = "CLONE" in how or self._dialect in (*MYSQL_FAMILY, "snowflake")
            self._copy(table, cursor.name(), _COPIED_KINDS["ALL"] if keeps_constraints else ())
        elif cursor.accept("PARTITION OF"):
            self._copy(table, cursor.name(), ALL_KINDS).children.append(table)
            self._add_elements(table, split_list(cursor.group()) if cursor.at("(") else [])
        else:
            self._define_by_list(table, _read_elements(cursor), cursor.rest())
        table.has_known_columns = True

    def _is_temporary(self, statement: Statement, name: Name) -> bool:
        """Return whether a table is no part of the schema: it lasts for one session, or it is SQLite's own."""
        modifiers = statement.heading.modifiers
        is_temporary = any(word in modifiers for word in ("TEMP", "TEMPORARY", "VOLATILE"))
        return (is_temporary and "GLOBAL" not in modifiers) or name[-1].startswith(("#", "sqlite_"))

    def _define_by_list(self, table: SqlTable, elements: list[Sequence[Token]], options: Sequence[Token]) -> None:
        """Define a table by the elements in its parentheses, and by the options after them."""
        if stray := next((token for token in options if token.word in (")", "]")), None):
            raise SqlSyntaxError(stray)
        # MySQL adds the query's columns to those that are listed.
        if _has_query(options) and (self._dialect in MYSQL_FAMILY or any(len(item) == 1 for item in elements)):
            raise NotUnderstoodError(_NO_COLUMNS)
        if (cursor := Cursor(options)).seek("INHERITS"):
            for parent in split_list(cursor.group()):
                self._copy(table, Cursor(parent).name(), (ConstraintKind.CHECK,)).children.append(table)
        self._add_elements(table, [*elements, *_read_partition_columns(options)])
        table.description = _read_table_description(options)

    def _add_elements(self, table: SqlTable, elements: list[Sequence[Token]]) -> None:
        """Add columns, and then constraints, which may be written before the columns that they name."""
        constraints, definitions = [], []
        for element in elements:
            if element[0].word == "LIKE":
                self._copy_like(table, Cursor(element[1:]))
            elif self._columns.constraints.is_constraint(element):
                constraints.append(element)
            else:
                definitions.append(element)
        names = [definition[0].value.casefold() for definition in definitions]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise NotUnderstoodError(f"has two columns named {quote_value(repeated)}; rename one")
        self._columns.add_columns(table, definitions)
        for element in constraints:
            if constraint := self._columns.constraints.read_table_constraint(table, element):
                self._columns.constraints.add(table, constraint)

    def _copy_like(self, table: SqlTable, cursor: Cursor) -> None:
        """Apply `LIKE other INCLUDING ...` among a table's elements."""
        name = cursor.name()
        kinds = set(_COPIED_KINDS["ALL"] if self._dialect in MYSQL_FAMILY else ())
        while choice := cursor.accept("INCLUDING", "EXCLUDING"):
            group = set(_COPIED_KINDS.get(cursor.take().word, ()))
            kinds = kinds | group if choice == "INCLUDING" else kinds - group
        self._copy(table, name, kinds)

    def _copy(self, table: SqlTable, name: Name, kinds: Collection[ConstraintKind]) -> SqlTable:
        """Give a table the columns of another, and its constraints of some kinds. Return the other."""
        source = self._catalog.tables.find(name)
        if not source or not source.has_known_columns or source.unread:
            raise NotUnderstoodError(f"copies {quote_value(name[-1])}, whose columns are not known; list them in full")
        missing = [column for column in source.columns if not table.find_column(column.name)]
        shared_enums = {id(user_type.values): user_type.values for user_type in self._catalog.types}
        table.columns += deepcopy(missing, memo=shared_enums)  # what is in the memo is not copied
        for constraint in source.constraints_of(*kinds):
            self._copy_constraint(table, constraint)
        return source

    def _copy_constraint(self, table: SqlTable, constraint: Constraint) -> None:
        """Give a table another's constraint. In PostgreSQL the copy of a key gets a name of its own."""
        columns = {key: table.column(column.name) for key, column in constraint.columns.items()}
        is_renamed = constraint.kind in INDEXED_KINDS and self._dialect == "postgres"
        copy = replace(constraint, columns=columns, name=None if is_renamed else constraint.name)
        self._columns.constraints.add(table, copy)


def _read_elements(cursor: Cursor) -> list[Sequence[Token]]:
    """Read the parentheses that hold a table's columns, after the few options that may come before them."""
    if cursor.accept("CLUSTER BY"):
        cursor.accept("LINEAR")
        cursor.take()
    elif cursor.at(",", "COPY GRANTS", "ON CLUSTER", "SHARING", "UUID"):
        while cursor and not cursor.at("(", "AS"):
            cursor.take()
    if cursor.at("("):
        elements = split_list(cursor.group())
        if not elements or elements[0][0].word not in ("SELECT", "WITH"):
            return elements
    elif cursor.peek().kind is not Kind.WORD:
        raise SqlSyntaxError(cursor.peek())
    raise NotUnderstoodError(_NO_COLUMNS)


def _read_partition_columns(options: Sequence[Token]) -> list[Sequence[Token]]:
    """Return the columns that Hive declares apart, with their types, under PARTITIONED BY."""
    cursor = Cursor(options)
    if not cursor.seek("PARTITIONED BY") or not cursor.at("("):
        return []
    return [item for item in split_list(cursor.group()) if token_at(item, 1).kind is Kind.WORD]


def _read_table_description(options: Sequence[Token]) -> str | None:
    """Return the first description among a table's options."""
    for index, token in enumerate(options):
        if token.word in ("COMMENT", "OPTIONS") and (description := read_description(Cursor(options[index:]))):
            return description
    return None


def _has_query(options: Sequence[Token]) -> bool:
    """Return whether a table is filled from a query. Oracle's `STORE AS (...)` is none."""
    cursor = Cursor(options)
    while cursor and not cursor.at(*_QUERY_STARTS):
        if not cursor.accept("STORE AS"):
            cursor.take()
    return bool(cursor)
