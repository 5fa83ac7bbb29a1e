"""Each contract's stored summary, and how all of them stand."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import date, datetime

from contract_ops.model.results import WORST_FIRST, Health, Stream
from contract_ops.model.status import Standing, Summary
from contract_ops.store import incidents, json_codec, reports
from contract_ops.store.database import Transaction
from contract_ops.store.reports import IN_STREAM

RECENT_DAYS = 30


def describe(db: Transaction, stream: Stream, summary: Summary) -> None:
    text = json_codec.dumps(summary)
    if not db.query(f"SELECT 1 FROM summaries WHERE {IN_STREAM} AND summary = ?", *astuple(stream), text):
        db.query(f"DELETE FROM summaries WHERE {IN_STREAM}", *astuple(stream))
        db.insert("summaries", [asdict(stream) | {"summary": text}])


def summaries(db: Transaction) -> dict[Stream, Summary]:
    return {_stream(row): json_codec.loads(Summary, row["summary"]) for row in db.query("SELECT * FROM summaries")}


def standings(db: Transaction, now: datetime, as_of: datetime | None = None, with_days: bool = True) -> list[Standing]:
    """Worst first. Each has the days that lead up to its own newest report."""
    described, opened = summaries(db), {each.stream: each for each in incidents.unresolved(db)}
    days = _days(db, as_of) if with_days else {}
    found = [
        Standing(
            stream=stream,
            summary=described.get(stream) or Summary(version=report.version),
            report=report,
            days=days.get(stream, {}),
            incident=opened.get(stream),
            mutes=incidents.mutes(db, stream, now) if stream in opened else [],
        )
        for stream, report in reports.newest(db, as_of).items()
    ]
    return sorted(found, key=lambda standing: standing.order)


def _days(db: Transaction, as_of: datetime | None) -> dict[Stream, dict[date, Health]]:
    starts = f"""SELECT contract, major, server, CAST(max(as_of) AS DATE) - {RECENT_DAYS - 1} AS since FROM reports
                 WHERE as_of <= ? GROUP BY 1, 2, 3"""
    query = f"""SELECT contract, major, server, CAST(as_of AS DATE) AS day, status
                FROM reports JOIN ({starts}) AS starts USING (contract, major, server)
                WHERE as_of >= since AND as_of <= ? GROUP BY 1, 2, 3, 4, 5"""
    found: dict[Stream, dict[date, Health]] = {}
    for row in db.query(query, *[as_of or reports.EVER[1]] * 2):
        days = found.setdefault(_stream(row), {})
        days[row["day"]] = min(days.get(row["day"], "pass"), row["status"], key=WORST_FIRST.index)
    return found


def _stream(row: dict[str, object]) -> Stream:
    return Stream(str(row["contract"]), int(str(row["major"])), str(row["server"]))
