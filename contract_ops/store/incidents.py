"""Stored incidents."""

from __future__ import annotations

import json
from dataclasses import asdict, astuple
from datetime import datetime

from contract_ops.results import Stream
from contract_ops.store.database import Transaction
from contract_ops.store.reports import IN_STREAM


def current(db: Transaction, stream: Stream) -> tuple[int, dict[str, str]] | None:
    """The open incident's id, and the health of each of its failures."""
    for row in db.query(f"SELECT * FROM incidents WHERE {IN_STREAM} AND resolved_at IS NULL", *astuple(stream)):
        return row["incident_id"], json.loads(row["state"])
    return None


def begin(db: Transaction, stream: Stream, at: datetime) -> int:
    incident_id = db.next_id("incidents", "incident_id")
    db.insert("incidents", [asdict(stream) | {"incident_id": incident_id, "opened_at": at, "state": "{}"}])
    return incident_id


def update(db: Transaction, incident_id: int, failures: dict[str, str], at: datetime) -> None:
    query = "UPDATE incidents SET state = ?, resolved_at = ? WHERE incident_id = ?"
    db.query(query, json.dumps(failures), None if failures else at, incident_id)
