"""What the shared scan computes for each rule."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from contract_ops.common import sql
from contract_ops.engines.duckdb.predicates import violation_predicate
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.scan import RuleAggregate, Scanner
from contract_ops.model.measurements import FreshnessMetric
from contract_ops.rules.freshness import MAX_CLOCK_SKEW
from contract_ops.rules.rule import Rule


def row_aggregates(rules: Sequence[Rule], relation: Relation) -> list[RuleAggregate]:
    """A type that cannot be wrong is tested only if nothing else reads its column, which may still be damaged."""
    made = [row_aggregate(rule, relation) for rule in rules]
    read = {(p.rule.field_path, p.rule.windowed) for p in made if p.rule.name != "type" and p.predicate != "FALSE"}
    needless = {
        (chain, windowed) for chain, windowed in read if len(chain) == 1 and chain[0] in relation.well_typed_fields
    }
    return [
        RuleAggregate(p.rule, "FALSE")
        if p.rule.name == "type" and (p.rule.field_path, p.rule.windowed) in needless
        else p
        for p in made
    ]


def row_aggregate(rule: Rule, relation: Relation) -> RuleAggregate:
    assert rule.field
    located = relation.locate(rule.field_path)
    test = violation_predicate(rule, located.cell, relation.connection, relation.type_of(located.cell))
    shown = {} if rule.field.contains_classified else {rule.field.path: located.first_match(located.cell.raw, test)}
    allowed = (
        rule.argument
        if rule.name == "enum"
        else rule.argument.get("validValues")
        if rule.name == "invalidValues"
        else None
    )
    if allowed and shown and rule.field.type == "string":
        squeezed = f"regexp_replace(lower({shown[rule.field.path]}), '\\s', '', 'g')"
        return RuleAggregate(
            rule, located.any_cell(test), shown, sql.in_list(squeezed, ("".join(v.lower().split()) for v in allowed))
        )
    return RuleAggregate(rule, located.any_cell(test), shown)


def measure_freshness(scanner: Scanner, rule: Rule, as_of: datetime, now: datetime) -> None:
    relation = scanner.relation
    located = relation.locate(rule.field_path)
    value, horizon = located.cell.value, max(as_of, now) + MAX_CLOCK_SKEW
    past = located.map_cells(f"CASE WHEN {value} <= {sql.literal(as_of)} THEN epoch_us({value}) END")
    ahead = f"{value} > {sql.literal(horizon)}"
    if rule.field and rule.field.type == "date":  # it is already tomorrow somewhere
        ahead += " + INTERVAL 14 HOUR"
    aggregates = [
        f"max({f'list_max({past})' if located.cell_list else past})",
        f"count(CASE WHEN {located.any_cell(f'{value} IS NOT NULL')} THEN 1 END)",
        f"count(CASE WHEN {located.any_cell(ahead)} THEN 1 END)",
    ]

    select = f"SELECT {', '.join(aggregates)} FROM"
    newest, dated, future = None, 0, 0
    if rule.field is relation.time_column:  # the quiet rows matter only if none is newer than they are
        newest, dated, future = relation.connection.execute(f"{select} {relation.pruned_sql}").fetchall()[0]
    if newest is None or sql.from_microseconds(newest) < relation.windows[0].start:
        newest, dated, future = relation.connection.execute(f"{select} {relation.sql}").fetchall()[0]
    moment = None if newest is None else sql.from_microseconds(newest)
    scanner.output.measurements[rule.id, None] = FreshnessMetric(moment, scanner.output.row_counts[None], dated, future)
