"""Keep running counts of one field's values, from which its profile is made.

Every accumulator can `add` a batch, `merge` another of its kind, `finish` as a profile, and `measure` its metrics.
The results do not depend on the order of the rows or on how they were batched.
"""

from __future__ import annotations

import math
import zlib
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from contract_ops.common.formatting import truncate
from contract_ops.engines.duckdb.arrow_numpy import to_arrow, to_numpy
from contract_ops.engines.duckdb.profiling.columns import Column
from contract_ops.engines.duckdb.profiling.exact_totals import ExactTotals
from contract_ops.engines.duckdb.profiling.rounding import (
    LOG_SCALE,
    MIN_BLURRED_GROUP_ROWS,
    blur,
    blur_log_sums,
    count_sorted_values,
    drop_low_bits,
)
from contract_ops.engines.duckdb.profiling.text_patterns import count_forms
from contract_ops.model.metrics import FieldMetrics
from contract_ops.model.profiles import (
    MAX_EXACT_WHOLE_NUMBER,
    NUMBER_GRAINS,
    TIME_GRAINS,
    Distribution,
    FieldProfile,
    FloatArray,
)

MAX_DISTINCT = 200_000  # past this, numbers are rounded and labels are no longer counted one by one

# How much a profile keeps.
NUMBER_BUCKETS = 128  # puts a KS distance within about 0.01 of the raw values'
TIME_BUCKETS = 16
MAX_COMMON_VALUES = 24
MAX_COMMON_LABELS = 150
MAX_COMMON_FORMS = 40
LABEL_HASH_BUCKETS = 256  # so few that a classified label's hash identifies no value

_MAX_PENDING_BATCHES = 64
_ROUNDING_STEP_BITS = 4
_MAX_MEDIAN_DROPPED_BITS = 44  # of 52, which keeps a median of rounded numbers within 0.4%
_MAX_MAGNITUDE = 1e300  # so that dividing by the finest grain cannot overflow
_GRAIN_TOLERANCE = 1e-7  # allows for the float error of that division
_HOURS_PER_DAY = 24
_SECONDS_PER_HOUR = 3600
_NO_HOUR = -1

Hours = NDArray[np.int64]  # of each row of a batch, by the timestamp that `Profile.clock` names
_LabelCounts = tuple[Any, NDArray[np.int64]]  # an Arrow column of distinct labels, and the rows that have each


def hours_of(column: Column) -> Hours:
    """Return the hour of the day of each time, given as seconds since 1970, and -1 for a null."""
    seconds = column.numbers
    has_time = np.isfinite(seconds)
    return np.where(has_time, _hour_of_day(np.where(has_time, seconds, 0)), _NO_HOUR)


class NumericAccumulator:
    """Counts each distinct number exactly, and rounds them ever more coarsely once there are too many."""

    def __init__(self) -> None:
        self._pending: list[Distribution] = []  # batches that are not yet combined
        self._combined_size = 0  # the number of values that the last combination left
        self._dropped_bits = 0  # how coarsely the values are rounded
        self._grain_counts = np.zeros(len(NUMBER_GRAINS), dtype=np.int64)
        self._totals = ExactTotals()
        self._hour_sizes = np.zeros(_HOURS_PER_DAY)  # the number of non-zero values in each hour of the day
        self._hour_log_sums = np.zeros(_HOURS_PER_DAY)

    def add(self, column: Column, hours: Hours | None) -> None:
        """Count a batch of doubles, leaving out nulls, NaNs and infinities."""
        ascending = column.numbers + 0.0  # adding zero turns -0.0 into 0.0
        ascending.sort()  # which puts NaNs last
        start, end = np.searchsorted(ascending, -math.inf, "right"), np.searchsorted(ascending, math.inf)
        self._totals.add_not_finite(np.append(ascending[:start], ascending[end:]), column.values.null_count)
        batch = count_sorted_values(ascending[start:end])
        self._count_grains(batch.values, batch.counts)
        self._append(batch)
        self._totals.add_finite(batch)
        if hours is not None:
            self._add_to_hours(column, hours)

    def merge(self, other: NumericAccumulator) -> None:
        """Add what another accumulator has counted."""
        self._grain_counts += other._grain_counts
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        for batch in other._pending:
            self._append(batch)
        self._totals.merge(other._totals)
        self._hour_sizes += other._hour_sizes
        self._hour_log_sums += other._hour_log_sums

    def finish(self, base: FieldProfile) -> FieldProfile:
        """Return `base` with the numbers' distribution, commonest values, grains and sums."""
        distribution = self._combine()
        is_exact = not self._dropped_bits
        return replace(
            base,
            count=int(distribution.total),
            distinct=len(distribution.values) if is_exact else None,
            distribution=(blur(distribution) if base.blurred else distribution).compress(NUMBER_BUCKETS),
            common=_commonest_repeated_values(distribution) if is_exact and not base.blurred else Distribution(),
            grains=tuple(self._grain_counts.tolist()),
            sum=None if base.blurred else self._totals.divide_sum(),
            by_hour=self._sums_by_hour(base.blurred),
        )

    def measure(self, cells: int, nulls: int) -> FieldMetrics:
        """Return the numbers' metrics, in which NaN counts as null. Those that are not finite are left out."""
        totals = self._totals
        finite = self._combine()
        values = np.concatenate([[-math.inf], finite.values, [math.inf]])
        counts = np.concatenate([[totals.negative_infinities], finite.counts, [totals.positive_infinities]])
        is_told_apart = not self._dropped_bits and max(-totals.lowest, totals.highest) < MAX_EXACT_WHOLE_NUMBER
        has_infinity = totals.negative_infinities or totals.positive_infinities
        median = Distribution(values, counts).median() if self._dropped_bits <= _MAX_MEDIAN_DROPPED_BITS else None
        return FieldMetrics(
            null_share=_share(nulls + totals.nans, cells),
            distinct=int(np.count_nonzero(counts)) if is_told_apart else None,
            mean=None if has_infinity else totals.divide_sum(int(finite.total)),
            sum=None if has_infinity else totals.divide_sum(),
            min=totals.lowest if finite.total and not totals.negative_infinities else None,
            median=None if median is None else min(max(median, totals.lowest), totals.highest),
            max=totals.highest if finite.total and not totals.positive_infinities else None,
        )

    def _add_to_hours(self, column: Column, hours: Hours) -> None:
        """Add the logarithms of the finite, non-zero numbers to the sums of their rows' hours."""
        has_log, logs = column.logs
        bins = (hours + 1) * has_log  # bin 0 takes the rows with no time or no logarithm
        self._hour_sizes += np.bincount(bins, minlength=_HOURS_PER_DAY + 1)[1:]
        self._hour_log_sums += np.bincount(bins, logs, _HOURS_PER_DAY + 1)[1:]

    def _sums_by_hour(self, blurred: bool) -> dict[str, tuple[int, float]]:
        """Return the number of non-zero values in each hour of the day, and their sum of log|x|."""
        log_sums = self._hour_log_sums / LOG_SCALE
        if blurred:
            log_sums = blur_log_sums(log_sums, self._hour_sizes)
        hours = np.flatnonzero(self._hour_sizes >= (MIN_BLURRED_GROUP_ROWS if blurred else 1))
        return {str(hour): (int(self._hour_sizes[hour]), float(log_sums[hour])) for hour in hours}

    def _count_grains(self, values: FloatArray, counts: FloatArray) -> None:
        """Count the values that are multiples of each grain, such as 100 or 0.01."""
        values = np.clip(values, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        for index, grain in enumerate(NUMBER_GRAINS):
            remainders = values / grain
            remainders -= np.rint(remainders)
            self._grain_counts[index] += _sum_where(counts, np.abs(remainders, out=remainders) < _GRAIN_TOLERANCE)

    def _append(self, batch: Distribution) -> None:
        """Add a batch to those that are pending, and combine them if enough have piled up."""
        self._pending.append(drop_low_bits(batch, self._dropped_bits))
        if _is_worth_combining([len(pending.values) for pending in self._pending], self._combined_size):
            self._combine()

    def _combine(self) -> Distribution:
        """Combine the pending batches into one, rounded until it has few enough values, and return it."""
        batches = self._pending or [Distribution()]
        values = np.concatenate([batch.values for batch in batches])
        counts = np.concatenate([batch.counts for batch in batches])
        order = np.argsort(values, kind="stable")  # which is quick on runs that are already sorted
        combined = drop_low_bits(count_sorted_values(values[order], counts[order]), self._dropped_bits)
        while len(combined.values) > MAX_DISTINCT:
            self._dropped_bits += _ROUNDING_STEP_BITS
            combined = drop_low_bits(combined, self._dropped_bits)
        self._pending = [combined]
        self._combined_size = len(combined.values)
        return combined


class TimeAccumulator(NumericAccumulator):
    """Counts dates and times, which it takes as seconds since 1970 in the field's own time zone."""

    def __init__(self) -> None:
        super().__init__()
        self._grain_counts = np.zeros(len(TIME_GRAINS), dtype=np.int64)
        self._hour_counts = np.zeros(_HOURS_PER_DAY, dtype=np.int64)

    def add(self, column: Column, hours: Hours | None) -> None:
        """Count a batch of times. They are not summed by hour."""
        super().add(column, None)

    def merge(self, other: NumericAccumulator) -> None:
        """Add what another accumulator of times has counted."""
        assert isinstance(other, TimeAccumulator)
        super().merge(other)
        self._hour_counts += other._hour_counts

    def finish(self, base: FieldProfile) -> FieldProfile:
        """Return `base` with the times' grains and hours, and their distribution unless they are classified."""
        distribution = self._combine()
        return replace(
            base,
            count=int(distribution.total),
            distinct=None if self._dropped_bits else len(distribution.values),
            distribution=Distribution() if base.blurred else distribution.compress(TIME_BUCKETS),
            grains=tuple(self._grain_counts.tolist()),
            hours=tuple(self._hour_counts.tolist()),
        )

    def measure(self, cells: int, nulls: int) -> FieldMetrics:
        """Return the share of nulls and the number of distinct times."""
        return super().measure(cells, nulls).counts_only()

    def _count_grains(self, values: FloatArray, counts: FloatArray) -> None:
        """Count the times that fall on a whole day, hour, minute or second, and those in each hour of the day."""
        self._grain_counts += [_sum_where(counts, np.floor(values / grain) * grain == values) for grain in TIME_GRAINS]
        self._hour_counts += np.bincount(_hour_of_day(values), counts, _HOURS_PER_DAY).astype(np.int64)


class LabelAccumulator:
    """Counts each distinct text until there are too many, and always counts the texts' forms."""

    def __init__(self) -> None:
        self._count = 0
        self._forms: Counter[str] = Counter()
        self._pending: list[_LabelCounts] | None = []  # batches that are not yet combined; None once there are too many
        self._combined_size = 0  # the number of labels that the last combination left

    def add(self, column: Column, hours: Hours | None) -> None:
        """Count a batch of texts or booleans, leaving out nulls."""
        self._count += column.count
        if self._pending is None:
            self._forms.update(count_forms(column.values))
            return
        labels, codes = column.encoded
        counts = np.bincount(codes, minlength=1)[1:]
        self._forms.update(count_forms(labels, counts))
        self._extend([(labels, counts)] if len(labels) <= MAX_DISTINCT else None)

    def merge(self, other: LabelAccumulator) -> None:
        """Add what another accumulator has counted."""
        self._count += other._count
        self._forms.update(other._forms)
        self._extend(other._pending)

    def finish(self, base: FieldProfile) -> FieldProfile:
        """Return `base` with the commonest labels, hashed if they are classified, and the commonest forms."""
        self._combine()
        kept: Counter[str] = Counter()
        for labels, counts in self._pending or ():
            if len(labels) > MAX_COMMON_LABELS and not base.blurred:
                labels, counts = _commonest_labels(labels, counts)
            for label, count in zip(labels.to_pylist(), counts.tolist(), strict=True):
                kept[hash_label(label) if base.blurred else truncate(label)] += count
        return replace(
            base,
            count=self._count,
            distinct=self._count_distinct(),
            labels=_commonest(kept, LABEL_HASH_BUCKETS),
            forms=_commonest(self._forms, MAX_COMMON_FORMS),
        )

    def measure(self, cells: int, nulls: int) -> FieldMetrics:
        """Return the share of nulls and the number of distinct texts."""
        return FieldMetrics(_share(nulls, cells), self._count_distinct())

    def _count_distinct(self) -> int | None:
        """Return the number of distinct texts, or None if there are too many."""
        self._combine()
        return None if self._pending is None else sum(len(labels) for labels, _ in self._pending)

    def _extend(self, batches: list[_LabelCounts] | None) -> None:
        """Add batches to those that are pending. None means that there were too many labels, which ends the count."""
        if self._pending is None or batches is None:
            self._pending = None
            return
        self._pending = self._pending + batches
        if _is_worth_combining([len(labels) for labels, _ in self._pending], self._combined_size):
            self._combine()

    def _combine(self) -> None:
        """Combine the pending batches into one, or give the labels up if there are too many."""
        if self._pending and len(self._pending) > 1:
            labels, counts = zip(*self._pending, strict=True)
            encoded = pa.concat_arrays(labels).dictionary_encode()
            sums = np.bincount(to_numpy(encoded.indices, np.int32), np.concatenate(counts)).astype(np.int64)
            self._pending = [(encoded.dictionary, sums)] if len(sums) <= MAX_DISTINCT else None
            self._combined_size = len(sums)


class NestedAccumulator:
    """Counts only how many objects, arrays or maps there are, as their members have profiles of their own."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, column: Column, hours: Hours | None) -> None:
        """Count a batch's values that are not null."""
        self._count += column.count

    def merge(self, other: NestedAccumulator) -> None:
        """Add what another accumulator has counted."""
        self._count += other._count

    def finish(self, base: FieldProfile) -> FieldProfile:
        """Return `base` with the number of values."""
        return replace(base, count=self._count)

    def measure(self, cells: int, nulls: int) -> FieldMetrics:
        """Return the share of nulls."""
        return FieldMetrics(_share(nulls, cells))


def _share(count: int, cells: int) -> float | None:
    """Return a count's share of a field's cells, or None if it has none."""
    return count / cells if cells else None


def _sum_where(counts: FloatArray, is_counted: NDArray[np.bool_]) -> int:
    """Return the sum of some of the counts, in a fraction of the time that NumPy's own `where` takes."""
    return int(np.einsum("i,i", counts, is_counted))


def _is_worth_combining(batch_sizes: list[int], combined_size: int) -> bool:
    """Return whether enough batches are pending, or enough values beyond those already combined, to combine them."""
    return len(batch_sizes) > _MAX_PENDING_BATCHES or sum(batch_sizes) - combined_size > MAX_DISTINCT


def _commonest(counts: Counter[str], limit: int) -> dict[str, int]:
    """Return the largest counts, with ties broken by label so that the choice is always the same."""
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit])


def _commonest_labels(labels: Any, counts: NDArray[np.int64]) -> _LabelCounts:
    """Choose the commonest labels as `_commonest` would, but in Arrow, as there may be very many."""
    batch = pa.RecordBatch.from_arrays([to_arrow(counts), labels], ["count", "label"])
    indexes = pc.select_k_unstable(batch, MAX_COMMON_LABELS, [("count", "descending"), ("label", "ascending")])
    return labels.take(indexes), counts[to_numpy(indexes, np.int64)]


def _commonest_repeated_values(distribution: Distribution) -> Distribution:
    """Return the commonest of the numbers that occur more than once."""
    indexes = np.sort(np.argsort(-distribution.counts, kind="stable")[:MAX_COMMON_VALUES])
    indexes = indexes[distribution.counts[indexes] > 1]
    return Distribution(distribution.values[indexes], distribution.counts[indexes])


def hash_label(label: str) -> str:
    """Return what a profile stores in place of a classified label."""
    return f"#{zlib.crc32(label.encode()) % LABEL_HASH_BUCKETS}"


def _hour_of_day(seconds: FloatArray) -> NDArray[np.int64]:
    """Return the hour, from 0 to 23, of times given as seconds since 1970."""
    hours = np.floor(seconds / _SECONDS_PER_HOUR).astype(np.int64)
    return hours - hours // _HOURS_PER_DAY * _HOURS_PER_DAY  # NumPy's remainder is several times slower
