"""Store what the change gate keeps and needs: its results, and the consumers that an audit has seen in query logs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from contract_ops.contracts.model import Consumer
from contract_ops.model.status import BlockedChange, GateHistory
from contract_ops.store.database import Transaction
from contract_ops.store.reports import END_OF_TIME


def add(db: Transaction, gate_result: dict[str, Any], at: datetime) -> None:
    """Store a gate result, given in its JSON form. The same change, evaluated again on a later push, is kept once."""
    text = json.dumps(gate_result)
    if not db.query("SELECT 1 FROM gate_verdicts WHERE verdict = ?", text):
        db.insert("gate_verdicts", [{"contract": gate_result["contract"], "judged_at": at, "verdict": text}])


def has_results(db: Transaction, contract_id: str) -> bool:
    """Return whether the gate has ever stored a result for a contract."""
    return bool(db.query("SELECT 1 FROM gate_verdicts WHERE contract = ? LIMIT 1", contract_id))


def load_summary(db: Transaction, as_of: datetime | None = None) -> GateHistory:
    """Return how many changed contracts the gate had evaluated by `as_of`, and the breaking changes that it blocked.

    A change that was blocked several times against the same version is listed once, at its first time.
    """
    evaluated_changes = 0
    blocked: dict[tuple[object, ...], BlockedChange] = {}
    query = "SELECT * FROM gate_verdicts WHERE judged_at <= ? ORDER BY judged_at, contract, verdict"
    for row in db.query(query, as_of or END_OF_TIME):
        gate_result = json.loads(row["verdict"])
        if gate_result["changes"]:
            evaluated_changes += 1
        for change in _find_blocked_changes(gate_result, row["judged_at"]):
            blocked.setdefault((change.contract, gate_result["old_version"], change.change), change)
    return GateHistory(evaluated_changes, list(blocked.values()))


def _find_blocked_changes(gate_result: dict[str, Any], at: datetime) -> Iterator[BlockedChange]:
    """Yield the breaking changes of a gate result, if it was blocked."""
    contract_id = gate_result["contract"]
    for change in gate_result["changes"]:
        if change["breaking"] and gate_result["verdict"] == "blocked":
            subject = ".".join(filter(None, [change["object"], change["field"]])) or contract_id
            yield BlockedChange(contract_id, at, f"{subject}: {change['message']}", tuple(change["consumers"]))


def save_observed_consumers(
    db: Transaction, contract_id: str, consumers: Sequence[Consumer], at: datetime, replace_existing: bool
) -> None:
    """Store the fields that each consumer was seen to use.

    Pass `replace_existing` only if the evidence is complete, since it makes the store forget any other consumer.
    """
    if replace_existing:
        db.query("DELETE FROM observed_uses WHERE contract = ?", contract_id)
    stored_uses = set(_list_uses(load_observed_consumers(db).get(contract_id, ())))
    rows = [
        {"contract": contract_id, "reader": name, "field": field, "seen_at": at}
        for name, field in _list_uses(consumers)
        if (name, field) not in stored_uses
    ]
    db.insert("observed_uses", rows)


def _list_uses(consumers: Sequence[Consumer]) -> list[tuple[str, str]]:
    """Return a pair of consumer name and field for each field that each consumer uses."""
    return [(consumer.name, field) for consumer in consumers for field in consumer.uses or ()]


def load_observed_consumers(db: Transaction) -> dict[str, list[Consumer]]:
    """Return the consumers that audits have seen, with the fields that they use, by contract id."""
    rows = db.query("SELECT * FROM observed_uses ORDER BY contract, reader, field")
    consumers: dict[str, list[Consumer]] = {}
    for (contract_id, name), uses in groupby(rows, key=lambda row: (row["contract"], row["reader"])):
        consumers.setdefault(contract_id, []).append(Consumer(name=name, uses=tuple(row["field"] for row in uses)))
    return consumers
