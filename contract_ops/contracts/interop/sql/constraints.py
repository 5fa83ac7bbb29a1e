"""Read the constraints of SQL DDL, and give them the names by which a later statement can drop them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

from contract_ops.contracts.interop.model import SchemaNode
from contract_ops.contracts.interop.sql.catalog import (
    INDEXED_KINDS,
    Catalog,
    Constraint,
    ConstraintKind,
    Reference,
    SqlTable,
)
from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY, TSQL_FAMILY
from contract_ops.contracts.interop.sql.tokens import (
    Cursor,
    Kind,
    SqlSyntaxError,
    Token,
    flatten,
    render,
    split_list,
    token_at,
)

_CONSTRAINT_STARTS = ("CONSTRAINT", "PRIMARY KEY", "FOREIGN KEY", "UNIQUE", "CHECK (", "CHECK NOT")
# What else can stand among a table's columns, and says nothing of its data.
_OTHER_ELEMENTS = (
    *("EXCLUDE (", "EXCLUDE USING", "PERIOD FOR", "SUPPLEMENTAL LOG", "SCOPE FOR", "VECTOR INDEX", "VECTOR KEY"),
    *("WATERMARK FOR", "SYSTEM VERSIONING", "SEARCH OPTIMIZATION", "ROW ACCESS", "DATA METRIC"),
)
_INDEX_WORDS = {
    **dict.fromkeys(MYSQL_FAMILY, ("KEY", "INDEX", "FULLTEXT", "SPATIAL")),
    **dict.fromkeys(TSQL_FAMILY, ("INDEX", "DEFAULT")),
    "clickhouse": ("INDEX", "PROJECTION"),
}
_POSTGRES_SUFFIXES = {
    ConstraintKind.PRIMARY_KEY: "pkey",
    ConstraintKind.UNIQUE: "key",
    ConstraintKind.UNIQUE_INDEX: "idx",
    ConstraintKind.FOREIGN_KEY: "fkey",
    ConstraintKind.CHECK: "check",
    ConstraintKind.NOT_NULL: "not_null",
}
_POSTGRES_MAX_NAME_LENGTH = 63
_MYSQL_INFIXES = {ConstraintKind.FOREIGN_KEY: "ibfk", ConstraintKind.CHECK: "chk"}


class ConstraintReader:
    """Adds constraints to tables."""

    def __init__(self, catalog: Catalog, dialect: str) -> None:
        self._catalog = catalog
        self._dialect = dialect

    def is_constraint(self, element: Sequence[Token]) -> bool:
        """Return whether an element of a table is anything but a column. Some dialects let a column be named `key`."""
        cursor = Cursor(element)
        if cursor.at(*_CONSTRAINT_STARTS, *_OTHER_ELEMENTS, *_INDEX_WORDS.get(self._dialect, ())):
            return True
        if self._dialect != "postgres" or not cursor.accept("KEY", "INDEX", "FULLTEXT KEY", "FULLTEXT INDEX"):
            return False
        # MySQL's `KEY name (column)`, in a script that does not say that it is MySQL.
        columns = cursor.peek() if cursor.at("(") else cursor.peek(1)
        return columns.word == "(" and not token_at(columns.children, 0).text.isdigit()

    def read_table_constraint(self, table: SqlTable, element: Sequence[Token]) -> Constraint | None:
        """Read a constraint that stands apart from the columns. Return None if the table has it already."""
        cursor = Cursor(element)
        name = None
        if cursor.accept("CONSTRAINT") and not cursor.at(*_CONSTRAINT_STARTS):
            cursor.accept("IF NOT EXISTS")
            name = cursor.name()[-1]
        constraint = self._read_after_name(table, cursor)
        constraint.name = name or constraint.name
        while cursor and not self.is_switched_off(constraint, cursor):
            cursor.take()
        constraint.is_enabled = not cursor
        return None if name and table.find_constraint(name, (constraint.kind,)) else constraint

    def read_column_constraint(self, table: SqlTable, column: SchemaNode, cursor: Cursor) -> Constraint | None:
        """Read the constraint at the cursor, within a column's definition. Return None if there is none."""
        own_column = by_name([column])
        if cursor.accept("PRIMARY KEY"):
            return Constraint(ConstraintKind.PRIMARY_KEY, own_column)
        if cursor.accept("UNIQUE"):
            return Constraint(ConstraintKind.UNIQUE, own_column)
        if cursor.accept("REFERENCES"):
            return Constraint(ConstraintKind.FOREIGN_KEY, own_column, reference=self._read_reference(cursor))
        return _read_check(table, cursor) if cursor.accept("CHECK") else None

    def is_switched_off(self, constraint: Constraint, cursor: Cursor) -> bool:
        """Return whether the words at the cursor say that a constraint is not applied."""
        return bool(cursor.at("DISABLE") or (cursor.at("NOT ENFORCED") and self.is_usually_enforced(constraint)))

    def is_usually_enforced(self, constraint: Constraint) -> bool:
        """Return whether NOT ENFORCED gives a constraint up. A warehouse enforces no key, and still relies on them."""
        is_checked_reference = constraint.kind is ConstraintKind.FOREIGN_KEY and self._dialect == "postgres"
        return is_checked_reference or constraint.kind is ConstraintKind.CHECK

    def add(self, table: SqlTable, constraint: Constraint) -> None:
        """Add a constraint to a table, under the name that the database would choose if it has none."""
        if not constraint.name:
            constraint.name, constraint.has_chosen_name = self._choose_name(table, constraint), True
        elif constraint.kind in INDEXED_KINDS and (index := table.find_constraint(constraint.name, INDEXED_KINDS)):
            table.constraints.remove(index)  # in Oracle, a key takes over the index that was made for it
        table.constraints.append(constraint)
        if constraint.kind in (ConstraintKind.PRIMARY_KEY, ConstraintKind.NOT_NULL):
            for column in constraint.columns.values():
                column.required = True

    def _read_after_name(self, table: SqlTable, cursor: Cursor) -> Constraint:
        """Read a constraint from after its name."""
        if cursor.accept("PRIMARY KEY"):
            return _read_key(table, cursor, ConstraintKind.PRIMARY_KEY)
        if cursor.accept("UNIQUE"):
            return self._read_unique(table, cursor)
        if cursor.accept("FOREIGN KEY"):
            constraint = _read_key(table, cursor, ConstraintKind.FOREIGN_KEY)
            cursor.seek("REFERENCES")
            constraint.reference = self._read_reference(cursor)
            return constraint
        if cursor.accept("CHECK"):
            return _read_check(table, cursor)
        if cursor.accept("NOT NULL"):
            return Constraint(ConstraintKind.NOT_NULL, by_name([table.column(cursor.identifier())]))
        is_named_index = cursor.accept("INDEX", "KEY") and cursor.peek().is_name
        name = cursor.identifier() if is_named_index else None
        if cursor.accept("UNIQUE"):  # T-SQL's `INDEX name UNIQUE (...)`
            return replace(self._read_unique(table, cursor), name=name)
        return Constraint(ConstraintKind.OTHER)

    def _read_unique(self, table: SqlTable, cursor: Cursor) -> Constraint:
        """Read what follows UNIQUE, which in MySQL may have the name of its index."""
        cursor.accept("KEY", "INDEX")
        is_named = self._dialect in MYSQL_FAMILY and cursor.peek().is_name and not cursor.at("USING")
        name = cursor.identifier() if is_named else None
        constraint = _read_key(table, cursor, ConstraintKind.UNIQUE)
        constraint.name = name or constraint.name
        return constraint

    def _read_reference(self, cursor: Cursor) -> Reference:
        """Read what follows REFERENCES."""
        name = cursor.name()
        columns = [Cursor(item).identifier() for item in split_list(cursor.group())] if cursor.at("(") else []
        address = self._catalog.session.resolve(name)
        return Reference(tuple(address) if address.schema else name, columns, self._catalog.tables.find_exactly(name))

    def _choose_name(self, table: SqlTable, constraint: Constraint) -> str | None:
        """Return the name that PostgreSQL or MySQL gives a constraint. Other databases' cannot be foreseen."""
        if constraint.kind is ConstraintKind.OTHER or self._dialect not in ("postgres", "mysql"):
            return None
        make_name = _postgres_name if self._dialect == "postgres" else _mysql_name
        names = (make_name(table.address.name, constraint, attempt) for attempt in count())
        return next(name for name in names if not table.find_constraint(name))


def by_name(columns: Iterable[SchemaNode]) -> dict[str, SchemaNode]:
    """Return columns by their case-folded names."""
    return {column.name.casefold(): column for column in columns}


def read_key_columns(table: SqlTable, tokens: Sequence[Token]) -> dict[str, SchemaNode]:
    """Return the columns of a key, as in `a DESC, b(10)`, or none if it has an expression."""
    items = split_list(tokens)
    if any(_is_expression(item) for item in items):
        return {}
    return by_name(table.column(item[0].value) for item in items)


def _is_expression(item: Sequence[Token]) -> bool:
    """Return whether an item of a key is more than a column with its options, or MySQL's length of a prefix."""
    second = token_at(item, 1)
    is_call = second.kind is Kind.GROUP and not render(second.children).isdigit()
    return not item[0].is_name or second.kind is Kind.SYMBOL or is_call


def _read_key(table: SqlTable, cursor: Cursor, kind: ConstraintKind) -> Constraint:
    """Read the columns of a key, or take over those of the unique index that it names."""
    if cursor.accept("USING INDEX"):
        name = cursor.identifier()
        if not (index := table.find_constraint(name)):
            raise SqlSyntaxError(cursor.peek(-1))
        table.constraints.remove(index)
        return Constraint(kind, index.columns, name)
    while cursor and not cursor.at("("):
        cursor.take()
    columns = read_key_columns(table, cursor.group())
    return Constraint(kind if columns else ConstraintKind.OTHER, columns)


def _read_check(table: SqlTable, cursor: Cursor) -> Constraint:
    """Read what follows CHECK."""
    cursor.accept("NOT FOR REPLICATION")
    condition = cursor.group() if cursor.at("(") else cursor.rest()  # ClickHouse needs no parentheses
    names = {token.value.casefold() for token in flatten(condition) if token.kind in (Kind.WORD, Kind.QUOTED)}
    columns = by_name(column for column in table.columns if column.name.casefold() in names)
    return Constraint(ConstraintKind.CHECK, columns, condition=render(condition))


def _postgres_name(table_name: str, constraint: Constraint, attempt: int) -> str:
    """Return a name such as `orders_total_check1`, cut to length as PostgreSQL cuts it."""
    is_check_of_several = constraint.kind is ConstraintKind.CHECK and len(constraint.columns) > 1
    omits_columns = is_check_of_several or constraint.kind is ConstraintKind.PRIMARY_KEY
    columns = "" if omits_columns else "_".join(constraint.columns)
    suffix = f"{_POSTGRES_SUFFIXES[constraint.kind]}{attempt or ''}"
    while len(name := "_".join(filter(None, (table_name, columns, suffix)))) > _POSTGRES_MAX_NAME_LENGTH:
        if len(table_name) > len(columns):
            table_name = table_name[:-1]
        else:
            columns = columns[:-1]
    return name


def _mysql_name(table_name: str, constraint: Constraint, attempt: int) -> str:
    """Return a name such as `orders_ibfk_1` or, for a unique key, that of its first column."""
    if infix := _MYSQL_INFIXES.get(constraint.kind):
        return f"{table_name}_{infix}_{attempt + 1}"
    name = "PRIMARY" if constraint.kind is ConstraintKind.PRIMARY_KEY else next(iter(constraint.columns))
    return f"{name}_{attempt + 1}" if attempt else name
