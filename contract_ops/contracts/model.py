"""A contract as frozen values. Every spelling of a contract loads into these."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from contract_ops.common.errors import ContractOpsError, Problem
from contract_ops.common.formatting import listed, quoted
from contract_ops.contracts.durations import Period
from contract_ops.contracts.physical_types import PhysicalType
from contract_ops.contracts.thresholds import Limit

Severity = Literal["error", "warning"]

TEMPORAL = ("date", "timestamp", "time")
NUMERIC = ("integer", "number")
NESTED = ("object", "array", "map", "vector")
HOURLY = "0 * * * *"


@dataclass(frozen=True, kw_only=True)
class Quality:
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
    takes_dates: bool = False  # a timestamp that the contract calls a date, as ODCS 3.0 had to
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
    quality: tuple[Quality, ...] = ()
    members: tuple[Field, ...] = ()  # an object's properties, an array's one item, or a map's key and value
    line: int = 0

    @property
    def zone(self) -> str:
        return str(self.options.get("defaultTimezone", "UTC"))

    @property
    def secret(self) -> bool:
        """Whether showing this field's value would show a classified one."""
        return self.classified or any(member.secret for member in self.members)


Chain = tuple[Field, ...]  # a column, and the members that lead from it to one field


def chains(fields: tuple[Field, ...], above: Chain = ()) -> Iterator[Chain]:
    for each in fields:
        yield (*above, each)
        yield from chains(each.members, (*above, each))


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
    quality: tuple[Quality, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    undeclared: str = "warn"
    drift: DriftPolicy | None = DriftPolicy()
    runbook: str | None = None
    line: int = 0

    def find(self, path: str) -> Chain | None:
        every = list(chains(self.fields))
        by_name = (c for c in every if c[-1].path == path)
        by_other_name = (
            c for c in every if path in (c[-1].path.replace("[]", ""), c[0].column if len(c) == 1 else None)
        )
        return next(by_name, None) or next(by_other_name, None)


@dataclass(frozen=True)
class Target:
    """A field, and the table that it is in."""

    table: Table
    chain: Chain

    @property
    def field(self) -> Field:
        return self.chain[-1]

    def __str__(self) -> str:
        return f"{self.table.name}.{self.field.path}"


@dataclass(frozen=True, kw_only=True)
class Reader:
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
    reader: Reader = Reader()


@dataclass(frozen=True, kw_only=True)
class Objective:
    target_percent: Decimal
    window: timedelta = timedelta(days=30)


@dataclass(frozen=True, kw_only=True)
class Calendar:
    days: frozenset[int] = frozenset(range(7))  # Monday is 0
    holidays: str | tuple[date, ...] | None = None
    timezone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class Promise:
    """One entry of `slaProperties`. `kind` is freshness, frequency or timeOfAvailability where data can show it."""

    kind: str
    id: str | None = None
    elements: tuple[str, ...] = ()
    within: timedelta | None = None
    deadline: time | None = None
    stated: str = ""
    server: str | None = None
    objective: Objective | None = None
    calendar: Calendar | None = None
    runbook: str | None = None
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    crons: tuple[str, ...] = (HOURLY,)
    timezone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class Windowing:
    columns: tuple[Target, ...]
    every: Period
    timezone: str = "UTC"
    delay: timedelta = timedelta()

    def column_of(self, table: Table) -> Target | None:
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
class DeadLetter:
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
    promises: tuple[Promise, ...] = ()
    schedule: Schedule = Schedule()
    window: Windowing | None = None
    consumers: tuple[Consumer, ...] = ()
    change_policy: ChangePolicy = ChangePolicy()
    alerting: Alerting = Alerting()
    dead_letter: DeadLetter | None = None
    engine: str = "duckdb"
    warnings: tuple[Problem, ...] = ()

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
        names = listed((table.name for table in self.tables), 20)
        raise ContractOpsError(f"{self.path}: no object is named {quoted(name)}; the objects are: {names}")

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
        fault = "has several servers" if name is None else f"has no server named {quoted(name)}"
        names = listed((server.name for server in self.servers), 20)
        raise ContractOpsError(f"{self.path} {fault}; choose one with --server: {names}")

    def resolve(self, reference: str) -> Target | None:
        return resolve(self.tables, reference)


def resolve(tables: tuple[Table, ...], reference: str) -> Target | None:
    """Follow `object.field`, `schema/ID/properties/ID`, or a bare field name that only one object has."""
    steps = reference.strip("/").split("/")
    for table in tables:
        if steps[0] == "schema" and len(steps) > 3 and steps[1] in (table.id, table.name):
            for chain in chains(table.fields):
                named = [each for each in chain if each.name or each.id]
                if len(named) == len(steps[3::2]) and all(
                    step in (each.id, each.name) for step, each in zip(steps[3::2], named, strict=True)
                ):
                    return Target(table, chain)
        for name in (table.name, table.physical_name):
            if reference.startswith(f"{name}.") and (found := table.find(reference[len(name) + 1 :])):
                return Target(table, found)
    bare = [Target(table, found) for table in tables if (found := table.find(reference))]
    return bare[0] if len(bare) == 1 else None


def references(tables: tuple[Table, ...]) -> list[str]:
    """Every `object.field` that can be referred to."""
    return [str(Target(table, chain)) for table in tables for chain in chains(table.fields)]
