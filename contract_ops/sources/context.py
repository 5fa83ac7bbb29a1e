"""The context in which the tables of one piece of work are opened, and which releases what they hold."""

from __future__ import annotations

from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Self

from duckdb import DuckDBPyConnection

from contract_ops.common import tempdirs
from contract_ops.sources.databases.pool import Pool, find_shared_pool


class SourceContext:
    """A DuckDB connection, the setting `source_timeout`, and the fetched data and snapshots of remote sources.

    Use it in a `with` statement. Leaving that closes the connection, ends the snapshots and removes the data.
    """

    def __init__(self, connection: DuckDBPyConnection, timeout: float) -> None:
        self.connection = connection
        self.timeout = timeout  # seconds to wait for a server, and to retry its errors
        self.session_keys: dict[str, tuple[str, str]] = {}  # by address, the session in the pool that reads it here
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

    @cached_property
    def pool(self) -> Pool:
        """The connections to databases: those of the run, or outside a run, some that end with the context."""
        from contract_ops.common.settings import load_settings

        return find_shared_pool() or self._cleanup.enter_context(closing(Pool(load_settings())))
