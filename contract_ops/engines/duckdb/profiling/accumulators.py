"""Running counts from which a field's profile is cut. They do not depend on the order of the rows."""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from contract_ops.common.formatting import truncate
from contract_ops.engines.duckdb.arrow_numpy import to_arrow, to_numpy, to_numpy_filled
from contract_ops.engines.duckdb.profiling.text_patterns import count_forms
from contract_ops.model.profiles import NUMBER_GRAINS, TIME_GRAINS, Distribution, FieldProfile, FloatArray

MAX_DISTINCT = 200_000  # past this, numbers are rounded and labels are no longer counted one by one
BUCKETS = 128  # puts a KS distance within about 0.01 of the raw values'
TIME_BUCKETS = 16
COMMON_VALUES = 24
COMMON_LABELS = 150
COMMON_FORMS = 40
SEGMENTS = 30
HASHED_LABELS = 256  # so few that a hash identifies no value

_WAITING = 64  # batches
_ROUNDING_STEP = 4  # bits
_BLURRED_BITS = 47  # of 52, leaving steps of about 2%
_BLURRED_LOG = 0.02
_LOG_STEPS = 1e6  # logarithms are summed as integers, as a float sum depends on its order
_BLURRED_GROUP = 10  # rows; the sum of fewer would come close to showing a classified value


@dataclass(frozen=True)
class Grouping:
    """A label for each row of a batch, as an index into `labels`; -1 where it is null."""

    labels: list[str]
    codes: NDArray[np.int64]

    @classmethod
    def of(cls, column: Any, hashed: bool = False) -> Grouping:
        encoded = column.dictionary_encode()
        if len(encoded.dictionary) > MAX_DISTINCT:
            return cls([], np.full(len(column), -1))
        labels = [_hashed(label) if hashed else truncate(str(label)) for label in encoded.dictionary.to_pylist()]
        return cls(labels, to_numpy_filled(encoded.indices, np.int32, -1).astype(np.int64))

    @classmethod
    def of_hours(cls, seconds: Any) -> Grouping:
        times = to_numpy_filled(seconds, np.float64, np.nan)
        dated = np.isfinite(times)
        return cls([str(hour) for hour in range(24)], np.where(dated, _hours(np.where(dated, times, 0)), -1))


Groupings = Mapping[str, Grouping]  # by the name that their sums have in a profile


class NumericAccumulator:
    def __init__(self) -> None:
        self._waiting: list[Distribution] = []
        self.dropped_bits = 0
        self.grains = np.zeros(len(NUMBER_GRAINS), dtype=np.int64)
        self.sizes: dict[str, Counter[str]] = defaultdict(Counter)
        self.logs: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, column: Any, groupings: Groupings) -> None:
        numbers = to_numpy_filled(column, np.float64, np.nan)
        finite = np.isfinite(numbers)
        ascending = (numbers if finite.all() else numbers[finite]) + 0.0  # adding zero makes -0.0 plain
        ascending.sort()
        batch = _runs(ascending)
        self._count_grains(batch.values, batch.counts)
        self._absorb(batch)
        if groupings:
            used = finite & (numbers != 0)
            logs = np.round(np.log(np.abs(np.where(used, numbers, 1))) * _LOG_STEPS)
            for name, grouping in groupings.items():
                codes = (grouping.codes + 1) * used
                sizes, sums = np.bincount(codes)[1:], np.bincount(codes, logs)[1:]
                for code in np.flatnonzero(sizes).tolist():
                    self.sizes[name][grouping.labels[code]] += int(sizes[code])
                    self.logs[name][grouping.labels[code]] += int(sums[code])

    def merge(self, other: NumericAccumulator) -> None:
        self.grains += other.grains
        self.dropped_bits = max(self.dropped_bits, other.dropped_bits)
        for batch in other._waiting:
            self._absorb(batch)
        for ours, theirs in ((self.sizes, other.sizes), (self.logs, other.logs)):
            for name, counts in theirs.items():
                ours[name].update(counts)

    def _sums(self, name: str, blurred: bool) -> dict[str, tuple[int, float]]:
        fewest = _BLURRED_GROUP if blurred else 1
        sizes = _commonest(self.sizes[name], SEGMENTS).items()
        sums = {label: (size, self.logs[name][label] / _LOG_STEPS) for label, size in sizes if size >= fewest}
        if blurred:  # where every row is alike, an exact mean is the value itself
            return {
                label: (size, (logs / size // _BLURRED_LOG + 0.5) * _BLURRED_LOG * size)
                for label, (size, logs) in sums.items()
            }
        return sums

    def _count_grains(self, values: FloatArray, counts: FloatArray) -> None:
        values = np.clip(values, -1e300, 1e300)
        for index, grain in enumerate(NUMBER_GRAINS):
            remainders = values / grain
            remainders -= np.rint(remainders)
            self.grains[index] += int(counts.sum(where=np.abs(remainders, out=remainders) < 1e-7))

    def _absorb(self, batch: Distribution) -> None:
        self._waiting.append(_rounded(batch, self.dropped_bits))
        if _is_backlog([len(each.values) for each in self._waiting]):
            self._settle()

    def _settle(self) -> Distribution:
        parts = [_rounded(each, self.dropped_bits) for each in self._waiting] or [Distribution()]
        values, counts = (np.concatenate(side) for side in zip(*((p.values, p.counts) for p in parts), strict=True))
        order = np.argsort(values, kind="stable")  # which is quick on runs that are already sorted
        seen = _runs(values[order], counts[order])
        while len(seen.values) > MAX_DISTINCT:
            self.dropped_bits += _ROUNDING_STEP
            seen = _rounded(seen, self.dropped_bits)
        self._waiting = [seen]
        return seen

    def finish(self, blank: FieldProfile) -> FieldProfile:
        seen = self._settle()
        exact = not self.dropped_bits
        commonest = np.sort(np.argsort(-seen.counts, kind="stable")[:COMMON_VALUES])
        commonest = commonest[seen.counts[commonest] > 1]
        return replace(
            blank,
            count=int(seen.total),
            distinct=len(seen.values) if exact else None,
            distribution=(_blurred(seen) if blank.blurred else seen).compress(BUCKETS),
            common=Distribution(seen.values[commonest], seen.counts[commonest])
            if exact and not blank.blurred
            else Distribution(),
            grains=tuple(self.grains.tolist()),
            segments=self._sums("segments", blank.blurred),
            by_hour=self._sums("by_hour", blank.blurred),
        )


class TimeAccumulator(NumericAccumulator):
    """Takes seconds since 1970 on the field's own clock."""

    def __init__(self) -> None:
        super().__init__()
        self.grains = np.zeros(len(TIME_GRAINS), dtype=np.int64)
        self.hours = np.zeros(24, dtype=np.int64)

    def add(self, column: Any, groupings: Groupings) -> None:
        super().add(column, {})

    def merge(self, other: NumericAccumulator) -> None:
        assert isinstance(other, TimeAccumulator)
        super().merge(other)
        self.hours += other.hours

    def _count_grains(self, values: FloatArray, counts: FloatArray) -> None:
        self.grains += [int(counts.sum(where=np.floor(values / grain) * grain == values)) for grain in TIME_GRAINS]
        self.hours += np.bincount(_hours(values), counts, 24).astype(np.int64)

    def finish(self, blank: FieldProfile) -> FieldProfile:
        seen = self._settle()
        return replace(
            blank,
            count=int(seen.total),
            distinct=None if self.dropped_bits else len(seen.values),
            distribution=Distribution() if blank.blurred else seen.compress(TIME_BUCKETS),
            grains=tuple(self.grains.tolist()),
            hours=tuple(self.hours.tolist()),
        )


class LabelAccumulator:
    def __init__(self) -> None:
        self.count = 0
        self.forms: Counter[str] = Counter()
        self._waiting: list[tuple[Any, NDArray[np.int64]]] | None = []  # labels and their counts, unless too many

    def add(self, column: Any, groupings: Groupings) -> None:
        column = column.drop_null()
        self.count += len(column)
        if self._waiting is None:
            self.forms.update(count_forms(column))
            return
        counted = pc.value_counts(column)
        labels, counts = counted.field("values"), to_numpy(counted.field("counts"), np.int64)
        self.forms.update(count_forms(labels, counts))
        self._absorb([(labels, counts)] if len(labels) <= MAX_DISTINCT else None)

    def merge(self, other: LabelAccumulator) -> None:
        self.count += other.count
        self.forms.update(other.forms)
        self._absorb(other._waiting)

    def _absorb(self, batches: list[tuple[Any, NDArray[np.int64]]] | None) -> None:
        self._waiting = None if self._waiting is None or batches is None else self._waiting + batches
        if _is_backlog([len(labels) for labels, _ in self._waiting or ()]):
            self._settle()

    def _settle(self) -> None:
        if self._waiting and len(self._waiting) > 1:
            labels, counts = zip(*self._waiting, strict=True)
            encoded = pa.concat_arrays(labels).dictionary_encode()
            sums = np.bincount(to_numpy(encoded.indices, np.int32), np.concatenate(counts)).astype(np.int64)
            self._waiting = [(encoded.dictionary, sums)] if len(sums) <= MAX_DISTINCT else None

    def finish(self, blank: FieldProfile) -> FieldProfile:
        self._settle()
        shown: Counter[str] = Counter()
        for labels, counts in self._waiting or ():
            if len(labels) > COMMON_LABELS and not blank.blurred:
                both = pa.RecordBatch.from_arrays([to_arrow(counts), labels], ["count", "label"])
                best = pc.select_k_unstable(both, COMMON_LABELS, [("count", "descending"), ("label", "ascending")])
                labels, counts = labels.take(best), counts[to_numpy(best, np.int64)]
            for label, count in zip(labels.to_pylist(), counts.tolist(), strict=True):
                shown[_hashed(label) if blank.blurred else truncate(label)] += count
        return replace(
            blank,
            count=self.count,
            distinct=None if self._waiting is None else sum(len(labels) for labels, _ in self._waiting),
            labels=_commonest(shown, HASHED_LABELS),
            forms=_commonest(self.forms, COMMON_FORMS),
        )


class NestedAccumulator:
    """For an object, an array or a map, whose members have their own profiles."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, column: pa.Array, groupings: Groupings) -> None:
        self.count += len(column) - column.null_count

    def merge(self, other: NestedAccumulator) -> None:
        self.count += other.count

    def finish(self, blank: FieldProfile) -> FieldProfile:
        return replace(blank, count=self.count)


def _is_backlog(sizes: list[int]) -> bool:
    """Batches wait until they are worth the cost of merging them."""
    return len(sizes) > _WAITING or sum(sizes) > 2 * MAX_DISTINCT


def _commonest(counts: Counter[str], limit: int) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit])


def _hashed(label: str) -> str:
    return f"#{zlib.crc32(label.encode()) % HASHED_LABELS}"


def _rounded(distribution: Distribution, bits: int) -> Distribution:
    """Towards zero, by dropping a float's last bits. Coarser roundings nest, so their order does not matter."""
    if not bits or not len(distribution.values):
        return distribution
    return _runs((distribution.values.view(np.int64) >> bits << bits).view(np.float64), distribution.counts)


def _runs(ascending: FloatArray, counts: FloatArray | None = None) -> Distribution:
    if not len(ascending):
        return Distribution()
    starts = np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1]))
    sums = np.diff(starts, append=len(ascending)) if counts is None else np.add.reduceat(counts, starts)
    return Distribution(ascending[starts], sums.astype(float))


def _hours(seconds: FloatArray) -> NDArray[np.int64]:
    hours = np.floor(seconds / 3600).astype(np.int64)
    return hours - hours // 24 * 24  # NumPy's remainder is several times slower


def _blurred(distribution: Distribution) -> Distribution:
    """Each number moves to a point inside its 2% step that no one would have written."""
    steps = _rounded(distribution, _BLURRED_BITS)
    return Distribution(steps.values * (1 + np.pi / 400), steps.counts)
