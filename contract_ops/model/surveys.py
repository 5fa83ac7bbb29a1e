"""What a survey finds: how many rows a table has in each window of any age, and a digest that changes with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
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
    unread_rows: int | None = 0  # in old files that no survey has read; None if they could not be counted
    windows: Mapping[Window, WindowDigest] = field(default_factory=dict)  # only those that have rows

    def to_bytes(self) -> bytes:
        """Return the survey as the store keeps it."""
        raise NotImplementedError

    @classmethod
    def from_bytes(cls, content: bytes) -> TableSurvey:
        """Return the survey that `to_bytes` wrote."""
        raise NotImplementedError
