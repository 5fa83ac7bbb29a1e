"""Stored reports, and each rule's results as a time series."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, astuple
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from contract_ops.model.results import HistoryKey, Report, Result, ResultPoint, Sample, Status, Window
from contract_ops.store.transaction import Transaction, in_stored_values

MATCHES_HISTORY_KEY = "contract = ? AND major = ? AND server = ?"
DEFAULT_SERIES_POINTS = 400

EVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_NEAR = 4096  # report ids in one query: DuckDB reads every result between the first and the last
_ORDER = "as_of, window_start NULLS LAST, report_id"
_NEWEST_FIRST = "as_of DESC, window_start DESC NULLS FIRST, report_id DESC"
# A run with a mistyped year must not stay the newest until that year.
_PLAUSIBLE = "CASE WHEN as_of > recorded_at + INTERVAL '1 day' THEN recorded_at ELSE as_of END"
# Nor must one from before the clock stepped back. It shows by being both stored and dated after a later write.
_WRITTEN = "least(as_of, recorded_at)"
_PLAIN = (
    "id",
    "object",
    "field",
    "rule",
    "status",
    "severity",
    "rows",
    "message",
    "expected",
    "cause",
    "runbook",
    "windowed",
)


def add(db: Transaction, stream: HistoryKey, reports: Sequence[tuple[Report, str | None]], now: datetime) -> list[int]:
    """Each report comes with the fingerprint of its window's rows, if they could be read. Returns their ids."""
    first = db.next_id("reports", "report_id")
    rows, verdicts = [], []
    for report_id, (report, fingerprint) in enumerate(reports, first):
        start, end = astuple(report.window) if report.window else (None, None)
        rows.append(
            asdict(stream)
            | {"report_id": report_id, "version": report.version, "as_of": report.as_of, "status": report.status}
            | {"window_start": start, "window_end": end, "fingerprint": fingerprint, "recorded_at": now}
        )
        verdicts += [{"report_id": report_id, "ordinal": i} | _row(result) for i, result in enumerate(report.results)]
    db.insert("reports", rows)
    db.insert("verdicts", verdicts)
    return list(range(first, first + len(reports)))


def _row(result: Result) -> dict[str, Any]:
    numbers = {"value": result.value, "estimate": result.estimate}
    return (
        {name: getattr(result, name) for name in _PLAIN}
        | {name: None if value is None else float(value) for name, value in numbers.items()}
        | {"samples": json.dumps([asdict(sample) for sample in result.samples]) if result.samples else None}
        | {"figures": json.dumps(result.figures) if result.figures else None}
    )


def _result(row: dict[str, Any]) -> Result:
    value = row["value"]
    return Result(
        **{name: row[name] for name in _PLAIN},
        value=int(value) if value is not None and value.is_integer() else value,
        estimate=row["estimate"],
        figures=json.loads(row["figures"]) if row["figures"] else {},
        samples=tuple(Sample(**sample) for sample in json.loads(row["samples"])) if row["samples"] else (),
    )


def _load(db: Transaction, chosen: str, *parameters: object) -> list[tuple[HistoryKey, Report]]:
    """The reports that a query on `reports` chooses, oldest first."""
    heads = db.query(f"SELECT * FROM ({chosen}) AS chosen ORDER BY {_ORDER}", *parameters)
    results: dict[int, list[Result]] = {head["report_id"]: [] for head in heads}
    for _, near in groupby(sorted(results), key=lambda report_id: report_id // _NEAR):
        ids = list(near)
        wanted = f"report_id BETWEEN {ids[0]} AND {ids[-1]} AND {in_stored_values('report_id', ids)}"
        for row in db.query(f"SELECT * FROM verdicts WHERE {wanted} ORDER BY report_id, ordinal"):
            results[row["report_id"]].append(_result(row))
    return [
        (
            HistoryKey(head["contract"], head["major"], head["server"]),
            Report(
                contract=head["contract"],
                version=head["version"],
                server=head["server"] or None,
                as_of=head["as_of"],
                window=Window(head["window_start"], head["window_end"]) if head["window_start"] else None,
                results=tuple(results[head["report_id"]]),
            ),
        )
        for head in heads
    ]


def load_history(db: Transaction, stream: HistoryKey, last: int | None = None) -> list[Report]:
    chosen = f"SELECT * FROM reports WHERE {MATCHES_HISTORY_KEY} ORDER BY {_NEWEST_FIRST}" + (
        f" LIMIT {int(last)}" if last else ""
    )
    return [report for _, report in _load(db, chosen, *astuple(stream))]


def load_newest(db: Transaction, as_of: datetime | None = None) -> dict[HistoryKey, Report]:
    # Only the few from each stream's latest time on are ranked: sorting them all takes seconds.
    ends = f"""SELECT contract, major, server, max({_PLAUSIBLE}) AS since, max(report_id) AS report_id
               FROM reports WHERE as_of <= ? GROUP BY contract, major, server"""
    latest = f"""SELECT contract, major, server, recorded_at AS last_write,
                        CASE WHEN since > recorded_at THEN {_WRITTEN} ELSE since END AS since
                 FROM ({ends}) AS ends JOIN reports USING (contract, major, server, report_id)"""
    ranked = f"""SELECT *, row_number() OVER (PARTITION BY contract, major, server
                                              ORDER BY {_PLAUSIBLE} DESC, {_NEWEST_FIRST}) AS rank
                 FROM reports JOIN ({latest}) AS latest USING (contract, major, server)
                 WHERE as_of >= since AND as_of <= ? AND {_WRITTEN} <= last_write"""
    found = _load(db, f"SELECT * FROM ({ranked}) AS ranked WHERE rank = 1", *[as_of or EVER[1]] * 2)
    return dict(sorted(found, key=lambda pair: pair[0]))


def list_history_keys(db: Transaction) -> list[HistoryKey]:
    """The most recently evaluated first."""
    query = """SELECT contract, major, server FROM reports GROUP BY contract, major, server
               ORDER BY max(as_of) DESC, max(report_id) DESC"""
    return [HistoryKey(**row) for row in db.query(query)]


def find_latest_as_of(db: Transaction, stream: HistoryKey, until: datetime, now: datetime = EVER[1]) -> datetime | None:
    """With `now`, it leaves out the reports that the clock has stepped back from."""
    query = f"SELECT max(as_of) AS latest FROM reports WHERE {MATCHES_HISTORY_KEY} AND as_of <= ? AND {_WRITTEN} <= ?"
    latest: datetime | None = db.query(query, *astuple(stream), until, now)[0]["latest"]
    return latest


def load_fingerprints(db: Transaction, stream: HistoryKey) -> dict[Window, str]:
    """The windows that have been judged, and what their rows were like the last time."""
    query = f"""SELECT window_start, window_end, fingerprint FROM reports
                WHERE {MATCHES_HISTORY_KEY} AND fingerprint IS NOT NULL ORDER BY report_id"""
    return {
        Window(row["window_start"], row["window_end"]): row["fingerprint"] for row in db.query(query, *astuple(stream))
    }


def load_window_failures(db: Transaction, stream: HistoryKey, since: datetime) -> set[tuple[datetime, str]]:
    """The window starts and rule ids whose latest verdict is not a pass."""
    query = f"""SELECT window_start, id FROM results
                WHERE {MATCHES_HISTORY_KEY} AND window_start >= ? AND latest AND status IN ('fail', 'error')"""
    return {(row["window_start"], row["id"]) for row in db.query(query, *astuple(stream), since)}


def load_series(
    db: Transaction,
    stream: HistoryKey,
    ids: Collection[str],
    length: int = DEFAULT_SERIES_POINTS,
    start: datetime = EVER[0],
    end: datetime = EVER[1],
) -> dict[str, list[ResultPoint]]:
    """Each rule's last verdicts, oldest first. A window counts once, at its latest."""
    found: dict[str, list[ResultPoint]] = {name: [] for name in ids}
    if ids:
        points = f"""SELECT id, status, value, "rows", report_id,
                            CASE WHEN windowed THEN window_start ELSE as_of END AS time
                     FROM results WHERE {MATCHES_HISTORY_KEY} AND latest AND status <> 'skip' AND {in_stored_values("id", ids)}"""
        ranked = f"""SELECT *, row_number() OVER (PARTITION BY id ORDER BY time DESC, report_id DESC) AS rank
                     FROM ({points}) AS points WHERE time BETWEEN ? AND ?"""
        for row in db.query(
            f"SELECT * FROM ({ranked}) AS ranked WHERE rank <= {length} ORDER BY rank DESC",
            *astuple(stream),
            start,
            end,
        ):
            found[row["id"]].append(ResultPoint(row["time"], row["status"], row["value"], row["rows"]))
    return found


def to_sla_status(status: Status, severity: str) -> Status:
    """A promise about time that only warns, of misdated rows, was kept."""
    return "pass" if (status, severity) == ("fail", "warning") else status


def load_sla_points(
    db: Transaction, stream: HistoryKey, rule: str, start: datetime, end: datetime
) -> list[ResultPoint]:
    """A promise's verdicts after `start` and before `end`, oldest first."""
    query = f"""SELECT r.as_of, v.status, v.severity, v.value FROM reports AS r JOIN verdicts AS v USING (report_id)
                WHERE {MATCHES_HISTORY_KEY} AND v.id = ? AND r.as_of > ? AND r.as_of < ? AND v.status <> 'skip'
                ORDER BY r.as_of, report_id"""
    rows = db.query(query, *astuple(stream), rule, start, end)
    return [ResultPoint(row["as_of"], to_sla_status(row["status"], row["severity"]), row["value"]) for row in rows]


def load_last_recorded_times(db: Transaction, now: datetime) -> dict[HistoryKey, datetime]:
    query = (
        "SELECT contract, major, server, max(recorded_at) AS at FROM reports WHERE recorded_at <= ? GROUP BY 1, 2, 3"
    )
    rows = db.query(query, now)
    return {HistoryKey(row["contract"], row["major"], row["server"]): row["at"] for row in rows}


def load_result_rows(db: Transaction, stream: HistoryKey) -> tuple[list[str], list[dict[str, Any]]]:
    """The `results` view's column names, and its rows for one stream."""
    query = f"SELECT * FROM results WHERE {MATCHES_HISTORY_KEY} ORDER BY {_ORDER}, id"
    return db.list_columns("results"), db.query(query, *astuple(stream))


def export_parquet(db: Transaction, stream: HistoryKey | None, path: Path) -> None:
    """The `results` view as Parquet, with its times marked as UTC."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    chosen, parameters = (f"WHERE {MATCHES_HISTORY_KEY}", astuple(stream)) if stream else ("", ())
    batches = db.query_batches(
        f"SELECT * FROM results {chosen} ORDER BY contract, major, server, {_ORDER}, id", *parameters
    )
    schema = pa.schema(
        f.with_type(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(f.type) else f for f in batches.schema
    )
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch.cast(schema))


def delete_history(db: Transaction, stream: HistoryKey) -> None:
    db.query(
        f"DELETE FROM verdicts WHERE report_id IN (SELECT report_id FROM reports WHERE {MATCHES_HISTORY_KEY})",
        *astuple(stream),
    )
    db.query(
        f"DELETE FROM outbox WHERE incident_id IN (SELECT incident_id FROM incidents WHERE {MATCHES_HISTORY_KEY})",
        *astuple(stream),
    )
    for table in ("reports", "profiles", "measured_windows", "incidents", "mutes", "summaries", "notices"):
        db.query(f"DELETE FROM {table} WHERE {MATCHES_HISTORY_KEY}", *astuple(stream))
