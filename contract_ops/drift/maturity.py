"""Recognise the fields whose values keep changing after their window closes, and choose what they are compared with.

An order's status goes from placed to delivered, so a new window never looks like the old ones do today. It looks like
they did at its age, which is the number of windows that have closed after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from contract_ops.drift.distances import ks_distance
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import WHOLE_TABLE, Distribution, FieldProfile, Profile, merge_label_counts

MAX_AGE = 7  # up to this age, a window's earlier profiles are kept
BASELINE_WITHOUT_STAND_INS = 21  # windows; more than a baseline needs, as some may have findings
RECENT_RUNS = 10
MIN_CHANGING_RUN_SHARE = 0.4  # a repair changes old windows in one run; rows that mature do so in most
MIN_CHANGE = 0.05  # as a share of the rows
MIN_REWRITTEN_SHARE = 0.5

# Before any window has been seen twice, maturing shows only as a slope: the newer a window, the more it differs.
SETTLED_WINDOWS = 14  # those before the newest `MAX_AGE`, which stand for mature rows
MIN_SETTLED_WINDOWS = 4
MIN_NOISE_FACTOR = 2  # times the most by which a settled window differs from the others
MAX_SLOPE_FACTOR = 0.9  # a fault that began some windows ago has changed them all alike


class _Update(NamedTuple):
    """One window before and after a run found it changed."""

    run: int
    before: Observation
    after: Observation


def add_version(previous: Observation | None, current: Observation) -> Observation:
    """Return a window's new observation, with the profiles that it had when it was first seen at each earlier age."""
    if not previous or not current.windowed:
        return current
    if previous.profile.digest == current.profile.digest:
        return replace(current, age=previous.age, earlier=previous.earlier)
    is_first_at_its_age = all(version.age != previous.age for version in previous.earlier)
    if previous.age is None or previous.age > MAX_AGE or not is_first_at_its_age:
        return replace(current, earlier=previous.earlier)
    return replace(current, earlier=(*previous.earlier, replace(previous, earlier=())))


def as_seen_at(window: Observation, age: int) -> Observation | None:
    """Return a window as it was when first seen at an age, or None if it was older when it was first seen at all."""
    versions = [version for version in (*window.earlier, window) if version.age is not None and version.age <= age]
    return next((version for version in versions if version.age == age), versions[-1] if versions else None)


def select_same_age(history: Sequence[Observation], age: int) -> tuple[list[Observation], datetime | None]:
    """Return the windows before one of some age as they were at that age, and the time of the first seen so young.

    While those are too few for a baseline, the mature windows before them stand in. They show how much a field varies,
    though not at what level. In a short history younger ones stand in too, so that no field goes back to learning.
    """
    same_age = [version for window in history if (version := as_seen_at(window, age))]
    first_at = same_age[0].at if same_age else None
    if len(same_age) >= BASELINE_WITHOUT_STAND_INS:
        return same_age, first_at
    mature = history[: max(len(history) - (MAX_AGE - age), MIN_BASELINE_WINDOWS)]
    return [*(window for window in mature if not first_at or window.at < first_at), *same_age], first_at


def find_maturing_paths(windows: Sequence[Observation], as_of: datetime) -> set[str]:
    """Return the paths of the fields that mature, with `WHOLE_TABLE` if the number of rows does.

    `windows` are all of a table's, oldest first and as they are now.
    """
    if not windows:
        return set()
    paths = [WHOLE_TABLE, *windows[-1].profile.fields]
    runs = [index for index, window in enumerate(windows) if as_seen_at(window, 0)]
    if len(runs) > 1:
        return _find_changed_in_most_runs(windows, paths, runs[1:][-RECENT_RUNS:])
    if _has_times_still_to_come(windows, as_of):
        return set(paths)
    return {path for path in paths if _has_slope(windows, path)}


def _find_changed_in_most_runs(windows: Sequence[Observation], paths: Sequence[str], runs: Sequence[int]) -> set[str]:
    """Return the paths that changed in some older window in many of these runs. A run is its newest window's index."""
    updates = [
        _Update(index + (after.age or 0), before, after)
        for index, window in enumerate(windows)
        for before, after in pairwise(version for version in (*window.earlier, window) if version.age is not None)
    ]
    recent = [update for update in updates if update.run >= runs[0]]
    return {path for path in paths if len(_find_maturing_runs(recent, path)) >= MIN_CHANGING_RUN_SHARE * len(runs)}


def _find_maturing_runs(updates: Sequence[_Update], path: str) -> set[int]:
    """Return the runs in which a field changed in older windows, but for those that look like a backfill.

    A backfill changes most of a settled window, or is the only change and is not in the youngest window.
    """
    sizes = {update: measure_difference([update.before.profile], update.after.profile, path) for update in updates}
    changes = [update for update, size in sizes.items() if size >= MIN_CHANGE]
    if len(changes) == 1 and changes[0].before.age:
        return set()
    settled = (update for update in changes if (update.after.age or 0) > MAX_AGE)
    rewrites = {update.run for update in settled if sizes[update] >= MIN_REWRITTEN_SHARE}
    return {update.run for update in changes} - rewrites


def _has_times_still_to_come(windows: Sequence[Observation], as_of: datetime) -> bool:
    """Return whether settled rows hold times of events, such as an update, that the newest rows are too young for."""
    newest = windows[-1]
    settled = windows[: -MAX_AGE - 1][-SETTLED_WINDOWS:]
    for path, profile in newest.profile.fields.items() if len(settled) >= MIN_SETTLED_WINDOWS else ():
        if profile.kind == "time" and path != newest.profile.clock:
            waited = (as_of - newest.at).total_seconds()
            shares = [_share_later_than(window, path, waited) for window in (*settled, newest)]
            if np.median(shares[:-1]) >= shares[-1] + 2 * MIN_CHANGE and shares[-1] < MIN_CHANGE:
                return True
    return False


def _share_later_than(window: Observation, path: str, seconds: float) -> float:
    """Return the share of a window's times that lie more than some seconds after its end."""
    profile = window.profile.fields.get(path)
    if not profile or not profile.distribution.total:
        return 0.0
    return float(1 - profile.distribution.cdf(window.at.timestamp() + seconds))


def _has_slope(windows: Sequence[Observation], path: str) -> bool:
    """Return whether the newest window differs from the settled ones, the one before it less, and the next less yet."""
    settled = [window.profile for window in windows[: -MAX_AGE - 1][-SETTLED_WINDOWS:]]
    profile = windows[-1].profile.fields.get(path)
    if len(settled) < MIN_SETTLED_WINDOWS:
        return False
    values_matter = profile is None or profile.kind != "time"  # times differ from window to window anyway
    newest, second, third = (
        measure_difference(settled, window.profile, path, values_matter) for window in windows[:-4:-1]
    )
    if second < MIN_CHANGE or third > MAX_SLOPE_FACTOR * newest or second > newest:
        return False
    noise = max(measure_difference(settled, other, path, values_matter) for other in settled)
    is_step = second > MAX_SLOPE_FACTOR * newest and third <= MIN_NOISE_FACTOR * noise
    return second > MIN_NOISE_FACTOR * noise and not is_step


def measure_difference(usual: Sequence[Profile], other: Profile, path: str, values_matter: bool = True) -> float:
    """Return about what share of the rows would have to change for some profiles of a field to match another."""
    if path == WHOLE_TABLE:
        usual_rows = float(np.median([profile.rows for profile in usual]))
        return abs(other.rows - usual_rows) / max(other.rows, usual_rows, 1)
    field = other.fields.get(path)
    usual_fields = [found for profile in usual if (found := profile.fields.get(path)) and found.rows]
    if not field or not field.rows or not usual_fields:
        return 0.0
    usual_null_share = sum(found.nulls for found in usual_fields) / sum(found.rows for found in usual_fields)
    null_difference = abs(field.nulls / field.rows - usual_null_share)
    return max(null_difference, _difference_of_values(usual_fields, field) if values_matter else 0)


def _difference_of_values(usual: Sequence[FieldProfile], field: FieldProfile) -> float:
    """Return the largest gap between the share of a label, or of the values up to any point, here and usually."""
    usual_count = sum(profile.count for profile in usual)
    if not field.count or not usual_count:
        return 0.0
    if field.kind == "label":
        usual_labels = merge_label_counts(usual)
        labels = usual_labels.keys() | field.labels.keys()
        gaps = (abs(field.labels.get(label, 0) / field.count - usual_labels[label] / usual_count) for label in labels)
        return max(gaps, default=0.0)
    usual_values = Distribution.merge(profile.distribution for profile in usual)
    return ks_distance(field.distribution, usual_values) if field.distribution.total and usual_values.total else 0.0
