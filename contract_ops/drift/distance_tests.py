"""Evaluate a declared `distance` test against its rolling baseline."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from contract_ops.common.formatting import format_duration, format_number, pluralize
from contract_ops.drift.distances import compute_distance
from contract_ops.drift.field_history import profile_signature
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import FieldProfile

_STATISTIC_NAMES = {
    "ks": "KS distance",
    "psi": "PSI",
    "jensen-shannon": "Jensen-Shannon distance",
    "wasserstein": "Wasserstein distance",
    "chi-square": "chi-square p-value",
}


def evaluate_distance_test(
    path: str, test: Mapping[str, Any], current: Observation, past: Sequence[Observation]
) -> dict[str, Any]:
    """Compare a field with its baseline by the test's method, and return the fields of the `Result`.

    `test` has the keys `method`, `threshold` and `baseline`, a duration. `past` holds only what came before `current`.
    """
    profile = current.profile.fields[path]
    recent = (window.profile.fields.get(path) for window in past if window.at >= current.at - test["baseline"])
    baseline = [earlier for earlier in recent if earlier and _is_comparable(earlier, profile)]
    if reason := _skip_reason(profile, baseline, test):
        return {"status": "skip", "message": reason}

    method, threshold = test["method"], test["threshold"]
    value = compute_distance(method, profile, baseline)
    if not math.isfinite(value):
        value = sys.float_info.max
    if method == "chi-square":
        has_failed = value < threshold
        expected = f"a p-value of at least {format_number(threshold)}"
    else:
        has_failed = value > threshold
        expected = f"at most {format_number(threshold)}"
    compared_with = pluralize(len(baseline), "earlier window" if current.windowed else "earlier run")
    message = f"the {_STATISTIC_NAMES[method]} against {compared_with} is {format_number(value)}"
    return {"status": "fail" if has_failed else "pass", "message": message, "value": value, "expected": expected}


def _is_comparable(earlier: FieldProfile, current: FieldProfile) -> bool:
    """Return whether an earlier profile has values, and of the same kind and unit as the current one."""
    return bool(earlier.count) and profile_signature(earlier) == profile_signature(current)


def _skip_reason(profile: FieldProfile, baseline: Sequence[FieldProfile], test: Mapping[str, Any]) -> str | None:
    """Return why the distance cannot be computed, or None if it can."""
    if not profile.count:
        return "there are no values to compare"
    if not baseline:
        return f"there is no baseline yet in the {format_duration(test['baseline'])} before"
    if profile.kind == "label" and not (profile.labels and any(earlier.labels for earlier in baseline)):
        return "there are too many distinct values to compare them one by one"
    return None
