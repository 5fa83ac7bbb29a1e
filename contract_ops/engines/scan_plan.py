"""Decide which rules to measure in which windows of one table, and fill in the measurements that need no scan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract, Field, FieldPath, Table
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.model.measurements import CachedWindow, ObservedSchema, TableMeasurements, Unmeasured, ViolationCount
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule


class ScanPlan:
    """What is left to scan in one table, once its columns and row counts are known.

    A rule is left out if a column that it needs is absent or unreadable, and a window if its cached measurements still
    hold. A plan holds no connection, so a cluster's driver can make it for the whole table and send it to each task.
    """

    def __init__(
        self,
        contract: Contract,
        table: Table,
        rules: Sequence[Rule],
        schema: ObservedSchema,
        row_counts: WindowRowCounts,
        windows: Sequence[Window],
        cached_windows: Mapping[Window, CachedWindow] | None,
    ) -> None:
        """`cached_windows` is None if there is no history. With a history, the table is profiled too."""
        self.schema = schema
        self.row_counts = row_counts
        self.windows = windows
        self._time_column = contract.window.time_column_of(table) if contract.window and windows else None
        self._all_rules = rules
        self._blocked = self._find_blocked_rules()
        self.rules = [rule for rule in rules if not rule.unmeasured and rule.id not in self._blocked]
        self.should_profile = cached_windows is not None and self._can_read_time_column()
        self._cacheable_rules: set[Rule] = set()
        self._cache_keys: dict[Window, str] = {}
        self._cache_hits: dict[Window, CachedWindow] = {}
        if cached_windows is not None and windows:
            self._look_up_cache(contract, table, cached_windows)

    def windows_to_scan(self, rule: Rule | None) -> tuple[int, ...]:
        """Return the indexes of the windows in which a rule has to be measured, or with None, to be profiled."""
        reused = self._cache_hits if rule is None or rule in self._cacheable_rules else {}
        return tuple(index for index, window in enumerate(self.windows) if window not in reused)

    def blocking_reason(self, rule: Rule, needed_paths: Sequence[FieldPath]) -> Unmeasured | None:
        """Return why a rule that reads these fields cannot be measured, or None if the schema allows it.

        An unreadable field is an error of its `type` rule alone, and the other rules that need it are skipped.
        """
        if rule.unmeasured:
            return None
        if rule.name == "present":  # it reports its own field's absence, so it needs only the field's parents
            needed_paths = [field_path[:-1] for field_path in needed_paths]
        if self._time_column and rule.windowed:
            needed_paths = [*needed_paths, self._time_column.field_path]
        reason = unreadable_field_reason(self.schema, needed_paths)
        if reason is None or self._reports_ambiguity(rule):
            return reason
        return replace(reason, status="skip")

    def empty_measurements(self) -> TableMeasurements:
        """Return the table's schema and row counts, with no rule measured yet."""
        return TableMeasurements(self.schema, self.row_counts.by_window(self.windows), self.row_counts.rows_before)

    def complete(self, output: TableMeasurements) -> None:
        """Add to a scan's output what took no scan: cached windows, blocked rules and rows that lack a column."""
        if self._cache_keys:
            from contract_ops.engines import window_cache

            window_cache.restore(output, self._cache_hits)
            output.cached_windows = window_cache.build_entries(output, self._cache_keys, self._cacheable_rules)
        for rule_id, reason in self._blocked.items():
            output.measurements |= {(rule_id, window_key): reason for window_key in (None, *self.windows)}
        for rule in self.rules:
            if rule.name == "present" and rule.field and not self.schema.is_missing(rule.field):
                self._count_rows_without_column(rule, rule.field, output)

    def _find_blocked_rules(self) -> dict[str, Unmeasured]:
        """Return, by rule id, why each rule that needs an absent or unreadable field cannot be measured."""
        reasons = {rule.id: self.blocking_reason(rule, rule.needed_paths) for rule in self._all_rules}
        return {rule_id: reason for rule_id, reason in reasons.items() if reason}

    def _can_read_time_column(self) -> bool:
        """Return whether the time column is present and readable, or is not needed."""
        return self._time_column is None or not unreadable_field_reason(self.schema, [self._time_column.field_path])

    def _reports_ambiguity(self, rule: Rule) -> bool:
        """Return whether this is the `type` rule of a field whose values can be read in two ways."""
        return bool(rule.name == "type" and rule.field and self.schema.fields[rule.field].ambiguity)

    def _look_up_cache(self, contract: Contract, table: Table, cached_windows: Mapping[Window, CachedWindow]) -> None:
        """Find the windows whose cached measurements still hold."""
        from contract_ops.engines import window_cache  # slow to import, and a plain check never needs it

        self._cacheable_rules = {rule for rule in self.rules if window_cache.is_cacheable(rule, contract)}
        self._cache_keys = window_cache.compute_cache_keys(contract, table, self.schema, self.row_counts, self.windows)
        self._cache_hits = window_cache.find_hits(self._cache_keys, cached_windows, self._cacheable_rules)

    def _count_rows_without_column(self, present_rule: Rule, field: Field, output: TableMeasurements) -> None:
        """Measure a `present` rule in each window, for a column that only some files lack.

        Where all of a window's rows come from such files, the rules that need the column are skipped in that window.
        """
        absent_parts = self.schema.fields[field].absent_parts
        if not absent_parts:
            return
        rows_without = Counter[int]()
        for count in self.row_counts.by_file:
            if count.part in absent_parts:
                rows_without[count.window] += count.rows
        dependent_rules = self._windowed_rules_needing(field)
        for index, window in enumerate(self.windows):
            rows = output.row_counts[window]
            output.measurements[present_rule.id, window] = ViolationCount(rows_without[index], rows)
            if rows > 0 and rows_without[index] == rows:
                output.measurements |= {(rule.id, window): _absent_column_reason(field) for rule in dependent_rules}

    def _windowed_rules_needing(self, field: Field) -> list[Rule]:
        """Return the windowed rules that read a field or one of its members."""
        return [
            rule
            for rule in self._all_rules
            if rule.windowed and any(field in field_path for field_path in rule.needed_paths)
        ]


def unreadable_field_reason(schema: ObservedSchema, field_paths: Sequence[FieldPath]) -> Unmeasured | None:
    """Return why the first absent or ambiguous field along these paths cannot be read, or None if all can."""
    for field_path in field_paths:
        for field in field_path:
            if schema.is_missing(field):
                return _absent_column_reason(field)
            if ambiguity := schema.fields[field].ambiguity:
                return Unmeasured(f"{quote_value(field.path)} in {schema.origin} cannot be read: {ambiguity}")
    return None


def _absent_column_reason(field: Field) -> Unmeasured:
    """Return the reason for skipping a rule that needs a column which the data lacks."""
    return Unmeasured(f"the column {quote_value(field.path)} is absent", "skip", column_absent=True)
