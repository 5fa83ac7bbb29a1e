"""How far each topic has been judged, and the newest row that was seen in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, astuple
from datetime import datetime, timedelta

from contract_ops.model.measurements import Offsets, Partition
from contract_ops.model.results import HistoryKey
from contract_ops.store.database import Transaction
from contract_ops.store.reports import MATCHES_HISTORY_KEY


def load(db: Transaction, stream: HistoryKey) -> dict[str, dict[Partition, int]]:
    """By object."""
    found: dict[str, dict[Partition, int]] = {}
    for row in db.query(f"SELECT * FROM topic_offsets WHERE {MATCHES_HISTORY_KEY}", *astuple(stream)):
        partition = Partition(row["cluster"], row["topic"], row["number"])
        found.setdefault(row["object"], {})[partition] = row["next_offset"]
    return found


def advance(db: Transaction, stream: HistoryKey, began: Mapping[str, Offsets], reached: Mapping[str, Offsets]) -> None:
    """Where another run has recorded since this one began, the further of the two stands."""
    stored = load(db, stream) if reached else {}
    for name, offsets in reached.items():
        before, present = began.get(name, {}), stored.get(name, {})
        rows = [
            {**asdict(stream), "object": name, **partition._asdict()}
            | {
                "next_offset": new
                if present.get(partition) == before.get(partition)
                else max(new, present.get(partition, 0))
            }
            for partition, new in offsets.items()
        ]
        db.query(f"DELETE FROM topic_offsets WHERE {MATCHES_HISTORY_KEY} AND object = ?", *astuple(stream), name)
        db.insert("topic_offsets", rows)


def find_newest_row_time(db: Transaction, stream: HistoryKey, rule: str, as_of: datetime) -> datetime | None:
    """The time of the newest row, as the last run that could measure this promise saw it."""
    query = f"""SELECT r.as_of, v.value FROM reports AS r JOIN verdicts AS v USING (report_id)
                WHERE {MATCHES_HISTORY_KEY} AND v.id = ? AND r.as_of <= ? AND v.value IS NOT NULL
                ORDER BY r.as_of DESC, report_id DESC LIMIT 1"""
    rows = db.query(query, *astuple(stream), rule, as_of)
    return rows[0]["as_of"] - timedelta(seconds=rows[0]["value"]) if rows else None
