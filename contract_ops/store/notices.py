"""When each recurring message was last sent, and what it said."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import datetime

from contract_ops.model.results import Stream
from contract_ops.store.database import Transaction
from contract_ops.store.reports import IN_STREAM


def last_said(db: Transaction, topic: str) -> dict[Stream, tuple[datetime, str]]:
    rows = db.query("SELECT * FROM notices WHERE topic = ?", topic)
    return {Stream(row["contract"], row["major"], row["server"]): (row["said_at"], row["gist"]) for row in rows}


def mark_said(db: Transaction, stream: Stream, topic: str, at: datetime, gist: str = "") -> None:
    db.query(f"DELETE FROM notices WHERE {IN_STREAM} AND topic = ?", *astuple(stream), topic)
    db.insert("notices", [asdict(stream) | {"topic": topic, "said_at": at, "gist": gist}])
