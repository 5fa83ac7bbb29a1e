"""Find a table or view in the run's snapshot of its database, and copy the selected columns and rows out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, Field, Table
from contract_ops.model.measurements import Transfer
from contract_ops.sources.databases.columns import Column, Spooled
from contract_ops.sources.databases.connecting import connect
from contract_ops.sources.databases.database import Database
from contract_ops.sources.databases.pool import Pool
from contract_ops.sources.databases.session import Session, explain_errors
from contract_ops.sources.duckdb_types import wide_number_type
from contract_ops.sources.model import Selection, Source, SourceColumn, normalize_name
from contract_ops.sources.retry import TransientSourceError, with_retry
from contract_ops.sources.spool import spool

T = TypeVar("T")


@dataclass(frozen=True)
class DatabaseTable:
    """A table or view, in the snapshot in which it is read. Its methods raise SourceError."""

    declared: Table
    origin: str
    database: Database
    session: Session
    relation: str  # its name as SQL
    columns: Sequence[Column]
    pool: Pool
    transfer: Transfer

    @property
    def arrow_schema(self) -> Any:
        """The names of the columns, and the types in which they travel."""
        return pa.schema([(column.name, column.arrow_type) for column in self.columns])

    def column_of(self, field: Field) -> Column | None:
        """Return the column of a top-level field, if exactly one may be meant."""
        matches = [column for column in self.columns if normalize_name(column.name) == normalize_name(field.column)]
        return matches[0] if len(matches) == 1 and field in self.declared.fields else None

    def field_of(self, column: Column) -> Field | None:
        """Return the field that a column holds, if the contract declares one."""
        name = normalize_name(column.name)
        fields = [field for field in self.declared.fields if normalize_name(field.column) == name]
        return next((field for field in fields if field.column == column.name), fields[0] if fields else None)

    def needed_columns(self, selection: Selection) -> list[Column]:
        """Return the columns that a selection needs. There is at least one, as rows cannot be counted without."""
        return [column for column in self.columns if selection.needs_column(column.name)] or [self.columns[0]]

    def spool(self, source: Source, batches: Iterable[Any]) -> None:
        """Add some of the table's rows to a source. A column that a batch lacks is null."""
        spool(source, self.declared.physical_name, self.arrow_schema, batches)

    def scan(self, columns: Sequence[Column], rows: str) -> Iterator[Any]:
        """Yield Arrow batches of some columns. `rows` is the SQL that follows FROM."""
        values = ", ".join(f"{column.select_sql} AS contract_ops_{index}" for index, column in enumerate(columns))
        schema = pa.schema([(column.name, column.arrow_type) for column in columns])
        query = f"SELECT {values} FROM {rows}"
        with self._querying(), closing(self.session.fetch_batches(query, schema)) as batches:
            yield from self.pool.meter(batches, self.origin, self.transfer)

    def require_access(self, columns: Sequence[Column]) -> None:
        """Raise SourceError unless some columns may be selected. No row is read."""
        self.summarise(f"SELECT {', '.join(column.sql for column in columns)} FROM {self.relation} WHERE 1 = 0")

    def summarise(self, query: str) -> list[tuple[int | None, ...]]:
        """Return the rows of a query whose values are all integers. A session runs each such query once."""
        if query not in self.session.answers:
            with self._querying():
                rows = self.session.stream_rows(query)
                answer = [tuple(None if value is None else int(value) for value in row) for row in rows]
            self.transfer.summaries += len(answer)
            self.transfer.bytes += sum(map(len, answer)) * pa.int64().byte_width
            self.session.answers[query] = answer
        rows_of_answer: list[tuple[int | None, ...]] = self.session.answers[query]
        return rows_of_answer

    @contextmanager
    def _querying(self) -> Iterator[None]:
        """Explain the errors of the block's queries, and count the bytes that the server read for them."""
        connected = self.session.database
        scanned_before = connected.scanned_bytes or 0
        with explain_errors(connected, self.origin, self.declared.has_private_values):
            yield
        if connected.scanned_bytes is not None:
            self.transfer.scanned_bytes = (self.transfer.scanned_bytes or 0) + connected.scanned_bytes - scanned_before


def read_database(source: Source, contract: Contract, table: Table, database: Database) -> None:
    """Add a database's table to the source. Raises SourceError."""

    def read(found: DatabaseTable) -> None:
        _copy_table(source, found)
        found.session.has_read_a_table = True

    read_in_snapshot(source, contract, table, database, read)


def read_in_snapshot(
    source: Source, contract: Contract, table: Table, database: Database, read: Callable[[DatabaseTable], T]
) -> T:
    """Find a table, and return what `read` makes of it. All the tables of a database are read in the same snapshot.

    A lost connection is retried only until a table has been read, as a new snapshot would not be the same.
    """
    context = source.context
    source.origin = database.describe_origin(table.physical_name)
    source.transfer = context.pool.transfers[contract.id, table.name]
    with explain_errors(database, source.origin, is_private=False, is_connecting=True):
        address = database.address()
    key = context.session_keys.setdefault(address, (address, contract.id))
    sessions = context.pool.sessions

    def attempt() -> T:
        if key not in sessions:
            sessions[key] = connect(database, source.origin)
        session = sessions[key]
        try:
            return read(describe_table(context.pool, session, contract, table, database))
        except TransientSourceError as error:
            if session.has_read_a_table:
                raise SourceError(str(error)) from None
            sessions.pop(key).close()
            raise

    return with_retry(attempt, context.timeout)


def describe_table(pool: Pool, session: Session, contract: Contract, table: Table, database: Database) -> DatabaseTable:
    """Look a table up in the schema of `database`. Raises SourceError if it is absent or has no columns."""
    origin = database.describe_origin(table.physical_name)
    pool.require_room(origin, 0)  # a session that was stopped in the middle of a result cannot be asked again
    key = f"the columns of {database.schema!r} {table.physical_name!r}"
    if key not in session.answers:
        with explain_errors(database, origin, is_private=False):
            session.answers[key] = session.describe(database, table.physical_name)
    relation, columns = session.answers[key]
    if not columns:
        raise SourceError(f"{origin} has no columns; check the job that makes it")
    return DatabaseTable(
        table, origin, database, session, relation, columns, pool, pool.transfers[contract.id, table.name]
    )


def _copy_table(source: Source, table: DatabaseTable) -> None:
    """Spool what the selection needs of a table, and give the new part's columns their DuckDB types."""
    spool_from_server = source.selection.spool_from_server
    if not (spool_from_server and spool_from_server(source, table)):
        table.spool(source, table.scan(table.needed_columns(source.selection), table.relation))
    part = source.parts[-1]
    spooled = []
    for column, fetched in zip(table.columns, part.columns, strict=True):
        field = table.field_of(column)
        fetched = replace(fetched, stored_type=column.stored_type_for(field))
        spooled.append(Spooled(source, part, fetched, field.type if field else None))
    typed_columns: list[SourceColumn] = [
        column.convert(values) if column.convert else values.column
        for column, values in zip(table.columns, spooled, strict=True)
    ]

    def read_arrow_types() -> dict[int, Any]:
        unchanged = {index: kind for index, kind in part.read_arrow_types().items() if not table.columns[index].convert}
        return unchanged | {
            index: column.find_arrow_type(spooled[index])
            for index, column in enumerate(table.columns)
            if column.find_arrow_type and typed_columns[index].type == wide_number_type()
        }

    source.parts[-1] = replace(
        part,
        columns=tuple(typed_columns),
        exact_types=table.database.has_exact_types,
        read_arrow_types=read_arrow_types,
    )
