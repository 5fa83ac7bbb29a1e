"""A contract as frozen values. Every spelling of a contract loads into these."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from contract_ops.common.errors import ContractOpsError, ContractProblem
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.durations import Period
from contract_ops.contracts.physical_types import PhysicalType
from contract_ops.contracts.thresholds import Limit

Severity = Literal["error", "warning"]

TEMPORAL_TYPES = ("date", "timestamp", "time")
NUMERIC_TYPES = ("integer", "number")
NESTED_TYPES = ("object", "array", "map", "vector")
HOURLY_CRON = "0 * * * *"


@dataclass(frozen=True, kw_only=True)
class QualityRule:
    """One entry of a `quality` list. `kind` is its metric, or sql, condition, distance, text or custom."""

    kind: str
    id: str | None = None
    description: str | None = None
    severity: Severity = "error"
    limit: Limit | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    runbook: str | None = None
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Lifecycle:
    stage: str = "stable"
    deprecated_on: date | None = None
    sunset_on: date | None = None
    replaced_by: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Field:
    """A column, or a member of one at any depth. Two fields are equal only if they are the same one."""

    name: str
    path: str  # `address.zip`, `items[].sku`, `labels{key}`
    column: str  # its name in the data
    id: str | None = None
    type: str | None = None
    accepts_dates: bool = False  # a timestamp that the contract calls a date, as ODCS 3.0 had to
    physical: PhysicalType | None = None
    required: bool = False
    unique: bool = False
    key_position: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    enum: tuple[Any, ...] | None = None
    classified: bool = False
    derived: bool = False  # a measure or dimension, which queries compute and no table stores
    description: str | None = None
    unit: str | None = None
    lifecycle: Lifecycle = Lifecycle()
    drift: bool = True
    runbook: str | None = None
    quality: tuple[QualityRule, ...] = ()
    members: tuple[Field, ...] = ()  # an object's properties, an array's one item, or a map's key and value
    line: int = 0

    @property
    def timezone(self) -> str:
        return str(self.options.get("defaultTimezone", "UTC"))

    @property
    def contains_classified(self) -> bool:
        """Whether showing this field's value would show a classified one."""
        return self.classified or any(member.contains_classified for member in self.members)


FieldPath = tuple[Field, ...]  # a column, and the members that lead from it to one field


def iter_field_paths(fields: tuple[Field, ...], above: FieldPath = ()) -> Iterator[FieldPath]:
    for each in fields:
        yield (*above, each)
        yield from iter_field_paths(each.members, (*above, each))


@dataclass(frozen=True, kw_only=True)
class ForeignKey:
    fields: tuple[str, ...]  # references as written; `Contract.resolve` follows them
    targets: tuple[str, ...]
    id: str | None = None
    line: int = 0


@dataclass(frozen=True, kw_only=True)
class DriftPolicy:
    sensitivity: str = "normal"
    segment_by: str | None = None
    holidays: str | tuple[date, ...] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """An entry of `schema`, which the standard calls an object."""

    name: str
    physical_name: str
    id: str | None = None
    description: str | None = None
    fields: tuple[Field, ...] = ()
    quality: tuple[QualityRule, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    undeclared_fields: str = "warn"
    drift: DriftPolicy | None = DriftPolicy()
    runbook: str | None = None
    line: int = 0

    def find(self, path: str) -> FieldPath | None:
        every = list(iter_field_paths(self.fields))
        by_name = (c for c in every if c[-1].path == path)
        by_other_name = (
            c for c in every if path in (c[-1].path.replace("[]", ""), c[0].column if len(c) == 1 else None)
        )
        return next(by_name, None) or next(by_other_name, None)


@dataclass(frozen=True)
class ResolvedField:
    """A field, and the table that it is in."""

    table: Table
    field_path: FieldPath

    @property
    def field(self) -> Field:
        return self.field_path[-1]

    def __str__(self) -> str:
        return f"{self.table.name}.{self.field.path}"


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """What cannot be detected in a file."""

    delimiter: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    null_values: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | int | None = None


@dataclass(frozen=True, kw_only=True)
class Server:
    name: str
    type: str
    environment: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    reader: ReaderOptions = ReaderOptions()


@dataclass(frozen=True, kw_only=True)
class SlaObjective:
    target_percent: Decimal
    window: timedelta = timedelta(days=30)


@dataclass(frozen=True, kw_only=True)
class SlaCalendar:
    days: frozenset[int] = frozenset(range(7))  # Monday is 0
    holidays: str | tuple[date, ...] | None = None
    timezone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class Sla:
    """One entry of `slaProperties`. `kind` is freshness, frequency or timeOfAvailability where data can show it."""

    kind: str
    id: str | None = None
    elements: tuple[str, ...] = ()
    within: timedelta | None = None
    deadline: time | None = None
    stated: str = ""
    server: str | None = None
    objective: SlaObjective | None = None
    calendar: SlaCalendar | None = None
    runbook: str | None = None
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    crons: tuple[str, ...] = (HOURLY_CRON,)
    timezone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class WindowSpec:
    columns: tuple[ResolvedField, ...]
    every: Period
    timezone: str = "UTC"
    delay: timedelta = timedelta()

    def time_column_of(self, table: Table) -> ResolvedField | None:
        return next((column for column in self.columns if column.table is table), None)


@dataclass(frozen=True, kw_only=True)
class Consumer:
    name: str
    team: str | None = None
    channel: str | None = None
    criticality: str | None = None
    uses: tuple[str, ...] | None = None  # None is everything
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Approval:
    consumer: str | None = None
    field: str | None = None
    version: str | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class ChangePolicy:
    compatibility: str = "full"
    notice_period: timedelta = timedelta(days=30)
    maturity: str = "defined"
    approvals: tuple[Approval, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Alerting:
    mention: tuple[str, ...] = ()
    remind_after: timedelta = timedelta(hours=24)
    escalate_to: str | None = None
    escalate_after: timedelta = timedelta(hours=4)
    samples: bool = True


@dataclass(frozen=True, kw_only=True)
class DeadLetterPolicy:
    max_rejected_percent: Decimal | None = None
    retention: timedelta | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Contract:
    id: str
    version: str
    path: Path
    name: str | None = None
    status: str = "active"
    domain: str | None = None
    purpose: str | None = None
    team: str | None = None
    owners: tuple[str, ...] = ()
    channel: str | None = None
    runbook: str | None = None
    tables: tuple[Table, ...] = ()
    servers: tuple[Server, ...] = ()
    slas: tuple[Sla, ...] = ()
    schedule: Schedule = Schedule()
    window: WindowSpec | None = None
    consumers: tuple[Consumer, ...] = ()
    change_policy: ChangePolicy = ChangePolicy()
    alerting: Alerting = Alerting()
    dead_letter: DeadLetterPolicy | None = None
    engine: str = "duckdb"
    warnings: tuple[ContractProblem, ...] = ()

    def __repr__(self) -> str:
        return f"Contract(id={self.id!r}, version={self.version!r}, path={str(self.path)!r})"

    @property
    def major(self) -> int:
        digits = re.search("[0-9]{1,9}", self.version)
        return int(digits.group()) if digits else 0

    @property
    def owner(self) -> str | None:
        return self.team or next(iter(self.owners), None)

    def table(self, name: str) -> Table:
        for table in self.tables:
            if table.name == name:
                return table
        names = join_limited((table.name for table in self.tables), 20)
        raise ContractOpsError(f"{self.path}: no object is named {quote_value(name)}; the objects are: {names}")

    def server(self, name: str | None = None) -> Server:
        """The named server, else the only one, else the one marked as production."""
        if not self.servers:
            raise ContractOpsError(f"{self.path} has no server; add one under 'servers', or pass --data")
        if name is not None:
            chosen = [server for server in self.servers if server.name == name]
        else:
            chosen = [s for s in self.servers if len(self.servers) == 1 or s.environment in ("prod", "production")]
        if len(chosen) == 1:
            return chosen[0]
        fault = "has several servers" if name is None else f"has no server named {quote_value(name)}"
        names = join_limited((server.name for server in self.servers), 20)
        raise ContractOpsError(f"{self.path} {fault}; choose one with --server: {names}")

    def resolve(self, reference: str) -> ResolvedField | None:
        return resolve_reference(self.tables, reference)


def resolve_reference(tables: tuple[Table, ...], reference: str) -> ResolvedField | None:
    """Follow `object.field`, `schema/ID/properties/ID`, or a bare field name that only one object has."""
    steps = reference.strip("/").split("/")
    for table in tables:
        if steps[0] == "schema" and len(steps) > 3 and steps[1] in (table.id, table.name):
            for chain in iter_field_paths(table.fields):
                named = [each for each in chain if each.name or each.id]
                if len(named) == len(steps[3::2]) and all(
                    step in (each.id, each.name) for step, each in zip(steps[3::2], named, strict=True)
                ):
                    return ResolvedField(table, chain)
        for name in (table.name, table.physical_name):
            if reference.startswith(f"{name}.") and (found := table.find(reference[len(name) + 1 :])):
                return ResolvedField(table, found)
    bare = [ResolvedField(table, found) for table in tables if (found := table.find(reference))]
    return bare[0] if len(bare) == 1 else None


def list_references(tables: tuple[Table, ...]) -> list[str]:
    """Every `object.field` that can be referred to."""
    return [str(ResolvedField(table, chain)) for table in tables for chain in iter_field_paths(table.fields)]
