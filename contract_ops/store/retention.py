"""Thin old history, and keep what baselines, budgets and open incidents need."""

from __future__ import annotations

from dataclasses import astuple
from datetime import datetime, timedelta

from contract_ops.common import sql
from contract_ops.drift.baseline import KEPT, KEPT_AT_MOST
from contract_ops.model.results import Stream
from contract_ops.store import incidents, reports, status
from contract_ops.store.baselines import NEWEST_FIRST, SPARE
from contract_ops.store.database import Store, Transaction
from contract_ops.store.reports import IN_STREAM

MARGIN = timedelta(days=2)  # beyond the longest budget or baseline, for the runs that are judged late


def thin(store: Store, keep: timedelta, now: datetime) -> int:
    """Returns how many reports went. Each contract has a transaction of its own, so that runs wait little."""
    with store.reading() as db:
        streams, described = reports.streams(db), status.summaries(db)
    removed = 0
    for stream in streams:
        needs = described[stream].needs + MARGIN if stream in described else timedelta()
        with store.writing() as db:
            # Counted from its own last run, so that a contract that was paused finds its history as it left it.
            latest, incident = reports.latest_as_of(db, stream, now), incidents.current(db, stream)
            if latest:
                before = min(latest - max(keep, needs), incident.opened_at if incident else latest)
                removed += _thin_reports(db, stream, before)
                _drop_profiles(db, stream, before)
                _drop_messages(db, stream, before)
    return removed


def _thin_reports(db: Transaction, stream: Stream, before: datetime) -> int:
    """Each window keeps its latest report, and each day its last one of each status."""
    ranked = f"""SELECT report_id, as_of, window_start,
                        row_number() OVER (PARTITION BY CAST(as_of AS DATE), status
                                           ORDER BY as_of DESC, report_id DESC) AS of_day,
                        row_number() OVER (PARTITION BY window_start, window_end
                                           ORDER BY fingerprint IS NULL, as_of DESC, report_id DESC) AS of_window
                 FROM reports WHERE {IN_STREAM}"""
    query = f"""SELECT report_id FROM ({ranked}) AS ranked
                WHERE as_of < ? AND of_day > 1 AND (window_start IS NULL OR of_window > 1)"""
    ids = [row["report_id"] for row in db.query(query, *astuple(stream), before)]
    for table in ("verdicts", "reports") if ids else ():
        db.query(f"DELETE FROM {table} WHERE {sql.among('report_id', ids)}")
    return len(ids)


def _drop_profiles(db: Transaction, stream: Stream, before: datetime) -> None:
    ranked = f"""SELECT object, key, observed_at, marks, row_number() OVER ({NEWEST_FIRST}) AS rank,
                        count(CASE WHEN marks IS NULL THEN 1 END) OVER ({NEWEST_FIRST}) AS clean
                 FROM profiles WHERE {IN_STREAM}"""
    unneeded = f"""SELECT object, key FROM ({ranked}) AS ranked
                   WHERE observed_at < ? AND rank > {KEPT_AT_MOST} AND (clean > {KEPT + SPARE} OR marks IS NOT NULL)"""
    db.query(
        f"DELETE FROM profiles WHERE {IN_STREAM} AND (object, key) IN ({unneeded})",
        *astuple(stream),
        *astuple(stream),
        before,
    )


def _drop_messages(db: Transaction, stream: Stream, before: datetime) -> None:
    """Those of incidents that are long over and fully delivered. The incidents themselves stay."""
    over = f"""SELECT incident_id FROM incidents WHERE {IN_STREAM} AND resolved_at < ?
               AND incident_id NOT IN (SELECT incident_id FROM outbox WHERE sent_at IS NULL)"""
    db.query(f"DELETE FROM outbox WHERE incident_id IN ({over})", *astuple(stream), before)
