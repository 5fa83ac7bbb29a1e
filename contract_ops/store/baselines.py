"""Stored profiles, with the marks that drift findings left on them. A window, or an unchanged batch, is kept once."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from datetime import datetime
from typing import Any

from contract_ops.drift.baseline import BASELINE_WINDOWS, MAX_BASELINE_WINDOWS, MIN_BASELINE_SPAN
from contract_ops.model.profiles import DriftState, Observation, Profile
from contract_ops.model.results import HistoryKey, format_iso
from contract_ops.store.reports import MATCHES_HISTORY_KEY
from contract_ops.store.transaction import Transaction, in_stored_values

SPARE_OBSERVATIONS = 10  # observations beyond a baseline's length, for the older windows that are judged again

NEWEST_FIRST_BY_OBJECT = "PARTITION BY object, windowed ORDER BY observed_at DESC, report_id DESC"


class BaselineRepository:
    """One stream's observations. It remembers decoded profiles, so a long-lived monitor reads each once."""

    def __init__(self, stream: HistoryKey) -> None:
        self.history_key = stream
        self._decoded: dict[tuple[object, ...], Profile] = {}

    def load(self, db: Transaction, since: datetime, until: datetime) -> dict[str, list[Observation]]:
        """By object, oldest first: all from `since`, the latest, and enough from before any lasting fault."""
        ranked = f"""SELECT object, key, report_id, observed_at, windowed, marks,
                            row_number() OVER ({NEWEST_FIRST_BY_OBJECT}) AS rank,
                            count(CASE WHEN marks IS NULL THEN 1 END) OVER ({NEWEST_FIRST_BY_OBJECT}) AS clean
                     FROM profiles WHERE {MATCHES_HISTORY_KEY} AND observed_at <= ?"""
        query = f"""SELECT * FROM ({ranked}) AS ranked
                    WHERE observed_at >= ? OR (clean <= {BASELINE_WINDOWS + SPARE_OBSERVATIONS} AND (marks IS NULL OR rank <= {MAX_BASELINE_WINDOWS}))
                       OR (observed_at >= ? AND rank <= {MAX_BASELINE_WINDOWS})
                    ORDER BY observed_at, report_id"""
        rows = db.query(query, *astuple(self.history_key), until, since, until - MIN_BASELINE_SPAN)
        if missing := {row["report_id"] for row in rows if _identity(row) not in self._decoded}:
            for row in db.query(f"SELECT * FROM profiles WHERE {in_stored_values('report_id', missing)}"):
                self._decoded[_identity(row)] = Profile.from_bytes(bytes(row["body"]))
        self._decoded = {_identity(row): self._decoded[_identity(row)] for row in rows}
        by_object: dict[str, list[Observation]] = {}
        for row in rows:
            profile = self._decoded[_identity(row)]
            observation = Observation(row["key"], row["observed_at"], profile, row["windowed"], _marks(row["marks"]))
            by_object.setdefault(row["object"], []).append(observation)
        return by_object

    def save(self, db: Transaction, observed: Sequence[tuple[int, str, Observation]]) -> None:
        """Each observation comes with its report's id and its object, and replaces any with the same key."""
        for name in {name for _, name, _ in observed}:
            keys = in_stored_values("key", (observation.key for _, of, observation in observed if of == name))
            db.query(
                f"DELETE FROM profiles WHERE {MATCHES_HISTORY_KEY} AND object = ? AND {keys}",
                *astuple(self.history_key),
                name,
            )
        db.insert(
            "profiles",
            [
                asdict(self.history_key)
                | {"object": name, "key": each.key, "observed_at": each.at, "windowed": each.windowed}
                | {"report_id": report_id, "body": each.profile.to_bytes(), "marks": _text(each.drift_states)}
                for report_id, name, each in observed
            ],
        )

    def load_newest_states(self, db: Transaction) -> dict[tuple[str, str], dict[str, DriftState]]:
        """Those of each object's newest window and newest batch, by object and key."""
        ranked = f"""SELECT object, key, marks, row_number() OVER ({NEWEST_FIRST_BY_OBJECT}) AS rank
                     FROM profiles WHERE {MATCHES_HISTORY_KEY}"""
        rows = db.query(f"SELECT * FROM ({ranked}) AS ranked WHERE rank = 1", *astuple(self.history_key))
        return {(row["object"], row["key"]): _marks(row["marks"]) for row in rows}

    def save_states(self, db: Transaction, name: str, key: str, marks: Mapping[str, DriftState]) -> None:
        update = f"UPDATE profiles SET marks = ? WHERE {MATCHES_HISTORY_KEY} AND object = ? AND key = ?"
        db.query(update, _text(marks), *astuple(self.history_key), name, key)


def _identity(row: Mapping[str, Any]) -> tuple[object, ...]:
    return row["object"], row["key"], row["report_id"], row["observed_at"]


def _text(marks: Mapping[str, DriftState]) -> str | None:
    return (
        json.dumps({path: asdict(mark) | {"since": format_iso(mark.since)} for path, mark in marks.items()})
        if marks
        else None
    )


def _marks(text: str | None) -> dict[str, DriftState]:
    stored = json.loads(text) if text else {}
    return {
        path: DriftState(**mark | {"since": datetime.fromisoformat(mark["since"])}) for path, mark in stored.items()
    }
