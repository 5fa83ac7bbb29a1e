"""Write every row that breaks one rule to a file, with its place.

The rule is measured as `check` measures it, and the SQL that counted its rows then selects them. Only those rows are
ever held, and DuckDB spills them to disk if they are many.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.boundary import writers
from contract_ops.boundary.row_selection import RowSelection, find_row_rule
from contract_ops.boundary.source_rows import select_malformed_records, select_source_rows
from contract_ops.common import progress, tempdirs
from contract_ops.common.atomic_files import atomic_write
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.privacy import withhold_error_text
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb import sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.measure import apply_selections
from contract_ops.engines.duckdb.relation import ROW_POSITION
from contract_ops.engines.duckdb.table_run import TableRun, open_and_count
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.pushdown import plan_selection
from contract_ops.engines.server_sql.dialects import find_dialect
from contract_ops.model.measurements import Scope, Unmeasured, ViolationCount
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule
from contract_ops.sources.context import SourceContext
from contract_ops.sources.model import Selection
from contract_ops.sources.registry import detect_source_changes
from contract_ops.sources.retry import retry_once_if_changed


def write_failed_rows(
    contract: Contract,
    result_id: str,
    destination: Path,
    settings: Settings,
    *,
    data: Any = None,
    as_of: datetime | None = None,
    windows: Sequence[str] = (),
    all_rows: bool = False,
) -> tuple[int, RowSelection]:
    """Write the rows that break a rule, whole or not at all, and return their number and where they were looked for.

    `windows` are as `RowSelection.choose` takes them. Raises `ContractOpsError` if the rule counts no rows, or cannot
    be measured.
    """
    writers.check_format(destination)
    now = datetime.now(UTC)
    table = find_row_rule(contract, plan_rules(contract), result_id).table
    assert table
    location = DataLocation.for_contract(contract, settings.server, data, table.name)
    selection = RowSelection.choose(contract, location, result_id, as_of or now, windows, all_rows)
    rules = plan_rules(contract, location.server_name, windowed=bool(selection.closed_windows))
    rule = find_row_rule(contract, rules, result_id)
    request = MeasureRequest(
        contract=contract,
        rules=rules,
        location=location,
        as_of=as_of or now,
        now=now,
        windows=selection.closed_windows,
        open_windows=selection.open_windows,
        sql_timeout=settings.sql_timeout,
        sql_dialect=find_dialect(contract, location.server, settings),
        source_timeout=settings.source_timeout,
        memory_limit=settings.memory_limit,
    )
    if not rule.windowed:
        selection = replace(selection, scopes=[None])
    with progress.step(f"{contract.id}: finding the rows"):
        return retry_once_if_changed(lambda: _write(request, table, rule, selection.scopes, destination)), selection


def _write(request: MeasureRequest, table: Table, rule: Rule, scopes: Sequence[Scope], destination: Path) -> int:
    """Make one attempt at `write_failed_rows`, and return the number of rows."""
    with atomic_write(destination, private=True) as partial, _open_catalog(request, table, rule) as catalog:
        relation, row_counts = open_and_count(catalog, table, request)
        if rule.name == "wellFormed":
            query, count = select_malformed_records(relation.source, destination), relation.schema.malformed
        else:
            plan = request.plan_scan(table, relation.schema, row_counts)
            run = TableRun(catalog, relation, row_counts, plan, request.as_of_by_window)
            positions, count = _find_positions(run, request, rule, scopes, partial)
            query = select_source_rows(relation.source, positions, destination)
        if destination.resolve() in (Path(file).resolve() for file in catalog.files):
            raise ContractOpsError(f"{destination} is part of the data, and would be overwritten; name another file")
        writers.write_query(catalog.connection, query, partial, destination)
    return count


@contextmanager
def _open_catalog(request: MeasureRequest, table: Table, rule: Rule) -> Iterator[Catalog]:
    """Yield a catalog that reads every column of the rows which can break a rule, and translate DuckDB's errors."""
    contract = request.contract
    with (
        withhold_error_text(any(declared_table.has_private_values for declared_table in contract.tables)),
        SourceContext(connect(request.memory_limit), request.source_timeout) as context,
    ):
        with_undeclared = any(requested.kind is MeasureKind.SQL for requested in request.local_rules)  # as in `check`
        catalog = Catalog(context, contract, request.location, with_undeclared, rule.name == "wellFormed")
        selections = {
            declared_table: plan_selection(contract, declared_table, request.local_rules, request.windows)
            for declared_table in contract.tables
        }
        may_be_early = not rule.windowed and rule.kind is not MeasureKind.SCHEMA and selections[table].early_row_columns
        selections[table] = Selection() if may_be_early else replace(selections[table], columns=None)
        apply_selections(catalog, request, selections)
        try:
            with detect_source_changes(lambda: catalog.sources):
                yield catalog
        except duckdb.Error as error:
            reason = sandbox.describe_error(error, table.has_private_values or catalog.has_private_values)
            unread = ContractOpsError(f"the rows of {rule.id} could not be read: {reason}")
            raise tempdirs.as_resource_error(error) or unread from None


def _find_positions(
    run: TableRun, request: MeasureRequest, rule: Rule, scopes: Sequence[Scope], partial: Path
) -> tuple[str, int]:
    """Measure a rule, and return a temporary table with the positions of the rows that it counts, and their number."""
    connection = run.catalog.connection
    run.measure_built_in([rule] if rule in run.plan.rules else [], request.now)
    if run.has_custom_sql:
        sandbox.lock_down(connection, [*run.catalog.files, str(partial)])
        with sandbox.time_limit(connection, request.sql_timeout):
            run.measure_custom_sql()
    run.plan.complete(run.scanner.output, run.parts_elsewhere)
    failing = run.scanner.select_failing(rule, _read_counts(run, rule, scopes))
    positions = run.relation.source.stage(f"SELECT {ROW_POSITION} FROM {failing}")
    return positions, connection.execute(f"SELECT count(*) FROM {positions}").fetchall()[0][0]


def _read_counts(run: TableRun, rule: Rule, scopes: Sequence[Scope]) -> dict[int, ViolationCount]:
    """Return a rule's counts by scope index. Raises `ContractOpsError` if it is an error, or measured no row."""
    measurements = {scope: run.scanner.output.measurements[rule.id, scope] for scope in scopes}
    counts = {
        run.plan.scopes.index(scope) if scope else 0: count
        for scope, count in measurements.items()
        if isinstance(count, ViolationCount)
    }
    for reason in measurements.values():
        if isinstance(reason, Unmeasured) and (reason.status == "error" or not any(c.rows for c in counts.values())):
            raise ContractOpsError(f"{rule.id} could not be measured, so it has no rows to write: {reason.reason}")
    return counts
