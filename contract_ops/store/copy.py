"""Copy a whole store into an empty one, from DuckDB or PostgreSQL to either."""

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
    """Copy every row of `source` to `target`, and return the number of rows of each table that has any.

    It reads one snapshot and writes in one transaction. Raises `StoreError` if the source is empty, or if the target is
    in memory or is not empty.
    """
    if target.location == IN_MEMORY:
        raise StoreError("a copy in memory would be lost at once; name a file or a PostgreSQL URL")
    row_counts: Counter[str] = Counter()
    with target.reading() as db:  # before any lock is held, as the two may be one store
        _require_empty(db, target)
    with source.reading() as db:
        if _is_empty(db):
            raise StoreError(f"{source.location} holds no history, so there is nothing to copy")
    with progress.step(target.location), target.writing() as db, closing(_read_batches(source)) as batches:
        _require_empty(db, target)
        for table, batch in batches:
            db.append_batch(table, batch)
            row_counts[table] += batch.num_rows
        for table in row_counts:  # or PostgreSQL plans its first queries for empty tables
            db.query(f"ANALYZE {sql.identifier(table)}")
    return row_counts


def _read_batches(source: Store) -> Generator[tuple[str, Any]]:
    """Yield each Arrow batch of the store's rows, with its table's name.

    As this is a generator, an error in writing is not raised inside the source's transaction, so each error names the
    store that it came from.
    """
    with source.reading() as db:
        for table in progress.track(_list_data_tables(db), "copying {}".format):
            for batch in db.query_batches(f"SELECT * FROM {sql.identifier(table)}"):
                yield table, batch


def _list_data_tables(db: Transaction) -> list[str]:
    """Return the tables to copy. They come from the catalogue, so that one that a migration adds is not forgotten."""
    return [table for table in db.list_tables() if table != FORMAT_TABLE]


def _is_empty(db: Transaction) -> bool:
    """Return whether the store holds no rows, apart from its format version."""
    return not any(db.query(f"SELECT 1 FROM {sql.identifier(table)} LIMIT 1") for table in _list_data_tables(db))


def _require_empty(db: Transaction, target: Store) -> None:
    """Raise `StoreError` if the target of a copy holds any rows."""
    if not _is_empty(db):
        raise StoreError(f"{target.location} has a history of its own, and two cannot be merged; name an empty store")
