"""What a database must offer to hold the store, and how its format is checked and brought up to date."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from contract_ops.common.errors import StoreError
from contract_ops.store import migrations
from contract_ops.store.transaction import Transaction

LOCK_TIMEOUT_SECONDS = 120  # our own transactions are short, so a longer wait means that one is stuck
FORMAT_TABLE = "contract_ops_format"

LockCheck = Callable[[], bool]  # whether a lock is ours at this moment


class Backend(Protocol):
    location: str  # safe to show

    def exists(self) -> bool: ...

    def transaction(self, write: bool) -> AbstractContextManager[Transaction]: ...

    def sender_lock(self, seconds: float) -> AbstractContextManager[LockCheck]: ...


def read_format_version(db: Transaction, location: str) -> int:
    """Of a database that is not empty. It refuses what this version must not touch."""
    rows = db.query(f"SELECT version FROM {FORMAT_TABLE}") if FORMAT_TABLE in db.list_tables() else []
    if not rows:
        raise StoreError(f"{location} is not a contract-ops store; choose another with --store")
    if (version := int(rows[0]["version"])) > migrations.FORMAT_VERSION:
        raise StoreError(
            f"{location} is in format {version}, and this version reads up to {migrations.FORMAT_VERSION}; upgrade contract-ops"
        )
    return version


def migrate(db: Transaction, version: int) -> None:
    for migration in migrations.MIGRATIONS[version:]:
        for statement in migration:
            db.run_migration_statement(statement)
    db.query(f"UPDATE {FORMAT_TABLE} SET version = {migrations.FORMAT_VERSION}")


def busy_error(location: str) -> StoreError:
    return StoreError(f"{location} has been busy for {LOCK_TIMEOUT_SECONDS} s; stop the run that holds it")
