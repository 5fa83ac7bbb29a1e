"""Store the messages that wait to be sent to Slack.

A message is queued in the transaction that stores its results, so that no alert is lost or sent for results that were
not stored. Its row stays after it is sent, and records where the message is: in the columns
`slack_channel` and `slack_ts` if it started a thread, and otherwise in its `body`, as Slack's own copy does.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from contract_ops.store.database import Transaction

RATE_LIMITED = "ratelimited"  # the error that holds back every message, and not only its own thread

_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)


class MessageAction(StrEnum):
    """How a message is to appear in Slack."""

    POST = "post"  # starts a thread
    REPLY = "reply"
    BROADCAST = "broadcast"  # a reply that the channel sees too
    UPDATE = "update"  # an edit of the thread's first message


@dataclass(frozen=True)
class MessageRef:
    """Identifies a posted message in Slack: its channel's id, and its timestamp, which is its id there."""

    channel: str
    ts: str


@dataclass(frozen=True)
class Receipt:
    """What a message became in Slack. An edit and a webhook's message become neither of these."""

    thread_root: MessageRef | None = None
    reply: MessageRef | None = None


@dataclass(frozen=True)
class QueuedMessage:
    """A message that has not been sent yet. Its fields are columns of the table `outbox`."""

    message_id: int
    incident_id: int
    audience: str
    action: MessageAction
    channel: str | None
    body: dict[str, Any]
    queued_at: datetime
    due_at: datetime  # when to try again
    attempts: int  # that have failed
    fault: str | None  # the error of the last attempt


def put(
    db: Transaction,
    incident_id: int | None,
    audience: str,
    action: MessageAction,
    channel: str | None,
    body: dict[str, Any],
    now: datetime,
) -> None:
    """Queue a message, due at once.

    A message of no incident is a thread of its own, stored under the negative of its id.
    """
    message_id = db.next_id("outbox", "message_id")
    row = {
        "message_id": message_id,
        "incident_id": incident_id or -message_id,
        "audience": audience,
        "action": action.value,
        "channel": channel,
        "body": json.dumps(body),
        "queued_at": now,
        "due_at": now,
        "attempts": 0,
    }
    db.insert("outbox", [row])


def load_pending(db: Transaction) -> list[QueuedMessage]:
    """Return the messages that have not been sent, in the order in which they were queued."""
    columns = ", ".join(QueuedMessage.__annotations__)
    rows = db.query(f"SELECT {columns} FROM outbox WHERE sent_at IS NULL ORDER BY message_id")
    return [
        replace(QueuedMessage(**row), action=MessageAction(row["action"]), body=json.loads(row["body"])) for row in rows
    ]


def find_rate_limit_end(db: Transaction) -> datetime | None:
    """Return when Slack's rate limit ends, or None if no pending message has met one."""
    rows = db.query("SELECT max(due_at) AS due_at FROM outbox WHERE sent_at IS NULL AND fault = ?", RATE_LIMITED)
    until: datetime | None = rows[0]["due_at"]
    return until


def find_thread_root(
    db: Transaction, incident_id: int, audience: str, since: datetime = _EARLIEST
) -> MessageRef | None:
    """Return the first message of an audience's latest thread about an incident, or None if it has none since then."""
    query = """SELECT slack_channel, slack_ts FROM outbox
               WHERE incident_id = ? AND audience = ? AND slack_ts IS NOT NULL AND queued_at >= ?
               ORDER BY message_id DESC LIMIT 1"""
    rows = db.query(query, incident_id, audience, since)
    return MessageRef(rows[0]["slack_channel"], rows[0]["slack_ts"]) if rows else None


def load_replies(db: Transaction, incident_id: int, audience: str, since: datetime, limit: int) -> list[MessageRef]:
    """Return the latest replies that an audience has had about an incident since a time, with broadcasts first."""
    query = f"""SELECT body FROM outbox
                WHERE incident_id = ? AND audience = ? AND queued_at >= ? AND sent_at IS NOT NULL AND slack_ts IS NULL
                  AND action IN ('{MessageAction.BROADCAST}', '{MessageAction.REPLY}')
                ORDER BY action = '{MessageAction.BROADCAST}' DESC, message_id DESC LIMIT {limit}"""
    bodies = (json.loads(row["body"]) for row in db.query(query, incident_id, audience, since))
    return [MessageRef(body["channel"], body["ts"]) for body in bodies if "ts" in body]


def mark_due(db: Transaction, message: QueuedMessage, now: datetime) -> None:
    """Make a message due now."""
    db.query("UPDATE outbox SET due_at = ? WHERE message_id = ?", now, message.message_id)


def mark_sent(db: Transaction, message: QueuedMessage, receipt: Receipt, now: datetime) -> None:
    """Record that a message was sent, and where it is."""
    root, reply = receipt.thread_root, receipt.reply
    body = message.body | {"channel": reply.channel, "ts": reply.ts} if reply else message.body
    update = """UPDATE outbox SET sent_at = ?, fault = NULL, slack_channel = ?, slack_ts = ?, body = ?
                WHERE message_id = ?"""
    db.query(update, now, root and root.channel, root and root.ts, json.dumps(body), message.message_id)


def postpone(db: Transaction, message: QueuedMessage, due_at: datetime, error_code: str) -> None:
    """Record a failed attempt to send a message, with its error and the time of the next attempt."""
    update = "UPDATE outbox SET due_at = ?, fault = ?, attempts = attempts + 1 WHERE message_id = ?"
    db.query(update, due_at, error_code, message.message_id)


def forget_sent_texts(db: Transaction, incident_id: int) -> None:
    """Remove the content of an incident's sent messages, and keep where they are in Slack."""
    for row in db.query(
        "SELECT message_id, body FROM outbox WHERE incident_id = ? AND sent_at IS NOT NULL", incident_id
    ):
        place = {key: value for key, value in json.loads(row["body"]).items() if key in ("channel", "ts")}
        db.query("UPDATE outbox SET body = ? WHERE message_id = ?", json.dumps(place), row["message_id"])
