"""Keep running counts for each segment of a label field, from which its `SegmentProfile` is made.

Sums are kept in whole multiples of a small step, so that they do not depend on the order of the rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contract_ops.common.formatting import truncate
from contract_ops.contracts.model import Field
from contract_ops.engines.duckdb.arrow_numpy import to_numpy_filled
from contract_ops.engines.duckdb.profiling.accumulators import hash_label
from contract_ops.engines.duckdb.profiling.rounding import (
    LOG_SCALE,
    MIN_BLURRED_GROUP_ROWS,
    blur_log_sums,
    scaled_logs,
    scaled_values,
    unscale_sum,
)
from contract_ops.model.profiles import FloatArray
from contract_ops.model.segments import MAX_SEGMENTS, SegmentProfile

MAX_COUNTED_SEGMENTS = 20_000  # of a declared field, of which the largest `MAX_SEGMENTS` are kept
MAX_SEGMENTED_FIELDS = 100
MAX_CELLS = 6000  # segments times fields, which keeps a profile below about 50 kB for each label field

_SQUARE_SCALE = 1e3
_STORED_DECIMALS = 3
_ROWS = ("rows", "")

_Key = tuple[str, str]  # the name of a statistic in `SegmentProfile`, and a field's path
RowWeights = Mapping[_Key, NDArray[Any]]  # what each row of a batch adds to a statistic of its segment


def weigh_rows(path: str, is_null: NDArray[np.bool_] | None, numbers: FloatArray | None) -> RowWeights:
    """Return what one field of a batch adds to the statistics. `is_null` is None if it has no nulls."""
    weights: dict[_Key, NDArray[Any]] = {}
    if is_null is not None:
        weights["nulls", path] = is_null
    if numbers is not None:
        has_log, logs = scaled_logs(numbers)
        weights["nonzero", path] = has_log
        weights["log_sums", path] = logs
        weights["log_squares", path] = np.rint(logs * logs * (_SQUARE_SCALE / LOG_SCALE**2))
        weights["sums", path] = scaled_values(numbers)
    return weights


@dataclass
class SegmentAccumulator:
    """Sums the rows' weights by the labels of one field, until that has too many."""

    is_declared: bool  # whether the contract names the field in `segmentBy`
    has_too_many_labels: bool = False

    def __post_init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._totals: dict[_Key, FloatArray] = {}

    def encode(self, labels: Any) -> NDArray[np.intp] | None:
        """Return one more than the position of each row's label, and 0 for a null. None if there are too many."""
        if self.has_too_many_labels:
            return None
        encoded = labels.dictionary_encode()
        positions = self._register(encoded.dictionary.to_pylist()) if self._can_hold(len(encoded.dictionary)) else None
        if positions is None:
            return None
        bins: NDArray[np.intp] = np.append(positions + 1, 0)[to_numpy_filled(encoded.indices, np.int32, -1)]
        return bins

    def add(self, bins: NDArray[np.intp], weights: RowWeights | None) -> None:
        """Add some weights of a batch whose labels `encode` turned into `bins`. With None, count its rows."""
        for key, row_weights in ({_ROWS: None} if weights is None else weights).items():
            self._total(key)[:] += np.bincount(bins, row_weights, len(self._positions) + 1)[1:]

    def merge(self, other: SegmentAccumulator) -> None:
        """Add what another accumulator has counted."""
        self.has_too_many_labels |= other.has_too_many_labels
        positions = self._register(list(other._positions))
        if positions is not None:
            for key in list(other._totals):
                self._total(key)[positions] += other._total(key)

    def finish(self, fields: Sequence[Field], hashes_labels: bool = False) -> SegmentProfile | None:
        """Return the profile of the largest segments for the first of these fields, or None if it has no segments."""
        if self.has_too_many_labels or not self._positions:
            return None
        if hashes_labels:
            profile = self._by_hash().finish(fields)
            return profile and replace(profile, hashed=True)
        rows = self._total(_ROWS)
        labels = sorted(self._positions, key=lambda label: (-rows[self._positions[label]], label))[:MAX_SEGMENTS]
        kept = [self._positions[label] for label in labels]
        statistics: dict[str, dict[str, FloatArray]] = {}
        for field in fields[: MAX_CELLS // len(kept)]:
            for name, values in self._finish_field(field).items():
                statistics.setdefault(name, {})[field.path] = values[kept]
        return SegmentProfile(labels=tuple(map(truncate, labels)), rows=rows[kept], hashed=False, **statistics)

    def _by_hash(self) -> SegmentAccumulator:
        """Return these counts added up by the hashes of their labels."""
        hashed = SegmentAccumulator(self.is_declared)
        positions = hashed._register(list(map(hash_label, self._positions)))
        assert positions is not None  # there are fewer hashes than segments may be
        for key in list(self._totals):
            np.add.at(hashed._total(key), positions, self._total(key))
        return hashed

    def _finish_field(self, field: Field) -> dict[str, FloatArray]:
        """Return one field's statistics in their stored units. Those of a private field cannot show a value."""
        statistics = {"nulls": self._total(("nulls", field.path))}
        if ("nonzero", field.path) not in self._totals:
            return statistics
        nonzero = self._total(("nonzero", field.path))
        log_sums = self._total(("log_sums", field.path)) / LOG_SCALE
        if field.private:
            nonzero = np.where(nonzero >= MIN_BLURRED_GROUP_ROWS, nonzero, 0)
            return statistics | {"nonzero": nonzero, "log_sums": blur_log_sums(log_sums, nonzero)}
        return statistics | {
            "nonzero": nonzero,
            "log_sums": log_sums.round(_STORED_DECIMALS),
            "log_squares": self._total(("log_squares", field.path)) / _SQUARE_SCALE,
            "sums": np.array([unscale_sum(total) for total in self._total(("sums", field.path))]),
        }

    def _can_hold(self, label_count: int) -> bool:
        """Return whether this many labels can be counted, and give up for good if not."""
        self.has_too_many_labels |= label_count > (MAX_COUNTED_SEGMENTS if self.is_declared else MAX_SEGMENTS)
        return not self.has_too_many_labels

    def _register(self, labels: list[str]) -> NDArray[np.intp] | None:
        """Return the position of each label, adding those that are new. None if there are then too many."""
        positions = [self._positions.setdefault(label, len(self._positions)) for label in labels]
        return np.array(positions, dtype=np.intp) if self._can_hold(len(self._positions)) else None

    def _total(self, key: _Key) -> FloatArray:
        """Return one statistic's running totals, with a place for every label that is known."""
        totals = self._totals.get(key, np.zeros(0))
        if missing := len(self._positions) - len(totals):
            totals = self._totals[key] = np.append(totals, np.zeros(missing))
        return totals
