"""Copy the selected columns and rows of a PostgreSQL table or view out of the evaluation's snapshot."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.sources.duckdb_types import WIDE_NUMBER
from contract_ops.sources.locations import server_setting
from contract_ops.sources.model import Source
from contract_ops.sources.postgres.columns import DESCRIBE_COLUMNS_SQL, PostgresColumn
from contract_ops.sources.postgres.session import DRIVER_ERRORS, PostgresSession, connection_string, translate_error
from contract_ops.sources.retry import TransientSourceError, with_retry
from contract_ops.sources.spool import TimeFilter, spool_selected

T = TypeVar("T")

# Tables, partitioned tables, views, materialized views and foreign tables.
_LIST_TABLES_SQL = """SELECT pg_class.oid::int8 AS id, nspname::text AS schema, relname::text AS name
    FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(nspname) = lower({schema})"""


class _QualifiedName(NamedTuple):
    """A table's name with its schema."""

    schema: str
    name: str

    @property
    def quoted(self) -> str:
        """The name as SQL."""
        return f"{sql.identifier(self.schema)}.{sql.identifier(self.name)}"


class PostgresTable(NamedTuple):
    """A table or view, in the snapshot in which it is read."""

    session: PostgresSession
    relation: str  # its name as SQL
    columns: dict[str, PostgresColumn]  # by name


def read_postgres(source: Source, contract: Contract, table: Table, server: Server) -> None:
    """Add a PostgreSQL table to the source. Raises SourceError."""
    read_in_snapshot(source, contract, table, server, lambda found: _copy_table(source, found, table.physical_name))


def read_in_snapshot(
    source: Source, contract: Contract, table: Table, server: Server, read: Callable[[PostgresTable], T]
) -> T:
    """Find a table, and return what `read` makes of it. All the tables of a database are read in the same snapshot.

    A lost connection is retried only until a table has been read, as a new snapshot would not be the same.
    """
    database = quote_value(server.settings["database"])
    source.origin = f"{server.settings['schema']}.{table.physical_name} in the database {database}"
    address = connection_string(server, source.context.timeout)
    schema = str(server_setting(server, "schema"))
    sessions = source.context.sessions

    def attempt() -> T:
        session: PostgresSession | None = sessions.get(address)
        try:
            if session is None:
                session = sessions[address] = PostgresSession(
                    address, _tables_to_lock(contract, schema), source.context.timeout
                )
                source.context.call_on_exit(session.close)
            result = read(_describe_table(source, session, schema, table.physical_name))
            session.has_read_a_table = True
            return result
        except DRIVER_ERRORS as driver_error:
            error = translate_error(driver_error, source.origin, server, table)
            if session and isinstance(error, TransientSourceError):
                if session.has_read_a_table:
                    raise SourceError(str(error)) from None
                sessions.pop(address).close()
            raise error from None

    return with_retry(attempt, source.context.timeout)


def _tables_to_lock(contract: Contract, schema: str) -> list[str]:
    """Return every SQL name that one of the contract's tables may have."""
    return [name.quoted for table in contract.tables for name in _candidate_names(schema, table.physical_name)]


def _candidate_names(schema: str, name: str) -> list[_QualifiedName]:
    """Return a table's name as it is written, and in the lower case that PostgreSQL gives a name without quotes."""
    spellings = product((schema, schema.lower()), (name, name.lower()))
    return [_QualifiedName(*spelling) for spelling in dict.fromkeys(spellings)]


def _describe_table(source: Source, session: PostgresSession, schema: str, name: str) -> PostgresTable:
    """Return a table with its SQL name and its columns. Raises SourceError if it is absent or has no columns."""
    tables = session.fetch_rows(_LIST_TABLES_SQL.format(schema=sql.literal(schema)))
    ids = {_QualifiedName(row["schema"], row["name"]): row["id"] for row in tables}
    found = next((candidate for candidate in _candidate_names(schema, name) if candidate in ids), None)
    if found is None:
        remedy = suggest_alternative(name, [other.name for other in ids]) if ids else "check the server's 'schema'"
        raise SourceError(f"there is no table {source.origin}; {remedy}")
    columns = session.fetch_rows(DESCRIBE_COLUMNS_SQL.format(table=ids[found]))
    if not columns:
        raise SourceError(f"{source.origin} has no columns; check the job that makes it")
    return PostgresTable(session, found.quoted, {row["name"]: PostgresColumn(**row) for row in columns})


def _copy_table(source: Source, table: PostgresTable, name: str) -> None:
    """Spool what the selection needs of a table, and give the new part's columns their DuckDB types."""
    session, relation, columns = table

    def scan(column_names: list[str], time_filter: TimeFilter | None) -> Iterator[Any]:
        values = ", ".join(f"{columns[column].select_sql} AS {sql.identifier(column)}" for column in column_names)
        return session.fetch_batches(f"SELECT {values} FROM {relation} WHERE {_filter_sql(time_filter)}")

    def summarise(time_filter: TimeFilter) -> tuple[int, Any]:
        latest = f"max({sql.identifier(time_filter.column)})::{columns[time_filter.column].type_name}"
        (batch,) = session.fetch_batches(f"SELECT count(*), {latest} FROM {relation} WHERE {_filter_sql(time_filter)}")
        return batch[0][0].as_py(), batch[1][0]

    arrow_schema = pa.schema([(column.name, column.arrow_type) for column in columns.values()])
    spool_selected(source, name, arrow_schema, scan, summarise)
    part = source.parts[-1]
    typed_columns = tuple(
        column.to_source_column(source, part, spooled.sql)
        for column, spooled in zip(columns.values(), part.columns, strict=True)
    )

    def read_arrow_types() -> dict[int, Any]:
        return {
            index: columns[column.name].find_wide_decimal_type(source, part, column.sql)
            for index, column in enumerate(typed_columns)
            if column.type == WIDE_NUMBER
        }

    source.parts[-1] = replace(part, columns=typed_columns, read_arrow_types=read_arrow_types)


def _filter_sql(time_filter: TimeFilter | None) -> str:
    """Return a time filter as a SQL condition, which without a filter keeps every row."""
    return time_filter.to_sql() if time_filter else "TRUE"
