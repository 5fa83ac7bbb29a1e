"""Messages that wait for Slack. They are queued in the transaction that stores their results."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from contract_ops.store.database import Transaction

RATE_LIMITED = "ratelimited"  # the fault that holds back every message, and not only its own thread


class MessageAction(StrEnum):
    POST = "post"  # begins a thread
    REPLY = "reply"
    BROADCAST = "broadcast"  # a reply that the channel sees too
    UPDATE = "update"  # of the thread's first message


@dataclass(frozen=True)
class MessageRef:
    """Where Slack put a message: the channel's id, and the message's."""

    channel: str
    ts: str


@dataclass(frozen=True)
class QueuedMessage:
    message_id: int
    incident_id: int
    audience: str
    action: MessageAction
    channel: str | None
    body: dict[str, Any]
    queued_at: datetime
    due_at: datetime
    attempts: int
    fault: str | None


def put(
    db: Transaction,
    incident_id: int | None,
    audience: str,
    action: MessageAction,
    channel: str | None,
    body: dict[str, Any],
    now: datetime,
) -> None:
    """A message of no incident is a thread of its own, under the negative of its id."""
    message_id = db.next_id("outbox", "message_id")
    row = {"message_id": message_id, "incident_id": incident_id or -message_id, "audience": audience}
    row |= {"action": action.value, "channel": channel, "body": json.dumps(body)}
    db.insert("outbox", [row | {"queued_at": now, "due_at": now, "attempts": 0}])


def load_pending(db: Transaction) -> list[QueuedMessage]:
    rows = db.query(
        f"SELECT {', '.join(QueuedMessage.__annotations__)} FROM outbox WHERE sent_at IS NULL ORDER BY message_id"
    )
    return [
        replace(QueuedMessage(**row), action=MessageAction(row["action"]), body=json.loads(row["body"])) for row in rows
    ]


def find_rate_limit_end(db: Transaction) -> datetime | None:
    rows = db.query("SELECT max(due_at) AS due_at FROM outbox WHERE sent_at IS NULL AND fault = ?", RATE_LIMITED)
    until: datetime | None = rows[0]["due_at"]
    return until


def find_thread_root(db: Transaction, incident_id: int, audience: str) -> MessageRef | None:
    """The message whose thread this audience follows."""
    query = """SELECT slack_channel, slack_ts FROM outbox
               WHERE incident_id = ? AND audience = ? AND slack_ts IS NOT NULL ORDER BY message_id DESC LIMIT 1"""
    return next(
        (MessageRef(row["slack_channel"], row["slack_ts"]) for row in db.query(query, incident_id, audience)), None
    )


def mark_due(db: Transaction, message: QueuedMessage, now: datetime) -> None:
    db.query("UPDATE outbox SET due_at = ? WHERE message_id = ?", now, message.message_id)


def mark_sent(db: Transaction, message: QueuedMessage, place: MessageRef | None, now: datetime) -> None:
    update = "UPDATE outbox SET sent_at = ?, fault = NULL, slack_channel = ?, slack_ts = ? WHERE message_id = ?"
    db.query(update, now, place and place.channel, place and place.ts, message.message_id)


def postpone(db: Transaction, message: QueuedMessage, due: datetime, fault: str) -> None:
    update = "UPDATE outbox SET due_at = ?, fault = ?, attempts = attempts + 1 WHERE message_id = ?"
    db.query(update, due, fault, message.message_id)
