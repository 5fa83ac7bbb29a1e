"""The store in DuckDB: in a file that the processes of one machine share, or in memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
from filelock import BaseFileLock, FileLock, Timeout

from contract_ops.common import sql
from contract_ops.common.atomic_files import is_disk_full
from contract_ops.common.errors import StoreError
from contract_ops.common.formatting import truncate
from contract_ops.store import migrations
from contract_ops.store.backends import base
from contract_ops.store.backends.base import LockCheck, migrate, read_format_version
from contract_ops.store.transaction import BATCH_ROWS, Transaction

IN_MEMORY = ":memory:"
EXTERNAL_LOCK_TIMEOUT_SECONDS = 10  # for another program, such as a dashboard, to close the file

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "storage_compatibility_version": "v1.0.0",  # so that any DuckDB 1.x client can read the results
}


class _DuckDbTransaction(Transaction):
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def append_batch(self, table: str, batch: Any) -> None:
        self._connection.register("incoming", batch)
        self._connection.execute(f"INSERT INTO {sql.identifier(table)} BY NAME FROM incoming")
        self._connection.unregister("incoming")

    def run_migration_statement(self, statement: str) -> None:
        if not statement.startswith("CREATE INDEX"):  # DuckDB scans fast enough, and an index slows every write
            self._connection.execute(statement)

    def _execute(self, statement: str, parameters: list[object]) -> tuple[list[str], Sequence[Sequence[object]]]:
        cursor = self._connection.execute(statement, parameters)
        return [column[0] for column in cursor.description or ()], cursor.fetchall()

    def _stream(self, statement: str, parameters: list[object]) -> Any:
        return self._connection.sql(statement, params=parameters or None).to_arrow_reader(BATCH_ROWS)

    def _insert(self, table: str, columns: dict[str, list[object]]) -> None:
        """As lists, since making an Arrow table of Python's values would spend a second importing pandas."""
        names, lists = ", ".join(map(sql.identifier, columns)), ", ".join(["unnest(?)"] * len(columns))
        self._connection.execute(
            f"INSERT INTO {sql.identifier(table)} ({names}) SELECT {lists}", list(columns.values())
        )


class InMemoryBackend:
    def __init__(self) -> None:
        self.location = IN_MEMORY
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._lock, self._sending_lock = threading.Lock(), threading.Lock()

    def exists(self) -> bool:
        return False

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Transaction]:
        with _explaining(self.location), self._lock:
            self._connection = self._connection or _migrated(duckdb.connect(config=_CONFIG), 0)
            with _atomic(self._connection) as db:
                yield db

    @contextmanager
    def sender_lock(self, seconds: float) -> Iterator[LockCheck]:
        yield from _holding(self._sending_lock, seconds)


class FileBackend:
    def __init__(self, location: str, path: Path) -> None:
        self.location, self._path = location, path
        self._empty = InMemoryBackend()
        self._current = False

    def exists(self) -> bool:
        return self._path.exists() and self._path.stat().st_size > 0

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Transaction]:
        with _explaining(self.location):
            if not (write or self.exists()):
                with self._empty.transaction(write) as db:
                    yield db
                return
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # DuckDB reads the file's header before it takes its own lock, so without ours a commit can be lost.
            with FileLock(f"{self._path}.lock", timeout=base.LOCK_TIMEOUT_SECONDS):
                self._prepare()
                with closing(self._connect(read_only=not write)) as connection, _atomic(connection) as db:
                    if db.query(f"SELECT version FROM {base.FORMAT_TABLE}") != [{"version": migrations.FORMAT_VERSION}]:
                        read_format_version(
                            db, self.location
                        )  # a later release has migrated it since this one opened it
                    yield db

    @contextmanager
    def sender_lock(self, seconds: float) -> Iterator[LockCheck]:
        yield from _holding(FileLock(f"{self._path}.sending"), seconds)

    def _prepare(self) -> None:
        if not self.exists():  # made aside, so that a kill leaves no half of a store
            fresh = self._path.with_name(f"{self._path.name}.new")
            for leftover in (fresh, Path(f"{fresh}.wal"), Path(f"{self._path}.wal")):  # the last, of a removed store
                leftover.unlink(missing_ok=True)
            with closing(duckdb.connect(fresh, config=_CONFIG)) as connection:
                # Closing would not say that the disk is full, and leave the tables in a log that is not renamed.
                _migrated(connection, 0).execute("CHECKPOINT")
            fresh.replace(self._path)
        elif not self._current:
            with closing(self._connect(read_only=True)) as connection:
                version = read_format_version(_DuckDbTransaction(connection), self.location)
            if version < migrations.FORMAT_VERSION:
                with closing(self._connect(read_only=False)) as connection:
                    _migrated(connection, version)
        self._current = True

    def _connect(self, read_only: bool) -> duckdb.DuckDBPyConnection:
        deadline = time.monotonic() + EXTERNAL_LOCK_TIMEOUT_SECONDS
        while True:
            try:
                return duckdb.connect(f"duckdb:{self._path}", read_only=read_only, config=_CONFIG)
            except duckdb.Error as error:
                if not _is_held(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


def _holding(lock: BaseFileLock | threading.Lock, seconds: float) -> Iterator[LockCheck]:
    try:
        held = bool(lock.acquire(timeout=seconds))
    except Timeout:
        held = False
    try:
        yield lambda: held
    finally:
        if held:
            lock.release()


@contextmanager
def _explaining(location: str) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise base.busy_error(location) from None
    except (OSError, duckdb.Error) as error:
        cause = truncate(str(error).splitlines()[0], 300)
        if _is_held(error):
            fault = "is open in another program; close it there, and read from a copy"
        elif is_disk_full(error):
            fault = "cannot be written, as its disk is full; free some space, and run it again"
        elif isinstance(error, OSError) or any(sign in cause for sign in ("ermission", "Read-only")):
            fault = f"cannot be written ({cause}); check the path and the permissions"
        elif "newer version of DuckDB" in str(error):
            fault = "was written by a newer DuckDB; upgrade contract-ops"
        else:
            fault = f"cannot be read ({cause}); restore it from a backup, or choose another with --store"
        raise StoreError(f"{location} {fault}") from error


def _is_held(error: Exception) -> bool:
    return any(sign in str(error) for sign in ("Could not set lock", "different configuration", "Resource In Use"))


@contextmanager
def _atomic(connection: duckdb.DuckDBPyConnection) -> Iterator[Transaction]:
    connection.begin()
    try:
        yield _DuckDbTransaction(connection)
    except BaseException:
        with suppress(duckdb.Error):  # as when a result is half read; closing rolls back too, and hides no cause
            connection.rollback()
        raise
    connection.commit()


def _migrated(connection: duckdb.DuckDBPyConnection, version: int) -> duckdb.DuckDBPyConnection:
    with _atomic(connection) as db:
        migrate(db, version)
    return connection
