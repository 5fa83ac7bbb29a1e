"""Select the part of history that a field is compared with, and forecast statistics from it.

"Window" here stands for any observation: a table that has no windows is observed once for each batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache, wraps
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from contract_ops.drift.findings import MIN_EXPLAINED_SCORE, MIN_UNEXPLAINED_SCORE, PERSISTENT_TOLERANCE
from contract_ops.drift.forecast import PredictionInterval, Timeline
from contract_ops.drift.seasonality import Seasonality
from contract_ops.drift.shares import arcsine_transform, share_sigma
from contract_ops.model.profiles import WHOLE_TABLE, DriftState, FieldProfile, Observation

MIN_BASELINE_WINDOWS = 14  # two of each weekday
BASELINE_WINDOWS = 90  # about three months of daily windows
MIN_BASELINE_SPAN = timedelta(days=15)  # more are taken to cover this, so that hourly ones have peers in two weeks
MAX_BASELINE_WINDOWS = 400  # bounds the work for windows that are shorter still
PERSISTENT_AFTER_WINDOWS = 2  # from then on, a finding is kept more easily than it was raised
MIN_ROWS = 12  # fewer say little about a field
NEW_LEVEL_PENALTY = 2  # n windows after an accepted change sigma grows by sqrt(1 + this / n): the level is a guess

T = TypeVar("T")


def cached_on_profile(compute: Callable[[FieldProfile], T]) -> Callable[[FieldProfile], T]:
    """Decorate a function of a profile so that its result is kept on the profile, as `cached_property` would."""
    cache_key = f"{compute.__module__}.{compute.__name__}"

    @wraps(compute)
    def cached(profile: FieldProfile) -> T:
        value: T | None = profile.__dict__.get(cache_key)
        if value is None:
            value = profile.__dict__[cache_key] = compute(profile)
        return value

    return cached


@dataclass(frozen=True, eq=False)
class Baseline:
    """One field in the current window, and the earlier windows that count as normal for it.

    With the path `WHOLE_TABLE` it is about the rows as a whole, and has no field profiles.
    """

    path: str
    current: Observation
    windows: Sequence[Observation]  # oldest first
    seasonality: Seasonality
    tolerance: float = 1.0  # multiplies the thresholds
    open_state: DriftState | None = None  # of a finding that held until the last window, and is not accepted
    open_windows: Sequence[Observation] = ()  # the windows since that finding began
    accepted_since: datetime | None = None  # when the latest accepted change began
    forecast_time: datetime | None = None  # the time to forecast for, if not the current window's own

    @classmethod
    def select(
        cls, path: str, current: Observation, history: Sequence[Observation], seasonality: Seasonality, tolerance: float
    ) -> Baseline:
        """Build a field's baseline from the table's history, which is oldest first."""
        windows, accepted_since = _select_normal_windows(path, current, history, seasonality)
        open_state, open_windows = _find_open_finding(path, current, history)
        if len(open_windows) >= PERSISTENT_AFTER_WINDOWS:
            tolerance *= PERSISTENT_TOLERANCE
        return cls(path, current, windows, seasonality, tolerance, open_state, open_windows, accepted_since)

    def with_current(self, earlier: Observation) -> Baseline:
        """Return the baseline as if an earlier window's profile had come about now, on its own day of the week."""
        whole_weeks_since = -((earlier.at - self.current.at) // timedelta(weeks=1))
        return replace(
            self,
            current=earlier,
            windows=[window for window in self.windows if window is not earlier],
            open_state=None,
            open_windows=(),
            forecast_time=earlier.at + timedelta(weeks=whole_weeks_since),
        )

    @cached_property
    def without_empty_windows(self) -> Baseline:
        """This baseline without the windows in which the field has no value."""
        windows = [window for window in self.windows if window.profile.fields[self.path].count]
        return self if len(windows) == len(self.windows) else replace(self, windows=windows)

    @property
    def can_compare_values(self) -> bool:
        """Whether the field has values now, and had some in enough normal windows."""
        return bool(self.profile.count) and len(self.without_empty_windows.windows) >= MIN_BASELINE_WINDOWS

    @cached_property
    def can_show_recovery(self) -> bool:
        """Whether the current window has the rows to show that a finding is over. A quiet night or weekend has not."""
        usual_rows = np.median([window.profile.rows for window in self.windows]) if self.windows else 0
        return bool(self.current.profile.rows >= max(min(MIN_ROWS, usual_rows), 1))

    @property
    def threshold(self) -> float:
        """The score that a finding with a known cause needs."""
        return MIN_EXPLAINED_SCORE * self.tolerance

    @property
    def unexplained_threshold(self) -> float:
        """The score that a finding with no known cause needs."""
        return MIN_UNEXPLAINED_SCORE * self.tolerance

    @property
    def profile(self) -> FieldProfile:
        """The field's profile in the current window."""
        return self.current.profile.fields[self.path]

    @cached_property
    def past_profiles(self) -> list[FieldProfile]:
        """The field's profile in each normal window."""
        return [window.profile.fields[self.path] for window in self.windows]

    @cached_property
    def change_index(self) -> int:
        """The index of the first window since the latest accepted change, or 0 if there is none."""
        if not self.accepted_since:
            return 0
        return next((i for i, window in enumerate(self.windows) if window.at >= self.accepted_since), 0)

    @property
    def windows_since_change(self) -> Sequence[Observation]:
        """The normal windows since the latest accepted change, or all of them if there is none."""
        return self.windows[self.change_index :]

    @property
    def profiles_since_change(self) -> list[FieldProfile]:
        """The field's profile in each of `windows_since_change`."""
        return self.past_profiles[self.change_index :]

    @cached_property
    def timeline(self) -> Timeline:
        """The times of the normal windows, and the time to forecast for."""
        times = (*(window.at for window in self.windows), self.forecast_time or self.current.at)
        return _build_timeline(times, self.seasonality)

    @cached_property
    def noise_factor(self) -> float:
        """How much noisier than usual the current statistics are, for having fewer values behind them. At least 1."""
        usual_count = np.median([profile.count for profile in self.past_profiles])
        return float(np.sqrt(max(usual_count / max(self.profile.count, 1), 1)))

    def predict(self, history: ArrayLike, min_sigma: ArrayLike, sigma_factor: float = 1.0) -> PredictionInterval:
        """Forecast statistics for the current window, given a row of them for each normal window.

        Windows from before an accepted change contribute their seasonal pattern, but not their level.
        """
        statistics = np.array(history, dtype=float).reshape(len(self.windows), -1)
        if self.change_index:
            statistics = self.timeline.align_levels(statistics, self.change_index)
            sigma_factor *= float(np.sqrt(1 + NEW_LEVEL_PENALTY / (len(statistics) - self.change_index)))
        return self.timeline.predict(statistics, min_sigma, sigma_factor)

    def predict_shares(self, history: ArrayLike, rows: ArrayLike) -> PredictionInterval:
        """Forecast the arcsine transforms of shares, for a window in which they are shares of this many rows."""
        return self.predict(arcsine_transform(history), share_sigma(rows))


@lru_cache(maxsize=32)
def _build_timeline(times: tuple[datetime, ...], seasonality: Seasonality) -> Timeline:
    """Return the timeline of these times. It is cached because most fields of a table have the same windows."""
    return Timeline(tuple(map(seasonality.local_seconds, times)))


def _select_normal_windows(
    path: str, current: Observation, history: Sequence[Observation], seasonality: Seasonality
) -> tuple[list[Observation], datetime | None]:
    """Return the windows that count as normal, oldest first, and when the latest accepted change began.

    Holidays and windows with a finding that is not accepted are left out. So is all that came before a change of the
    field's kind, unit or classification, or before the last but one accepted change.
    """
    windows: list[Observation] = []  # newest first, as are the changes
    accepted_changes: list[datetime] = []
    covering_state: DriftState | None = None  # a state covers every window back to its `since`
    signature = _field_signature(current, path)
    for window in reversed(history):
        if not window_has_path(window, path):
            continue
        is_before_two_changes = len(accepted_changes) > 1 and window.at < accepted_changes[1]
        if is_before_two_changes or _field_signature(window, path) != signature:
            break
        if not covering_state or window.at < covering_state.since:
            covering_state = window.drift_states.get(path)
            if covering_state and covering_state.accepted:
                accepted_changes.append(covering_state.since)
        is_normal = covering_state.accepted if covering_state else not seasonality.is_holiday(window)
        if is_normal:
            windows.append(window)
        if _is_baseline_full(windows, window.at):
            break
    return windows[::-1], next(iter(accepted_changes), None)


def _is_baseline_full(newest_first: Sequence[Observation], reached: datetime) -> bool:
    """Return whether these windows are enough, now that history has been read back to the time `reached`."""
    if len(newest_first) < BASELINE_WINDOWS:
        return False
    return len(newest_first) >= MAX_BASELINE_WINDOWS or newest_first[0].at - reached >= MIN_BASELINE_SPAN


def _find_open_finding(
    path: str, current: Observation, history: Sequence[Observation]
) -> tuple[DriftState | None, list[Observation]]:
    """Return the state of the last window's finding and the windows since it began, unless it has been accepted."""
    signature = _field_signature(current, path)
    state = history[-1].drift_states.get(path) if history else None
    if not state or state.accepted or _field_signature(history[-1], path) != signature:
        return None, []
    return state, [
        window for window in history if window.at >= state.since and _field_signature(window, path) == signature
    ]


def window_has_path(window: Observation, path: str) -> bool:
    """Return whether a window has a profile of this field. Every window has one of the whole table."""
    return path == WHOLE_TABLE or path in window.profile.fields


def profile_signature(profile: FieldProfile) -> tuple[str, str | None, bool]:
    """Return what two profiles of a field must share to be comparable: their kind, unit and blurring."""
    return profile.kind, profile.unit, profile.blurred


def _field_signature(window: Observation, path: str) -> tuple[str, str | None, bool] | None:
    """Return the signature of a field's profile in a window, or None if the window has none."""
    profile = window.profile.fields.get(path)
    return profile_signature(profile) if profile else None
