"""What was measured in the latest windows, kept so that an unchanged one is not measured again."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, astuple
from fractions import Fraction
from typing import Any

from contract_ops.model.measurements import Answer, Count, Memory, Remembered
from contract_ops.model.profiles import Profile
from contract_ops.model.results import Sample, Stream, Window
from contract_ops.store.database import Transaction
from contract_ops.store.reports import IN_STREAM


def load(db: Transaction, stream: Stream) -> Memory:
    found: dict[str, dict[Window, Remembered]] = {}
    for row in db.query(f"SELECT * FROM measured_windows WHERE {IN_STREAM}", *astuple(stream)):
        outcomes = {rule: _outcome(plain) for rule, plain in json.loads(row["counts"]).items()}
        remembered = Remembered(row["stamp"], outcomes, Profile.from_bytes(bytes(row["profile"])))
        found.setdefault(row["object"], {})[Window(row["window_start"], row["window_end"])] = remembered
    return found


def save(db: Transaction, stream: Stream, name: str, windows: Mapping[Window, Remembered]) -> None:
    """In place of all that was kept for the object."""
    db.query(f"DELETE FROM measured_windows WHERE {IN_STREAM} AND object = ?", *astuple(stream), name)
    db.insert(
        "measured_windows",
        [
            asdict(stream)
            | {"object": name, "window_start": window.start, "window_end": window.end, "stamp": each.stamp}
            | {"counts": json.dumps({rule: _plain(outcome) for rule, outcome in each.outcomes.items()})}
            | {"profile": each.profile.to_bytes()}
            for window, each in windows.items()
        ],
    )


def _plain(outcome: Count | Answer) -> Any:
    if isinstance(outcome, Answer):
        return str(outcome.value)
    return [outcome.violations, outcome.rows, [asdict(sample) for sample in outcome.samples]]


def _outcome(plain: Any) -> Count | Answer:
    if isinstance(plain, str):
        return Answer(Fraction(plain))
    return Count(plain[0], plain[1], tuple(Sample(**sample) for sample in plain[2]))
