"""Decide which failures to locate and by what, and record the segments that an engine's breakdowns show."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from contract_ops.contracts.model import Field, FieldPath, Table, iter_field_paths
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.contracts.segments import (
    explain_unfit_segment_field,
    is_declared_unique,
    list_declared_segment_fields,
)
from contract_ops.engines.foreign_keys import ForeignKeyResolver, UnusableTargetError
from contract_ops.engines.scan_plan import ScanPlan, unreadable_field_reason
from contract_ops.model.breakdowns import FILE_FIELD, Breakdown, Dimension
from contract_ops.model.concentration import MIN_FAILING_ROWS, find_concentration
from contract_ops.model.measurements import Scope, TableMeasurements, ViolationCount
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import Rule

MAX_LABEL_FIELDS = 20
MIN_LOCATED_RULES = 3  # in a table of any size
MAX_ROWS_READ = 5_000_000  # for more rules than that, added up over the rules
_LABEL_TYPES = ("string", "boolean", None, "integer")  # the likeliest to hold labels first

CountsByIndex = Mapping[int, ViolationCount]  # one rule's, by scope index; a table without windows has the index 0
Breakdowns = dict[tuple[str, int], Breakdown]  # by rule id and scope index


def select_failures(table: Table, plan: ScanPlan, output: TableMeasurements) -> Mapping[Rule, CountsByIndex]:
    """Return the counts of the rules that have just been measured, and that have too many failing rows.

    The time column's own rules are left out in a table with windows: they cover old rows too, of which a source need
    not read the other columns.
    """
    failures: dict[Rule, dict[int, ViolationCount]] = {}
    for rule in () if table.private else plan.rules:
        if rule.kind not in ROW_LEVEL_KINDS or (plan.timeline and not rule.windowed):
            continue
        for index in plan.scopes_to_scan(rule) if rule.windowed else (0,):
            count = output.measurements.get((rule.id, _scope_at(plan, index)))
            if isinstance(count, ViolationCount) and is_worth_locating(rule, count):
                failures.setdefault(rule, {})[index] = count
    return _keep_within_budget(failures)


def choose_dimensions(table: Table, plan: ScanPlan, foreign_keys: ForeignKeyResolver) -> dict[Dimension, FieldPath]:
    """Return the ways in which a table's rows may be divided, each with the field that it reads."""
    hidden = _find_keys_to_classified_fields(table, foreign_keys)
    usable = [
        path
        for path in iter_field_paths(table.fields)
        if not (explain_unfit_segment_field(path) or unreadable_field_reason(plan.schema, [path]) or path[-1] in hidden)
    ]
    declared = list_declared_segment_fields(table)
    labels = [path for path in usable if path[-1] in declared]
    likely = [path for path in usable if path not in labels and _may_hold_labels(path[-1], table)]
    labels += sorted(likely, key=lambda path: (path[-1].enum is None, _LABEL_TYPES.index(path[-1].type)))
    dimensions = {Dimension("label", path[-1].path): path for path in labels[:MAX_LABEL_FIELDS]}
    if plan.schema.files > 1:
        dimensions[Dimension("file", FILE_FIELD)] = ()
    return dimensions | _choose_time_dimensions(usable, plan)


def own_fields(rule: Rule, read_fields: Collection[Field]) -> set[str]:
    """Return the paths of the fields by which a rule's failures are not located, as it is they that make a row fail."""
    fields = (*read_fields, *rule.field_path[-1:])
    return {path[-1].path for path in iter_field_paths(fields)}


def record_concentrations(plan: ScanPlan, output: TableMeasurements, breakdowns: Breakdowns) -> None:
    """Give each count the segment that its breakdown shows, if that is of the very rows which were counted."""
    rules = {rule.id: rule for rule in plan.rules}
    for (rule_id, index), breakdown in breakdowns.items():
        key = rule_id, _scope_at(plan, index)
        count = output.measurements[key]
        if isinstance(count, ViolationCount) and (count.rows, count.reported) == (breakdown.rows, breakdown.failing):
            concentration = find_concentration(breakdown, favours_later_rows=rules[rule_id].kind is MeasureKind.KEY)
            output.measurements[key] = replace(count, concentration=concentration)


def _keep_within_budget(failures: Mapping[Rule, CountsByIndex]) -> dict[Rule, CountsByIndex]:
    """Return the failures with the most failing rows, as many as the rows may be tested again for."""
    worst_first = sorted(failures, key=lambda rule: -sum(count.reported for count in failures[rule].values()))
    kept: dict[Rule, CountsByIndex] = {}
    rows_read = 0
    for rule in worst_first:
        rows_read += sum(count.rows for count in failures[rule].values())
        if len(kept) < MIN_LOCATED_RULES or rows_read <= MAX_ROWS_READ:
            kept[rule] = failures[rule]
    return kept


def _scope_at(plan: ScanPlan, index: int) -> Scope:
    """Return the scope that has an index."""
    return plan.scopes[index] if plan.timeline else None


def is_worth_locating(rule: Rule, count: ViolationCount) -> bool:
    """Return whether a rule fails by having too many such rows, and some rows do not break it."""
    value = rule.value_for(count.reported, count.rows)
    is_too_many = not rule.limit.is_met_by(value) and all(value >= bound for bound in rule.limit.bounds)
    return is_too_many and MIN_FAILING_ROWS <= count.reported < count.rows


def _may_hold_labels(field: Field, table: Table) -> bool:
    """Return whether a field is of a type that labels have, and the contract does not say that each row has its own.

    This admits more than drift detection's choice of segment fields does: integers, untyped fields, UUIDs and URIs.
    """
    is_identifier = is_declared_unique(field, table) or field.options.get("format") == "email"
    return field.type in _LABEL_TYPES and not is_identifier


def _choose_time_dimensions(usable: Collection[FieldPath], plan: ScanPlan) -> dict[Dimension, FieldPath]:
    """Return the days and hours of the windows' time column, or else of the table's first timestamp or date."""
    times = [path for kind in ("timestamp", "date") for path in usable if path[-1].type == kind]
    if plan.timeline:
        times = [path for path in times if path[-1] is plan.timeline.time_path[-1]]
    if not times:
        return {}
    field = times[0][-1]
    dimensions = {Dimension("day", field.path): times[0]}
    if field.type == "timestamp":
        dimensions[Dimension("hour", field.path)] = times[0]
    return dimensions


def _find_keys_to_classified_fields(table: Table, foreign_keys: ForeignKeyResolver) -> set[Field]:
    """Return the fields of the foreign keys that are not known to refer to unclassified fields alone."""
    hidden = set()
    for key in table.foreign_keys:
        with suppress(UnusableTargetError):
            _, _, targets = foreign_keys.resolve(key.targets)
            if not any(target[-1].contains_classified for target in targets):
                continue
        hidden |= {source.field for name in key.fields if (source := foreign_keys.contract.resolve(name))}
    return hidden
