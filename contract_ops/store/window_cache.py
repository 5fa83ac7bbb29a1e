"""What was measured in the latest windows, kept so that an unchanged one is not measured again."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, astuple
from fractions import Fraction
from typing import Any

from contract_ops.model.measurements import CachedWindow, SqlMetric, ViolationCount, WindowCache
from contract_ops.model.profiles import Profile
from contract_ops.model.results import HistoryKey, Sample, Window
from contract_ops.store.database import Transaction
from contract_ops.store.reports import MATCHES_HISTORY_KEY


def load(db: Transaction, stream: HistoryKey) -> WindowCache:
    found: dict[str, dict[Window, CachedWindow]] = {}
    for row in db.query(f"SELECT * FROM measured_windows WHERE {MATCHES_HISTORY_KEY}", *astuple(stream)):
        outcomes = {rule: _outcome(plain) for rule, plain in json.loads(row["counts"]).items()}
        remembered = CachedWindow(row["stamp"], outcomes, Profile.from_bytes(bytes(row["profile"])))
        found.setdefault(row["object"], {})[Window(row["window_start"], row["window_end"])] = remembered
    return found


def save(db: Transaction, stream: HistoryKey, name: str, windows: Mapping[Window, CachedWindow]) -> None:
    """In place of all that was kept for the object."""
    db.query(f"DELETE FROM measured_windows WHERE {MATCHES_HISTORY_KEY} AND object = ?", *astuple(stream), name)
    db.insert(
        "measured_windows",
        [
            asdict(stream)
            | {"object": name, "window_start": window.start, "window_end": window.end, "stamp": each.cache_key}
            | {"counts": json.dumps({rule: _plain(outcome) for rule, outcome in each.measurements.items()})}
            | {"profile": each.profile.to_bytes()}
            for window, each in windows.items()
        ],
    )


def _plain(outcome: ViolationCount | SqlMetric) -> Any:
    if isinstance(outcome, SqlMetric):
        return str(outcome.value)
    return [outcome.violations, outcome.rows, [asdict(sample) for sample in outcome.samples]]


def _outcome(plain: Any) -> ViolationCount | SqlMetric:
    if isinstance(plain, str):
        return SqlMetric(Fraction(plain))
    return ViolationCount(plain[0], plain[1], tuple(Sample(**sample) for sample in plain[2]))
