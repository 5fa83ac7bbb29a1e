"""Find the fields that were private all along in a store from before they were recorded.

Any other field that a contract makes private is purged by its next run.
"""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple

from contract_ops.contracts.usage import is_within
from contract_ops.model.privacy import ALL_FIELDS, PrivateField
from contract_ops.model.profiles import Profile
from contract_ops.model.results import HistoryKey
from contract_ops.store import private_fields
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY, history_key_from_row
from contract_ops.store.transaction import Transaction, in_stored_values

_REPORTS_PER_QUERY = 200


def backfill(db: Transaction) -> None:
    """Record the private fields of every history that has profiles."""
    for row in db.query("SELECT DISTINCT contract, major, server FROM profiles"):
        history_key = history_key_from_row(row)
        try:
            found = list(_list_always_private(db, history_key))
        except (zlib.error, ValueError):  # a damaged row proves nothing, and must not keep the store from opening
            continue
        if found:
            private_fields.save(db, history_key, found)


def _list_always_private(db: Transaction, history_key: HistoryKey) -> Iterator[PrivateField]:
    """Yield the fields that every profile blurs and no sample shows, and the objects that have no other fields.

    Samples count because they outlast profiles, which are replaced when their window is evaluated again.
    """
    blurred: dict[str, set[str]] = defaultdict(set)
    shown: dict[str, set[str]] = defaultdict(set)
    for object_name, profile in _list_profiles(db, history_key):
        for path, field in profile.fields.items():
            (blurred if field.blurred else shown)[object_name].add(path)
    if not blurred:
        return
    for object_name, path in _list_sampled_fields(db, history_key):
        shown[object_name].add(path)
    for object_name, paths in blurred.items():
        if not shown[object_name]:
            yield PrivateField(object_name, ALL_FIELDS, classified=False)
        for path in paths:
            if not any(is_within(path, other) or is_within(other, path) for other in shown[object_name]):
                yield PrivateField(object_name, path, classified=True)


def _list_profiles(db: Transaction, history_key: HistoryKey) -> Iterator[tuple[str, Profile]]:
    """Yield each of a history's profiles with its object's name, reading a few at a time."""
    rows = db.query(f"SELECT DISTINCT report_id FROM profiles WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    for start in range(0, len(rows), _REPORTS_PER_QUERY):
        report_ids = (row["report_id"] for row in rows[start : start + _REPORTS_PER_QUERY])
        for row in db.query(f"SELECT object, body FROM profiles WHERE {in_stored_values('report_id', report_ids)}"):
            yield row["object"], Profile.from_bytes(bytes(row["body"]))


def _list_sampled_fields(db: Transaction, history_key: HistoryKey) -> Iterator[tuple[str, str]]:
    """Yield the object and the path of each value in a history's samples."""
    query = f"""SELECT DISTINCT object, samples FROM verdicts WHERE samples IS NOT NULL
                AND report_id IN (SELECT report_id FROM reports WHERE {MATCHES_HISTORY_KEY})"""
    for row in db.query(query, *astuple(history_key)):
        for sample in json.loads(row["samples"]):
            values = sample.get("values", {}) | sample.get("key", {})
            yield from ((row["object"], path) for path, value in values.items() if value is not None)
