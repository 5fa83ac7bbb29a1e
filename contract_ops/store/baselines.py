"""Stored profiles, with the marks that drift findings left on them. A window, or an unchanged batch, is kept once."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from datetime import datetime
from typing import Any

from contract_ops.drift.baseline import KEPT, KEPT_AT_MOST, KEPT_SPAN
from contract_ops.model.profiles import Mark, Observation, Profile
from contract_ops.model.results import Stream, iso
from contract_ops.store.reports import IN_STREAM
from contract_ops.store.transaction import Transaction, among

SPARE = 10  # observations beyond a baseline's length, for the older windows that are judged again

NEWEST_FIRST = "PARTITION BY object, windowed ORDER BY observed_at DESC, report_id DESC"


class Baselines:
    """One stream's observations. It remembers decoded profiles, so a long-lived monitor reads each once."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._decoded: dict[tuple[object, ...], Profile] = {}

    def load(self, db: Transaction, since: datetime, until: datetime) -> dict[str, list[Observation]]:
        """By object, oldest first: all from `since`, the latest, and enough from before any lasting fault."""
        ranked = f"""SELECT object, key, report_id, observed_at, windowed, marks,
                            row_number() OVER ({NEWEST_FIRST}) AS rank,
                            count(CASE WHEN marks IS NULL THEN 1 END) OVER ({NEWEST_FIRST}) AS clean
                     FROM profiles WHERE {IN_STREAM} AND observed_at <= ?"""
        query = f"""SELECT * FROM ({ranked}) AS ranked
                    WHERE observed_at >= ? OR (clean <= {KEPT + SPARE} AND (marks IS NULL OR rank <= {KEPT_AT_MOST}))
                       OR (observed_at >= ? AND rank <= {KEPT_AT_MOST})
                    ORDER BY observed_at, report_id"""
        rows = db.query(query, *astuple(self.stream), until, since, until - KEPT_SPAN)
        if missing := {row["report_id"] for row in rows if _identity(row) not in self._decoded}:
            for row in db.query(f"SELECT * FROM profiles WHERE {among('report_id', missing)}"):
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
            keys = among("key", (observation.key for _, of, observation in observed if of == name))
            db.query(f"DELETE FROM profiles WHERE {IN_STREAM} AND object = ? AND {keys}", *astuple(self.stream), name)
        db.insert(
            "profiles",
            [
                asdict(self.stream)
                | {"object": name, "key": each.key, "observed_at": each.at, "windowed": each.windowed}
                | {"report_id": report_id, "body": each.profile.to_bytes(), "marks": _text(each.marks)}
                for report_id, name, each in observed
            ],
        )

    def newest_marks(self, db: Transaction) -> dict[tuple[str, str], dict[str, Mark]]:
        """Those of each object's newest window and newest batch, by object and key."""
        ranked = f"""SELECT object, key, marks, row_number() OVER ({NEWEST_FIRST}) AS rank
                     FROM profiles WHERE {IN_STREAM}"""
        rows = db.query(f"SELECT * FROM ({ranked}) AS ranked WHERE rank = 1", *astuple(self.stream))
        return {(row["object"], row["key"]): _marks(row["marks"]) for row in rows}

    def set_marks(self, db: Transaction, name: str, key: str, marks: Mapping[str, Mark]) -> None:
        update = f"UPDATE profiles SET marks = ? WHERE {IN_STREAM} AND object = ? AND key = ?"
        db.query(update, _text(marks), *astuple(self.stream), name, key)


def _identity(row: Mapping[str, Any]) -> tuple[object, ...]:
    return row["object"], row["key"], row["report_id"], row["observed_at"]


def _text(marks: Mapping[str, Mark]) -> str | None:
    return (
        json.dumps({path: asdict(mark) | {"since": iso(mark.since)} for path, mark in marks.items()}) if marks else None
    )


def _marks(text: str | None) -> dict[str, Mark]:
    stored = json.loads(text) if text else {}
    return {path: Mark(**mark | {"since": datetime.fromisoformat(mark["since"])}) for path, mark in stored.items()}
