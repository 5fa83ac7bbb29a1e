"""One field's past: its earlier windows, the findings that held in them, and so which of them count as normal.

"Window" here stands for any observation: a table that has no windows is observed once for each batch.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile

from contract_ops.drift.findings import Cause
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.observations import DriftState, Observation
from contract_ops.model.profiles import WHOLE_TABLE, FieldProfile
from contract_ops.model.results import Segment

MIN_BASELINE_WINDOWS = 14  # two of each weekday
BASELINE_WINDOWS = 90  # about three months of daily windows
MIN_BASELINE_SPAN = timedelta(days=15)  # more are taken to cover this, so that hourly ones have peers in two weeks
MIN_RECURRENCES = 3  # of a passing warning, after which its windows count as normal
MAX_BASELINE_WINDOWS = 400  # bounds the work for windows that are shorter still


@dataclass(frozen=True)
class Episode:
    """The windows from the start of a finding to the last that carried it, and its state there."""

    state: DriftState
    last_at: datetime

    def covers(self, window: Observation) -> bool:
        """Return whether a window lies in the episode."""
        return self.state.since <= window.at <= self.last_at


@dataclass(frozen=True, eq=False)
class FieldHistory:
    """One field in the current window and in those before it. With the path `WHOLE_TABLE`, the rows as a whole."""

    path: str
    current: Observation
    table_windows: Sequence[Observation]  # oldest first
    seasonality: Seasonality
    dismissed: Collection[DriftState] = ()  # the findings that a person called false alarms
    unchanged_until: datetime | None = None  # the time of the run, if data without windows is the same as in the last
    seldom_changes: bool = False  # whether `table_windows` repeat a few batches, and so do not show how data varies
    age: int | None = None  # the current window's, if the field's values keep changing after their window has closed
    same_age_since: datetime | None = None  # the windows from this time on are as they were at that age

    @property
    def matures(self) -> bool:
        """Whether the field is compared with earlier windows at the same age."""
        return self.age is not None

    @cached_property
    def windows(self) -> list[Observation]:
        """The earlier windows that have the field, back to the last change of its kind, unit or classification."""
        signature = _field_signature(self.current, self.path)
        with_field = (window for window in reversed(self.table_windows) if window_has_path(window, self.path))
        return list(takewhile(lambda window: _field_signature(window, self.path) == signature, with_field))[::-1]

    @cached_property
    def episodes(self) -> dict[datetime, Episode]:
        """Every finding in those windows that was not dismissed, by when it began."""
        dismissed_starts = {state.since for state in self.dismissed}
        return {
            state.since: Episode(state, window.at)
            for window in self.windows
            for state in window.drift_states.get(self.path, ())
            if state.since not in dismissed_starts
        }

    @cached_property
    def open_states(self) -> list[DriftState]:
        """The findings that held until the last window and are not accepted, oldest first."""
        states = self.windows[-1].drift_states.get(self.path, ()) if self.windows else ()
        return [state for state in states if not state.accepted and state.since in self.episodes]

    def windows_since(self, start: datetime) -> list[Observation]:
        """Return the earlier windows from a time on."""
        return [window for window in self.windows if window.at >= start]

    def count_reports_of(self, state: DriftState) -> int:
        """Count the earlier windows that carried a finding. A pooled one began before the first of them."""
        carried = (window.drift_states.get(self.path, ()) for window in self.windows_since(state.since))
        return sum(any(other.since == state.since for other in states) for states in carried)

    def select_normal(self, as_accepted: Collection[datetime] = ()) -> tuple[list[Observation], list[datetime]]:
        """Return the windows that count as normal, and the times at which the normal level changed, both in order.

        Holidays and the windows of a finding that is not accepted are left out. The findings that began at the times
        `as_accepted` are treated as if they were.
        """
        accepted, excluded = [], []
        for since, episode in self.episodes.items():
            if since in as_accepted or episode.state.accepted:
                accepted.append(episode)
            elif not self._is_known_by_now(episode) and not self._is_recurring(episode):
                excluded.append(episode)
        normal: list[Observation] = []  # newest first
        for window in reversed(self.windows):
            is_left_out = any(episode.covers(window) for episode in excluded)
            is_accepted = any(episode.covers(window) for episode in accepted)
            if not is_left_out and (is_accepted or not self.seasonality.is_holiday(window)):
                normal.append(window)
            if _is_baseline_full(normal, window.at):
                break
        changes = {episode.state.since for episode in accepted} | {self.same_age_since}
        return normal[::-1], sorted(change for change in changes if change)

    def _is_known_by_now(self, episode: Episode) -> bool:
        """Return whether a finding was only about new labels, and is over. They are not new when they come again."""
        return episode.state.cause == Cause.NEW_CATEGORY and episode.state not in self.open_states

    def _is_recurring(self, episode: Episode) -> bool:
        """Return whether a warning is over, and has come and gone so often that it is how the field varies."""
        state = episode.state
        is_ended_warning = state.severity == "warning" and state not in self.open_states
        return is_ended_warning and self._ended_warnings[state.cause, state.segment] >= MIN_RECURRENCES

    @cached_property
    def _ended_warnings(self) -> Counter[tuple[str, Segment | None]]:
        """The number of warnings that are over, by their cause and segment."""
        ended = (episode.state for episode in self.episodes.values() if episode.state not in self.open_states)
        warnings = (state for state in ended if state.severity == "warning" and not state.ungraded)
        return Counter((state.cause, state.segment) for state in warnings)


def window_has_path(window: Observation, path: str) -> bool:
    """Return whether a window has a profile of this field. Every window has one of the whole table."""
    return path == WHOLE_TABLE or path in window.profile.fields or path in window.profile.metrics


def profile_signature(profile: FieldProfile) -> tuple[str, str | None, bool]:
    """Return what two profiles of a field must share to be comparable: their kind, unit and blurring."""
    return profile.kind, profile.unit, profile.blurred


def _field_signature(window: Observation, path: str) -> tuple[object, ...] | None:
    """Return the signature of a field's profile in a window, or None if the window has none."""
    if metric := window.profile.metrics.get(path):
        return metric.expression, metric.by
    profile = window.profile.fields.get(path)
    return profile_signature(profile) if profile else None


def _is_baseline_full(newest_first: Sequence[Observation], reached: datetime) -> bool:
    """Return whether these windows are enough, now that history has been read back to the time `reached`."""
    if len(newest_first) < BASELINE_WINDOWS:
        return False
    return len(newest_first) >= MAX_BASELINE_WINDOWS or newest_first[0].at - reached >= MIN_BASELINE_SPAN
