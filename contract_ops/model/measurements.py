"""What an engine measures in the data, before any rule is evaluated.

An engine returns `Measurements`, and `rules.evaluate` compares them with the contract's limits to make results. They
are made of counts, so that those of several files or machines can be merged.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, NamedTuple

from contract_ops.contracts.model import Field, Table, iter_field_paths
from contract_ops.model.aggregates import Aggregates, Reconciliation
from contract_ops.model.breakdowns import Concentration
from contract_ops.model.results import Sample, Window
from contract_ops.model.surveys import WindowDigest

if TYPE_CHECKING:
    from contract_ops.model.profiles import Profile

WindowKey = Window | None  # what a measurement covers: one window, or None for the whole dataset
MAX_SAMPLES = 3  # offending rows that are kept for each rule and window
MAX_ROW_IDS = 1000  # offending rows that are told apart for each rule and window


class NoWindow(Enum):
    """Stands for the rows whose time is null, unreadable or in the future, and which so belong to no window."""

    NO_WINDOW = "no window"


NO_WINDOW = NoWindow.NO_WINDOW
Scope = Window | NoWindow | None  # a `WindowKey`, or the rows that have no window


@dataclass(frozen=True)
class ViolationCount:
    """The number of rows that break a rule, out of those measured, with samples of them."""

    violations: int
    rows: int
    samples: tuple[Sample, ...] = ()
    sample_order: tuple[tuple[bool, int, int, int], ...] = ()  # each sample's sort key: its rank, part, file and row
    row_ids: tuple[int, ...] = ()  # the lowest `MAX_ROW_IDS` distinct hashes that identify the rows, in order
    warnings: int = 0  # those of the violations that only warn: a NaN in a required field
    concentration: Concentration | None = None  # where the reported rows are, if the rule fails and that stands out

    @property
    def reported(self) -> int:
        """The number that the rule's result gives: the rows that break it, or if none does, those that warn."""
        return self.violations - self.warnings or self.warnings


@dataclass(frozen=True)
class SqlMetric:
    """The one value that a SQL rule's query returned."""

    value: Fraction
    private: bool = False  # it may be a private value, so it is compared with the limit but never shown or stored


@dataclass(frozen=True)
class FreshnessMetric:
    """The newest time in a time column, with the row counts that explain it."""

    newest: datetime | None  # among the rows that are not dated after `as_of`
    rows: int
    dated_rows: int  # rows that have a time
    future_rows: int  # rows that are dated after `as_of`
    # The same rows give the same figures until this time stops counting as the future. None if that is not known.
    holds_until: datetime | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Unmeasured:
    """The reason why a rule or a whole table was not measured, and the status that its results get."""

    reason: str
    status: Literal["error", "skip"] = "error"
    column_absent: bool = False  # whether the rule was skipped because a column that it needs is absent
    only_this_time: bool = False  # whether a rule that is planned as a skip is measured by other runs


Measurement = ViolationCount | SqlMetric | Aggregates | Reconciliation | FreshnessMetric | Unmeasured


@dataclass(frozen=True)
class StoredType:
    """The type in which one part of a source (a group of files with one layout) stores a field."""

    part: int
    files: tuple[str, ...]
    type: str  # as DuckDB writes it
    fits: bool  # whether that type can hold the field's logical type
    exact: bool  # whether the producer chose the type, which is not so in a data frame


@dataclass(frozen=True)
class Ambiguity:
    """Why a column's values can be read in two ways, and the setting of a contract that settles it."""

    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


@dataclass
class ObservedField:
    """How one declared field appears in the data."""

    stored_types: list[StoredType] = field(default_factory=list)  # empty where the format has no types of its own
    absent_from: list[str] = field(default_factory=list)  # the files that lack its column
    absent_parts: list[int] = field(default_factory=list)  # the parts that lack its column
    conflicting_columns: tuple[str, ...] = ()  # columns that all match the field's name
    renamed_to: str | None = None  # an undeclared column that seems to have taken its place
    ambiguity: Ambiguity | None = None  # why its values cannot be read without a reader setting
    mixes_date_orders: bool = False  # both orders of day and month are common, and some dates could have either
    reader_settings: set[tuple[str, str | bool]] = field(default_factory=set)  # those that its text was read with


@dataclass
class Transfer:
    """What one run has fetched of a table from its server, in all its queries."""

    rows: int = 0
    summaries: int = 0  # rows that each stand for many, such as a window's count and hash
    bytes: int = 0  # of both, uncompressed
    scanned_bytes: int | None = None  # that the server read, if it says


@dataclass
class ObservedSchema:
    """The columns and files that a table has in the data, matched to the fields that its contract declares."""

    origin: str  # where the data came from, as messages name it
    parts: int  # the number of groups of files with one layout
    files: int
    fields: dict[Field, ObservedField] = field(default_factory=dict)
    undeclared_columns: list[str] = field(default_factory=list)
    stand_ins: dict[str, str] = field(default_factory=dict)  # for those undeclared names that may be private values
    malformed: int = 0  # records that could not be parsed as rows
    malformed_samples: tuple[Sample, ...] = ()
    transfer: Transfer | None = None

    def shown_name(self, undeclared: str) -> str:
        """Return how messages name an undeclared column or member."""
        return self.stand_ins.get(undeclared, undeclared)

    def is_missing(self, wanted: Field) -> bool:
        """Tell whether a field's column is absent from every part of the data."""
        return len(self.fields[wanted].absent_parts) == self.parts


class Partition(NamedTuple):
    """One partition of a Kafka topic. The field names are column names in the store."""

    cluster: str
    topic: str
    number: int


Offsets = Mapping[Partition, int]  # the offset of each partition's first unread message


@dataclass(frozen=True)
class TopicProgress:
    """How far a run read a Kafka topic."""

    next_offsets: Offsets
    gaps: tuple[str, ...] = ()  # a message for each place where it could not be read from the stored offsets


@dataclass(frozen=True)
class CachedWindow:
    """The measurements that depend on one window's rows alone. They are valid until the window's cache key changes."""

    cache_key: str
    measurements: Mapping[str, ViolationCount | SqlMetric | Aggregates]  # by rule id
    profile: Profile | None  # None for a window that is still open, in which only the rules on single rows are measured


WindowCache = Mapping[str, Mapping[Window, CachedWindow]]  # by table name, then by window


@dataclass
class TableMeasurements:
    """Everything that one run measured in one table."""

    schema: ObservedSchema
    row_counts: dict[Scope, int] = field(default_factory=dict)
    rows_before: int = 0  # rows in closed windows that were not asked for
    has_uncounted_rows: bool = False  # whether files of such rows were left unread, so that they are not in that count
    timeless_rows: int = 0  # rows whose time is null, unreadable or a placeholder from before the year 1000
    measurements: dict[tuple[str, Scope], Measurement] = field(default_factory=dict)  # by rule id and scope
    # For a key or a foreign key, by rule id: its violations in each closed window that was not asked for and has any.
    violations_elsewhere: dict[str, dict[Window, int]] = field(default_factory=dict)
    profiles: dict[WindowKey, Profile] = field(default_factory=dict)
    topic_progress: TopicProgress | None = None
    digests: Mapping[Window, WindowDigest] | None = None  # of the measured windows as they were read, from a database
    cached_windows: dict[Window, CachedWindow] = field(default_factory=dict)  # to be stored for the next run
    cached_table: CachedTable | None = None  # likewise


@dataclass(frozen=True, eq=False)
class CachedTable:
    """All the measurements of one table. They are valid until its cache key changes."""

    cache_key: str
    measured: TableMeasurements  # whose schema has no fields, as those belong to one loaded contract
    fields: Sequence[ObservedField]  # in the order of `iter_field_paths`

    @classmethod
    def of(cls, cache_key: str, output: TableMeasurements) -> CachedTable:
        """Return what to cache of a table that has been measured."""
        schema = replace(output.schema, fields={}, transfer=None)
        return cls(cache_key, replace(output, schema=schema, cached_windows={}), list(output.schema.fields.values()))

    def to_measurements(self, table: Table) -> TableMeasurements:
        """Return the measurements as if the table had been measured again."""
        declared = (field_path[-1] for field_path in iter_field_paths(table.fields))
        schema = replace(self.measured.schema, fields=dict(zip(declared, self.fields, strict=True)))
        return replace(self.measured, schema=schema, measurements=dict(self.measured.measurements), cached_table=self)


Measurements = Mapping[str, TableMeasurements | Unmeasured]  # by table name
