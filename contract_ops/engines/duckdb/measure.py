"""Measure a contract's rules on this machine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime

from contract_ops.common import progress
from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, Table
from contract_ops.engines.data_location import Origin
from contract_ops.engines.duckdb import sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.connection import connect, kept_database
from contract_ops.engines.duckdb.row_counts import Census
from contract_ops.engines.duckdb.table_run import TableRun, counted_table, reading
from contract_ops.engines.pushdown import selection
from contract_ops.engines.scan_plan import Agenda
from contract_ops.model.measurements import Measurements, Memory, Shape, Slot, TableMeasurements, Unmeasured
from contract_ops.model.results import Window
from contract_ops.rules.rule import Method, Rule
from contract_ops.sources.registry import refuse_changed
from contract_ops.sources.retry import Moved

_ATTEMPTS = 2
NOT_COVERED = Unmeasured("this object is not part of what was checked", "skip")


@dataclass(frozen=True, kw_only=True)
class Request:
    contract: Contract
    rules: Sequence[Rule]
    origin: Origin
    as_of: datetime
    now: datetime  # the real clock, by which rows are dated in the future
    windows: Sequence[Window] = ()
    memory: Memory | None = None  # with a history, which also asks for profiles
    sql_timeout: float = 60
    memory_limit: int | None = None

    @property
    def clock(self) -> Mapping[Slot, datetime]:
        """The time at which each window is judged: an older one as it closed, the newest now."""
        windowing = self.contract.window
        times: dict[Slot, datetime] = {w: w.end + windowing.delay for w in self.windows[:-1] if windowing}
        return times | dict.fromkeys([None, *self.windows[-1:]], self.as_of)

    def rules_of(self, table: Table) -> list[Rule]:
        return [rule for rule in self.rules if rule.table is table]

    def agenda(self, table: Table, shape: Shape, census: Census) -> Agenda:
        windows = self.windows if self.contract.window and self.contract.window.column_of(table) else ()
        earlier = None if self.memory is None else self.memory.get(table.name, {})
        return Agenda(self.contract, table, self.rules_of(table), shape, census, windows, earlier)

    @contextmanager
    def catalog(self) -> Iterator[Catalog]:
        methods = {rule.method for rule in self.rules}
        reusable = self.origin.in_memory and not methods & {Method.SQL, Method.CONDITION, Method.REFERENCE}
        reusable &= self.memory_limit is None
        with closing(kept_database.session() if reusable else connect(self.memory_limit)) as connection:
            catalog = Catalog(connection, self.contract, self.origin, Method.SQL in methods)
            catalog.selections = {
                table: selection(self.contract, table, self.rules, self.windows) for table in self.contract.tables
            }
            yield catalog


def measure(request: Request) -> Measurements:
    """A file that is replaced in the middle is no fault of its producer's, so that is tried again."""
    for _ in range(_ATTEMPTS):
        measured, moved = _attempt(request)
        if not moved:
            break
    return measured


def _attempt(request: Request) -> tuple[Measurements, bool]:
    moved = False
    measured: dict[str, TableMeasurements | Unmeasured] = {table.name: NOT_COVERED for table in request.contract.tables}

    @contextmanager
    def costing(table: Table) -> Iterator[None]:
        nonlocal moved
        try:
            yield
        except SourceError as error:
            moved |= isinstance(error, Moved)
            measured[table.name] = Unmeasured(str(error))
            runs.pop(table, None)

    runs: dict[Table, TableRun] = {}
    with request.catalog() as catalog:
        for table in filter(request.origin.covers, request.contract.tables):
            with costing(table), progress.step(table.name):
                runs[table] = _built_in(request, catalog, table)
        with sandboxed(catalog, list(runs.values()), request.sql_timeout):
            for table, run in list(runs.items()):
                with costing(table), progress.step(f"{table.name}: running the contract's SQL"):
                    run.measure_contract_sql()
                    refuse_changed(*(relation.source for relation in run.read))
        for table, run in runs.items():
            measured[table.name] = into = run.scanner.into
            into.progress = catalog.progress.get(table)
            run.agenda.complete(into)
    return measured, moved


def _built_in(request: Request, catalog: Catalog, table: Table) -> TableRun:
    with progress.step("reading"):
        relation, census = counted_table(catalog, table, request.rules_of(table), request.windows)
    run = TableRun(catalog, relation, census, request.agenda(table, relation.shape, census), request.clock)
    with progress.step("checking rules"):
        run.measure(run.agenda.rules, request.now)
    if run.agenda.profiled:
        from contract_ops.engines.duckdb.profiling.profiler import Profiler

        with reading(relation), progress.step("profiling"):
            tallies = Profiler(run.scanner, request.contract).tally()
            run.scanner.into.profiles = {slot: tally.finish() for slot, tally in tallies}
    return run


@contextmanager
def sandboxed(catalog: Catalog, runs: Sequence[TableRun], seconds: float) -> Iterator[None]:
    if not any(run.conditions or run.queries for run in runs):
        yield
        return
    sandbox.lock_down(catalog.connection, catalog.files)
    with sandbox.time_limit(catalog.connection, seconds):
        yield
