"""Transactions on the history file, safe between processes."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock, Timeout

from contract_ops import sql
from contract_ops.errors import StoreError
from contract_ops.phrases import clipped
from contract_ops.store.schema import FORMAT, MIGRATIONS

IN_MEMORY = ":memory:"
LOCK_SECONDS = 120  # our own transactions are short, so a longer wait means that one is stuck
OUTSIDER_SECONDS = 10  # for another program, such as a dashboard, to close the file

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "storage_compatibility_version": "v1.0.0",  # so that any DuckDB 1.x client can read the results
}


class Transaction:
    """Takes and gives times with their zone, though the tables hold them in plain UTC."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def query(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        cursor = self._connection.execute(statement, [_naive(value) for value in parameters])
        names = [column[0] for column in cursor.description or ()]
        return [dict(zip(names, map(_zoned, row), strict=True)) for row in cursor.fetchall()]

    def batches(self, statement: str, *parameters: object) -> Any:
        """An Arrow reader, for an answer too large to hold."""
        return self._connection.execute(statement, [_naive(value) for value in parameters]).to_arrow_reader(100_000)

    def insert(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        if len(rows) == 1:
            names, marks = ", ".join(map(sql.name, rows[0])), ", ".join("?" * len(rows[0]))
            self.query(f"INSERT INTO {sql.name(table)} ({names}) VALUES ({marks})", *rows[0].values())
        elif rows:
            import pyarrow as pa

            self._connection.register(
                "incoming", pa.table({name: [_naive(row[name]) for row in rows] for name in rows[0]})
            )
            self._connection.execute(f"INSERT INTO {sql.name(table)} BY NAME FROM incoming")
            self._connection.unregister("incoming")

    def next_id(self, table: str, column: str) -> int:
        return int(self.query(f"SELECT coalesce(max({column}), 0) + 1 AS id FROM {table}")[0]["id"])


def _naive(value: object) -> object:
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value


def _zoned(value: object) -> object:
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


class Store:
    """Opens its file only for the length of a transaction. Never scan data or call Slack inside one."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        if "://" in self.location:  # a URL may hold a password, so it is not repeated
            raise StoreError("the store must be the path of a DuckDB file, not a URL")
        self._path = None if self.location == IN_MEMORY else Path(self.location).expanduser().resolve()
        self._memory: duckdb.DuckDBPyConnection | None = None
        self._memory_lock = threading.Lock()
        self._sender_lock = threading.Lock()
        self._current = False

    @property
    def exists(self) -> bool:
        return self._path is not None and self._path.exists() and self._path.stat().st_size > 0

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        """A store that does not exist reads as an empty one, and is not made."""
        with self._opened(write=False) as connection:
            yield Transaction(connection)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self._opened(write=True) as connection, _atomic(connection):
            yield Transaction(connection)

    @contextmanager
    def sole_sender(self, seconds: float) -> Iterator[bool]:
        """Whether, within this time, we became the only one who sends alerts. A process that dies lets go at once."""
        lock = FileLock(f"{self._path}.sending") if self._path else self._sender_lock
        try:
            held = bool(lock.acquire(timeout=seconds))
        except Timeout:
            held = False
        try:
            yield held
        finally:
            if held:
                lock.release()

    @contextmanager
    def _opened(self, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            if self._path is None or not (write or self.exists):
                with self._memory_lock:
                    self._memory = self._memory or _migrated(duckdb.connect(config=_CONFIG), 0)
                    yield self._memory
                return
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # DuckDB reads the file's header before it takes its own lock, so without ours a commit can be lost.
            with FileLock(f"{self._path}.lock", timeout=LOCK_SECONDS):
                self._prepare(self._path)
                with closing(self._connect(self._path, read_only=not write)) as connection:
                    yield connection
        except Timeout:
            raise StoreError(
                f"{self.location} has been busy for {LOCK_SECONDS} s; stop the run that holds it"
            ) from None
        except (OSError, duckdb.Error) as error:
            raise self._explained(error) from error

    def _prepare(self, path: Path) -> None:
        if not self.exists:  # made aside, so that a kill leaves no half of a store
            fresh = path.with_name(f"{path.name}.new")
            for leftover in (fresh, Path(f"{fresh}.wal")):
                leftover.unlink(missing_ok=True)
            _migrated(duckdb.connect(fresh, config=_CONFIG), 0).close()
            fresh.replace(path)
        elif not self._current:
            with closing(self._connect(path, read_only=True)) as connection:
                version = self._format(connection)
            if version < FORMAT:
                with closing(self._connect(path, read_only=False)) as connection:
                    _migrated(connection, version)
        self._current = True

    def _format(self, connection: duckdb.DuckDBPyConnection) -> int:
        try:
            version = int(connection.execute("SELECT max(version) FROM contract_ops_format").fetchall()[0][0])
        except (duckdb.CatalogException, TypeError):
            raise StoreError(f"{self.location} is not a contract-ops store; choose another with --store") from None
        if version > FORMAT:
            raise StoreError(
                f"{self.location} is in format {version}, and this version reads up to {FORMAT}; upgrade contract-ops"
            )
        return version

    def _connect(self, path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
        deadline = time.monotonic() + OUTSIDER_SECONDS
        while True:
            try:
                return duckdb.connect(f"duckdb:{path}", read_only=read_only, config=_CONFIG)
            except duckdb.Error as error:
                if not _is_held(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def _explained(self, error: Exception) -> StoreError:
        cause = clipped(str(error).splitlines()[0], 300)
        if _is_held(error):
            return StoreError(f"{self.location} is open in another program; close it there, and read from a copy")
        if isinstance(error, OSError) or any(
            sign in cause for sign in ("No space", "ermission", "Read-only", "too large")
        ):
            return StoreError(
                f"{self.location} cannot be written ({cause}); check the disk's space and the permissions"
            )
        return StoreError(
            f"{self.location} cannot be read ({cause}); restore it from a backup, or choose another with --store"
        )


def _is_held(error: Exception) -> bool:
    return any(sign in str(error) for sign in ("Could not set lock", "different configuration", "Resource In Use"))


@contextmanager
def _atomic(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    connection.begin()
    try:
        yield
    except BaseException:
        connection.rollback()
        raise
    connection.commit()


def _migrated(connection: duckdb.DuckDBPyConnection, version: int) -> duckdb.DuckDBPyConnection:
    with _atomic(connection):
        for migration in MIGRATIONS[version:]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"UPDATE contract_ops_format SET version = {FORMAT}")
    return connection
