"""Reuse all the measurements of a table that has not changed, so that it is not even opened.

A table's cache key covers its version, the versions of the tables that its rules read, the windows that are asked for,
and all else that affects how it is measured. If the key differs, `window_cache` may still spare some of its windows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines import window_cache
from contract_ops.engines.duckdb.aggregates import future_begins_at
from contract_ops.engines.foreign_keys import ForeignKeyResolver, UnusableTargetError
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.pushdown import plan_selection
from contract_ops.engines.table_versions import TableVersion, TableVersions
from contract_ops.model.aggregates import Aggregates
from contract_ops.model.measurements import (
    CachedTable,
    FreshnessMetric,
    Measurement,
    Measurements,
    SqlMetric,
    TableMeasurements,
    Unmeasured,
    ViolationCount,
)
from contract_ops.rules.rule import Rule
from contract_ops.rules.windows import RECHECKED_WINDOWS


@dataclass(frozen=True)
class _State:
    """A table's cache key at one moment, and its own version."""

    cache_key: str
    version: TableVersion


class TableCache:
    """The cached tables of one request. Call `restore` before measuring the others, and `add_entries` afterwards."""

    def __init__(self, request: MeasureRequest, versions: TableVersions) -> None:
        self._request = request
        self._versions = versions
        self._foreign_keys = ForeignKeyResolver(request.contract, request.location)
        self._server_rules = set(request.server_rules)
        self._missed: dict[Table, _State] = {}

    def restore(self) -> dict[Table, TableMeasurements]:
        """Return the measurements of the unchanged tables. Those of the SQL that a server runs are still to be made."""
        restored = {}
        for table in self._request.tables:
            state = self._find_state(table)
            if state is None:
                continue
            cached = (self._request.table_cache or {}).get(table.name)
            if cached and cached.cache_key == state.cache_key and self._is_freshness_unchanged(table, cached):
                output = restored[table] = cached.to_measurements(table)
                output.schema.transfer = state.version.transfer
                output.cached_windows = dict((self._request.window_cache or {}).get(table.name, {}))
            else:
                self._missed[table] = state
        return restored

    def add_entries(self, measurements: Measurements) -> None:
        """Give each measured table what to cache of it, unless it has changed since `restore` looked at it."""
        for table, before in self._missed.items():
            output = measurements[table.name]
            if not isinstance(output, TableMeasurements) or before.version.rows not in (None, output.row_counts[None]):
                continue
            kept = self._select_storable(table, output)
            after = kept and self._find_state(table)
            if kept and after and after.cache_key == before.cache_key:
                output.cached_table = CachedTable.of(before.cache_key, kept)

    def _find_state(self, table: Table) -> _State | None:
        """Return a table's present state, or None if its measurements cannot be reused."""
        request, server = self._request, self._request.location.server
        if server is None or not self._may_be_asked_again(table):
            return None
        try:
            version = self._find_version(table, server)
            others = list(self._find_versions_of_others(table, server)) if version else []
        except (SourceError, UnusableTargetError):  # measuring it will report why
            return None
        if version is None or None in others:
            return None
        rules = [
            (rule.id, rule.kind, rule.windowed, rule.field and rule.field.path, rule.argument)
            for rule in request.rules_of(table)
        ]
        timeline = request.timeline_of(table)
        windows = timeline and (list(timeline.windows), list(timeline.open_windows), timeline.left_out)
        definition = window_cache.hash_definition(request.contract, table)
        parts = (definition, duckdb.__version__, server, rules, windows, version.identity, others)
        return _State(window_cache.hash_value(parts), version)

    def _may_be_asked_again(self, table: Table) -> bool:
        """Return whether a later run may need the same measurements of the same rows."""
        rules = self._request.rules_of(table)
        timeline = self._request.timeline_of(table)
        if timeline and (timeline.not_yet or len(timeline.windows) > RECHECKED_WINDOWS + 1):
            return False
        if timeline and self._server_rules.intersection(rules):
            return False
        return all(window_cache.is_deterministic(rule) for rule in rules if rule not in self._server_rules)

    def _find_version(self, table: Table, server: Server) -> TableVersion | None:
        """Return a table's own version. A database that sends only changed windows is spared another scan for it."""
        request = self._request
        selection = plan_selection(request.contract, table, request.local_rules, request.windows, has_history=True)
        find = self._versions.of_files if selection.time_column else self._versions.find
        return find(request.contract, table, server)

    def _find_versions_of_others(self, table: Table, server: Server) -> Iterator[object]:
        """Yield the definition and version of each other table that a table's rules read, or None if it has none."""
        contract = self._request.contract
        rules = [rule for rule in self._request.rules_of(table) if rule not in self._server_rules]
        for other in dict.fromkeys(other for rule in rules for other in window_cache.list_named_tables(rule, contract)):
            yield _with_definition(contract, other, self._versions.find(contract, other, server))
        for rule in rules:
            if rule.kind is MeasureKind.FOREIGN_KEY:
                yield self._find_version_of_parent(rule, server)

    def _find_version_of_parent(self, rule: Rule, own_server: Server) -> object:
        """Return the definition and version of the columns that a foreign key refers to, or None if they have none."""
        contract, parent, field_paths = self._foreign_keys.resolve(rule.argument)
        if parent is rule.table:
            return ()
        server = own_server if contract is self._request.contract else self._foreign_keys.location_of(contract).server
        columns = [field_path[0] for field_path in field_paths]
        version = self._versions.find(contract, parent, server, columns) if server else None
        return _with_definition(contract, parent, version)

    def _is_freshness_unchanged(self, table: Table, cached: CachedTable) -> bool:
        """Return whether each freshness rule would find the same newest row, and the same rows in the future."""
        as_of, now = self._request.as_of, self._request.now
        for rule in self._request.rules_of(table):
            metric = cached.measured.measurements.get((rule.id, None))
            if isinstance(metric, FreshnessMetric):
                assert rule.field and metric.holds_until
                if (metric.newest or as_of) > as_of or future_begins_at(rule.field, as_of, now) >= metric.holds_until:
                    return False
        return True

    def _select_storable(self, table: Table, output: TableMeasurements) -> TableMeasurements | None:
        """Return the measurements without a server's answers, or None if any of them must not be stored or reused."""
        rules = {rule.id: rule for rule in self._request.rules_of(table)}
        kept = {key: each for key, each in output.measurements.items() if rules[key[0]] not in self._server_rules}
        if output.schema.stand_ins or not all(_is_storable(rules[key[0]], each) for key, each in kept.items()):
            return None
        return replace(output, measurements=kept)


def _with_definition(contract: Contract, table: Table, version: TableVersion | None) -> object:
    """Return another table's version with all that affects how it is read, or None if it has no version."""
    return version and (window_cache.hash_definition(contract, table), version.identity)


def _is_storable(rule: Rule, measurement: Measurement) -> bool:
    """Return whether a measurement holds no private value, and is not an error that may pass."""
    match measurement:
        case FreshnessMetric():
            assert rule.field
            shows_private_time = rule.field.classified or (rule.field.private and measurement.future_rows > 0)
            return measurement.holds_until is not None and not shows_private_time
        case SqlMetric() | Aggregates():
            return not measurement.private
        case Unmeasured():
            return measurement.status == "skip"
    return isinstance(measurement, ViolationCount)
