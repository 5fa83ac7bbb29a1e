"""Open the private, in-memory DuckDB connections on which data is read."""

from __future__ import annotations

import os
import threading

import duckdb

from contract_ops.common import tempdirs

_SESSION_SETTINGS = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false"
_DEFAULT_MEGABYTES_PER_CORE = 256
_MIN_DEFAULT_MEGABYTES = 512
_MAX_SESSIONS_PER_DATABASE = 200  # the Python functions of each session stay in the database's catalog


def connect(memory_limit: int | None = None) -> duckdb.DuckDBPyConnection:
    """Start a new database that works in UTC and loads no extensions. Past `memory_limit` MB, it spills to disk."""
    connection = duckdb.connect(
        config={
            # Whenever one of these I/O threads falls idle, it returns the whole process's free memory to the system.
            "async_threads": 0,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(tempdirs.new_path()),
        }
    )
    (cores,) = connection.execute("SELECT current_setting('threads')").fetchall()[0]
    limit = memory_limit or max(_DEFAULT_MEGABYTES_PER_CORE * cores, _MIN_DEFAULT_MEGABYTES)
    return connection.execute(f"{_SESSION_SETTINGS}; SET memory_limit = '{limit}MB'; SET parquet_metadata_cache = true")


class _ReusableDatabase(threading.local):
    """A database that each thread keeps, as starting one takes longer than checking a small data frame."""

    def __init__(self) -> None:
        # The database and its number of sessions, by process id, as a fork must leave its parent's database alone.
        self._by_process: dict[int, tuple[duckdb.DuckDBPyConnection, int]] = {}

    def open_session(self) -> duckdb.DuckDBPyConnection:
        """Return a new connection to this thread's database, with temporary tables of its own."""
        database, sessions = self._by_process.get(os.getpid(), (None, 0))
        if database is None or sessions >= _MAX_SESSIONS_PER_DATABASE:
            database = connect()
            sessions = 0
        self._by_process[os.getpid()] = (database, sessions + 1)
        return database.cursor().execute(_SESSION_SETTINGS)


# Only for work that reads no file and locks nothing down, and so leaves nothing for the next session to see.
reusable_database = _ReusableDatabase()
