"""Remove what was stored of a batch, when another takes its place."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import astuple
from datetime import datetime

from contract_ops.model.results import HistoryKey
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.transaction import Transaction, in_stored_values


def delete_superseded(db: Transaction, history_key: HistoryKey, as_of: datetime, digests: Collection[str]) -> None:
    """Delete the reports, metrics and profiles of the batches of one time.

    A profile with one of these digests stays, as its data has not changed and its drift may have been accepted.
    """
    parameters = (*astuple(history_key), as_of)
    of_batch = f"{MATCHES_HISTORY_KEY} AND as_of = ? AND window_start IS NULL"
    db.query(f"DELETE FROM verdicts WHERE report_id IN (SELECT report_id FROM reports WHERE {of_batch})", *parameters)
    for table in ("reports", "field_metrics", "rule_metrics"):
        db.query(f"DELETE FROM {table} WHERE {of_batch}", *parameters)
    has_changed = f"NOT {in_stored_values('key', digests)}" if digests else "TRUE"
    of_time = f"{MATCHES_HISTORY_KEY} AND observed_at = ? AND NOT windowed"
    db.query(f"DELETE FROM profiles WHERE {of_time} AND {has_changed}", *parameters)
