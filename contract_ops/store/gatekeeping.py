"""The gate's recorded verdicts."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from contract_ops.store.database import Transaction
from contract_ops.summaries import GateRecord, Stop


def record(db: Transaction, verdict: dict[str, Any], at: datetime) -> None:
    """The same change, judged again on a later push, is kept once."""
    text = json.dumps(verdict)
    if not db.query("SELECT 1 FROM gate_verdicts WHERE verdict = ?", text):
        db.insert("gate_verdicts", [{"contract": verdict["contract"], "judged_at": at, "verdict": text}])


def gate_record(db: Transaction) -> GateRecord:
    rows = db.query("SELECT * FROM gate_verdicts ORDER BY judged_at")
    verdicts = [(row["judged_at"], json.loads(row["verdict"])) for row in rows]
    stops: dict[tuple[object, ...], Stop] = {}
    for at, verdict in verdicts:
        for change in (each for each in verdict["changes"] if each["breaking"] and verdict["verdict"] == "blocked"):
            subject = ".".join(filter(None, [change["object"], change["field"]])) or verdict["contract"]
            stop = Stop(verdict["contract"], at, f"{subject}: {change['message']}", tuple(change["consumers"]))
            stops.setdefault((stop.contract, verdict["old_version"], stop.change), stop)
    return GateRecord(sum(bool(verdict["changes"]) for _, verdict in verdicts), list(stops.values()))
