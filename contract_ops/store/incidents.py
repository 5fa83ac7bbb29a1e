"""Stored incidents and mutes."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import datetime

from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import HistoryKey
from contract_ops.store import json_codec
from contract_ops.store.database import Transaction
from contract_ops.store.reports import MATCHES_HISTORY_KEY


def _chosen(db: Transaction, condition: str, *parameters: object) -> list[Incident]:
    rows = db.query(f"SELECT state FROM incidents WHERE {condition} ORDER BY opened_at, incident_id", *parameters)
    return [json_codec.loads(Incident, row["state"]) for row in rows]


def find_unresolved(db: Transaction, stream: HistoryKey) -> Incident | None:
    return next(iter(_chosen(db, f"{MATCHES_HISTORY_KEY} AND resolved_at IS NULL", *astuple(stream))), None)


def load_unresolved(db: Transaction) -> list[Incident]:
    return _chosen(db, "resolved_at IS NULL")


def load_all(db: Transaction) -> list[Incident]:
    """Oldest first."""
    return _chosen(db, "TRUE")


def next_id(db: Transaction) -> int:
    return db.next_id("incidents", "incident_id")


def save(db: Transaction, incident: Incident) -> None:
    times = {name: getattr(incident, name) for name in ("opened_at", "acknowledged_at", "resolved_at")}
    db.query("DELETE FROM incidents WHERE incident_id = ?", incident.id)
    state = json_codec.dumps(incident)
    db.insert("incidents", [asdict(incident.stream) | times | {"incident_id": incident.id, "state": state}])


def load_active_mutes(db: Transaction, stream: HistoryKey, at: datetime) -> list[Mute]:
    """Those that have not expired."""
    rows = db.query(
        f"SELECT * FROM mutes WHERE {MATCHES_HISTORY_KEY} AND expires_at > ? ORDER BY muted_at, rule",
        *astuple(stream),
        at,
    )
    return [Mute(row["rule"], row["expires_at"], row["reason"], row["muted_by"]) for row in rows]


def clamp_future_mutes(db: Transaction, stream: HistoryKey, now: datetime) -> None:
    """One from before the clock stepped back lasts its own length from now, and not until the clock catches up."""
    update = f"""UPDATE mutes SET expires_at = CAST(? AS TIMESTAMP) + (expires_at - muted_at), muted_at = ?
                 WHERE {MATCHES_HISTORY_KEY} AND muted_at > ?"""
    db.query(update, now, now, *astuple(stream), now)


def load_mute_periods(db: Transaction, stream: HistoryKey) -> list[tuple[str | None, datetime, datetime]]:
    rows = db.query(f"SELECT * FROM mutes WHERE {MATCHES_HISTORY_KEY}", *astuple(stream))
    return [(row["rule"], row["muted_at"], row["expires_at"]) for row in rows]


def add_mute(db: Transaction, stream: HistoryKey, new: Mute, at: datetime) -> None:
    """It ends any earlier mute of the same rule."""
    same = f"{MATCHES_HISTORY_KEY} AND rule IS NOT DISTINCT FROM ? AND expires_at > ?"
    db.query(f"UPDATE mutes SET expires_at = ? WHERE {same}", at, *astuple(stream), new.rule, at)
    row = {"rule": new.rule, "muted_at": at, "expires_at": new.until, "reason": new.reason, "muted_by": new.by}
    db.insert("mutes", [asdict(stream) | row])
