"""The figures with which a person can check a drift finding by eye."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from contract_ops.common.formatting import truncate
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.forecast import LONG
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.profiles import (
    WHOLE_TABLE,
    Distribution,
    FieldProfile,
    FloatArray,
    Observation,
    Profile,
    merge_label_counts,
)

SHOWN_WINDOWS, BINS, SHOWN_LABELS = 60, 24, 8
WIDE = 30  # positive values that span more than this factor are binned by their logarithms


@dataclass(frozen=True)
class TimeSeries:
    title: str
    points: list[tuple[datetime, float, bool]]  # and whether the window has a finding
    usual: tuple[float, float]


@dataclass(frozen=True)
class DistributionComparison:
    title: str
    bins: list[str | float]  # of the bins
    usual: list[float]
    current: list[float]


def build_chart_data(
    observations: Sequence[Observation], path: str, cause: str | None
) -> tuple[TimeSeries | None, DistributionComparison | None]:
    """For the last observation. A classified field gets shares of nulls, and nothing that would show its values."""
    current, history = observations[-1], observations[:-1]
    if path != WHOLE_TABLE and path not in current.profile.fields:
        return None, None
    baseline = Baseline.of(path, current, history, Seasonality(), 1.0)
    normal = baseline.windows[baseline.first :]
    if not normal:
        return None, None
    usual = [
        each.profile.fields[path] for each in normal[-LONG:] if path != WHOLE_TABLE and each.profile.fields[path].count
    ]
    comparison = _comparison(baseline.now, usual) if usual and baseline.now.count and not baseline.now.blurred else None
    title, figure = _figure(baseline, cause, comparison)
    calendar, mark = baseline.calendar, current.drift_states.get(path)

    def point(each: Observation) -> tuple[datetime, float, bool]:
        flagged = path in each.drift_states or bool(mark and each.at >= mark.since)
        return calendar.start(each), figure(each.profile), flagged

    known = [each for each in observations[-SHOWN_WINDOWS:] if path == WHOLE_TABLE or path in each.profile.fields]
    points = [each for each in map(point, known) if np.isfinite(each[1])]
    values = [value for each in normal[-SHOWN_WINDOWS:] if np.isfinite(value := figure(each.profile))]
    return (TimeSeries(title, points, (min(values), max(values))) if title and values and points else None), comparison


def _figure(
    baseline: Baseline, cause: str | None, comparison: DistributionComparison | None
) -> tuple[str, Callable[[Profile], float]]:
    path = baseline.path

    def of_field(figure: Callable[[FieldProfile], float]) -> Callable[[Profile], float]:
        return lambda profile: figure(profile.fields[path]) if profile.fields[path].count else np.nan

    if path == WHOLE_TABLE:
        if cause == "duplicates":
            return "Repeated rows, %", lambda profile: 100 * profile.repeats / max(profile.rows, 1)
        return "Rows", lambda profile: profile.rows
    if cause in ("null_jump", "null_filled"):
        return "Nulls, %", lambda profile: 100 * profile.fields[path].nulls / (profile.fields[path].rows or np.nan)
    if comparison is None:
        return "", lambda _: np.nan
    if baseline.now.kind == "number" and cause not in ("rounding", "stuck"):
        if cause in ("scale", "offset", "sign_flip", "swap"):
            return "Median", of_field(
                lambda each: float(each.distribution.quantile(0.5)) if each.kind == "number" else np.nan
            )
        return "Mean", of_field(lambda each: float(each.distribution.values / each.count @ each.distribution.counts))
    if baseline.now.kind == "number":
        return "Distinct values", of_field(lambda each: each.distinct or np.nan)
    moved = int(np.abs(np.subtract(comparison.current, comparison.usual)).argmax())
    if baseline.now.kind == "time":
        return f"Rows at {moved:02}:00, %", of_field(
            lambda each: 100 * each.hours[moved] / each.count if each.hours else np.nan
        )
    label = str(comparison.bins[moved])
    return f"Rows with {truncate(label, 24)}, %", of_field(lambda each: 100 * each.labels.get(label, 0) / each.count)


def _comparison(now: FieldProfile, past: Sequence[FieldProfile]) -> DistributionComparison | None:
    if now.kind == "time":
        hours = np.sum([each.hours for each in past], axis=0)
        return _shares("Hour of the day", [f"{hour:02}" for hour in range(24)], hours, np.array(now.hours))
    if now.kind == "number":
        return _histograms(now.distribution, Distribution.merge(each.distribution for each in past))
    usual, rows = merge_label_counts(past), sum(each.count for each in past)
    shares = {label: (usual[label] / rows, now.labels.get(label, 0) / now.count) for label in {*usual, *now.labels}}
    shown = sorted(shares, key=lambda label: (-abs(np.subtract(*shares[label])), label))[:SHOWN_LABELS]
    if not shown or max(max(shares[label]) for label in shown) < 0.02:
        return None
    shown.sort(key=lambda label: -shares[label][0])
    return DistributionComparison(
        "Share of rows", list(shown), *([shares[label][side] for label in shown] for side in (0, 1))
    )


def _histograms(now: Distribution, usual: Distribution) -> DistributionComparison:
    ends = np.concatenate([each.quantile([0.01, 0.99]) for each in (now, usual)]).clip(-1e150, 1e150)
    low, high = float(ends.min()), float(ends.max())
    wide = low > 0 and high / low > WIDE
    edges = np.geomspace(low, high, BINS + 1) if wide else np.linspace(low, high + (high == low), BINS + 1)
    counts = (np.diff(each.cdf(edges[1:-1]), prepend=0, append=1) for each in (usual, now))
    return _shares("Values" + ", on a log scale" * wide, edges[:-1].tolist(), *counts)


def _shares(title: str, names: Sequence[str | float], usual: FloatArray, now: FloatArray) -> DistributionComparison:
    return DistributionComparison(title, list(names), (usual / usual.sum()).tolist(), (now / now.sum()).tolist())
