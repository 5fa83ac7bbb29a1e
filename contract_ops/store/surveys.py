"""Store each windowed table's latest survey, against which the next run looks for changed windows."""

from __future__ import annotations

import json
from dataclasses import asdict, astuple

from contract_ops.model.results import HistoryKey
from contract_ops.model.surveys import StoredSurvey, TableSurvey
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY


def load(db: Transaction, history_key: HistoryKey) -> dict[str, StoredSurvey]:
    """Return a history's surveys, by object name."""
    rows = db.query(f"SELECT * FROM surveys WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    return {
        row["object"]: StoredSurvey(
            TableSurvey.from_bytes(bytes(row["body"])),
            row["definition"],
            row["full_check_at"],
            tuple(json.loads(row["unmeasured"])),
        )
        for row in rows
    }


def save(db: Transaction, history_key: HistoryKey, object_name: str, stored: StoredSurvey) -> None:
    """Store an object's survey in place of its last one."""
    db.query(f"DELETE FROM surveys WHERE {MATCHES_HISTORY_KEY} AND object = ?", *astuple(history_key), object_name)
    row = {
        **asdict(history_key),
        "object": object_name,
        "definition": stored.definition,
        "full_check_at": stored.full_check_at,
        "unmeasured": json.dumps(stored.unmeasured_ids),
        "body": stored.survey.to_bytes(),
    }
    db.insert("surveys", [row])
