"""Delete a history, or downsample it and keep what drift baselines, error budgets and open incidents need."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import datetime, timedelta

from contract_ops.common import sql
from contract_ops.drift.field_history import MAX_BASELINE_WINDOWS
from contract_ops.model.results import HistoryKey
from contract_ops.store import incidents, reports, status
from contract_ops.store.baselines import CLEAN_OBSERVATIONS_NEEDED, NEWEST_FIRST_BY_OBJECT
from contract_ops.store.database import Store, Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.reports import LATEST_OF_WINDOW_FIRST

RETENTION_MARGIN = timedelta(days=2)  # beyond the longest budget or baseline, for the runs that are evaluated late


def delete_history(db: Transaction, history_key: HistoryKey) -> None:
    """Delete a history's reports, incidents and alerts, and all that runs have kept for later ones."""
    report_ids = f"SELECT report_id FROM reports WHERE {MATCHES_HISTORY_KEY}"
    db.query(f"DELETE FROM verdicts WHERE report_id IN ({report_ids})", *astuple(history_key))
    incident_ids = f"SELECT incident_id FROM incidents WHERE {MATCHES_HISTORY_KEY}"
    db.query(f"DELETE FROM outbox WHERE incident_id IN ({incident_ids})", *astuple(history_key))
    for table in db.list_tables():  # from the catalogue, so that one which a migration adds is not forgotten
        if set(asdict(history_key)) <= set(db.list_columns(table)):
            db.query(f"DELETE FROM {table} WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))


def downsample(store: Store, keep: timedelta, now: datetime) -> int:
    """Downsample whatever is older than `keep` in every history, and return how many reports were deleted.

    Each history has a transaction of its own, so that runs wait little.
    """
    with store.reading() as db:
        history_keys = reports.list_history_keys(db)
        summaries = status.load_summaries(db)
    deleted = 0
    for history_key in history_keys:
        needed = summaries[history_key].needs + RETENTION_MARGIN if history_key in summaries else timedelta()
        with store.writing() as db:
            if cutoff := _find_cutoff(db, history_key, max(keep, needed), now):
                deleted += _downsample_reports(db, history_key, cutoff)
                _delete_unneeded_profiles(db, history_key, cutoff)
                _downsample_batch_metrics(db, history_key, cutoff)
                _delete_old_dismissals(db, history_key, cutoff)
                _delete_delivered_messages(db, history_key, cutoff)
    return deleted


def _find_cutoff(db: Transaction, history_key: HistoryKey, keep: timedelta, now: datetime) -> datetime | None:
    """Return the time before which a history may be downsampled, or None if it has no report up to `now`.

    `keep` counts back from the history's own last run, so that a contract that was paused finds its history as it left
    it. Everything since an unresolved incident opened is kept too.
    """
    latest_as_of = reports.find_latest_as_of(db, history_key, now)
    incident = incidents.find_unresolved(db, history_key)
    if not latest_as_of:
        return None
    return min(latest_as_of - keep, incident.opened_at if incident else latest_as_of)


def _downsample_reports(db: Transaction, history_key: HistoryKey, cutoff: datetime) -> int:
    """Delete old reports and return how many. Each window keeps its latest, and each day its last of each status."""
    ranked = f"""SELECT report_id, as_of, window_start,
                        row_number() OVER (PARTITION BY CAST(as_of AS DATE), status
                                           ORDER BY as_of DESC, report_id DESC) AS of_day,
                        row_number() OVER (PARTITION BY window_start, window_end
                                           ORDER BY {LATEST_OF_WINDOW_FIRST}) AS of_window
                 FROM reports WHERE {MATCHES_HISTORY_KEY}"""
    query = f"""SELECT report_id FROM ({ranked}) AS ranked
                WHERE as_of < ? AND of_day > 1 AND (window_start IS NULL OR of_window > 1)"""
    report_ids = [row["report_id"] for row in db.query(query, *astuple(history_key), cutoff)]
    if report_ids:
        for table in ("verdicts", "reports"):
            db.query(f"DELETE FROM {table} WHERE {sql.in_list('report_id', report_ids)}")
    return len(report_ids)


def _delete_unneeded_profiles(db: Transaction, history_key: HistoryKey, cutoff: datetime) -> None:
    """Delete old profiles, except each object's latest ones and the clean ones that a baseline may still use."""
    ranked = f"""SELECT object, key, observed_at, marks, row_number() OVER ({NEWEST_FIRST_BY_OBJECT}) AS rank,
                        count(CASE WHEN marks IS NULL THEN 1 END) OVER ({NEWEST_FIRST_BY_OBJECT}) AS clean
                 FROM profiles WHERE {MATCHES_HISTORY_KEY}"""
    unneeded = f"""SELECT object, key FROM ({ranked}) AS ranked
                   WHERE observed_at < ? AND rank > {MAX_BASELINE_WINDOWS}
                     AND (clean > {CLEAN_OBSERVATIONS_NEEDED} OR marks IS NOT NULL)"""
    delete = f"DELETE FROM profiles WHERE {MATCHES_HISTORY_KEY} AND (object, key) IN ({unneeded})"
    db.query(delete, *astuple(history_key), *astuple(history_key), cutoff)


def _downsample_batch_metrics(db: Transaction, history_key: HistoryKey, cutoff: datetime) -> None:
    """Delete the built-in metrics of old batches, except each object's last of each day. Windows keep theirs."""
    old_batches = f"{MATCHES_HISTORY_KEY} AND window_start IS NULL AND as_of < ?"
    ranked = f"""SELECT object, report_id, row_number() OVER (PARTITION BY object, CAST(as_of AS DATE)
                                                              ORDER BY as_of DESC, report_id DESC) AS of_day
                 FROM field_metrics WHERE {old_batches} AND field IS NULL"""
    delete = f"""DELETE FROM field_metrics WHERE {old_batches}
                 AND (object, report_id) IN (SELECT object, report_id FROM ({ranked}) AS ranked WHERE of_day > 1)"""
    db.query(delete, *astuple(history_key), cutoff, *astuple(history_key), cutoff)


def _delete_old_dismissals(db: Transaction, history_key: HistoryKey, cutoff: datetime) -> None:
    """Delete the old dismissals that came before every profile that their object still has."""
    profiled = f"""SELECT 1 FROM profiles WHERE {MATCHES_HISTORY_KEY}
                   AND profiles.object = dismissals.object AND observed_at <= dismissed_at"""
    delete = f"DELETE FROM dismissals WHERE {MATCHES_HISTORY_KEY} AND dismissed_at < ? AND NOT EXISTS ({profiled})"
    db.query(delete, *astuple(history_key), cutoff, *astuple(history_key))


def _delete_delivered_messages(db: Transaction, history_key: HistoryKey, cutoff: datetime) -> None:
    """Delete the messages of incidents that were resolved before `cutoff` and have none pending. The incidents stay."""
    finished = f"""SELECT incident_id FROM incidents WHERE {MATCHES_HISTORY_KEY} AND resolved_at < ?
                   AND incident_id NOT IN (SELECT incident_id FROM outbox WHERE sent_at IS NULL)"""
    db.query(f"DELETE FROM outbox WHERE incident_id IN ({finished})", *astuple(history_key), cutoff)
