"""The statistics of a numeric field, and how well a distribution fits their prediction intervals.

A distribution is summarised as one vector: seven quantiles, the mean and the standard deviation of log|x|, and the
arcsine transforms of the shares of negative values and of zeros.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from contract_ops.drift.baseline import Baseline, cached_on_profile
from contract_ops.drift.field_history import BASELINE_WINDOWS
from contract_ops.drift.forecast import LONG_TERM_WINDOWS, MEDIUM_TERM_WINDOWS, PredictionInterval
from contract_ops.drift.known_values import KnownValues
from contract_ops.drift.shares import arcsine_transform, share_sigma
from contract_ops.model.profiles import NUMBER_GRAINS, Distribution, FieldProfile, FloatArray

QUANTILE_LEVELS = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])

# Positions in the vector of statistics.
QUANTILES = slice(0, len(QUANTILE_LEVELS))
LOWEST_QUANTILE, MEDIAN, HIGHEST_QUANTILE = 0, 3, 6
LOG_MEAN, LOG_STD, NEGATIVE_SHARE, ZERO_SHARE = range(len(QUANTILE_LEVELS), len(QUANTILE_LEVELS) + 4)

MIN_LOG_SIGMA = 0.01  # so that five sigmas are a change of 5%, however many rows there are
MIN_QUANTILE_MARGIN = 0.02  # likewise for a quantile: in rank, and as a part of the range of all the quantiles
MIN_UNSEEN_SHARE_SIGMA = 0.05  # likewise for the transformed share of values that were never seen
MIN_COUNTER_SHARE = 0.9  # a field whose median moves the same way in this share of windows is a counter or a total
MIN_GRAIN_SHARE = 0.99  # of the values, that a grain must divide to be the field's; a stray value does not matter
MAX_MAGNITUDE = 1e150  # its square is still a float


def compute_statistics(distribution: Distribution) -> FloatArray:
    """Return a distribution's vector of statistics. Those that leave out zero are NaN if every value is zero."""
    values, counts = distribution.values, distribution.counts
    is_nonzero = values != 0
    nonzero_rows = counts[is_nonzero].sum()
    log_mean = log_std = negative_share = np.nan
    if nonzero_rows:
        logs = np.log(np.abs(values[is_nonzero]))
        log_mean = logs @ counts[is_nonzero] / nonzero_rows
        log_std = np.sqrt((logs - log_mean) ** 2 @ counts[is_nonzero] / nonzero_rows)
        negative_share = counts[values < 0].sum() / nonzero_rows
    zero_share = 1 - nonzero_rows / distribution.total
    quantiles = distribution.quantile(QUANTILE_LEVELS).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return np.concatenate([quantiles, [log_mean, log_std], arcsine_transform([negative_share, zero_share])])


@cached_on_profile
def profile_statistics(profile: FieldProfile) -> FloatArray:
    """Return the vector of statistics of a profile's distribution."""
    return compute_statistics(profile.distribution)


@cached_on_profile
def count_nonzero(profile: FieldProfile) -> float:
    """Return the number of values other than zero."""
    return float(profile.distribution.counts[profile.distribution.values != 0].sum())


@cached_on_profile
def grain_shares(profile: FieldProfile) -> FloatArray:
    """Return, for each of `NUMBER_GRAINS`, the share of the values other than zero that are multiples of it."""
    nonzero_rows = count_nonzero(profile)
    zeros = profile.count - nonzero_rows
    return np.asarray((np.array(profile.grains) - zeros) / (nonzero_rows or np.nan))


def coarsest_grain(profile: FieldProfile) -> float:
    """Return the coarsest grain that divides nearly every value, or 0 if there is none."""
    shares = zip(NUMBER_GRAINS, grain_shares(profile), strict=True)
    return next((grain for grain, share in shares if share >= MIN_GRAIN_SHARE), 0.0)


class NumericFeatures:
    """What the detectors need to know of a numeric field. Whatever is costly is computed on first use."""

    def __init__(self, baseline: Baseline, is_running_total: bool = False) -> None:
        self.baseline = baseline
        self.is_running_total = is_running_total
        self.profile = baseline.profile
        self.distribution = self.profile.distribution
        self.statistics = profile_statistics(self.profile)
        self.comparable_profiles = baseline.profiles_since_change[-BASELINE_WINDOWS:]  # whose exact values still apply

    @cached_property
    def usual_distribution(self) -> Distribution:
        """The values of the recent normal windows, together."""
        return Distribution.merge(profile.distribution for profile in self.comparable_profiles[-LONG_TERM_WINDOWS:])

    @cached_property
    def known_values(self) -> KnownValues:
        """The exact values that the field has taken."""
        return KnownValues([profile.distribution for profile in self.comparable_profiles])

    @cached_property
    def history(self) -> FloatArray:
        """Each normal window's statistics, with the quantiles from before a change of level put into today's unit."""
        history = np.array([profile_statistics(profile) for profile in self.baseline.past_profiles])
        for change, end in pairwise([*self.baseline.change_indexes, len(history)]):
            widths = history[:, HIGHEST_QUANTILE] - history[:, LOWEST_QUANTILE]
            old_width = np.median(widths[:change][-MEDIUM_TERM_WINDOWS:])
            new_width = np.median(widths[change:end])
            if old_width and new_width:
                history[:change, QUANTILES] *= new_width / old_width
        return history

    @cached_property
    def interval(self) -> PredictionInterval:
        """The prediction interval of each statistic in the current window."""
        return self.baseline.predict(self.history, self._min_sigmas(), self.baseline.noise_factor)

    @cached_property
    def z_scores(self) -> FloatArray:
        """The z-score of each statistic in the current window."""
        return self.interval.z_score(self.statistics)

    @cached_property
    def is_counter(self) -> bool:
        """Whether the field keeps rising or keeps falling, as an id or a running total does."""
        steps = np.diff(self.history[-LONG_TERM_WINDOWS:, MEDIAN])
        return self.is_running_total or bool(max(np.mean(steps > 0), np.mean(steps < 0)) >= MIN_COUNTER_SHARE)

    @cached_property
    def novelty_score(self) -> float:
        """The result of `score_novelty` for the current window."""
        return self.score_novelty(self.distribution)

    @property
    def has_novel_values(self) -> bool:
        """Whether the exact values alone are evidence enough of a change."""
        return self.novelty_score >= self.baseline.threshold

    def score_novelty(self, distribution: Distribution) -> float:
        """Return a z-score of how far a distribution departs from the field's known values.

        It is the worst of three signs: values between the known ones, values past a limit, and regular values that are
        missing. It is 0 for a short history, and for a classified field, whose values are blurred.
        """
        known = self.known_values
        past_unseen = arcsine_transform(known.past_unseen_shares)
        if len(past_unseen) < MEDIUM_TERM_WINDOWS or self.profile.blurred:
            return 0.0
        sigma = np.hypot(share_sigma(count_nonzero(self.profile)), MIN_UNSEEN_SHARE_SIGMA)
        unseen = arcsine_transform(known.unseen_share(distribution))
        unseen_score = (unseen - past_unseen.max()) / np.maximum(sigma, past_unseen.std())
        irregular = arcsine_transform(max(known.out_of_range_share(distribution), known.missing_share(distribution)))
        return float(max(unseen_score, irregular / sigma / self.baseline.noise_factor))

    def score_misfit(self, distribution: Distribution) -> float:
        """Return the root mean square of a distribution's z-scores, without the worst: a tail may have an odd day."""
        squares = np.sort(self.interval.z_score(compute_statistics(distribution)) ** 2)
        return float(np.sqrt(np.mean(squares[:-1])))

    def rounding_margin(self, factor: float) -> float:
        """Return how far a value may be from its original, if it was multiplied by `factor`, rounded and divided."""
        return min(coarsest_grain(self.profile), 1) / 2 / factor

    def _min_sigmas(self) -> list[float]:
        """Return the least robust sigma of each statistic: its sampling noise in the current window, with a floor."""
        rows = self.profile.count
        nonzero_rows = max(count_nonzero(self.profile), 1)
        usual = compute_statistics(self.usual_distribution)

        # Two standard errors of rank on either side of a quantile span four sigmas of its value.
        rank_margin = 2 * np.sqrt(QUANTILE_LEVELS * (1 - QUANTILE_LEVELS) / rows) + 1 / rows + MIN_QUANTILE_MARGIN
        upper = self.usual_distribution.quantile(QUANTILE_LEVELS + rank_margin)
        lower = self.usual_distribution.quantile(QUANTILE_LEVELS - rank_margin)
        width = (usual[HIGHEST_QUANTILE] - usual[LOWEST_QUANTILE]) or MIN_LOG_SIGMA * abs(usual[MEDIAN])
        quantile_sigmas = np.fmax((upper - lower) / 4, MIN_QUANTILE_MARGIN * width / 2)

        log_mean_sigma = np.hypot(np.nan_to_num(usual[LOG_STD]) / np.sqrt(nonzero_rows), MIN_LOG_SIGMA)
        log_std_sigma = 2 * log_mean_sigma
        return [*quantile_sigmas, log_mean_sigma, log_std_sigma, *share_sigma([nonzero_rows, rows])]
