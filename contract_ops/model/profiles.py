"""Profiles: small statistical summaries of one window or batch, which drift detection compares over time.

They are made of counts, so that they merge across files and machines. `Profile` and `FieldProfile` are stored
under their field names, so renaming a field needs a migration.
"""

from __future__ import annotations

import json
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contract_ops.model.metrics import FieldMetrics
from contract_ops.model.relations import Relations, decode_relations, encode_relations
from contract_ops.model.segments import SegmentProfile, upgrade_segments

FloatArray = NDArray[np.float64]
ProfileKind = Literal["number", "label", "time", "nested"]

# A number's grain is the coarsest of these that divides it; likewise a time's, in seconds.
NUMBER_GRAINS = (1000.0, 100.0, 10.0, 1.0, 0.1, 0.01, 0.001, 0.0001)
TIME_GRAINS = (86400, 3600, 60, 1)

WHOLE_TABLE = ""  # stands in for a field's path where a finding concerns whole rows
_METRIC_PREFIX = "metric:"  # and this, before its rule's id, where it concerns a declared metric

MAX_EXACT_WHOLE_NUMBER = 2.0**53  # from here on, different whole numbers may be read as the same double

_MIN_DIVISOR = 1e-300  # keeps the shares of an empty distribution at zero
_SHARE_TOLERANCE = 1e-12  # keeps a rounding error from moving a quantile to the next value


@dataclass(frozen=True, eq=False)
class Distribution:
    """A distribution of numbers, as ascending values that each stand for a count of rows."""

    values: FloatArray = field(default_factory=lambda: np.empty(0))
    counts: FloatArray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_counts(cls, values: ArrayLike, counts: ArrayLike) -> Distribution:
        """Build a distribution from values in any order, adding up the counts of equal values."""
        distinct, position = np.unique(np.asarray(values, dtype=float), return_inverse=True)
        return cls(distinct, np.bincount(position, np.asarray(counts, dtype=float), len(distinct)).astype(float))

    @classmethod
    def merge(cls, parts: Iterable[Distribution]) -> Distribution:
        """Combine several distributions into the distribution of all their rows."""
        distributions = [cls(), *parts]  # the empty one, as NumPy cannot concatenate nothing
        values = np.concatenate([distribution.values for distribution in distributions])
        counts = np.concatenate([distribution.counts for distribution in distributions])
        return cls.from_counts(values, counts)

    @cached_property
    def total(self) -> float:
        """The number of rows."""
        return float(self.counts.sum())

    @cached_property
    def _cumulative(self) -> FloatArray:
        """The share of rows at or below each value, after a leading 0."""
        return np.asarray(np.cumsum(np.append(0.0, self.counts)) / max(self.total, _MIN_DIVISOR))

    def cdf(self, points: ArrayLike) -> FloatArray:
        """Return the share of rows at or below each point."""
        return np.asarray(self._cumulative[np.searchsorted(self.values, points, side="right")])

    def quantile(self, shares: ArrayLike) -> FloatArray:
        """Return, for each share from 0 to 1, the smallest value that has that share of rows at or below it."""
        position = np.searchsorted(self._cumulative[1:], np.asarray(shares) - _SHARE_TOLERANCE)
        return np.asarray(self.values[np.minimum(position, len(self.values) - 1)])

    def median(self) -> float | None:
        """Return the middle value or the mean of the middle two, or None if there is none or it is not finite."""
        if not self.total:
            return None
        middle_ranks = [(self.total + 1) // 2, self.total // 2 + 1]
        low, high = self.values[np.searchsorted(np.cumsum(self.counts), middle_ranks)].tolist()
        return float((Fraction(low) + Fraction(high)) / 2) if math.isfinite(low) and math.isfinite(high) else None

    def compress(self, buckets: int) -> Distribution:
        """Summarise the distribution in about this many equally full buckets, each represented by its median.

        Common values and both tails stay exact. A distribution that is small already is returned as it is.
        """
        if len(self.values) <= 2 * buckets:
            return self
        rows_up_to = np.cumsum(self.counts)
        ends = self._find_bucket_ends(buckets, rows_up_to)
        counts = np.diff(rows_up_to[ends], prepend=0.0)
        medians = self.values[np.searchsorted(rows_up_to, rows_up_to[ends] - counts / 2)]
        return Distribution(medians, counts)

    def _find_bucket_ends(self, buckets: int, rows_up_to: FloatArray) -> NDArray[np.intp]:
        """Return the index of each bucket's last value, given the running total of `counts`."""
        bucket_rows = self.total / buckets
        even_ranks = np.arange(1, buckets) * self.total / buckets
        tail_ranks = 2.0 ** np.arange(np.ceil(np.log2(max(bucket_rows, 2))))  # 1, 2, 4, ... rows from either end
        ends_by_rank = np.searchsorted(rows_up_to, np.concatenate([even_ranks, tail_ranks, self.total - tail_ranks]))
        # A value that would fill a bucket gets one to itself, and so does the largest value.
        common = np.flatnonzero(self.counts >= bucket_rows)
        last = len(self.values) - 1
        return np.unique(np.concatenate([ends_by_rank, common, common - 1, [last - 1, last]]).clip(0, last))


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldProfile:
    """The statistics of one field in one window or batch. Which of them are filled in depends on `kind`."""

    kind: ProfileKind
    rows: int  # for a field inside an array, its elements
    nulls: int
    count: int  # values that are neither null, of the wrong type nor infinite
    distinct: int | None = None  # None when there were too many to count
    distribution: Distribution = Distribution()  # numbers; times as seconds since 1970
    common: Distribution = Distribution()  # the commonest exact numbers
    grains: tuple[int, ...] = ()  # for each grain, the number of values that it divides
    sum: float | None = None  # None for a classified field, and in a profile from before format 3
    # For each hour of the day: the number of non-zero values, and their sum of log|x|.
    by_hour: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    labels: Mapping[str, int] = field(default_factory=dict)  # the commonest labels, with their counts
    forms: Mapping[str, int] = field(default_factory=dict)  # label counts by length and kinds of character
    hours: tuple[int, ...] = ()  # the number of times in each hour of the day
    unit: str | None = None
    blurred: bool = False  # True for a classified field, whose numbers are rounded and whose labels are hashed

    def derive_metrics(self) -> FieldMetrics:
        """Return the metrics that can be told from the profile alone, for one that was stored without any."""
        null_share = self.nulls / self.rows if self.rows else None
        if self.kind != "number":
            return FieldMetrics(null_share, self.distinct)
        if self.nulls + self.count < self.rows:  # the rest may be NaN, infinite or of the wrong type
            return FieldMetrics()
        if self.distinct is None:  # the values were rounded
            return FieldMetrics(null_share)
        values = self.distribution.values
        distinct = None if (np.abs(values) >= MAX_EXACT_WHOLE_NUMBER).any() else self.distinct
        if self.blurred:
            return FieldMetrics(null_share, distinct)
        if not self.count:
            return FieldMetrics(null_share, distinct, sum=0.0)
        mean = total = None
        if len(values) == self.distinct:  # otherwise each value stands for a bucket of others
            with np.errstate(over="ignore", invalid="ignore"):
                total = float(values @ self.distribution.counts)
            mean, total = (total / self.count, total) if math.isfinite(total) else (None, None)
        lowest, highest = values[[0, -1]].tolist()
        return FieldMetrics(null_share, distinct, mean, total, lowest, self.distribution.median(), highest)


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricProfile:
    """The values, in one window or batch, of a `metric` rule that is compared with its past. None is private."""

    expression: str
    by: str | None
    fields: list[str]  # the paths of the columns that it reads
    values: Mapping[str, float]  # by label
    rows: Mapping[str, int]  # likewise
    additive: bool  # whether a group without rows has the value 0
    is_error: bool  # whether the rule's severity is `error`


def metric_path(rule_id: str) -> str:
    """Return what stands in for a field's path where a finding concerns a declared metric."""
    return _METRIC_PREFIX + rule_id


def metric_rule_id(path: str) -> str | None:
    """Return the id of the rule that `metric_path` was given, or None for any other path."""
    return path.removeprefix(_METRIC_PREFIX) if path.startswith(_METRIC_PREFIX) else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Profile:
    """The statistics of one table in one window or batch."""

    rows: int
    repeats: int  # rows that equal an earlier one in every declared field
    digest: str  # changes when any row does
    fields: Mapping[str, FieldProfile]  # by path, of those that drift detection or a distance test watches
    clock: str | None = None  # the path of the timestamp field that gives `by_hour` its hours
    segments: Mapping[str, SegmentProfile] = field(default_factory=dict)  # by the path of their label field
    relations: Relations | None = None  # None in a profile from before format 3
    field_metrics: Mapping[str, FieldMetrics] | None = None  # by path, of every field; None likewise

    def list_metrics(self) -> Mapping[str, FieldMetrics]:
        """Return each field's metrics by path: those that were measured, or else those that its profile shows."""
        if self.field_metrics is not None:
            return self.field_metrics
        return {path: profile.derive_metrics() for path, profile in self.fields.items()}

    metrics: Mapping[str, MetricProfile] = field(default_factory=dict)  # by `metric_path`

    def to_json(self) -> str:
        """Serialise the profile as compact JSON."""
        encoded = _encode_for_json(self)
        encoded["relations"] = None if self.relations is None else encode_relations(self.relations)
        if self.field_metrics:
            encoded["field_metrics"] = {path: astuple(metrics) for path, metrics in self.field_metrics.items()}
        if not self.metrics:
            del encoded["metrics"]
        return json.dumps(encoded, default=_encode_for_json, separators=(",", ":"))

    def to_bytes(self) -> bytes:
        """Serialise the profile for the store, as compressed JSON."""
        return zlib.compress(self.to_json().encode())

    @classmethod
    def from_bytes(cls, stored: bytes) -> Profile:
        """Read a profile that `to_bytes` wrote."""
        return cls.from_json(zlib.decompress(stored))

    @classmethod
    def from_json(cls, text: str | bytes) -> Profile:
        """Read a profile that `to_json` wrote, in this format or an earlier one."""
        encoded = json.loads(text)
        segments = encoded["segments"] if "segments" in encoded else upgrade_segments(encoded["fields"])
        encoded["segments"] = {path: SegmentProfile.from_json(profile) for path, profile in segments.items()}
        if encoded.get("relations") is not None:
            encoded["relations"] = decode_relations(encoded["relations"])
        if encoded.get("field_metrics"):
            encoded["field_metrics"] = {
                path: FieldMetrics(*values) for path, values in encoded["field_metrics"].items()
            }
        encoded["fields"] = {path: _decode_field_profile(profile) for path, profile in encoded["fields"].items()}
        encoded["metrics"] = {path: MetricProfile(**metric) for path, metric in encoded.get("metrics", {}).items()}
        return cls(**encoded)


def merge_label_counts(profiles: Iterable[FieldProfile]) -> Counter[str]:
    """Add up the counts of each label over several profiles of a field."""
    total: Counter[str] = Counter()
    for profile in profiles:
        total.update(profile.labels)
    return total


def _encode_for_json(value: Any) -> Any:
    """Convert a profile or one of its parts to values that `json` can write. An empty distribution becomes null."""
    if isinstance(value, Distribution):
        return [value.values.tolist(), value.counts.astype(int).tolist()] if len(value.values) else None
    if isinstance(value, np.ndarray):
        return [int(number) if number.is_integer() and abs(number) < 2**53 else number for number in value.tolist()]
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def _decode_field_profile(encoded: dict[str, Any]) -> FieldProfile:
    """Build a field's profile from its parsed JSON, restoring the distributions and tuples that became lists."""
    for name in ("distribution", "common"):
        encoded[name] = Distribution(*(np.array(numbers, dtype=float) for numbers in encoded[name] or ()))
    encoded["by_hour"] = {hour: tuple(pair) for hour, pair in encoded["by_hour"].items()}
    for name in ("grains", "hours"):
        encoded[name] = tuple(encoded[name])
    return FieldProfile(**encoded)
