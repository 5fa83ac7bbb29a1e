"""Find the hashes that occur more than once. Sorting them takes a third of the time and memory of grouping them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contract_ops.common import tempdirs
from contract_ops.engines.duckdb.arrow_numpy import to_numpy

MAX_HASHES_IN_MEMORY = 16_000_000  # 128 MB; more go to disk
_RANGES = 256  # that the hashes on disk are read back in, so that four billion need no more memory
_HASH_BYTES = 8
_BATCH_ROWS = 250_000

HashArray = NDArray[np.uint64]


class DuplicateHashFinder:
    """Collects 64-bit hashes and finds the duplicates, by an external sort if they do not fit in memory."""

    def __init__(self, max_in_memory: int = MAX_HASHES_IN_MEMORY) -> None:
        self._hashes = np.empty(max(max_in_memory, 1), np.uint64)  # takes memory only as it is filled
        self._size = 0
        self._spill_folder: Path | None = None
        self._cleanup = ExitStack()
        self._range_starts: list[NDArray[np.intp]] = []  # for each sorted file, where each range of hashes begins

    def add(self, hashes: HashArray) -> None:
        """Add a batch of hashes."""
        while len(hashes):
            if self._size == len(self._hashes):
                self._spill()
            count = min(len(hashes), len(self._hashes) - self._size)
            self._hashes[self._size : self._size + count] = hashes[:count]
            self._size += count
            hashes = hashes[count:]

    def drain_duplicates(self) -> Iterator[HashArray]:
        """Yield arrays that hold each hash once for every time that it is repeated. This empties the finder."""
        sorted_arrays = self._read_spilled_ranges() if self._spill_folder else [self._take_sorted()]
        for hashes in sorted_arrays:
            yield hashes[1:][hashes[1:] == hashes[:-1]]

    def distinct_duplicates(self) -> HashArray:
        """Return each hash that is repeated, once. This empties the finder."""
        return np.concatenate([np.unique(duplicates) for duplicates in self.drain_duplicates()])

    def _take_sorted(self) -> HashArray:
        """Return the hashes in memory as a sorted array, and start a new one."""
        hashes = self._hashes[: self._size]
        self._hashes = np.empty_like(self._hashes)
        self._size = 0
        hashes.sort()
        return hashes

    def _spill(self) -> None:
        """Move the hashes in memory to a new sorted file."""
        self._spill_folder = self._spill_folder or self._cleanup.enter_context(tempdirs.temporary_folder())
        hashes = self._take_sorted()
        with tempdirs.translate_resource_errors():
            (self._spill_folder / str(len(self._range_starts))).write_bytes(hashes.data)
        lowest_in_range = np.arange(_RANGES, dtype=np.uint64) * np.uint64(2**64 // _RANGES)
        self._range_starts.append(np.append(np.searchsorted(hashes, lowest_in_range), len(hashes)))

    def _read_spilled_ranges(self) -> Iterator[HashArray]:
        """Yield the sorted hashes of one range at a time, gathered from all the files, and then delete the files."""
        assert self._spill_folder
        self._spill()
        with self._cleanup:
            for index in range(_RANGES):
                pieces = []
                for file_number, starts in enumerate(self._range_starts):
                    count = starts[index + 1] - starts[index]
                    path = self._spill_folder / str(file_number)
                    pieces.append(np.fromfile(path, np.uint64, count, offset=starts[index] * _HASH_BYTES))
                yield np.sort(np.concatenate(pieces))


def find_duplicate_hashes(connection: Any, query: str) -> HashArray:
    """Return the distinct hashes that a query gives more than once."""
    finder = DuplicateHashFinder()
    for batch in connection.sql(query).to_arrow_reader(_BATCH_ROWS):
        finder.add(to_numpy(batch[0], np.uint64))
    return finder.distinct_duplicates()
