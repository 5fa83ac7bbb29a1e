"""Nulls that appear, and nulls that are filled in."""

from __future__ import annotations

import numpy as np

from contract_ops.common.formatting import format_number, pluralize
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, MIN_ROWS, Baseline, share_noise
from contract_ops.drift.findings import DriftFinding, percent
from contract_ops.drift.forecast import SHORT, angle, share_of
from contract_ops.drift.numeric_features import Numbers
from contract_ops.model.profiles import FieldProfile, FloatArray

LEAST_RISE = 0.05  # of all rows
CREEP = 0.2  # above the most that the oldest windows had
FEWEST = 3  # rows
TOGETHER = 0.9  # fields whose null shares correlate like this are null for one reason, such as a cancellation
OVERWHELMING = 2 / 3  # a share of nulls that is reported even when such fields rise together
PLACEHOLDERS = (0, -1, -9, -99, -999, -9999, 99, 999, 9999, 99999, 999999)


def null_jump(baseline: Baseline) -> DriftFinding | None:
    now, history = _share(baseline.now), _history(baseline, baseline.path)
    if baseline.now.nulls < FEWEST or now < np.nanmin(history, initial=1) + LEAST_RISE:
        return None
    band = baseline.shares(history, baseline.now.rows)
    score, usual = float(band.score(angle(now))[0]), float(share_of(band.centre)[0])
    for path in _companions(baseline, history) if now < OVERWHELMING and now - usual >= LEAST_RISE else ():
        excess = baseline.band(history - _history(baseline, path), share_noise(baseline.now.rows) / 2)
        score = float(excess.score(now - _share(baseline.current.profile.fields[path]))[0])
        if score < baseline.explained or now - _share(baseline.current.profile.fields[path]) < LEAST_RISE:
            return None
    if score < baseline.explained or now - usual < LEAST_RISE or now <= np.nanmax(history) * 0.8:
        return None
    seen = f"is null in {percent(now)} of rows, against a usual {percent(usual)}"
    return DriftFinding("null_jump", score, seen, "a failed join or lookup, or a source that no longer sends it", now)


def null_creep(baseline: Baseline) -> DriftFinding | None:
    """A rise too gradual for any one window to show: the last few against the oldest that are kept."""
    history = _history(baseline, baseline.path)[baseline.first :]
    history, now = history[np.isfinite(history)], _share(baseline.now)
    if len(history) < MIN_BASELINE_WINDOWS + SHORT or baseline.now.nulls < MIN_ROWS:
        return None
    then, lately = history[:MIN_BASELINE_WINDOWS], min(now, *history[-SHORT:]) if not baseline.held else now
    if lately - then.max() < CREEP:
        return None
    usual = float(np.median(then))
    score = float((angle(now) - angle(usual)) / max(angle(then).std(), float(share_noise(baseline.now.rows))))
    seen = f"is null in {percent(now)} of rows, up little by little from {percent(usual)}"
    return (
        DriftFinding("null_jump", score, seen, "more and more sources no longer sending it", now)
        if score >= baseline.explained
        else None
    )


def null_filled(baseline: Baseline) -> DriftFinding | None:
    """No null is left, though the field's own past or a field that is null along with it says that some were due."""
    now, history = baseline.now, _history(baseline, baseline.path)
    if now.nulls or not np.nanmax(history, initial=0):
        return None
    band = baseline.shares(history, now.rows)
    score, usual = (
        -float(band.unprecedented(0)[0] or band.score(0)[0] * (np.nanmin(history) > 0)),
        share_of(band.centre)[0],
    )
    for path in _companions(baseline, history):
        theirs = _history(baseline, path)
        due = baseline.current.profile.fields[path].nulls * np.nansum(history) / np.nansum(theirs)
        unmatched = np.nanmax(theirs[history == 0], initial=0) * now.rows
        score = max(score, float(2 * np.sqrt(due)) if due > 1.5 * unmatched else 0)
    if score < baseline.explained:
        return None
    seen = f"has no nulls, against a usual {percent(usual)}"
    return DriftFinding("null_filled", score, seen, "missing values being replaced by a default")


def placeholder(field: Numbers) -> DriftFinding | None:
    """No null is left, and several rows hold a telling number that the field has never had."""
    baseline, values, counts = field.baseline, field.now.values, field.now.counts
    if field.profile.nulls or field.profile.blurred or not any(each.nulls for each in baseline.past):
        return None
    low, high = field.vocabulary.values[[0, -1]]
    new = np.isin(values, PLACEHOLDERS) & ((values < low) | (values > high)) & (counts >= FEWEST)
    if new.sum() != 1:
        return None
    value, rows, rest = float(values[new][0]), int(counts[new][0]), values[~new]
    # A value that merely continues the range, such as the first frost, has neighbours as far out as itself.
    if len(rest) and np.abs(rest - value).min() <= 3 * np.median(np.diff(field.vocabulary.values) if high > low else 0):
        return None
    if np.mean((rest < low) | (rest > high)) > 0.5 if len(rest) else False:
        return None
    seen = f"has no nulls, and {format_number(value)} in {pluralize(rows, 'row')}, a value that it never had"
    score = max(float(angle(rows / field.profile.count) / share_noise(field.profile.count)), baseline.explained)
    return DriftFinding("null_filled", score, seen, f"missing values being written as {format_number(value)}", value)


def _share(profile: FieldProfile | None) -> float:
    return profile.nulls / profile.rows if profile and profile.rows else np.nan


def _history(baseline: Baseline, path: str) -> FloatArray:
    return np.array([_share(each.profile.fields.get(path)) for each in baseline.windows])


def _companions(baseline: Baseline, history: FloatArray) -> list[str]:
    """The fields that have nulls now, and whose nulls have come and gone with this one's."""
    found = []
    for path, profile in baseline.current.profile.fields.items():
        if path != baseline.path and profile.nulls:
            theirs = _history(baseline, path)
            both = np.isfinite(history + theirs)
            varies = both.sum() >= MIN_BASELINE_WINDOWS and np.ptp(history[both]) and np.ptp(theirs[both])
            if varies and np.corrcoef(history[both], theirs[both])[0, 1] >= TOGETHER:
                found.append(path)
    return found
