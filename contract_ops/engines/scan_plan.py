"""Decide which rules to measure in which windows of one table, and fill in the measurements that need no scan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract, Field, FieldPath, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.contracts.usage import is_within
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.timeline import Timeline
from contract_ops.model.measurements import (
    CachedWindow,
    ObservedSchema,
    Scope,
    TableMeasurements,
    Unmeasured,
    ViolationCount,
)
from contract_ops.model.results import Window
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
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
        timeline: Timeline | None,
        cached_windows: Mapping[Window, CachedWindow] | None,
        with_row_ids: bool,
        server_rules: Collection[Rule] = (),
    ) -> None:
        """`cached_windows` is None if there is no history. With a history, the table is profiled too.

        `server_rules` need none of the rows, so a window is not read again only because one of them is not cached.
        """
        self.schema = schema
        self.row_counts = row_counts
        self.timeline = timeline
        self.windows = timeline.windows if timeline else ()
        self.scopes = timeline.scopes if timeline else []
        self.with_row_ids = with_row_ids
        self.identifying_paths = _find_identifying_paths(contract, table)
        self.has_history = cached_windows is not None
        self.server_rules = server_rules
        self._all_rules = rules
        self._blocked = self._find_blocked_rules()
        self.rules = [rule for rule in rules if not rule.unmeasured and rule not in self._blocked]
        self.should_profile = cached_windows is not None and self._can_read_time_column()
        self._cacheable_rules: set[Rule] = set()
        self._cache_keys: dict[Window, str] = {}
        self._cache_hits: dict[Window, CachedWindow] = {}
        if cached_windows is not None and timeline:
            self._look_up_cache(contract, table, timeline, cached_windows)

    def scopes_of(self, rule: Rule | None) -> Sequence[Scope]:
        """Return the scopes in which a rule has measurements if it is windowed, or with None, those with profiles."""
        return self.scopes if rule and rule.windowed and rule.kind in ROW_LEVEL_KINDS else self.windows

    def scopes_to_scan(self, rule: Rule | None) -> tuple[int, ...]:
        """Return the indexes of the scopes in which a rule has to be measured, or with None, to be profiled."""
        reused = self._cache_hits if rule is None or rule in self._cacheable_rules else {}
        if rule and rule in self.server_rules:
            reused = {window: cached for window, cached in reused.items() if rule.id in cached.measurements}
        return tuple(index for index, scope in enumerate(self.scopes_of(rule)) if scope not in reused)

    def needs_rows_of(self, window: Window) -> bool:
        """Return whether a window is measured, and the cache does not stand in for its rows."""
        return window in self.scopes and window not in self._cache_hits

    def counts_elsewhere(self, rule: Rule) -> bool:
        """Return whether a rule's violations are also counted in the closed windows that were not asked for."""
        return self.has_history and rule.windowed and rule.kind in (MeasureKind.KEY, MeasureKind.FOREIGN_KEY)

    @property
    def needs_parts_elsewhere(self) -> bool:
        """Whether some files lack a column of a key, so that `complete` must know which windows they make up."""
        key_paths = (path for rule in self.rules if self.counts_elsewhere(rule) for path in rule.key_paths)
        return any(self.schema.fields[field].absent_parts for path in key_paths for field in path)

    def unmeasured_everywhere(self, rule: Rule, reason: Unmeasured) -> dict[tuple[str, Scope], Unmeasured]:
        """Return the measurements of a rule that cannot be measured in any scope, nor in the whole table."""
        return {(rule.id, scope): reason for scope in (None, *self.scopes_of(rule))}

    def blocking_reason(self, rule: Rule, needed_paths: Sequence[FieldPath]) -> Unmeasured | None:
        """Return why a rule that reads these fields cannot be measured, or None if the schema allows it.

        An unreadable field is an error of its `type` rule alone, and the other rules that need it are skipped.
        """
        if rule.unmeasured:
            return None
        if rule.name == "present":  # it reports its own field's absence, so it needs only the field's parents
            needed_paths = [field_path[:-1] for field_path in needed_paths]
        if self.timeline and rule.windowed:
            needed_paths = [*needed_paths, self.timeline.time_path]
        reason = unreadable_field_reason(self.schema, needed_paths)
        if reason is None or self._reports_ambiguity(rule):
            return reason
        return replace(reason, status="skip")

    def absence_reason(self, needed_paths: Sequence[FieldPath], scope_index: int) -> Unmeasured | None:
        """Return why these fields cannot be read in one scope, if all of its rows come from files without one."""
        fields = (field for field_path in needed_paths for field in field_path)
        absent = next((field for field in fields if scope_index in self._list_scopes_without(field)), None)
        return _absent_column_reason(absent) if absent else None

    def empty_measurements(self) -> TableMeasurements:
        """Return the table's schema and row counts, with no rule measured yet."""
        return TableMeasurements(
            self.schema,
            self.row_counts.by_scope(self.scopes),
            rows_before=self.row_counts.rows_before,
            has_uncounted_rows=self.row_counts.has_uncounted_rows,
            timeless_rows=self.row_counts.timeless_rows,
        )

    def complete(self, output: TableMeasurements, parts_elsewhere: Mapping[Window, Collection[int]]) -> None:
        """Add to a scan's output what took no scan: cached windows, blocked rules and rows that lack a column.

        If the plan `needs_parts_elsewhere`, they are the parts that have rows in each window that was not asked for.
        """
        if self._cache_keys and self.timeline:
            from contract_ops.engines import window_cache

            window_cache.restore(output, self._cache_hits)
            output.cached_windows = window_cache.build_entries(
                output, self._cache_keys, self._cacheable_rules, self.timeline.open_windows
            )
        for rule, reason in self._blocked.items():
            output.measurements |= self.unmeasured_everywhere(rule, reason)
        for rule in self.rules:
            if rule.name == "present" and rule.field and not self.schema.is_missing(rule.field):
                self._count_rows_without_column(rule, rule.field, output)
                self._skip_elsewhere_without_column(rule.field, output, parts_elsewhere)
                self._drop_metrics_without_column(rule.field, output)

    def _find_blocked_rules(self) -> dict[Rule, Unmeasured]:
        """Return why each rule that needs an absent or unreadable field cannot be measured."""
        reasons = {rule: self.blocking_reason(rule, rule.needed_paths) for rule in self._all_rules}
        return {rule: reason for rule, reason in reasons.items() if reason}

    def _can_read_time_column(self) -> bool:
        """Return whether the time column is present and readable, or is not needed."""
        return self.timeline is None or not unreadable_field_reason(self.schema, [self.timeline.time_path])

    def _reports_ambiguity(self, rule: Rule) -> bool:
        """Return whether this is the `type` rule of a field whose values can be read in two ways."""
        return bool(rule.name == "type" and rule.field and self.schema.fields[rule.field].ambiguity)

    def _look_up_cache(
        self, contract: Contract, table: Table, timeline: Timeline, cached_windows: Mapping[Window, CachedWindow]
    ) -> None:
        """Find the windows whose cached measurements still hold."""
        from contract_ops.engines import window_cache  # slow to import, and a plain check never needs it

        self._cacheable_rules = {rule for rule in self.rules if window_cache.is_cacheable(rule, contract)}
        self._cache_keys = window_cache.compute_cache_keys(contract, table, self.schema, self.row_counts, timeline)
        needing_rows = self._cacheable_rules.difference(self.server_rules)
        self._cache_hits = window_cache.find_hits(self._cache_keys, cached_windows, needing_rows)

    def _count_rows_without_column(self, present_rule: Rule, field: Field, output: TableMeasurements) -> None:
        """Measure a `present` rule in each window, for a column that only some files lack.

        Where all of a scope's rows come from such files, the rules that need the column are skipped in that scope.
        """
        absent_parts = self.schema.fields[field].absent_parts
        if not absent_parts:
            return
        rows_without = Counter[int]()
        for count in self.row_counts.by_file:
            if count.part in absent_parts:
                rows_without[count.window] += count.rows
        for index, window in enumerate(self.windows):
            output.measurements[present_rule.id, window] = ViolationCount(
                rows_without[index], output.row_counts[window]
            )
        scopes_without = self._list_scopes_without(field)
        for rule in self._windowed_rules_needing(field):
            for index, scope in enumerate(self.scopes_of(rule)):
                if index in scopes_without:
                    output.measurements[rule.id, scope] = _absent_column_reason(field)

    def _list_scopes_without(self, field: Field) -> set[int]:
        """Return the indexes of the scopes whose rows all come from files that lack a field's column."""
        absent_parts = set(self.schema.fields[field].absent_parts)
        counts = [count for count in self.row_counts.by_file if count.rows] if absent_parts else []
        with_column = {count.window for count in counts if count.part not in absent_parts}
        return {count.window for count in counts} - with_column

    def _drop_metrics_without_column(self, field: Field, output: TableMeasurements) -> None:
        """Remove the metrics of a field and its members from each window whose files all lack its column."""
        scopes_without = self._list_scopes_without(field)
        for index, window in enumerate(self.windows):
            if index in scopes_without and (profile := output.profiles.get(window)):
                kept = {path: each for path, each in profile.list_metrics().items() if not is_within(path, field.path)}
                output.profiles[window] = replace(profile, field_metrics=kept)

    def _skip_elsewhere_without_column(
        self, field: Field, output: TableMeasurements, parts_elsewhere: Mapping[Window, Collection[int]]
    ) -> None:
        """Drop the violations in each window that was not asked for, if measuring it would skip their rule."""
        absent_parts = set(self.schema.fields[field].absent_parts)
        for window, parts in parts_elsewhere.items():
            if absent_parts.issuperset(parts):
                for rule in self._windowed_rules_needing(field):
                    output.violations_elsewhere.get(rule.id, {}).pop(window, None)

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


def _find_identifying_paths(contract: Contract, table: Table) -> list[FieldPath]:
    """Return the unclassified fields that tell a table's rows apart: its primary key, or else its time column."""
    key_fields = [field for field in table.fields if field.key_position is not None and not field.contains_classified]
    if key_fields:
        return [(field,) for field in sorted(key_fields, key=lambda field: field.path)]
    time_column = contract.window.time_column_of(table) if contract.window else None
    return [time_column.field_path] if time_column and not time_column.field.contains_classified else []


def _absent_column_reason(field: Field) -> Unmeasured:
    """Return the reason for skipping a rule that needs a column which the data lacks."""
    return Unmeasured(f"the column {quote_value(field.path)} is absent", "skip", column_absent=True)
