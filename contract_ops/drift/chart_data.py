"""The data for the two charts with which a person can check a drift finding by eye.

One shows the most telling statistic over time, and the other the current distribution beside the usual one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from contract_ops.common.formatting import truncate
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.field_history import FieldHistory, window_has_path
from contract_ops.drift.findings import Cause
from contract_ops.drift.forecast import LONG_TERM_WINDOWS
from contract_ops.drift.numeric_features import MAX_MAGNITUDE
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import (
    WHOLE_TABLE,
    Distribution,
    FieldProfile,
    FloatArray,
    Profile,
    merge_label_counts,
)

# As much as a small chart has room for.
MAX_SHOWN_LABELS = 8
MAX_LABEL_CHARS = 24
HISTOGRAM_BINS = 24

USUAL_RANGE_WINDOWS = 60
HISTOGRAM_QUANTILES = (0.01, 0.99)  # its range; outliers join the outer bins, and do not squeeze the rest into one
MAX_LINEAR_RANGE_FACTOR = 30  # positive values that span more than this factor are binned by their logarithms
MIN_SHOWN_LABEL_SHARE = 0.02  # if no label has this share, the field is an identifier and its bars would say nothing


@dataclass(frozen=True)
class TimeSeries:
    """One statistic over the latest windows."""

    title: str
    points: list[tuple[datetime, float, bool]]  # a window's start, its value, and whether it has a finding
    usual: tuple[float, float]  # the least and the greatest value in normal windows


@dataclass(frozen=True)
class DistributionComparison:
    """The share of rows in each bin, usually and in the current window."""

    title: str
    bins: list[str | float]  # labels, or lower edges
    usual: list[float]
    current: list[float]


class _PlottedStatistic(NamedTuple):
    """A chart's title, and how to compute its value for a window. NaN leaves the window out."""

    title: str
    compute: Callable[[Profile], float]


def build_chart_data(
    observations: Sequence[Observation], path: str, cause: str | None
) -> tuple[TimeSeries | None, DistributionComparison | None]:
    """Return the data of both charts for the last observation, with None for a chart that has nothing to show.

    A classified field gets its share of nulls, and nothing that would show its values.
    """
    current, history = observations[-1], observations[:-1]
    if not window_has_path(current, path):
        return None, None
    baseline = Baseline.select(FieldHistory(path, current, history, Seasonality()))
    if not baseline.windows_since_change:
        return None, None
    comparison = _compare_distributions(baseline)
    statistic = _choose_statistic(baseline, cause, comparison)
    series = _build_time_series(observations, baseline, statistic) if statistic else None
    return series, comparison


def _build_time_series(
    observations: Sequence[Observation], baseline: Baseline, statistic: _PlottedStatistic
) -> TimeSeries | None:
    """Compute a statistic for these windows, and its range in normal ones."""
    path = baseline.path
    states = baseline.current.drift_states.get(path, ())
    points = []
    for window in observations:
        if window_has_path(window, path) and np.isfinite(value := statistic.compute(window.profile)):
            has_finding = path in window.drift_states or any(window.at >= state.since for state in states)
            points.append((baseline.seasonality.local_start(window), value, has_finding))
    normal_values = (
        statistic.compute(window.profile) for window in baseline.windows_since_change[-USUAL_RANGE_WINDOWS:]
    )
    usual = list(filter(np.isfinite, normal_values))
    return TimeSeries(statistic.title, points, (min(usual), max(usual))) if usual and points else None


def _choose_statistic(
    baseline: Baseline, cause: str | None, comparison: DistributionComparison | None
) -> _PlottedStatistic | None:
    """Return the statistic that shows this cause best, or None if the field's values cannot be shown."""
    path = baseline.path
    if path == WHOLE_TABLE:
        if cause == Cause.DUPLICATES:
            return _PlottedStatistic("Repeated rows, %", lambda table: 100 * table.repeats / max(table.rows, 1))
        return _PlottedStatistic("Rows", lambda table: table.rows)
    if cause in (Cause.NULL_JUMP, Cause.NULL_FILLED):
        return _PlottedStatistic(
            "Nulls, %", lambda table: 100 * table.fields[path].nulls / (table.fields[path].rows or np.nan)
        )
    if comparison is None:
        return None
    if baseline.profile.kind == "number":
        title, compute = _choose_numeric_statistic(cause)
    else:
        title, compute = _choose_most_changed_bin(baseline.profile, comparison)
    return _PlottedStatistic(title, lambda table: compute(table.fields[path]) if table.fields[path].count else np.nan)


def _choose_numeric_statistic(cause: str | None) -> tuple[str, Callable[[FieldProfile], float]]:
    """Return the title and the function of the statistic that shows this cause in a numeric field."""
    if cause in (Cause.ROUNDING, Cause.STUCK):
        return "Distinct values", lambda field: field.distinct or np.nan
    if cause in (Cause.SCALE, Cause.SHIFT, Cause.OFFSET, Cause.SIGN_FLIP, Cause.SWAP):
        return "Median", lambda field: float(field.distribution.quantile(0.5)) if field.kind == "number" else np.nan
    return "Mean", lambda field: float(field.distribution.values / field.count @ field.distribution.counts)


def _choose_most_changed_bin(
    current: FieldProfile, comparison: DistributionComparison
) -> tuple[str, Callable[[FieldProfile], float]]:
    """Return the title and the function of the share of the hour or the label that has changed most."""
    index = int(np.abs(np.subtract(comparison.current, comparison.usual)).argmax())
    if current.kind == "time":
        title = f"Rows at {index:02}:00, %"
        return title, lambda field: 100 * field.hours[index] / field.count if field.hours else np.nan
    label = str(comparison.bins[index])
    title = f"Rows with {truncate(label, MAX_LABEL_CHARS)}, %"
    return title, lambda field: 100 * field.labels.get(label, 0) / field.count


def _compare_distributions(baseline: Baseline) -> DistributionComparison | None:
    """Put the field's current and usual values into the same bins, unless it has none or is classified."""
    if baseline.path == WHOLE_TABLE:
        return None
    current = baseline.profile
    past = [profile for profile in baseline.profiles_since_change[-LONG_TERM_WINDOWS:] if profile.count]
    if not past or not current.count or current.blurred:
        return None
    if current.kind == "time":
        return _compare_hours(current, past)
    if current.kind == "number":
        return _compare_numbers(current.distribution, Distribution.merge(profile.distribution for profile in past))
    return _compare_labels(current, past)


def _compare_hours(current: FieldProfile, past: Sequence[FieldProfile]) -> DistributionComparison:
    """Compare timestamps by their hour of the day."""
    usual_counts = np.sum([profile.hours for profile in past], axis=0)
    hours = [f"{hour:02}" for hour in range(24)]
    return _comparison_from_counts("Hour of the day", hours, usual_counts, np.array(current.hours))


def _compare_labels(current: FieldProfile, past: Sequence[FieldProfile]) -> DistributionComparison | None:
    """Compare the labels whose shares have changed most, in the order of their usual shares."""
    usual_counts = merge_label_counts(past)
    usual_rows = sum(profile.count for profile in past)
    labels = {*usual_counts, *current.labels}
    usual = {label: usual_counts[label] / usual_rows for label in labels}
    now = {label: current.labels.get(label, 0) / current.count for label in labels}
    shown = sorted(labels, key=lambda label: (-abs(usual[label] - now[label]), label))[:MAX_SHOWN_LABELS]
    if all(max(usual[label], now[label]) < MIN_SHOWN_LABEL_SHARE for label in shown):
        return None
    shown.sort(key=lambda label: -usual[label])
    return DistributionComparison(
        "Share of rows", list(shown), [usual[label] for label in shown], [now[label] for label in shown]
    )


def _compare_numbers(current: Distribution, usual: Distribution) -> DistributionComparison:
    """Compare numbers in a histogram that spans both distributions."""
    ends = np.concatenate([current.quantile(HISTOGRAM_QUANTILES), usual.quantile(HISTOGRAM_QUANTILES)])
    ends = ends.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    low, high = float(ends.min()), float(ends.max())
    if low > 0 and high / low > MAX_LINEAR_RANGE_FACTOR:
        title = "Values, on a log scale"
        edges = np.geomspace(low, high, HISTOGRAM_BINS + 1)
    else:
        title = "Values"
        edges = np.linspace(low, high + 1 if high == low else high, HISTOGRAM_BINS + 1)
    usual_shares = np.diff(usual.cdf(edges[1:-1]), prepend=0, append=1)
    current_shares = np.diff(current.cdf(edges[1:-1]), prepend=0, append=1)
    return _comparison_from_counts(title, edges[:-1].tolist(), usual_shares, current_shares)


def _comparison_from_counts(
    title: str, bins: Sequence[str | float], usual: FloatArray, current: FloatArray
) -> DistributionComparison:
    """Build a comparison in which each side's counts are scaled to add up to 1."""
    return DistributionComparison(title, list(bins), (usual / usual.sum()).tolist(), (current / current.sum()).tolist())
