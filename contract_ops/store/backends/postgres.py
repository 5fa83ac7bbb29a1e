"""The store in PostgreSQL, which the processes of many machines share."""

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
IDLE_LOCK_TIMEOUT_SECONDS = (
    60  # after which the server takes a lock back from a process that hangs, or a machine that is gone
)
RECONNECT_TIMEOUT_SECONDS = (
    15  # for a server that has answered before to come back, so that a finished scan is not wasted
)

_LOCKS = 0x636F7073  # "cops": advisory locks belong to the whole database, so ours have a first key of their own
_WRITING, _SENDING = 1, 2
# Unless the URL says otherwise. Without them, a network that drops packets holds a run for hours.
_PATIENCE = {"keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 4, "tcp_user_timeout": 60_000}
_CONNECT_SECONDS = 10
# Whatever the server, the role or PG* variables have set. They are local, so a pooler passes none of them on.
_SETTINGS = f"""SET LOCAL search_path = {SCHEMA}; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
                SET LOCAL standard_conforming_strings = on; SET LOCAL extra_float_digits = 3; SET LOCAL jit = off"""
_QUOTED_OR_MARK = re.compile(r"""'[^']*'|"[^"]*"|\?""")
_ARROW_TYPES = {"bool": "bool", "int4": "int32", "int8": "int64", "float8": "double", "text": "string"}
_ARROW_TYPES |= {"bytea": "binary", "timestamp": "timestamp[us]"}

_Connection = psycopg.Connection[tuple[Any, ...]]


class _PostgresTransaction(Transaction):
    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    def append_batch(self, table: str, batch: Any) -> None:
        import pyarrow as pa
        from pyarrow import csv

        columns = [
            pa.array([None if each is None else f"\\x{each.hex()}" for each in column.to_pylist()], pa.string())
            if pa.types.is_binary(column.type)
            else column
            for column in batch.columns
        ]
        text = io.BytesIO()  # Arrow writes CSV many times faster than Python hands over rows
        csv.write_csv(pa.table(columns, batch.schema.names), text, csv.WriteOptions(include_header=False))
        with self._connection.cursor().copy(f"{_copy_into(table, batch.schema.names)} (FORMAT csv)") as copy:
            copy.write(text.getvalue())

    def run_migration_statement(self, statement: str) -> None:
        """Text sorts by its bytes, as in DuckDB, whatever the database's collation."""
        self._connection.execute(re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement))

    def _execute(self, statement: str, parameters: list[object]) -> tuple[list[str], Sequence[Sequence[object]]]:
        cursor = psycopg.RawCursor(self._connection).execute(_numbered(statement), parameters)
        return ([column.name for column in cursor.description], cursor.fetchall()) if cursor.description else ([], [])

    def _stream(self, statement: str, parameters: list[object]) -> Any:
        import pyarrow as pa

        self._connection.execute(f"DECLARE streamed CURSOR FOR {_numbered(statement)}", parameters)
        fetch = f"FETCH {BATCH_ROWS} FROM streamed"
        cursor = self._connection.execute(fetch, binary=True)
        fields = pa.schema((each.name, _ARROW_TYPES[each.type_display]) for each in cursor.description or ())

        def batches() -> Iterator[Any]:
            while rows := cursor.fetchall():
                yield pa.record_batch(list(zip(*rows, strict=True)), schema=fields)
                cursor.execute(fetch, binary=True)
            cursor.execute("CLOSE streamed")

        return pa.RecordBatchReader.from_batches(fields, batches())

    def _insert(self, table: str, columns: dict[str, list[object]]) -> None:
        with self._connection.cursor().copy(_copy_into(table, list(columns))) as copy:
            for row in zip(*columns.values(), strict=True):
                copy.write_row(row)


def _copy_into(table: str, names: Sequence[str]) -> str:
    return f"COPY {sql.identifier(table)} ({', '.join(map(sql.identifier, names))}) FROM STDIN"


def _numbered(statement: str) -> str:
    numbers = itertools.count(1)
    return _QUOTED_OR_MARK.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], statement)


class PostgresBackend:
    """Each transaction has a connection of its own, so none is idle during a scan or stale after a restart."""

    def __init__(self, url: str) -> None:
        given = _parsed(url)
        user, port = (f"{given['user']}@" if "user" in given else ""), (f":{given['port']}" if "port" in given else "")
        self.location = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
        wait = os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)
        defaults = {"connect_timeout": wait, "fallback_application_name": "contract-ops", **_PATIENCE}
        self._options: dict[str, Any] = {**defaults, **given, "client_encoding": "UTF8"}
        self._empty = InMemoryBackend()
        self._has_answered = False

    def exists(self) -> bool:
        with self._begun(write=False) as connection:
            return self._format(connection) > 0

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Transaction]:
        # The format is read every time, as another machine may be upgraded while this process lives.
        with self._begun(write) as connection:
            version = self._format(connection)
            if write and version < migrations.FORMAT_VERSION:
                self._migrate(connection, version)
            if write or version == migrations.FORMAT_VERSION:
                yield _PostgresTransaction(connection)
                connection.execute("COMMIT")
                return
        if version:
            with self.transaction(write=True):
                pass  # which migrates it
        with (self if version else self._empty).transaction(write=False) as db:
            yield db

    @contextmanager
    def sender_lock(self, seconds: float) -> Iterator[LockCheck]:
        def held() -> bool:
            """The lock lasts as long as its transaction, in which nothing runs once it has failed."""
            with suppress(psycopg.Error):
                return bool(connection.execute("SELECT 1"))
            return False

        with self._connected() as connection:
            with suppress(errors.LockNotAvailable):
                connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {_locking(_SENDING, seconds)}")
            yield held

    @contextmanager
    def _begun(self, write: bool) -> Iterator[_Connection]:
        """Closing the connection undoes whatever was not committed."""
        # A writer must see what was committed while it waited for the lock, so it takes no snapshot.
        level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        lock = _locking(_WRITING, base.LOCK_TIMEOUT_SECONDS) if write else ""
        with self._connected() as connection:
            connection.execute(f"BEGIN ISOLATION LEVEL {level}; {_SETTINGS}; {lock}")
            yield connection

    @contextmanager
    def _connected(self) -> Iterator[_Connection]:
        with closing(self._connect()) as connection:
            try:
                yield connection
            except errors.LockNotAvailable:
                raise base.busy_error(self.location) from None
            except psycopg.Error as error:
                raise self._explained(error, lost=connection.broken) from None

    def _connect(self) -> _Connection:
        deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
        while True:
            try:
                connection = psycopg.connect(
                    autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._options
                )
            except (psycopg.Error, UnicodeError) as error:
                passing = self._has_answered or re.search("too many|slots are reserved|starting up", str(error))
                if not passing or time.monotonic() > deadline:
                    raise StoreError(
                        f"{self.location} cannot be reached ({_cause(error)}); "
                        "check that the server is up, and the URL, the password and the database's name"
                    ) from None
                time.sleep(0.5)
            else:
                self._has_answered = True
                return connection

    def _format(self, connection: _Connection) -> int:
        """0 where nothing has been stored. The catalogue also shows what this role has no right to."""
        query = f"""SELECT has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
                    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
                    WHERE n.nspname = '{SCHEMA}' AND c.relkind = 'r'"""
        allowed = [row[0] for row in connection.execute(query)]
        if not all(allowed):
            raise errors.InsufficientPrivilege(f"permission denied for schema {SCHEMA}")
        return read_format_version(_PostgresTransaction(connection), self.location) if allowed else 0

    def _migrate(self, connection: _Connection, version: int) -> None:
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise StoreError(f"{self.location} is encoded as {encoding}; create a database with ENCODING 'UTF8'")
        # IF NOT EXISTS would need the right to create, even where an administrator has made the schema.
        if not connection.execute(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'").fetchall():
            connection.execute(f"CREATE SCHEMA {SCHEMA}")
        migrate(_PostgresTransaction(connection), version)

    def _explained(self, error: psycopg.Error, lost: bool) -> StoreError:
        if lost:
            return StoreError(
                f"the connection to {self.location} was lost ({_cause(error)}); "
                "nothing is left half stored, so check the server and run again"
            )
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            remedy = f"use a role that owns the schema {SCHEMA}, or that may create it"
        elif isinstance(error, errors.ReadOnlySqlTransaction):
            remedy = "name the primary server, and a role that may write"
        else:
            remedy = "check the server's log and its disk's space"
        return StoreError(f"{self.location} refused ({_cause(error)}); {remedy}")


def _locking(key: int, seconds: float) -> str:
    return f"""SET LOCAL lock_timeout = {max(round(seconds * 1000), 1)};
               SET LOCAL idle_in_transaction_session_timeout = {round(IDLE_LOCK_TIMEOUT_SECONDS * 1000)};
               SELECT pg_advisory_xact_lock({_LOCKS}, {key})"""


def _parsed(url: str) -> dict[str, Any]:
    """Refuses a URL in which a part of the password could be taken for a name, since messages show names."""
    login, _, _ = url.partition("://")[2].rpartition("@")
    with suppress(psycopg.Error, UnicodeError):  # its text would quote the URL
        given = conninfo_to_dict(url)
        if not re.search("[@/?]", login) and re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            return given
    raise StoreError(
        "the store's URL cannot be read; write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @ / ? % or space in a name or a password percent-encoded"
    )


def _cause(error: Exception) -> str:
    first = str(error).strip().partition("\n")[0]
    return truncate(" ".join(first.rpartition("failed: ")[2].split()), 300)
