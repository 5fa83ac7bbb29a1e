"""Messages that wait for Slack. They are queued in the transaction that stores their results."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from contract_ops.store.database import Transaction

LEASE = timedelta(minutes=2)  # a sender that is silent for this long has died, and another may take its message


@dataclass(frozen=True)
class Queued:
    message_id: int
    channel: str | None
    body: dict[str, Any]


def put(db: Transaction, incident_id: int, channel: str | None, body: dict[str, Any], now: datetime) -> None:
    row = {"message_id": db.next_id("outbox", "message_id"), "incident_id": incident_id, "channel": channel}
    db.insert("outbox", [row | {"body": json.dumps(body), "queued_at": now, "due_at": now, "attempts": 0}])


def has_any(db: Transaction, incident_id: int) -> bool:
    return bool(db.query("SELECT 1 FROM outbox WHERE incident_id = ? LIMIT 1", incident_id))


def claim(db: Transaction, now: datetime, after: int) -> Queued | None:
    query = "SELECT * FROM outbox WHERE sent_at IS NULL AND due_at <= ? AND message_id > ? ORDER BY message_id LIMIT 1"
    for row in db.query(query, now, after):
        db.query(
            "UPDATE outbox SET due_at = ?, attempts = attempts + 1 WHERE message_id = ?", now + LEASE, row["message_id"]
        )
        return Queued(row["message_id"], row["channel"], json.loads(row["body"]))
    return None


def mark_sent(db: Transaction, message: Queued, now: datetime) -> None:
    db.query("UPDATE outbox SET sent_at = ?, fault = NULL WHERE message_id = ?", now, message.message_id)


def release(db: Transaction, message: Queued, due: datetime, fault: str) -> None:
    db.query("UPDATE outbox SET due_at = ?, fault = ? WHERE message_id = ?", due, fault, message.message_id)
