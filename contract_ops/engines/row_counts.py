"""How many rows a table has in each window and file. An engine counts these first, as they decide what is scanned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from contract_ops.model.measurements import WindowKey
from contract_ops.model.results import Window


@dataclass(frozen=True)
class FileWindowCount:
    """The number of rows that one file has in one window."""

    window: int  # an index into the measured windows
    part: int  # an index into the source's parts
    file: int  # an index into that part's files
    rows: int
    label: str  # how messages name the file
    version: str | None  # changes whenever the file does; None if the source cannot tell


@dataclass
class WindowRowCounts:
    """A table's total number of rows, and how they are spread over the measured windows."""

    rows: int
    rows_before: int = 0  # rows older than the first window
    by_file: list[FileWindowCount] = field(default_factory=list)

    def by_window(self, windows: Collection[Window]) -> dict[WindowKey, int]:
        """Return the number of rows in each window, and under the key None in the whole table."""
        totals = Counter[int]()
        for count in self.by_file:
            totals[count.window] += count.rows
        return {None: self.rows} | {window: totals[index] for index, window in enumerate(windows)}
