"""The detectors for each kind of field, in the order in which they are tried.

A detector is a function that returns a `DriftFinding`, or None if its cause does not hold. The first finding wins, so
the more specific detectors come first. Exchanged columns concern two fields, and are found afterwards by `column_swap`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, Baseline
from contract_ops.drift.causes import (
    categories,
    linear_transforms,
    nulls,
    precision,
    segments,
    small_shifts,
    timezone,
    unexplained,
    volume,
)
from contract_ops.drift.findings import DriftFinding
from contract_ops.drift.label_features import LabelFeatures
from contract_ops.drift.numeric_features import NumericFeatures
from contract_ops.model.profiles import WHOLE_TABLE

InputT = TypeVar("InputT")
Detector = Callable[[InputT], DriftFinding | None]


@dataclass(frozen=True)
class ValueDetectors(Generic[InputT]):
    """The detectors that look at the values of one kind of field."""

    specific: Sequence[Detector[InputT]]  # tried before `NULL_DETECTORS`
    fallback: Sequence[Detector[InputT]]  # tried if nothing else was found


TABLE_DETECTORS = (volume.detect_duplicates, volume.detect_volume_change, volume.detect_gradual_decline)
NULL_DETECTORS = (nulls.detect_null_jump, nulls.detect_filled_nulls, nulls.detect_gradual_null_rise)

NUMBER_DETECTORS = ValueDetectors[NumericFeatures](
    specific=(
        nulls.detect_null_placeholder,
        precision.detect_stuck_for_first_time,
        precision.detect_rounding,
        segments.detect_segment_scale,
        linear_transforms.detect_linear_transform,
        precision.detect_stuck,
    ),
    fallback=(small_shifts.detect_small_scale_change, unexplained.detect_in_numbers),
)
CATEGORY_DETECTORS = ValueDetectors[LabelFeatures](
    specific=(
        categories.detect_relabel,
        precision.detect_stuck,
        categories.detect_new_category,
        categories.detect_category_gone,
    ),
    fallback=(unexplained.detect_in_labels,),
)
FREE_TEXT_DETECTORS = ValueDetectors[LabelFeatures](specific=(), fallback=(unexplained.detect_in_labels,))
TIME_DETECTORS = ValueDetectors[Baseline](
    specific=(timezone.detect_timezone_shift,),
    fallback=(unexplained.detect_in_times,),
)


def extract_features(baseline: Baseline) -> NumericFeatures | LabelFeatures | None:
    """Return the features of a field of numbers or labels, or None if it is another kind or has too few values."""
    if baseline.path == WHOLE_TABLE or not baseline.can_compare_values:
        return None
    if baseline.profile.kind == "number":
        return NumericFeatures(baseline.without_empty_windows)
    if baseline.profile.kind == "label":
        return LabelFeatures(baseline.without_empty_windows)
    return None


def diagnose(baseline: Baseline, features: NumericFeatures | LabelFeatures | None) -> DriftFinding | None:
    """Return the finding of the first detector whose cause holds. `features` is from `extract_features`."""
    if len(baseline.windows) < MIN_BASELINE_WINDOWS:
        return None
    if baseline.path == WHOLE_TABLE:
        return _first_finding(TABLE_DETECTORS, baseline)
    if not baseline.profile.rows:
        return None
    if isinstance(features, NumericFeatures):
        return _diagnose_field(baseline, NUMBER_DETECTORS, features)
    if isinstance(features, LabelFeatures):
        detectors = CATEGORY_DETECTORS if features.is_categorical else FREE_TEXT_DETECTORS
        return _diagnose_field(baseline, detectors, features)
    if baseline.profile.kind == "time" and baseline.can_compare_values:
        return _diagnose_field(baseline, TIME_DETECTORS, baseline.without_empty_windows)
    return _first_finding(NULL_DETECTORS, baseline)


def _diagnose_field(baseline: Baseline, detectors: ValueDetectors[InputT], values: InputT) -> DriftFinding | None:
    """Diagnose a field's values and its nulls. A finding about values that may be natural yields to one about nulls."""
    finding = _first_finding(detectors.specific, values)
    if finding and not finding.may_be_natural:
        return finding
    return _first_finding(NULL_DETECTORS, baseline) or finding or _first_finding(detectors.fallback, values)


def _first_finding(detectors: Sequence[Detector[InputT]], subject: InputT) -> DriftFinding | None:
    """Run the detectors in order until one has a finding, and return it."""
    for detect in detectors:
        if finding := detect(subject):
            return finding
    return None
