"""Store reports, and read them back whole. `result_series` reads them rule by rule.

A report is one row of the table `reports`, and each of its results a row of `verdicts`. The view `results` joins them.
A result that speaks for more than its report's window is marked `combined`, and follows a row with the window's own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, astuple, replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from contract_ops.contracts.rule_catalog import CATALOG, CheckGroup
from contract_ops.model.results import UNREPAIRED, HistoryKey, Report, Result, Window
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY, history_key_from_row
from contract_ops.store.parquet_export import write_query
from contract_ops.store.report_codec import (
    report_from_row,
    report_to_row,
    result_from_row,
    result_to_row,
    results_to_rows,
)
from contract_ops.store.transaction import Transaction, in_stored_values

START_OF_TIME = datetime.min.replace(tzinfo=UTC)
END_OF_TIME = datetime.max.replace(tzinfo=UTC)
# Of a window's reports, the one that counts is the latest that could measure it. The view `results` has the same order.
LATEST_OF_WINDOW_FIRST = "fingerprint IS NULL, as_of DESC, report_id DESC"

_MAX_ID_SPAN_PER_QUERY = 4096  # DuckDB reads every result between a query's first report id and its last
_REPORTS_PER_REWRITE = 500
_SLO_RULES = [name for name, spec in CATALOG.items() if spec.group is CheckGroup.SLO]
_OLDEST_FIRST = "as_of, window_start NULLS LAST, report_id"
_NEWEST_FIRST = "as_of DESC, window_start DESC NULLS FIRST, report_id DESC"
# A report with a mistyped year must not stay the newest until that year, so it counts from when it was recorded.
_PLAUSIBLE_AS_OF = "CASE WHEN as_of > recorded_at + INTERVAL '1 day' THEN recorded_at ELSE as_of END"
# Nor must one from before the clock stepped back. Such a report is both dated and recorded after a later write.
_EARLIER_OF_AS_OF_AND_RECORDED = "least(as_of, recorded_at)"


def add(
    db: Transaction, history_key: HistoryKey, reports: Sequence[tuple[Report, str | None]], recorded_at: datetime
) -> list[int]:
    """Store reports and return their ids. Each comes with its window's fingerprint, or None if it has none."""
    first_id = db.next_id("reports", "report_id")
    report_rows = []
    result_rows = []
    for report_id, (report, fingerprint) in enumerate(reports, first_id):
        of_run = {"report_id": report_id, "fingerprint": fingerprint, "recorded_at": recorded_at}
        report_rows.append(asdict(history_key) | of_run | report_to_row(report))
        result_rows += [
            {"report_id": report_id, "ordinal": ordinal} | row for ordinal, row in enumerate(results_to_rows(report))
        ]
    db.insert("reports", report_rows)
    db.insert("verdicts", result_rows)
    return list(range(first_id, first_id + len(reports)))


def load_history(
    db: Transaction, history_key: HistoryKey, last: int | None = None, as_of: datetime = END_OF_TIME
) -> list[Report]:
    """Return a history's reports up to `as_of`, or only the `last` few, oldest first."""
    query = f"SELECT * FROM reports WHERE {MATCHES_HISTORY_KEY} AND as_of <= ? ORDER BY {_NEWEST_FIRST}"
    if last:
        query += f" LIMIT {int(last)}"
    return [report for _, report in _load_reports(db, query, *astuple(history_key), as_of)]


def load_newest_results(db: Transaction, history_key: HistoryKey) -> list[Result]:
    """Return the results of a history's newest report, or none if it has no report."""
    return [result for report in load_history(db, history_key, last=1) for result in report.results]


def load_last_recorded(db: Transaction, history_key: HistoryKey) -> tuple[Report | None, str | None]:
    """Return the report that a history recorded last, whatever its date, and its window's fingerprint."""
    query = f"SELECT * FROM reports WHERE {MATCHES_HISTORY_KEY} ORDER BY report_id DESC LIMIT 1"
    for row in db.query(query, *astuple(history_key)):
        return report_from_row(row, _load_results(db, [row["report_id"]])[row["report_id"]]), row["fingerprint"]
    return None, None


def load_newest(
    db: Transaction, as_of: datetime | None = None, whole: Collection[HistoryKey] | None = None
) -> dict[HistoryKey, Report]:
    """Return the newest report of every history, up to `as_of`, in the order of their keys.

    A report does not stay the newest by being dated far ahead, or by predating a step back of the clock. If the
    histories that are needed `whole` are given, the others' reports have only their SLOs, problems and waivers.
    """
    # Sorting every report takes seconds, so first find each history's latest time and rank only the few from then on.
    ends = f"""SELECT contract, major, server, max({_PLAUSIBLE_AS_OF}) AS since, max(report_id) AS report_id
               FROM reports WHERE as_of <= ? GROUP BY contract, major, server"""
    latest = f"""SELECT contract, major, server, recorded_at AS last_write,
                        CASE WHEN since > recorded_at THEN {_EARLIER_OF_AS_OF_AND_RECORDED} ELSE since END AS since
                 FROM ({ends}) AS ends JOIN reports USING (contract, major, server, report_id)"""
    ranked = f"""SELECT *, row_number() OVER (PARTITION BY contract, major, server
                                              ORDER BY {_PLAUSIBLE_AS_OF} DESC, {_NEWEST_FIRST}) AS rank
                 FROM reports JOIN ({latest}) AS latest USING (contract, major, server)
                 WHERE as_of >= since AND as_of <= ? AND {_EARLIER_OF_AS_OF_AND_RECORDED} <= last_write"""
    until = as_of or END_OF_TIME
    newest = _load_reports(db, f"SELECT * FROM ({ranked}) AS ranked WHERE rank = 1", until, until, whole=whole)
    return dict(sorted(newest, key=lambda key_and_report: key_and_report[0]))


def list_history_keys(db: Transaction) -> list[HistoryKey]:
    """Return the key of every history that has a report, the most recently evaluated first."""
    query = """SELECT contract, major, server FROM reports GROUP BY contract, major, server
               ORDER BY max(as_of) DESC, max(report_id) DESC"""
    return [history_key_from_row(row) for row in db.query(query)]


def list_majors(db: Transaction, contract_id: str) -> list[int]:
    """Return the major versions of a contract that have a report."""
    return [row["major"] for row in db.query("SELECT DISTINCT major FROM reports WHERE contract = ?", contract_id)]


def find_latest_as_of(
    db: Transaction, history_key: HistoryKey, until: datetime, now: datetime = END_OF_TIME
) -> datetime | None:
    """Return the time of a history's latest report up to `until`, or None if there is none.

    Given `now`, it leaves out the reports that date from before the clock stepped back.
    """
    query = f"""SELECT max(as_of) AS latest FROM reports
                WHERE {MATCHES_HISTORY_KEY} AND as_of <= ? AND {_EARLIER_OF_AS_OF_AND_RECORDED} <= ?"""
    latest: datetime | None = db.query(query, *astuple(history_key), until, now)[0]["latest"]
    return latest


def load_fingerprints(db: Transaction, history_key: HistoryKey) -> dict[Window, str]:
    """Return each window that has been evaluated, with the fingerprint that its rows had the last time."""
    query = f"""SELECT window_start, window_end, fingerprint FROM reports
                WHERE {MATCHES_HISTORY_KEY} AND fingerprint IS NOT NULL ORDER BY report_id"""
    rows = db.query(query, *astuple(history_key))
    return {Window(row["window_start"], row["window_end"]): row["fingerprint"] for row in rows}


def load_last_recorded_times(db: Transaction, until: datetime) -> dict[HistoryKey, datetime]:
    """Return when each history last had a report recorded, ignoring any that was recorded after `until`."""
    query = """SELECT contract, major, server, max(recorded_at) AS at FROM reports
               WHERE recorded_at <= ? GROUP BY 1, 2, 3"""
    return {history_key_from_row(row): row["at"] for row in db.query(query, until)}


def load_result_rows(db: Transaction, history_key: HistoryKey) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the `results` view's column names, and its rows for one history, oldest first."""
    query = f"SELECT * FROM results WHERE {MATCHES_HISTORY_KEY} ORDER BY {_OLDEST_FIRST}, id"
    return db.list_columns("results"), db.query(query, *astuple(history_key))


def export_parquet(db: Transaction, history_key: HistoryKey | None, path: Path) -> None:
    """Write the `results` view to a Parquet file, for one history or for all, with its times marked as UTC."""
    where = f"WHERE {MATCHES_HISTORY_KEY}" if history_key else ""
    parameters = astuple(history_key) if history_key else ()
    query = f"SELECT * FROM results {where} ORDER BY contract, major, server, {_OLDEST_FIRST}, id"
    write_query(db, path, query, *parameters)


def rewrite_results(db: Transaction, history_key: HistoryKey, change: Callable[[Result], Result]) -> None:
    """Replace each of a history's stored results with what `change` returns for it."""
    query = f"SELECT report_id FROM reports WHERE {MATCHES_HISTORY_KEY} ORDER BY report_id"
    report_ids = [row["report_id"] for row in db.query(query, *astuple(history_key))]
    for start in range(0, len(report_ids), _REPORTS_PER_REWRITE):
        of_reports = in_stored_values("report_id", report_ids[start : start + _REPORTS_PER_REWRITE])
        changed_rows = []
        for row in db.query(f"SELECT * FROM verdicts WHERE {of_reports}"):
            stored = result_from_row(row)
            if (changed := change(stored)) != stored:
                changed_rows.append(row | result_to_row(changed))
        if changed_rows:
            places = ", ".join(f"({row['report_id']}, {row['ordinal']})" for row in changed_rows)
            db.query(f"DELETE FROM verdicts WHERE {of_reports} AND (report_id, ordinal) IN (VALUES {places})")
            db.insert("verdicts", changed_rows)


def _load_reports(
    db: Transaction, query: str, *parameters: object, whole: Collection[HistoryKey] | None = None
) -> list[tuple[HistoryKey, Report]]:
    """Return the reports that a query on the table `reports` selects, with their results, oldest first."""
    rows = db.query(f"SELECT * FROM ({query}) AS chosen ORDER BY {_OLDEST_FIRST}", *parameters)
    whole_ids = {row["report_id"] for row in rows if whole is None or history_key_from_row(row) in whole}
    other_ids = {row["report_id"] for row in rows} - whole_ids
    results = _load_results(db, whole_ids) | _load_results(db, other_ids, omit_plain_passes=True)
    return [(history_key_from_row(row), report_from_row(row, results[row["report_id"]])) for row in rows]


def _load_results(
    db: Transaction, report_ids: Iterable[int], omit_plain_passes: bool = False
) -> dict[int, list[Result]]:
    """Return each report's results in their order, by report id. Ids that lie close together share a query."""
    results: dict[int, list[Result]] = {report_id: [] for report_id in report_ids}
    for _, group in groupby(sorted(results), key=lambda report_id: report_id // _MAX_ID_SPAN_PER_QUERY):
        ids = list(group)
        condition = f"report_id BETWEEN {ids[0]} AND {ids[-1]} AND {in_stored_values('report_id', ids)}"
        if omit_plain_passes:
            is_combined = f"id IN (SELECT id FROM verdicts WHERE {condition} AND combined)"
            condition += (
                f" AND (status IN ('fail', 'error') OR {in_stored_values('rule', _SLO_RULES)} OR {is_combined})"
            )
        for row in db.query(f"SELECT * FROM verdicts WHERE {condition} ORDER BY report_id, ordinal"):
            loaded = results[row["report_id"]]
            result = result_from_row(row)
            if row["combined"] and result.rule != UNREPAIRED:
                result = replace(result, window_result=loaded.pop())
            loaded.append(result)
    return results
