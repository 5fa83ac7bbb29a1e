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
        self._max_in_memory = max_in_memory
        self._batches: list[HashArray] = []
        self._size = 0  # of all the batches together
        self._spill_folder: Path | None = None
        self._cleanup = ExitStack()
        self._range_starts: list[NDArray[np.intp]] = []  # for each sorted file, where each range of hashes begins

    def add(self, hashes: HashArray) -> None:
        """Add a batch of hashes."""
        self._batches.append(hashes.copy())  # a view would keep its whole batch of rows alive
        self._size += len(hashes)
        if self._size > self._max_in_memory:
            self._spill()

    def drain_duplicates(self) -> Iterator[HashArray]:
        """Yield arrays that hold each hash once for every time that it is repeated. This empties the finder."""
        sorted_arrays = self._read_spilled_ranges() if self._spill_folder else [self._take_sorted()]
        for hashes in sorted_arrays:
            yield hashes[1:][hashes[1:] == hashes[:-1]]

    def _take_sorted(self) -> HashArray:
        """Return the hashes in memory as one sorted array, freeing each batch as soon as it is copied."""
        hashes = np.empty(self._size, np.uint64)
        end = self._size
        while self._batches:
            batch = self._batches.pop()
            hashes[end - len(batch) : end] = batch
            end -= len(batch)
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
                for file_number, starts in enumerate(self._range_starts):
                    count = starts[index + 1] - starts[index]
                    path = self._spill_folder / str(file_number)
                    self._batches.append(np.fromfile(path, np.uint64, count, offset=starts[index] * _HASH_BYTES))
                    self._size += count
                yield self._take_sorted()


def find_duplicate_hashes(connection: Any, query: str) -> HashArray:
    """Return the distinct hashes that a query gives more than once."""
    finder = DuplicateHashFinder()
    for batch in connection.sql(query).to_arrow_reader(_BATCH_ROWS):
        finder.add(to_numpy(batch[0], np.uint64))
    return np.concatenate([np.unique(duplicates) for duplicates in finder.drain_duplicates()])
