"""The contract model: frozen values that every supported form of contract is loaded into.

Where a class holds one of the extensions in `customProperties`, its fields are that extension's keys in snake case
(see `extensions.to_model_arguments`). A `line` is where the part stands in the contract's file.
"""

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
from contract_ops.contracts.wire import WireForm

Severity = Literal["error", "warning"]

TEMPORAL_TYPES = ("date", "timestamp", "time")
NUMERIC_TYPES = ("integer", "number")
NESTED_TYPES = ("object", "array", "map", "vector")
HOURLY_CRON = "0 * * * *"

_MAX_LISTED_NAMES = 20  # objects or servers that an error offers as the choices


@dataclass(frozen=True)
class Unenforced:
    """The reason why a declared rule cannot be enforced, with the remedy, and the status that its results get."""

    reason: str
    status: Literal["error", "skip"]


@dataclass(frozen=True)
class UnenforcedKey:
    """A key of a field, or of its `logicalTypeOptions`, that cannot be enforced. `rule` names its results."""

    rule: str
    unenforced: Unenforced
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class QualityRule:
    """One entry of a `quality` list. `kind` is its library metric, one of our own checks, or sql, text or custom.

    An unenforced one may also be of the kind `library`. It has no limit, and its one argument is what it declares.
    """

    kind: str
    id: str | None = None
    description: str | None = None
    severity: Severity = "error"
    limit: Limit | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    unenforced: Unenforced | None = None
    runbook: str | None = None
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Lifecycle:
    """A field's stage (experimental, stable or deprecated), and the plan for retiring it."""

    stage: str = "stable"
    deprecated_on: date | None = None
    sunset_on: date | None = None
    replaced_by: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Field:
    """A column, or a member of one at any depth. Fields compare and hash by identity."""

    name: str
    path: str  # `address.zip`, `items[].sku`, `labels{key}`
    column: str  # its name in the data
    id: str | None = None
    type: str | None = None  # its `logicalType`
    accepts_dates: bool = False  # a timestamp that the contract calls a date, as ODCS 3.0 had to
    physical: PhysicalType | None = None
    required: bool = False
    unique: bool = False
    key_position: int | None = None  # None unless it is in the primary key, and -1 if it has no stated position
    options: Mapping[str, Any] = field(default_factory=dict)  # its `logicalTypeOptions`, with bounds in its type
    enum: tuple[Any, ...] | None = None
    unenforced_keys: tuple[UnenforcedKey, ...] = ()  # these are left out of `options`, `enum` and `members`
    classified: bool = False
    private: bool = False  # its values are shown nowhere: it is classified, or its whole table is private
    derived: bool = False  # a measure or dimension, which queries compute and no table stores
    description: str | None = None
    unit: str | None = None
    lifecycle: Lifecycle = Lifecycle()
    drift: bool = True  # whether drift detection watches it
    runbook: str | None = None
    quality: tuple[QualityRule, ...] = ()
    members: tuple[Field, ...] = ()  # an object's properties, an array's one item, or a map's key and value
    wire: WireForm | None = field(default=None, repr=False)  # no result depends on it
    line: int = 0

    @property
    def timezone(self) -> str:
        """The time zone of those of the field's timestamps that do not state one."""
        return str(self.options.get("defaultTimezone", "UTC"))

    @property
    def contains_classified(self) -> bool:
        """Whether the field or any of its members is classified."""
        return self.classified or any(member.contains_classified for member in self.members)

    @property
    def contains_private(self) -> bool:
        """Whether the field or any of its members is private, so that its value must not be shown."""
        return self.private or any(member.contains_private for member in self.members)


FieldPath = tuple[Field, ...]  # a column, and the members that lead from it to one field
FieldKey = tuple[str, str]  # an object's name, and a field's path


def iter_field_paths(fields: tuple[Field, ...], above: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path to each of these fields and to its members at every depth, a field before its members."""
    for member in fields:
        field_path = (*above, member)
        yield field_path
        yield from iter_field_paths(member.members, field_path)


@dataclass(frozen=True, kw_only=True)
class ForeignKey:
    """A relationship: the values of `fields` must exist in `targets`."""

    fields: tuple[str, ...]  # references as written; `Contract.resolve` follows them
    targets: tuple[str, ...]
    id: str | None = None
    line: int = 0


@dataclass(frozen=True, kw_only=True)
class DriftPolicy:
    """An object's settings for drift detection."""

    sensitivity: str = "normal"
    segment_by: tuple[str, ...] | None = None  # None to choose the fields automatically
    holidays: str | tuple[date, ...] | None = None  # a code such as DE or US-NY, or a list of dates


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """An entry of `schema`, which ODCS calls an object. Tables compare and hash by identity."""

    name: str
    physical_name: str
    id: str | None = None
    description: str | None = None
    fields: tuple[Field, ...] = ()
    quality: tuple[QualityRule, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    undeclared_fields: str = "warn"  # what a column that is not declared does: warn, fail or ignore
    drift: DriftPolicy | None = DriftPolicy()  # None if drift detection is turned off
    wire: WireForm | None = field(default=None, repr=False)  # no result depends on it
    runbook: str | None = None
    private: bool = False  # none of its values is shown, declared or not, as `samples: false` asks
    line: int = 0

    @property
    def has_private_values(self) -> bool:
        """Whether any of the table's values must not be shown."""
        return self.private or any(field.contains_private for field in self.fields)

    def find(self, path: str) -> FieldPath | None:
        """Return the field with this dotted path, or None.

        If no path is exactly this one, `items.sku` also finds `items[].sku`, and a column's physical name finds it.
        """
        field_paths = list(iter_field_paths(self.fields))
        for field_path in field_paths:
            if field_path[-1].path == path:
                return field_path
        for field_path in field_paths:
            is_physical_name = len(field_path) == 1 and field_path[0].column == path
            if is_physical_name or field_path[-1].path.replace("[]", "") == path:
                return field_path
        return None


@dataclass(frozen=True)
class ResolvedField:
    """The field that a reference names, and the table that it is in. As text it is `object.field`."""

    table: Table
    field_path: FieldPath

    @property
    def field(self) -> Field:
        """The field at the end of the path."""
        return self.field_path[-1]

    def __str__(self) -> str:
        return f"{self.table.name}.{self.field.path}"


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """Settings for reading a server's files, for what cannot be detected. None leaves a setting to detection."""

    delimiter: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    null_values: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | int | None = None
    header: int | None = None  # the number of its line or row, or False if there is none


@dataclass(frozen=True, kw_only=True)
class Server:
    """An entry of `servers`: one place where the contract's data is kept."""

    name: str
    type: str
    environment: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # the entry's own keys, such as `path` or `host`
    reader: ReaderOptions = ReaderOptions()
    line: int = field(default=0, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class SlaObjective:
    """The percentage of the time in a rolling window for which an SLA must be met. The rest is its error budget."""

    target_percent: Decimal
    window: timedelta = timedelta(days=30)


@dataclass(frozen=True, kw_only=True)
class SlaCalendar:
    """The days on which an SLA applies."""

    days: frozenset[int] = frozenset(range(7))  # Monday is 0
    holidays: str | tuple[date, ...] | None = None
    timezone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class Sla:
    """One entry of `slaProperties`.

    `kind` is freshness, frequency or timeOfAvailability if the data can show it, and otherwise the property's name.
    """

    kind: str
    id: str | None = None
    elements: tuple[str, ...] = ()  # references to the fields that it is measured on
    within: timedelta | None = None  # the longest time that freshness or frequency allows
    deadline: time | None = None  # the time of day of timeOfAvailability
    stated: str = ""  # its value as the contract words it
    unenforced: Unenforced | None = None  # if it is set, there is neither `within` nor `deadline`
    server: str | None = None  # the only server that it applies to
    objective: SlaObjective | None = None
    calendar: SlaCalendar | None = None
    runbook: str | None = None
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """When the contract is checked: at every tick of each of these cron expressions."""

    crons: tuple[str, ...] = (HOURLY_CRON,)
    timezone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class WindowSpec:
    """How the data is divided into time windows, each of which is evaluated separately."""

    columns: tuple[ResolvedField, ...]
    every: Period  # the length of each window
    timezone: str = "UTC"
    delay: timedelta = timedelta()  # how long after its end a window waits for late rows
    updated_columns: tuple[ResolvedField, ...] = ()  # each holds the time at which its row last changed
    full_check: timedelta = timedelta(days=7)  # how often every window is read again, where changes do not show
    all_rows: bool = False  # only drift, metrics and reconciliations go by window; other rules judge the whole table

    def time_column_of(self, table: Table) -> ResolvedField | None:
        """Return the column that puts a table's rows into windows, or None if the table has no windows."""
        return next((column for column in self.columns if column.table is table), None)

    def updated_column_of(self, table: Table) -> ResolvedField | None:
        """Return the column that says when each of a table's rows last changed, or None if it has none."""
        return next((column for column in self.updated_columns if column.table is table), None)


@dataclass(frozen=True, kw_only=True)
class Consumer:
    """A team or system that depends on the data."""

    name: str
    team: str | None = None
    channel: str | None = None
    criticality: str | None = None
    uses: tuple[str, ...] | None = None  # the objects and fields that it uses; None means all of them
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A consumer's agreement to a change that the gate would otherwise block."""

    consumer: str | None = None
    field: str | None = None
    version: str | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class ChangePolicy:
    """The changes to the contract that the gate allows, and the notice that consumers are due."""

    compatibility: str = "full"
    notice_period: timedelta = timedelta(days=30)
    maturity: str = "defined"
    approvals: tuple[Approval, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Alerting:
    """Whom alerts mention, and when they are repeated and escalated. The field names are stored with incidents."""

    mention: tuple[str, ...] = ()
    remind_after: timedelta | None = None  # None for reminders that back off
    escalate_to: str | None = None
    escalate_after: timedelta = timedelta(hours=4)
    samples: bool = True


@dataclass(frozen=True, kw_only=True)
class DeadLetterPolicy:
    """How much of a batch may be rejected, and for how long its dead letters are kept."""

    max_rejected_percent: Decimal | None = None
    retention: timedelta | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Contract:
    """A loaded data contract. `id`, `version` and `path` are public; the other attributes may change."""

    id: str
    version: str
    path: Path
    name: str | None = None
    status: str = "active"
    domain: str | None = None
    purpose: str | None = None
    team: str | None = None
    owners: tuple[str, ...] = ()
    channel: str | None = None  # the owners' Slack channel
    runbook: str | None = None
    tables: tuple[Table, ...] = ()
    servers: tuple[Server, ...] = ()
    slas: tuple[Sla, ...] = ()
    schedule: Schedule = Schedule()
    window: WindowSpec | None = None
    upstream: tuple[str, ...] = ()  # the ids of the contracts that it says it is built from
    upstream_line: int = field(default=0, compare=False)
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
        """The major version: the first number in `version`, or 0 if it has none."""
        digits = re.search("[0-9]{1,9}", self.version)
        return int(digits.group()) if digits else 0

    @property
    def owner(self) -> str | None:
        """The team's name, or else the first owner's username."""
        return self.team or next(iter(self.owners), None)

    def table(self, name: str) -> Table:
        """Return the object with this name. Raise ContractOpsError if there is none."""
        for table in self.tables:
            if table.name == name:
                return table
        names = join_limited((table.name for table in self.tables), _MAX_LISTED_NAMES)
        raise ContractOpsError(f"{self.path}: no object is named {quote_value(name)}; the objects are: {names}")

    def server(self, name: str | None = None) -> Server:
        """Return the named server or, without a name, the only server or the only one marked as production.

        Raise ContractOpsError unless that leaves exactly one.
        """
        if not self.servers:
            raise ContractOpsError(f"{self.path} has no server; add one under 'servers', or pass --data")
        candidates = self._find_servers(name)
        if len(candidates) == 1:
            return candidates[0]
        if name is not None and candidates:
            raise ContractOpsError(f"{self.path} has several servers named {quote_value(name)}; give each its own name")
        reason = "has several servers" if name is None else f"has no server named {quote_value(name)}"
        names = join_limited((server.name for server in self.servers), _MAX_LISTED_NAMES)
        raise ContractOpsError(f"{self.path} {reason}; choose one with --server: {names}")

    def _find_servers(self, name: str | None) -> list[Server]:
        """Return the servers with this name or, without a name, those that could be the default."""
        if name is not None:
            return [server for server in self.servers if server.name == name]
        if len(self.servers) == 1:
            return list(self.servers)
        return [server for server in self.servers if server.environment in ("prod", "production")]

    def resolve(self, reference: str) -> ResolvedField | None:
        """Return the field of this contract that a reference names, or None. See `resolve_reference`."""
        return resolve_reference(self.tables, reference)


def resolve_reference(tables: tuple[Table, ...], reference: str) -> ResolvedField | None:
    """Return the field that a reference names, or None.

    A reference is `schema/ID/properties/ID`, `object.field`, or a bare field name that only one object has.
    """
    for table in tables:
        if field_path := _find_by_qualified_reference(table, reference) or _find_by_shorthand(table, reference):
            return ResolvedField(table, field_path)
    matches = [ResolvedField(table, field_path) for table in tables if (field_path := table.find(reference))]
    return matches[0] if len(matches) == 1 else None


def _find_by_qualified_reference(table: Table, reference: str) -> FieldPath | None:
    """Return the table's field that `schema/ID/properties/ID/...` names, or None. A name may stand for an id."""
    steps = reference.strip("/").split("/")
    field_steps = steps[3::2]  # every other step is a keyword, such as `properties`
    if not field_steps or steps[0] != "schema" or steps[1] not in (table.id, table.name):
        return None
    return next((path for path in iter_field_paths(table.fields) if _matches_steps(path, field_steps)), None)


def _matches_steps(field_path: FieldPath, steps: list[str]) -> bool:
    """Tell whether the steps are the ids or names of the fields on a path, skipping members that have neither."""
    named = [member for member in field_path if member.name or member.id]
    if len(named) != len(steps):
        return False
    return all(step in (member.id, member.name) for step, member in zip(steps, named, strict=True))


def _find_by_shorthand(table: Table, reference: str) -> FieldPath | None:
    """Return the table's field that `object.field` names, or None. The object may go by its physical name."""
    for name in (table.name, table.physical_name):
        prefix = f"{name}."
        if reference.startswith(prefix) and (field_path := table.find(reference.removeprefix(prefix))):
            return field_path
    return None


def list_references(tables: tuple[Table, ...]) -> list[str]:
    """Return `object.field` for every field that can be referred to."""
    return [str(ResolvedField(table, field_path)) for table in tables for field_path in iter_field_paths(table.fields)]
