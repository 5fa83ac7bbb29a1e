"""The store, wherever it is kept."""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path

from contract_ops.common.errors import StoreError
from contract_ops.store.backends.base import Backend, LockCheck
from contract_ops.store.backends.duckdb import IN_MEMORY, FileBackend, InMemoryBackend
from contract_ops.store.transaction import Transaction

__all__ = ["IN_MEMORY", "Store", "Transaction"]

# A mistyped address must not become the name of a file, with a password in it.
_ADDRESS = re.compile(r"://|postgres(ql)?(\+\w+)?:|\bpassword\s*=", re.IGNORECASE)


class Store:
    """Holds its database only for the length of a transaction. Never scan data or call Slack inside one."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._backend = _backend(os.fspath(location))
        self.location = self._backend.location  # never with a password

    @property
    def exists(self) -> bool:
        return self._backend.exists()

    def reading(self) -> AbstractContextManager[Transaction]:
        """One unchanging view. A store that does not exist reads as an empty one, and is not made."""
        return self._backend.transaction(write=False)

    def writing(self) -> AbstractContextManager[Transaction]:
        """All or nothing, and one writer at a time."""
        return self._backend.transaction(write=True)

    def sender_lock(self, seconds: float) -> AbstractContextManager[LockCheck]:
        """Waits this long to become the only one who sends alerts. A process that dies lets go at once."""
        return self._backend.sender_lock(seconds)


def _backend(location: str) -> Backend:
    if location.startswith(("postgresql://", "postgres://")):
        from contract_ops.store.backends.postgres import PostgresBackend

        return PostgresBackend(location)
    if _ADDRESS.search(location):
        raise StoreError("the store must be the path of a DuckDB file, or a URL that begins postgresql://")
    return InMemoryBackend() if location == IN_MEMORY else FileBackend(location, Path(location).expanduser().resolve())
