"""What a database must offer to hold the store, and how its format is checked and brought up to date."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from contract_ops.common.errors import StoreError
from contract_ops.store import migrations
from contract_ops.store.transaction import Transaction

LOCK_TIMEOUT_SECONDS = 120  # our own transactions are short, so a longer wait means that one is stuck
MAX_CAUSE_CHARS = 300  # of a database's own error message, where ours quotes it
FORMAT_TABLE = "contract_ops_format"

LockCheck = Callable[[], bool]  # returns whether a lock is held at this moment


class Backend(Protocol):
    """A database that can hold the store. `Store` is its only caller, and says more of each method."""

    location: str  # safe to show, as it holds no password

    def exists(self) -> bool:
        """Return whether the store has been created."""

    def transaction(self, write: bool) -> AbstractContextManager[Transaction]:
        """Open a transaction on a store that is in the present format, migrating it first if need be."""

    def sender_lock(self, timeout_seconds: float) -> AbstractContextManager[LockCheck]:
        """Wait for the lock on sending alerts, and give a function that says whether it is held."""


def read_format_version(db: Transaction, location: str) -> int:
    """Return the format version of a database that is not empty.

    Raises `StoreError` if it is no contract-ops store, or is in a newer format, as this version must touch neither.
    """
    rows = db.query(f"SELECT version FROM {FORMAT_TABLE}") if FORMAT_TABLE in db.list_tables() else []
    if not rows:
        raise StoreError(f"{location} is not a contract-ops store; choose another with --store")
    if (version := int(rows[0]["version"])) > migrations.FORMAT_VERSION:
        raise StoreError(
            f"{location} is in format {version}, and this version reads up to {migrations.FORMAT_VERSION}; "
            "upgrade contract-ops"
        )
    return version


def migrate(db: Transaction, version: int) -> None:
    """Bring a store from format `version` to the present one. An empty database is in format 0."""
    for migration in migrations.MIGRATIONS[version:]:
        for statement in migration:
            db.run_migration_statement(statement)
    if 0 < version < migrations.FIRST_FORMAT_WITH_METRICS:
        from contract_ops.store import field_metrics, private_backfill  # import NumPy, which most commands do without

        field_metrics.backfill(db)
        private_backfill.backfill(db)
    db.query(f"UPDATE {FORMAT_TABLE} SET version = {migrations.FORMAT_VERSION}")


def busy_error(location: str, seconds: float) -> StoreError:
    """Return the error to raise when the wait for a store's lock times out."""
    return StoreError(f"{location} has been busy for {seconds:g} s; stop the run that holds it")
