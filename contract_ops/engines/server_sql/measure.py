"""Measure SQL rules on their server, one window at a time. Only each answer is fetched."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import groupby, islice
from typing import Any

from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.common.privacy import WITHHELD
from contract_ops.contracts.model import Table
from contract_ops.engines.duckdb.custom_sql import read_metric
from contract_ops.engines.duckdb.sandbox import OUT_OF_TIME, RejectedSqlError
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.server_side.time_steps import Step, StepRange, TimeColumn, TimeSteps, list_surveyed_columns
from contract_ops.engines.server_sql.answers import may_return_private_value
from contract_ops.engines.server_sql.dialects import UNSUPPORTED, USE_DUCKDB, describe_unsupported
from contract_ops.engines.server_sql.inspection import InspectedQuery, expand_query, inspect_query
from contract_ops.engines.server_sql.silent_errors import reject_cut_result, reject_row_ids, reject_unknown_zones
from contract_ops.engines.timeline import Timeline
from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule
from contract_ops.sources.databases.connecting import connect, database_of_server
from contract_ops.sources.databases.database import Database
from contract_ops.sources.databases.faults import Fault, fault_error
from contract_ops.sources.databases.session import Session
from contract_ops.sources.databases.table import DatabaseTable, read_in_snapshot
from contract_ops.sources.retry import with_retry

_NO_ROWS = "1 = 0"


class _QueryError(Exception):
    """The server refused a query, or failed on it. Its text is the server's own, and may quote a value."""

    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(cause)
        self.fault = fault


class ServerQueries:
    """Measures the SQL rules of one table that has been opened. Close it afterwards.

    They run in a session of their own, whose time limit is `sql_timeout`, and whose loss costs no other rule.
    """

    def __init__(self, request: MeasureRequest, scanner: Scanner) -> None:
        self._request = request
        self._scanner = scanner
        self._source = scanner.relation.source
        self._session: Session | None = None

    def measure(self, rule: Rule) -> None:
        """Record a rule's measurement in each of its scopes that is not cached, or why it has none."""
        try:
            self._measure(rule)
        except (RejectedSqlError, SourceError) as error:
            self._scanner.record_unmeasured(rule, Unmeasured(f"the rule could not be measured: {error}"))

    def close(self) -> None:
        """End the session, if one was needed."""
        if self._session:
            self._session.close()
            self._session = None

    def _measure(self, rule: Rule) -> None:
        """Inspect a rule's query, and run it. Raises RejectedSqlError or SourceError."""
        request, scanner, own_table = self._request, self._scanner, self._scanner.relation.table
        dialect = request.sql_dialect
        assert dialect and request.location.server
        if dialect is UNSUPPORTED:
            raise RejectedSqlError(describe_unsupported(request.location.server))
        query = inspect_query(expand_query(rule, dialect), request.contract.tables, dialect)
        named = [(field,) for field in own_table.fields if {field.name.lower(), field.column.lower()} & query.names]
        if reason := scanner.plan.blocking_reason(rule, named):
            scanner.record_unmeasured(rule, reason)
            return
        tables = [self._describe(table) for table in query.tables]
        reject_row_ids(query, {name.lower() for table in tables for name in _list_names(table)})
        selects = {table.declared: _select_columns(table, query) for table in tables}
        try:
            reject_unknown_zones(query, self._fetch)
            self._measure_scopes(rule, query, selects)
        except _QueryError as error:
            raise self._explain(error, query, selects) from None

    def _measure_scopes(self, rule: Rule, query: InspectedQuery, selects: Mapping[Table, str]) -> None:
        """Run a rule's query for each of its scopes. Raises _QueryError, RejectedSqlError or SourceError."""
        request, scanner, own_table = self._request, self._scanner, self._scanner.relation.table
        is_answer_private = may_return_private_value(query)
        answers: dict[str, list[tuple[object, ...]]] = {}  # as all the empty windows have the same query
        for scope, index in scanner.scopes_for(rule).items():
            window = None if index is None else scanner.relation.windows[index]
            conditions = {own_table: self._window_conditions.get(window, _NO_ROWS)} if window else {}
            sql = query.to_sql(_to_subqueries(selects, conditions), request.as_of_by_window[window])
            rows = answers[sql] = answers[sql] if sql in answers else self._fetch(sql)
            metric = read_metric(rows, scanner.output.row_counts[scope], is_answer_private)
            scanner.output.measurements[rule.id, scope] = metric

    def _describe(self, table: Table) -> DatabaseTable:
        """Return one of the contract's tables, as the run's own session sees it. Raises SourceError."""
        return read_in_snapshot(replace(self._source), self._request.contract, table, self._database(), lambda it: it)

    def _database(self, time_limit: float | None = None) -> Database:
        """Return the server's database. Raises SourceError."""
        server = self._request.location.server
        database = server and database_of_server(
            self._request.contract, server, self._source.context.pool.settings, time_limit
        )
        assert database
        return database

    @cached_property
    def _window_conditions(self) -> dict[Window, str]:
        """The condition for the rows of each window that has any. Raises RejectedSqlError or SourceError."""
        timeline, contract = self._scanner.relation.timeline, self._request.contract
        assert timeline
        table = self._describe(self._scanner.relation.table)
        if time := TimeColumn.find(table, timeline.time_path):
            steps = TimeSteps(self._source, table, time, timeline.spec)
            steps.align_with(timeline.windows)
            # The same columns as in the run's own summary, so that the session need not ask again.
            hashed = list_surveyed_columns(contract, time, table) if self._request.has_history else []
            if (found := steps.summarise(hashed)) is not None:
                ranges = _group_by_window(found, timeline)
                return {window: steps.narrow_inside_sql(of_window) for window, of_window in ranges.items()}
        raise RejectedSqlError(
            f"the server cannot tell the windows apart by {quote_value(timeline.time_path[-1].path)}; make that "
            f"a column of dates or timestamps (in SQLite, ISO 8601 with no 'format'), or {USE_DUCKDB}"
        )

    def _fetch(self, sql: str) -> list[tuple[object, ...]]:
        """Return a query's first two rows, which show whether it has more than one. Raises _QueryError."""
        if self._session is None:
            database = self._database(self._request.sql_timeout)
            self._session = with_retry(lambda: connect(database, self._source.origin), self._request.source_timeout)
        database, transfer = self._session.database, self._source.transfer
        assert transfer
        scanned_before = database.scanned_bytes or 0
        try:
            stream: Any = self._session.stream_rows(sql)
            with closing(stream):
                rows = [tuple(_to_number(value, database) for value in row) for row in islice(stream, 2)]
            if len(rows) <= 1:
                reject_cut_result(self._session)
        except RejectedSqlError:
            self.close()  # as MySQL keeps its warnings until a query reads a table
            raise
        except ContractOpsError:
            raise
        except Exception as error:  # the makers' clients raise their own errors through SQLAlchemy
            self.close()
            raise _QueryError(database.classify(error, is_connecting=False), database.redacted_cause(error)) from None
        transfer.summaries += len(rows)
        if database.scanned_bytes is not None:
            transfer.scanned_bytes = (transfer.scanned_bytes or 0) + database.scanned_bytes - scanned_before
        if len(rows) > 1:  # some drivers cannot go on after a result that was left unread
            self.close()
        return rows

    def _explain(self, error: _QueryError, query: InspectedQuery, selects: Mapping[Table, str]) -> Exception:
        """Return the error to report. Of private data, the server's words are shown only if it fails on no rows too."""
        if error.fault is Fault.TIMEOUT:
            return RejectedSqlError(OUT_OF_TIME)
        is_private = any(table.has_private_values for table in query.tables)
        if error.fault is not Fault.OTHER:
            remedy = self._database().remedies.get(error.fault)
            return fault_error(error.fault, self._source.origin, WITHHELD if is_private else str(error), remedy)
        if is_private:
            try:
                self._fetch(
                    query.to_sql(_to_subqueries(selects, dict.fromkeys(selects, _NO_ROWS)), self._request.as_of)
                )
            except _QueryError as without_rows:
                error = without_rows
            else:
                return RejectedSqlError(f"it failed on a value ({WITHHELD})")
        return RejectedSqlError(f"{query.dialect.name} refused it ({error}); correct the SQL, which is in its dialect")


def _group_by_window(steps: Sequence[Step], timeline: Timeline) -> dict[Window, list[StepRange]]:
    """Return the ranges of steps in each of a timeline's closed windows that has rows.

    These may be any periods, such as partitions, so a step's own `window` does not say which of them it is in.
    """
    starts = [timeline.first_value_from(window.start) for window in timeline.windows]
    ends = [timeline.first_value_from(window.end) for window in timeline.windows]

    def find_window(step: Step) -> Window | None:
        index = bisect_right(ends, step.start)
        return timeline.windows[index] if index < len(ends) and starts[index] <= step.start else None

    ranges: dict[Window, list[StepRange]] = {}
    for window, run in groupby(steps, find_window):  # a wall clock may come back to a window
        if window:
            numbers = [step.number for step in run]
            ranges.setdefault(window, []).append((numbers[0], numbers[-1] + 1))
    return ranges


def _list_names(table: DatabaseTable) -> list[str]:
    """Return the stored and the declared names of a table's columns."""
    return [*(column.name for column in table.columns), *(field.name for field in table.declared.fields)]


def _select_columns(table: DatabaseTable, query: InspectedQuery) -> str:
    """Return a SELECT of the columns that a query may read, under their declared and their stored names."""
    dialect = query.dialect
    as_compared = str if dialect.fold else str.lower
    columns: dict[str, tuple[str, str]] = {}  # each name and its SQL, by what no other name may equal
    for field in table.declared.fields:
        exact = next((column for column in table.columns if column.name == field.column), None)
        if column := exact or table.column_of(field):
            columns.setdefault(as_compared(field.name), (field.name, column.sql))
    for column in table.columns:
        columns.setdefault(as_compared(column.name), (column.name, column.sql))
    if dialect.fold:  # so that a declared name needs no quotes, whatever its case
        for field in table.declared.fields:
            if field.name in columns:
                columns.setdefault(dialect.fold(field.name), (dialect.fold(field.name), columns[field.name][1]))
    names, needs_all = query.names, query.reads_unnamed_columns
    needed = [
        f"{sql} AS {table.database.quote(name)}" for name, sql in columns.values() if needs_all or name.lower() in names
    ]
    return f"SELECT {', '.join(needed) or '1 AS contract_ops_row'} FROM {table.relation}"


def _to_subqueries(selects: Mapping[Table, str], conditions: Mapping[Table, str]) -> dict[Table, str]:
    """Return each table's SELECT in brackets, with the condition that it has."""
    return {
        table: f"({select} WHERE {conditions[table]})" if table in conditions else f"({select})"
        for table, select in selects.items()
    }


def _to_number(value: object, database: Database) -> object:
    """Return a value of an answer. PostgreSQL's driver gives a `numeric` as its text."""
    if isinstance(value, str) and database.sqlglot_dialect == "postgres":
        with suppress(InvalidOperation):
            number = Decimal(value)
            return number if number.is_finite() else value
    return value
