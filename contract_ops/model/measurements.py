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

Slot = Window | None  # None is the whole dataset
SAMPLES = 3


@dataclass(frozen=True)
class Count:
    violations: int
    rows: int
    samples: tuple[Sample, ...] = ()
    order: tuple[tuple[bool, int, int, int], ...] = ()  # each sample's rank, part, file and row


@dataclass(frozen=True)
class Answer:
    """The one value that a SQL rule returned."""

    value: Fraction


@dataclass(frozen=True)
class Arrival:
    newest: datetime | None  # of the rows that are not dated after `as_of`
    rows: int
    dated: int
    future: int


@dataclass(frozen=True)
class Unmeasured:
    reason: str
    status: Literal["error", "skip"] = "error"


Outcome = Count | Answer | Arrival | Unmeasured


@dataclass(frozen=True)
class Stored:
    """How one group of files holds a field."""

    part: int
    files: tuple[str, ...]
    type: str  # as DuckDB writes it
    fits: bool  # whether that type can hold the field's logical type
    exact: bool  # whether the producer chose the type, as it did not in a data frame


@dataclass
class FieldShape:
    stored: list[Stored] = field(default_factory=list)  # empty where the format has no types of its own
    absent_from: list[str] = field(default_factory=list)
    absent_parts: list[int] = field(default_factory=list)
    rivals: tuple[str, ...] = ()  # columns that all claim the field's name
    successor: str | None = None  # an undeclared column that seems to have taken its place
    ambiguity: str | None = None  # why its values cannot be read without a setting
    readings: set[tuple[str, str | bool]] = field(default_factory=set)  # reader settings that its text was read with


@dataclass
class Shape:
    """A table's columns and files, compared with its contract."""

    origin: str
    parts: int
    files: int
    fields: dict[Field, FieldShape] = field(default_factory=dict)
    undeclared: list[str] = field(default_factory=list)
    malformed: int = 0
    malformed_samples: tuple[Sample, ...] = ()

    def lacks(self, wanted: Field) -> bool:
        return len(self.fields[wanted].absent_parts) == self.parts


class Partition(NamedTuple):
    cluster: str
    topic: str
    number: int


Offsets = Mapping[Partition, int]  # of each partition's first unread message


@dataclass(frozen=True)
class Progress:
    """How far a topic was read."""

    reached: Offsets
    gaps: tuple[str, ...] = ()  # in words, where it could not be read from the stored offsets


@dataclass(frozen=True)
class Remembered:
    """What follows from one window's rows alone. It holds for as long as the window has this stamp."""

    stamp: str
    outcomes: Mapping[str, Count | Answer]  # by rule id
    profile: Profile


Memory = Mapping[str, Mapping[Window, Remembered]]  # by table name


@dataclass
class TableMeasurements:
    shape: Shape
    rows: dict[Slot, int] = field(default_factory=dict)
    rows_before: int = 0  # rows older than the first window that was asked for
    outcomes: dict[tuple[str, Slot], Outcome] = field(default_factory=dict)
    profiles: dict[Slot, Profile] = field(default_factory=dict)
    progress: Progress | None = None
    remembered: dict[Window, Remembered] = field(default_factory=dict)


Measurements = Mapping[str, TableMeasurements | Unmeasured]  # by table name
