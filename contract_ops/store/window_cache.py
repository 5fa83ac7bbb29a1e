"""Store the measurements of the latest windows, so that an unchanged window is not measured again."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, astuple, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from contract_ops.common import sql
from contract_ops.model.aggregates import Aggregates
from contract_ops.model.breakdowns import Concentration
from contract_ops.model.measurements import CachedWindow, SqlMetric, ViolationCount, WindowCache
from contract_ops.model.profiles import Profile
from contract_ops.model.results import HistoryKey, Sample, Window
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY


def load(db: Transaction, history_key: HistoryKey) -> WindowCache:
    """Return a history's cached windows, by object and window."""
    cache: dict[str, dict[Window, CachedWindow]] = {}
    query = f"SELECT * FROM measured_windows WHERE {MATCHES_HISTORY_KEY} AND window_start < window_end"
    for row in db.query(query, *astuple(history_key)):
        measurements = {rule_id: decode_measurement(encoded) for rule_id, encoded in json.loads(row["counts"]).items()}
        profile = Profile.from_bytes(bytes(row["profile"])) if row["profile"] else None
        cached = CachedWindow(row["stamp"], measurements, profile)
        cache.setdefault(row["object"], {})[Window(row["window_start"], row["window_end"])] = cached
    return cache


def save(
    db: Transaction,
    history_key: HistoryKey,
    object_name: str,
    windows: Mapping[Window, CachedWindow],
    unchanged: Collection[Window] = (),
) -> None:
    """Replace all of an object's cached windows with these, and delete what `table_cache` has of it.

    The `unchanged` ones are stored already, and are left as they are.
    """
    is_unchanged = sql.in_list("window_start", (window.start for window in unchanged))
    delete = f"""DELETE FROM measured_windows WHERE {MATCHES_HISTORY_KEY} AND object = ?
                 AND NOT (window_start < window_end AND {is_unchanged})"""
    db.query(delete, *astuple(history_key), object_name)
    rows = [
        {
            **asdict(history_key),
            "object": object_name,
            "window_start": window.start,
            "window_end": window.end,
            "stamp": cached.cache_key,
            "counts": json.dumps(
                {rule_id: encode_measurement(measurement) for rule_id, measurement in cached.measurements.items()}
            ),
            "profile": cached.profile.to_bytes() if cached.profile else b"",
        }
        for window, cached in windows.items()
        if window not in unchanged
    ]
    db.insert("measured_windows", rows)


def encode_measurement(measurement: ViolationCount | SqlMetric | Aggregates) -> Any:
    """Return a measurement as JSON data: a SQL metric as text, aggregates as a mapping, and a count as a list."""
    if isinstance(measurement, Aggregates):
        values = {label: None if value is None else str(value) for label, value in measurement.values.items()}
        return asdict(measurement) | {"values": values}
    if isinstance(measurement, SqlMetric):
        return str(measurement.value)
    samples = [asdict(sample) for sample in measurement.samples]
    counts = [measurement.violations, measurement.warnings] if measurement.warnings else measurement.violations
    concentration = [asdict(measurement.concentration)] if measurement.concentration else []
    return [counts, measurement.rows, samples, *measurement.row_ids, *concentration]


def decode_measurement(encoded: Any) -> ViolationCount | SqlMetric | Aggregates:
    """Return the measurement that `encode_measurement` wrote."""
    if isinstance(encoded, dict):
        values = {label: None if text is None else Decimal(text) for label, text in encoded["values"].items()}
        return replace(Aggregates(**encoded), values=values, fields=tuple(encoded["fields"]))
    if isinstance(encoded, str):
        return SqlMetric(Fraction(encoded))
    counts, rows, encoded_samples, *row_ids = encoded
    concentration = Concentration(**row_ids.pop()) if row_ids and isinstance(row_ids[-1], dict) else None
    violations, warnings = counts if isinstance(counts, list) else (counts, 0)
    samples = tuple(Sample(**sample) for sample in encoded_samples)
    return ViolationCount(
        violations, rows, samples, row_ids=tuple(row_ids), warnings=warnings, concentration=concentration
    )
