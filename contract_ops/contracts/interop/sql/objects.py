"""Apply the statements on other objects that bear on tables: types, unique indexes, schemas and the search path."""

from __future__ import annotations

from contract_ops.contracts.interop.model import SqlAddress
from contract_ops.contracts.interop.sql.catalog import (
    INDEXED_KINDS,
    Catalog,
    Constraint,
    ConstraintKind,
    SqlTable,
    UserType,
)
from contract_ops.contracts.interop.sql.constraints import ConstraintReader, read_key_columns
from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY, TSQL_FAMILY
from contract_ops.contracts.interop.sql.statements import DUMP_REMEDY, Statement
from contract_ops.contracts.interop.sql.tokens import Cursor, Kind, Name, NotUnderstoodError, split_list

_UNKNOWN_TYPE_CHANGE = f"changes a type in a way that is not understood; {DUMP_REMEDY}"
_SETS_SEARCH_PATH = ("SEARCH_PATH", "LOCAL SEARCH_PATH", "SESSION SEARCH_PATH", "CURRENT_SCHEMA", "SCHEMA")
_DATABASE_IS_SCHEMA = (
    *MYSQL_FAMILY,
    *("athena", "clickhouse", "databricks", "hive", "presto", "spark", "spark2", "trino"),
)


class ObjectStatements:
    """Applies statements to a catalog. `touched` gathers the tables that each bears on, before it can raise."""

    def __init__(self, catalog: Catalog, constraints: ConstraintReader, dialect: str, touched: list[SqlTable]) -> None:
        self._catalog = catalog
        self._constraints = constraints
        self._dialect = dialect
        self._touched = touched

    def create_type(self, statement: Statement) -> None:
        """Apply CREATE TYPE or CREATE DOMAIN."""
        cursor = statement.body()
        cursor.accept("IF NOT EXISTS")
        address = self._catalog.session.resolve(cursor.name())
        values = [item[0].value for item in split_list(cursor.group())] if cursor.accept("AS ENUM") else None
        if not self._catalog.types.at(address):
            self._catalog.types.add(UserType(address, values))

    def alter_type(self, statement: Statement) -> None:
        """Apply ALTER TYPE or ALTER DOMAIN. Only an enum's values and its name are understood."""
        cursor = statement.body()
        name = cursor.name()
        user_type = self._catalog.types.find(name) or UserType(SqlAddress.of(name))
        if cursor.at("OWNER TO", "SET DEFAULT", "DROP DEFAULT", "VALIDATE", "RENAME CONSTRAINT"):
            return
        self._touched += self._find_users(user_type)
        statement.require_certain(is_addition=bool(cursor.at("ADD VALUE")))
        if cursor.accept("SET SCHEMA") and user_type in self._catalog.types:
            self._catalog.types.move(user_type, user_type.address._replace(schema=cursor.identifier()))
        elif user_type.values is not None and cursor.accept("RENAME TO"):
            self._catalog.types.move(user_type, user_type.address._replace(name=cursor.identifier()))
        elif user_type.values is not None and cursor.at("ADD VALUE", "RENAME VALUE"):
            _change_values(user_type.values, cursor)
        else:
            raise NotUnderstoodError(_UNKNOWN_TYPE_CHANGE)

    def drop_types(self, statement: Statement) -> None:
        """Apply DROP TYPE or DROP DOMAIN. With CASCADE, the columns of the type go too."""
        cursor = statement.body()
        cursor.accept("IF EXISTS")
        for item in split_list(cursor.rest()):
            if not (user_type := self._catalog.types.find(Cursor(item).name())):
                continue
            users = self._find_users(user_type) if statement.tokens[-1].word == "CASCADE" else []
            self._touched += users
            for table in users:
                statement.require_certain()
                for column in filter(user_type.is_used_by, table.columns):
                    table.drop_column(column)
            self._catalog.types.remove(user_type)

    def create_unique_index(self, statement: Statement) -> None:
        """Apply CREATE UNIQUE INDEX. One on an expression, or on some rows only, makes no column unique."""
        cursor = statement.body()
        cursor.accept("CONCURRENTLY")
        cursor.accept("IF NOT EXISTS")
        name = None if cursor.at("ON") else cursor.name()[-1]
        cursor.seek("ON ONLY", "ON")
        table = self._catalog.tables.find(cursor.name())
        if not table or not table.has_known_columns or (name and table.find_constraint(name, INDEXED_KINDS)):
            return
        self._touched.append(table)
        if cursor.accept("USING"):
            cursor.take()
        columns = read_key_columns(table, cursor.group())
        if columns and (not cursor.seek("WHERE") or _excludes_only_nulls(cursor, list(columns))):
            statement.require_certain(is_addition=True)
            self._constraints.add(table, Constraint(ConstraintKind.UNIQUE_INDEX, columns, name))

    def change_indexes(self, statement: Statement) -> None:
        """Apply DROP INDEX, or ALTER INDEX with RENAME, DISABLE or REBUILD, to the unique indexes that it names."""
        cursor = statement.body()
        cursor.accept("CONCURRENTLY")
        cursor.accept("IF EXISTS")
        for item in map(Cursor, split_list(cursor.rest())):
            name = item.name()
            owner = self._catalog.tables.find(item.name()) if item.accept("ON") else None
            for table, index in self._find_indexes(name, owner):
                self._touched.append(table)
                if statement.heading.verb == "DROP":
                    statement.require_certain()
                    table.constraints.remove(index)
                elif item.accept("RENAME TO"):
                    index.name = item.name()[-1]
                elif self._dialect in TSQL_FAMILY and item.at("DISABLE" if index.is_enabled else "REBUILD"):
                    statement.require_certain()
                    index.is_enabled = not index.is_enabled

    def create_schema(self, statement: Statement) -> None:
        """Apply CREATE SCHEMA or CREATE DATABASE. Snowflake can replace one, and then makes it the current one."""
        if "REPLACE" in statement.heading.modifiers:
            self.drop_schemas(statement)
        if self._dialect == "snowflake":
            cursor = statement.body()
            cursor.accept("IF NOT EXISTS")
            self._use(self._part_named_by(statement), cursor.name())

    def drop_schemas(self, statement: Statement) -> None:
        """Apply DROP SCHEMA or DROP DATABASE."""
        cursor = statement.body()
        cursor.accept("IF EXISTS")
        for item in split_list(cursor.rest()):
            for table in self._take_tables_in(Cursor(item).name(), statement):
                self._catalog.drop_table(table, cascade=True)

    def alter_schema(self, statement: Statement) -> None:
        """Apply ALTER SCHEMA or ALTER DATABASE, if it renames one or, in T-SQL, moves a table into one."""
        cursor = statement.body()
        cursor.accept("IF EXISTS")
        name = cursor.name()
        if cursor.accept("RENAME TO"):
            change = {self._part_named_by(statement): cursor.name()[-1]}
            for table in self._take_tables_in(name, statement):
                self._catalog.move_table(table, table.address._replace(**change))
        elif cursor.accept("TRANSFER OBJECT : :", "TRANSFER") and (moved := self._catalog.tables.find(cursor.name())):
            self._touched.append(moved)
            statement.require_certain()
            self._catalog.move_table(moved, moved.address._replace(schema=name[-1]))

    def use(self, statement: Statement) -> None:
        """Apply USE, if it names a database or a schema."""
        cursor = statement.body()
        noun = cursor.accept("DATABASE", "CATALOG", "SCHEMA", "ROLE", "SECONDARY", "WAREHOUSE")
        if noun in ("ROLE", "SECONDARY", "WAREHOUSE") or not cursor:
            return
        name = cursor.name()
        is_schema = noun == "SCHEMA" or len(name) > 1 or (self._dialect in _DATABASE_IS_SCHEMA and noun != "CATALOG")
        self._use("schema" if is_schema else "database", name)

    def set_search_path(self, statement: Statement) -> None:
        """Apply SET or ALTER SESSION, if it changes where names are looked up."""
        cursor = statement.body()
        cursor.accept("SET")
        if cursor.accept(*_SETS_SEARCH_PATH):
            cursor.accept("=", "TO")
            names = [item[0].value for item in split_list(cursor.rest()) if item[0].word != "DEFAULT"]
            self._catalog.session.search_path = tuple(name for name in names if name != "$user") or ("",)

    def _part_named_by(self, statement: Statement) -> str:
        """Return the part of an address that a statement on a schema or a database is about."""
        return "schema" if statement.heading.kind == "SCHEMA" or self._dialect in _DATABASE_IS_SCHEMA else "database"

    def _use(self, part: str, name: Name) -> None:
        """Make a database or a schema the current one."""
        session = self._catalog.session
        if part == "database":
            session.database, session.search_path = name[-1], ("",)
        else:
            session.database = SqlAddress.of((*name, "")).database or session.database
            session.search_path = name[-1:]

    def _take_tables_in(self, name: Name, statement: Statement) -> list[SqlTable]:
        """Return the tables in a database or a schema, which the statement must be sure to change if there are any."""
        if self._part_named_by(statement) == "database":
            tables = [
                table for table in self._catalog.tables if table.address.database.casefold() == name[-1].casefold()
            ]
        else:
            inside = self._catalog.session.resolve((*name, ""))
            tables = [table for table in self._catalog.tables if table.address._replace(name="").is_same(inside)]
        self._touched += tables
        if tables:
            statement.require_certain()
        return tables

    def _find_users(self, user_type: UserType) -> list[SqlTable]:
        """Return the tables that have a column of a type."""
        return [table for table in self._catalog.tables if any(map(user_type.is_used_by, table.columns))]

    def _find_indexes(self, name: Name, owner: SqlTable | None) -> list[tuple[SqlTable, Constraint]]:
        """Return the unique index of a name with its table. Its qualifier may be a schema or, in T-SQL, the table."""
        if owner and self._dialect in TSQL_FAMILY and name[-1].upper() == "ALL":
            return [(owner, index) for index in owner.constraints_of(*INDEXED_KINDS)]
        found = [
            (table, index)
            for table in ([owner] if owner else self._catalog.tables)
            if (index := table.find_constraint(name[-1], INDEXED_KINDS))
        ]
        qualifier = self._catalog.session.resolve(name).schema.casefold()
        nearest = [pair for pair in found if qualifier in map(str.casefold, pair[0].address)]
        return nearest or found


def _change_values(values: list[str], cursor: Cursor) -> None:
    """Apply ADD VALUE or RENAME VALUE to an enum's list, which its columns share."""
    old_value = cursor.peek(2).value if cursor.at("RENAME") else None
    strings = [token.value for token in cursor.rest() if token.kind is Kind.STRING]
    if len(strings) < (1 if old_value is None else 2):
        raise NotUnderstoodError(_UNKNOWN_TYPE_CHANGE)
    new_value = strings[0 if old_value is None else 1]
    values[:] = [*(value for value in values if value not in (old_value, new_value)), new_value]


def _excludes_only_nulls(cursor: Cursor, column_names: list[str]) -> bool:
    """Return whether an index's condition is that its one column is not null, which uniqueness implies anyway."""
    condition = Cursor(cursor.group()) if cursor.at("(") else cursor
    is_on_column = [condition.take().value.casefold()] == column_names
    return is_on_column and bool(condition.accept("IS NOT NULL")) and not condition.at("AND", "OR")
