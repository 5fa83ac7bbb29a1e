"""Store the id under which each rule's results are kept, so that a rule keeps it when a similar rule is added."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, astuple

from contract_ops.model.results import HistoryKey
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY


def load(db: Transaction, history_key: HistoryKey) -> dict[str, str]:
    """Return the ids of the last run's rules, by their content ids."""
    rows = db.query(f"SELECT content, id FROM rule_ids WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    return {row["content"]: row["id"] for row in rows}


def save(db: Transaction, history_key: HistoryKey, ids_by_content: Mapping[str, str]) -> None:
    """Store the ids of a run's rules in place of the last run's."""
    db.query(f"DELETE FROM rule_ids WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    rows = [asdict(history_key) | {"content": content, "id": rule_id} for content, rule_id in ids_by_content.items()]
    db.insert("rule_ids", rows)
