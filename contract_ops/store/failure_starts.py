"""Find since when each failing rule has failed, which alerts, checks and the board all quote."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import astuple
from datetime import datetime

from contract_ops.model.results import HistoryKey, Report, Result
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.transaction import in_stored_values


def load_failure_starts(
    db: Transaction, history_key: HistoryKey, report: Report, failures: Sequence[Result]
) -> dict[str, datetime]:
    """Return, by result id, since when these results of a stored report have failed, where that is known.

    For a rule on windows, it is the start of the first failing window. For any other, it is the first failing run.
    """
    streak_starts = _load_streak_starts(db, history_key, {result.rule_id for result in failures}, report.as_of)
    starts = {}
    for result in failures:
        candidates = _load_finding_starts(db, history_key, result)
        if not candidates:
            candidates = [scope.start for scope in result.scopes if scope]
            if result.id in streak_starts:
                candidates.append(streak_starts[result.id])
        if candidates:
            starts[result.id] = min(candidates)
    return starts


def _load_streak_starts(
    db: Transaction, history_key: HistoryKey, rule_ids: Collection[str], until: datetime
) -> dict[str, datetime]:
    """Return the time of each rule's first failure after its last pass. A skip is neither."""
    if not rule_ids:
        return {}
    points = f"""SELECT id, status, CASE WHEN windowed THEN window_start ELSE as_of END AS time FROM results
                 WHERE {MATCHES_HISTORY_KEY} AND latest AND NOT combined AND status <> 'skip'
                   AND {in_stored_values("id", rule_ids)}"""
    with_last_pass = f"""SELECT *, max(CASE WHEN status = 'pass' THEN time END) OVER (PARTITION BY id) AS last_pass
                         FROM ({points}) AS points WHERE time <= ?"""
    query = f"""SELECT id, min(time) AS start FROM ({with_last_pass}) AS with_last_pass
                WHERE status <> 'pass' AND (last_pass IS NULL OR time >= last_pass) GROUP BY id"""
    return {row["id"]: row["start"] for row in db.query(query, *astuple(history_key), until)}


def _load_finding_starts(db: Transaction, history_key: HistoryKey, result: Result) -> list[datetime]:
    """Return when each of a result's drift findings began, which may be before the first window that failed."""
    baselines = BaselineRepository(history_key)
    observed_times = map(datetime.fromisoformat, result.finding_ids)
    return [baselines.find_window_start(db, result.object or "", time) or time for time in observed_times]
