"""Store each contract's summary, and assemble every contract's status from the store alone."""

from __future__ import annotations

import json
from dataclasses import asdict, astuple, replace
from datetime import date, datetime, timedelta

from contract_ops.common.formatting import format_time
from contract_ops.model.results import WORST_FIRST, Health, HistoryKey
from contract_ops.model.status import GRACE_PERIOD, ContractStatus, ContractSummary
from contract_ops.rules.calendars import next_tick
from contract_ops.store import incidents, json_codec, past_incidents, reports
from contract_ops.store.database import Transaction
from contract_ops.store.failure_starts import load_failure_starts
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY, history_key_from_row
from contract_ops.store.reports import LATEST_OF_WINDOW_FIRST

RECENT_DAYS = 30  # of history that a status shows
UNKNOWN_SCHEDULE_INTERVAL = timedelta(weeks=1)  # for a summary that was stored without its schedule


def save_summary(db: Transaction, history_key: HistoryKey, summary: ContractSummary) -> None:
    """Store a contract's summary in place of the last one, unless the two are equal."""
    text = json_codec.dumps(summary)
    if db.query(f"SELECT 1 FROM summaries WHERE {MATCHES_HISTORY_KEY} AND summary = ?", *astuple(history_key), text):
        return
    db.query(f"DELETE FROM summaries WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    db.insert("summaries", [asdict(history_key) | {"summary": text}])


def load_summaries(db: Transaction) -> dict[HistoryKey, ContractSummary]:
    """Return the stored summary of every history that has one."""
    rows = db.query("SELECT * FROM summaries")
    return {history_key_from_row(row): json_codec.loads(ContractSummary, row["summary"]) for row in rows}


def list_dependants(db: Transaction, contract_id: str) -> list[str]:
    """Return the ids of the contracts in use that depended directly on this one at their latest run."""
    rows = db.query("SELECT * FROM summaries WHERE strpos(summary, ?) > 0", json.dumps(contract_id))
    summaries = ((row["contract"], json_codec.loads(ContractSummary, row["summary"])) for row in rows)
    in_use = ((name, summary) for name, summary in summaries if summary.status != "retired")
    return sorted({name for name, summary in in_use if name != contract_id and contract_id in summary.upstream})


def load_all(
    db: Transaction, now: datetime, as_of: datetime | None = None, with_days: bool = True, is_brief: bool = False
) -> list[ContractStatus]:
    """Return the status of every history that has a report up to `as_of`, worst first.

    With `with_days`, each has the health of the recent days that lead up to its own newest report. `now` decides which
    mutes are active, and which contracts are overdue. Incidents and mutes are as they stood at `as_of`. With
    `is_brief`, a history that has neither has only its SLOs, problems and waivers among its results.
    """
    summaries = load_summaries(db)
    unresolved = {incident.stream: incident for incident in past_incidents.load_unresolved(db, as_of)}
    mutes = incidents.load_all_active_mutes(db, now, as_of)
    newest = reports.load_newest(db, as_of, whole={*unresolved, *mutes} if is_brief else None)
    daily_health = {}
    if with_days:
        daily_health = _load_daily_health(db, as_of)
        for history_key, report in newest.items():  # the present day shows the present status
            _add_health(daily_health.setdefault(history_key, {}), report.as_of.date(), report.status)
    statuses = [
        ContractStatus(
            history_key=history_key,
            summary=summaries.get(history_key) or ContractSummary(version=report.version),
            report=report,
            days=daily_health.get(history_key, {}),
            incident=unresolved.get(history_key),
            mutes=mutes.get(history_key, []),
        )
        for history_key, report in newest.items()
    ]
    return sorted((mark_overdue(status, now) for status in statuses), key=lambda status: status.sort_key)


def load_version(db: Transaction, now: datetime) -> tuple[object, object]:
    """Return two cheap values: one changes with any report, and one with any health, incident or mute."""
    last_report = db.query("SELECT max(report_id) AS id, count(*) AS count FROM reports")
    last_ids = "SELECT max(report_id) FROM reports GROUP BY contract, major, server"
    healths = db.query(f"SELECT status FROM reports WHERE report_id IN ({last_ids}) ORDER BY contract, major, server")
    answers = [
        (incident.id, incident.acknowledged_at, sorted(failure.id for failure in incident.causes if failure.failing))
        for incident in incidents.load_unresolved(db)
    ]
    return last_report, (healths, answers, incidents.load_all_active_mutes(db, now))


def load_one(db: Transaction, history_key: HistoryKey, summary: ContractSummary, now: datetime) -> ContractStatus:
    """Return the status of a history that has just had a run, without its recent days."""
    newest = reports.load_history(db, history_key, last=1)
    status = ContractStatus(history_key=history_key, summary=summary, report=newest[0] if newest else None)
    return add_answers(db, status, now)


def add_answers(db: Transaction, status: ContractStatus, now: datetime) -> ContractStatus:
    """Return a status with its history's unresolved incident and active mutes."""
    incident = incidents.find_unresolved(db, status.history_key)
    return replace(status, incident=incident, mutes=incidents.load_active_mutes(db, status.history_key, now))


def add_failure_starts(db: Transaction, status: ContractStatus) -> ContractStatus:
    """Return a status with the start of each failure if it has no incident to say so, as a draft has none."""
    if status.incident or not (status.report and status.report.problems):
        return status
    starts = load_failure_starts(db, status.history_key, status.report, status.report.problems)
    return replace(status, failure_starts=starts)


def mark_overdue(status: ContractStatus, now: datetime) -> ContractStatus:
    """Return a status as not measured if a scheduled run after its report is more than the grace period late."""
    if not status.report or status.summary.status == "retired" or now - status.report.as_of <= GRACE_PERIOD:
        return status
    checked_at, schedule = status.report.as_of, status.summary.schedule
    due_at = next_tick(schedule, checked_at) if schedule else checked_at + UNKNOWN_SCHEDULE_INTERVAL
    if not due_at or now - due_at <= GRACE_PERIOD:
        return status
    return replace(status, overdue_since=due_at, monitoring_error=f"overdue: last checked {format_time(checked_at)}")


def _load_daily_health(db: Transaction, as_of: datetime | None) -> dict[HistoryKey, dict[date, Health]]:
    """Return, for each history, the worst health of each of its recent days that has a report.

    A day has the latest results of the windows whose middle lies in it, so that a repaired day turns green. It also has
    what that day's runs found of the dataset as a whole, such as its schema and its freshness.
    """
    starts = f"""SELECT contract, major, server, CAST(max(as_of) AS DATE) - {RECENT_DAYS - 1} AS since FROM reports
                 WHERE as_of <= ? GROUP BY 1, 2, 3"""
    recent = f"""SELECT * FROM reports JOIN ({starts}) AS starts USING (contract, major, server)
                 WHERE as_of >= since AND as_of <= ?"""
    ranked = f"""SELECT *, window_start + (window_end - window_start) / 2 AS middle,
                        row_number() OVER (PARTITION BY contract, major, server, window_start, window_end
                                           ORDER BY {LATEST_OF_WINDOW_FIRST}) AS rank
                 FROM recent WHERE window_start IS NOT NULL"""
    query = f"""WITH recent AS ({recent})
                SELECT contract, major, server, CAST(as_of AS DATE) AS day, dataset_status AS status FROM recent
                UNION
                SELECT contract, major, server, CAST(middle AS DATE), window_status FROM ({ranked}) AS ranked
                WHERE rank = 1 AND middle >= since"""
    until = as_of or reports.END_OF_TIME
    daily_health: dict[HistoryKey, dict[date, Health]] = {}
    for row in db.query(query, until, until):
        _add_health(daily_health.setdefault(history_key_from_row(row), {}), row["day"], row["status"] or "pass")
    return daily_health


def _add_health(days: dict[date, Health], day: date, health: Health) -> None:
    """Make a day's health the worse of what it was and `health`."""
    days[day] = min(days.get(day, "pass"), health, key=WORST_FIRST.index)
