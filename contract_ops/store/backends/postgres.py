"""Keep the store in PostgreSQL, which the processes of many machines can share."""

from __future__ import annotations

import io
import itertools
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from contract_ops.common import sql
from contract_ops.common.errors import StoreError, require_extra
from contract_ops.common.formatting import truncate
from contract_ops.store import migrations
from contract_ops.store.backends import base
from contract_ops.store.backends.base import LockCheck, migrate, read_format_version
from contract_ops.store.backends.duckdb import InMemoryBackend
from contract_ops.store.transaction import BATCH_ROWS, Transaction

with require_extra("a store on PostgreSQL", "postgres", StoreError):
    import psycopg
    from psycopg import errors
    from psycopg.conninfo import conninfo_to_dict

SCHEMA = "contract_ops"  # so that the database can hold other tables too, such as Dagster's
# After this long the server takes a lock back from a process that hangs, or from a machine that is gone.
IDLE_LOCK_TIMEOUT_SECONDS = 60
# How long a server that has answered before is given to come back, so that a finished scan is not wasted.
RECONNECT_TIMEOUT_SECONDS = 15

_RECONNECT_INTERVAL_SECONDS = 0.5
_CONNECT_TIMEOUT_SECONDS = 10

_LOCK_NAMESPACE = 0x636F7073  # "cops": advisory locks belong to the whole database, so ours have their own first key
_WRITE_LOCK = 1
_SEND_LOCK = 2
# These apply unless the URL says otherwise. Without them, a network that drops packets holds a run for hours.
_TCP_TIMEOUTS = {"keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 4, "tcp_user_timeout": 60_000}
# These override the server, the role and PG* variables. They are local, so a pooler passes none of them on.
_LOCAL_SETTINGS = f"""SET LOCAL search_path = {SCHEMA}; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
                      SET LOCAL standard_conforming_strings = on; SET LOCAL extra_float_digits = 3;
                      SET LOCAL jit = off"""
_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|\?""")
_TEMPORARY_CONNECT_ERROR = re.compile("too many|slots are reserved|starting up")
_ARROW_TYPES = {
    "bool": "bool",
    "int4": "int32",
    "int8": "int64",
    "float8": "double",
    "text": "string",
    "bytea": "binary",
    "timestamp": "timestamp[us]",
}

_Connection = psycopg.Connection[tuple[Any, ...]]


class _PostgresTransaction(Transaction):
    """A transaction on a PostgreSQL connection."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    def append_batch(self, table: str, batch: Any) -> None:
        """Insert an Arrow batch with COPY, as CSV."""
        import pyarrow as pa
        from pyarrow import csv

        columns = [_to_bytea_text(column) if pa.types.is_binary(column.type) else column for column in batch.columns]
        text = io.BytesIO()  # Arrow writes CSV many times faster than Python hands over rows
        csv.write_csv(pa.table(columns, batch.schema.names), text, csv.WriteOptions(include_header=False))
        with self._connection.cursor().copy(f"{_copy_statement(table, batch.schema.names)} (FORMAT csv)") as copy:
            copy.write(text.getvalue())

    def run_migration_statement(self, statement: str) -> None:
        """Run one statement of a migration, making text sort by its bytes as in DuckDB, whatever the collation."""
        self._connection.execute(re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement))

    def _execute(self, statement: str, parameters: list[object]) -> tuple[list[str], Sequence[Sequence[object]]]:
        """Run a statement, and return its column names and its rows."""
        cursor = psycopg.RawCursor(self._connection).execute(_number_placeholders(statement), parameters)
        if not cursor.description:
            return [], []
        return [column.name for column in cursor.description], cursor.fetchall()

    def _execute_batches(self, statement: str, parameters: list[object]) -> Any:
        """Run a query through a server-side cursor, and return an Arrow reader that fetches from it."""
        import pyarrow as pa

        self._connection.execute(f"DECLARE streamed CURSOR FOR {_number_placeholders(statement)}", parameters)
        fetch = f"FETCH {BATCH_ROWS} FROM streamed"
        cursor = self._connection.execute(fetch, binary=True)
        schema = pa.schema((column.name, _ARROW_TYPES[column.type_display]) for column in cursor.description or ())

        def fetch_batches() -> Iterator[Any]:
            while rows := cursor.fetchall():
                yield pa.record_batch(list(zip(*rows, strict=True)), schema=schema)
                cursor.execute(fetch, binary=True)
            cursor.execute("CLOSE streamed")

        return pa.RecordBatchReader.from_batches(schema, fetch_batches())

    def _insert_columns(self, table: str, columns: dict[str, list[object]]) -> None:
        """Insert columns with COPY."""
        with self._connection.cursor().copy(_copy_statement(table, list(columns))) as copy:
            for row in zip(*columns.values(), strict=True):
                copy.write_row(row)


def _to_bytea_text(column: Any) -> Any:
    """Return an Arrow column of bytes as the hexadecimal text that PostgreSQL reads as BYTEA."""
    import pyarrow as pa

    return pa.array([None if value is None else f"\\x{value.hex()}" for value in column.to_pylist()], pa.string())


def _copy_statement(table: str, names: Sequence[str]) -> str:
    """Return the COPY statement that reads these columns of a table from the client."""
    return f"COPY {sql.identifier(table)} ({', '.join(map(sql.identifier, names))}) FROM STDIN"


def _number_placeholders(statement: str) -> str:
    """Replace each `?` outside quotes with PostgreSQL's `$1`, `$2` and so on."""
    numbers = itertools.count(1)
    return _QUOTED_OR_PLACEHOLDER.sub(lambda match: f"${next(numbers)}" if match[0] == "?" else match[0], statement)


class PostgresBackend:
    """A store in its own schema of a PostgreSQL database. Advisory locks allow one writer and one sender at a time.

    Each transaction has a connection of its own, so none is idle during a scan or stale after a restart.
    """

    def __init__(self, url: str, lock_timeout_seconds: float) -> None:
        self._lock_timeout_seconds = lock_timeout_seconds
        url_options = _parse_url(url)
        self.location = _format_location(url_options)
        defaults = {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT_SECONDS),
            "fallback_application_name": "contract-ops",
            **_TCP_TIMEOUTS,
        }
        self._options: dict[str, Any] = {**defaults, **url_options, "client_encoding": "UTF8"}
        self._empty_store = InMemoryBackend()  # is read in place of a store that does not exist
        self._has_answered = False

    def exists(self) -> bool:
        """Return whether the store's tables have been created."""
        with self._begin_transaction(write=False) as connection:
            return self._read_version(connection) > 0

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Transaction]:
        """Open a transaction. A write creates the store if need be, and a read never does."""
        # The format is read every time, as another machine may be upgraded while this process lives.
        with self._begin_transaction(write) as connection:
            version = self._read_version(connection)
            if write and version < migrations.FORMAT_VERSION:
                self._migrate(connection, version)
            if write or version == migrations.FORMAT_VERSION:
                yield _PostgresTransaction(connection)
                connection.execute("COMMIT")
                return
        # What is left is a read of a store that does not exist, or of one in an older format.
        if version == 0:
            with self._empty_store.transaction(write=False) as db:
                yield db
            return
        with self.transaction(write=True):
            pass  # opening a write transaction migrates the store
        with self.transaction(write=False) as db:
            yield db

    @contextmanager
    def sender_lock(self, timeout_seconds: float) -> Iterator[LockCheck]:
        """Wait for the advisory lock on sending alerts, and give a function that says whether it is held.

        The lock lasts as long as its transaction, so it can be lost with the connection.
        """

        def is_held() -> bool:
            """Return whether the lock's transaction is still sound: nothing runs in one that has failed."""
            with suppress(psycopg.Error):
                return bool(connection.execute("SELECT 1"))
            return False

        with self._open_connection() as connection:
            with suppress(errors.LockNotAvailable):
                connection.execute(
                    f"BEGIN ISOLATION LEVEL READ COMMITTED; {_lock_statements(_SEND_LOCK, timeout_seconds)}"
                )
            yield is_held

    @contextmanager
    def _begin_transaction(self, write: bool) -> Iterator[_Connection]:
        """Connect and begin a transaction, taking the write lock for a write.

        The caller commits. Closing the connection undoes whatever was not committed.
        """
        # A writer must see what was committed while it waited for the lock, so it takes no snapshot.
        level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        seconds = self._lock_timeout_seconds
        lock = _lock_statements(_WRITE_LOCK, seconds) if write else _limit_lock_waits(seconds)  # as behind a migration
        with self._open_connection() as connection:
            connection.execute(f"BEGIN ISOLATION LEVEL {level}; {_LOCAL_SETTINGS}; {lock}")
            yield connection

    @contextmanager
    def _open_connection(self) -> Iterator[_Connection]:
        """Give a connection that is closed after the block, and raise the block's database errors as `StoreError`."""
        with closing(self._connect()) as connection:
            try:
                yield connection
            except errors.LockNotAvailable:
                raise base.busy_error(self.location, self._lock_timeout_seconds) from None
            except psycopg.Error as error:
                raise self._explain_error(error, is_connection_lost=connection.broken) from None

    def _connect(self) -> _Connection:
        """Connect, retrying for a while if the server has answered before, is starting up or has no free connection."""
        deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
        while True:
            try:
                connection = psycopg.connect(
                    autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._options
                )
            except (psycopg.Error, UnicodeError) as error:
                is_temporary = self._has_answered or _TEMPORARY_CONNECT_ERROR.search(str(error))
                if not is_temporary or time.monotonic() > deadline:
                    raise StoreError(
                        f"{self.location} cannot be reached ({_summarise_cause(error)}); "
                        "check that the server is up, and the URL, the password and the database's name"
                    ) from None
                time.sleep(_RECONNECT_INTERVAL_SECONDS)
            else:
                self._has_answered = True
                return connection

    def _read_version(self, connection: _Connection) -> int:
        """Return the store's format version, or 0 if it has no tables.

        It asks the catalogue, which also lists the tables that this role has no right to, so that a store which may not
        be read is not taken for an empty one.
        """
        query = f"""SELECT has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
                    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
                    WHERE n.nspname = '{SCHEMA}' AND c.relkind = 'r'"""
        readable_flags = [row[0] for row in connection.execute(query)]
        if not all(readable_flags):
            raise errors.InsufficientPrivilege(f"permission denied for schema {SCHEMA}")
        return read_format_version(_PostgresTransaction(connection), self.location) if readable_flags else 0

    def _migrate(self, connection: _Connection, version: int) -> None:
        """Create the schema if need be, and bring the store to the present format. The database must be in UTF-8."""
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise StoreError(f"{self.location} is encoded as {encoding}; create a database with ENCODING 'UTF8'")
        # IF NOT EXISTS would need the right to create, even where an administrator has made the schema.
        if not connection.execute(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'").fetchall():
            connection.execute(f"CREATE SCHEMA {SCHEMA}")
        migrate(_PostgresTransaction(connection), version)

    def _explain_error(self, error: psycopg.Error, is_connection_lost: bool) -> StoreError:
        """Return a database error as a `StoreError` that says what to do about it."""
        if is_connection_lost:
            return StoreError(
                f"the connection to {self.location} was lost ({_summarise_cause(error)}); "
                "nothing is left half stored, so check the server and run again"
            )
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            remedy = f"use a role that owns the schema {SCHEMA}, or that may create it"
        elif isinstance(error, errors.ReadOnlySqlTransaction):
            remedy = "name the primary server, and a role that may write"
        else:
            remedy = "check the server's log and its disk's space"
        return StoreError(f"{self.location} refused ({_summarise_cause(error)}); {remedy}")


def _lock_statements(key: int, timeout_seconds: float) -> str:
    """Return the SQL that takes one of our advisory locks until the transaction ends, or fails after a timeout."""
    return f"""{_limit_lock_waits(timeout_seconds)};
               SET LOCAL idle_in_transaction_session_timeout = {round(IDLE_LOCK_TIMEOUT_SECONDS * 1000)};
               SELECT pg_advisory_xact_lock({_LOCK_NAMESPACE}, {key})"""


def _limit_lock_waits(timeout_seconds: float) -> str:
    """Return the SQL that makes a transaction fail once it has waited this long for any lock."""
    return f"SET LOCAL lock_timeout = {max(round(timeout_seconds * 1000), 1)}"


def _parse_url(url: str) -> dict[str, Any]:
    """Return the connection options in a PostgreSQL URL.

    Raises `StoreError` if it cannot be parsed, or if a part of the password could be taken for a name, since messages
    show names.
    """
    login, _, _ = url.partition("://")[2].rpartition("@")
    with suppress(psycopg.Error, UnicodeError):  # its text would quote the URL
        options = conninfo_to_dict(url)
        if not re.search("[@/?]", login) and re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
    raise StoreError(
        "the store's URL cannot be read; write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @ / ? % or space in a name or a password percent-encoded"
    )


def _format_location(options: dict[str, Any]) -> str:
    """Return the store's URL without its password and its parameters, so that it is safe to show."""
    user = f"{options['user']}@" if "user" in options else ""
    port = f":{options['port']}" if "port" in options else ""
    return f"postgresql://{user}{options.get('host', '')}{port}/{options.get('dbname', '')}"


def _summarise_cause(error: Exception) -> str:
    """Return the first line of the driver's message, without its preamble, and cut short."""
    first_line = str(error).strip().partition("\n")[0]
    return truncate(" ".join(first_line.rpartition("failed: ")[2].split()), base.MAX_CAUSE_CHARS)
