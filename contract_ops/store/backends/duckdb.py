"""Keep the store in DuckDB: in a file that the processes of one machine share, or in memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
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
_LOCK_POLL_SECONDS = 0.1
_ALIAS = "store"
_WRITES_PER_VACUUM = 20  # merging small row groups rewrites every cached window, which costs more than most writes

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "storage_compatibility_version": "v1.0.0",  # so that any DuckDB 1.x client can read the results
}


class _DuckDbTransaction(Transaction):
    """A transaction on a DuckDB connection."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def append_batch(self, table: str, batch: Any) -> None:
        """Insert an Arrow batch, matching its columns by name."""
        self._connection.register("incoming", batch)
        self._connection.execute(f"INSERT INTO {sql.identifier(table)} BY NAME FROM incoming")
        self._connection.unregister("incoming")

    def run_migration_statement(self, statement: str) -> None:
        """Run one statement of a migration, unless it creates an index."""
        if not statement.startswith("CREATE INDEX"):  # DuckDB scans fast enough, and an index slows every write
            self._connection.execute(statement)

    def _execute(self, statement: str, parameters: list[object]) -> tuple[list[str], Sequence[Sequence[object]]]:
        """Run a statement, and return its column names and its rows."""
        cursor = self._connection.execute(statement, parameters)
        return [column[0] for column in cursor.description or ()], cursor.fetchall()

    def _execute_batches(self, statement: str, parameters: list[object]) -> Any:
        """Run a query, and return DuckDB's own Arrow reader of its rows."""
        return self._connection.sql(statement, params=parameters or None).to_arrow_reader(BATCH_ROWS)

    def _insert_columns(self, table: str, columns: dict[str, list[object]]) -> None:
        """Insert columns as list parameters: making an Arrow table of them would spend a second importing pandas."""
        names = ", ".join(map(sql.identifier, columns))
        lists = ", ".join(["unnest(?)"] * len(columns))
        self._connection.execute(
            f"INSERT INTO {sql.identifier(table)} ({names}) SELECT {lists}", list(columns.values())
        )


class InMemoryBackend:
    """A store that lasts as long as this object, and serves one thread at a time."""

    def __init__(self) -> None:
        self.location = IN_MEMORY
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._lock = threading.Lock()
        self._sending_lock = threading.Lock()

    def exists(self) -> bool:
        """Return False, as nothing is there before this object or after it."""
        return False

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Transaction]:
        """Open a transaction, creating the tables on first use. Readers and writers share one lock."""
        with _translate_errors(self.location), self._lock:
            if self._connection is None:
                connection = duckdb.connect(config=_CONFIG)
                _migrate_atomically(connection, 0)
                self._connection = connection
            with _begin_transaction(self._connection) as db:
                yield db

    @contextmanager
    def sender_lock(self, timeout_seconds: float) -> Iterator[LockCheck]:
        """Wait for the thread lock on sending alerts, and give a function that says whether it is held."""
        yield from _hold_lock(self._sending_lock, timeout_seconds)


class FileBackend:
    """A store in a DuckDB file, which is opened for each transaction under a lock file beside it.

    Starting DuckDB costs several times what opening a file does. So one instance is kept, and attaches the file.
    """

    def __init__(self, location: str, path: Path, lock_timeout_seconds: float) -> None:
        self.location = location
        self._path = path
        self._lock_timeout_seconds = lock_timeout_seconds
        self._empty_store = InMemoryBackend()  # is read in place of a file that does not exist
        self._is_prepared = False
        self._instance: duckdb.DuckDBPyConnection | None = None
        self._writes = 0

    def exists(self) -> bool:
        """Return whether the file exists and is not empty."""
        return self._path.exists() and self._path.stat().st_size > 0

    @contextmanager
    def transaction(self, write: bool) -> Iterator[Transaction]:
        """Lock and open the file for one transaction. A write creates the file if need be, and a read never does."""
        with _translate_errors(self.location):
            if not (write or self.exists()):
                with self._empty_store.transaction(write) as db:
                    yield db
                return
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # DuckDB reads the file's header before it takes its own lock, so without ours a commit can be lost.
            with self._lock():
                self._prepare()
                with self._open(read_only=not write) as connection, _begin_transaction(connection) as db:
                    self._check_not_migrated_since(db)
                    yield db

    @contextmanager
    def sender_lock(self, timeout_seconds: float) -> Iterator[LockCheck]:
        """Wait for the lock file on sending alerts, and give a function that says whether it is held."""
        yield from _hold_lock(FileLock(f"{self._path}.sending"), timeout_seconds)

    def _lock(self) -> AbstractContextManager[object]:
        """Wait for the lock file of transactions, which is released at the end of a `with` block."""
        try:
            return FileLock(f"{self._path}.lock").acquire(self._lock_timeout_seconds)
        except Timeout:
            raise base.busy_error(self.location, self._lock_timeout_seconds) from None

    def _prepare(self) -> None:
        """Create the file if it does not exist. Otherwise check its format and migrate it, the first time."""
        if not self.exists():
            self._create()
        elif not self._is_prepared:
            self._migrate_if_outdated()
        self._is_prepared = True

    def _create(self) -> None:
        """Create an empty store under another name and rename it, so that a kill leaves no half-made store."""
        new_path = self._path.with_name(f"{self._path.name}.new")
        log_of_removed_store = Path(f"{self._path}.wal")
        for leftover in (new_path, Path(f"{new_path}.wal"), log_of_removed_store):
            leftover.unlink(missing_ok=True)
        with closing(duckdb.connect(new_path, config=_CONFIG)) as connection:
            _migrate_atomically(connection, 0)
            # Closing would not report a full disk, and would leave the tables in a log that is not renamed.
            connection.execute("CHECKPOINT")
        new_path.replace(self._path)

    def _migrate_if_outdated(self) -> None:
        """Bring the file to the present format, opening it for writing only if it is in an older one."""
        with self._open(read_only=True) as connection:
            version = read_format_version(_DuckDbTransaction(connection), self.location)
        if version < migrations.FORMAT_VERSION:
            with self._open(read_only=False) as connection:
                _migrate_atomically(connection, version)

    def _check_not_migrated_since(self, db: Transaction) -> None:
        """Raise `StoreError` if a later release has migrated the file since this process prepared it."""
        if db.query(f"SELECT version FROM {base.FORMAT_TABLE}") != [{"version": migrations.FORMAT_VERSION}]:
            read_format_version(db, self.location)  # raises the error that explains it

    @contextmanager
    def _open(self, read_only: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        """Give a connection to the file, which is closed at the end. After any error, DuckDB is started anew."""
        instance = self._instance or duckdb.connect(config=_CONFIG | {"temp_directory": f"{self._path}.tmp"})
        self._instance = None
        try:
            if not read_only:
                self._allow_vacuum_if_due(instance)
            self._attach(instance, read_only)
            with closing(instance.cursor()) as connection:
                yield connection.execute(f"USE {_ALIAS}")
            with suppress(duckdb.Error):  # a checkpoint that fails leaves the commit in the log
                self._instance = instance.execute(f"DETACH {_ALIAS}")
        finally:
            if self._instance is None:
                instance.close()

    def _allow_vacuum_if_due(self, instance: duckdb.DuckDBPyConnection) -> None:
        """Count a write. Only the first, and one now and then, has its checkpoint merge row groups."""
        is_due = self._writes % _WRITES_PER_VACUUM == 0
        instance.execute("RESET max_vacuum_tasks" if is_due else "SET max_vacuum_tasks = 0")
        self._writes += 1

    def _attach(self, instance: duckdb.DuckDBPyConnection, read_only: bool) -> None:
        """Attach the file, waiting a while if another program has it open."""
        statement = f"ATTACH {sql.literal(f'duckdb:{self._path}')} AS {_ALIAS} (READ_ONLY {read_only})"
        deadline = time.monotonic() + EXTERNAL_LOCK_TIMEOUT_SECONDS
        while True:
            try:
                instance.execute(statement)
                return
            except duckdb.Error as error:
                if not _is_open_elsewhere(error) or time.monotonic() > deadline:
                    raise
                time.sleep(_LOCK_POLL_SECONDS)


def _hold_lock(lock: BaseFileLock | threading.Lock, timeout_seconds: float) -> Iterator[LockCheck]:
    """Wait for a lock, yield a function that says whether it was acquired, and then release it."""
    try:
        is_held = bool(lock.acquire(timeout=timeout_seconds))
    except Timeout:
        is_held = False
    try:
        yield lambda: is_held
    finally:
        if is_held:
            lock.release()


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    """Raise the block's file errors and DuckDB errors as `StoreError`."""
    try:
        yield
    except (OSError, duckdb.Error) as error:
        raise StoreError(f"{location} {_explain_error(error)}") from error


def _explain_error(error: OSError | duckdb.Error) -> str:
    """Return what is wrong with the store and what to do about it, in words that follow its location."""
    cause = truncate(str(error).splitlines()[0], base.MAX_CAUSE_CHARS)
    if _is_open_elsewhere(error):
        return "is open in another program; close it there, and read from a copy"
    if is_disk_full(error):
        return "cannot be written, as its disk is full; free some space, and run it again"
    if isinstance(error, OSError) or any(phrase in cause for phrase in ("ermission", "Read-only")):
        return f"cannot be written ({cause}); check the path and the permissions"
    if "newer version of DuckDB" in str(error):
        return "was written by a newer DuckDB; upgrade contract-ops"
    return f"cannot be read ({cause}); restore it from a backup, or choose another with --store"


def _is_open_elsewhere(error: Exception) -> bool:
    """Return whether DuckDB's error says that another program or connection has the file open."""
    return any(phrase in str(error) for phrase in ("Could not set lock", "different configuration", "Resource In Use"))


@contextmanager
def _begin_transaction(connection: duckdb.DuckDBPyConnection) -> Iterator[Transaction]:
    """Run the block in a transaction, which commits if the block succeeds and rolls back if it raises."""
    connection.begin()
    try:
        yield _DuckDbTransaction(connection)
    except BaseException:
        # The rollback can fail, as when a result is half read. That must not hide the cause; closing rolls back too.
        with suppress(duckdb.Error):
            connection.rollback()
        raise
    connection.commit()


def _migrate_atomically(connection: duckdb.DuckDBPyConnection, version: int) -> None:
    """Bring a database from format `version` to the present one, in one transaction."""
    with _begin_transaction(connection) as db:
        migrate(db, version)
