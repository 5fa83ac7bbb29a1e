"""Open the store, whichever database holds it."""

from __future__ import annotations

import math
import os
import re
from contextlib import AbstractContextManager
from pathlib import Path

from contract_ops.common.errors import StoreError
from contract_ops.store.backends import base
from contract_ops.store.backends.base import Backend, LockCheck
from contract_ops.store.backends.duckdb import IN_MEMORY, FileBackend, InMemoryBackend
from contract_ops.store.transaction import Transaction

__all__ = ["IN_MEMORY", "Store", "Transaction"]

# A mistyped address must not become the name of a file, with a password in it.
_LOOKS_LIKE_DATABASE_ADDRESS = re.compile(r"://|postgres(ql)?(\+\w+)?:|\bpassword\s*=", re.IGNORECASE)


class Store:
    """The history database at a location: a DuckDB file's path, a PostgreSQL URL, or ":memory:".

    It holds the database only for the length of a transaction. Other processes may be waiting for it, so never scan
    data or call Slack inside one. Failures of the database are raised as `StoreError`. `max_wait_seconds` shortens
    the wait for another process's transaction.
    """

    def __init__(self, location: str | os.PathLike[str], *, max_wait_seconds: float = math.inf) -> None:
        self._backend = _create_backend(os.fspath(location), min(max_wait_seconds, base.LOCK_TIMEOUT_SECONDS))
        self.location = self._backend.location  # never with a password

    @property
    def exists(self) -> bool:
        """Whether the store has been created, which its first write does. One in memory never counts."""
        return self._backend.exists()

    def reading(self) -> AbstractContextManager[Transaction]:
        """Open a read transaction, which sees one unchanging snapshot.

        A store that does not exist reads as an empty one, and is not created.
        """
        return self._backend.transaction(write=False)

    def writing(self) -> AbstractContextManager[Transaction]:
        """Open a write transaction, which commits all or nothing. There is one writer at a time."""
        return self._backend.transaction(write=True)

    def sender_lock(self, timeout_seconds: float) -> AbstractContextManager[LockCheck]:
        """Wait for the lock that lets one process at a time send alerts.

        The block is entered even if the wait times out, and is given a function that says whether the lock is held. A
        process that dies releases the lock at once.
        """
        return self._backend.sender_lock(timeout_seconds)


def _create_backend(location: str, lock_timeout_seconds: float) -> Backend:
    """Return the backend for a location. Raise `StoreError` if it looks like a mistyped database address."""
    if location.startswith(("postgresql://", "postgres://")):
        from contract_ops.store.backends.postgres import PostgresBackend

        return PostgresBackend(location, lock_timeout_seconds)
    if _LOOKS_LIKE_DATABASE_ADDRESS.search(location):
        raise StoreError("the store must be the path of a DuckDB file, or a URL that begins postgresql://")
    if location == IN_MEMORY:
        return InMemoryBackend()
    return FileBackend(location, Path(location).expanduser().resolve(), lock_timeout_seconds)
