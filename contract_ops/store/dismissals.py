"""Store the drift findings that people have dismissed as false alarms."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, astuple

from contract_ops.model.observations import Dismissal
from contract_ops.model.results import HistoryKey
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.observation_codec import decode_state, encode_state
from contract_ops.store.transaction import Transaction


def add(db: Transaction, history_key: HistoryKey, dismissal: Dismissal) -> None:
    """Store a dismissal."""
    row = {
        "object": dismissal.object,
        "field": dismissal.path,
        "finding": json.dumps(encode_state(dismissal.state)),
        "reason": dismissal.reason,
        "dismissed_by": dismissal.by,
        "dismissed_at": dismissal.at,
    }
    db.insert("dismissals", [asdict(history_key) | row])


def replace_all(db: Transaction, history_key: HistoryKey, dismissals: Iterable[Dismissal]) -> None:
    """Store these dismissals in place of all that a history has."""
    db.query(f"DELETE FROM dismissals WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    for dismissal in dismissals:
        add(db, history_key, dismissal)


def load(db: Transaction, history_key: HistoryKey) -> list[Dismissal]:
    """Return a history's dismissals, oldest first."""
    rows = db.query(
        f"SELECT * FROM dismissals WHERE {MATCHES_HISTORY_KEY} ORDER BY dismissed_at", *astuple(history_key)
    )
    return [
        Dismissal(
            object=row["object"],
            path=row["field"],
            state=decode_state(json.loads(row["finding"])),
            reason=row["reason"],
            by=row["dismissed_by"],
            at=row["dismissed_at"],
        )
        for row in rows
    ]
