"""Detect two fields that have exchanged their values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from contract_ops.drift.causes.diagnosis import Features
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding
from contract_ops.drift.forecast import LONG_TERM_WINDOWS
from contract_ops.drift.label_features import LabelFeatures
from contract_ops.drift.numeric_features import MEDIAN, QUANTILES, NumericFeatures
from contract_ops.drift.shares import score_share

MAX_PAIRS = 2000  # tried in one window, which bounds the work on a very wide table
MIN_KNOWN_LABEL_GAIN = 0.5  # swapping back must make most of a field's labels known again

# How well each numeric field must fit the other's forecast.
MAX_SWAPPED_MEDIAN_SCORE = 4 * MAX_NORMAL_SCORE  # a loose first test, which spares most pairs the costly ones
MAX_SWAPPED_MISFIT = 2 * MAX_NORMAL_SCORE  # at the very most
LARGE_MISFIT_REDUCTION = 3  # the misfit must shrink by this factor, if it is still above `MAX_NORMAL_SCORE`
MIN_MISFIT_REDUCTION = 2  # and by this one, for the fields' z-scores to count as evidence of a swap


def detect_swaps(fields: Mapping[str, Features], changed: Collection[str]) -> Iterator[tuple[str, str, DriftFinding]]:
    """Yield the paths and the finding of each exchanged pair, the clearest first. No field is in two pairs.

    `changed` holds the paths that have a finding of their own.
    """
    pairs = _candidate_pairs(fields, changed)[:MAX_PAIRS]
    scored_pairs = [(_score_swap(fields[path], fields[other]), path, other) for path, other in pairs]
    paired: set[str] = set()
    for score, path, other in sorted(scored_pairs, key=lambda scored: -scored[0]):
        if score >= fields[path].baseline.threshold and not paired & {path, other}:
            paired |= {path, other}
            observed = f"holds what {other} usually does, and the other way round"
            yield path, other, DriftFinding(Cause.SWAP, score, observed, "two columns exchanged", severity="error")


def _candidate_pairs(fields: Mapping[str, Features], changed: Collection[str]) -> list[tuple[str, str]]:
    """Return the pairs worth testing: each changed field with every other, then numbers whose order has reversed."""
    pairs = [(path, other) for path in changed if path in fields for other in fields if other != path]
    numeric_fields = {path: field for path, field in fields.items() if isinstance(field, NumericFeatures)}
    return [*pairs, *_reversed_pairs(numeric_fields)]


def _reversed_pairs(fields: Mapping[str, NumericFeatures]) -> Iterator[tuple[str, str]]:
    """Yield the pairs in which the field whose median was the larger in the last window is now the smaller."""
    paths = list(fields)
    current = np.array([field.statistics[MEDIAN] for field in fields.values()])
    last = np.array([field.history[-1, MEDIAN] for field in fields.values()])
    for i, j in np.argwhere(np.greater.outer(last, last) & np.less.outer(current, current)):
        yield paths[i], paths[j]


def _score_swap(a: Features, b: Features) -> float:
    """Return the score of the evidence that two fields are exchanged, which is 0 for fields of different kinds."""
    if isinstance(a, LabelFeatures) and isinstance(b, LabelFeatures):
        return min(_score_label_gain(a, b), _score_label_gain(b, a))
    if isinstance(a, NumericFeatures) and isinstance(b, NumericFeatures):
        return _score_numeric_swap(a, b)
    return 0.0


def _score_numeric_swap(a: NumericFeatures, b: NumericFeatures) -> float:
    """Return the score of a swap of two numeric fields, or 0 unless each one's values would be normal in the other."""
    if _is_median_far_off(a, b) or _is_median_far_off(b, a):
        return 0.0
    swapped_misfit = max(a.score_misfit(b.distribution), b.score_misfit(a.distribution))
    own_misfit = max(a.score_misfit(a.distribution), b.score_misfit(b.distribution))
    if swapped_misfit > max(MAX_NORMAL_SCORE, min(own_misfit / LARGE_MISFIT_REDUCTION, MAX_SWAPPED_MISFIT)):
        return 0.0
    if max(a.score_novelty(b.distribution), b.score_novelty(a.distribution)) > MAX_NORMAL_SCORE:
        return 0.0
    evidence = 0.0
    if _gains_from_swap(a, b) and _gains_from_swap(b, a):
        evidence = max(a.novelty_score, b.novelty_score)
        if swapped_misfit < own_misfit / MIN_MISFIT_REDUCTION:
            evidence = max(evidence, np.abs(a.z_scores).max(), np.abs(b.z_scores).max())
    return float(max(evidence, _score_order_reversal(a, b)))


def _is_median_far_off(field: NumericFeatures, other: NumericFeatures) -> bool:
    """Return whether the other field's median is far from this field's forecast."""
    return bool(abs(field.interval.z_score(other.statistics)[MEDIAN]) > MAX_SWAPPED_MEDIAN_SCORE)


def _gains_from_swap(field: NumericFeatures, other: NumericFeatures) -> bool:
    """Return whether a field's own values are unfamiliar to it, or fit its forecast worse than the other field's."""
    if field.novelty_score > MAX_NORMAL_SCORE:
        return True
    return field.score_misfit(other.distribution) < field.score_misfit(field.distribution)


def _score_label_gain(field: LabelFeatures, other: LabelFeatures) -> float:
    """Return the score of how many more of the other field's labels than of its own are known to this field."""

    def known_share(source: LabelFeatures) -> float:
        known_rows = sum(rows for label, rows in source.profile.labels.items() if label in field.known_labels)
        return known_rows / source.profile.count

    gain = known_share(other) - known_share(field)
    return score_share(gain, field.profile.count) if gain > MIN_KNOWN_LABEL_GAIN else 0.0


def _score_order_reversal(a: NumericFeatures, b: NumericFeatures) -> float:
    """Return the score of one field having been above the other at every quantile of every window, and now below it.

    This finds pairs such as a temperature and its dew point, each of which could pass for the other by itself.
    """
    if _recent_window_keys(a) != _recent_window_keys(b):
        return 0.0
    windows = min(len(a.history), len(b.history))
    past_gaps = (a.history[-windows:] - b.history[-windows:])[:, QUANTILES]
    current_gaps = (a.statistics - b.statistics)[QUANTILES]
    usual_sign = np.sign(np.median(past_gaps[:, MEDIAN]))
    has_always_held = usual_sign and not (past_gaps * usual_sign < 0).any()
    is_reversed = current_gaps[MEDIAN] * usual_sign < 0 and not (current_gaps * usual_sign > 0).any()
    if not has_always_held or not is_reversed or min(a.profile.distinct or 2, b.profile.distinct or 2) < 2:
        return 0.0
    return float(np.sqrt(windows))


def _recent_window_keys(field: NumericFeatures) -> list[str]:
    """Return the keys of the latest windows in a field's baseline."""
    return [window.key for window in field.baseline.windows[-LONG_TERM_WINDOWS:]]
