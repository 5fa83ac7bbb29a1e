"""Build what the scan of a table computes for each row rule, and measure freshness."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from contract_ops.common import sql
from contract_ops.contracts.model import Field
from contract_ops.engines.duckdb.predicates import violation_predicate, warning_predicate
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.scan import RuleAggregate, Scanner
from contract_ops.model.measurements import FreshnessMetric
from contract_ops.rules.freshness import MAX_CLOCK_SKEW
from contract_ops.rules.rule import Rule

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


def row_aggregates(rules: Sequence[Rule], relation: Relation) -> list[RuleAggregate]:
    """Return the aggregate of each row rule.

    Where a column's stored type cannot be wrong, `type` is tested only if no other rule reads the column: its data may
    still be damaged, and only reading it shows that.
    """
    aggregates = [row_aggregate(rule, relation) for rule in rules]
    readers = [
        aggregate.rule for aggregate in aggregates if aggregate.rule.name != "type" and aggregate.predicate != "FALSE"
    ]
    already_read = {(rule.field_path, rule.windowed) for rule in readers}

    def is_needless(rule: Rule) -> bool:
        is_well_typed = len(rule.field_path) == 1 and rule.field in relation.well_typed_fields
        return rule.name == "type" and is_well_typed and (rule.field_path, rule.windowed) in already_read

    return [
        RuleAggregate(aggregate.rule, "FALSE") if is_needless(aggregate.rule) else aggregate for aggregate in aggregates
    ]


def row_aggregate(rule: Rule, relation: Relation) -> RuleAggregate:
    """Return a row rule's predicate on whole rows, with the value to sample unless the field is private."""
    assert rule.field
    location = relation.locate(rule.field_path)
    sql_type = relation.type_of(location.cell)
    cell_predicate = violation_predicate(rule, location.cell, relation.connection, sql_type)
    aggregate = RuleAggregate(rule, location.any_cell(cell_predicate))
    if cell_warning := warning_predicate(rule, location.cell, sql_type):
        only_warns = f"({location.any_cell(cell_warning)} AND NOT {aggregate.predicate})"
        aggregate = replace(aggregate, preferred_samples=aggregate.predicate, warning_predicate=only_warns)
        cell_predicate = f"({cell_predicate} OR {cell_warning})"
    if rule.field.contains_private:
        return aggregate
    sample = location.first_match(location.cell.raw, cell_predicate)
    if rule.allowed_values and rule.field.type == "string":
        # Samples that miss an allowed value only in case or spaces come first, so that the message can say so.
        loose_sample = f"regexp_replace(lower({sample}), '\\s', '', 'g')"
        is_near_miss = sql.in_list(loose_sample, ("".join(value.lower().split()) for value in rule.allowed_values))
        aggregate = replace(aggregate, preferred_samples=is_near_miss)
    return replace(aggregate, sample_values={rule.field.path: sample})


def measure_freshness(scanner: Scanner, rule: Rule, as_of: datetime, now: datetime) -> None:
    """Record the newest time of an SLA's field up to `as_of`, and how many rows are dated in the future."""
    relation = scanner.relation
    select = _select_freshness(relation, rule, as_of, now)
    found: tuple[Any, ...] = (None,)
    timeline = relation.timeline
    if timeline and rule.field is relation.time_column:  # the rows that can be skipped matter only if none is newer
        found = relation.connection.execute(f"{select} {relation.pruned_sql}").fetchall()[0]
    if found[0] is None or (timeline and sql.from_microseconds(found[0]) < timeline.unbroken_since):
        found = relation.connection.execute(f"{select} {relation.sql}").fetchall()[0]
    newest, dated_rows, future_rows, following = found
    newest_time = None if newest is None else sql.from_microseconds(newest)
    next_time = _END_OF_TIME if following is None else sql.from_microseconds(following)
    is_settled = next_time > future_begins_at(rule.field_path[-1], as_of, now) and not relation.source.unsent
    if unsent := relation.source.unsent and relation.source.unsent.freshness.get(rule.id):
        newest_time = max(filter(None, (newest_time, unsent.newest)), default=None)
        dated_rows, future_rows = max(dated_rows, unsent.dated_rows), max(future_rows, unsent.future_rows)
    holds_until = next_time if is_settled else None
    metric = FreshnessMetric(newest_time, scanner.output.row_counts[None], dated_rows, future_rows, holds_until)
    scanner.output.measurements[rule.id, None] = metric


def future_begins_at(field: Field, as_of: datetime, now: datetime) -> datetime:
    """Return the time after which a field's value is misdated. It is already tomorrow in the easternmost zone."""
    return max(as_of, now) + MAX_CLOCK_SKEW + timedelta(hours=14 if field.type == "date" else 0)


def _select_freshness(relation: Relation, rule: Rule, as_of: datetime, now: datetime) -> str:
    """Return `SELECT newest time, dated rows, future rows, next time FROM`, to be followed by the rows to read."""
    location = relation.locate(rule.field_path)
    value = location.cell.value
    past_time = location.map_cells(f"CASE WHEN {value} <= {sql.literal(as_of)} THEN epoch_us({value}) END")
    bounded = f"least(epoch_us({value}), epoch_us({sql.literal(_END_OF_TIME)}))"
    later_time = location.map_cells(f"CASE WHEN {value} > {sql.literal(as_of)} THEN {bounded} END")
    if location.cell_list:
        past_time, later_time = f"list_max({past_time})", f"list_min({later_time})"
    is_future = f"{value} > {sql.literal(future_begins_at(rule.field_path[-1], as_of, now))}"
    dated_rows = f"count(CASE WHEN {location.any_cell(f'{value} IS NOT NULL')} THEN 1 END)"
    future_rows = f"count(CASE WHEN {location.any_cell(is_future)} THEN 1 END)"
    return f"SELECT max({past_time}), {dated_rows}, {future_rows}, min({later_time}) FROM"
