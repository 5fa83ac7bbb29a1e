"""The range in which detection expects each of a window's built-in metrics, for charts of the history.

A value outside its range is not always a finding: a cause must fit, and a holiday may excuse it. Nor is a value inside
its range always normal, as the detectors watch many more statistics than these.
"""

from __future__ import annotations

import math

from contract_ops.drift.baseline import Baseline
from contract_ops.drift.causes.diagnosis import Features
from contract_ops.drift.causes.nulls import highest_expected_share
from contract_ops.drift.causes.volume import expected_rows
from contract_ops.drift.numeric_features import MEDIAN, NumericFeatures
from contract_ops.model.profiles import WHOLE_TABLE
from contract_ops.model.results import ExpectedRange


def list_expected_ranges(baseline: Baseline, features: Features | None) -> tuple[ExpectedRange, ...]:
    """Return the ranges of a table's rows, or of a field's share of nulls and median. There are none while learning."""
    if not baseline.has_enough_windows or baseline.history.seldom_changes or baseline.has_no_level:
        return ()
    ranges = []
    if baseline.path == WHOLE_TABLE:
        if not baseline.timeline.lacks_weekly_cycle:
            ranges.append(ExpectedRange("rows", *expected_rows(baseline)))
    elif baseline.profile.rows:
        ranges.append(ExpectedRange("null_share", 0.0, highest_expected_share(baseline)))
        if isinstance(features, NumericFeatures) and not (features.profile.blurred or features.is_counter):
            centre = float(features.interval.centre[MEDIAN])
            reach = baseline.threshold * float(features.interval.sigma[MEDIAN])
            ranges.append(ExpectedRange("median", centre - reach, centre + reach))
    return tuple(found for found in ranges if math.isfinite(found.low) and math.isfinite(found.high))
