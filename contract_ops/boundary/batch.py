"""Evaluate one batch row by row, to find which rows are accepted and which are rejected.

`open_batch` is the first step of `split`, `replay` and `stream`. It applies the predicates that `check` counts with, so
the four always agree on what a bad row is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.boundary.rejection_counts import count_by_window
from contract_ops.common import tempdirs
from contract_ops.common.errors import ContractOpsError, ResourceExhaustedError, SourceError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.common.privacy import withhold_error_text
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, ReaderOptions, Server, Sla, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb import sandbox
from contract_ops.engines.duckdb.aggregates import row_aggregate
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.custom_sql import with_declared_names
from contract_ops.engines.duckdb.relation import ROW, Relation
from contract_ops.engines.duckdb.row_filter import RowFilter
from contract_ops.engines.foreign_keys import UnusableTargetError
from contract_ops.engines.scan_plan import unreadable_field_reason
from contract_ops.model.measurements import TableMeasurements, ViolationCount
from contract_ops.model.results import Result
from contract_ops.rules.evaluate import evaluate_rule
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rejection_rate import Rejections, drop_old_windows, evaluate_rejection_rate
from contract_ops.rules.row_level import ROW_LEVEL_KINDS, Violation, rejects_rows
from contract_ops.rules.rule import Rule
from contract_ops.rules.schema import evaluate_schema
from contract_ops.sources.context import SourceContext
from contract_ops.sources.registry import detect_source_changes, open_table, unreadable_source_error

DEFAULT_MEMORY_LIMIT_MB = 450  # for DuckDB, unless the setting says otherwise; beyond it, DuckDB spills to disk

# Rules of these kinds need only the row itself, so all of them are applied in one scan.
_SINGLE_ROW_KINDS = (MeasureKind.ROWS, MeasureKind.CONDITION)
_INVALID_TEXT = "Invalid string encoding"  # DuckDB's words for a Parquet string that is not UTF-8


class UnreadableParentError(ContractOpsError):
    """The object that a foreign key refers to cannot be read, so no row can be accepted. No row is to blame."""


@dataclass(frozen=True)
class SandboxLimits:
    """The limits under which a contract's own SQL conditions run."""

    seconds: float
    files: Sequence[Path]  # besides the data, the only files that the connection may reach


class Batch:
    """One object's data, with every rule that rejects rows applied to it. Use `open_batch` to get one.

    `row_filter` knows which rows are bad and why. `row_count` and `rejected_count` include the malformed records.
    `remarks` tells of the foreign keys whose target the contract gives no place for, and which are not applied.
    """

    def __init__(
        self,
        catalog: Catalog,
        table: Table,
        now: datetime,
        published: Relation | None,
        limits: SandboxLimits,
        reject_unchecked: bool,
    ) -> None:
        self.contract = catalog.contract
        self.table = table
        self.now = now
        self.relation = catalog.open(table)
        self.connection = self.relation.connection
        self.schema = self.relation.schema
        self.rules = [rule for rule in plan_rules(self.contract, windowed=False) if rule.table is table]
        self.row_filter = RowFilter(catalog, self.relation, now)
        self.remarks = [
            f"{rule.id} was not applied: {rule.unmeasured.reason}"
            for rule in self.rules
            if rule.name == "foreignKey" and rule.unmeasured
        ]
        self._catalog = catalog
        self._limits = limits

        self._check_every_rule_applies()
        if _has_conditions(self.rules):
            self._lock_down(published)
        if reject_unchecked:
            for rule in self._absent_column_rules():
                self.row_filter.reject_files_without_column(rule)
        self._apply_rules([rule for rule in self.rules if rejects_rows(rule)], published)
        self.rejected_count = self.row_filter.finish() + self.schema.malformed
        self.row_count = self._aggregate(["count(*)"])[0] + self.schema.malformed

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of rows, of accepted rows and of rejected rows, as `split` prints them."""
        accepted_count = self.row_count - self.rejected_count
        return {"rows": self.row_count, "accepted": accepted_count, "rejected": self.rejected_count}

    def violations_by_row(self) -> dict[int, list[Violation]]:
        """Return the violations of each rejected row, by its number from 1. The batch must be a single file."""
        violations = [Violation.of(rule) for rule in self.row_filter.rules]
        bad_rows = self.connection.execute(f"SELECT {ROW}, broken FROM {self.row_filter.bad_rows_table}").fetchall()
        by_row = {row: [violations[index] for index in rule_indexes] for row, rule_indexes in bad_rows}
        for record in self.relation.source.malformed_records or ():
            by_row[record.line] = [malformed_violation(self.table, record.reason)]
        return by_row

    def blockers(self) -> list[str]:
        """Return the reasons why no row may be published: a wrong schema, too many rejected rows, or mixed dates."""
        results = [*self.schema_failures(), self.rejection_rate]
        mixed_dates = [
            f"{quote_value(field.path)} has both day-first and month-first dates, so one such as 01/02/2026 may be "
            "either; set 'dayFirst' in the server's reader property, or declare the field's 'format'"
            for field, observed in self.schema.fields.items()
            if observed.mixes_date_orders
        ]
        return [*(result.message for result in results if result.status == "fail"), *mixed_dates]

    def schema_failures(self) -> list[Result]:
        """Return the failures that concern every row: a declared column is absent, or a forbidden one is present."""
        forbidding_rules = [rule for rule in self.rules if rule.name == "undeclared" and rule.severity == "error"]
        rules = [*forbidding_rules, *self._absent_column_rules()]
        results = [evaluate_schema(rule, self.schema, self.row_count) for rule in rules]
        return [result for result in results if result.status == "fail"]

    @cached_property
    def rejection_rate(self) -> Result:
        """The result that compares the share of rejected rows with `maxRejectedPercent`, in all and in each window."""
        spec = self.contract.window
        by_window = {}
        if spec and self.rejected_count and (time_column := spec.time_column_of(self.table)):
            by_window = count_by_window(self.row_filter, spec, time_column)
        if self._catalog.location.batches is None:
            by_window = drop_old_windows(by_window, self.now)
        total = Rejections(self.row_count, self.rejected_count)
        return evaluate_rejection_rate(self.contract, self.table, total, by_window)

    def breaches(self) -> list[Result]:
        """Return the failures of the row rules that reject no row, because they are warnings or have a tolerance.

        Such a rule is evaluated on the batch as a whole.
        """
        rules = [rule for rule in self.rules if rule.kind in ROW_LEVEL_KINDS and not rejects_rows(rule)]
        violation_counts = self._count_violations(rules)
        rows = self.row_count - self.schema.malformed
        counts = {rule: ViolationCount(count, rows) for rule, count in violation_counts.items()}
        counts |= {rule: ViolationCount(count, rows, warnings=count) for rule, count in self._count_warnings().items()}
        measurements: Any = {(rule.id, None): count for rule, count in counts.items()}
        measured = TableMeasurements(self.schema, {None: rows}, measurements=measurements)
        results = [evaluate_rule(rule, measured, None, self.now, True) for rule in counts]
        return [result for result in results if result.status == "fail"]

    def _count_violations(self, rules: Sequence[Rule]) -> dict[Rule, int]:
        """Count the rows that break each rule, without rejecting them. The single-row rules come first."""
        counts: dict[Rule, int] = {}
        if single_row_rules := [rule for rule in rules if rule.kind in _SINGLE_ROW_KINDS]:
            with self._time_limit(single_row_rules):
                totals = self._aggregate([f"count_if({self.row_filter.predicate(rule)})" for rule in single_row_rules])
            counts = {rule: total or 0 for rule, total in zip(single_row_rules, totals, strict=True)}
        for rule in rules:
            if rule not in counts:
                counts[rule] = self._count_key_violations(rule)
        return counts

    def _count_warnings(self) -> dict[Rule, int]:
        """Count the rows that make a rule warn though they do not break it, as a NaN in a required field does."""
        rules = [rule for rule in self.row_filter.rules if rule.kind is MeasureKind.ROWS]
        predicates = {rule: row_aggregate(rule, self.relation).warning_predicate for rule in rules}
        counts = {rule: f"count_if({predicate})" for rule, predicate in predicates.items() if predicate != "FALSE"}
        totals = self._aggregate(list(counts.values())) if counts else ()
        return {rule: total for rule, total in zip(counts, totals, strict=True) if total}

    def _count_key_violations(self, rule: Rule) -> int:
        """Count the rows that break a unique key or a foreign key, in a row filter that serves nothing else."""
        row_filter = RowFilter(self._catalog, self.relation, self.now)
        if rule.kind is MeasureKind.KEY:
            row_filter.apply_unique_keys([rule])
        else:
            row_filter.apply_foreign_key(rule)
        return row_filter.finish()

    def _aggregate(self, aggregates: Sequence[str]) -> tuple[int, ...]:
        """Compute SQL aggregates over the well-formed rows, in one scan."""
        query = f"SELECT {', '.join(aggregates)} FROM {with_declared_names(self.relation)}"
        return tuple(self.connection.execute(query).fetchall()[0])

    def _absent_column_rules(self) -> list[Rule]:
        """Return the `present` rules of the columns whose absence leaves rows unchecked.

        Those are the ones that fail `check`, and any that seems to have been renamed in some of the files. An optional
        column that some files merely lack is null there. The members of an absent column are not listed again.
        """
        rules = []
        for rule in self.rules:
            if rule.name == "present" and not unreadable_field_reason(self.schema, [rule.field_path[:-1]]):
                result = evaluate_schema(rule, self.schema, rows=0)
                if not rule.unmeasured and (result.health == "fail" or result.renamed_to):
                    rules.append(rule)
        return rules

    def _check_every_rule_applies(self) -> None:
        """Raise if a column is ambiguous or a rule cannot be measured, as rows would then be accepted unchecked."""
        for field, observed in self.schema.fields.items():
            reason = str(observed.ambiguity) if observed.ambiguity else None
            if not reason and observed.conflicting_columns:
                names = join_limited(map(quote_value, observed.conflicting_columns))
                reason = f"{names} all match it; rename all but one"
            if reason:
                raise SourceError(f"{quote_value(field.path)} in {self.schema.origin} cannot be read: {reason}")
        for rule in self.rules:
            is_about_rows = not isinstance(rule.argument, Sla) and rule.name not in ("metric", "reconcile")
            if rule.unmeasured and rule.unmeasured.status == "error" and is_about_rows:
                raise ContractOpsError(f"{self.contract.path}:{rule.line}: {rule.id}: {rule.unmeasured.reason}")

    def _lock_down(self, published: Relation | None) -> None:
        """Restrict the connection to the files that the batch needs, before any of the contract's SQL runs.

        This cannot be undone, so the targets of the foreign keys are opened first.
        """
        for rule in self.rules:
            if rule.kind is MeasureKind.FOREIGN_KEY:
                with suppress(SourceError):  # it is reported when the rule is applied
                    self._catalog.open_foreign_key_target(rule.argument)
        other_files = list(self._limits.files)
        if published:
            other_files += [file.path for file in published.source.files]
        sandbox.lock_down(self.connection, [*self._catalog.files, *map(str, other_files)])

    def _time_limit(self, rules: Sequence[Rule]) -> AbstractContextManager[None]:
        """Return a context that limits the time of queries, if any of the rules runs the contract's own SQL."""
        return sandbox.time_limit(self.connection, self._limits.seconds) if _has_conditions(rules) else nullcontext()

    def _apply_rules(self, rules: list[Rule], published: Relation | None) -> None:
        """Mark the rows that break the rules. Unique keys come last, so that the first valid row keeps its key."""
        with self._time_limit(rules):
            self.row_filter.apply_row_rules([rule for rule in rules if rule.kind in _SINGLE_ROW_KINDS])
        for rule in rules:
            if rule.kind is MeasureKind.FOREIGN_KEY:
                self._apply_foreign_key(rule)
        self.row_filter.apply_unique_keys([rule for rule in rules if rule.kind is MeasureKind.KEY], published)

    def _apply_foreign_key(self, rule: Rule) -> None:
        """Mark the rows that break a foreign key. Raises `UnreadableParentError` if its target cannot be read.

        A target whose contract declares no server is nowhere to be found, which is no fault and leaves only a remark.
        """
        parent_contract, parent_table, _ = self._catalog.foreign_keys.resolve(rule.argument)
        if not parent_contract.servers and parent_table is not self.table:
            self.remarks.append(f"{rule.id} was not applied, as no server holds {quote_value(parent_table.name)}")
            return
        try:
            self.row_filter.apply_foreign_key(rule)
        except ResourceExhaustedError:
            raise
        except SourceError as error:
            raise UnreadableParentError(
                f"no row is accepted, as the object that {rule.id} refers to could not be read: {error}"
            ) from None


def malformed_violation(table: Table, reason: str) -> Violation:
    """Return the violation of a record that cannot be read as a row at all."""
    return Violation(f"{table.name}.wellFormed", None, "wellFormed", reason)


@contextmanager
def open_batch(
    contract: Contract,
    data: Any,
    object_name: str | None,
    settings: Settings,
    now: datetime,
    *,
    files: Sequence[Path] = (),
    published: Sequence[str] = (),
    reader: ReaderOptions | None = None,
    reject_unchecked: bool = False,
) -> Iterator[Batch]:
    """Read one object's data, apply its rules, and yield the `Batch`, whose connection closes with the block.

    With no `data`, the object is read from the contract's server. `files` are those that the caller will read or write
    on the batch's connection. `published` are files of rows that were accepted earlier, and that keep their keys.
    `reader` applies to the batch alone, and not to the targets of its foreign keys. A caller that cannot hold a batch
    back passes `reject_unchecked`, so that the rows which lack a declared column are rejected.

    DuckDB's errors, including those of the caller's block, are raised as `ContractOpsError`.
    """
    location = DataLocation.for_contract(contract, settings.server, data, object_name)
    table = _only_table(contract, location)
    with (
        withhold_error_text(table.has_private_values),
        SourceContext(connect(settings.memory_limit or DEFAULT_MEMORY_LIMIT_MB), settings.source_timeout) as context,
    ):
        catalog = Catalog(context, contract, location, with_undeclared=True, keep_malformed=True)
        try:
            if reader:
                _open_with_reader(catalog, table, reader)
            with detect_source_changes(lambda: catalog.sources):
                published_rows = _open_published(catalog, table, published)
                limits = SandboxLimits(settings.sql_timeout, files)
                yield Batch(catalog, table, now, published_rows, limits, reject_unchecked)
        except (sandbox.RejectedSqlError, UnusableTargetError) as error:
            raise ContractOpsError(f"{contract.path}: a rule cannot be applied: {error}") from None
        except (duckdb.Error, ValueError) as error:
            raise _explain_library_error(error, catalog, table) from None


def _explain_library_error(error: Exception, catalog: Catalog, table: Table) -> ContractOpsError:
    """Return the error to raise when a library failed on a batch."""
    private = table.has_private_values or catalog.has_private_values
    if isinstance(error, duckdb.IOException) or _INVALID_TEXT in str(error):
        return unreadable_source_error("the batch", error, None if private else catalog.open(table).source)
    reason = sandbox.describe_error(error, private)
    unevaluated = ContractOpsError(f"the batch could not be judged: {reason}; 'check' shows where")
    return tempdirs.as_resource_error(error) or unevaluated


def _has_conditions(rules: Sequence[Rule]) -> bool:
    """Return whether any of the rules is a condition, which is SQL that the contract's author wrote."""
    return any(rule.kind is MeasureKind.CONDITION for rule in rules)


def _only_table(contract: Contract, location: DataLocation) -> Table:
    """Return the object that the data belongs to. Raises unless there is exactly one."""
    tables = [table for table in contract.tables if location.covers(table)]
    if len(tables) != 1:
        names = join_limited(table.name for table in contract.tables) or "it has none"
        raise ContractOpsError(f"{contract.path}: one object is split at a time; choose it with --object ({names})")
    return tables[0]


def _open_with_reader(catalog: Catalog, table: Table, reader: ReaderOptions) -> None:
    """Open one table with reader options of its own. The catalog keeps it, and opens other tables as usual."""
    location = catalog.location
    catalog.location = replace(location, server=Server(name="", type="local", reader=reader))
    catalog.open(table)
    catalog.location = location


def _open_published(catalog: Catalog, table: Table, paths: Sequence[str]) -> Relation | None:
    """Open files of accepted rows as one relation, or return None if there are none."""
    sources = [open_table(catalog.context, catalog.contract, table, None, path) for path in paths]
    parts = [part for source in sources for part in source.parts]
    files = [file for source in sources for file in source.files]
    return Relation(replace(sources[0], parts=parts, files=files), table) if parts else None
