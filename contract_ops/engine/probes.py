"""What the shared scan computes for each rule."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from contract_ops import sql
from contract_ops.engine.predicates import breaks
from contract_ops.engine.relation import PART, Relation
from contract_ops.engine.scan import Probe, counting
from contract_ops.measurements import Arrival, Count
from contract_ops.rules.freshness import CLOCK_SKEW
from contract_ops.rules.rule import Rule


def row_probe(rule: Rule, relation: Relation) -> Probe:
    assert rule.field
    located = relation.locate(rule.chain)
    test = breaks(rule, located.cell, relation.connection)
    shown = {} if rule.field.secret else {rule.field.path: located.first(located.cell.raw, test)}
    allowed = (
        rule.argument
        if rule.name == "enum"
        else rule.argument.get("validValues")
        if rule.name == "invalidValues"
        else None
    )
    if allowed and shown and rule.field.type == "string":
        squeezed = f"regexp_replace(lower({shown[rule.field.path]}), '\\s', '', 'g')"
        return counting(
            rule, located.where(test), shown, sql.among(squeezed, ("".join(v.lower().split()) for v in allowed))
        )
    return counting(rule, located.where(test), shown)


def absence_probe(rule: Rule, relation: Relation) -> Probe:
    """Counts each window's rows that come from files without the column."""
    assert rule.field
    lacking = sql.among(PART, relation.shape.fields[rule.field].absent_parts)
    return Probe(
        rule, [f"count(CASE WHEN {lacking} THEN 1 END)"], lambda groups, rows: Count(sum(g[0] for g in groups), rows)
    )


def arrival_probe(rule: Rule, relation: Relation, as_of: datetime, now: datetime) -> Probe:
    located = relation.locate(rule.chain)
    value, horizon = located.cell.value, max(as_of, now) + CLOCK_SKEW
    past = located.each(f"CASE WHEN {value} <= {sql.literal(as_of)} THEN epoch_us({value}) END")
    ahead = f"{value} > {sql.literal(horizon)}"
    if rule.field and rule.field.type == "date":  # it is already tomorrow somewhere
        ahead += " + INTERVAL 14 HOUR"
    aggregates = [
        f"max({f'list_max({past})' if located.many else past})",
        f"count(CASE WHEN {located.where(f'{value} IS NOT NULL')} THEN 1 END)",
        f"count(CASE WHEN {located.where(ahead)} THEN 1 END)",
    ]

    def outcome(groups: list[Sequence[Any]], rows: int) -> Arrival:
        newest = max((group[0] for group in groups if group[0] is not None), default=None)
        dated, future = (sum(group[position] for group in groups) for position in (1, 2))
        return Arrival(None if newest is None else sql.from_microseconds(newest), rows, dated, future)

    return Probe(rule, aggregates, outcome)
