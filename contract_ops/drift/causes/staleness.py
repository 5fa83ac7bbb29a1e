"""Detect a feed that has stopped changing: a whole batch, or one field's values, that are delivered again."""

from __future__ import annotations

from datetime import timedelta
from itertools import pairwise

import numpy as np

from contract_ops.common.formatting import format_duration
from contract_ops.drift.baseline import MIN_ROWS, Baseline
from contract_ops.drift.findings import Cause, DriftFinding
from contract_ops.drift.numeric_features import NumericFeatures
from contract_ops.model.profiles import FieldProfile

MIN_PAUSE_FACTOR = 2.5  # times the longest time for which a table has stayed the same before
MIN_PAUSE = timedelta(hours=12)  # so that a table which changes every few minutes may rest for a night


def detect_unchanged_batch(baseline: Baseline) -> DriftFinding | None:
    """Detect that a table without windows has stayed the same for far longer than it ever did."""
    history = baseline.history
    if not history.unchanged_until:
        return None
    times = [batch.at for batch in (*history.windows, baseline.current)]
    longest_pause = max(later - earlier for earlier, later in pairwise(times))
    excess = (history.unchanged_until - baseline.current.at) / max(MIN_PAUSE_FACTOR * longest_pause, MIN_PAUSE)
    if excess < baseline.tolerance:
        return None
    observed = f"has not changed, against a usual pause of at most {format_duration(longest_pause)}"
    return DriftFinding(Cause.STUCK, baseline.threshold * excess, observed, "a feed that sends the same data again")


def detect_repeated_values(field: NumericFeatures) -> DriftFinding | None:
    """Detect that a field holds just the values of the window before, as it never did."""
    baseline = field.baseline
    last = baseline.history.windows[-1].profile.fields[baseline.path]
    if len(field.distribution.values) < MIN_ROWS or not _have_same_values(last, field.profile):
        return None
    if any(_have_same_values(earlier, later) for earlier, later in pairwise(baseline.past_profiles)):
        return None
    observed = "repeats its previous values"
    return DriftFinding(Cause.STUCK, baseline.unexplained_threshold, observed, "a stale feed", may_be_natural=True)


def _have_same_values(a: FieldProfile, b: FieldProfile) -> bool:
    """Return whether two profiles show the same numbers."""
    return (a.count, a.sum) == (b.count, b.sum) and np.array_equal(a.distribution.values, b.distribution.values)
