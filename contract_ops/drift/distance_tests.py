"""Judge a declared `distance` test against its rolling baseline."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from contract_ops.common.formatting import format_duration, format_number, pluralize
from contract_ops.drift.distances import distance
from contract_ops.model.profiles import Observation

_NAMES = {
    "ks": "KS distance",
    "psi": "PSI",
    "jensen-shannon": "Jensen-Shannon distance",
    "wasserstein": "Wasserstein distance",
}


def evaluate_distance_test(
    path: str, test: Mapping[str, Any], current: Observation, past: Sequence[Observation]
) -> dict[str, Any]:
    """The fields of its result. `past` holds only what came before `current`."""
    now = current.profile.fields[path]
    recent = (o.profile.fields.get(path) for o in past if o.at >= current.at - test["baseline"])
    baseline = [p for p in recent if p and p.count and (p.kind, p.unit, p.blurred) == (now.kind, now.unit, now.blurred)]
    if not now.count:
        return {"status": "skip", "message": "there are no values to compare"}
    if not baseline:
        return {
            "status": "skip",
            "message": f"there is no baseline yet in the {format_duration(test['baseline'])} before",
        }
    if now.kind == "label" and not (now.labels and any(profile.labels for profile in baseline)):
        return {"status": "skip", "message": "there are too many distinct values to compare them one by one"}
    value, threshold = distance(test["method"], now, baseline), test["threshold"]
    value = value if math.isfinite(value) else sys.float_info.max
    if test["method"] == "chi-square":
        failed, name, expected = (
            value < threshold,
            "chi-square p-value",
            f"a p-value of at least {format_number(threshold)}",
        )
    else:
        failed, name, expected = value > threshold, _NAMES[test["method"]], f"at most {format_number(threshold)}"
    earlier = pluralize(len(baseline), "earlier window" if current.windowed else "earlier run")
    message = f"the {name} against {earlier} is {format_number(value)}"
    return {"status": "fail" if failed else "pass", "message": message, "value": value, "expected": expected}
