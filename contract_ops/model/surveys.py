"""What a survey finds: how many rows a table has in each window of any age, and a digest that changes with them."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from contract_ops.model.results import Window

_ENCODING_VERSION = 1  # of `TableSurvey.to_bytes`, which is part of the store's format
_HASH_MODULUS = 2**64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)


class WindowDigest(NamedTuple):
    """Stands for a window's rows, or for one file's share of them. It does not depend on their order."""

    rows: int
    hash_sum: int


def sum_digests(shares: Iterable[tuple[Window, WindowDigest]]) -> dict[Window, WindowDigest]:
    """Return the digest of each window, from those of any number of shares of its rows."""
    totals: dict[Window, WindowDigest] = {}
    for window, share in shares:
        rows, hash_sum = totals.get(window, (0, 0))
        totals[window] = WindowDigest(rows + share.rows, (hash_sum + share.hash_sum) % _HASH_MODULUS)
    return totals


@dataclass(frozen=True)
class TableSurvey:
    """One table's survey. Comparing it with that of the last run shows which windows have changed.

    The last four fields are for a table of files, and spare the next survey from reading them again. A file's id
    changes with its name and its version, and shows neither.
    """

    layout: str  # changes with anything but the data that affects the digests; two surveys compare only if it is equal
    shows_updates: bool  # whether a row that is updated in place changes its window's digest
    is_exact: bool  # whether that is certain, as for files, and does not rest on an `updatedColumn`
    unread_rows: int | None = 0  # in old files that no survey has read; None if they could not be counted
    windows: Mapping[Window, WindowDigest] = field(default_factory=dict)  # only those that have rows
    files: Mapping[str, Mapping[Window, WindowDigest]] = field(default_factory=dict)  # each file's share, by its id
    unread_files: Mapping[str, int | None] = field(default_factory=dict)  # the rows of each, if known, by its id
    unread_before: datetime | None = None  # all rows of the unread files are older; None if there are no such files
    day_first: frozenset[bool] = frozenset()  # the orders of day and month in which the time column was read

    def count_rows(self, windows: Iterable[Window]) -> int:
        """Return how many rows these windows have."""
        return sum(self.windows[window].rows for window in windows if window in self.windows)

    def to_bytes(self) -> bytes:
        """Return the survey as the store keeps it: compressed JSON, with times in seconds since 1970."""
        document = {
            "version": _ENCODING_VERSION,
            "layout": self.layout,
            "shows_updates": self.shows_updates,
            "is_exact": self.is_exact,
            "unread_rows": self.unread_rows,
            "windows": _encode_digests(self.windows),
            "files": {file_id: _encode_digests(digests) for file_id, digests in self.files.items()},
            "unread_files": dict(self.unread_files),
            "unread_before": self.unread_before and _to_seconds(self.unread_before),
            "day_first": sorted(self.day_first),
        }
        return zlib.compress(json.dumps(document, separators=(",", ":"), sort_keys=True).encode())

    @classmethod
    def from_bytes(cls, content: bytes) -> TableSurvey:
        """Return the survey that `to_bytes` wrote. Raises ValueError if it is of a version that is not known."""
        document: dict[str, Any] = json.loads(zlib.decompress(content))
        if document["version"] != _ENCODING_VERSION:
            raise ValueError(f"a survey of version {document['version']} cannot be read")
        unread_before = document["unread_before"]
        return cls(
            layout=document["layout"],
            shows_updates=document["shows_updates"],
            is_exact=document["is_exact"],
            unread_rows=document["unread_rows"],
            windows=_decode_digests(document["windows"]),
            files={file_id: _decode_digests(digests) for file_id, digests in document["files"].items()},
            unread_files=document["unread_files"],
            unread_before=None if unread_before is None else _from_seconds(unread_before),
            day_first=frozenset(document["day_first"]),
        )


def _encode_digests(digests: Mapping[Window, WindowDigest]) -> list[list[int]]:
    """Return each window as its start, its end, its rows and its hash sum, oldest first."""
    return sorted([_to_seconds(window.start), _to_seconds(window.end), *digest] for window, digest in digests.items())


def _decode_digests(encoded: list[list[int]]) -> dict[Window, WindowDigest]:
    """Return the digests that `_encode_digests` was given."""
    return {Window(_from_seconds(start), _from_seconds(end)): WindowDigest(*digest) for start, end, *digest in encoded}


def _to_seconds(time: datetime) -> int:
    """Return a time in whole seconds since 1970."""
    return (time - _EPOCH) // _SECOND


def _from_seconds(seconds: int) -> datetime:
    """Return the time in UTC that is so many seconds after the start of 1970."""
    return _EPOCH + seconds * _SECOND


@dataclass(frozen=True)
class StoredSurvey:
    """A table's survey, with what else the run that made it knew of the table's older windows."""

    survey: TableSurvey
    definition: str  # a hash of the rules that the windows were evaluated by
    full_check_at: datetime  # when every evaluated window was last measured
    unmeasured_ids: tuple[str, ...]  # the rules that could not be measured, and so still have to see the older windows
