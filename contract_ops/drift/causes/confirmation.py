"""Decide whether the values confirm a change of sign, scale or offset, which makes it an error.

Holidays and storms scale a field too. What they do not do is turn every known price into another by one known factor,
or land on such a factor precisely and from one window to the next.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from contract_ops.common.formatting import format_number
from contract_ops.drift import units
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding
from contract_ops.drift.forecast import SHORT_TERM_WINDOWS
from contract_ops.drift.numeric_features import LOG_MEAN, NEGATIVE_SHARE, NumericFeatures
from contract_ops.model.profiles import Distribution

# Exact values confirm a hypothesis if undoing it makes them known again, and undoing a slightly different one does not.
MIN_DISTINCT_VALUES = 3
MIN_RESTORED_SHARE = 0.75
MIN_GAIN = 0.3  # in the share of known values, over doing nothing and over the neighbouring hypotheses
NEIGHBOUR_FACTORS = (0.93, 0.965, 1.035, 1.07)

# Without them, the step must be precise: this many sigmas long, and leave the usual distribution once it is undone.
MIN_PRECISE_SCORE = 15
MAX_PRECISE_MISFIT = 1.5
MAX_PRECISE_LOG_SIGMA = 0.025  # of a step by a small factor; those lie so close together that a wider one meets one
MIN_IMPOSSIBLE_SCORE = 100  # a step this long is no change of weather, whatever else the day has brought
MIN_LARGE_STEP_SCORE = 6  # enough for a factor that is too large to be natural
MAX_FACTOR_ERROR = 0.02  # in logarithms, between the factor that fits best and a known one
MAX_LARGE_FACTOR_ERROR = 0.25  # for a large factor, which an integer division or a busy day moves by far more
MIN_FLIPPED_SHARE_MOVE = 0.5  # of the transformed share of negative values, which runs from 0 to 1.57
KNOWN_OFFSETS = (273.15, -273.15)  # between kelvins and degrees Celsius
KNOWN_OFFSET_TOLERANCE = 0.05


@dataclass(frozen=True)
class Hypothesis:
    """The hypothesis that each value x has become `factor * x + shift`, and the score of the evidence for a change."""

    score: float
    factor: float = 1.0
    shift: float = 0.0

    @property
    def magnitude(self) -> float:
        """The factor or its inverse, whichever is larger, without its sign."""
        return max(abs(self.factor), 1 / abs(self.factor))

    def undo(self, distribution: Distribution) -> Distribution:
        """Return the distribution as it would have been without the change."""
        ascending = slice(None, None, 1 if self.factor > 0 else -1)
        values = (distribution.values - self.shift) / self.factor
        return Distribution(values[ascending].round(12), distribution.counts[ascending])


def grade(field: NumericFeatures, hypothesis: Hypothesis) -> DriftFinding:
    """Return the finding for the hypothesis that fits best: an error with its cause, or a warning."""
    if hypothesis.shift:
        return _grade_offset(field, hypothesis)
    if hypothesis.factor < 0:
        return _grade_sign_flip(field, hypothesis)
    factor = _find_confirmed_factor(field, hypothesis)
    if factor is None:
        growth = units.round_significant(_measure_growth(field), 3)
        shown = hypothesis.factor if _has_exact_evidence(field, hypothesis) else growth
        return shift_finding(shown, hypothesis.score)
    observed = f"is {units.format_factor(factor)} its usual size"
    return DriftFinding(Cause.SCALE, hypothesis.score, observed, units.interpret_factor(factor), factor, "error")


def _find_confirmed_factor(field: NumericFeatures, hypothesis: Hypothesis) -> float | None:
    """Return the known factor at or near that of a hypothesis, if the values confirm it."""
    factor = hypothesis.factor
    if (factor in units.KNOWN_FACTORS or units.is_tax_factor(factor)) and _has_exact_evidence(field, hypothesis):
        return factor
    is_large = hypothesis.magnitude >= units.MIN_LARGE_FACTOR * math.exp(-MAX_LARGE_FACTOR_ERROR)
    known = units.nearest_known_factor(factor, MAX_FACTOR_ERROR)
    if is_large:
        by_growth = units.nearest_known_factor(_measure_growth(field), MAX_LARGE_FACTOR_ERROR)
        known = by_growth if by_growth in units.KNOWN_FACTORS else known
    is_confirmed = known in units.KNOWN_FACTORS and _is_precise_step(field, replace(hypothesis, factor=known))
    return known if is_confirmed else None


def _measure_growth(field: NumericFeatures) -> float:
    """Return the factor by which the size of the values differs from its forecast."""
    return math.exp(field.statistics[LOG_MEAN] - field.interval.centre[LOG_MEAN])


def shift_finding(factor: float, score: float) -> DriftFinding:
    """Build the warning that a field's values are larger or smaller by a factor, for no reason that they show."""
    observed = f"is {units.format_factor(factor)} its usual size"
    return DriftFinding(Cause.SHIFT, score, observed, estimate=factor, may_be_natural=True)


def _grade_sign_flip(field: NumericFeatures, hypothesis: Hypothesis) -> DriftFinding:
    """Return the finding of a change of sign. Values around zero, such as a temperature's, can flip by nature."""
    move = abs(field.statistics[NEGATIVE_SHARE] - field.interval.centre[NEGATIVE_SHARE])
    is_abrupt = move >= MIN_FLIPPED_SHARE_MOVE and abs(field.z_scores[NEGATIVE_SHARE]) >= field.baseline.threshold
    observed = "has the opposite of its usual sign"
    if is_abrupt or hypothesis.score >= MIN_PRECISE_SCORE or _has_exact_evidence(field, hypothesis):
        interpretation = "a reversed convention, such as debits and credits exchanged"
        return DriftFinding(Cause.SIGN_FLIP, hypothesis.score, observed, interpretation, -1.0, "error")
    return DriftFinding(Cause.SHIFT, hypothesis.score, observed, estimate=-1.0, may_be_natural=True)


def _grade_offset(field: NumericFeatures, hypothesis: Hypothesis) -> DriftFinding:
    """Return the finding of an added constant. A fee is a real change of prices, so only a zero point is an error."""
    shift = hypothesis.shift
    observed = f"is {format_number(abs(shift))} {'higher' if shift > 0 else 'lower'} than usual across its range"
    is_zero_point = any(math.isclose(shift, known, rel_tol=KNOWN_OFFSET_TOLERANCE) for known in KNOWN_OFFSETS)
    if is_zero_point and hypothesis.score >= MIN_PRECISE_SCORE:
        return DriftFinding(Cause.OFFSET, hypothesis.score, observed, "another zero point", shift, "error")
    if _has_exact_evidence(field, hypothesis):
        return DriftFinding(Cause.OFFSET, hypothesis.score, observed, estimate=shift)
    return DriftFinding(Cause.SHIFT, hypothesis.score, observed, may_be_natural=True)


def _has_exact_evidence(field: NumericFeatures, hypothesis: Hypothesis) -> bool:
    """Return whether undoing a hypothesis makes the values known again, and no neighbouring one does nearly as well."""
    if field.profile.blurred or np.count_nonzero(field.distribution.values) < MIN_DISTINCT_VALUES:
        return False
    margin = field.rounding_margin(hypothesis.factor) if hypothesis.magnitude > 1 else 0

    def seen_share(tried: Hypothesis) -> float:
        return field.known_values.seen_share(tried.undo(field.distribution), margin)

    neighbours = [replace(hypothesis, factor=hypothesis.factor * off) for off in NEIGHBOUR_FACTORS]
    by_chance = max(
        field.known_values.seen_share(field.distribution), float(np.mean(list(map(seen_share, neighbours))))
    )
    return seen_share(hypothesis) >= max(MIN_RESTORED_SHARE, by_chance + MIN_GAIN)


def _is_precise_step(field: NumericFeatures, hypothesis: Hypothesis) -> bool:
    """Return whether the values have moved by just this factor, in one step, and are otherwise as they were."""
    baseline = field.baseline
    sigma = field.interval.sigma[LOG_MEAN]
    length = math.log(hypothesis.magnitude) / sigma
    error = abs(math.log(_measure_growth(field) / hypothesis.factor))
    if field.is_running_total and error > MAX_NORMAL_SCORE * sigma + MAX_FACTOR_ERROR:
        return False  # such as each day's count in place of the total
    if units.is_large_known_factor(hypothesis.factor):
        return bool(length >= MIN_LARGE_STEP_SCORE)
    if length >= MIN_IMPOSSIBLE_SCORE:
        return True
    came_gradually = baseline.open_state and baseline.open_state.cause != Cause.SCALE
    if came_gradually or len(baseline.windows_since_change) < SHORT_TERM_WINDOWS:
        return False
    misfit = field.score_misfit(hypothesis.undo(field.distribution))
    max_sigma = MAX_PRECISE_LOG_SIGMA if hypothesis.magnitude < 10 else math.inf
    return bool(length >= MIN_PRECISE_SCORE and sigma <= max_sigma and misfit <= MAX_PRECISE_MISFIT)
