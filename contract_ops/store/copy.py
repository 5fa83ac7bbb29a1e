"""Copy a whole store into an empty one, in the same kind of database or the other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from typing import Any

from contract_ops.common import progress, sql
from contract_ops.common.errors import StoreError
from contract_ops.store.backends.base import FORMAT_TABLE
from contract_ops.store.database import IN_MEMORY, Store, Transaction


def copy_store(source: Store, target: Store) -> Counter[str]:
    """Returns how many rows each table had. It reads one snapshot, and writes in one transaction."""
    if target.location == IN_MEMORY:
        raise StoreError("a copy in memory would be lost at once; name a file or a PostgreSQL URL")
    copied: Counter[str] = Counter()
    with target.reading() as db:  # before any lock is held, as the two may be one store
        _require_empty(db, target)
    with source.reading() as db:
        if _is_empty(db):
            raise StoreError(f"{source.location} holds no history, so there is nothing to copy")
    with progress.step(target.location), target.writing() as db, closing(_contents(source)) as contents:
        _require_empty(db, target)
        for table, batch in contents:
            db.append_batch(table, batch)
            copied[table] += batch.num_rows
        for table in copied:  # or PostgreSQL plans its first queries for empty tables
            db.query(f"ANALYZE {sql.identifier(table)}")
    return copied


def _contents(source: Store) -> Generator[tuple[str, Any]]:
    """As a generator, so that an error names the store that it came from."""
    with source.reading() as db:
        for table in progress.track(_tables(db), "copying {}".format):
            for batch in db.query_batches(f"SELECT * FROM {sql.identifier(table)}"):
                yield table, batch


def _tables(db: Transaction) -> list[str]:
    """From the catalogue, so that a table that a migration adds cannot be forgotten."""
    return [table for table in db.list_tables() if table != FORMAT_TABLE]


def _is_empty(db: Transaction) -> bool:
    return not any(db.query(f"SELECT 1 FROM {sql.identifier(table)} LIMIT 1") for table in _tables(db))


def _require_empty(db: Transaction, target: Store) -> None:
    if not _is_empty(db):
        raise StoreError(f"{target.location} has a history of its own, and two cannot be merged; name an empty store")
