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

from contract_ops.phrases import clipped
from contract_ops.profiles import NUMBER_GRAINS, TIME_GRAINS, Distribution, FieldProfile, Floats

MAX_DISTINCT = 200_000  # past this, numbers are rounded and labels are no longer counted one by one
BUCKETS = 128  # puts a KS distance within about 0.01 of the raw values'
TIME_BUCKETS = 16
COMMON_VALUES = 24
COMMON_LABELS = 150
COMMON_FORMS = 40
SEGMENTS = 30
HASHED_LABELS = 256  # so few that a hash identifies no value

_ROUNDING_STEP = 4  # bits
_BLURRED_BITS = 47  # of 52, leaving steps of about 2%
_BLURRED_LOG = 0.02
_LOG_STEPS = 1e6  # logarithms are summed as integers, as a float sum depends on its order
_LONG_LABEL = 40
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
        labels = [_hashed(label) if hashed else clipped(str(label)) for label in encoded.dictionary.to_pylist()]
        return cls(labels, encoded.indices.fill_null(-1).to_numpy())


Groupings = Mapping[str, Grouping]  # by the name that their sums have in a profile


class NumberTally:
    def __init__(self) -> None:
        self.seen, self.dropped_bits = Distribution(), 0
        self.grains = np.zeros(len(NUMBER_GRAINS), dtype=np.int64)
        self.sizes: dict[str, Counter[str]] = defaultdict(Counter)
        self.logs: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, column: Any, groupings: Groupings) -> None:
        numbers = column.to_numpy(zero_copy_only=False)
        finite = np.isfinite(numbers)
        values, counts = np.unique(numbers[finite] + 0.0, return_counts=True)  # adding zero makes -0.0 plain
        self._count_grains(values, counts)
        self._absorb(Distribution(values, counts.astype(float)))
        for name, grouping in groupings.items():
            used = finite & (numbers != 0) & (grouping.codes >= 0)
            sizes = np.bincount(grouping.codes[used])
            logs = np.bincount(grouping.codes[used], np.round(np.log(np.abs(numbers[used])) * _LOG_STEPS))
            for code in np.flatnonzero(sizes).tolist():
                self.sizes[name][grouping.labels[code]] += int(sizes[code])
                self.logs[name][grouping.labels[code]] += int(logs[code])

    def merge(self, other: NumberTally) -> None:
        self.grains += other.grains
        self.dropped_bits = max(self.dropped_bits, other.dropped_bits)
        self.seen = _rounded(self.seen, self.dropped_bits)
        self._absorb(other.seen)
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

    def _count_grains(self, values: Floats, counts: NDArray[np.intp]) -> None:
        for index, grain in enumerate(NUMBER_GRAINS):
            multiples = np.clip(values, -1e300, 1e300) / grain
            self.grains[index] += counts[np.abs(multiples - np.round(multiples)) < 1e-7].sum()

    def _absorb(self, batch: Distribution) -> None:
        batch = _rounded(batch, self.dropped_bits)
        self.seen = Distribution.merged([self.seen, batch]) if len(self.seen.values) else batch
        while len(self.seen.values) > MAX_DISTINCT:
            self.dropped_bits += _ROUNDING_STEP
            self.seen = _rounded(self.seen, self.dropped_bits)

    def finish(self, blank: FieldProfile) -> FieldProfile:
        seen, exact = self.seen, not self.dropped_bits
        commonest = np.sort(np.argsort(-seen.counts, kind="stable")[:COMMON_VALUES])
        commonest = commonest[seen.counts[commonest] > 1]
        return replace(
            blank,
            count=int(seen.total),
            distinct=len(seen.values) if exact else None,
            distribution=(_blurred(seen) if blank.blurred else seen).cut(BUCKETS),
            common=Distribution(seen.values[commonest], seen.counts[commonest])
            if exact and not blank.blurred
            else Distribution(),
            grains=tuple(self.grains.tolist()),
            segments=self._sums("segments", blank.blurred),
            by_hour=self._sums("by_hour", blank.blurred),
        )


class TimeTally(NumberTally):
    """Takes seconds since 1970 on the field's own clock."""

    def __init__(self) -> None:
        super().__init__()
        self.grains = np.zeros(len(TIME_GRAINS), dtype=np.int64)
        self.hours = np.zeros(24, dtype=np.int64)

    def add(self, column: Any, groupings: Groupings) -> None:
        super().add(column, {})

    def merge(self, other: NumberTally) -> None:
        assert isinstance(other, TimeTally)
        super().merge(other)
        self.hours += other.hours

    def _count_grains(self, values: Floats, counts: NDArray[np.intp]) -> None:
        self.grains += [counts[values % grain == 0].sum() for grain in TIME_GRAINS]
        self.hours += np.bincount((values // 3600 % 24).astype(int), counts, 24).astype(np.int64)

    def finish(self, blank: FieldProfile) -> FieldProfile:
        return replace(
            blank,
            count=int(self.seen.total),
            distinct=None if self.dropped_bits else len(self.seen.values),
            distribution=Distribution() if blank.blurred else self.seen.cut(TIME_BUCKETS),
            grains=tuple(self.grains.tolist()),
            hours=tuple(self.hours.tolist()),
        )


class LabelTally:
    def __init__(self) -> None:
        self.count = 0
        self.labels: Counter[str] | None = Counter()
        self.forms: Counter[str] = Counter()

    def add(self, column: Any, groupings: Groupings) -> None:
        counted = pc.value_counts(column.drop_null())
        labels, counts = counted.field("values"), counted.field("counts").to_numpy()
        self.count += int(counts.sum())
        self._count_forms(labels, counts)
        if self.labels is not None and len(labels) <= MAX_DISTINCT:
            self.labels.update(dict(zip(labels.to_pylist(), counts.tolist(), strict=True)))
        if max(len(labels), len(self.labels or ())) > MAX_DISTINCT:
            self.labels = None

    def merge(self, other: LabelTally) -> None:
        self.count += other.count
        self.forms.update(other.forms)
        if self.labels is not None and other.labels is not None:
            self.labels.update(other.labels)
        if other.labels is None or len(self.labels or ()) > MAX_DISTINCT:
            self.labels = None

    def _count_forms(self, labels: Any, counts: NDArray[np.int64]) -> None:
        def flags(test: Any) -> Any:
            return test.to_numpy(zero_copy_only=False)

        tests = {
            "padded": pc.not_equal(pc.utf8_trim_whitespace(labels), labels),
            "digits": pc.utf8_is_digit(labels),
            "upper": pc.utf8_is_upper(labels),
            "lower": pc.utf8_is_lower(labels),
        }
        kinds = [*tests, "mixed"]
        kind = np.select([flags(test) for test in tests.values()], range(len(tests)), len(tests))
        totals = np.bincount(np.minimum(flags(pc.utf8_length(labels)), _LONG_LABEL) * len(kinds) + kind, counts)
        for code in np.flatnonzero(totals).tolist():
            self.forms[f"{kinds[code % len(kinds)]} {code // len(kinds)}"] += int(totals[code])

    def finish(self, blank: FieldProfile) -> FieldProfile:
        labels: Counter[str] = Counter()
        every = self.labels or Counter()
        for label, count in (every if blank.blurred else _commonest(every, COMMON_LABELS)).items():
            labels[_hashed(label) if blank.blurred else clipped(label)] += count
        return replace(
            blank,
            count=self.count,
            distinct=None if self.labels is None else len(self.labels),
            labels=_commonest(labels, HASHED_LABELS),
            forms=_commonest(self.forms, COMMON_FORMS),
        )


class NullTally:
    """For an object, an array or a map, whose members have their own profiles."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, column: pa.Array, groupings: Groupings) -> None:
        self.count += len(column) - column.null_count

    def merge(self, other: NullTally) -> None:
        self.count += other.count

    def finish(self, blank: FieldProfile) -> FieldProfile:
        return replace(blank, count=self.count)


def _commonest(counts: Counter[str], limit: int) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit])


def _hashed(label: str) -> str:
    return f"#{zlib.crc32(label.encode()) % HASHED_LABELS}"


def _rounded(distribution: Distribution, bits: int) -> Distribution:
    """Towards zero, by dropping a float's last bits. Coarser roundings nest, so their order does not matter."""
    if not bits or not len(distribution.values):
        return distribution
    values = (distribution.values.view(np.int64) >> bits << bits).view(np.float64)
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    return Distribution(values[starts], np.add.reduceat(distribution.counts, starts))


def _blurred(distribution: Distribution) -> Distribution:
    """Each number moves to a point inside its 2% step that no one would have written."""
    steps = _rounded(distribution, _BLURRED_BITS)
    return Distribution(steps.values * (1 + np.pi / 400), steps.counts)
