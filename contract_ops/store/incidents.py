"""Store incidents and mutes. An incident is kept whole as JSON, beside the few columns that queries need."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, astuple
from datetime import datetime
from typing import Any

from contract_ops.common import sql
from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import HistoryKey
from contract_ops.store import json_codec
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY, history_key_from_row


def find_unresolved(db: Transaction, history_key: HistoryKey) -> Incident | None:
    """Return a history's unresolved incident, or None. It has one at most."""
    unresolved = _load_where(db, f"{MATCHES_HISTORY_KEY} AND resolved_at IS NULL", *astuple(history_key))
    return unresolved[0] if unresolved else None


def load_unresolved(db: Transaction) -> list[Incident]:
    """Return the unresolved incidents of every history, oldest first."""
    return _load_where(db, "resolved_at IS NULL")


def load_waiting(db: Transaction) -> list[Incident]:
    """Return the unresolved incidents that wait for an upstream run, oldest first."""
    # Every run asks, so the text is searched before any of it is parsed.
    candidates = _load_where(db, "resolved_at IS NULL AND strpos(state, ?) > 0", '"wait":{')
    return [incident for incident in candidates if incident.wait]


def load_by_ids(db: Transaction, ids: Collection[int]) -> list[Incident]:
    """Return the incidents with these ids, oldest first."""
    return _load_where(db, sql.in_list("incident_id", sorted(ids))) if ids else []


def load_all(db: Transaction) -> list[Incident]:
    """Return the incidents of every history, resolved or not, oldest first."""
    return _load_where(db, "TRUE")


def load_of_history(db: Transaction, history_key: HistoryKey) -> list[Incident]:
    """Return one history's incidents, resolved or not, oldest first."""
    return _load_where(db, MATCHES_HISTORY_KEY, *astuple(history_key))


def next_id(db: Transaction) -> int:
    """Return the id for a new incident."""
    return db.next_id("incidents", "incident_id")


def save(db: Transaction, incident: Incident) -> None:
    """Store an incident, in place of any with its id."""
    row = {
        **asdict(incident.stream),
        "opened_at": incident.opened_at,
        "acknowledged_at": incident.acknowledged_at,
        "resolved_at": incident.resolved_at,
        "incident_id": incident.id,
        "state": json_codec.dumps(incident),
    }
    db.query("DELETE FROM incidents WHERE incident_id = ?", incident.id)
    db.insert("incidents", [row])


def add_mute(db: Transaction, history_key: HistoryKey, mute: Mute, at: datetime) -> None:
    """Store a mute that begins at `at`, and end any earlier mute of the same rule then."""
    same_rule = f"{MATCHES_HISTORY_KEY} AND rule IS NOT DISTINCT FROM ? AND expires_at > ?"
    db.query(f"UPDATE mutes SET expires_at = ? WHERE {same_rule}", at, *astuple(history_key), mute.rule, at)
    row = {"rule": mute.rule, "muted_at": at, "expires_at": mute.until, "reason": mute.reason, "muted_by": mute.by}
    db.insert("mutes", [asdict(history_key) | row])


def load_active_mutes(db: Transaction, history_key: HistoryKey, at: datetime) -> list[Mute]:
    """Return a history's mutes that have not expired by `at`, oldest first."""
    query = f"SELECT * FROM mutes WHERE {MATCHES_HISTORY_KEY} AND expires_at > ? ORDER BY muted_at, rule"
    rows = db.query(query, *astuple(history_key), at)
    return list(map(_mute_from_row, rows))


def load_all_active_mutes(db: Transaction, at: datetime, as_of: datetime | None = None) -> dict[HistoryKey, list[Mute]]:
    """Return each history's mutes that have not expired by `at`, oldest first, without any that began after `as_of`."""
    mutes: dict[HistoryKey, list[Mute]] = {}
    for row in db.query("SELECT * FROM mutes WHERE expires_at > ? ORDER BY muted_at, rule", at):
        if as_of is None or row["muted_at"] <= as_of:
            mutes.setdefault(history_key_from_row(row), []).append(_mute_from_row(row))
    return mutes


def load_mute_periods(db: Transaction, history_key: HistoryKey) -> list[tuple[str | None, datetime, datetime]]:
    """Return the rule id, start and end of every mute that a history has had. The id is None for a mute of all."""
    rows = db.query(f"SELECT * FROM mutes WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    return [(row["rule"], row["muted_at"], row["expires_at"]) for row in rows]


def clamp_future_mutes(db: Transaction, history_key: HistoryKey, now: datetime) -> None:
    """Move each mute that begins after `now` back to begin now, keeping its duration.

    Such a mute dates from before the clock stepped back, and would otherwise last until the clock caught up.
    """
    update = f"""UPDATE mutes SET expires_at = CAST(? AS TIMESTAMP) + (expires_at - muted_at), muted_at = ?
                 WHERE {MATCHES_HISTORY_KEY} AND muted_at > ?"""
    db.query(update, now, now, *astuple(history_key), now)


def _mute_from_row(row: dict[str, Any]) -> Mute:
    """Return the mute that a row of `mutes` holds."""
    return Mute(row["rule"], row["expires_at"], row["reason"], row["muted_by"])


def _load_where(db: Transaction, condition: str, *parameters: object) -> list[Incident]:
    """Return the incidents that meet a SQL condition, oldest first."""
    rows = db.query(f"SELECT state FROM incidents WHERE {condition} ORDER BY opened_at, incident_id", *parameters)
    return [json_codec.loads(Incident, row["state"]) for row in rows]
