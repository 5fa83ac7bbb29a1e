"""A contract's whole history in the form that charts need: series as arrays, and the events to mark on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from contract_ops.model.metrics import Series
from contract_ops.model.profiles import FloatArray


@dataclass(frozen=True, eq=False)
class Points:
    """The points of one time series, oldest first. The arrays have one length, and NaN stands for a missing value."""

    times: FloatArray  # seconds since 1970: a window's start, or the time of a run
    values: FloatArray
    low: FloatArray | None = None  # with `high`, the range that was expected
    high: FloatArray | None = None
    failed: FloatArray | None = None  # 1 where a rule did not pass


@dataclass(frozen=True, kw_only=True)
class DriftEvent:
    """A drift finding, and what became of it. Its times are places in a series, as those of `Points` are."""

    object: str
    path: str  # a field's, `WHOLE_TABLE`, or a `metric_path`
    cause: str
    start: datetime
    end: datetime  # the last window or batch that carried it
    outcome: Literal["finding", "accepted", "by itself", "dismissed"]
    note: str = ""  # who dismissed it, when and why


@dataclass(frozen=True, kw_only=True)
class ContractTimelines:
    """All the series and drift events of one history."""

    window_metrics: Mapping[Series, Points] = field(default_factory=dict)
    batch_metrics: Mapping[Series, Points] = field(default_factory=dict)
    rules: Mapping[str, Points] = field(default_factory=dict)  # by rule id, of those that were asked for
    drift_events: Sequence[DriftEvent] = ()
