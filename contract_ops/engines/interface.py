"""The `Engine` protocol, and the request that every engine takes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from contract_ops.contracts.model import Contract, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.engines.server_sql.dialects import Dialect
from contract_ops.engines.timeline import Timeline
from contract_ops.model.measurements import (
    CachedTable,
    Measurements,
    ObservedSchema,
    TableMeasurements,
    Unmeasured,
    WindowCache,
    WindowKey,
)
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule

_NOT_COVERED = Unmeasured("this object is not part of what was checked", "skip")


@dataclass(frozen=True, kw_only=True)
class MeasureRequest:
    """What an engine is asked to measure. It holds no connection, so it can be sent to another machine."""

    contract: Contract
    rules: Sequence[Rule]
    location: DataLocation
    as_of: datetime  # the time that the evaluation stands at, which may be in the past
    now: datetime  # the real time, by which rows count as dated in the future
    windows: Sequence[Window] = ()  # closed ones, oldest first, maybe with gaps; empty to measure the data whole
    open_windows: Sequence[Window] = ()  # those after the newest closed one, up to the one that contains `as_of`
    window_cache: WindowCache | None = None  # None without a history; any other value also asks for profiles
    table_cache: Mapping[str, CachedTable] | None = None  # by object name; None if no later run can use one
    reused_tables: Collection[Table] = ()  # those that need no measuring, as that cache has them
    sql_timeout: float = 60  # seconds, for each statement that runs the contract's own SQL
    sql_dialect: Dialect | None = None  # of the SQL rules, by the location's server; None for DuckDB's
    source_timeout: float  # seconds to wait for a server, and to retry its errors
    memory_limit: int | None = None  # MB

    @property
    def as_of_by_window(self) -> Mapping[WindowKey, datetime]:
        """The time at which each window is evaluated: when it closed, or `as_of` for the newest and the whole data."""
        times: dict[WindowKey, datetime] = {}
        if window_spec := self.contract.window:
            times = {window: window.end + window_spec.delay for window in self.windows[:-1]}
        return times | dict.fromkeys([None, *self.windows[-1:]], self.as_of)

    @property
    def tables(self) -> list[Table]:
        """The objects to measure, in the contract's order."""
        return [
            table for table in self.contract.tables if self.location.covers(table) and table not in self.reused_tables
        ]

    @property
    def has_history(self) -> bool:
        """Whether the measurements will be kept, and compared with those of other runs."""
        return self.window_cache is not None

    @property
    def server_rules(self) -> list[Rule]:
        """The SQL rules that the server runs itself."""
        runs_sql = self.sql_dialect is not None and self.location.batches is None
        return [rule for rule in self.rules if runs_sql and rule.kind is MeasureKind.SQL]

    @property
    def local_rules(self) -> list[Rule]:
        """All the other rules, which decide what has to be fetched."""
        server_rules = self.server_rules
        return [rule for rule in self.rules if rule not in server_rules]

    def timeline_of(self, table: Table) -> Timeline | None:
        """Return the scopes in which an object is measured, or None if it is measured whole."""
        window_spec = self.contract.window
        if not (window_spec and self.windows and (time_column := window_spec.time_column_of(table))):
            return None
        not_yet = (self.as_of, self.now) if self.open_windows and self.as_of < self.now else None
        by_name = self.location.left_out
        left_out = tuple((field, by_name[field.name]) for field in table.fields if field.name in by_name)
        return Timeline(window_spec, time_column.field_path, self.windows, self.open_windows, not_yet, left_out)

    def rules_of(self, table: Table) -> list[Rule]:
        """Return the rules that belong to one object."""
        return [rule for rule in self.rules if rule.table is table]

    def initial_measurements(self) -> dict[str, TableMeasurements | Unmeasured]:
        """Return the measurements that an engine starts from, in which every object is skipped until it is measured."""
        return {table.name: _NOT_COVERED for table in self.contract.tables}

    def plan_scan(self, table: Table, schema: ObservedSchema, row_counts: WindowRowCounts) -> ScanPlan:
        """Plan the scan of one object, once its columns and row counts are known."""
        cached_windows = None if self.window_cache is None else self.window_cache.get(table.name, {})
        return ScanPlan(
            self.contract,
            table,
            self.rules_of(table),
            schema,
            row_counts,
            self.timeline_of(table),
            cached_windows,
            with_row_ids=self.has_history and self.location.can_be_read_again,
            server_rules=self.server_rules,
        )


class Engine(Protocol):
    """Something that measures a contract's rules. `registry` lists the implementations."""

    def measure(self, request: MeasureRequest) -> Measurements:
        """Measure every rule of the request, and return an entry for each object of its contract.

        An object or a rule that cannot be measured does not raise: it comes back as `Unmeasured`, with the reason.
        """
