"""Count the violations of many rules in few passes over a table, scope by scope.

Each rule arrives as a `RuleAggregate`. Those that look at the same rows share a query, which gives every rule's count
and first samples for each scope.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import duckdb

from contract_ops.common import sql
from contract_ops.contracts.model import Field, FieldPath
from contract_ops.engines.duckdb import row_ids, samples
from contract_ops.engines.duckdb.relation import ROW, ROW_POSITION, WINDOW, Relation
from contract_ops.engines.duckdb.row_counts import select_windows
from contract_ops.engines.duckdb.sandbox import describe_error
from contract_ops.engines.pushdown import can_skip_old_rows
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.engines.timeline import NOT_ASKED, NOT_YET
from contract_ops.model.measurements import MAX_SAMPLES, Scope, Unmeasured, ViolationCount
from contract_ops.rules.rule import Rule

if TYPE_CHECKING:
    from contract_ops.engines.duckdb.duplicate_hashes import HashArray

FIRST_OF_ROW = '"#first"'  # a column of the subquery that `count_violations` takes

_MIN_ROWS_TO_SPLIT = 200_000  # from here, a pass for each column is quicker than one pass for all
_MIN_ROWS_PER_FILE_TO_SPLIT = 20_000  # as every pass opens all the table's files
_MAX_PASSES = 32  # as each takes longer to plan the wider the table is
_MAX_RULES_PER_PASS = 150  # as DuckDB sets aside memory for each, however few the rows
_MAX_RULES_WITH_IDS = 10  # in one query, as each one's distinct ids take about 2 MB more
_RULES_THAT_READ_TEXT = ("enum", "format", "pattern")

_RowsByScope = dict[int, Sequence[Any]]  # a query's aggregates, by scope index
_WrapRows = Callable[[str], str]  # adds columns to a subquery


def _unwrapped(rows: str) -> str:
    """Return a subquery as it is."""
    return rows


@dataclass(frozen=True)
class RuleAggregate:
    """The SQL with which a scan counts and samples the rows that break one rule."""

    rule: Rule
    predicate: str  # true for a row that breaks the rule; exactly "FALSE" if none can, which spares the scan
    sample_values: dict[str, str] = field(default_factory=dict)  # the SQL of what a sample shows, by field path
    preferred_samples: str = "FALSE"  # true for the rows that make the most helpful samples
    warning_predicate: str = "FALSE"  # true for a row that does not break the rule, but makes it warn
    read_fields: tuple[Field, ...] = ()  # those that a condition names

    @property
    def counted(self) -> str:
        """SQL for the rows that the rule's result counts: those that break it, and those that make it warn."""
        return (
            self.predicate if self.warning_predicate == "FALSE" else f"({self.predicate} OR {self.warning_predicate})"
        )


@dataclass(frozen=True)
class FailingRows:
    """The SQL that finds again the rows which were counted for a rule."""

    predicate: str
    warning_predicate: str = "FALSE"
    wrap_rows: _WrapRows = _unwrapped
    read_fields: tuple[Field, ...] = ()

    @classmethod
    def at_positions(cls, positions: str) -> FailingRows:
        """Return the rows whose `ROW_POSITION` is among those that can be selected from `positions`."""
        return cls(f"({ROW_POSITION}) IN (SELECT ({ROW_POSITION}) FROM {positions})")


class Scanner:
    """Runs the counting queries of one table, and collects all its measurements in `output`."""

    def __init__(self, relation: Relation, row_counts: WindowRowCounts, plan: ScanPlan) -> None:
        """On a cluster, the relation and its row counts cover one task's files, and the plan covers the whole table."""
        self.relation = relation
        self.row_counts = row_counts
        self.plan = plan
        self.output = replace(plan.empty_measurements(), row_counts=row_counts.by_scope(plan.scopes))
        self.failing_rows: dict[Rule, FailingRows] = {}
        self.duplicate_hashes: dict[str, HashArray] = {}  # of the keys that a scan has already hashed, by their SQL
        self._is_known_readable = False
        self._awaiting_primary_keys: list[tuple[str, Scope]] = []  # keys of `output.measurements`
        self._scope_subqueries: dict[tuple[int, ...], str] = {}

    def scopes_for(self, rule: Rule) -> dict[Scope, int | None]:
        """Return the scopes in which a rule is to be measured, with their indexes. None stands for the whole table."""
        if not rule.windowed:
            return {None: None}
        return {self.plan.scopes[index]: index for index in self.plan.scopes_to_scan(rule)}

    def rows_for(self, rule: Rule) -> str:
        """Return a subquery with every row that could break a rule where it is counted."""
        if rule.windowed and not self.plan.counts_elsewhere(rule):
            return self.rows_in_scopes(self.plan.scopes_to_scan(rule))
        return self.relation.pruned_sql if can_skip_old_rows(rule, self.relation.time_column) else self.relation.sql

    def rows_in_scopes(self, scope_indexes: tuple[int, ...]) -> str:
        """Return a subquery for the rows of some scopes."""
        if scope_indexes not in self._scope_subqueries:
            self._scope_subqueries[scope_indexes] = select_windows(self.relation, self.row_counts, set(scope_indexes))
        return self._scope_subqueries[scope_indexes]

    def select_failing(self, rule: Rule, counts: Mapping[int, ViolationCount]) -> str:
        """Return a subquery for the rows that a measured rule's results report, by the SQL that counted them.

        `counts` are its measurements in the scopes that are wanted, by their indexes. The whole table has the index 0.
        """
        rows, predicate = self.describe_failing(rule, counts)
        return f"(FROM {rows} WHERE {predicate})"

    def describe_failing(self, rule: Rule, counts: Mapping[int, ViolationCount]) -> tuple[str, str]:
        """Return the subquery and the predicate on it that `select_failing` is made of."""
        failing = self.failing_rows[rule]
        rows = self.rows_in_scopes(tuple(sorted(counts))) if rule.windowed else self.rows_for(rule)
        predicate = failing.predicate
        if only_warning := [index for index, count in counts.items() if 0 < count.warnings == count.violations]:
            is_reported = sql.in_list(WINDOW, only_warning) if rule.windowed else "TRUE"
            predicate = f"{predicate} OR ({is_reported} AND {failing.warning_predicate})"
        return failing.wrap_rows(rows), f"({WINDOW} <> {NOT_YET} AND ({predicate}))"

    def record_unmeasured(self, rule: Rule, reason: Unmeasured) -> None:
        """Record that a rule is unmeasured, in every scope and in the whole table."""
        self.output.measurements |= self.plan.unmeasured_everywhere(rule, reason)

    def record_error(self, rule: Rule, error: Exception, private: bool) -> None:
        """Record that a rule is unmeasured because its SQL failed or was rejected, on data that may be `private`."""
        description = describe_error(error, private)
        self.record_unmeasured(rule, Unmeasured(f"the rule could not be measured: {description}"))

    def scan(self, aggregates: Sequence[RuleAggregate], wrap_rows: _WrapRows = _unwrapped) -> None:
        """Measure rules in as few queries as is quickest. `wrap_rows` may add columns to the subquery that is scanned.

        If a shared query fails although the data is readable, each of its rules is tried alone, so that only the
        broken one is lost. If the data is damaged, DuckDB's error is raised.
        """
        to_scan = []
        for aggregate in aggregates:
            self.failing_rows[aggregate.rule] = FailingRows(
                aggregate.predicate, aggregate.warning_predicate, wrap_rows, aggregate.read_fields
            )
            if aggregate.predicate == "FALSE" or not self._needs_scan(aggregate.rule):
                self._record_counts(aggregate.rule, {}, [])
            else:
                to_scan.append(aggregate)
        for rows, shared in self._plan_passes(to_scan):
            try:
                with_ids = self._finds_ids_in_pass(shared)
                self._run_pass(shared, wrap_rows(rows), with_ids)
                if self.plan.with_row_ids and not with_ids:
                    self._look_up_row_ids(shared, wrap_rows)
            except duckdb.Error as error:
                self._raise_if_data_is_damaged(error)
                if len(shared) == 1:
                    self.record_error(shared[0].rule, error, self.relation.source.private)
                else:
                    for aggregate in shared:
                        self.scan([aggregate], wrap_rows)

    def scan_screened(self, aggregates: Sequence[RuleAggregate], table: str) -> None:
        """Measure one column's rules from a table that has the position and the cell of every row which breaks one."""
        with_ids = self.plan.with_row_ids and not self.plan.identifying_paths
        self._run_pass(aggregates, table, with_ids)
        # Whoever looks for these rows again need not run a predicate on the others.
        may_be_kept = f"{ROW} IN (SELECT {ROW} FROM {table})"
        narrowed = [replace(own, predicate=f"CASE WHEN {may_be_kept} THEN {own.predicate} END") for own in aggregates]
        self.failing_rows |= {aggregate.rule: FailingRows(aggregate.predicate) for aggregate in narrowed}
        if self.plan.with_row_ids and not with_ids:
            self._look_up_row_ids(narrowed, _unwrapped)

    def count_rows_for(self, rule: Rule) -> int:
        """Return the number of rows in the scopes in which a rule is to be measured."""
        return sum(self.output.row_counts[scope] for scope in self.scopes_for(rule))

    def decode_stored_text(self, rules: Sequence[Rule]) -> None:
        """Read the text of the string fields that have `type` rules, which raises a DuckDB error unless it is UTF-8.

        A Parquet file's text is validated only when it is read, and a rule such as `required` need not read it.
        """
        decoded = {rule.field for rule in rules if rule.name in _RULES_THAT_READ_TEXT}
        lengths_by_rows: dict[str, list[str]] = defaultdict(list)
        for rule in rules:
            field = rule.field
            if rule.name != "type" or not field or field in decoded or field.type != "string":
                continue
            if (
                self.relation.source.files
                and self.relation.schema.fields[field].stored_types
                and self._needs_scan(rule)
            ):
                location = self.relation.locate(rule.field_path)
                lengths_by_rows[self.rows_for(rule)].append(location.map_cells(f"strlen({location.cell.raw})"))
        for rows, lengths in lengths_by_rows.items():
            self.relation.connection.execute(f"SELECT bit_xor(hash({', '.join(lengths)})) FROM {rows}").fetchall()

    def count_violations(
        self, rule: Rule, violating_rows: str, sample_values: dict[str, str], id_texts: Sequence[str], bucket: str
    ) -> None:
        """Measure a rule from a subquery of its violations, where only a row's first has `FIRST_OF_ROW` set.

        `id_texts` is the SQL of what a violation's id is made of, and `bucket` that of a time bucket of its window.
        """
        self.failing_rows[rule] = FailingRows.at_positions(violating_rows)
        counts_elsewhere = self.plan.counts_elsewhere(rule)
        is_elsewhere = f"{FIRST_OF_ROW} AND {WINDOW} = {NOT_ASKED}" if counts_elsewhere else "FALSE"
        expressions = [
            *_count_and_sample_sql(FIRST_OF_ROW, samples.sample_struct_sql(sample_values.values())),
            row_ids.lowest_ids_sql(id_texts if self.plan.with_row_ids else ()),
            f"histogram(CASE WHEN {is_elsewhere} THEN {bucket} END)",
        ]
        by_scope = self._aggregate_by_scope(expressions, violating_rows)
        self._record_counts(rule, {index: values[:2] for index, values in by_scope.items()}, list(sample_values))
        self._record_row_ids([rule], {index: [ids] for index, (_, _, ids, _) in by_scope.items()})
        if counts_elsewhere and self.plan.timeline:
            by_bucket = by_scope[NOT_ASKED][-1] if NOT_ASKED in by_scope else {}
            self.output.violations_elsewhere[rule.id] = self.plan.timeline.sum_by_window(by_bucket)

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

    def _needs_scan(self, rule: Rule) -> bool:
        """Return whether a rule has rows to look at. An empty closed window counts, as it still shows broken SQL."""
        return any(
            index is None or index < len(self.plan.windows) or self.output.row_counts[scope]
            for scope, index in self.scopes_for(rule).items()
        )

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
                shared = [aggregate for group in groups[first::passes] for aggregate in group]
                for start in range(0, len(shared), _MAX_RULES_PER_PASS):
                    yield rows, shared[start : start + _MAX_RULES_PER_PASS]

    def _is_worth_splitting(self, rule: Rule) -> bool:
        """Return whether a rule looks at so many rows that a pass for each column is quicker than one for all."""
        rows = self.count_rows_for(rule)
        return rows >= max(_MIN_ROWS_TO_SPLIT, _MIN_ROWS_PER_FILE_TO_SPLIT * self.relation.schema.files)

    def _run_pass(self, aggregates: Sequence[RuleAggregate], rows: str, with_ids: bool) -> None:
        """Measure several rules in one query. Few rows break any rule, so those are found first and then told apart."""
        expressions = []
        for aggregate in aggregates:
            sample = samples.sample_struct_sql(aggregate.sample_values.values(), aggregate.preferred_samples)
            expressions += _count_and_sample_sql(aggregate.counted, sample)
        ids = self._row_ids_sql(aggregates) if with_ids else {}
        by_scope = self._aggregate_by_scope([*expressions, *ids.values()], _breaking_any(rows, aggregates))
        for position, aggregate in enumerate(aggregates):
            own_columns = slice(2 * position, 2 * position + 2)
            own_values: _RowsByScope = {index: values[own_columns] for index, values in by_scope.items()}
            rule = aggregate.rule
            self._record_counts(rule, own_values, list(aggregate.sample_values))
            self._count_warnings(aggregate, rows)
            self._awaiting_primary_keys += [(rule.id, scope) for scope in self.scopes_for(rule)]
        self._record_row_ids(list(ids), by_scope)

    def _count_warnings(self, aggregate: RuleAggregate, rows: str) -> None:
        """Record how many of a rule's counted rows only make it warn. That takes a pass only if it counted any."""
        failing = list(self._failing_counts(aggregate.rule))
        if not failing or aggregate.warning_predicate == "FALSE":
            return
        by_scope = self._aggregate_by_scope(["count(*)"], f"{rows} WHERE {aggregate.warning_predicate}")
        for scope, index, count in failing:
            warnings = sum(found for (found,) in _groups_in(by_scope, index))
            self.output.measurements[aggregate.rule.id, scope] = replace(count, warnings=warnings)

    def _finds_ids_in_pass(self, aggregates: Sequence[RuleAggregate]) -> bool:
        """Return whether the pass that counts some rules' bad rows also gives them ids, which spares a second reading.

        It does unless it has few rows or many rules, as the ids have a fixed cost, or would have to read a key.
        """
        time_path = self.plan.timeline.time_path if self.plan.timeline else None
        needs_key = any(path != time_path for path in self.plan.identifying_paths)
        is_worth_it = len(aggregates) <= _MAX_RULES_WITH_IDS and self._is_worth_splitting(aggregates[0].rule)
        return self.plan.with_row_ids and is_worth_it and not needs_key

    def _row_ids_sql(self, aggregates: Sequence[RuleAggregate]) -> dict[Rule, str]:
        """Return an aggregate for the ids of each rule's bad rows, if there is anything to make them of."""
        return {
            aggregate.rule: row_ids.lowest_ids_sql(texts, aggregate.counted)
            for aggregate in aggregates
            if (texts := row_ids.row_texts(self.relation, self.plan.identifying_paths, aggregate.sample_values))
        }

    def _look_up_row_ids(self, aggregates: Sequence[RuleAggregate], wrap_rows: _WrapRows) -> None:
        """Give the counts of one pass the ids of their bad rows, by reading again only the scopes that have any."""
        failing = [aggregate for aggregate in aggregates if any(self._failing_counts(aggregate.rule))]
        for start in range(0, len(failing), _MAX_RULES_WITH_IDS):
            self._query_row_ids(failing[start : start + _MAX_RULES_WITH_IDS], wrap_rows)

    def _query_row_ids(self, failing: Sequence[RuleAggregate], wrap_rows: _WrapRows) -> None:
        """Give the counts of a few failing rules the ids of their bad rows, in one query."""
        ids = self._row_ids_sql(failing)
        if not ids:
            return
        indexes = {index for rule in ids for _, index, _ in self._failing_counts(rule)}
        in_scopes = tuple(sorted(index for index in indexes if index is not None))
        rows = self.rows_for(failing[0].rule) if None in indexes else self.rows_in_scopes(in_scopes)
        self._record_row_ids(list(ids), self._aggregate_by_scope(ids.values(), _breaking_any(wrap_rows(rows), failing)))

    def _failing_counts(self, rule: Rule) -> Iterator[tuple[Scope, int | None, ViolationCount]]:
        """Yield each scope in which a rule was just found to have violations, with its index and its count."""
        for scope, index in self.scopes_for(rule).items():
            count = self.output.measurements[rule.id, scope]
            if isinstance(count, ViolationCount) and count.violations:
                yield scope, index, count

    def _aggregate_by_scope(self, expressions: Iterable[str], rows: str) -> _RowsByScope:
        """Compute aggregate expressions for each scope index that has any of these rows, but for `NOT_YET`."""
        query = f"SELECT {WINDOW}, {', '.join(expressions)} FROM {rows} GROUP BY {WINDOW}"
        found = self.relation.connection.execute(query).fetchall()
        return {index: values for index, *values in found if index != NOT_YET}

    def _record_counts(self, rule: Rule, by_scope: _RowsByScope, sample_names: list[str]) -> None:
        """Record a rule's measurements, from its number of violations and its sample structs in each scope."""
        for scope, index in self.scopes_for(rule).items():
            groups = _groups_in(by_scope, index)
            violations = sum(count for count, _ in groups)
            structs = [struct for _, first_samples in groups for struct in first_samples or ()]
            self.output.measurements[rule.id, scope] = samples.count_with_samples(
                self.relation, violations, self.output.row_counts[scope], structs, sample_names
            )

    def _record_row_ids(self, rules: Sequence[Rule], by_scope: _RowsByScope) -> None:
        """Add to some rules' measurements the lowest ids of their bad rows, which are the last of the aggregates."""
        for column, rule in enumerate(rules, -len(rules)):
            for scope, index, count in self._failing_counts(rule):
                lowest = row_ids.merge_ids(values[column] for values in _groups_in(by_scope, index))
                self.output.measurements[rule.id, scope] = replace(count, row_ids=lowest)

    def _raise_if_data_is_damaged(self, error: duckdb.Error) -> None:
        """Read the whole table, once, to tell damaged data from a broken rule. A timeout is always the rule's."""
        if not self._is_known_readable and not isinstance(error, duckdb.InterruptException):
            self.relation.verify_readable()
            self._is_known_readable = True


def _breaking_any(rows: str, aggregates: Sequence[RuleAggregate]) -> str:
    """Return a FROM clause for those rows of a subquery that any of some rules counts."""
    return f"{rows} WHERE {' OR '.join(f'({aggregate.counted})' for aggregate in aggregates)}"


def _count_and_sample_sql(predicate: str, sample: str) -> list[str]:
    """Return aggregates for the number of rows that meet a predicate, and for the first of their samples."""
    # These use CASE, as FILTER clauses cost time that is quadratic in their number.
    return [f"count(CASE WHEN {predicate} THEN 1 END)", f"min(CASE WHEN {predicate} THEN {sample} END, {MAX_SAMPLES})"]


def _groups_in(by_scope: _RowsByScope, index: int | None) -> list[Sequence[Any]]:
    """Return the aggregates of one scope index if it has any, or with None, those of the whole table."""
    if index is None:
        return list(by_scope.values())
    return [by_scope[index]] if index in by_scope else []
