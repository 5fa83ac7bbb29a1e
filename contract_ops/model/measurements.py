"""What the engine found, before anything is judged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, NamedTuple

from contract_ops.contracts.model import Field
from contract_ops.model.results import Sample, Window

if TYPE_CHECKING:
    from contract_ops.model.profiles import Profile

WindowKey = Window | None  # None is the whole dataset
MAX_SAMPLES = 3


@dataclass(frozen=True)
class ViolationCount:
    violations: int
    rows: int
    samples: tuple[Sample, ...] = ()
    sample_order: tuple[tuple[bool, int, int, int], ...] = ()  # each sample's rank, part, file and row


@dataclass(frozen=True)
class SqlMetric:
    """The one value that a SQL rule returned."""

    value: Fraction


@dataclass(frozen=True)
class FreshnessMetric:
    newest: datetime | None  # of the rows that are not dated after `as_of`
    rows: int
    dated_rows: int
    future_rows: int


@dataclass(frozen=True)
class Unmeasured:
    reason: str
    status: Literal["error", "skip"] = "error"


Measurement = ViolationCount | SqlMetric | FreshnessMetric | Unmeasured


@dataclass(frozen=True)
class StoredType:
    """How one group of files holds a field."""

    part: int
    files: tuple[str, ...]
    type: str  # as DuckDB writes it
    fits: bool  # whether that type can hold the field's logical type
    exact: bool  # whether the producer chose the type, as it did not in a data frame


@dataclass
class ObservedField:
    stored_types: list[StoredType] = field(default_factory=list)  # empty where the format has no types of its own
    absent_from: list[str] = field(default_factory=list)
    absent_parts: list[int] = field(default_factory=list)
    conflicting_columns: tuple[str, ...] = ()  # columns that all claim the field's name
    renamed_to: str | None = None  # an undeclared column that seems to have taken its place
    ambiguity: str | None = None  # why its values cannot be read without a setting
    reader_settings: set[tuple[str, str | bool]] = field(
        default_factory=set
    )  # reader settings that its text was read with


@dataclass
class ObservedSchema:
    """A table's columns and files, compared with its contract."""

    origin: str
    parts: int
    files: int
    fields: dict[Field, ObservedField] = field(default_factory=dict)
    undeclared_columns: list[str] = field(default_factory=list)
    malformed: int = 0
    malformed_samples: tuple[Sample, ...] = ()

    def is_missing(self, wanted: Field) -> bool:
        return len(self.fields[wanted].absent_parts) == self.parts


class Partition(NamedTuple):
    cluster: str
    topic: str
    number: int


Offsets = Mapping[Partition, int]  # of each partition's first unread message


@dataclass(frozen=True)
class TopicProgress:
    """How far a topic was read."""

    next_offsets: Offsets
    gaps: tuple[str, ...] = ()  # in words, where it could not be read from the stored offsets


@dataclass(frozen=True)
class CachedWindow:
    """What follows from one window's rows alone. It holds for as long as the window has this stamp."""

    cache_key: str
    measurements: Mapping[str, ViolationCount | SqlMetric]  # by rule id
    profile: Profile


WindowCache = Mapping[str, Mapping[Window, CachedWindow]]  # by table name


@dataclass
class TableMeasurements:
    schema: ObservedSchema
    row_counts: dict[WindowKey, int] = field(default_factory=dict)
    rows_before: int = 0  # rows older than the first window that was asked for
    measurements: dict[tuple[str, WindowKey], Measurement] = field(default_factory=dict)
    profiles: dict[WindowKey, Profile] = field(default_factory=dict)
    topic_progress: TopicProgress | None = None
    cached_windows: dict[Window, CachedWindow] = field(default_factory=dict)


Measurements = Mapping[str, TableMeasurements | Unmeasured]  # by table name
