"""The detectors for each kind of field, in the order in which they are tried.

A detector is a function that returns a `DriftFinding`, or None if its cause does not hold. In each list the first
finding wins, so the more specific detectors come first. Exchanged columns concern two fields, and are
found afterwards by `column_swap`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes import (
    categories,
    linear_transforms,
    metrics,
    nulls,
    placeholders,
    precision,
    relations,
    running_totals,
    segments,
    small_shifts,
    staleness,
    timezone,
    unexplained,
    volume,
)
from contract_ops.drift.findings import Cause, DriftFinding, aspect_of
from contract_ops.drift.label_features import LabelFeatures
from contract_ops.drift.numeric_features import NumericFeatures
from contract_ops.model.profiles import WHOLE_TABLE

InputT = TypeVar("InputT")
Detector = Callable[[InputT], DriftFinding | None]
Features = NumericFeatures | LabelFeatures

MIN_SAME_AGE_WINDOWS = 7  # for any warning about a field that matures, as its early values may depend on the weekday
_CAUSES_AT_ANY_AGE = (Cause.SCALE, Cause.SEGMENT_SCALE, Cause.SIGN_FLIP, Cause.DUPLICATES)
_CAUSES_WITHOUT_VARIATION = (*_CAUSES_AT_ANY_AGE, Cause.NULL_JUMP, Cause.VOLUME_DROP, Cause.SWAP)

VOLUME_DETECTORS = (
    volume.detect_duplicates,
    volume.detect_volume_change,
    volume.detect_gradual_decline,
    staleness.detect_unchanged_batch,
)
NULL_DETECTORS = (
    segments.detect_segment_nulls,
    nulls.detect_null_jump,
    nulls.detect_filled_nulls,
    nulls.detect_first_values,
    nulls.detect_gradual_null_rise,
)


@dataclass(frozen=True)
class ValueDetectors(Generic[InputT]):
    """The detectors that look at the values of one kind of field."""

    specific: Sequence[Detector[InputT]]  # for a known cause
    fallback: Sequence[Detector[InputT]]  # tried if nothing else was found


NUMBER_DETECTORS = ValueDetectors[NumericFeatures](
    specific=(
        staleness.detect_repeated_values,
        placeholders.detect_in_numbers,
        precision.detect_stuck_for_first_time,
        precision.detect_rounding,
        linear_transforms.detect_linear_transform,
        precision.detect_stuck,
    ),
    fallback=(small_shifts.detect_small_scale_change, unexplained.detect_in_numbers, precision.detect_long_constant),
)
CATEGORY_DETECTORS = ValueDetectors[LabelFeatures](
    specific=(
        categories.detect_relabel,
        precision.detect_stuck,
        categories.detect_new_category,
        categories.detect_category_gone,
    ),
    fallback=(unexplained.detect_in_labels, precision.detect_long_constant),
)
FREE_TEXT_DETECTORS = ValueDetectors[LabelFeatures](
    specific=(placeholders.detect_in_free_text,), fallback=(unexplained.detect_in_labels,)
)
TIME_DETECTORS = ValueDetectors[Baseline](
    specific=(placeholders.detect_in_times, timezone.detect_timezone_shift),
    fallback=(unexplained.detect_in_times,),
)


def extract_features(baseline: Baseline) -> Features | None:
    """Return the features of a field of numbers or labels, or None if it is another kind or has too few values."""
    if baseline.path == WHOLE_TABLE or not baseline.can_compare_values:
        return None
    if baseline.profile.kind == "number":
        return NumericFeatures(baseline.without_empty_windows, running_totals.is_running_total(baseline))
    if baseline.profile.kind == "label":
        return LabelFeatures(baseline.without_empty_windows)
    return None


def diagnose(baseline: Baseline, features: Features | None = None) -> list[DriftFinding]:
    """Return a field's findings: one for each aspect of it that has changed, with the errors first.

    A caller that has the result of `extract_features` passes it on.
    """
    if not baseline.has_enough_windows:
        return []
    if baseline.path == WHOLE_TABLE:
        findings = [_first_finding(VOLUME_DETECTORS, baseline)]
    elif baseline.path in baseline.current.profile.metrics:
        findings = [*metrics.detect_metric_changes(baseline)]
    elif baseline.profile.rows:
        findings = _diagnose_field(baseline, features or extract_features(baseline))
    else:
        return []
    by_aspect: dict[object, DriftFinding] = {}
    for finding in sorted(filter(None, findings), key=lambda finding: (not finding.is_error, finding.may_be_natural)):
        if _can_be_judged(baseline, finding):
            by_aspect.setdefault(aspect_of(finding), finding)
    return list(by_aspect.values())


def _diagnose_field(baseline: Baseline, features: Features | None) -> list[DriftFinding | None]:
    """Return what each group of detectors finds in a field. Of two findings of one grade, the earlier says more."""
    of_nulls = _first_finding(NULL_DETECTORS, baseline)
    if isinstance(features, NumericFeatures):
        in_parts = [
            relations.detect_broken_relation(baseline),
            segments.detect_segment_amounts(features),
            running_totals.detect_step_in_total(baseline) if features.is_running_total else None,
        ]
        return _add_findings_of_values(in_parts, of_nulls, NUMBER_DETECTORS, features)
    if isinstance(features, LabelFeatures):
        detectors = CATEGORY_DETECTORS if features.is_categorical else FREE_TEXT_DETECTORS
        in_parts = [segments.detect_segment_volume(baseline), categories.detect_turnover(baseline)]
        return _add_findings_of_values(in_parts, of_nulls, detectors, features)
    if baseline.profile.kind == "time" and baseline.can_compare_values:
        in_parts = [relations.detect_broken_relation(baseline)]
        return _add_findings_of_values(in_parts, of_nulls, TIME_DETECTORS, baseline.without_empty_windows)
    return [of_nulls]


def _add_findings_of_values(
    in_parts: Sequence[DriftFinding | None],
    of_nulls: DriftFinding | None,
    detectors: ValueDetectors[InputT],
    values: InputT,
) -> list[DriftFinding | None]:
    """Return the findings in segments, relations and nulls, with the one about the values as a whole.

    A cause that accounts for all the values goes first. A mere shift of them goes last, as a segment may be its source.
    """
    specific = _first_finding(detectors.specific, values)
    if specific and specific.cause is Cause.STUCK and not specific.is_error:  # which accounts for a total's pace too
        return [specific, of_nulls]
    if specific and specific.cause is not Cause.SHIFT:
        is_in_one_segment = any(found and found.cause is Cause.SEGMENT_SCALE for found in in_parts)
        return [*in_parts, specific, of_nulls] if is_in_one_segment else [specific, of_nulls, *in_parts]
    if any(in_parts) or of_nulls or specific:
        return [of_nulls, *in_parts, specific]
    return [_first_finding(detectors.fallback, values)]


def _can_be_judged(baseline: Baseline, finding: DriftFinding) -> bool:
    """Return whether enough history stands behind a finding, in a table that seldom changes or a field that matures."""
    if baseline.history.seldom_changes:
        return finding.is_error and finding.cause in _CAUSES_WITHOUT_VARIATION
    same_age_windows = len(baseline.same_age_windows)
    if not baseline.history.matures or same_age_windows >= MIN_SAME_AGE_WINDOWS:
        return True
    if same_age_windows:
        return (finding.is_error and not finding.may_be_natural) or finding.cause is Cause.NEW_CATEGORY
    return finding.is_error and finding.cause in _CAUSES_AT_ANY_AGE


def _first_finding(detectors: Sequence[Detector[InputT]], subject: InputT) -> DriftFinding | None:
    """Run the detectors in order until one has a finding, and return it."""
    for detect in detectors:
        if finding := detect(subject):
            return finding
    return None
