"""Hold the windows that a field is compared with, and forecast statistics from them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache, wraps
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS, FieldHistory
from contract_ops.drift.findings import MIN_EXPLAINED_SCORE, MIN_UNEXPLAINED_SCORE, PERSISTENT_TOLERANCE
from contract_ops.drift.forecast import PredictionInterval, Timeline
from contract_ops.drift.seasonality import Seasonality
from contract_ops.drift.shares import arcsine_transform, share_sigma
from contract_ops.model.observations import DriftState, Observation
from contract_ops.model.profiles import FieldProfile

PERSISTENT_AFTER_WINDOWS = 2  # from then on, a finding is kept more easily than it was raised
MIN_ROWS = 12  # fewer say little about a field
NEW_LEVEL_PENALTY = 2  # n windows after a change of level sigma grows by sqrt(1 + this / n): the level is a guess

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

    history: FieldHistory
    current: Observation
    windows: Sequence[Observation]  # oldest first
    changes: Sequence[datetime] = ()  # the times at which the normal level changed, in order
    tolerance: float = 1.0  # multiplies the thresholds
    open_state: DriftState | None = None  # the oldest finding that is open, and whose windows are not among `windows`
    forecast_time: datetime | None = None  # the time to forecast for, if not the current window's own

    @classmethod
    def select(cls, history: FieldHistory, tolerance: float = 1.0) -> Baseline:
        """Build a field's baseline from its normal windows."""
        windows, changes = history.select_normal()
        return cls(history, history.current, windows, changes, tolerance, next(iter(history.open_states), None))

    def at_level_of(self, starts: Collection[datetime]) -> Baseline:
        """Return the baseline as it would be if the open findings that began at these times had been accepted."""
        windows, changes = self.history.select_normal(as_accepted=starts)
        open_state = next((state for state in self.history.open_states if state.since > max(starts)), None)
        return replace(self, windows=windows, changes=changes, open_state=open_state)

    def with_current(self, earlier: Observation) -> Baseline:
        """Return the baseline as if an earlier window's profile had come about now, on its own day of the week."""
        whole_weeks_since = -((earlier.at - self.current.at) // timedelta(weeks=1))
        return replace(
            self,
            current=earlier,
            windows=[window for window in self.windows if window is not earlier],
            open_state=None,
            forecast_time=earlier.at + timedelta(weeks=whole_weeks_since),
        )

    @property
    def path(self) -> str:
        """The field's path."""
        return self.history.path

    @property
    def seasonality(self) -> Seasonality:
        """The table's time zone and holidays."""
        return self.history.seasonality

    @property
    def has_enough_windows(self) -> bool:
        """Whether there are enough normal windows to compare with."""
        return len(self.windows) >= MIN_BASELINE_WINDOWS

    @cached_property
    def open_windows(self) -> Sequence[Observation]:
        """The windows since the open finding began."""
        return self.history.windows_since(self.open_state.since) if self.open_state else ()

    @cached_property
    def same_age_windows(self) -> list[Observation]:
        """For a field that matures, the normal windows that are as they were at the current one's age."""
        since = self.history.same_age_since
        return [window for window in self.windows if since and window.at >= since]

    @property
    def has_no_level(self) -> bool:
        """Whether the field matures, and no normal window shows what it holds at the current one's age."""
        return self.history.matures and not self.same_age_windows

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
        return MIN_EXPLAINED_SCORE * self.tolerance * self._persistence

    @property
    def unexplained_threshold(self) -> float:
        """The score that a finding with no known cause needs."""
        return MIN_UNEXPLAINED_SCORE * self.tolerance * self._persistence

    @property
    def _persistence(self) -> float:
        """The factor that lowers the thresholds once a finding has persisted, so that it does not flicker out."""
        return PERSISTENT_TOLERANCE if len(self.open_windows) >= PERSISTENT_AFTER_WINDOWS else 1.0

    @property
    def profile(self) -> FieldProfile:
        """The field's profile in the current window."""
        return self.current.profile.fields[self.path]

    @cached_property
    def past_profiles(self) -> list[FieldProfile]:
        """The field's profile in each normal window."""
        return [window.profile.fields[self.path] for window in self.windows]

    @cached_property
    def change_indexes(self) -> list[int]:
        """The index of the first normal window after each change of level that has normal windows on both sides."""
        times = [window.at for window in self.windows]
        return sorted({bisect_left(times, change) for change in self.changes} - {0, len(times)})

    @property
    def change_index(self) -> int:
        """The index of the first window since the latest change of level, or 0 if there is none."""
        return self.change_indexes[-1] if self.change_indexes else 0

    @property
    def windows_since_change(self) -> Sequence[Observation]:
        """The normal windows since the latest change of level, or all of them if there is none."""
        return self.windows[self.change_index :]

    @property
    def profiles_since_change(self) -> list[FieldProfile]:
        """The field's profile in each of `windows_since_change`."""
        return self.past_profiles[self.change_index :]

    @cached_property
    def timeline(self) -> Timeline:
        """The times of the normal windows, and the time to forecast for."""
        return self.timeline_of([*self.windows, self.current])

    def timeline_of(self, windows: Sequence[Observation]) -> Timeline:
        """Return the timeline of some earlier windows and, last, the current one."""
        times = (*(window.at for window in windows[:-1]), self.forecast_time or self.current.at)
        return _build_timeline(times, self.seasonality)

    @cached_property
    def noise_factor(self) -> float:
        """How much noisier than usual the current statistics are, for having fewer values behind them. At least 1."""
        usual_count = np.median([profile.count for profile in self.past_profiles])
        return float(np.sqrt(max(usual_count / max(self.profile.count, 1), 1)))

    def predict(self, history: ArrayLike, min_sigma: ArrayLike, sigma_factor: float = 1.0) -> PredictionInterval:
        """Forecast statistics for the current window, given a row of them for each normal window.

        Windows from before a change of level contribute their seasonal pattern, but not their level.
        """
        statistics = np.array(history, dtype=float).reshape(len(self.windows), -1)
        for change, end in pairwise([*self.change_indexes, len(statistics)]):
            statistics[:end] = self.timeline.align_levels(statistics[:end], change)
        if self.change_index:
            sigma_factor *= float(np.sqrt(1 + NEW_LEVEL_PENALTY / (len(statistics) - self.change_index)))
        return self.timeline.predict(statistics, min_sigma, sigma_factor)

    def predict_shares(self, history: ArrayLike, rows: ArrayLike) -> PredictionInterval:
        """Forecast the arcsine transforms of shares, for a window in which they are shares of this many rows."""
        return self.predict(arcsine_transform(history), share_sigma(rows))


@lru_cache(maxsize=32)
def _build_timeline(times: tuple[datetime, ...], seasonality: Seasonality) -> Timeline:
    """Return the timeline of these times. It is cached because most fields of a table have the same windows."""
    return Timeline(tuple(map(seasonality.local_seconds, times)))
