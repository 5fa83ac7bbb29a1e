"""The classical distances between a window and its baseline, computed from profiles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from contract_ops.model.profiles import Distribution, FieldProfile, FloatArray, merge_label_counts

PSI_BINS = 10  # the baseline's deciles, as in credit scoring
PSI_FLOOR = 1e-4  # stands in for an empty bin, whose logarithm would be infinite


def distance(method: str, current: FieldProfile, baseline: Sequence[FieldProfile]) -> float:
    """For chi-square, its p-value."""
    if method in ("ks", "wasserstein"):
        usual = Distribution.merge(profile.distribution for profile in baseline)
        return (ks if method == "ks" else wasserstein)(current.distribution, usual)
    now, before = binned(current, baseline)
    return {"psi": psi, "jensen-shannon": jensen_shannon, "chi-square": chi_square}[method](now, before)


def ks(a: Distribution, b: Distribution) -> float:
    points = np.concatenate([a.values, b.values])
    return float(np.abs(a.cdf(points) - b.cdf(points)).max())


def wasserstein(a: Distribution, b: Distribution) -> float:
    points = np.union1d(a.values, b.values)
    return float(np.abs(a.cdf(points) - b.cdf(points))[:-1] @ np.diff(points))


def binned(current: FieldProfile, baseline: Sequence[FieldProfile]) -> tuple[FloatArray, FloatArray]:
    """Counts in the same bins: numbers by the baseline's deciles, times by hour, labels by value."""
    if current.kind == "number":
        usual = Distribution.merge(profile.distribution for profile in baseline)
        edges = np.unique(usual.quantile(np.arange(1, PSI_BINS) / PSI_BINS))
        if len(edges) == 1:  # a nearly constant baseline: tell values below it from the constant itself
            edges = np.array([np.nextafter(edges[0], -np.inf), edges[0]])
        now, before = (
            np.diff(d.cdf(edges), prepend=0, append=1).clip(0) * d.total for d in (current.distribution, usual)
        )
    elif current.kind == "time":
        now, before = (
            np.array(current.hours, float),
            np.sum([profile.hours for profile in baseline], axis=0, dtype=float),
        )
    else:
        usual_labels = merge_label_counts(baseline)
        names = sorted(usual_labels.keys() | current.labels.keys())
        now = np.array([*(current.labels.get(name, 0) for name in names), current.count], float)
        before = np.array([*(usual_labels[name] for name in names), sum(p.count for p in baseline)], float)
        now[-1] -= now[:-1].sum()  # labels too rare to have been kept share the last bin
        before[-1] -= before[:-1].sum()
    used = now + before > 1e-6
    return now[used], before[used]


def psi(now: FloatArray, before: FloatArray) -> float:
    p, q = (np.maximum(counts / counts.sum(), PSI_FLOOR) for counts in (now, before))
    return float((p - q) @ np.log(p / q))


def jensen_shannon(now: FloatArray, before: FloatArray) -> float:
    """The distance in base 2, which runs from 0 to 1."""
    from scipy.special import rel_entr

    p, q = now / now.sum(), before / before.sum()
    divergence = (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum() / 2
    return float(np.sqrt(max(divergence, 0) / np.log(2)))


def chi_square(now: FloatArray, before: FloatArray) -> float:
    """The p-value of Pearson's test that both samples have one distribution."""
    from scipy.special import chdtrc

    observed = np.array([now, before])
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    return float(chdtrc(len(now) - 1, ((observed - expected) ** 2 / expected).sum())) if len(now) > 1 else 1.0
