"""Metrics: the figures of each window or batch that are kept as time series."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, NamedTuple

from contract_ops.model.results import ExpectedRange, Segment, Window, format_iso


@dataclass(frozen=True)
class FieldMetrics:
    """The built-in metrics of one field in one window or batch. One that is None is not known, or does not apply.

    The names are public, and are stored: in profiles, and as columns of the table `field_metrics`.
    """

    null_share: float | None = None
    distinct: int | None = None
    mean: float | None = None
    sum: float | None = None
    min: float | None = None
    median: float | None = None
    max: float | None = None

    def counts_only(self) -> FieldMetrics:
        """Return the metrics that a private field may have."""
        return FieldMetrics(self.null_share, self.distinct)


FIELD_METRICS = tuple(field.name for field in fields(FieldMetrics))
BUILT_IN_METRICS = ("rows", *FIELD_METRICS)


class Series(NamedTuple):
    """What the points of one time series have in common."""

    object: str
    field: str | None
    metric: str
    segment: Segment | None


@dataclass(frozen=True, kw_only=True)
class MetricPoint:
    """One metric's value in one window or batch."""

    object: str
    metric: str  # a built-in name, or the id of the rule that declares it
    value: float | None  # None if it is not known; such a point is never stored
    window: Window | None  # None for a batch
    as_of: datetime  # of the report that measured it
    field: str | None = None
    segment: Segment | None = None
    batch: str = ""  # what tells a batch from others, such as its profile's digest; by default, `as_of` does
    expression: str = ""  # the SQL of a declared metric, which says what fields its value comes from
    rows: int | None = None  # that a declared metric was computed from, if they were counted
    expected: ExpectedRange | None = None  # of a declared metric, on its way to the store

    @property
    def key(self) -> str:
        """What identifies the window or batch among those of its object."""
        return format_iso(self.window.start) if self.window else self.batch or format_iso(self.as_of)

    @property
    def at(self) -> datetime:
        """The point's place in its series: the window's start, or when the batch was evaluated."""
        return self.window.start if self.window else self.as_of

    @property
    def series(self) -> Series:
        """The time series that the point belongs to."""
        return Series(self.object, self.field, self.metric, self.segment)

    def to_dict(self) -> dict[str, Any]:
        """Return the point as it appears in JSON output."""
        return {
            "window": self.window.to_dict() if self.window else None,
            "as_of": format_iso(self.as_of),
            "object": self.object,
            "field": self.field,
            "metric": self.metric,
            "segment": self.segment.to_dict() if self.segment else None,
            "value": self.value,
        }
