"""Measure one table's rules. A failure to measure is a value, and costs only the rules that it touches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import FieldPath, Table
from contract_ops.engines.duckdb import aggregates, custom_sql, keys, sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.row_counts import WindowRowCounts, count_rows_by_window
from contract_ops.engines.duckdb.scan import RuleAggregate, Scanner
from contract_ops.engines.pushdown import prunable_time_range
from contract_ops.engines.scan_plan import ScanPlan, unreadable_field_reason
from contract_ops.model.results import Window
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.sources.registry import raise_if_changed, unreadable_source_error


@contextmanager
def translate_read_errors(relation: Relation) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise_if_changed(relation.source)
        raise unreadable_source_error(relation.source.origin, error) from None


def open_and_count(
    catalog: Catalog, table: Table, rules: Sequence[Rule], windows: Sequence[Window]
) -> tuple[Relation, WindowRowCounts]:
    """The table, cut into windows if it has them. Raises SourceError."""
    relation, windowing = catalog.open(table), catalog.contract.window
    if windowing and windows and (column := windowing.time_column_of(table)):
        quiet = prunable_time_range(relation.time_column, rules, windows) if relation.time_column else None
        relation.assign_windows(windowing, column.field_path, windows, quiet)
    with translate_read_errors(relation):
        return relation, count_rows_by_window(relation)


class TableRun:
    """Measures the built-in rules first, and keeps the contract's own SQL for the sandbox."""

    def __init__(
        self,
        catalog: Catalog,
        relation: Relation,
        census: WindowRowCounts,
        agenda: ScanPlan,
        clock: custom_sql.WindowTimes,
    ):
        self.catalog, self.relation, self.plan, self.as_of_by_window = catalog, relation, agenda, clock
        secret = any(field.contains_classified for table in catalog.contract.tables for field in table.fields)
        self.scanner = Scanner(relation, census, agenda, secret)
        self.relations_read = [relation]  # and every table that its rules refer to
        self.conditions: list[RuleAggregate] = []
        self.queries: list[tuple[Rule, list[Relation]]] = []

    def measure_built_in(self, rules: Sequence[Rule], now: datetime) -> None:
        with translate_read_errors(self.relation):
            self.scanner.scan(
                aggregates.row_aggregates([rule for rule in rules if rule.kind is MeasureKind.ROWS], self.relation)
            )
            for rule in rules:
                with self._isolated(rule):
                    self._measure_alone(rule, now)
            self.scanner.add_primary_keys_to_samples()

    def _measure_alone(self, rule: Rule, now: datetime) -> None:
        connection, table = self.relation.connection, self.relation.table
        if rule.kind is MeasureKind.FRESHNESS:
            aggregates.measure_freshness(self.scanner, rule, self.as_of_by_window[None], now)
        elif rule.kind is MeasureKind.KEY:
            keys.measure_duplicates(self.scanner, rule)
        elif rule.kind is MeasureKind.FOREIGN_KEY:
            parent, targets = self.catalog.open_foreign_key_target(rule.argument)
            if why := unreadable_field_reason(parent.schema, targets):
                raise ValueError(why.reason)
            self.relations_read.append(parent)
            keys.measure_orphans(self.scanner, rule, parent, targets)
        elif rule.kind is MeasureKind.CONDITION:
            reach = sandbox.inspect_condition(connection, sandbox.expand_sql(rule.argument["expression"], rule, "NULL"))
            if not self._is_blocked(rule, custom_sql.referenced_fields(table, reach)):
                self.conditions.append(custom_sql.condition_aggregate(rule, self.relation, reach, self.as_of_by_window))
        elif rule.kind is MeasureKind.SQL:
            tables = self.catalog.contract.tables
            names = [name for each in tables for name in (each.physical_name, each.name)]
            reach = sandbox.inspect_query(connection, sandbox.expand_sql(rule.argument["query"], rule, "NULL"), names)
            if not self._is_blocked(rule, custom_sql.referenced_fields(table, reach)):
                others = [other for other in custom_sql.referenced_tables(tables, reach) if other is not table]
                self.queries.append((rule, [self.catalog.open(other) for other in others]))
                self.relations_read += self.queries[-1][1]

    def measure_custom_sql(self) -> None:
        with translate_read_errors(self.relation):
            self.scanner.scan(self.conditions, lambda rows: custom_sql.with_declared_names(self.relation, rows))
            self.scanner.add_primary_keys_to_samples()
        for rule, others in self.queries:
            with self._isolated(rule):
                custom_sql.measure_query(self.scanner, rule, others, self.as_of_by_window)

    @contextmanager
    def _isolated(self, rule: Rule) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, sandbox.RejectedSqlError) as error:
            self.scanner.record_error(rule, error)
        except (SourceError, ValueError) as error:
            self.scanner.record_unmeasured(rule, self.catalog.foreign_keys.explain_error(error))

    def _is_blocked(self, rule: Rule, needs: Sequence[FieldPath]) -> bool:
        if why := self.plan.blocking_reason(rule, needs):
            self.scanner.record_unmeasured(rule, why)
        return bool(why)
