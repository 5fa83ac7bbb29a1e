"""Measure one table's rules, by handing each to the code for its kind.

A failure to measure is recorded as `Unmeasured`, and costs only the rules that it touches.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import duckdb

from contract_ops.common import progress
from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Table
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, MeasureKind
from contract_ops.engines import locating
from contract_ops.engines.duckdb import aggregates, custom_sql, keys, sandbox
from contract_ops.engines.duckdb.breakdowns import break_down
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.declared_aggregates import AggregateQuery, inspect_aggregate_rule
from contract_ops.engines.duckdb.other_windows import find_parts_elsewhere
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.row_counts import count_rows_by_window
from contract_ops.engines.duckdb.scan import RuleAggregate, Scanner
from contract_ops.engines.duckdb.shapes.scanning import scan_by_shapes
from contract_ops.engines.foreign_keys import UnusableTargetError
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.pushdown import prunable_time_ranges
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.scan_plan import ScanPlan, unreadable_field_reason
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule
from contract_ops.sources.registry import raise_if_changed, unreadable_source_error


@contextmanager
def translate_read_errors(relation: Relation) -> Iterator[None]:
    """Turn a DuckDB error into a SourceError, which says that the source has changed or cannot be read."""
    try:
        yield
    except (duckdb.Error, OSError) as error:  # through an Arrow stream, DuckDB's errors come as OSError
        raise_if_changed(relation.source)
        raise unreadable_source_error(relation.source.origin, error, relation.source) from None


def open_and_count(catalog: Catalog, table: Table, request: MeasureRequest) -> tuple[Relation, WindowRowCounts]:
    """Open a table, assign its rows to scopes if it has a time column, and count them. Raises SourceError."""
    relation = catalog.open(table)
    if timeline := request.timeline_of(table):
        time_column = relation.time_column
        prunable = prunable_time_ranges(time_column, request.rules_of(table), timeline) if time_column else []
        relation.assign_scopes(timeline, prunable)
    with translate_read_errors(relation):
        return relation, count_rows_by_window(relation)


class TableRun:
    """Measures one table in two phases: the built-in rules, and then, in the sandbox, the contract's own SQL.

    The measurements collect in `scanner.output`.
    """

    def __init__(
        self,
        catalog: Catalog,
        relation: Relation,
        row_counts: WindowRowCounts,
        plan: ScanPlan,
        as_of_by_window: custom_sql.WindowTimes,
    ) -> None:
        self.catalog = catalog
        self.relation = relation
        self.plan = plan
        self.as_of_by_window = as_of_by_window
        self.scanner = Scanner(relation, row_counts, plan)
        self.relations_read = [relation]  # and every table that its rules refer to
        self.parts_elsewhere: dict[Window, set[int]] = {}  # for `ScanPlan.complete`
        self._conditions: list[RuleAggregate] = []
        self._queries: list[tuple[Rule, list[Relation]]] = []  # each SQL rule, with the other tables that it reads
        self._aggregates: list[AggregateQuery] = []

    @property
    def has_custom_sql(self) -> bool:
        """Whether any condition, query or aggregate is waiting for `measure_custom_sql`."""
        return bool(self._conditions or self._queries or self._aggregates)

    def measure_built_in(self, rules: Sequence[Rule], now: datetime) -> None:
        """Measure the built-in rules, and check and queue those that are written in SQL. Raises SourceError."""
        with translate_read_errors(self.relation):
            row_rules = [rule for rule in rules if rule.kind is MeasureKind.ROWS]
            key_rules = [rule for rule in rules if rule.kind is MeasureKind.KEY]
            row_aggregates = aggregates.row_aggregates(row_rules, self.relation)
            self.scanner.scan(scan_by_shapes(self.scanner, row_aggregates, key_rules))
            self.scanner.decode_stored_text(row_rules)
            for rule in rules:
                with self._isolate_errors(rule):
                    self._measure_or_queue(rule, now)
            self.scanner.add_primary_keys_to_samples()
            self.parts_elsewhere = find_parts_elsewhere(self.relation, self.plan)

    def measure_custom_sql(self) -> None:
        """Measure the queued conditions, queries and aggregates. The caller locks the sandbox first."""
        with translate_read_errors(self.relation):
            self.scanner.scan(self._conditions, lambda rows: custom_sql.with_declared_names(self.relation, rows))
            self.scanner.add_primary_keys_to_samples()
        for rule, other_relations in self._queries:
            with self._isolate_errors(rule):
                custom_sql.measure_query(self.scanner, rule, other_relations, self.as_of_by_window)
        for aggregate in self._aggregates:
            with self._isolate_errors(aggregate.rule):
                aggregate.measure()

    def locate_failures(self) -> None:
        """Look for the segment in which each failure's rows are. Call this once every rule is measured."""
        table, output = self.relation.table, self.scanner.output
        if failures := locating.select_failures(table, self.plan, output):
            with progress.step(f"{table.name}: locating failures"):
                dimensions = locating.choose_dimensions(table, self.plan, self.catalog.foreign_keys)
                breakdowns = break_down(self.scanner, failures, dimensions, is_whole_table=True)
                locating.record_concentrations(self.plan, output, breakdowns)

    def _measure_or_queue(self, rule: Rule, now: datetime) -> None:
        """Handle a rule that is not part of the shared scan. Kinds that need no query of their own are ignored."""
        match rule.kind:
            case MeasureKind.FRESHNESS:
                aggregates.measure_freshness(self.scanner, rule, self.as_of_by_window[None], now)
            case MeasureKind.KEY:
                keys.measure_duplicates(self.scanner, rule)
            case MeasureKind.FOREIGN_KEY:
                self._measure_foreign_key(rule)
            case MeasureKind.CONDITION:
                self._queue_condition(rule)
            case MeasureKind.SQL:
                self._queue_query(rule)
            case kind if kind in AGGREGATE_KINDS:
                self._queue_aggregate(rule)

    def _measure_foreign_key(self, rule: Rule) -> None:
        """Open the table that a foreign key refers to, and count the rows that have no match in it."""
        parent, targets = self.catalog.open_parent(rule)
        if unreadable := unreadable_field_reason(parent.schema, targets):
            raise UnusableTargetError(unreadable.reason)
        self.relations_read.append(parent)
        keys.measure_orphans(self.scanner, rule, parent, targets)

    def _queue_condition(self, rule: Rule) -> None:
        """Check that a condition is allowed and can be measured, and keep it for the sandbox."""
        names = custom_sql.inspect_condition_rule(self.relation, rule)
        if not self._skip_if_blocked(rule, names):
            self._conditions.append(custom_sql.condition_aggregate(rule, self.relation, names, self.as_of_by_window))

    def _queue_query(self, rule: Rule) -> None:
        """Check that a SQL rule is allowed and can be measured, open its tables, and keep it for the sandbox."""
        tables = self.catalog.contract.tables
        names = custom_sql.inspect_query_rule(self.relation, rule, tables)
        if self._skip_if_blocked(rule, names):
            return
        other_tables = [table for table in custom_sql.referenced_tables(tables, names) if table is not rule.table]
        other_relations = [self.catalog.open(table) for table in other_tables]
        self._queries.append((rule, other_relations))
        self.relations_read += other_relations

    def _queue_aggregate(self, rule: Rule) -> None:
        """Check that the aggregate of a metric or a reconciliation can be measured, and keep it for the sandbox."""
        names = inspect_aggregate_rule(self.relation, rule)
        is_reconciled_batch = rule.kind is MeasureKind.RECONCILIATION and self.catalog.location.batches is not None
        batch_windows = self.catalog.contract.window if is_reconciled_batch else None
        if not self._skip_if_blocked(rule, names):
            self._aggregates.append(AggregateQuery(self.scanner, rule, names, self.as_of_by_window, batch_windows))

    def _skip_if_blocked(self, rule: Rule, names: sandbox.ReferencedNames) -> bool:
        """Record a rule as unmeasured if its SQL names an absent or unreadable column, and return whether it does."""
        reason = self.plan.blocking_reason(rule, custom_sql.referenced_fields(self.relation.table, names))
        if reason:
            self.scanner.record_unmeasured(rule, reason)
        return reason is not None

    @contextmanager
    def _isolate_errors(self, rule: Rule) -> Iterator[None]:
        """Record a rule as unmeasured if measuring it fails, so that the other rules are still measured."""
        try:
            yield
        except (SourceError, UnusableTargetError) as error:
            self.scanner.record_unmeasured(rule, self.catalog.foreign_keys.explain_error(error))
        except (duckdb.Error, sandbox.RejectedSqlError, ValueError) as error:
            self.scanner.record_error(rule, error, self.catalog.has_private_values)
