"""Store the built-in metrics, which come from profiles and outlive them.

The table `field_metrics` has a row for each field in each window or batch, with a column for each metric, and one
without a field that holds the object's `rows`. Its `key` is a window's start or a batch's digest. The columns
`<metric>_low` and `<metric>_high` hold the range that drift detection expected.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from datetime import datetime
from typing import Any

from contract_ops.model.metrics import FIELD_METRICS, FieldMetrics
from contract_ops.model.profiles import Profile
from contract_ops.model.results import ExpectedRange, HistoryKey, Window, format_iso
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY, history_key_from_row
from contract_ops.store.transaction import Transaction, in_stored_values

RANGE_COLUMNS = tuple(f"{metric}_{end}" for metric in ("rows", "null_share", "median") for end in ("low", "high"))

_REPORTS_PER_INSERT = 200


@dataclass(frozen=True)
class ProfiledRows:
    """One object's profile in a window or batch, and the report for which it was measured."""

    object: str
    window: Window | None
    profile: Profile
    report_id: int
    as_of: datetime
    expected_ranges: Mapping[str | None, Sequence[ExpectedRange]] = field(default_factory=dict)  # by field path

    @property
    def key(self) -> str:
        """The window's start, or the batch's digest."""
        return format_iso(self.window.start) if self.window else self.profile.digest


def save(db: Transaction, history_key: HistoryKey, measured: Sequence[ProfiledRows]) -> None:
    """Store the metrics of some profiles. A window's replace those that it had, as do those of an unchanged batch."""
    matches_object = f"{MATCHES_HISTORY_KEY} AND object = ?"
    windows = [profiled for profiled in measured if profiled.window]
    for name in {profiled.object for profiled in windows}:
        keys = in_stored_values("key", (profiled.key for profiled in windows if profiled.object == name))
        db.query(f"DELETE FROM field_metrics WHERE {matches_object} AND {keys}", *astuple(history_key), name)
    batches = [_date_batch(db, history_key, profiled) for profiled in measured if not profiled.window]
    for batch in batches:
        delete = f"DELETE FROM field_metrics WHERE {matches_object} AND key = ? AND as_of = ?"
        db.query(delete, *astuple(history_key), batch.object, batch.key, batch.as_of)
    db.insert("field_metrics", [row for profiled in (*windows, *batches) for row in _to_rows(history_key, profiled)])


def list_fields(db: Transaction, history_key: HistoryKey) -> list[tuple[str, str | None]]:
    """Return the object and the path of every field that has metrics, and each object with None."""
    query = f"SELECT DISTINCT object, field FROM field_metrics WHERE {MATCHES_HISTORY_KEY} ORDER BY 1, 2 NULLS FIRST"
    return [(row["object"], row["field"]) for row in db.query(query, *astuple(history_key))]


def keep_counts_only(db: Transaction, history_key: HistoryKey, object_name: str, path: str) -> None:
    """Remove all of a field's metrics but those that a private field may have."""
    update = f"""UPDATE field_metrics SET mean = NULL, "sum" = NULL, "min" = NULL, median = NULL, "max" = NULL,
                                          median_low = NULL, median_high = NULL
                 WHERE {MATCHES_HISTORY_KEY} AND object = ? AND field = ?"""
    db.query(update, *astuple(history_key), object_name, path)


def backfill(db: Transaction) -> None:
    """Store the metrics of every stored profile, in a store that has none yet."""
    query = """SELECT p.*, r.as_of FROM (SELECT * FROM profiles WHERE report_id BETWEEN ? AND ?) AS p
               LEFT JOIN reports AS r USING (report_id)"""
    report_ids = [row["report_id"] for row in db.query("SELECT DISTINCT report_id FROM profiles ORDER BY 1")]
    for start in range(0, len(report_ids), _REPORTS_PER_INSERT):
        chunk = report_ids[start : start + _REPORTS_PER_INSERT]
        stored = ((history_key_from_row(row), _read_profile_row(row)) for row in db.query(query, chunk[0], chunk[-1]))
        db.insert("field_metrics", [row for key, profiled in stored if profiled for row in _to_rows(key, profiled)])


def _read_profile_row(row: Mapping[str, Any]) -> ProfiledRows | None:
    """Return what a row of `profiles` holds, or None if it is damaged, which must not keep the store from opening."""
    with suppress(zlib.error, ValueError):
        window = Window(datetime.fromisoformat(row["key"]), row["observed_at"]) if row["windowed"] else None
        as_of = row["as_of"] if window and row["as_of"] else row["observed_at"]
        return ProfiledRows(row["object"], window, Profile.from_bytes(bytes(row["body"])), row["report_id"], as_of)
    return None


def _date_batch(db: Transaction, history_key: HistoryKey, batch: ProfiledRows) -> ProfiledRows:
    """Return a batch with the time of the one before it if their rows are the same, and otherwise as it is."""
    query = f"""SELECT key, as_of FROM field_metrics
                WHERE {MATCHES_HISTORY_KEY} AND object = ? AND field IS NULL AND window_start IS NULL AND as_of <= ?
                ORDER BY as_of DESC, report_id DESC LIMIT 1"""
    last = db.query(query, *astuple(history_key), batch.object, batch.as_of)
    return replace(batch, as_of=last[0]["as_of"]) if last and last[0]["key"] == batch.key else batch


def _to_rows(history_key: HistoryKey, profiled: ProfiledRows) -> Iterator[dict[str, Any]]:
    """Yield the row of an object, and then one for each of its fields."""
    shared = asdict(history_key) | {
        "object": profiled.object,
        "key": profiled.key,
        "window_start": profiled.window.start if profiled.window else None,
        "window_end": profiled.window.end if profiled.window else None,
        "as_of": profiled.as_of,
        "report_id": profiled.report_id,
    }
    of_object = {"field": None, "rows": profiled.profile.rows} | dict.fromkeys(FIELD_METRICS)
    yield _add_ranges(shared | of_object, profiled.expected_ranges.get(None, ()))
    for path, metrics in profiled.profile.list_metrics().items():
        if metrics != FieldMetrics():
            of_field = {"field": path, "rows": None} | asdict(metrics)
            yield _add_ranges(shared | of_field, profiled.expected_ranges.get(path, ()))


def _add_ranges(row: dict[str, Any], ranges: Sequence[ExpectedRange]) -> dict[str, Any]:
    """Return a row with the expected ranges of the metrics that it has. So a private median gets none."""
    row = row | dict.fromkeys(RANGE_COLUMNS)
    for expected in ranges:
        if row[expected.metric] is not None:
            row |= {f"{expected.metric}_low": expected.low, f"{expected.metric}_high": expected.high}
    return row
