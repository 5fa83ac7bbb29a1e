"""How a rule's failing rows are spread over labels, files and times, and the segment that holds most of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from contract_ops.model.results import Segment

MAX_BREAKDOWN_VALUES = 1000  # of one dimension in one scope; one with more is left out
FILE_FIELD = "_source"  # the `field` of a segment that is a file


class Dimension(NamedTuple):
    """One way to divide rows.

    The value of an hour or a day is its start in UTC, as in `2026-03-01 14:00:00`. That of a time of day is `14`.
    """

    kind: Literal["label", "file", "hour", "day", "time of day"]
    field: str


class ValueCounts(NamedTuple):
    """The number of rows, and of failing rows, that have each value of a dimension. Nulls are in neither."""

    rows: Mapping[str, int]
    failing: Mapping[str, int]


@dataclass(frozen=True)
class Breakdown:
    """One rule's failing rows in one scope, by each dimension that has few enough values."""

    rows: int
    failing: int
    by_dimension: Mapping[Dimension, ValueCounts]

    @classmethod
    def merge(cls, parts: Sequence[Breakdown]) -> Breakdown:
        """Return the breakdown of all the rows of several, by the dimensions that all of them have."""
        merged = {}
        for dimension in parts[0].by_dimension:
            if all(dimension in part.by_dimension for part in parts):
                rows, failing = Counter[str](), Counter[str]()
                for part in parts:
                    rows.update(part.by_dimension[dimension].rows)
                    failing.update(part.by_dimension[dimension].failing)
                merged[dimension] = ValueCounts(rows, failing)
        return cls(sum(part.rows for part in parts), sum(part.failing for part in parts), merged)


@dataclass(frozen=True)
class Concentration:
    """A segment that holds far more of the failing rows than its size accounts for. It is cached by its field names."""

    field: str
    value: str
    place: str  # as a message names it: "in country = 'FR'"
    failing: int  # the failing rows in it
    all_failing: int
    row_share: float  # its share of all rows, from 0 to 1

    @property
    def segment(self) -> Segment:
        """The segment as a result gives it."""
        return Segment(self.field, self.value, share=self.failing / self.all_failing)

    def __str__(self) -> str:
        how_many = f"all {self.failing:,}" if self.failing == self.all_failing else f"{self.failing:,} of them"
        return f"{how_many} are {self.place}, which has {format_share(self.row_share)} of the rows"


def format_share(share: float) -> str:
    """Format a share as a percentage, to two digits if it is small, and as 100% only if it is whole."""
    if 0.99 < share < 1:
        return "99%"
    return f"{share:.0%}" if share >= 0.1 else f"{max(100 * share, 0.01):.2g}%"
