"""Measure a contract's rules on this machine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime

from contract_ops.common import progress
from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, Table
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb import sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.connection import connect, reusable_database
from contract_ops.engines.duckdb.row_counts import WindowRowCounts
from contract_ops.engines.duckdb.table_run import TableRun, open_and_count, translate_read_errors
from contract_ops.engines.pushdown import plan_selection
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.model.measurements import (
    Measurements,
    ObservedSchema,
    TableMeasurements,
    Unmeasured,
    WindowCache,
    WindowKey,
)
from contract_ops.model.results import Window
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.sources.registry import raise_if_changed
from contract_ops.sources.retry import SourceChangedError

_ATTEMPTS = 2
NOT_COVERED = Unmeasured("this object is not part of what was checked", "skip")


@dataclass(frozen=True, kw_only=True)
class MeasureRequest:
    contract: Contract
    rules: Sequence[Rule]
    location: DataLocation
    as_of: datetime
    now: datetime  # the real clock, by which rows are dated in the future
    windows: Sequence[Window] = ()
    window_cache: WindowCache | None = None  # with a history, which also asks for profiles
    sql_timeout: float = 60
    memory_limit: int | None = None

    @property
    def as_of_by_window(self) -> Mapping[WindowKey, datetime]:
        """The time at which each window is judged: an older one as it closed, the newest now."""
        windowing = self.contract.window
        times: dict[WindowKey, datetime] = {w: w.end + windowing.delay for w in self.windows[:-1] if windowing}
        return times | dict.fromkeys([None, *self.windows[-1:]], self.as_of)

    def rules_of(self, table: Table) -> list[Rule]:
        return [rule for rule in self.rules if rule.table is table]

    def plan_scan(self, table: Table, shape: ObservedSchema, census: WindowRowCounts) -> ScanPlan:
        windows = self.windows if self.contract.window and self.contract.window.time_column_of(table) else ()
        earlier = None if self.window_cache is None else self.window_cache.get(table.name, {})
        return ScanPlan(self.contract, table, self.rules_of(table), shape, census, windows, earlier)

    @contextmanager
    def open_catalog(self) -> Iterator[Catalog]:
        methods = {rule.kind for rule in self.rules}
        reusable = self.location.is_in_memory and not methods & {
            MeasureKind.SQL,
            MeasureKind.CONDITION,
            MeasureKind.FOREIGN_KEY,
        }
        reusable &= self.memory_limit is None
        with closing(reusable_database.session() if reusable else connect(self.memory_limit)) as connection:
            catalog = Catalog(connection, self.contract, self.location, MeasureKind.SQL in methods)
            catalog.selections = {
                table: plan_selection(self.contract, table, self.rules, self.windows) for table in self.contract.tables
            }
            yield catalog


def measure(request: MeasureRequest) -> Measurements:
    """A file that is replaced in the middle is no fault of its producer's, so that is tried again."""
    for _ in range(_ATTEMPTS):
        measured, moved = _attempt(request)
        if not moved:
            break
    return measured


def _attempt(request: MeasureRequest) -> tuple[Measurements, bool]:
    moved = False
    measured: dict[str, TableMeasurements | Unmeasured] = {table.name: NOT_COVERED for table in request.contract.tables}

    @contextmanager
    def costing(table: Table) -> Iterator[None]:
        nonlocal moved
        try:
            yield
        except SourceError as error:
            moved |= isinstance(error, SourceChangedError)
            measured[table.name] = Unmeasured(str(error))
            runs.pop(table, None)

    runs: dict[Table, TableRun] = {}
    with request.open_catalog() as catalog:
        for table in filter(request.location.covers, request.contract.tables):
            with costing(table), progress.step(table.name):
                runs[table] = _built_in(request, catalog, table)
        with run_sandboxed(catalog, list(runs.values()), request.sql_timeout):
            for table, run in list(runs.items()):
                with costing(table), progress.step(f"{table.name}: running the contract's SQL"):
                    run.measure_custom_sql()
                    raise_if_changed(*(relation.source for relation in run.relations_read))
        for table, run in runs.items():
            measured[table.name] = into = run.scanner.output
            into.topic_progress = catalog.progress.get(table)
            run.plan.complete(into)
    return measured, moved


def _built_in(request: MeasureRequest, catalog: Catalog, table: Table) -> TableRun:
    with progress.step("reading"):
        relation, census = open_and_count(catalog, table, request.rules_of(table), request.windows)
    run = TableRun(
        catalog, relation, census, request.plan_scan(table, relation.schema, census), request.as_of_by_window
    )
    with progress.step("checking rules"):
        run.measure_built_in(run.plan.rules, request.now)
    if run.plan.should_profile:
        from contract_ops.engines.duckdb.profiling.profiler import Profiler

        with translate_read_errors(relation), progress.step("profiling"):
            tallies = Profiler(run.scanner, request.contract).accumulate()
            run.scanner.output.profiles = {slot: tally.finish() for slot, tally in tallies}
    return run


@contextmanager
def run_sandboxed(catalog: Catalog, runs: Sequence[TableRun], seconds: float) -> Iterator[None]:
    if not any(run.conditions or run.queries for run in runs):
        yield
        return
    sandbox.lock_down(catalog.connection, catalog.files)
    with sandbox.time_limit(catalog.connection, seconds):
        yield
