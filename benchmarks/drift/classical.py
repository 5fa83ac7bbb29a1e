"""The usual drift tests at their usual thresholds, on the raw values of the 28 days before."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import stats

BASELINE_DAYS, P_VALUE, PSI_LIMIT = 28, 0.05, 0.2


def _values(column: pd.Series) -> pd.Series:
    return column.dropna().dt.hour if column.dtype.kind == "M" else column.dropna()


def _counts(now: pd.Series, usual: pd.Series) -> np.ndarray:
    if now.dtype.kind == "f":
        edges = np.unique(usual.quantile(np.arange(1, 10) / 10))
        now, usual = (pd.Series(np.searchsorted(edges, values)) for values in (now, usual))
    return pd.concat([now.value_counts(), usual.value_counts()], axis=1).fillna(0).to_numpy().T


def ks(now: pd.Series, usual: pd.Series) -> bool:
    """Chi-square for labels and hours."""
    if now.dtype.kind == "f":
        return stats.ks_2samp(now, usual, method="asymp").pvalue < P_VALUE
    return stats.chi2_contingency(_counts(now, usual)).pvalue < P_VALUE


def psi(now: pd.Series, usual: pd.Series) -> bool:
    p, q = (np.maximum(counts / counts.sum(), 1e-4) for counts in _counts(now, usual))
    return (p - q) @ np.log(p / q) > PSI_LIMIT


def alerts(test, batch: pd.DataFrame, baseline: pd.DataFrame, columns) -> bool:
    pairs = ((_values(batch[name]), _values(baseline[name])) for name in columns if name in batch)
    return any(len(now) and len(usual) and test(now, usual) for now, usual in pairs)
