"""What a survey finds: how many rows a table has in each window of any age, and a digest that changes with them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from contract_ops.model.results import Window


class WindowDigest(NamedTuple):
    """Stands for a window's rows, or for one file's share of them. It does not depend on their order."""

    rows: int
    hash_sum: int


@dataclass(frozen=True)
class TableSurvey:
    """One table's survey. Comparing it with that of the last run shows which windows have changed."""

    layout: str  # changes with anything but the data that affects the digests; two surveys compare only if it is equal
    shows_updates: bool  # whether a row that is updated in place changes its window's digest
    is_exact: bool  # whether that is certain, as for files, and does not rest on an `updatedColumn`
    unread_rows: int | None = 0  # in old files that no survey has read; None if they could not be counted
    windows: Mapping[Window, WindowDigest] = field(default_factory=dict)  # only those that have rows

    def count_rows(self, windows: Iterable[Window]) -> int:
        """Return how many rows these windows have."""
        return sum(self.windows[window].rows for window in windows if window in self.windows)

    def to_bytes(self) -> bytes:
        """Return the survey as the store keeps it."""
        raise NotImplementedError

    @classmethod
    def from_bytes(cls, content: bytes) -> TableSurvey:
        """Return the survey that `to_bytes` wrote."""
        raise NotImplementedError


@dataclass(frozen=True)
class StoredSurvey:
    """A table's survey, with what else the run that made it knew of the table's older windows."""

    survey: TableSurvey
    definition: str  # a hash of the rules that the windows were evaluated by
    full_check_at: datetime  # when every evaluated window was last measured
    unmeasured_ids: tuple[str, ...]  # the rules that could not be measured, and so still have to see the older windows
