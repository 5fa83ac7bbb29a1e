"""Stored profiles. A window, or an unchanged batch, is kept once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, astuple
from datetime import datetime

from contract_ops import sql
from contract_ops.profiles import Observation, Profile
from contract_ops.results import Stream
from contract_ops.store.database import Transaction
from contract_ops.store.reports import IN_STREAM

RECENT = 200  # observations that are loaded however old they are


class Baselines:
    """One stream's observations. It remembers those that it has decoded, so a long-lived monitor reads each once."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._decoded: dict[tuple[str, str, int, datetime], Observation] = {}

    def load(self, db: Transaction, since: datetime, until: datetime) -> dict[str, list[Observation]]:
        """By object, oldest first."""
        ranked = f"""SELECT object, key, report_id, observed_at,
                            row_number() OVER (PARTITION BY object, windowed ORDER BY observed_at DESC) AS rank
                     FROM profiles WHERE {IN_STREAM} AND observed_at <= ?"""
        query = f"""SELECT * FROM ({ranked}) AS ranked WHERE rank <= {RECENT} OR observed_at >= ?
                    ORDER BY observed_at, report_id"""
        wanted = [_identity(row) for row in db.query(query, *astuple(self.stream), until, since)]
        if missing := {identity[2] for identity in wanted if identity not in self._decoded}:
            for row in db.query(f"SELECT * FROM profiles WHERE {sql.among('report_id', missing)}"):
                profile = Profile.from_bytes(bytes(row["body"]))
                self._decoded[_identity(row)] = Observation(row["key"], row["observed_at"], profile, row["windowed"])
        self._decoded = {identity: self._decoded[identity] for identity in wanted}
        by_object: dict[str, list[Observation]] = {}
        for identity, observation in self._decoded.items():
            by_object.setdefault(identity[0], []).append(observation)
        return by_object

    def save(self, db: Transaction, observed: Sequence[tuple[int, str, Observation]]) -> None:
        """Each observation comes with its report's id and its object, and replaces any with the same key."""
        for name in {name for _, name, _ in observed}:
            keys = sql.among("key", (observation.key for _, of, observation in observed if of == name))
            db.query(f"DELETE FROM profiles WHERE {IN_STREAM} AND object = ? AND {keys}", *astuple(self.stream), name)
        db.insert(
            "profiles",
            [
                asdict(self.stream)
                | {"object": name, "key": each.key, "observed_at": each.at, "windowed": each.windowed}
                | {"report_id": report_id, "body": each.profile.to_bytes()}
                for report_id, name, each in observed
            ],
        )


def _identity(row: dict[str, object]) -> tuple[str, str, int, datetime]:
    return row["object"], row["key"], row["report_id"], row["observed_at"]  # type: ignore[return-value]
