"""Count the violations of many rules in few passes over a table, window by window.

Each rule arrives as a `RuleAggregate`. Those that look at the same rows share a query, which gives every rule's count
and first samples for each window.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb

from contract_ops.contracts.model import FieldPath
from contract_ops.engines.duckdb import samples
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.engines.duckdb.row_counts import select_windows
from contract_ops.engines.duckdb.sandbox import describe_error
from contract_ops.engines.pushdown import can_skip_old_rows
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.model.measurements import MAX_SAMPLES, Unmeasured, ViolationCount, WindowKey
from contract_ops.rules.rule import Rule

_MIN_ROWS_TO_SPLIT = 200_000  # from here, a pass for each column is quicker than one pass for all
_MIN_ROWS_PER_FILE_TO_SPLIT = 20_000  # as every pass opens all the table's files
_MAX_PASSES = 32  # as each takes longer to plan the wider the table is

_RowsByWindow = dict[int | None, Sequence[Any]]  # a query's aggregates, by window index


@dataclass(frozen=True)
class RuleAggregate:
    """The SQL with which a scan counts and samples the rows that break one rule."""

    rule: Rule
    predicate: str  # true for a row that breaks the rule; exactly "FALSE" if none can, which spares the scan
    sample_values: dict[str, str] = field(default_factory=dict)  # the SQL of what a sample shows, by field path
    preferred_samples: str = "FALSE"  # true for the rows that make the most helpful samples


class Scanner:
    """Runs the counting queries of one table, and collects all its measurements in `output`."""

    def __init__(
        self, relation: Relation, row_counts: WindowRowCounts, plan: ScanPlan, has_classified_fields: bool
    ) -> None:
        """On a cluster, the relation and its row counts cover one task's files, and the plan covers the whole table."""
        self.relation = relation
        self.row_counts = row_counts
        self.plan = plan
        self.output = replace(plan.empty_measurements(), row_counts=row_counts.by_window(relation.windows))
        self._has_classified_fields = has_classified_fields  # anywhere in the contract
        self._is_known_readable = False
        self._awaiting_primary_keys: list[tuple[str, WindowKey]] = []  # keys of `output.measurements`
        self._window_subqueries: dict[tuple[int, ...], str] = {}

    def windows_for(self, rule: Rule) -> dict[WindowKey, int | None]:
        """Return the windows in which a rule is to be measured, with their indexes. None stands for the whole table."""
        if not rule.windowed:
            return {None: None}
        return {self.relation.windows[index]: index for index in self.plan.windows_to_scan(rule)}

    def rows_for(self, rule: Rule) -> str:
        """Return a subquery with every row that could break a rule where it is measured."""
        if rule.windowed:
            return self.rows_in_windows(self.plan.windows_to_scan(rule))
        return self.relation.pruned_sql if can_skip_old_rows(rule, self.relation.time_column) else self.relation.sql

    def rows_in_windows(self, window_indexes: tuple[int, ...]) -> str:
        """Return a subquery for the rows of some windows."""
        if window_indexes not in self._window_subqueries:
            subquery = select_windows(self.relation, self.row_counts, set(window_indexes))
            self._window_subqueries[window_indexes] = subquery
        return self._window_subqueries[window_indexes]

    def record_unmeasured(self, rule: Rule, reason: Unmeasured) -> None:
        """Record that a rule is unmeasured, in every window and in the whole table."""
        self.output.measurements |= {(rule.id, window_key): reason for window_key in (None, *self.relation.windows)}

    def record_error(self, rule: Rule, error: Exception) -> None:
        """Record that a rule is unmeasured because its SQL failed or was rejected."""
        description = describe_error(error, self._has_classified_fields)
        self.record_unmeasured(rule, Unmeasured(f"the rule could not be measured: {description}"))

    def scan(self, aggregates: Sequence[RuleAggregate], wrap_rows: Callable[[str], str] | None = None) -> None:
        """Measure rules in as few queries as is quickest. `wrap_rows` may add columns to the subquery that is scanned.

        If a shared query fails although the data is readable, each of its rules is tried alone, so that only the
        broken one is lost. If the data is damaged, DuckDB's error is raised.
        """
        to_scan = []
        for aggregate in aggregates:
            if aggregate.predicate == "FALSE":
                self._record_counts(aggregate.rule, {}, [])
            elif self.windows_for(aggregate.rule):
                to_scan.append(aggregate)
        for rows, shared in self._plan_passes(to_scan):
            try:
                self._run_pass(shared, wrap_rows(rows) if wrap_rows else rows)
            except duckdb.Error as error:
                self._raise_if_data_is_damaged(error)
                if len(shared) == 1:
                    self.record_error(shared[0].rule, error)
                else:
                    for aggregate in shared:
                        self.scan([aggregate], wrap_rows)

    def count_violations(self, rule: Rule, violating_rows: str, sample_values: dict[str, str]) -> None:
        """Measure a rule from a subquery that holds each violating row once."""
        first_samples = f"min({samples.sample_struct_sql(sample_values.values())}, {MAX_SAMPLES})"
        by_window = self._aggregate_by_window(["count(*)", first_samples], violating_rows)
        self._record_counts(rule, by_window, list(sample_values))

    def add_primary_keys_to_samples(self) -> None:
        """Give the samples that `scan` has found so far their rows' primary keys.

        Looking the keys up afterwards reads them from only a few row groups.
        """
        measurements = self.output.measurements
        counts = {
            key: count for key in self._awaiting_primary_keys if isinstance(count := measurements[key], ViolationCount)
        }
        self._awaiting_primary_keys = []
        positions = {position for count in counts.values() for position in samples.sample_positions(count)}
        if primary_keys := samples.read_primary_keys(self.relation, positions):
            measurements |= {key: samples.with_primary_keys(count, primary_keys) for key, count in counts.items()}

    def _plan_passes(self, aggregates: Sequence[RuleAggregate]) -> Iterator[tuple[str, list[RuleAggregate]]]:
        """Yield a subquery and the aggregates to compute over it, for each pass. One column's rules stay together."""
        by_rows: dict[str, dict[FieldPath, list[RuleAggregate]]] = defaultdict(lambda: defaultdict(list))
        for aggregate in aggregates:
            column = aggregate.rule.field_path[:1]
            by_rows[self.rows_for(aggregate.rule)][column].append(aggregate)
        for rows, by_column in by_rows.items():
            groups = list(by_column.values())
            passes = min(len(groups), _MAX_PASSES) if self._is_worth_splitting(groups[0][0].rule) else 1
            for first in range(passes):
                yield rows, [aggregate for group in groups[first::passes] for aggregate in group]

    def _is_worth_splitting(self, rule: Rule) -> bool:
        """Return whether a rule looks at so many rows that a pass for each column is quicker than one for all."""
        rows = sum(self.output.row_counts[window_key] for window_key in self.windows_for(rule))
        return rows >= max(_MIN_ROWS_TO_SPLIT, _MIN_ROWS_PER_FILE_TO_SPLIT * self.relation.schema.files)

    def _run_pass(self, aggregates: Sequence[RuleAggregate], rows: str) -> None:
        """Measure several rules in one query. Few rows break any rule, so those are found first and then told apart."""
        expressions = []
        for aggregate in aggregates:
            sample = samples.sample_struct_sql(aggregate.sample_values.values(), aggregate.preferred_samples)
            # These use CASE, as FILTER clauses cost time that is quadratic in their number.
            expressions.append(f"count(CASE WHEN {aggregate.predicate} THEN 1 END)")
            expressions.append(f"min(CASE WHEN {aggregate.predicate} THEN {sample} END, {MAX_SAMPLES})")
        breaks_any = " OR ".join(f"({aggregate.predicate})" for aggregate in aggregates)
        by_window = self._aggregate_by_window(expressions, f"{rows} WHERE {breaks_any}")
        for position, aggregate in enumerate(aggregates):
            own_columns = slice(2 * position, 2 * position + 2)
            own_values: _RowsByWindow = {index: values[own_columns] for index, values in by_window.items()}
            rule = aggregate.rule
            self._record_counts(rule, own_values, list(aggregate.sample_values))
            self._awaiting_primary_keys += [(rule.id, window_key) for window_key in self.windows_for(rule)]

    def _aggregate_by_window(self, expressions: Iterable[str], rows: str) -> _RowsByWindow:
        """Compute aggregate expressions for each window that has any of these rows."""
        query = f"SELECT {WINDOW}, {', '.join(expressions)} FROM {rows} GROUP BY {WINDOW}"
        return {index: values for index, *values in self.relation.connection.execute(query).fetchall()}

    def _record_counts(self, rule: Rule, by_window: _RowsByWindow, sample_names: list[str]) -> None:
        """Record a rule's measurements, from its number of violations and its sample structs in each window."""
        for window_key, window_index in self.windows_for(rule).items():
            groups = list(by_window.values()) if window_index is None else [by_window.get(window_index, (0, None))]
            violations = sum(count for count, _ in groups)
            structs = [struct for _, first_samples in groups for struct in first_samples or ()]
            self.output.measurements[rule.id, window_key] = samples.count_with_samples(
                self.relation, violations, self.output.row_counts[window_key], structs, sample_names
            )

    def _raise_if_data_is_damaged(self, error: duckdb.Error) -> None:
        """Read the whole table, once, to tell damaged data from a broken rule. A timeout is always the rule's."""
        if not self._is_known_readable and not isinstance(error, duckdb.InterruptException):
            self.relation.verify_readable()
            self._is_known_readable = True
