"""The classical distances between a window and its baseline, computed from profiles.

A profile holds counts, not raw values, so SciPy's two-sample tests mostly do not apply. SciPy is imported only where it
is used, as that is slow.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from contract_ops.model.profiles import Distribution, FieldProfile, FloatArray, merge_label_counts

NUMBER_BINS = 10  # the baseline's deciles, as in credit scoring
MIN_PSI_SHARE = 1e-4  # stands in for an empty bin, whose logarithm would be infinite
_MIN_BIN_ROWS = 1e-6  # less than this is the rounding error of an empty bin


def compute_distance(method: str, current: FieldProfile, baseline: Sequence[FieldProfile]) -> float:
    """Return the distance between a profile and its baseline by this method. For chi-square it is the p-value."""
    if method == "ks":
        return ks_distance(current.distribution, _merge_distributions(baseline))
    if method == "wasserstein":
        return wasserstein_distance(current.distribution, _merge_distributions(baseline))
    compare = {
        "psi": population_stability_index,
        "jensen-shannon": jensen_shannon_distance,
        "chi-square": chi_square_p_value,
    }[method]
    return compare(*count_in_bins(current, baseline))


def ks_distance(a: Distribution, b: Distribution) -> float:
    """Return the Kolmogorov-Smirnov statistic: the largest gap between two cumulative distributions."""
    points = np.concatenate([a.values, b.values])
    return float(np.abs(a.cdf(points) - b.cdf(points)).max())


def wasserstein_distance(a: Distribution, b: Distribution) -> float:
    """Return the area between two cumulative distributions, in the unit of their values."""
    points = np.union1d(a.values, b.values)
    return float(np.abs(a.cdf(points) - b.cdf(points))[:-1] @ np.diff(points))


def population_stability_index(current: FloatArray, usual: FloatArray) -> float:
    """Return the PSI of two samples' counts in the same bins."""
    p = np.maximum(current / current.sum(), MIN_PSI_SHARE)
    q = np.maximum(usual / usual.sum(), MIN_PSI_SHARE)
    return float((p - q) @ np.log(p / q))


def jensen_shannon_distance(current: FloatArray, usual: FloatArray) -> float:
    """Return the Jensen-Shannon distance of two samples' counts, in base 2, which runs from 0 to 1.

    SciPy's `jensenshannon` returns NaN where rounding makes the divergence of equal distributions negative.
    """
    from scipy.special import rel_entr

    p = current / current.sum()
    q = usual / usual.sum()
    mixture = (p + q) / 2
    divergence = (rel_entr(p, mixture) + rel_entr(q, mixture)).sum() / 2
    return float(np.sqrt(max(divergence, 0) / np.log(2)))


def chi_square_p_value(current: FloatArray, usual: FloatArray) -> float:
    """Return the p-value of Pearson's test that two samples' counts come from one distribution."""
    from scipy.stats import chi2_contingency

    return float(chi2_contingency([current, usual], correction=False).pvalue)


def count_in_bins(current: FieldProfile, baseline: Sequence[FieldProfile]) -> tuple[FloatArray, FloatArray]:
    """Return the current and the baseline's counts in the same bins, without the bins that are empty in both.

    Numbers are binned by the baseline's deciles, times by the hour of the day, and labels by value.
    """
    if current.kind == "number":
        current_counts, usual_counts = _count_by_decile(current.distribution, _merge_distributions(baseline))
    elif current.kind == "time":
        current_counts = np.array(current.hours, float)
        usual_counts = np.sum([profile.hours for profile in baseline], axis=0, dtype=float)
    else:
        current_counts, usual_counts = _count_by_label(current, baseline)
    is_used = current_counts + usual_counts > _MIN_BIN_ROWS
    return current_counts[is_used], usual_counts[is_used]


def _count_by_decile(current: Distribution, usual: Distribution) -> tuple[FloatArray, FloatArray]:
    """Return the counts of both distributions between the deciles of the usual one."""
    edges = np.unique(usual.quantile(np.arange(1, NUMBER_BINS) / NUMBER_BINS))
    if len(edges) == 1:  # a nearly constant baseline: tell values below it from the constant itself
        edges = np.array([np.nextafter(edges[0], -np.inf), edges[0]])

    def count(distribution: Distribution) -> FloatArray:
        return np.asarray(np.diff(distribution.cdf(edges), prepend=0, append=1).clip(0) * distribution.total)

    return count(current), count(usual)


def _count_by_label(current: FieldProfile, baseline: Sequence[FieldProfile]) -> tuple[FloatArray, FloatArray]:
    """Return both sides' counts of each label. Labels too rare to have been kept in a profile share a last bin."""
    usual_by_label = merge_label_counts(baseline)
    labels = sorted(usual_by_label.keys() | current.labels.keys())
    current_counts = [current.labels.get(label, 0) for label in labels]
    usual_counts = [usual_by_label[label] for label in labels]
    current_counts.append(current.count - sum(current_counts))
    usual_counts.append(sum(profile.count for profile in baseline) - sum(usual_counts))
    return np.array(current_counts, float), np.array(usual_counts, float)


def _merge_distributions(profiles: Sequence[FieldProfile]) -> Distribution:
    """Return the values of several profiles as one distribution."""
    return Distribution.merge(profile.distribution for profile in profiles)
