"""Store how far each Kafka topic has been evaluated, and find the newest row that was seen in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, astuple
from datetime import datetime, timedelta

from contract_ops.model.measurements import Offsets, Partition
from contract_ops.model.results import HistoryKey
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY


def load(db: Transaction, history_key: HistoryKey) -> dict[str, dict[Partition, int]]:
    """Return the next offset to read in each partition, by object."""
    offsets: dict[str, dict[Partition, int]] = {}
    for row in db.query(f"SELECT * FROM topic_offsets WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key)):
        partition = Partition(row["cluster"], row["topic"], row["number"])
        offsets.setdefault(row["object"], {})[partition] = row["next_offset"]
    return offsets


def advance(
    db: Transaction, history_key: HistoryKey, start_offsets: Mapping[str, Offsets], end_offsets: Mapping[str, Offsets]
) -> None:
    """Store the offsets at which a run ended, given those at which it started. Both are by object.

    Where another run has moved a partition's offset since this one started, the further of the two is kept.
    """
    stored_offsets = load(db, history_key) if end_offsets else {}
    for object_name, ends in end_offsets.items():
        starts = start_offsets.get(object_name, {})
        stored = stored_offsets.get(object_name, {})
        rows = []
        for partition, end in ends.items():
            was_moved = stored.get(partition) != starts.get(partition)
            next_offset = max(end, stored.get(partition, 0)) if was_moved else end
            rows.append(
                {**asdict(history_key), "object": object_name, **partition._asdict(), "next_offset": next_offset}
            )
        delete = f"DELETE FROM topic_offsets WHERE {MATCHES_HISTORY_KEY} AND object = ?"
        db.query(delete, *astuple(history_key), object_name)
        db.insert("topic_offsets", rows)


def find_newest_row_time(db: Transaction, history_key: HistoryKey, rule_id: str, as_of: datetime) -> datetime | None:
    """Return the time of the newest row that a freshness rule had seen by `as_of`, or None if it had seen none.

    It is derived from the rule's last measured value, which is that row's age in seconds.
    """
    query = f"""SELECT r.as_of, v.value FROM reports AS r JOIN verdicts AS v USING (report_id)
                WHERE {MATCHES_HISTORY_KEY} AND v.id = ? AND r.as_of <= ? AND v.value IS NOT NULL
                ORDER BY r.as_of DESC, report_id DESC LIMIT 1"""
    rows = db.query(query, *astuple(history_key), rule_id, as_of)
    return rows[0]["as_of"] - timedelta(seconds=rows[0]["value"]) if rows else None
