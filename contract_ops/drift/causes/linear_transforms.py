"""Detect changes that affect every number alike: a change of sign, of scale or of offset.

Each candidate is a hypothesis that x has become `factor * x + shift`. Undoing it must restore the usual distribution,
and the hypothesis that leaves the least unexplained is the finding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from contract_ops.drift import units
from contract_ops.drift.causes.confirmation import Hypothesis, grade
from contract_ops.drift.findings import MAX_NORMAL_SCORE, DriftFinding
from contract_ops.drift.known_values import most_common_values
from contract_ops.drift.numeric_features import LOG_MEAN, NEGATIVE_SHARE, QUANTILES, NumericFeatures, coarsest_grain
from contract_ops.model.profiles import FloatArray

MIN_VALUES = 12  # with fewer, only a change of unit is believed
MIN_UNIT_CHANGE_FACTOR = 8.0  # a factor that no season, holiday or mix of rows brings about
MIN_FACTOR = 1.03  # closer to 1, a ratio of two common values is more likely a neighbouring value than a conversion
MAX_FACTOR_ERROR_SIGMAS = 4  # a candidate factor must be about the one by which the values have grown
CANDIDATE_VALUES = 4  # the commonest values, current and past, whose ratios and differences are tried
_MAX_LOG_FACTOR = math.log(1e100)  # undoing more would overflow

# The misfit that may be left once a hypothesis is undone.
MAX_MISFIT = 2 * MAX_NORMAL_SCORE  # at the very most
MIN_MISFIT_REDUCTION = 2  # it must have shrunk by this factor
LARGE_MISFIT_REDUCTION = 10  # and by this one, if it is still above `MAX_NORMAL_SCORE`
MIN_REGAINED_SEEN_SHARE = 0.1  # neither is needed if undoing makes this share of the values known again
MAX_LOST_SEEN_SHARE = 0.3  # a hypothesis is refuted if undoing it makes this share of the values unknown

# What a hypothesis is charged beside its misfit.
FITTED_PARAMETER_PENALTY = 1.5  # for a parameter that was fitted to this window
UNSEEN_VALUES_PENALTY = 4.0  # if every value is unknown once it is undone
_MIN_COST = 1e-9  # for any hypothesis, so that a cost is always positive


def detect_linear_transform(field: NumericFeatures) -> DriftFinding | None:
    """Detect a change of sign, scale or offset: the hypothesis that has the evidence, and restores the field best.

    It is an error only if the values confirm it. Otherwise it is a warning that says what moved, and guesses no unit.
    """
    threshold = field.baseline.threshold
    if max(field.novelty_score, np.abs(field.z_scores).max()) < threshold:
        return None
    hypotheses = [_propose_sign_flip(field), *_propose_scales(field), *_propose_offsets(field)]
    if field.profile.count < MIN_VALUES:
        hypotheses = [hypothesis for hypothesis in hypotheses if hypothesis.magnitude >= MIN_UNIT_CHANGE_FACTOR]
    costed = []
    for hypothesis in hypotheses:
        if hypothesis.score >= threshold and (cost := _residual_cost(field, hypothesis)):
            costed.append((cost, hypothesis))
    return grade(field, min(costed, key=lambda pair: pair[0])[1]) if costed else None


def _propose_sign_flip(field: NumericFeatures) -> Hypothesis:
    """Return the hypothesis that every value has changed its sign."""
    score = max(field.novelty_score, abs(field.z_scores[NEGATIVE_SHARE]), np.abs(field.z_scores[QUANTILES]).max())
    return Hypothesis(score, factor=-1.0)


def _propose_scales(field: NumericFeatures) -> Iterator[Hypothesis]:
    """Yield a hypothesis for each plausible factor by which the values may have been multiplied."""
    log_growth = field.statistics[LOG_MEAN] - field.interval.centre[LOG_MEAN]
    if np.isnan(log_growth) or abs(log_growth) >= _MAX_LOG_FACTOR:
        return
    sigma = field.interval.sigma[LOG_MEAN]
    growth = math.exp(log_growth)
    factors = [units.nearest_known_factor(growth, MAX_NORMAL_SCORE * sigma), units.round_significant(growth, 3)]
    if field.has_novel_values:
        factors += [*units.KNOWN_FACTORS, *_ratios_of_common_values(field)]
    min_magnitude = MIN_UNIT_CHANGE_FACTOR if field.is_counter else MIN_FACTOR
    score = max(field.novelty_score, abs(field.z_scores[LOG_MEAN]))
    for factor in dict.fromkeys(factors):
        magnitude = max(factor, 1 / factor)
        if magnitude >= min_magnitude and abs(math.log(factor) - log_growth) < MAX_FACTOR_ERROR_SIGMAS * sigma:
            yield Hypothesis(score, factor=factor)


def _propose_offsets(field: NumericFeatures) -> Iterator[Hypothesis]:
    """Yield a hypothesis for each plausible constant that may have been added. A counter moves by itself."""
    if field.is_counter:
        return
    moves = (field.statistics - field.interval.centre)[QUANTILES]
    sigmas = field.interval.sigma[QUANTILES]
    mean_move = float(np.average(moves, weights=(sigmas.min() / sigmas) ** 2))
    grain = coarsest_grain(field.profile)
    shifts = [round(mean_move / grain) * grain if grain else mean_move]
    if field.has_novel_values:
        shifts += _differences_of_common_values(field)
    # The quantiles are evidence only if all have moved the same way, and then the second furthest counts.
    aligned_scores = np.sort(field.z_scores[QUANTILES] * np.sign(mean_move))
    score = max(field.novelty_score, aligned_scores[-2] if aligned_scores[0] > 0 else 0)
    for shift in dict.fromkeys(units.round_significant(exact, 10) for exact in shifts if exact):
        yield Hypothesis(score, shift=shift)


def _common_values(field: NumericFeatures) -> tuple[FloatArray, FloatArray]:
    """Return the commonest values other than zero of the current window, and those of the past."""
    return most_common_values(field.distribution, CANDIDATE_VALUES), field.known_values.most_common(CANDIDATE_VALUES)


def _ratios_of_common_values(field: NumericFeatures) -> list[float]:
    """Return the positive ratios of current to past common values, each rounded both coarsely and finely."""
    ratios = np.divide.outer(*_common_values(field))
    return [units.round_significant(ratio, digits) for ratio in ratios[ratios > 0] for digits in (2, 5)]


def _differences_of_common_values(field: NumericFeatures) -> list[float]:
    """Return the differences between current and past common values, with zero among both."""
    current, past = _common_values(field)
    return list(np.subtract.outer(np.append(current, 0), np.append(past, 0)).ravel().tolist())


def _residual_cost(field: NumericFeatures, hypothesis: Hypothesis) -> float | None:
    """Return how much is left to explain once a hypothesis is undone, or None if that refutes it."""
    known = field.known_values
    undone = hypothesis.undo(field.distribution)
    margin = field.rounding_margin(hypothesis.factor) if hypothesis.magnitude > 1 else 0
    if field.profile.blurred:
        seen_before = seen_after = 0.0
    else:
        seen_before = known.seen_share(field.distribution)
        seen_after = known.seen_share(undone, margin)
    restores_known_values = (
        field.has_novel_values
        and seen_after >= seen_before + MIN_REGAINED_SEEN_SHARE
        and seen_after >= 1 - MAX_LOST_SEEN_SHARE
    )
    misfit = field.score_misfit(undone)
    max_misfit = MAX_MISFIT if restores_known_values else _max_misfit_by_fit(field.score_misfit(field.distribution))
    if misfit > max_misfit or seen_after < seen_before - MAX_LOST_SEEN_SHARE:
        return None
    unseen_share = 1 - seen_after + known.out_of_range_share(undone, margin)
    return _MIN_COST + misfit + _complexity_penalty(hypothesis) + UNSEEN_VALUES_PENALTY * unseen_share


def _complexity_penalty(hypothesis: Hypothesis) -> float:
    """Return the charge for a hypothesis's freedom to fit. Of two that fit alike, the one with less to choose wins."""
    if hypothesis.factor == -1:
        return 0.0
    return FITTED_PARAMETER_PENALTY / 2 if hypothesis.factor in units.KNOWN_FACTORS else FITTED_PARAMETER_PENALTY


def _max_misfit_by_fit(misfit_before: float) -> float:
    """Return the misfit that may be left by a hypothesis whose only evidence is that the distribution fits better."""
    near_normal = max(MAX_NORMAL_SCORE, misfit_before / LARGE_MISFIT_REDUCTION)
    return min(near_normal, MAX_MISFIT, misfit_before / MIN_MISFIT_REDUCTION)
