"""Record when each recurring notification, such as a digest, was last sent, and what it said."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import datetime

from contract_ops.model.results import HistoryKey
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY, history_key_from_row


def load_last_sent(db: Transaction, topic: str) -> dict[HistoryKey, tuple[datetime, str]]:
    """Return, for each history, the time and the content of its last notification on a topic."""
    rows = db.query("SELECT * FROM notices WHERE topic = ?", topic)
    return {history_key_from_row(row): (row["said_at"], row["gist"]) for row in rows}


def mark_sent(db: Transaction, history_key: HistoryKey, topic: str, at: datetime, content: str = "") -> None:
    """Record a history's latest notification on a topic. `content` is whatever the next one needs to know of it."""
    db.query(f"DELETE FROM notices WHERE {MATCHES_HISTORY_KEY} AND topic = ?", *astuple(history_key), topic)
    db.insert("notices", [asdict(history_key) | {"topic": topic, "said_at": at, "gist": content}])
