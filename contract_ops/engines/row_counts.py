"""How many rows a table has in each window and file. An engine counts these first, as they decide what is scanned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from contract_ops.model.measurements import Scope


@dataclass(frozen=True)
class FileWindowCount:
    """The number of rows that one file has in one scope."""

    window: int  # an index into the timeline's scopes
    part: int  # an index into the source's parts
    file: int  # an index into that part's files
    rows: int
    label: str  # how messages name the file
    version: str | None  # changes whenever the file does; None if the source cannot tell


@dataclass
class WindowRowCounts:
    """A table's total number of rows, and how they are spread over the measured scopes."""

    rows: int  # without those that do not exist yet
    rows_before: int = 0  # this and the next two are as in `TableMeasurements`
    has_uncounted_rows: bool = False
    timeless_rows: int = 0
    by_file: list[FileWindowCount] = field(default_factory=list)
    has_window_versions: bool = False  # whether a version is of one window's rows, so that an open one can be cached

    def by_scope(self, scopes: Collection[Scope]) -> dict[Scope, int]:
        """Return the number of rows in each scope, and under the key None in the whole table."""
        totals = Counter[int]()
        for count in self.by_file:
            totals[count.window] += count.rows
        return {None: self.rows} | {scope: totals[index] for index, scope in enumerate(scopes)}
