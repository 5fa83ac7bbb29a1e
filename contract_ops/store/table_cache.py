"""Store all the measurements of each table, so that an unchanged table is not read again.

They take one more row of the window cache, whose window is empty and whose `profile` holds them as compressed JSON.
Profiles are most of its size, so one that the window cache has is stored only as the cache key of its window.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, astuple
from datetime import UTC, datetime
from typing import Any

from contract_ops.model.measurements import (
    NO_WINDOW,
    CachedTable,
    CachedWindow,
    FreshnessMetric,
    Measurement,
    ObservedField,
    ObservedSchema,
    Scope,
    TableMeasurements,
    Unmeasured,
    WindowCache,
)
from contract_ops.model.profiles import Profile
from contract_ops.model.results import HistoryKey, Sample, Window
from contract_ops.store import json_codec
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.window_cache import decode_measurement, encode_measurement

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OWN_ROWS = f"measured_windows WHERE {MATCHES_HISTORY_KEY} AND window_start = window_end"
_ENCODING_PREFIX = "2:"  # of the cache key; raise it when the encoding changes, and older entries are ignored
_SCHEMA_ATTRIBUTES = ("origin", "parts", "files", "undeclared_columns", "malformed")
_ROW_ATTRIBUTES = ("rows_before", "has_uncounted_rows", "timeless_rows")
_PLAIN_TYPES: dict[str, type[FreshnessMetric | Unmeasured]] = {"freshness": FreshnessMetric, "skip": Unmeasured}


def load(db: Transaction, history_key: HistoryKey, window_cache: WindowCache) -> dict[str, CachedTable]:
    """Return a history's cached tables, by object, except those whose profiles the window cache no longer has."""
    tables = {}
    for row in db.query(f"SELECT * FROM {_OWN_ROWS}", *astuple(history_key)):
        if row["stamp"].startswith(_ENCODING_PREFIX):
            cache_key = row["stamp"].removeprefix(_ENCODING_PREFIX)
            if cached := _decode(cache_key, bytes(row["profile"]), window_cache.get(row["object"], {})):
                tables[row["object"]] = cached
    return tables


def save(
    db: Transaction,
    history_key: HistoryKey,
    object_name: str,
    cached: CachedTable | None,
    cached_windows: Mapping[Window, CachedWindow],
) -> None:
    """Replace an object's cached measurements with these, or with none. The window cache has its `cached_windows`."""
    db.query(f"DELETE FROM {_OWN_ROWS} AND object = ?", *astuple(history_key), object_name)
    if cached:
        place = {**asdict(history_key), "object": object_name, "window_start": _EPOCH, "window_end": _EPOCH}
        encoded = _encode(cached, cached_windows)
        content = {"stamp": _ENCODING_PREFIX + cached.cache_key, "counts": "{}", "profile": encoded}
        db.insert("measured_windows", [place | content])


def _encode(cached: CachedTable, cached_windows: Mapping[Window, CachedWindow]) -> bytes:
    """Return a cached table, without its key, as compressed JSON."""
    measured, schema = cached.measured, cached.measured.schema
    shared = {
        window: entry.cache_key
        for window, entry in cached_windows.items()
        if entry.profile and entry.profile is measured.profiles.get(window)
    }
    document = {
        "schema": {name: getattr(schema, name) for name in _SCHEMA_ATTRIBUTES},
        "malformed_samples": [asdict(sample) for sample in schema.malformed_samples],
        "fields": [json_codec.dumps(field) for field in cached.fields],
        "rows": {name: getattr(measured, name) for name in _ROW_ATTRIBUTES},
        "row_counts": [[_encode_scope(scope), rows] for scope, rows in measured.row_counts.items()],
        "measurements": [
            [rule_id, _encode_scope(scope), *_encode_any_measurement(measurement)]
            for (rule_id, scope), measurement in measured.measurements.items()
        ],
        "elsewhere": {
            rule_id: [[_encode_scope(window), count] for window, count in counts.items()]
            for rule_id, counts in measured.violations_elsewhere.items()
        },
        "profiles": [
            [_encode_scope(window), profile.to_json()]
            for window, profile in measured.profiles.items()
            if window not in shared
        ],
        "shared_profiles": [[_encode_scope(window), window_key] for window, window_key in shared.items()],
    }
    return zlib.compress(json.dumps(document, separators=(",", ":")).encode())


def _decode(cache_key: str, content: bytes, cached_windows: Mapping[Window, CachedWindow]) -> CachedTable | None:
    """Return the cached table that `_encode` wrote, or None if a window whose profile it shares has changed."""
    document = json.loads(zlib.decompress(content))
    profiles = {window and _decode_window(window): Profile.from_json(text) for window, text in document["profiles"]}
    for encoded_window, window_key in document["shared_profiles"]:
        window = _decode_window(encoded_window)
        entry = cached_windows.get(window)
        if not (entry and entry.profile and entry.cache_key == window_key):
            return None
        profiles[window] = entry.profile
    malformed_samples = tuple(Sample(**sample) for sample in document["malformed_samples"])
    measured = TableMeasurements(
        ObservedSchema(**document["schema"], malformed_samples=malformed_samples),
        row_counts={_decode_scope(scope): rows for scope, rows in document["row_counts"]},
        measurements={
            (rule_id, _decode_scope(scope)): _decode_any_measurement(kind, encoded)
            for rule_id, scope, kind, encoded in document["measurements"]
        },
        violations_elsewhere={
            rule_id: {_decode_window(window): count for window, count in counts}
            for rule_id, counts in document["elsewhere"].items()
        },
        profiles=profiles,
        **document["rows"],
    )
    return CachedTable(cache_key, measured, [json_codec.loads(ObservedField, text) for text in document["fields"]])


def _encode_scope(scope: Scope) -> list[str] | None:
    """Return a window as its start and end, and the rows that have none as an empty list."""
    if isinstance(scope, Window):
        return [scope.start.isoformat(), scope.end.isoformat()]
    return None if scope is None else []


def _decode_scope(encoded: list[str] | None) -> Scope:
    """Return the scope that `_encode_scope` wrote."""
    if encoded:
        return _decode_window(encoded)
    return None if encoded is None else NO_WINDOW


def _decode_window(encoded: list[str]) -> Window:
    """Return the window that `_encode_scope` wrote."""
    return Window(*map(datetime.fromisoformat, encoded))


def _encode_any_measurement(measurement: Any) -> tuple[str | None, Any]:
    """Return the name of a measurement's type, or None for one that a window can cache, and its JSON data."""
    kind = next((name for name, plain_type in _PLAIN_TYPES.items() if isinstance(measurement, plain_type)), None)
    return kind, json_codec.dumps(measurement) if kind else encode_measurement(measurement)


def _decode_any_measurement(kind: str | None, encoded: Any) -> Measurement:
    """Return the measurement that `_encode_any_measurement` wrote."""
    return json_codec.loads(_PLAIN_TYPES[kind], encoded) if kind else decode_measurement(encoded)
