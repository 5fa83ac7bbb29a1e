"""Thin old history, and keep what baselines, budgets and open incidents need."""

from __future__ import annotations

from dataclasses import astuple
from datetime import datetime, timedelta

from contract_ops.common import sql
from contract_ops.drift.baseline import BASELINE_WINDOWS, MAX_BASELINE_WINDOWS
from contract_ops.model.results import HistoryKey
from contract_ops.store import incidents, reports, status
from contract_ops.store.baselines import NEWEST_FIRST_BY_OBJECT, SPARE_OBSERVATIONS
from contract_ops.store.database import Store, Transaction
from contract_ops.store.reports import MATCHES_HISTORY_KEY

RETENTION_MARGIN = timedelta(days=2)  # beyond the longest budget or baseline, for the runs that are judged late


def downsample(store: Store, keep: timedelta, now: datetime) -> int:
    """Returns how many reports went. Each contract has a transaction of its own, so that runs wait little."""
    with store.reading() as db:
        streams, described = reports.list_history_keys(db), status.load_summaries(db)
    removed = 0
    for stream in streams:
        needs = described[stream].needs + RETENTION_MARGIN if stream in described else timedelta()
        with store.writing() as db:
            # Counted from its own last run, so that a contract that was paused finds its history as it left it.
            latest, incident = reports.find_latest_as_of(db, stream, now), incidents.find_unresolved(db, stream)
            if latest:
                before = min(latest - max(keep, needs), incident.opened_at if incident else latest)
                removed += _thin_reports(db, stream, before)
                _drop_profiles(db, stream, before)
                _drop_messages(db, stream, before)
    return removed


def _thin_reports(db: Transaction, stream: HistoryKey, before: datetime) -> int:
    """Each window keeps its latest report, and each day its last one of each status."""
    ranked = f"""SELECT report_id, as_of, window_start,
                        row_number() OVER (PARTITION BY CAST(as_of AS DATE), status
                                           ORDER BY as_of DESC, report_id DESC) AS of_day,
                        row_number() OVER (PARTITION BY window_start, window_end
                                           ORDER BY fingerprint IS NULL, as_of DESC, report_id DESC) AS of_window
                 FROM reports WHERE {MATCHES_HISTORY_KEY}"""
    query = f"""SELECT report_id FROM ({ranked}) AS ranked
                WHERE as_of < ? AND of_day > 1 AND (window_start IS NULL OR of_window > 1)"""
    ids = [row["report_id"] for row in db.query(query, *astuple(stream), before)]
    for table in ("verdicts", "reports") if ids else ():
        db.query(f"DELETE FROM {table} WHERE {sql.in_list('report_id', ids)}")
    return len(ids)


def _drop_profiles(db: Transaction, stream: HistoryKey, before: datetime) -> None:
    ranked = f"""SELECT object, key, observed_at, marks, row_number() OVER ({NEWEST_FIRST_BY_OBJECT}) AS rank,
                        count(CASE WHEN marks IS NULL THEN 1 END) OVER ({NEWEST_FIRST_BY_OBJECT}) AS clean
                 FROM profiles WHERE {MATCHES_HISTORY_KEY}"""
    unneeded = f"""SELECT object, key FROM ({ranked}) AS ranked
                   WHERE observed_at < ? AND rank > {MAX_BASELINE_WINDOWS} AND (clean > {BASELINE_WINDOWS + SPARE_OBSERVATIONS} OR marks IS NOT NULL)"""
    db.query(
        f"DELETE FROM profiles WHERE {MATCHES_HISTORY_KEY} AND (object, key) IN ({unneeded})",
        *astuple(stream),
        *astuple(stream),
        before,
    )


def _drop_messages(db: Transaction, stream: HistoryKey, before: datetime) -> None:
    """Those of incidents that are long over and fully delivered. The incidents themselves stay."""
    over = f"""SELECT incident_id FROM incidents WHERE {MATCHES_HISTORY_KEY} AND resolved_at < ?
               AND incident_id NOT IN (SELECT incident_id FROM outbox WHERE sent_at IS NULL)"""
    db.query(f"DELETE FROM outbox WHERE incident_id IN ({over})", *astuple(stream), before)
