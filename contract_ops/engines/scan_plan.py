"""What is left to measure in one table, once its columns and its census are known, and what follows from them alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract, FieldPath, Table
from contract_ops.engines.duckdb.row_counts import WindowRowCounts
from contract_ops.model.measurements import CachedWindow, ObservedSchema, TableMeasurements, Unmeasured, ViolationCount
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule


class ScanPlan:
    """It holds no connection, so a cluster's driver can make it for the whole table and send it to each task."""

    def __init__(
        self,
        contract: Contract,
        table: Table,
        rules: Sequence[Rule],
        shape: ObservedSchema,
        census: WindowRowCounts,
        windows: Sequence[Window],
        earlier: Mapping[Window, CachedWindow] | None,
    ) -> None:
        """With `earlier`, what history remembers of the windows, the table is profiled too."""
        self.schema, self.row_counts, self.windows, self.all_rules = shape, census, windows, rules
        self.time_column = contract.window.time_column_of(table) if contract.window and windows else None
        self.blocked = {rule.id: why for rule in rules if (why := self.blocking_reason(rule, rule.needed_paths))}
        self.rules = [rule for rule in rules if not rule.unmeasured and rule.id not in self.blocked]
        self.should_profile = earlier is not None and not (
            self.time_column and unreadable_field_reason(shape, [self.time_column.field_path])
        )
        self.cacheable_rules: set[Rule] = set()
        self.cache_keys: dict[Window, str] = {}
        self.cache_hits: dict[Window, CachedWindow] = {}
        if earlier is not None and windows:
            from contract_ops.engines import window_cache

            self.cacheable_rules = {rule for rule in self.rules if window_cache.is_cacheable(rule, contract)}
            self.cache_keys = window_cache.compute_cache_keys(contract, table, shape, census, windows)
            self.cache_hits = window_cache.find_hits(self.cache_keys, earlier, list(self.cacheable_rules))

    def windows_to_scan(self, rule: Rule | None) -> tuple[int, ...]:
        """The windows in which a rule, or else the profile, has to be measured."""
        reused = self.cache_hits if rule is None or rule in self.cacheable_rules else {}
        return tuple(index for index, window in enumerate(self.windows) if window not in reused)

    def blocking_reason(self, rule: Rule, needs: Sequence[FieldPath]) -> Unmeasured | None:
        if rule.unmeasured:
            return None
        if rule.name == "present":  # it is the rule that reports its own field's absence
            needs = [chain[:-1] for chain in needs]
        why = unreadable_field_reason(
            self.schema, [*needs, *([self.time_column.field_path] if self.time_column and rule.windowed else [])]
        )
        reports_it = rule.name == "type" and rule.field and self.schema.fields[rule.field].ambiguity
        return replace(why, status="skip") if why and not reports_it else why

    def empty_measurements(self) -> TableMeasurements:
        return TableMeasurements(self.schema, self.row_counts.by_window(self.windows), self.row_counts.rows_before)

    def complete(self, into: TableMeasurements) -> None:
        """Add everything that took no scan."""
        if self.cache_keys:
            from contract_ops.engines import window_cache as recall

            recall.restore(into, self.cache_hits)
            into.cached_windows = recall.build_entries(into, self.cache_keys, list(self.cacheable_rules))
        into.measurements |= {(rule, slot): why for rule, why in self.blocked.items() for slot in (None, *self.windows)}
        for present in self.rules:
            if present.name == "present" and present.field and not self.schema.is_missing(present.field):
                self._count_absence(present, into)

    def _count_absence(self, present: Rule, into: TableMeasurements) -> None:
        """A window whose rows all come from files without a column is not judged on it."""
        parts, lacking = self.schema.fields[present.field_path[-1]].absent_parts, Counter[int]()
        if not parts:
            return
        for each in self.row_counts.by_file:
            lacking[each.window] += each.rows * (each.part in parts)
        why = Unmeasured(f"the column {quote_value(present.field_path[-1].path)} is absent", "skip")
        affected = [r for r in self.all_rules if r.windowed and any(present.field in chain for chain in r.needed_paths)]
        for index, window in enumerate(self.windows):
            into.measurements[present.id, window] = ViolationCount(lacking[index], into.row_counts[window])
            if lacking[index] == into.row_counts[window] > 0:
                into.measurements |= {(rule.id, window): why for rule in affected}


def unreadable_field_reason(shape: ObservedSchema, needs: Sequence[FieldPath]) -> Unmeasured | None:
    for field in (field for chain in needs for field in chain):
        if shape.is_missing(field):
            return Unmeasured(f"the column {quote_value(field.path)} is absent", "skip")
        if ambiguity := shape.fields[field].ambiguity:
            return Unmeasured(f"{quote_value(field.path)} in {shape.origin} cannot be read: {ambiguity}")
    return None
