"""The private DuckDB connections on which data is read."""

from __future__ import annotations

import os
import threading

import duckdb

from contract_ops.common import tempdirs

_SESSION = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false"
_MEGABYTES_A_CORE = 256
_REUSES = 200  # the Python functions of each session stay in the database's catalog


def connect(memory_limit: int | None = None) -> duckdb.DuckDBPyConnection:
    """Past `memory_limit`, in MB, DuckDB spills to disk."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(tempdirs.new_path()),
        }
    )
    (cores,) = connection.execute("SELECT current_setting('threads')").fetchall()[0]
    limit = memory_limit or _MEGABYTES_A_CORE * max(cores, 2)
    return connection.execute(f"{_SESSION}; SET memory_limit = '{limit}MB'; SET parquet_metadata_cache = true")


class _Kept(threading.local):
    """A database that a thread uses again, as starting one takes longer than checking a small frame."""

    def __init__(self) -> None:
        self.by_process: dict[int, tuple[duckdb.DuckDBPyConnection, int]] = {}  # a fork must leave its parent's alone

    def session(self) -> duckdb.DuckDBPyConnection:
        database, uses = self.by_process.get(os.getpid(), (None, 0))
        if database is None or uses >= _REUSES:
            database, uses = connect(), 0
        self.by_process[os.getpid()] = database, uses + 1
        return database.cursor().execute(_SESSION)


# Only for work that reads no file and locks nothing down, and so leaves nothing for the next session to see.
reusable_database = _Kept()
