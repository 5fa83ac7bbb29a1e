"""Keep running counts for each segment of a label field, from which its `SegmentProfile` is made.

Sums are kept in whole multiples of a small step, so that they do not depend on the order of the rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contract_ops.common.formatting import truncate
from contract_ops.contracts.model import Field
from contract_ops.engines.duckdb.profiling.accumulators import hash_label
from contract_ops.engines.duckdb.profiling.columns import Column
from contract_ops.engines.duckdb.profiling.rounding import (
    LOG_SCALE,
    MIN_BLURRED_GROUP_ROWS,
    blur_log_sums,
    scaled_values,
    unscale_sum,
)
from contract_ops.model.profiles import FloatArray
from contract_ops.model.segments import MAX_SEGMENTS, SegmentProfile

MAX_COUNTED_SEGMENTS = 20_000  # of a declared field, of which the largest `MAX_SEGMENTS` are kept
MAX_SEGMENTED_FIELDS = 100
MAX_CELLS = 6000  # segments times fields, which keeps a profile below about 50 kB for each label field

_MIN_ROWS_PER_BIN = 32  # with fewer, adding up a grid's bins costs more than another pass over the rows
_SQUARE_SCALE = 1e3
_STORED_DECIMALS = 3
_ROWS = ("rows", "")

_Key = tuple[str, str]  # the name of a statistic in `SegmentProfile`, and a field's path
RowWeights = Mapping[_Key, NDArray[Any] | None]  # what each row adds to a statistic of its segment; None is 1


def weigh_rows(path: str, is_null: NDArray[np.bool_], column: Column | None) -> RowWeights:
    """Return what one field of a batch adds to the statistics. `column` is None unless it holds numbers."""
    weights: dict[_Key, NDArray[Any]] = {}
    if is_null.any():
        weights["nulls", path] = is_null
    if column is not None:
        has_log, logs = column.logs
        weights["nonzero", path] = has_log
        weights["log_sums", path] = logs
        weights["log_squares", path] = np.rint(logs * logs * (_SQUARE_SCALE / LOG_SCALE**2))
        weights["sums", path] = scaled_values(column.numbers)
    return weights


@dataclass
class SegmentAccumulator:
    """Sums the rows' weights by the labels of one field, until that has too many."""

    is_declared: bool  # whether the contract names the field in `segmentBy`
    has_too_many_labels: bool = False

    def __post_init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._totals: dict[_Key, FloatArray] = {}

    def register(self, column: Column) -> NDArray[np.intp] | None:
        """Return the position of each of a batch's distinct labels, or None if there are too many labels."""
        if self.has_too_many_labels or not self._can_hold(len(column.encoded.labels)):
            return None
        return self._register(column.encoded.labels.to_pylist())

    def add(self, key: _Key, positions: NDArray[np.intp], totals: NDArray[Any]) -> None:
        """Add to one statistic of the segments at some positions."""
        self._total(key)[positions] += totals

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


class SegmentGrid:
    """One batch's rows, binned by their labels in several fields at once.

    One pass over the rows sums a weight by bin, and each field's sums follow from those of the few bins.
    """

    def __init__(self, rows: int) -> None:
        self._bins = np.zeros(rows, np.intp)
        self._shape: list[int] = []
        self._axes: list[tuple[SegmentAccumulator, NDArray[np.intp]]] = []  # each with the positions of its labels

    def has_room_for(self, column: Column) -> bool:
        """Return whether the bins would still be far fewer than the rows, if they were divided by another field."""
        return math.prod(self._shape) * (len(column.encoded.labels) + 1) * _MIN_ROWS_PER_BIN <= len(self._bins)

    def divide(self, column: Column, accumulator: SegmentAccumulator, positions: NDArray[np.intp]) -> None:
        """Divide the bins by a field, whose labels have these positions in its accumulator."""
        self._shape.append(len(positions) + 1)
        self._axes.append((accumulator, positions))
        self._bins *= self._shape[-1]
        self._bins += column.encoded.codes

    def add(self, weights: RowWeights) -> None:
        """Add some weights of the rows to the segments of every field."""
        for key, row_weights in weights.items():
            by_bin = self._sum_by_bin(row_weights).reshape(self._shape)
            for axis, (accumulator, positions) in enumerate(self._axes):
                by_code = by_bin.sum(axis=tuple(other for other in range(by_bin.ndim) if other != axis))
                accumulator.add(key, positions, by_code[1:])

    @cached_property
    def _rows_by_bin(self) -> NDArray[np.intp]:
        """The number of rows in each bin."""
        return np.bincount(self._bins, minlength=math.prod(self._shape))

    def _sum_by_bin(self, weights: NDArray[Any] | None) -> NDArray[Any]:
        """Return each bin's sum of some weights. Of flags, it is quicker to count only the rarer kind."""
        rows = self._rows_by_bin
        if weights is None:
            return rows
        if weights.dtype != np.bool_:
            return np.bincount(self._bins, weights, len(rows))
        if 2 * np.count_nonzero(weights) > len(weights):
            return np.asarray(rows - self._sum_by_bin(~weights))
        return np.bincount(self._bins.compress(weights), minlength=len(rows))


def build_grids(segmentations: Iterable[tuple[Column, SegmentAccumulator]]) -> list[SegmentGrid]:
    """Bin a batch by each segment field that still has few enough labels, and count the rows of its segments."""
    grids: list[SegmentGrid] = []
    for column, accumulator in segmentations:
        positions = accumulator.register(column)
        if positions is None or not len(positions):
            continue
        if not (grids and grids[-1].has_room_for(column)):
            grids.append(SegmentGrid(len(column.values)))
        grids[-1].divide(column, accumulator, positions)
    for grid in grids:
        grid.add({_ROWS: None})
    return grids
