"""What the gate keeps in the store: its verdicts, and the readers that an audit has observed."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from contract_ops.contracts.model import Consumer
from contract_ops.model.status import BlockedChange, GateHistory
from contract_ops.store.database import Transaction


def add(db: Transaction, verdict: dict[str, Any], at: datetime) -> None:
    """The same change, judged again on a later push, is kept once."""
    text = json.dumps(verdict)
    if not db.query("SELECT 1 FROM gate_verdicts WHERE verdict = ?", text):
        db.insert("gate_verdicts", [{"contract": verdict["contract"], "judged_at": at, "verdict": text}])


def has_results(db: Transaction, contract: str) -> bool:
    return bool(db.query("SELECT 1 FROM gate_verdicts WHERE contract = ? LIMIT 1", contract))


def save_observed_consumers(
    db: Transaction, contract: str, readers: Sequence[Consumer], at: datetime, replace_existing: bool
) -> None:
    """Only evidence that is complete may make the store forget a reader."""
    if replace_existing:
        db.query("DELETE FROM observed_uses WHERE contract = ?", contract)
    known = {(each.name, used) for each in load_observed_consumers(db).get(contract, ()) for used in each.uses or ()}
    pairs = [(each.name, used) for each in readers for used in each.uses or () if (each.name, used) not in known]
    db.insert(
        "observed_uses", [{"contract": contract, "reader": who, "field": used, "seen_at": at} for who, used in pairs]
    )


def load_observed_consumers(db: Transaction) -> dict[str, list[Consumer]]:
    rows = db.query("SELECT * FROM observed_uses ORDER BY contract, reader, field")
    found: dict[str, list[Consumer]] = {}
    for (contract, reader), group in groupby(rows, key=lambda row: (row["contract"], row["reader"])):
        found.setdefault(contract, []).append(Consumer(name=reader, uses=tuple(row["field"] for row in group)))
    return found


def load_summary(db: Transaction) -> GateHistory:
    rows = db.query("SELECT * FROM gate_verdicts ORDER BY judged_at, contract, verdict")
    verdicts = [(row["judged_at"], json.loads(row["verdict"])) for row in rows]
    stops: dict[tuple[object, ...], BlockedChange] = {}
    for at, verdict in verdicts:
        for change in (each for each in verdict["changes"] if each["breaking"] and verdict["verdict"] == "blocked"):
            subject = ".".join(filter(None, [change["object"], change["field"]])) or verdict["contract"]
            stop = BlockedChange(verdict["contract"], at, f"{subject}: {change['message']}", tuple(change["consumers"]))
            stops.setdefault((stop.contract, verdict["old_version"], stop.change), stop)
    return GateHistory(sum(bool(verdict["changes"]) for _, verdict in verdicts), list(stops.values()))
