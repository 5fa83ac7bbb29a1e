"""Read each rule's stored results as a time series, in which a window counts once, with its latest result."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import astuple
from datetime import datetime

from contract_ops.model.results import HistoryKey, ResultPoint, Status
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.reports import END_OF_TIME, LATEST_OF_WINDOW_FIRST, START_OF_TIME
from contract_ops.store.transaction import Transaction, in_stored_values

DEFAULT_SERIES_POINTS = 400


def select_own_results(condition: str) -> str:
    """Return SQL for the results that make up rules' time series, among the reports that meet a condition.

    Those are each window's latest results and every run's results on the dataset, without the skipped ones.
    """
    ranked = f"""SELECT *, row_number() OVER (PARTITION BY contract, major, server, window_start, window_end
                                              ORDER BY {LATEST_OF_WINDOW_FIRST}) AS rank
                 FROM reports WHERE {condition}"""
    return f"""SELECT r.contract, r.major, r.server, r.as_of, r.window_start, report_id,
                      v.id, v.rule, v.status, v.value, v."rows", v.windowed
               FROM ({ranked}) AS r JOIN verdicts AS v USING (report_id)
               WHERE (r.rank = 1 OR NOT v.windowed) AND v.combined IS NOT TRUE AND v.status <> 'skip'"""


def load_series(
    db: Transaction,
    history_key: HistoryKey,
    rule_ids: Collection[str],
    max_points: int = DEFAULT_SERIES_POINTS,
    start: datetime = START_OF_TIME,
    end: datetime = END_OF_TIME,
    as_of: datetime = END_OF_TIME,
) -> dict[str, list[ResultPoint]]:
    """Return each rule's last results from `start` to `end`, oldest first, by rule id.

    Skipped results are left out. A window that was evaluated several times counts once, with its latest result up to
    `as_of`.
    """
    series: dict[str, list[ResultPoint]] = {rule_id: [] for rule_id in rule_ids}
    if not rule_ids:
        return series
    points = f"""SELECT id, status, value, "rows", report_id,
                        CASE WHEN windowed THEN window_start ELSE as_of END AS time
                 FROM ({select_own_results(f"{MATCHES_HISTORY_KEY} AND as_of <= ?")}) AS own
                 WHERE {in_stored_values("id", rule_ids)}"""
    ranked = f"""SELECT *, row_number() OVER (PARTITION BY id ORDER BY time DESC, report_id DESC) AS rank
                 FROM ({points}) AS points WHERE time BETWEEN ? AND ?"""
    query = f"SELECT * FROM ({ranked}) AS ranked WHERE rank <= {max_points} ORDER BY rank DESC"
    for row in db.query(query, *astuple(history_key), as_of, start, end):
        series[row["id"]].append(ResultPoint(row["time"], row["status"], row["value"], row["rows"]))
    return series


def to_sla_status(status: Status, severity: str) -> Status:
    """Return a freshness result's status as its SLA counts it: one that only warns, of misdated rows, was met."""
    return "pass" if (status, severity) == ("fail", "warning") else status


def load_sla_points(
    db: Transaction, history_key: HistoryKey, rule_id: str, start: datetime, end: datetime
) -> list[ResultPoint]:
    """Return an SLA's results after `start` and before `end`, oldest first, without those that were skipped."""
    query = f"""SELECT r.as_of, v.status, v.severity, v.value FROM reports AS r JOIN verdicts AS v USING (report_id)
                WHERE {MATCHES_HISTORY_KEY} AND v.id = ? AND r.as_of > ? AND r.as_of < ? AND v.status <> 'skip'
                  AND v.combined IS NOT TRUE ORDER BY r.as_of, report_id"""
    rows = db.query(query, *astuple(history_key), rule_id, start, end)
    return [ResultPoint(row["as_of"], to_sla_status(row["status"], row["severity"]), row["value"]) for row in rows]


def load_window_failures(db: Transaction, history_key: HistoryKey, since: datetime) -> set[tuple[datetime, str]]:
    """Return the pairs of window start and rule id, from `since` on, whose latest result is a failure or an error."""
    query = f"""SELECT window_start, id FROM results
                WHERE {MATCHES_HISTORY_KEY} AND window_start >= ? AND latest AND NOT combined
                  AND status IN ('fail', 'error')"""
    return {(row["window_start"], row["id"]) for row in db.query(query, *astuple(history_key), since)}


def load_drift_errors(
    db: Transaction, history_key: HistoryKey, since: datetime
) -> set[tuple[datetime, str, str | None]]:
    """Return the window start, rule id and cause, from `since` on, of each latest result that is a drift error."""
    query = f"""SELECT window_start, id, cause FROM results
                WHERE {MATCHES_HISTORY_KEY} AND window_start >= ? AND latest AND NOT combined
                  AND rule = 'drift' AND status = 'fail' AND severity = 'error'"""
    return {(row["window_start"], row["id"], row["cause"]) for row in db.query(query, *astuple(history_key), since)}
