"""When each recurring message was last sent, and what it said."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import datetime

from contract_ops.model.results import HistoryKey
from contract_ops.store.database import Transaction
from contract_ops.store.reports import MATCHES_HISTORY_KEY


def load_last_sent(db: Transaction, topic: str) -> dict[HistoryKey, tuple[datetime, str]]:
    rows = db.query("SELECT * FROM notices WHERE topic = ?", topic)
    return {HistoryKey(row["contract"], row["major"], row["server"]): (row["said_at"], row["gist"]) for row in rows}


def mark_sent(db: Transaction, stream: HistoryKey, topic: str, at: datetime, gist: str = "") -> None:
    db.query(f"DELETE FROM notices WHERE {MATCHES_HISTORY_KEY} AND topic = ?", *astuple(stream), topic)
    db.insert("notices", [asdict(stream) | {"topic": topic, "said_at": at, "gist": gist}])
