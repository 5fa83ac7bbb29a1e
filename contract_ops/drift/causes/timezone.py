"""Timestamps that have moved by whole hours."""

from __future__ import annotations

import numpy as np

from contract_ops.common.formatting import pluralize
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, Baseline, remembered
from contract_ops.drift.findings import RESTORED, DriftFinding
from contract_ops.drift.forecast import DAY, HOUR, LONG, MIDDLE, RECORD, median, quantile
from contract_ops.model.profiles import FieldProfile, FloatArray

FEWEST = 24  # timestamps
RHYTHMIC_FIELDS = 20  # numeric fields whose daily course is read; more would only repeat the evidence
WILDEST = 6.0  # spreads; no one step of a daily course counts for more
_ROTATIONS = (np.arange(24)[:, None] + np.arange(24)) % 24  # row k undoes a shift of k hours


@remembered
def hour_roots(profile: FieldProfile) -> FloatArray:
    """The roots of each hour's share. Distances between these are Hellinger's, in which every hour is as noisy."""
    return np.asarray(np.sqrt(np.array(profile.hours) / profile.count))


def usual_hours(baseline: Baseline) -> FloatArray:
    """For each past window and then the present one, the hours of its peers, or else of all recent windows."""
    roots = np.array([hour_roots(each) for each in baseline.past])
    if baseline.first:
        return np.asarray(np.broadcast_to(roots[baseline.first :].mean(axis=0), (len(roots) + 1, 24)))
    usual = np.broadcast_to(roots[-LONG:].mean(axis=0), (len(roots) + 1, 24))
    padded = np.vstack([roots, np.full(24, np.nan)])
    for peers in baseline.timeline.peers:
        alike = median(padded[peers])
        alike = np.where(np.isnan(alike), usual, alike)
        usual = min(usual, alike, key=lambda each: np.linalg.norm(each[:-1] - roots, axis=1).mean())
    return np.asarray(usual)


def timezone(baseline: Baseline) -> DriftFinding | None:
    if baseline.now.count < FEWEST:
        return None
    score, shift = max(_by_busy_hours(baseline), _by_ends(baseline), _by_daily_course(baseline))
    if score < baseline.explained:
        return None
    hours = (shift + 11) % 24 - 11
    seen = f"is {pluralize(abs(hours), 'hour')} {'later' if hours > 0 else 'earlier'} in the day than usual"
    reading = "another time zone" + (", or daylight saving time" if abs(hours) == 1 else "")
    return DriftFinding("timezone", score, seen, reading, hours, natural=True)


def _by_busy_hours(baseline: Baseline) -> tuple[float, int]:
    """Rotating the hours brings them closer to the usual ones, by far more than it would have in any past window."""
    roots = np.array([hour_roots(each) for each in (*baseline.past[baseline.first :], baseline.now)])
    distances = np.linalg.norm(roots[:, _ROTATIONS] - usual_hours(baseline)[baseline.first :, None], axis=2)
    shift = int(distances[-1].argmin())
    gains = distances[:, 0] - distances[:, shift]
    noise = 0.5 / np.sqrt(baseline.now.count)
    unusual = distances[-1, shift] > np.quantile(distances[:-1, 0], 0.9) * 1.5 + 5 * noise
    if gains[-1] < noise or unusual or gains[-1] < RECORD * gains[:-1].max():
        return 0.0, 0
    return float((gains[-1] - np.median(gains[:-1])) / max(gains[:-1].std(), noise)), shift


def _by_ends(baseline: Baseline) -> tuple[float, int]:
    """A batch that covers the whole day evenly still begins and ends at its usual times."""
    profiles = (*baseline.past[baseline.first :][-LONG:], baseline.now)
    if baseline.now.blurred:
        return 0.0, 0
    ends = np.array([each.distribution.values[[0, -1]] for each in profiles])
    moved = ((ends - ends[-2] + DAY / 2) % DAY - DAY / 2) / HOUR
    shift, spread = round(moved[-1].mean()), max(np.quantile(np.abs(moved[:-1]), 0.9), 0.1)
    steady = len(moved) > MIDDLE and np.abs(moved[-1] - shift).max() <= RESTORED * spread
    return (abs(shift) / spread, shift) if steady else (0.0, 0)


@remembered
def _steps(profile: FieldProfile) -> FloatArray:
    """How the size of a numeric field changes into each hour of the day from the hour before."""
    sums = np.array([profile.by_hour.get(str(hour), (1, np.nan)) for hour in range(24)])
    sizes = sums[:, 1] / sums[:, 0]
    return np.asarray(sizes - np.roll(sizes, 1))


def _by_daily_course(baseline: Baseline) -> tuple[float, int]:
    """Where rows come evenly, as from sensors, the numbers in them still rise and fall with the time of day."""
    current = baseline.current.profile
    windows = [each.profile for each in baseline.windows[baseline.first :][-2 * LONG :]]
    if current.clock != baseline.path or (min(baseline.now.hours) == 0 and baseline.now.hours.count(0) > 2):
        return 0.0, 0
    paths = [path for path, each in current.fields.items() if each.by_hour and all(path in w.fields for w in windows)]
    if len(windows) < MIN_BASELINE_WINDOWS or not paths:
        return 0.0, 0
    steps = np.array([[_steps(each.fields[path]) for each in (*windows, current)] for path in paths[:RHYTHMIC_FIELDS]])
    steps = steps[np.isfinite(steps[:, :-1]).mean(axis=(1, 2)) > 0.5]
    usual = median(steps[:, :-1])[:, None, None]
    spread = quantile(np.abs(steps[:, :-1] - usual[:, 0]), 0.8)[:, None, None] + 1e-9

    def gains(of: FloatArray) -> FloatArray:
        scores = (of[:, :, _ROTATIONS] - usual) / spread
        surprise = np.nansum(np.log1p(np.minimum(scores**2, WILDEST**2) / 2), axis=(0, 3))
        return np.asarray(surprise[:, :1] - surprise)

    now = gains(steps[:, -1:])[0]
    shift = int(now.argmax())
    if now[shift] <= RESTORED:
        return 0.0, 0
    past = gains(steps[:, :-1])
    if now[shift] <= RECORD * past.max():
        return 0.0, 0
    return float((now[shift] - np.median(past[:, shift])) / max(past[:, shift].std(), 1)), shift
