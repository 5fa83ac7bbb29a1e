"""Measure a contract's rules on this machine. This is the DuckDB engine's entry point."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from contract_ops.common import progress
from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Table
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, MeasureKind
from contract_ops.engines.duckdb import sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.connection import connect, reusable_database
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.engines.duckdb.table_run import TableRun, open_and_count, translate_read_errors
from contract_ops.engines.interface import Engine, MeasureRequest
from contract_ops.engines.pushdown import plan_selection
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.server_side.reads import ServerReads
from contract_ops.engines.server_sql.dialects import UNSUPPORTED, USE_DUCKDB
from contract_ops.engines.table_versions import TableVersions
from contract_ops.model.measurements import Measurements, TableMeasurements, Unmeasured
from contract_ops.rules.rule import Rule
from contract_ops.sources.context import SourceContext
from contract_ops.sources.model import Selection, Source
from contract_ops.sources.registry import raise_if_changed
from contract_ops.sources.retry import SourceChangedError

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings
    from contract_ops.sources.databases.table import DatabaseTable

# These lock the database down or may read files, so they cannot share it with later evaluations.
_KINDS_NEEDING_OWN_DATABASE = {MeasureKind.SQL, MeasureKind.CONDITION, MeasureKind.FOREIGN_KEY, *AGGREGATE_KINDS}


class DuckDBEngine(Engine):
    """Measures in this process, with DuckDB."""

    def __init__(self, settings: Settings) -> None:
        """Take the settings, as every engine does. This one needs only the limits that each request carries."""

    def measure(self, request: MeasureRequest) -> Measurements:
        """Measure every rule of the request, without opening the tables that are cached and have not changed."""
        if request.table_cache is None:
            return _measure_tables(request)
        from contract_ops.engines.table_cache import TableCache  # slow to import, and a plain check never needs it

        with closing(TableVersions(request)) as versions:
            cache = TableCache(request, versions)
            with progress.step("looking for changes"):
                reused = cache.restore()
            measurements = _measure_tables(replace(request, reused_tables=tuple(reused)))
            cache.add_entries(measurements)
        return measurements | {table.name: _add_server_answers(request, table, each) for table, each in reused.items()}


def _measure_tables(request: MeasureRequest) -> dict[str, TableMeasurements | Unmeasured]:
    """Measure a request's tables. Retry once if a file changes during the scan, which says nothing about its data."""
    if not request.tables:
        return request.initial_measurements()
    attempt = _Attempt(request)
    attempt.run()
    if attempt.source_changed:
        attempt = _Attempt(request)
        attempt.run()
    return attempt.measurements


def _add_server_answers(
    request: MeasureRequest, table: Table, output: TableMeasurements
) -> TableMeasurements | Unmeasured:
    """Return a cached table's measurements with those of the SQL rules that its server runs. No row is fetched."""
    rules = [rule for rule in request.server_rules if rule.table is table]
    if not rules:
        return output
    from contract_ops.engines.server_sql.measure import ServerQueries  # imports sqlglot, which is slow

    with open_catalog(request) as catalog:
        catalog.selections[table] = Selection(spool_from_server=_spool_no_rows)
        try:
            relation = catalog.open(table)
        except SourceError as error:
            return Unmeasured(str(error))
        row_counts = WindowRowCounts(output.row_counts[None])
        plan = replace(request, rules=rules).plan_scan(table, output.schema, row_counts)
        scanner = Scanner(relation, row_counts, plan)
        with closing(ServerQueries(request, scanner)) as queries:
            for rule in plan.rules:
                queries.measure(rule)
    plan.complete(scanner.output, {})
    return replace(output, measurements=output.measurements | scanner.output.measurements)


def _spool_no_rows(source: Source, table: DatabaseTable) -> bool:
    """Give a source a table's columns alone."""
    table.spool(source, [])
    return True


class _Attempt:
    """One try at measuring a request, on one connection."""

    def __init__(self, request: MeasureRequest) -> None:
        self.request = request
        self.measurements = request.initial_measurements()
        self.source_changed = False
        self._runs: dict[Table, TableRun] = {}  # of the tables that could be read so far

    def run(self) -> None:
        """Measure the built-in rules of every table, and then the contract's own SQL.

        The SQL comes last because no more data can be opened once the sandbox is locked.
        """
        with open_catalog(self.request) as catalog:
            for table in self.request.tables:
                with self._isolate_source_errors(table), progress.step(table.name):
                    self._runs[table] = _measure_built_in_rules(self.request, catalog, table)
            with run_sandboxed(catalog, list(self._runs.values()), self.request.sql_timeout):
                for table, run in list(self._runs.items()):
                    with self._isolate_source_errors(table), progress.step(f"{table.name}: running the contract's SQL"):
                        run.measure_custom_sql()
                        raise_if_changed(*(relation.source for relation in run.relations_read))
            for table, run in self._runs.items():
                run.locate_failures()
                output = run.scanner.output
                output.topic_progress = catalog.topic_progress.get(table)
                run.plan.complete(output, run.parts_elsewhere)
                self.measurements[table.name] = output

    @contextmanager
    def _isolate_source_errors(self, table: Table) -> Iterator[None]:
        """Record a table as unmeasured if its source fails, so that the other tables are still measured."""
        try:
            yield
        except SourceError as error:
            if isinstance(error, SourceChangedError):
                self.source_changed = True
            self.measurements[table.name] = Unmeasured(str(error))
            self._runs.pop(table, None)


@contextmanager
def open_catalog(request: MeasureRequest) -> Iterator[Catalog]:
    """Open a connection for a request, and yield a catalog that reads only what the request's rules need."""
    kinds = {rule.kind for rule in request.local_rules}
    can_reuse_database = (
        request.location.is_in_memory and request.memory_limit is None and not kinds & _KINDS_NEEDING_OWN_DATABASE
    )
    connection = reusable_database.open_session() if can_reuse_database else connect(request.memory_limit)
    with SourceContext(connection, request.source_timeout) as context:
        catalog = Catalog(context, request.contract, request.location, with_undeclared=MeasureKind.SQL in kinds)
        selections = {
            table: plan_selection(request.contract, table, request.local_rules, request.windows, request.has_history)
            for table in request.contract.tables
        }
        apply_selections(catalog, request, selections)
        yield catalog


def apply_selections(catalog: Catalog, request: MeasureRequest, selections: Mapping[Table, Selection]) -> None:
    """Have a catalog read only these columns and rows, and still fewer from a database."""
    reads = ServerReads(request, catalog.context, catalog.foreign_keys)
    catalog.selections = {table: reads.narrow(table, selection) for table, selection in selections.items()}
    catalog.select_parent = reads.select_parent


@contextmanager
def run_sandboxed(catalog: Catalog, runs: Sequence[TableRun], timeout_seconds: float) -> Iterator[None]:
    """Lock the connection down and limit each statement's time, if any of the runs has custom SQL to measure."""
    if not any(run.has_custom_sql for run in runs):
        yield
        return
    sandbox.lock_down(catalog.connection, catalog.files)
    with sandbox.time_limit(catalog.connection, timeout_seconds):
        yield


def _measure_built_in_rules(request: MeasureRequest, catalog: Catalog, table: Table) -> TableRun:
    """Open a table, measure all its rules but those written in SQL, and profile it if there is a history."""
    with progress.step("reading"):
        relation, row_counts = open_and_count(catalog, table, request)
    plan = request.plan_scan(table, relation.schema, row_counts)
    if relation.source.unsent and any(map(plan.needs_rows_of, relation.source.unsent.rows)):
        # The rows that came are not read as the cached ones were, so the windows that stayed behind are needed too.
        catalog.select_again(table, replace(catalog.selections[table], reuses_windows=False))
        return _measure_built_in_rules(request, catalog, table)
    run = TableRun(catalog, relation, row_counts, plan, request.as_of_by_window)
    run.scanner.output.digests = relation.source.unsent.digests if relation.source.unsent else None
    with progress.step("checking rules"):
        in_server_dialect = _measure_in_server_dialect(request, run)
        run.measure_built_in([rule for rule in plan.rules if rule not in in_server_dialect], request.now)
    if plan.should_profile:
        from contract_ops.engines.duckdb.profiling.profiler import Profiler  # imports NumPy and Arrow, which is slow

        with translate_read_errors(relation), progress.step("profiling"):
            accumulators = Profiler(run.scanner, request.contract).accumulate()
            run.scanner.output.profiles = {window_key: accumulator.finish() for window_key, accumulator in accumulators}
    return run


def _measure_in_server_dialect(request: MeasureRequest, run: TableRun) -> list[Rule]:
    """Have the server run a table's SQL rules if they are in its dialect, and return those that DuckDB must not run."""
    rules = [rule for rule in run.plan.rules if rule.kind is MeasureKind.SQL]
    if not (rules and request.sql_dialect):
        return []
    if not request.server_rules:
        return [rule for rule in rules if _skip_if_misread(request, run, rule)]
    from contract_ops.engines.server_sql.measure import ServerQueries  # imports sqlglot, which is slow

    with closing(ServerQueries(request, run.scanner)) as queries:
        for rule in rules:
            queries.measure(rule)
    return rules


def _skip_if_misread(request: MeasureRequest, run: TableRun, rule: Rule) -> bool:
    """Skip a SQL rule on a batch if DuckDB would not read it as the server does, and return whether it is skipped."""
    from contract_ops.engines.server_sql.portability import find_difference

    dialect = request.sql_dialect
    try:
        difference = dialect and dialect is not UNSUPPORTED and find_difference(rule, dialect)
    except sandbox.RejectedSqlError:  # which DuckDB's own inspection reports
        return False
    if difference:
        reason = f"its SQL is in the server's dialect, and DuckDB would misread it in a batch ({difference})"
        run.scanner.record_unmeasured(rule, Unmeasured(f"{reason}; check the server itself, or {USE_DUCKDB}", "skip"))
    return bool(difference)
