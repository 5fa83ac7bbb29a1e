"""Give a table a baseline where its own history has none: it was rewritten whole, or it seldom changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS, profile_signature
from contract_ops.drift.maturity import MIN_CHANGE, measure_difference
from contract_ops.model.observations import Observation

MAX_REWRITE_ROW_CHANGE = 0.1  # a window that has gained or lost more of its rows was loaded anew, not rewritten
_DAY = timedelta(days=1)


def keep_original(previous: Observation, current: Observation) -> Observation:
    """Return a rewritten window with its original profile, which goes on standing for it in baselines.

    This is for the oldest windows, which have too few before them to be judged. A rewrite of the whole table would
    otherwise enter the baseline through them, and then look normal in all the others. A few updated rows are no
    rewrite, so that these windows age as the others do.
    """
    original = as_in_baseline(previous)
    versions = tuple(version for version in current.earlier if version.age is not None)
    if _signatures(original) != _signatures(current):
        return replace(current, earlier=versions)
    has_same_rows = math.isclose(original.profile.rows, current.profile.rows, rel_tol=MAX_REWRITE_ROW_CHANGE)
    differences = (measure_difference([original.profile], current.profile, path) for path in current.profile.fields)
    is_rewritten = any(difference >= MIN_CHANGE for difference in differences)
    if is_rewritten and has_same_rows:
        versions += (replace(original, age=None, earlier=()),)
    return replace(current, earlier=versions)


def as_in_baseline(window: Observation) -> Observation:
    """Return a window as baselines hold it: with its original profile, if `keep_original` has kept one."""
    original = next((version for version in window.earlier if version.age is None), None)
    return replace(window, profile=original.profile) if original else window


def repeat_for_each_day(batches: Sequence[Observation], until: datetime) -> list[Observation]:
    """Return each batch once for each of the last days on which it was the newest, up to a baseline's worth."""
    repeated = []
    for batch, end in zip(batches, [*(later.at for later in batches[1:]), until], strict=True):
        days = max(round((end - batch.at) / _DAY), 1)
        repeated += [replace(batch, at=batch.at + day * _DAY) for day in range(days)[-MIN_BASELINE_WINDOWS:]]
    return repeated


def _signatures(window: Observation) -> dict[str, object]:
    """Return the fields of a window's profile, each with what must be equal for two profiles to be compared."""
    return {path: profile_signature(profile) for path, profile in window.profile.fields.items()}
