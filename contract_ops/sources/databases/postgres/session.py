"""Hold one read-only snapshot of a PostgreSQL database for all the tables of a run."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import pyarrow as pa
from adbc_driver_manager import Error
from adbc_driver_postgresql import StatementOptions, dbapi

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import suggest_alternative
from contract_ops.sources.databases.columns import Column
from contract_ops.sources.databases.database import Database
from contract_ops.sources.databases.postgres.columns import DESCRIBE_COLUMNS_SQL, PostgresColumn
from contract_ops.sources.databases.session import Session, conform_by_position

_DRIVER_ERRORS = (Error, OSError, pa.ArrowException)  # a stream reports its errors through Arrow
_BATCH_BYTES = 4 * 1024 * 1024
# How values are spelled must not depend on the role's settings. With row security off, a policy that would hide rows
# is an error instead.
_BEGIN_SQL = """BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
    SET LOCAL IntervalStyle = 'iso_8601'; SET LOCAL bytea_output = 'hex'; SET LOCAL extra_float_digits = 3;
    SET LOCAL standard_conforming_strings = on; SET LOCAL row_security = off; SET LOCAL lock_timeout = {milliseconds}"""
# A shorter limit of the role's own stands. This takes the snapshot, so it comes after the locks.
_LIMIT_TIME_SQL = """SELECT set_config('statement_timeout', least(nullif(setting::int, 0), {milliseconds})::text, TRUE)
    FROM pg_catalog.pg_settings WHERE name = 'statement_timeout'"""
# Tables, partitioned tables, views, materialized views and foreign tables.
_LIST_TABLES_SQL = """SELECT pg_class.oid::int8, nspname::text, relname::text
    FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(nspname) = lower({schema})"""
_ABSENT_OR_FORBIDDEN_STATES = ("42", "3F")  # prefixes of SQLSTATE codes


class _QualifiedName(NamedTuple):
    """A table's name with its schema."""

    schema: str
    name: str

    @property
    def quoted(self) -> str:
        """The name as SQL."""
        return f"{sql.identifier(self.schema)}.{sql.identifier(self.name)}"


class PostgresSession(Session):
    """A read-only transaction that sees one snapshot, and holds a share lock on the contract's tables."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        target = database.target
        self._connection = dbapi.connect(database.address(), autocommit=True)
        try:
            self._execute(_BEGIN_SQL.format(milliseconds=round(target.connect_timeout * 1000)))
            for table_name in target.table_names:
                for candidate in _candidate_names(str(database.schema), table_name):
                    self._lock_table(candidate.quoted)
            self._execute(_LIMIT_TIME_SQL.format(milliseconds=math.ceil(target.time_limit * 1000)))
        except BaseException:
            self.close()
            raise

    def describe(self, database: Database, name: str) -> tuple[str, list[Column]]:
        """Return the name as SQL and the columns of a table in the schema of `database`. Raises SourceError."""
        schema = str(database.schema)
        tables = self.stream_rows(_LIST_TABLES_SQL.format(schema=sql.literal(schema)))
        ids = {_QualifiedName(*names): table_id for table_id, *names in tables}
        found = next((candidate for candidate in _candidate_names(schema, name) if candidate in ids), None)
        if found is None:
            remedy = suggest_alternative(name, [other.name for other in ids]) if ids else "check the server's 'schema'"
            raise SourceError(f"there is no table {database.describe_origin(name)}; {remedy}")
        batches = self._fetch(DESCRIBE_COLUMNS_SQL.format(table=ids[found]))
        return found.quoted, [PostgresColumn(**row).to_column() for batch in batches for row in batch.to_pylist()]

    def fetch_batches(self, query: str, schema: Any) -> Generator[Any, None, None]:
        """Yield a query's rows as Arrow batches of a schema, to whose columns they are matched by position."""
        return (conform_by_position(batch, schema) for batch in self._fetch(query))

    def stream_rows(self, query: str) -> Iterator[Sequence[Any]]:
        """Yield a query's rows as Python values. A `numeric` comes as its text."""
        money_places = self._money_places
        for batch in self._fetch(query):
            columns = zip(batch.columns, batch.schema, strict=True)
            yield from zip(*(_to_values(column, field, money_places) for column, field in columns), strict=True)

    def close(self) -> None:
        """End the transaction and its locks. This never raises, even if the connection is lost."""
        with suppress(*_DRIVER_ERRORS):
            self._connection.close()

    @cached_property
    def _money_places(self) -> int:
        """The decimal places of `money`, which depend on the server's locale."""
        (batch,) = self._fetch("SELECT scale(0::money::numeric)")
        return int(batch[0][0].as_py())

    def _fetch(self, query: str) -> Iterator[Any]:
        """Yield a query's result as Arrow batches. A query that fails leaves the snapshot usable for other tables."""
        self._execute("SAVEPOINT reading")
        try:
            with self._connection.cursor() as cursor:
                cursor.adbc_statement.set_options(**{StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(_BATCH_BYTES)})
                cursor.execute(self.tagged(query))
                yield from cursor.fetch_record_batch()
        except _DRIVER_ERRORS:
            with suppress(*_DRIVER_ERRORS):
                self._execute("ROLLBACK TO reading")
            raise

    def _lock_table(self, table: str) -> None:
        """Lock a table before the snapshot is taken, as one that is truncated and reloaded later would look empty."""
        try:
            self._execute(f"SAVEPOINT locking; LOCK TABLE {table} IN ACCESS SHARE MODE")
        except Error as error:
            if not (error.sqlstate or "").startswith(_ABSENT_OR_FORBIDDEN_STATES):  # those are reported when it is read
                raise
            self._execute("ROLLBACK TO locking")

    def _execute(self, statements: str) -> None:
        """Run statements whose rows are not needed."""
        with self._connection.cursor() as cursor:
            cursor.executescript(statements)


def _to_values(column: Any, field: Any, money_places: int) -> list[Any]:
    """Return an Arrow column's Python values. The driver gives `money` as a count of its smallest unit."""
    values: list[Any] = column.to_pylist()
    if (field.metadata or {}).get(b"POSTGRESQL:type") != b"money":
        return values
    return [None if value is None else Decimal(value).scaleb(-money_places) for value in values]


def _candidate_names(schema: str, name: str) -> list[_QualifiedName]:
    """Return a table's name as it is written, and in the lower case that PostgreSQL gives a name without quotes."""
    spellings = product((schema, schema.lower()), (name, name.lower()))
    return [_QualifiedName(*spelling) for spelling in dict.fromkeys(spellings)]
