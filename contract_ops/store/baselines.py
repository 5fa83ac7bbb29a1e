"""Store the observations that drift baselines are built from: each object's profiles, and their drift states.

They are kept in the table `profiles`, once for each window and once for each distinct batch. The column `marks` holds
the drift states as JSON, and is NULL for a clean observation: one that has none.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from datetime import datetime
from typing import Any

from contract_ops.drift.baseline import BASELINE_WINDOWS, MAX_BASELINE_WINDOWS, MIN_BASELINE_SPAN
from contract_ops.model.profiles import DriftState, Observation, Profile
from contract_ops.model.results import HistoryKey, format_iso
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.transaction import Transaction, in_stored_values

SPARE_OBSERVATIONS = 10  # beyond a baseline's length, for the older windows that are evaluated again
CLEAN_OBSERVATIONS_NEEDED = BASELINE_WINDOWS + SPARE_OBSERVATIONS

NEWEST_FIRST_BY_OBJECT = "PARTITION BY object, windowed ORDER BY observed_at DESC, report_id DESC"


class BaselineRepository:
    """Loads and saves one history's observations.

    It caches the profiles that it has decoded, so that a long-lived monitor reads each only once.
    """

    def __init__(self, history_key: HistoryKey) -> None:
        self.history_key = history_key
        self._profile_cache: dict[tuple[object, ...], Profile] = {}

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
        self._refresh_profile_cache(db, rows)
        by_object: dict[str, list[Observation]] = {}
        for row in rows:
            profile = self._profile_cache[_cache_key(row)]
            states = _decode_states(row["marks"])
            observation = Observation(row["key"], row["observed_at"], profile, row["windowed"], states)
            by_object.setdefault(row["object"], []).append(observation)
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
                "marks": _encode_states(observation.drift_states),
            }
            for report_id, object_name, observation in observations
        ]
        db.insert("profiles", rows)

    def load_newest_states(self, db: Transaction) -> dict[tuple[str, str], dict[str, DriftState]]:
        """Return the drift states of each object's newest window and newest batch, by object and observation key."""
        ranked = f"""SELECT object, key, marks, row_number() OVER ({NEWEST_FIRST_BY_OBJECT}) AS rank
                     FROM profiles WHERE {MATCHES_HISTORY_KEY}"""
        rows = db.query(f"SELECT * FROM ({ranked}) AS ranked WHERE rank = 1", *astuple(self.history_key))
        return {(row["object"], row["key"]): _decode_states(row["marks"]) for row in rows}

    def save_states(self, db: Transaction, object_name: str, key: str, states: Mapping[str, DriftState]) -> None:
        """Replace the drift states of one stored observation."""
        update = f"UPDATE profiles SET marks = ? WHERE {MATCHES_HISTORY_KEY} AND object = ? AND key = ?"
        db.query(update, _encode_states(states), *astuple(self.history_key), object_name, key)

    def _refresh_profile_cache(self, db: Transaction, rows: Sequence[Mapping[str, Any]]) -> None:
        """Make the cache hold the profiles of exactly these rows, reading only those that it lacks."""
        if report_ids := {row["report_id"] for row in rows if _cache_key(row) not in self._profile_cache}:
            for row in db.query(f"SELECT * FROM profiles WHERE {in_stored_values('report_id', report_ids)}"):
                self._profile_cache[_cache_key(row)] = Profile.from_bytes(bytes(row["body"]))
        self._profile_cache = {key: self._profile_cache[key] for key in map(_cache_key, rows)}


def _cache_key(row: Mapping[str, Any]) -> tuple[object, ...]:
    """Return what identifies the profile in a row of `profiles`."""
    return row["object"], row["key"], row["report_id"], row["observed_at"]


def _encode_states(states: Mapping[str, DriftState]) -> str | None:
    """Return drift states, by field path, as JSON; or None if there are none."""
    if not states:
        return None
    return json.dumps({path: asdict(state) | {"since": format_iso(state.since)} for path, state in states.items()})


def _decode_states(text: str | None) -> dict[str, DriftState]:
    """Return the drift states that `_encode_states` wrote."""
    stored = json.loads(text) if text else {}
    return {
        path: DriftState(**state | {"since": datetime.fromisoformat(state["since"])}) for path, state in stored.items()
    }
