"""What the shared scan computes for each rule."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from contract_ops.common import sql
from contract_ops.engines.duckdb.predicates import breaks
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.scan import Probe, Scanner
from contract_ops.model.measurements import Arrival
from contract_ops.rules.freshness import CLOCK_SKEW
from contract_ops.rules.rule import Rule


def row_probes(rules: Sequence[Rule], relation: Relation) -> list[Probe]:
    """A type that cannot be wrong is tested only if nothing else reads its column, which may still be damaged."""
    made = [row_probe(rule, relation) for rule in rules]
    read = {(p.rule.chain, p.rule.windowed) for p in made if p.rule.name != "type" and p.predicate != "FALSE"}
    needless = {(chain, windowed) for chain, windowed in read if len(chain) == 1 and chain[0] in relation.well_typed}
    return [
        Probe(p.rule, "FALSE") if p.rule.name == "type" and (p.rule.chain, p.rule.windowed) in needless else p
        for p in made
    ]


def row_probe(rule: Rule, relation: Relation) -> Probe:
    assert rule.field
    located = relation.locate(rule.chain)
    test = breaks(rule, located.cell, relation.connection, relation.type_of(located.cell))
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
        return Probe(
            rule, located.where(test), shown, sql.among(squeezed, ("".join(v.lower().split()) for v in allowed))
        )
    return Probe(rule, located.where(test), shown)


def measure_arrival(scanner: Scanner, rule: Rule, as_of: datetime, now: datetime) -> None:
    relation = scanner.relation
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

    select = f"SELECT {', '.join(aggregates)} FROM"
    newest, dated, future = None, 0, 0
    if rule.field is relation.clock:  # the quiet rows matter only if none is newer than they are
        newest, dated, future = relation.connection.execute(f"{select} {relation.recent}").fetchall()[0]
    if newest is None or sql.from_microseconds(newest) < relation.windows[0].start:
        newest, dated, future = relation.connection.execute(f"{select} {relation.sql}").fetchall()[0]
    moment = None if newest is None else sql.from_microseconds(newest)
    scanner.into.outcomes[rule.id, None] = Arrival(moment, scanner.into.rows[None], dated, future)
