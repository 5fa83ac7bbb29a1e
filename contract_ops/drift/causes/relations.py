"""Detect that a relation between columns, which has always held, no longer does.

A profile lists the formulas that hold in its rows, such as `total = quantity * price`, each with its factor. If one
column has been multiplied, a formula holds as exactly as before but with another factor. That shows a change from gross
to net in one window, where the column's own values could not.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from statistics import median

import numpy as np

from contract_ops.common.formatting import format_number
from contract_ops.drift import units
from contract_ops.drift.baseline import MIN_ROWS, Baseline
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding, format_percent
from contract_ops.drift.forecast import LONG_TERM_WINDOWS, MEDIUM_TERM_WINDOWS
from contract_ops.drift.numeric_features import LOG_MEAN, NumericFeatures, count_nonzero
from contract_ops.drift.shares import arcsine_transform, share_sigma
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import Profile
from contract_ops.model.relations import MAX_RELATIONS, SAMPLE_ROWS, Fit, Formula

MIN_USUAL_SHARE = 0.97  # of the rows, in which a formula must usually have held
MIN_WORST_SHARE = 0.9  # and in every window
MIN_SHARE_FALL = 0.08
MIN_USABLE_SHARE = 0.25  # of a window's rows; a column with fewer values other than zero may drop out of its formulas
MIN_LOG_FACTOR = 0.02  # a smaller change of a factor may be rounding
MIN_FACTOR_STEP_RATIO = 4  # times the most that a factor has moved between windows, as an exchange rate does
INTACT_FORMULA_WEIGHT = 8  # in log-likelihood, by which a field is less suspect if another of its formulas still holds
LAST_COLUMN_WEIGHT = 1  # by which the last of the related columns is more suspect, as it is usually the computed one
MIN_CLEAR_LEAD = 3  # over the other suspects, below which the message names them too


@dataclass(frozen=True)
class _Comparison:
    """A formula that has always held, and how it holds now."""

    formula: Formula
    usual: Fit
    current: Fit | None  # None if it holds in fewer than half of the rows
    min_log_change: float  # of its factor, to count

    @property
    def factor_change(self) -> float | None:
        """The ratio of the factor to the usual one, if the formula holds about as well as ever but with another."""
        if not self.current or self.current.share < min(MIN_WORST_SHARE, self.usual.share - MIN_SHARE_FALL):
            return None
        ratio = self.current.factor / self.usual.factor
        return ratio if ratio < 0 or abs(math.log(ratio)) >= self.min_log_change else None

    def score_fall(self, rows: int) -> float:
        """Return the z-score of the fall in the share of rows in which the formula holds, or 0 if that is small."""
        share, rows = (self.current.share, self.current.rows) if self.current else (0.5, min(rows, SAMPLE_ROWS))
        if self.usual.share - share < MIN_SHARE_FALL:
            return 0.0
        return float((arcsine_transform(self.usual.share) - arcsine_transform(share)) / share_sigma(rows))

    def implied_factor(self, path: str) -> float | None:
        """Return the factor by which one field alone must have been multiplied, if the formula shows that."""
        change, formula = self.factor_change, self.formula
        if change is None or path not in formula.paths:
            return None
        if path == formula.target:
            return change
        is_proportional = formula.kind == "product" or len(formula.operands) == 1
        return change ** -formula.signs[formula.operands.index(path)] if is_proportional else None


@dataclass(frozen=True)
class _Copy:
    """A sum that no longer holds, and the shorter formula that its target now equals."""

    broken: _Comparison
    shorter: Formula


def detect_broken_relation(baseline: Baseline) -> DriftFinding | None:
    """Detect a broken relation for which this field is more likely to blame than any other in it."""
    if not _may_have_changed(baseline):
        return None
    comparisons = _compare_formulas(baseline)
    rows = baseline.current.profile.rows
    broken = [found for found in comparisons if found.factor_change or found.score_fall(rows) >= baseline.threshold]
    own = [found for found in broken if baseline.path in found.formula.paths]
    if not own:
        return None
    cleared = {path for found in comparisons if found not in broken for path in found.formula.paths}
    suspects = {path for found in own for path in found.formula.paths}
    factors = {path: factor for path in sorted(suspects) if (factor := _find_implied_factor(path, own))}
    if factors:
        return _blame_factor(baseline, own, factors, cleared)
    return _blame_fall(baseline, own, suspects, cleared)


def _may_have_changed(baseline: Baseline) -> bool:
    """Return whether any formula of this field holds otherwise than in the last normal window, as a quick test."""
    current, last = baseline.current.profile.relations, baseline.windows[-1].profile.relations
    if current is None or last is None:
        return False
    for formula, usual in last.items():
        if baseline.path in formula.paths:
            comparison = _Comparison(formula, usual, current.get(formula), MIN_LOG_FACTOR)
            if comparison.factor_change or comparison.score_fall(SAMPLE_ROWS):
                return True
    return False


def _compare_formulas(baseline: Baseline) -> list[_Comparison]:
    """Return the formulas that have held in every normal window, and that the current one can test."""
    current = baseline.current.profile
    comparisons = []
    for formula in baseline.windows[-1].profile.relations or ():
        fit = (current.relations or {}).get(formula)
        if not fit and not _can_test(formula, current):
            continue
        if past := _find_usual_fit(baseline, formula):
            usual, min_log_change = past
            if fit or not _has_term_faded(formula, usual, current, baseline.windows[-1].profile):
                comparisons.append(_Comparison(formula, usual, fit, min_log_change * baseline.tolerance))
    return comparisons


def _find_usual_fit(baseline: Baseline, formula: Formula) -> tuple[Fit, float] | None:
    """Return how a formula usually holds and the least change of its factor that counts, if it has always held."""
    recent = _list_past_fits(baseline, formula, baseline.windows[-LONG_TERM_WINDOWS:])
    fits = [fit for fit in recent if fit]
    if len(fits) < MEDIUM_TERM_WINDOWS:
        return None
    if first_break := _find_accepted_break(baseline, formula):
        before_break = [window for window in baseline.windows if window.at < first_break]
        has_held = _has_always_held(_list_past_fits(baseline, formula, before_break))
        share = min(fit.share for fit in fits[-MEDIUM_TERM_WINDOWS:])
    else:
        has_held = _has_always_held(recent)
        share = median(fit.share for fit in fits)
    return (Fit(fits[-1].factor, share, 0), _min_log_change([fit.factor for fit in fits])) if has_held else None


def _has_always_held(fits: Sequence[Fit | None]) -> bool:
    """Return whether a formula has held in nearly all rows of each of enough windows."""
    shares = [fit.share if fit else 0 for fit in fits]
    return len(shares) >= MIN_BASELINE_WINDOWS and min(shares) >= MIN_WORST_SHARE and median(shares) >= MIN_USUAL_SHARE


def _find_accepted_break(baseline: Baseline, formula: Formula) -> datetime | None:
    """Return when it first became normal for a formula not to hold in some rows. It is still followed in the others."""
    states = (
        state
        for window in baseline.history.windows
        for path in formula.paths
        for state in window.drift_states.get(path, ())
    )
    return min((state.since for state in states if state.accepted and state.cause == Cause.RELATION), default=None)


def _list_past_fits(baseline: Baseline, formula: Formula, windows: Sequence[Observation]) -> list[Fit | None]:
    """Return a formula's fit in each of these windows that is normal for all its fields, and that could test it."""
    fits = []
    other_paths = formula.paths - {baseline.path}
    for window in windows:
        fit = (window.profile.relations or {}).get(formula)
        is_normal = not any(window.drift_states.get(path) for path in other_paths)
        if is_normal and (fit or _can_test(formula, window.profile)):
            fits.append(fit)
    return fits


def _can_test(formula: Formula, profile: Profile) -> bool:
    """Return whether a profile would list a formula if it held, because enough rows have values in all its fields."""
    if profile.relations is None or len(profile.relations) >= MAX_RELATIONS:
        return False
    fields = [profile.fields.get(path) for path in formula.paths]
    counts = [0 if not field else count_nonzero(field) if field.kind == "number" else field.count for field in fields]
    shares = np.array(counts) / max(profile.rows, 1)
    least_complete_share = 1 - sum(field.nulls / max(field.rows, 1) for field in fields if field)
    complete_rows = min(least_complete_share, shares.min()) * min(profile.rows, SAMPLE_ROWS)
    return bool(shares.min() >= MIN_USABLE_SHARE and complete_rows >= MIN_ROWS)


def _has_term_faded(formula: Formula, usual: Fit, current: Profile, last: Profile) -> bool:
    """Return whether a formula is unlisted only because a term that always mattered little now matters less."""
    return any(
        shorter in (last.relations or {}) and math.isclose(fit.factor, usual.factor, rel_tol=MIN_LOG_FACTOR)
        for shorter, fit in _list_shorter(formula, current).items()
    )


def _list_shorter(formula: Formula, profile: Profile) -> dict[Formula, Fit]:
    """Return the formulas that hold in a profile for the same target, with only some of this one's operands."""
    return {
        other: fit
        for other, fit in (profile.relations or {}).items()
        if other.target == formula.target and other.paths < formula.paths
    }


def _min_log_change(factors: Sequence[float]) -> float:
    """Return the least change of a factor that counts, given its past. Its largest step may have been accepted."""
    steps = np.sort(np.abs(np.diff(np.log(np.abs(factors)))))
    return float(max(MIN_LOG_FACTOR, MIN_FACTOR_STEP_RATIO * steps[-3]))


def _find_implied_factor(path: str, broken: Sequence[_Comparison]) -> float | None:
    """Return the factor by which one field would have to be multiplied to account for the changed formulas."""
    return next((factor for found in broken if (factor := found.implied_factor(path))), None)


def _blame_factor(
    baseline: Baseline, broken: Sequence[_Comparison], factors: Mapping[str, float], cleared: set[str]
) -> DriftFinding | None:
    """Return the error of a multiplied field, if this one's own values fit its implied factor best."""
    evidence = _weigh_suspects(baseline, factors, cleared)
    likeliest, *others = sorted(evidence, key=lambda path: -evidence[path])
    if likeliest != baseline.path or factors[baseline.path] < 0:
        return None
    shown = _choose_shown([found for found in broken if found.factor_change], [baseline.path])
    assert shown.current
    factor = units.nearest_known_factor(units.round_significant(factors[baseline.path], 3), MIN_LOG_FACTOR / 2)
    now = _format_formula(shown.formula, shown.current.factor)
    evidence_text = (
        f"{shown.formula.target} is now {now}, where it was {_format_formula(shown.formula, shown.usual.factor)}"
    )
    if rivals := [path for path in others if evidence[likeliest] - evidence[path] < MIN_CLEAR_LEAD]:
        evidence_text += f"; the change may instead be in {' or '.join(rivals)}"
    return _scale_finding(factor, abs(math.log(factor)) / shown.min_log_change * baseline.threshold, evidence_text)


def _weigh_suspects(baseline: Baseline, factors: Mapping[str, float], cleared: set[str]) -> dict[str, float]:
    """Return for each field the log-likelihood that it was multiplied by its implied factor."""
    last_path = max(factors, key=list(baseline.current.profile.fields).index)
    evidence = {}
    for path, factor in factors.items():
        growth, sigma = _measure_growth(baseline, path)
        log_likelihood = (growth**2 - (growth - math.log(abs(factor))) ** 2) / (2 * sigma**2)
        prior = LAST_COLUMN_WEIGHT * (path == last_path) - INTACT_FORMULA_WEIGHT * (path in cleared)
        evidence[path] = log_likelihood + prior
    return evidence


def _blame_fall(
    baseline: Baseline, broken: Sequence[_Comparison], suspects: set[str], cleared: set[str]
) -> DriftFinding | None:
    """Return the finding of a formula that no longer holds, if this field has moved most or else is its target."""
    shown = _choose_shown(broken, list(baseline.current.profile.fields))
    moves = {path: abs(np.divide(*_measure_growth(baseline, path))) for path in (suspects - cleared) or suspects}
    most_moved = max(sorted(moves), key=moves.__getitem__)
    copied = _find_copy(baseline, broken)
    has_clear_suspect = moves[most_moved] > MAX_NORMAL_SCORE or shown.formula.target not in moves
    culprit = most_moved if has_clear_suspect else shown.formula.target
    if copied:
        culprit = copied.broken.formula.target
    if culprit != baseline.path:
        return None
    score = shown.score_fall(baseline.current.profile.rows)
    if copied and (factor := _ratio_of_sums(copied.broken, baseline.current.profile)):
        was = _format_formula(copied.broken.formula, copied.broken.usual.factor)
        return _scale_finding(factor, score, f"it is now {copied.shorter.expression}, where it was {was}")
    share = shown.current.share if shown.current else None
    holds = "is not before" if shown.formula.kind == "order" else "is"
    relation = f"{shown.formula.target} {holds} {_format_formula(shown.formula, shown.usual.factor)}"
    rows = format_percent(share) if share else "fewer than half"
    observed = (
        f"breaks a relation: {relation} in {rows} of the rows, against a usual {format_percent(shown.usual.share)}"
    )
    return DriftFinding(Cause.RELATION, score, observed, estimate=share)


def _find_copy(baseline: Baseline, broken: Sequence[_Comparison]) -> _Copy | None:
    """Return a broken sum whose target now equals only some of its terms, as a gross amount without its tax does."""
    for found in broken:
        for shorter, fit in _list_shorter(found.formula, baseline.current.profile).items():
            is_exact = fit.share >= MIN_USUAL_SHARE and math.isclose(fit.factor, 1, rel_tol=MIN_LOG_FACTOR / 2)
            if is_exact and found.formula.kind == "sum" and min(found.formula.signs) > 0:
                return _Copy(found, shorter)
    return None


def _ratio_of_sums(broken: _Comparison, profile: Profile) -> float | None:
    """Return the ratio of a target's sum to what its formula of added terms would make it."""
    sums = []
    for path in (broken.formula.target, *broken.formula.operands):
        values = profile.fields[path].distribution
        sums.append(values.values @ values.counts)
    ratio = float(sums[0] / (broken.usual.factor * sum(sums[1:])))
    return units.round_significant(ratio, 3) if 0 < ratio < math.inf else None


def _measure_growth(baseline: Baseline, path: str) -> tuple[float, float]:
    """Return by how much a field's mean of log|x| is above its forecast, and the sigma of that. A time has none."""
    history = replace(baseline.history, path=path, dismissed=())
    other = baseline if path == baseline.path else Baseline.select(history, baseline.tolerance)
    if other.profile.kind != "number" or not other.can_compare_values:
        return 0.0, math.inf
    field = NumericFeatures(other.without_empty_windows)
    growth = field.statistics[LOG_MEAN] - field.interval.centre[LOG_MEAN]
    return float(np.nan_to_num(growth)), float(field.interval.sigma[LOG_MEAN])


def _choose_shown(broken: Sequence[_Comparison], targets: Sequence[str]) -> _Comparison:
    """Return the form of a relation that reads best: with no subtraction or division, and of the last of `targets`."""
    positions = {path: position for position, path in enumerate(targets)}

    def rank(found: _Comparison) -> tuple[bool, int, bool]:
        is_plain = math.isclose(found.usual.factor, 1, rel_tol=MIN_LOG_FACTOR)
        return min(found.formula.signs) < 0, -positions.get(found.formula.target, -1), not is_plain

    return min(broken, key=rank)


def _format_formula(formula: Formula, factor: float) -> str:
    """Return a formula's expression with its factor, which is left out if it is 1."""
    rounded = units.round_significant(factor, 3)
    if rounded == 1:
        return formula.expression
    needs_brackets = formula.kind == "sum" and len(formula.operands) > 1
    return f"{format_number(rounded)} * " + (f"({formula.expression})" if needs_brackets else formula.expression)


def _scale_finding(factor: float, score: float, evidence: str) -> DriftFinding:
    """Build the error of a field that a relation shows to have been multiplied."""
    observed = f"is {units.format_factor(factor)} its usual size ({evidence})"
    return DriftFinding(Cause.SCALE, score, observed, units.interpret_factor(factor), factor, "error")
