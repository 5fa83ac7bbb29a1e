"""A change of scale that is too small for one window to show, seen by pooling the windows since it began."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS
from contract_ops.drift.causes.linear_transforms import FEWEST, LOST, scaled
from contract_ops.drift.findings import RESTORED, DriftFinding
from contract_ops.drift.forecast import LONG
from contract_ops.drift.numeric_features import DIVERSITY, SIZE, Numbers, grain_of, outline_of
from contract_ops.model.profiles import Distribution, FloatArray

POOLS = range(3, 22)  # windows
LEAST_STEP = math.log(1.06)
WANDERING = 0.35  # a figure whose deviations correlate more with the previous window's moves by itself
ENDED = 3.0  # spreads by which the latest windows must be back from the pooled level to end the finding


def pooled_scale(field: Numbers) -> DriftFinding | None:
    """For amounts, which are positive and whose size has stood still."""
    baseline = field.baseline
    if (
        (field.usual.values[0] < 0 and field.usual.cdf(-1e-300) > 0.1)
        or field.is_counter
        or field.profile.count < FEWEST
    ):
        return None
    windows = [*baseline.windows[baseline.first :], *baseline.suspects, baseline.current]
    windows = [each for each in windows if each.profile.fields[baseline.path].count]
    sizes = np.array([outline_of(each.profile.fields[baseline.path])[SIZE] for each in windows])
    pools = [len(baseline.suspects) + 1] if len(baseline.suspects) >= POOLS[0] else POOLS
    pools = [pool for pool in pools if len(sizes) - pool >= MIN_BASELINE_WINDOWS + (0 if baseline.suspects else 7)]
    if not pools or np.isnan(sizes).any():
        return None
    sums = np.cumsum(sizes[::-1])
    pool = max(pools, key=lambda n: abs(sums[n - 1] / n - sizes[:-n][-2 * LONG :].mean()) * math.sqrt(n))
    before, since = sizes[:-pool][-2 * LONG :], sizes[-pool:]
    step = float(np.median(since) + since.mean()) / 2 - before.mean()
    if abs(step) < LEAST_STEP * baseline.tolerance or not before.std():
        return None
    noise = max(before.std(ddof=1), field.band.centre[DIVERSITY] / math.sqrt(field.profile.count))
    score = abs(step) / noise / math.sqrt(1 / pool + 1 / len(before))
    if score < baseline.explained or _wanders(before) or _has_ended(since, before.mean(), step, noise):
        return None
    if not baseline.suspects and (
        _step_beside_a_slope(before, since, noise) < baseline.explained or since.std() > 2 * noise
    ):
        return None
    widths = np.array([outline_of(each.profile.fields[baseline.path])[DIVERSITY] for each in windows])
    if abs(widths[-pool:].mean() - widths[:-pool].mean()) > max(abs(step) / 2, RESTORED * noise / math.sqrt(pool)):
        return None  # a cap or a filter; a factor leaves the mix of sizes as it was
    factor = round(math.exp(step), 2)
    if _keeps_its_values(field, factor):
        return None
    return replace(scaled(factor, score, natural=False), since=windows[-pool].at)


def _wanders(sizes: FloatArray) -> bool:
    deviations = sizes - sizes.mean()
    return bool(deviations[1:] @ deviations[:-1] > WANDERING * (deviations @ deviations))


def _step_beside_a_slope(before: FloatArray, since: FloatArray, noise: float) -> float:
    """The step's score when a steady slope is fitted along with it, so that growth is not taken for one."""
    sizes = np.concatenate([before, since])
    time = np.arange(len(sizes))
    design = np.column_stack([time >= len(before), time, np.ones(len(sizes))])
    inverse = np.linalg.inv(design.T @ design)
    return float(abs((inverse @ design.T @ sizes)[0]) / noise / math.sqrt(inverse[0, 0]))


def _has_ended(since: FloatArray, usual: float, step: float, noise: float) -> bool:
    count = np.arange(1, len(since) + 1)
    left = (np.cumsum(since[::-1]) / count - usual) / step  # 1 at the pooled level, 0 at the usual one
    return bool(((left < 0.5) & ((1 - left) * abs(step) / noise * np.sqrt(count) > ENDED)).any())


def _keeps_its_values(field: Numbers, factor: float) -> bool:
    """The same prices in another mix are no change of scale."""
    undone = Distribution(field.now.values / factor, field.now.counts)
    rounding = min(grain_of(field.profile), 1) / 2 / factor
    return field.vocabulary.familiarity(undone, rounding) < field.vocabulary.familiarity(field.now) - LOST
