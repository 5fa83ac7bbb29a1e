"""Detect nulls that appear, and nulls that are filled in.

A field's companions are the fields whose nulls come and go with its own, for one reason such as a cancellation. They
show how many nulls were to be expected in the current window.
"""

from __future__ import annotations

import numpy as np

from contract_ops.drift.baseline import MIN_ROWS, Baseline
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import Cause, DriftFinding, format_percent, severity_of
from contract_ops.drift.forecast import SHORT_TERM_WINDOWS
from contract_ops.drift.shares import arcsine_transform, inverse_arcsine_transform, score_share, share_sigma
from contract_ops.model.profiles import FieldProfile, FloatArray

MIN_AFFECTED_ROWS = 3  # one or two nulls are stray rows
MIN_NULL_RISE = 0.05  # as a share of all rows
MIN_PAST_PEAK_RATIO = 0.8  # a share that is well below the most that a normal window has had is no jump
MIN_EMPTIED_SHARE = 0.95  # of the rows; a column with so many nulls is emptied, unless it is often nearly so
MAX_USUAL_SHARE_TO_EMPTY = 0.5
MIN_PARTLY_EMPTIED_SHARE = 0.15  # so is a part of the rows, where the column has never had more than stray nulls
MAX_STRAY_SHARE = 0.02
MIN_GRADUAL_RISE = 0.2  # above the most that the oldest windows had
MIN_COMPANION_CORRELATION = 0.9  # of two fields' shares of nulls
ALWAYS_REPORTED_NULL_SHARE = 2 / 3  # from here on, a jump is reported even if the companions rise with it
MIN_EXPECTED_NULLS_FACTOR = 1.5  # times the most that a companion has had while this field had none


def detect_null_jump(baseline: Baseline) -> DriftFinding | None:
    """Detect a sudden rise in the share of nulls that the field's companions do not share."""
    share = _null_share(baseline.profile)
    history = _past_null_shares(baseline, baseline.path)
    if baseline.profile.nulls < MIN_AFFECTED_ROWS or share < np.nanmin(history, initial=1) + MIN_NULL_RISE:
        return None
    interval = baseline.predict_shares(history, baseline.profile.rows)
    score = float(interval.z_score(arcsine_transform(share))[0])
    usual = float(inverse_arcsine_transform(interval.centre)[0])
    has_risen = share - usual >= MIN_NULL_RISE
    if not has_risen or share <= np.nanmax(history) * MIN_PAST_PEAK_RATIO:
        return None
    companions = _find_companions(baseline, history) if share < ALWAYS_REPORTED_NULL_SHARE else []
    for companion in companions:
        excess, score = _excess_over_companion(baseline, history, companion)
        if score < baseline.threshold or excess < MIN_NULL_RISE:
            return None
    if score < baseline.threshold:
        return None
    return DriftFinding(
        Cause.NULL_JUMP,
        score,
        observed=f"is null in {format_percent(share)} of rows, against a usual {format_percent(usual)}",
        interpretation="a failed join or lookup, or a source that no longer sends it",
        estimate=share,
        severity=severity_of(_is_emptied(baseline.profile, float(np.nanmax(history)))),
    )


def highest_expected_share(baseline: Baseline) -> float:
    """Return the share of nulls below which `detect_null_jump` finds nothing."""
    history = _past_null_shares(baseline, baseline.path)
    peak = np.nanmax(history, initial=0)
    centre, sigma = 0.0, float(share_sigma(baseline.profile.rows))
    if peak:  # most fields never have a null, and need no forecast
        interval = baseline.predict_shares(history, baseline.profile.rows)
        centre, sigma = interval.centre[0], interval.sigma[0]
    usual, unusual = inverse_arcsine_transform([centre, centre + baseline.threshold * sigma])
    return float(min(max(unusual, usual + MIN_NULL_RISE, peak * MIN_PAST_PEAK_RATIO), 1))


def _is_emptied(profile: FieldProfile, past_peak: float) -> bool:
    """Return whether a column that always had values has lost them, in all rows or in a good part of them."""
    share = _null_share(profile)
    is_wholly_emptied = share >= MIN_EMPTIED_SHARE and past_peak <= MAX_USUAL_SHARE_TO_EMPTY
    is_partly_emptied = share >= MIN_PARTLY_EMPTIED_SHARE and past_peak <= MAX_STRAY_SHARE
    return profile.nulls >= MIN_ROWS and (is_wholly_emptied or is_partly_emptied)


def detect_first_values(baseline: Baseline) -> DriftFinding | None:
    """Detect values in a field that has always been null."""
    profile = baseline.profile
    if profile.count < MIN_AFFECTED_ROWS or any(past.count for past in baseline.past_profiles):
        return None
    share = profile.count / profile.rows
    score = score_share(share, profile.rows)
    if score < baseline.threshold:
        return None
    observed = f"has values in {format_percent(share)} of rows, where it was always null"
    return DriftFinding(Cause.NULL_FILLED, score, observed, "a new source or a default")


def detect_gradual_null_rise(baseline: Baseline) -> DriftFinding | None:
    """Detect a rise too gradual for any one window to show, by comparing the last few windows with the oldest kept."""
    history = _past_null_shares(baseline, baseline.path)[baseline.change_index :]
    history = history[np.isfinite(history)]
    if len(history) < MIN_BASELINE_WINDOWS + SHORT_TERM_WINDOWS or baseline.profile.nulls < MIN_ROWS:
        return None
    share = _null_share(baseline.profile)
    oldest = history[:MIN_BASELINE_WINDOWS]
    recent_least = share if baseline.open_state else min(share, *history[-SHORT_TERM_WINDOWS:])
    if recent_least - oldest.max() < MIN_GRADUAL_RISE:
        return None
    usual = float(np.median(oldest))
    sigma = max(arcsine_transform(oldest).std(), float(share_sigma(baseline.profile.rows)))
    score = float((arcsine_transform(share) - arcsine_transform(usual)) / sigma)
    if score < baseline.threshold:
        return None
    return DriftFinding(
        Cause.NULL_JUMP,
        score,
        observed=f"is null in {format_percent(share)} of rows, up little by little from {format_percent(usual)}",
        interpretation="more and more sources no longer sending it",
        estimate=share,
    )


def detect_filled_nulls(baseline: Baseline) -> DriftFinding | None:
    """Detect that no null is left, though the field's own past or a companion says that some were to be expected."""
    history = _past_null_shares(baseline, baseline.path)
    if baseline.profile.nulls or not np.nanmax(history, initial=0):
        return None
    interval = baseline.predict_shares(history, baseline.profile.rows)
    has_always_had_nulls = np.nanmin(history) > 0
    z_scores = interval.z_score(0) if has_always_had_nulls else interval.unprecedented_z_score(0)
    score = -float(z_scores[0])
    for companion in _find_companions(baseline, history):
        score = max(score, _score_missing_nulls(baseline, history, companion))
    if score < baseline.threshold:
        return None
    usual = inverse_arcsine_transform(interval.centre)[0]
    return DriftFinding(
        Cause.NULL_FILLED,
        score,
        observed=f"has no nulls, against a usual {format_percent(usual)}",
        interpretation="missing values being replaced by a default",
        severity=severity_of(score >= baseline.unexplained_threshold),
    )


def _excess_over_companion(baseline: Baseline, history: FloatArray, companion: str) -> tuple[float, float]:
    """Return by how much the field's share of nulls exceeds a companion's, and the z-score of that excess."""
    excess = _null_share(baseline.profile) - _null_share(baseline.current.profile.fields[companion])
    past_excess = history - _past_null_shares(baseline, companion)
    interval = baseline.predict(past_excess, share_sigma(baseline.profile.rows) / 2)
    return excess, float(interval.z_score(excess)[0])


def _score_missing_nulls(baseline: Baseline, history: FloatArray, companion: str) -> float:
    """Return the z-score of having no nulls, given how many a companion has."""
    companion_history = _past_null_shares(baseline, companion)
    companion_nulls = baseline.current.profile.fields[companion].nulls
    expected_nulls = companion_nulls * np.nansum(history) / np.nansum(companion_history)
    most_unmatched_nulls = np.nanmax(companion_history[history == 0], initial=0) * baseline.profile.rows
    if expected_nulls > MIN_EXPECTED_NULLS_FACTOR * most_unmatched_nulls:
        return float(2 * np.sqrt(expected_nulls))  # the root of a Poisson count has a sigma of one half
    return 0.0


def _find_companions(baseline: Baseline, history: FloatArray) -> list[str]:
    """Return the paths of the fields that have nulls now, and whose nulls have come and gone with this field's."""
    return [
        path
        for path, profile in baseline.current.profile.fields.items()
        if path != baseline.path and profile.nulls and _are_correlated(history, _past_null_shares(baseline, path))
    ]


def _are_correlated(a: FloatArray, b: FloatArray) -> bool:
    """Return whether two histories vary, and do so together, in enough windows where both are known."""
    both_known = np.isfinite(a + b)
    a, b = a[both_known], b[both_known]
    if len(a) < MIN_BASELINE_WINDOWS or not np.ptp(a) or not np.ptp(b):
        return False
    return bool(np.corrcoef(a, b)[0, 1] >= MIN_COMPANION_CORRELATION)


def _past_null_shares(baseline: Baseline, path: str) -> FloatArray:
    """Return a field's share of nulls in each of the baseline's windows."""
    return np.array([_null_share(window.profile.fields.get(path)) for window in baseline.windows])


def _null_share(profile: FieldProfile | None) -> float:
    """Return the share of rows that are null, or NaN if there are no rows."""
    return profile.nulls / profile.rows if profile and profile.rows else np.nan
