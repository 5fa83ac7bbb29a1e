"""Store the observations that drift baselines are built from: each object's profiles, and their drift states.

They are kept in the table `profiles`, once for each window and once for each distinct batch. The column `marks` holds
the drift states as JSON, and is NULL for a clean observation: one that has none. `earlier` holds what a window was
like before its rows changed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, astuple, replace
from datetime import datetime
from typing import Any

from contract_ops.drift.field_history import BASELINE_WINDOWS, MAX_BASELINE_WINDOWS, MIN_BASELINE_SPAN
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import Profile
from contract_ops.model.results import HistoryKey
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.observation_codec import decode_earlier, decode_states, encode_earlier, encode_states
from contract_ops.store.transaction import Transaction, in_stored_values

SPARE_OBSERVATIONS = 10  # beyond a baseline's length, for the older windows that are evaluated again
CLEAN_OBSERVATIONS_NEEDED = BASELINE_WINDOWS + SPARE_OBSERVATIONS

_OBSERVATIONS_PER_REWRITE = 100

NEWEST_FIRST_BY_OBJECT = "PARTITION BY object, windowed ORDER BY observed_at DESC, report_id DESC"


class BaselineRepository:
    """Loads and saves one history's observations.

    It caches the observations that it has decoded, so that a long-lived monitor reads each only once.
    """

    def __init__(self, history_key: HistoryKey) -> None:
        self.history_key = history_key
        self._cache: dict[tuple[object, ...], Observation] = {}

    def load(self, db: Transaction, since: datetime, until: datetime) -> dict[str, list[Observation]]:
        """Return the observations that a run at `until` may need, by object, oldest first.

        They are all those from `since` on, the latest ones, and enough clean ones from before any lasting drift.
        """
        ranked = f"""SELECT object, key, report_id, observed_at, windowed, marks,
                            row_number() OVER ({NEWEST_FIRST_BY_OBJECT}) AS rank,
                            count(CASE WHEN marks IS NULL THEN 1 END) OVER ({NEWEST_FIRST_BY_OBJECT}) AS clean
                     FROM profiles WHERE {MATCHES_HISTORY_KEY} AND observed_at <= ?"""
        query = f"""SELECT * FROM ({ranked}) AS ranked
                    WHERE observed_at >= ?
                       OR (clean <= {CLEAN_OBSERVATIONS_NEEDED} AND (marks IS NULL OR rank <= {MAX_BASELINE_WINDOWS}))
                       OR (observed_at >= ? AND rank <= {MAX_BASELINE_WINDOWS})
                    ORDER BY observed_at, report_id"""
        rows = db.query(query, *astuple(self.history_key), until, since, until - MIN_BASELINE_SPAN)
        self._refresh_cache(db, rows)
        by_object: dict[str, list[Observation]] = {}
        for row in rows:
            by_object.setdefault(row["object"], []).append(self._cache[_cache_key(row)])
        return by_object

    def save(self, db: Transaction, observations: Sequence[tuple[int, str, Observation]]) -> None:
        """Store observations in place of any with the same keys. Each comes with its report's id and its object."""
        keys_by_object: dict[str, list[str]] = {}
        for _, object_name, observation in observations:
            keys_by_object.setdefault(object_name, []).append(observation.key)
        for object_name, keys in keys_by_object.items():
            condition = f"{MATCHES_HISTORY_KEY} AND object = ? AND {in_stored_values('key', keys)}"
            db.query(f"DELETE FROM profiles WHERE {condition}", *astuple(self.history_key), object_name)
        rows = [
            {
                **asdict(self.history_key),
                "object": object_name,
                "key": observation.key,
                "observed_at": observation.at,
                "windowed": observation.windowed,
                "report_id": report_id,
                "body": observation.profile.to_bytes(),
                "marks": encode_states(observation.drift_states),
                "age": observation.age,
                "earlier": encode_earlier(observation.earlier),
            }
            for report_id, object_name, observation in observations
        ]
        db.insert("profiles", rows)

    def load_latest(self, db: Transaction, count: int) -> dict[str, list[Observation]]:
        """Return, by object, its latest `count` windows and as many batches, oldest first."""
        ranked = f"""SELECT *, row_number() OVER ({NEWEST_FIRST_BY_OBJECT}) AS rank
                     FROM profiles WHERE {MATCHES_HISTORY_KEY}"""
        query = f"SELECT * FROM ({ranked}) AS ranked WHERE rank <= {count} ORDER BY observed_at, report_id"
        by_object: dict[str, list[Observation]] = {}
        for row in db.query(query, *astuple(self.history_key)):
            by_object.setdefault(row["object"], []).append(_observation_from_row(row))
        return by_object

    def load_window(self, db: Transaction, object_name: str, end: datetime) -> Observation | None:
        """Return an object's observation of the window that ends at this time, or None if there is none."""
        query = f"SELECT * FROM profiles WHERE {MATCHES_HISTORY_KEY} AND object = ? AND windowed AND observed_at = ?"
        rows = db.query(query, *astuple(self.history_key), object_name, end)
        return _observation_from_row(rows[0]) if rows else None

    def find_window_start(self, db: Transaction, object_name: str, end: datetime) -> datetime | None:
        """Return the start of an object's stored window that ends at this time, or None if there is none."""
        query = f"SELECT key FROM profiles WHERE {MATCHES_HISTORY_KEY} AND object = ? AND windowed AND observed_at = ?"
        rows = db.query(query, *astuple(self.history_key), object_name, end)
        return datetime.fromisoformat(rows[0]["key"]) if rows else None

    def save_states(self, db: Transaction, object_name: str, observation: Observation) -> None:
        """Replace the drift states of one stored observation, and those of its window's earlier ones."""
        update = f"UPDATE profiles SET marks = ?, earlier = ? WHERE {MATCHES_HISTORY_KEY} AND object = ? AND key = ?"
        values = encode_states(observation.drift_states), encode_earlier(observation.earlier)
        db.query(update, *values, *astuple(self.history_key), object_name, observation.key)

    def rewrite(
        self, db: Transaction, object_names: Collection[str], change: Callable[[str, Observation], Observation]
    ) -> None:
        """Replace every observation of some objects with what `change` returns for the object's name and it."""
        condition = f"{MATCHES_HISTORY_KEY} AND {in_stored_values('object', object_names)}"
        rows = db.query(f"SELECT DISTINCT report_id FROM profiles WHERE {condition}", *astuple(self.history_key))
        for start in range(0, len(rows), _OBSERVATIONS_PER_REWRITE):
            report_ids = (row["report_id"] for row in rows[start : start + _OBSERVATIONS_PER_REWRITE])
            query = f"SELECT * FROM profiles WHERE {condition} AND {in_stored_values('report_id', report_ids)}"
            changed = [
                (row["report_id"], row["object"], change(row["object"], _observation_from_row(row)))
                for row in db.query(query, *astuple(self.history_key))
            ]
            self.save(db, changed)

    def _refresh_cache(self, db: Transaction, rows: Sequence[Mapping[str, Any]]) -> None:
        """Make the cache hold the observations of exactly these rows, reading only those that it lacks."""
        if report_ids := {row["report_id"] for row in rows if _cache_key(row) not in self._cache}:
            for row in db.query(f"SELECT * FROM profiles WHERE {in_stored_values('report_id', report_ids)}"):
                self._cache[_cache_key(row)] = _observation_from_row(row)
        self._cache = {key: self._cache[key] for key in map(_cache_key, rows)}


def _cache_key(row: Mapping[str, Any]) -> tuple[object, ...]:
    """Return what identifies the observation in a row of `profiles`."""
    return row["object"], row["key"], row["report_id"], row["observed_at"], row["marks"]


def _observation_from_row(row: Mapping[str, Any]) -> Observation:
    """Return the observation that a row of `profiles` holds."""
    profile = Profile.from_bytes(bytes(row["body"]))
    states = decode_states(row["marks"])
    latest = Observation(row["key"], row["observed_at"], profile, row["windowed"], states, row["age"])
    return replace(latest, earlier=decode_earlier(row["earlier"] and bytes(row["earlier"]), latest))
