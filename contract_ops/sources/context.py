"""The context in which the tables of one piece of work are opened, and which releases what they hold."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from duckdb import DuckDBPyConnection

from contract_ops.common import tempdirs


class SourceContext:
    """A DuckDB connection, the setting `source_timeout`, and the fetched data and snapshots of remote sources.

    Use it in a `with` statement. Leaving that closes the connection, ends the snapshots and removes the data.
    """

    def __init__(self, connection: DuckDBPyConnection, timeout: float) -> None:
        self.connection = connection
        self.timeout = timeout  # seconds to wait for a server, and to retry its errors
        self.sessions: dict[str, Any] = {}  # open database snapshots, by address
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The block's error is not passed on, as a folder would report any full disk as its own.
        try:
            self.connection.close()
        finally:
            self._cleanup.close()

    def new_folder(self) -> Path:
        """Create a private folder for fetched data, which lasts as long as the context."""
        return self._cleanup.enter_context(tempdirs.temporary_folder())

    def call_on_exit(self, callback: Callable[[], None]) -> None:
        """Have a function called when the context ends."""
        self._cleanup.callback(callback)
