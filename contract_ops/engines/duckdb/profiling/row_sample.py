"""Keep the numbers and times of a few of a window's rows, in memory only, to look for relations between columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from contract_ops.model.profiles import FloatArray
from contract_ops.model.relations import SAMPLE_ROWS


class RowSample:
    """The distinct rows with the lowest hashes, which are the same however the rows are ordered or batched.

    `values` has a row for each column, and NaN for a null.
    """

    def __init__(self, column_count: int) -> None:
        self._hashes = np.empty(0, dtype=np.uint64)
        self.values: FloatArray = np.empty((column_count, 0))

    def choose(self, hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
        """Return the indexes of the rows of a batch that may belong in the sample."""
        is_full = len(self._hashes) == SAMPLE_ROWS
        candidates = np.flatnonzero(hashes < self._hashes[-1]) if is_full else np.arange(len(hashes))
        _, first_of_each_hash = np.unique(hashes[candidates], return_index=True)
        return candidates[first_of_each_hash[:SAMPLE_ROWS]]

    def add(self, hashes: NDArray[np.uint64], columns: Sequence[FloatArray] | FloatArray) -> None:
        """Add rows, given as their hashes and their values in each column, and keep those with the lowest hashes."""
        added = np.reshape(columns, (len(self.values), len(hashes)))
        distinct, first_of_each_hash = np.unique(np.append(self._hashes, hashes), return_index=True)
        self._hashes = distinct[:SAMPLE_ROWS]
        self.values = np.hstack([self.values, added])[:, first_of_each_hash[:SAMPLE_ROWS]]

    def merge(self, other: RowSample) -> None:
        """Add the rows of another sample."""
        self.add(other._hashes, other.values)
