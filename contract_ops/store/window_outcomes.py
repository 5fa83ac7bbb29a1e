"""Read how each window of a history stands: the outcome of its latest report, and its metrics."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from contract_ops.model.metrics import BUILT_IN_METRICS, Series
from contract_ops.model.results import WORST_FIRST, Health, HistoryKey, Result, Window, urgency_key
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.reports import LATEST_OF_WINDOW_FIRST
from contract_ops.store.transaction import Transaction, in_stored_values

_WINDOWS_PER_QUERY = 500
_RULES_THAT_LEARN = ("drift", "distance", "metric")  # they are skipped until they have enough history


class Position(NamedTuple):
    """A point in a history: a report, and the time at which it was recorded, which tells one store from another."""

    report_id: int
    recorded_at: datetime


@dataclass
class WindowOutcome:
    """What a window's latest report says of that window's own rows."""

    window: Window
    recorded_at: datetime
    is_measured: bool  # False if its rows could not be read
    passed: int = 0  # how many rules
    problems: list[Result] = field(default_factory=list)  # worst first, without their samples
    metrics: dict[Series, float] = field(default_factory=dict)  # without those of segments

    @property
    def health(self) -> Health:
        """The health of the worst result, or `error` if the window could not be measured."""
        healths = (result.health for result in self.problems)
        return min(healths, key=WORST_FIRST.index, default="pass") if self.is_measured else "error"

    @property
    def has_failed(self) -> bool:
        """Whether the window is worse than a warning."""
        return self.health in ("fail", "error")


def find_position(db: Transaction, history_key: HistoryKey, report_id: int | None = None) -> Position | None:
    """Return the position of a history's report with this id or, without an id, of the last that was recorded."""
    with_id = "" if report_id is None else f"AND report_id = {int(report_id)}"
    query = f"""SELECT report_id, recorded_at FROM reports WHERE {MATCHES_HISTORY_KEY} {with_id}
                ORDER BY report_id DESC LIMIT 1"""
    return next((Position(**row) for row in db.query(query, *astuple(history_key))), None)


def load(
    db: Transaction, history_key: HistoryKey, fields: Collection[str], after_report_id: int, limit: int
) -> list[WindowOutcome]:
    """Return the newest `limit` of the windows that have had a report since this one, oldest first.

    Each has its objects' `rows`, the declared metrics, and the built-in metrics of the fields with these paths.
    """
    ranked = f"""SELECT *, row_number() OVER (PARTITION BY window_start, window_end
                                              ORDER BY {LATEST_OF_WINDOW_FIRST}) AS rank,
                        max(report_id) OVER (PARTITION BY window_start, window_end) AS last_id
                 FROM reports WHERE {MATCHES_HISTORY_KEY} AND window_start IS NOT NULL"""
    query = f"""SELECT report_id, window_start, window_end, recorded_at, fingerprint FROM ({ranked}) AS ranked
                WHERE rank = 1 AND last_id > ? ORDER BY window_start DESC LIMIT {int(limit)}"""
    rows = db.query(query, *astuple(history_key), after_report_id)[::-1]
    outcomes: list[WindowOutcome] = []
    for start in range(0, len(rows), _WINDOWS_PER_QUERY):
        by_report_id = {
            row["report_id"]: WindowOutcome(_window_of(row), row["recorded_at"], row["fingerprint"] is not None)
            for row in rows[start : start + _WINDOWS_PER_QUERY]
        }
        _add_results(db, by_report_id)
        _add_metrics(db, history_key, by_report_id.values(), fields)
        outcomes += by_report_id.values()
    return outcomes


def _add_results(db: Transaction, by_report_id: Mapping[int, WindowOutcome]) -> None:
    """Give each window the count of its rules that passed, and its problems."""
    ids = list(by_report_id)
    own = f"""report_id BETWEEN {min(ids)} AND {max(ids)} AND {in_stored_values("report_id", ids)}
              AND combined IS NOT TRUE"""
    passes = f"SELECT report_id, count(*) AS count FROM verdicts WHERE {own} AND windowed AND status = 'pass'"
    for row in db.query(f"{passes} GROUP BY report_id"):
        by_report_id[row["report_id"]].passed = row["count"]
    query = f"""SELECT report_id, id, object, field, rule, status, severity, message, windowed FROM verdicts
                WHERE {own} AND status <> 'pass' AND (windowed OR rule IN ('source', 'present'))
                  AND NOT (status = 'skip' AND {in_stored_values("rule", _RULES_THAT_LEARN)}) ORDER BY ordinal"""
    results: dict[int, list[Result]] = {}
    for row in db.query(query):
        results.setdefault(row.pop("report_id"), []).append(Result(**row))
    for report_id, not_passed in results.items():
        by_report_id[report_id].problems = _select_problems(not_passed)


def _select_problems(results: Sequence[Result]) -> list[Result]:
    """Return a window's problems, worst first. An absent column is one if it kept a rule from being measured there."""
    unmeasured = {result.subject for result in results if result.windowed and result.status == "skip"}
    own = (result for result in results if result.rule != "present" or result.subject in unmeasured)
    return sorted((result for result in own if result.health != "pass"), key=urgency_key)


def _add_metrics(
    db: Transaction, history_key: HistoryKey, outcomes: Iterable[WindowOutcome], fields: Collection[str]
) -> None:
    """Give each window its metrics."""
    by_window = {outcome.window: outcome.metrics for outcome in outcomes}
    starts = in_stored_values("window_start", (window.start for window in by_window))
    of_fields = f"OR {in_stored_values('field', fields)}" if fields else ""
    built_in = f"SELECT * FROM field_metrics WHERE {MATCHES_HISTORY_KEY} AND {starts} AND (field IS NULL {of_fields})"
    for row in db.query(built_in, *astuple(history_key)):
        by_window.get(_window_of(row), {}).update(
            (Series(row["object"], row["field"], name, None), row[name])
            for name in BUILT_IN_METRICS
            if row[name] is not None
        )
    declared = f"SELECT * FROM rule_metrics WHERE {MATCHES_HISTORY_KEY} AND {starts} AND segment_field IS NULL"
    for row in db.query(declared, *astuple(history_key)):
        by_window.get(_window_of(row), {}).setdefault(Series(row["object"], None, row["metric"], None), row["value"])


def _window_of(row: Mapping[str, Any]) -> Window:
    """Return the window of a stored row."""
    return Window(row["window_start"], row["window_end"])
