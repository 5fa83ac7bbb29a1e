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
_RANGES = 256  # that the hashes on disk are read back in, so four billion need no more memory

Array = NDArray[np.uint64]


class DuplicateHashFinder:
    def __init__(self, held: int = MAX_HASHES_IN_MEMORY) -> None:
        self._held, self._size = held, 0
        self._batches: list[Array] = []
        self._folder: Path | None = None
        self._cleanup = ExitStack()
        self._runs: list[NDArray[np.intp]] = []  # where each range begins, in each sorted file

    def add(self, hashes: Array) -> None:
        self._batches.append(hashes.copy())  # a view would keep its whole batch of rows alive
        self._size += len(hashes)
        if self._size > self._held:
            self._spill()

    def drain_duplicates(self) -> Iterator[Array]:
        """Each hash once for every time that it is repeated. This empties the set."""
        for hashes in self._ranges() if self._folder else [self._take()]:
            yield hashes[1:][hashes[1:] == hashes[:-1]]

    def _take(self) -> Array:
        hashes, end = np.empty(self._size, np.uint64), self._size
        while self._batches:
            batch = self._batches.pop()
            hashes[end - len(batch) : end] = batch
            end -= len(batch)
        self._size = 0
        hashes.sort()
        return hashes

    def _spill(self) -> None:
        self._folder = self._folder or self._cleanup.enter_context(tempdirs.temporary_folder())
        hashes = self._take()
        with tempdirs.translate_resource_errors():
            (self._folder / str(len(self._runs))).write_bytes(hashes.data)
        starts = np.searchsorted(hashes, np.arange(_RANGES, dtype=np.uint64) * np.uint64(2**64 // _RANGES))
        self._runs.append(np.append(starts, len(hashes)))

    def _ranges(self) -> Iterator[Array]:
        assert self._folder
        self._spill()
        with self._cleanup:
            for index in range(_RANGES):
                for number, run in enumerate(self._runs):
                    count, offset = run[index + 1] - run[index], run[index] * 8
                    self._batches.append(np.fromfile(self._folder / str(number), np.uint64, count, offset=offset))
                    self._size += count
                yield self._take()


def find_duplicate_hashes(connection: Any, query: str) -> Array:
    """The hashes that a query gives more than once."""
    hashes = DuplicateHashFinder()
    for batch in connection.sql(query).to_arrow_reader(250_000):
        hashes.add(to_numpy(batch[0], np.uint64))
    return np.concatenate([np.unique(each) for each in hashes.drain_duplicates()])
