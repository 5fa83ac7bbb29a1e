"""A small summary of one window or batch, made of counts so that summaries merge."""

from __future__ import annotations

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]
ProfileKind = Literal["number", "label", "time", "nested"]

# A number's grain is the coarsest of these that divides it; likewise a time's, in seconds.
NUMBER_GRAINS = (1000.0, 100.0, 10.0, 1.0, 0.1, 0.01, 0.001, 0.0001)
TIME_GRAINS = (86400, 3600, 60, 1)


@dataclass(frozen=True, eq=False)
class Distribution:
    """Ascending values, each standing for a count of rows."""

    values: FloatArray = field(default_factory=lambda: np.empty(0))
    counts: FloatArray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_counts(cls, values: ArrayLike, counts: ArrayLike) -> Distribution:
        distinct, position = np.unique(np.asarray(values, dtype=float), return_inverse=True)
        return cls(distinct, np.bincount(position, np.asarray(counts, dtype=float), len(distinct)).astype(float))

    @classmethod
    def merge(cls, parts: Iterable[Distribution]) -> Distribution:
        every = [cls(), *parts]
        return cls.from_counts(np.concatenate([p.values for p in every]), np.concatenate([p.counts for p in every]))

    @cached_property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def _cumulative(self) -> FloatArray:
        return np.asarray(np.cumsum(np.append(0.0, self.counts)) / max(self.total, 1e-300))

    def cdf(self, points: ArrayLike) -> FloatArray:
        """The share of rows at or below each point."""
        return np.asarray(self._cumulative[np.searchsorted(self.values, points, side="right")])

    def quantile(self, shares: ArrayLike) -> FloatArray:
        position = np.searchsorted(self._cumulative[1:], np.asarray(shares) - 1e-12)
        return np.asarray(self.values[np.minimum(position, len(self.values) - 1)])

    def compress(self, buckets: int) -> Distribution:
        """About this many equally full buckets, each at its median. Common values and both tails stay exact."""
        if len(self.values) <= 2 * buckets:
            return self
        above = np.cumsum(self.counts)
        tail = 2.0 ** np.arange(np.ceil(np.log2(max(self.total / buckets, 2))))
        ranks = np.concatenate([np.arange(1, buckets) * self.total / buckets, tail, self.total - tail])
        common = np.flatnonzero(self.counts >= self.total / buckets)
        last = len(self.values) - 1
        ends = np.unique(
            np.concatenate([np.searchsorted(above, ranks), common, common - 1, [last - 1, last]]).clip(0, last)
        )
        counts = np.diff(above[ends], prepend=0.0)
        return Distribution(self.values[np.searchsorted(above, above[ends] - counts / 2)], counts)


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldProfile:
    kind: ProfileKind
    rows: int  # for a field inside an array, its elements
    nulls: int
    count: int  # values that are neither null, of the wrong type nor infinite
    distinct: int | None = None  # None when there were too many to count
    distribution: Distribution = Distribution()  # numbers; times as seconds since 1970
    common: Distribution = Distribution()  # the commonest exact numbers
    grains: tuple[int, ...] = ()  # values that each grain divides
    segments: Mapping[str, tuple[int, float]] = field(default_factory=dict)  # non-zero values, and their sum of log|x|
    by_hour: Mapping[str, tuple[int, float]] = field(default_factory=dict)  # likewise, by the hour of the row
    labels: Mapping[str, int] = field(default_factory=dict)  # the commonest
    forms: Mapping[str, int] = field(default_factory=dict)  # labels by their length and their kinds of character
    hours: tuple[int, ...] = ()
    unit: str | None = None
    blurred: bool = False  # a classified field, whose numbers are rounded and whose labels are hashed


@dataclass(frozen=True, eq=False, kw_only=True)
class Profile:
    rows: int
    repeats: int  # rows that equal an earlier one in every declared field
    digest: str  # changes when any row does
    fields: Mapping[str, FieldProfile]
    clock: str | None = None  # the timestamp that `by_hour` goes by

    def to_bytes(self) -> bytes:
        return zlib.compress(json.dumps(self, default=_plain, separators=(",", ":")).encode())

    @classmethod
    def from_bytes(cls, stored: bytes) -> Profile:
        plain = json.loads(zlib.decompress(stored))
        return cls(**plain | {"fields": {path: _field(each) for path, each in plain["fields"].items()}})


WHOLE_TABLE = ""  # stands where a field's path would, for what concerns whole rows


@dataclass(frozen=True)
class DriftState:
    """A drift finding that has held from the observation at `since` to the one that carries the mark."""

    cause: str
    since: datetime
    estimate: float | None = None
    accepted: bool = False  # as the new normal
    clean: int = 0  # windows since it was last seen, among those that could have shown it


@dataclass(frozen=True, eq=False)
class Observation:
    """A table's profile in its history. `key` is its window's start, or a batch's digest."""

    key: str
    at: datetime  # the window's end, or when the batch was first judged
    profile: Profile
    windowed: bool
    drift_states: Mapping[str, DriftState] = field(default_factory=dict)  # by field path


def merge_label_counts(profiles: Iterable[FieldProfile]) -> Counter[str]:
    total: Counter[str] = Counter()
    for profile in profiles:
        total.update(profile.labels)
    return total


def _plain(value: Any) -> Any:
    if isinstance(value, Distribution):
        return [value.values.tolist(), value.counts.astype(int).tolist()] if len(value.values) else None
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def _field(plain: dict[str, Any]) -> FieldProfile:
    for name in ("distribution", "common"):
        plain[name] = Distribution(*(np.array(side, dtype=float) for side in plain[name] or ()))
    for name in ("segments", "by_hour"):
        plain[name] = {label: tuple(pair) for label, pair in plain[name].items()}
    plain["grains"], plain["hours"] = tuple(plain["grains"]), tuple(plain["hours"])
    return FieldProfile(**plain)
