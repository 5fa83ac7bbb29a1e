"""Store which fields each history is known to hold no values of."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, astuple

from contract_ops.model.privacy import PrivateField
from contract_ops.model.results import HistoryKey
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.transaction import Transaction


def load(db: Transaction, history_key: HistoryKey) -> frozenset[PrivateField]:
    """Return the fields that have been private since their values were last purged."""
    query = f"SELECT object, field, classified FROM private_fields WHERE {MATCHES_HISTORY_KEY}"
    return frozenset(PrivateField(**row) for row in db.query(query, *astuple(history_key)))


def save(db: Transaction, history_key: HistoryKey, fields: Iterable[PrivateField]) -> None:
    """Replace a history's private fields."""
    db.query(f"DELETE FROM private_fields WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    db.insert("private_fields", [asdict(history_key) | field._asdict() for field in sorted(fields)])
