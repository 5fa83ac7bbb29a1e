"""Store each history's breaches: where its rules are known to fail."""

from __future__ import annotations

from dataclasses import asdict, astuple, replace

from contract_ops.model.breaches import Breach, BreachState
from contract_ops.model.results import HistoryKey, Window, format_iso
from contract_ops.rules.breaches import Breaches
from contract_ops.store import json_codec
from contract_ops.store.database import Transaction
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY
from contract_ops.store.transaction import in_stored_values


def load(db: Transaction, history_key: HistoryKey) -> Breaches:
    """Return a history's breaches, in any state, by rule id and scope."""
    rows = db.query(f"SELECT body FROM breaches WHERE {MATCHES_HISTORY_KEY}", *astuple(history_key))
    loaded = (json_codec.loads(Breach, row["body"]) for row in rows)
    return {breach.key: breach for breach in loaded}


def save(db: Transaction, history_key: HistoryKey, stored: Breaches, updated: Breaches) -> None:
    """Change a history's breaches from `stored` to `updated`, writing only those that differ."""
    outdated = [_name(breach) for key, breach in stored.items() if updated.get(key) != breach]
    if outdated:
        condition = f"{MATCHES_HISTORY_KEY} AND {in_stored_values('name', outdated)}"
        db.query(f"DELETE FROM breaches WHERE {condition}", *astuple(history_key))
    changed = [breach for key, breach in updated.items() if stored.get(key) != breach]
    rows = [asdict(history_key) | {"name": _name(breach), "body": json_codec.dumps(breach)} for breach in changed]
    db.insert("breaches", rows)


def waive_open(db: Transaction, history_key: HistoryKey, reason: str) -> list[Breach]:
    """Waive every open breach of a history, and return those."""
    stored = load(db, history_key)
    waived = {
        key: replace(breach, state=BreachState.WAIVED, waiver=reason)
        for key, breach in stored.items()
        if breach.state is BreachState.OPEN
    }
    save(db, history_key, stored, {**stored, **waived})
    return list(waived.values())


def _name(breach: Breach) -> str:
    """Return a text that identifies a breach within its history."""
    rule_id, scope = breach.key
    if isinstance(scope, Window):
        return f"{format_iso(scope.start)}/{format_iso(scope.end)} {rule_id}"
    return f"{scope.value if scope else 'all rows'} {rule_id}"
