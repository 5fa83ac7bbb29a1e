"""Each contract's stored summary, and how all of them stand."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import date, datetime

from contract_ops.model.results import WORST_FIRST, Health, HistoryKey
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.store import incidents, json_codec, reports
from contract_ops.store.database import Transaction
from contract_ops.store.reports import MATCHES_HISTORY_KEY

RECENT_DAYS = 30


def save_summary(db: Transaction, stream: HistoryKey, summary: ContractSummary) -> None:
    text = json_codec.dumps(summary)
    if not db.query(f"SELECT 1 FROM summaries WHERE {MATCHES_HISTORY_KEY} AND summary = ?", *astuple(stream), text):
        db.query(f"DELETE FROM summaries WHERE {MATCHES_HISTORY_KEY}", *astuple(stream))
        db.insert("summaries", [asdict(stream) | {"summary": text}])


def load_summaries(db: Transaction) -> dict[HistoryKey, ContractSummary]:
    return {
        _stream(row): json_codec.loads(ContractSummary, row["summary"]) for row in db.query("SELECT * FROM summaries")
    }


def load_all(
    db: Transaction, now: datetime, as_of: datetime | None = None, with_days: bool = True
) -> list[ContractStatus]:
    """Worst first. Each has the days that lead up to its own newest report."""
    described, opened = load_summaries(db), {each.stream: each for each in incidents.load_unresolved(db)}
    days = _days(db, as_of) if with_days else {}
    found = [
        ContractStatus(
            stream=stream,
            summary=described.get(stream) or ContractSummary(version=report.version),
            report=report,
            days=days.get(stream, {}),
            incident=opened.get(stream),
            mutes=incidents.load_active_mutes(db, stream, now) if stream in opened else [],
        )
        for stream, report in reports.load_newest(db, as_of).items()
    ]
    return sorted(found, key=lambda standing: standing.sort_key)


def _days(db: Transaction, as_of: datetime | None) -> dict[HistoryKey, dict[date, Health]]:
    starts = f"""SELECT contract, major, server, CAST(max(as_of) AS DATE) - {RECENT_DAYS - 1} AS since FROM reports
                 WHERE as_of <= ? GROUP BY 1, 2, 3"""
    query = f"""SELECT contract, major, server, CAST(as_of AS DATE) AS day, status
                FROM reports JOIN ({starts}) AS starts USING (contract, major, server)
                WHERE as_of >= since AND as_of <= ? GROUP BY 1, 2, 3, 4, 5"""
    found: dict[HistoryKey, dict[date, Health]] = {}
    for row in db.query(query, *[as_of or reports.EVER[1]] * 2):
        days = found.setdefault(_stream(row), {})
        days[row["day"]] = min(days.get(row["day"], "pass"), row["status"], key=WORST_FIRST.index)
    return found


def _stream(row: dict[str, object]) -> HistoryKey:
    return HistoryKey(str(row["contract"]), int(str(row["major"])), str(row["server"]))
