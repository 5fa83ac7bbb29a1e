"""Judge one batch row by row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.common import tempdirs
from contract_ops.common.errors import ContractOpsError, ResourceExhaustedError, SourceError
from contract_ops.common.formatting import format_number, join_limited, quote_value
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, ReaderOptions, Server, Sla, Table
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb import sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.custom_sql import with_declared_names
from contract_ops.engines.duckdb.relation import ROW, Relation
from contract_ops.engines.duckdb.row_filter import RowFilter
from contract_ops.model.measurements import TableMeasurements, ViolationCount
from contract_ops.model.results import Result, Status
from contract_ops.rules.evaluate import evaluate_rule
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.results import make_result
from contract_ops.rules.row_level import ROW_LEVEL_KINDS, Violation, rejection_rate_rule, rejects_rows
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.rules.schema import evaluate_schema
from contract_ops.sources.registry import detect_source_changes, open_table, unreadable_source_error

MEMORY = 450  # MB for DuckDB, unless the setting says otherwise; beyond it, it spills to disk


@dataclass(frozen=True)
class SandboxLimits:
    """For a contract's conditions: their time, and the files besides the data that the connection may still reach."""

    seconds: float
    files: Sequence[Path]


class Batch:
    def __init__(
        self, catalog: Catalog, table: Table, now: datetime, published: Relation | None, confinement: SandboxLimits
    ) -> None:
        self.contract, self.table, self.now = catalog.contract, table, now
        self.relation = catalog.open(table)
        self.connection, self.shape = self.relation.connection, self.relation.schema
        self.rules = [rule for rule in plan_rules(self.contract, windowed=False) if rule.table is table]
        self.division = RowFilter(catalog, self.relation, now)
        self.remarks: list[str] = []
        self._refuse_the_unreadable()
        self._confinement = confinement
        if any(rule.kind is MeasureKind.CONDITION for rule in self.rules):
            self._lock_down(catalog, published)
        self._judge([rule for rule in self.rules if rejects_rows(rule)], published)
        self.rejected = self.division.finish() + self.shape.malformed
        self.rows = self._count("count(*)")[0] + self.shape.malformed

    @property
    def counts(self) -> dict[str, int]:
        return {"rows": self.rows, "accepted": self.rows - self.rejected, "rejected": self.rejected}

    def violation(self, name: str, reason: str) -> Violation:
        return Violation(f"{self.table.name}.{name}", None, name, reason)

    def broken(self) -> dict[int, list[Violation]]:
        """By row, for a batch of one file."""
        violations = [Violation.of(rule) for rule in self.division.rules]
        rows = self.connection.execute(f"SELECT {ROW}, broken FROM {self.division.bad_rows_table}").fetchall()
        malformed = {
            each.line: [self.violation("wellFormed", each.reason)]
            for each in self.relation.source.malformed_records or ()
        }
        return {row: [violations[index] for index in broken] for row, broken in rows} | malformed

    def blockers(self) -> list[str]:
        """Why nothing may be published."""
        return [result.message for result in (*self.shape_faults(), self.rejection_rate()) if result.health == "fail"]

    def shape_faults(self) -> list[Result]:
        about_shape = (r for r in self.rules if r.name == "undeclared" or (r.name == "present" and self._is_needed(r)))
        return [
            result for rule in about_shape if (result := evaluate_schema(rule, self.shape, self.rows)).health == "fail"
        ]

    def rejection_rate(self) -> Result:
        limit = self.contract.dead_letter.max_rejected_percent if self.contract.dead_letter else None
        rule = rejection_rate_rule(self.contract, self.table)
        percent = 100 * self.rejected / max(self.rows, 1)
        message = f"{self.rejected:,} of {self.rows:,} rows ({format_number(percent)}%) are rejected"
        if limit is None:
            return make_result(rule, "pass", message, percent, rows=self.rows)
        status: Status = "fail" if 100 * self.rejected > limit * self.rows else "pass"

        return make_result(rule, status, message, percent, rows=self.rows, expected=f"at most {format_number(limit)}%")

    def breaches(self) -> list[Result]:
        """The rules that reject no row, being warnings or having a tolerance, and that the batch as a whole fails."""
        rows = self.rows - self.shape.malformed
        lenient = [r for r in self.rules if r.kind in ROW_LEVEL_KINDS and not rejects_rows(r)]
        scanned = [rule for rule in lenient if rule.kind in (MeasureKind.ROWS, MeasureKind.CONDITION)]
        with self._timed(scanned):
            found = self._count(*(f"count_if({self.division.predicate(r)})" for r in scanned)) if scanned else ()
        counts = dict(zip(scanned, found, strict=True))
        for rule in (rule for rule in lenient if rule not in counts):
            alone = RowFilter(self.division.catalog, self.relation, self.now)
            alone.apply_unique_keys([rule]) if rule.kind is MeasureKind.KEY else alone.apply_foreign_key(rule)
            counts[rule] = alone.finish()
        outcomes: Any = {(rule.id, None): ViolationCount(count or 0, rows) for rule, count in counts.items()}
        measured = TableMeasurements(self.shape, {None: rows}, measurements=outcomes)
        return [
            result
            for rule in counts
            if (result := evaluate_rule(rule, measured, None, self.now, True)).status == "fail"
        ]

    def _count(self, *aggregates: str) -> tuple[int, ...]:
        return tuple(
            self.connection.execute(
                f"SELECT {', '.join(aggregates)} FROM {with_declared_names(self.relation)}"
            ).fetchall()[0]
        )

    def _is_needed(self, present: Rule) -> bool:
        required = all(field.required or field.key_position is not None for field in present.field_path)
        return required and self.shape.is_missing(present.field_path[-1])

    def _refuse_the_unreadable(self) -> None:
        """Passing rows that a rule could not judge would be a false green."""
        for field, shape in self.shape.fields.items():
            rivals = (
                shape.conflicting_columns
                and f"{join_limited(map(quote_value, shape.conflicting_columns))} all match it; rename all but one"
            )
            if fault := shape.ambiguity or rivals:
                raise SourceError(f"{quote_value(field.path)} in {self.shape.origin} cannot be read: {fault}")
        for rule in self.rules:
            if rule.unmeasured and rule.unmeasured.status == "error" and not isinstance(rule.argument, Sla):
                raise ContractOpsError(f"{self.contract.path}:{rule.line}: {rule.id}: {rule.unmeasured.reason}")

    def _lock_down(self, catalog: Catalog, published: Relation | None) -> None:
        """It cannot be undone, so what the foreign keys refer to is opened first."""
        for rule in (rule for rule in self.rules if rule.kind is MeasureKind.FOREIGN_KEY):
            with suppress(SourceError):  # which is told when the rule is applied
                catalog.open_foreign_key_target(rule.argument)
        others = [*self._confinement.files, *(file.path for file in (published.source.files if published else ()))]
        sandbox.lock_down(self.connection, [*catalog.files, *map(str, others)])

    def _timed(self, rules: Sequence[Rule]) -> AbstractContextManager[None]:
        brings_sql = any(rule.kind is MeasureKind.CONDITION for rule in rules)
        return sandbox.time_limit(self.connection, self._confinement.seconds) if brings_sql else nullcontext()

    def _judge(self, rules: list[Rule], published: Relation | None) -> None:
        with self._timed(rules):
            self.division.apply_row_rules(
                [rule for rule in rules if rule.kind in (MeasureKind.ROWS, MeasureKind.CONDITION)]
            )
        for rule in (rule for rule in rules if rule.kind is MeasureKind.FOREIGN_KEY):
            try:
                self.division.apply_foreign_key(rule)
            except ResourceExhaustedError:
                raise
            except SourceError as error:
                self.remarks.append(f"{rule.id} was not applied, as what it refers to could not be read: {error}")
        self.division.apply_unique_keys([rule for rule in rules if rule.kind is MeasureKind.KEY], published)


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
) -> Iterator[Batch]:
    """With no `data`, the object is read from the contract's server.

    `files` are those that the caller will read or write on the batch's connection. Rows of `published` files keep their
    keys. `reader` is for the batch alone, and not for what its foreign keys refer to.
    """
    origin = DataLocation.for_contract(contract, settings.server, data, object_name)
    tables = [table for table in contract.tables if origin.covers(table)]
    if len(tables) != 1:
        names = join_limited(table.name for table in contract.tables) or "it has none"
        raise ContractOpsError(f"{contract.path}: one object is split at a time; choose it with --object ({names})")
    with closing(connect(settings.memory_limit or MEMORY)) as connection:
        catalog = Catalog(connection, contract, origin, with_undeclared=True, with_rejects=True)
        try:
            if reader:
                catalog.location = replace(origin, server=Server(name="", type="local", reader=reader))
                catalog.open(tables[0])
                catalog.location = origin
            confinement = SandboxLimits(settings.sql_timeout, files)
            with detect_source_changes(lambda: catalog.sources):
                yield Batch(catalog, tables[0], now, _united(catalog, tables[0], published), confinement)
        except (sandbox.RejectedSqlError, ValueError) as error:
            raise ContractOpsError(f"{contract.path}: a rule cannot be applied: {error}") from None
        except duckdb.IOException as error:
            raise unreadable_source_error("the batch", error) from None
        except duckdb.Error as error:
            secret = any(field.contains_classified for field in tables[0].fields)
            raise tempdirs.as_resource_error(error) or ContractOpsError(
                f"the batch could not be judged: {sandbox.describe_error(error, secret)}; 'check' shows where"
            ) from None


def _united(catalog: Catalog, table: Table, paths: Sequence[str]) -> Relation | None:
    sources = [open_table(catalog.connection, catalog.contract, table, None, path) for path in paths]
    parts = [part for source in sources for part in source.parts]
    files = [file for source in sources for file in source.files]
    return Relation(replace(sources[0], parts=parts, files=files), table) if parts else None
