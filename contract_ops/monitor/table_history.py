"""Keep one table's observations during a run, and choose which of them each new one is compared with."""

from __future__ import annotations

from bisect import insort
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from contract_ops.drift import maturity, stand_ins
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS, FieldHistory, window_has_path
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.measurements import WindowKey
from contract_ops.model.observations import Dismissal, DriftState, DriftStates, Observation
from contract_ops.model.profiles import WHOLE_TABLE, Profile
from contract_ops.model.results import Window, format_iso


class TableHistory:
    """A table's stored observations, oldest first, which those of the run join one by one."""

    def __init__(
        self,
        stored: Sequence[Observation],
        dismissals: Collection[Dismissal],
        profiles: Mapping[WindowKey, Profile],
        newest_window: WindowKey,
        as_of: datetime,
    ) -> None:
        """`profiles` are those that the run has measured."""
        self.observations = list(stored)
        self._dismissals = dismissals
        self._profiles = profiles
        self._newest_window = newest_window
        self._as_of = as_of
        self._maturing_paths = self._find_maturing_paths()

    def observe(self, window_key: WindowKey) -> Observation | None:
        """Return the table's profile in a window as an observation, or None if it has none.

        A table that is profiled whole, as a batch, is observed once in a run, along with the newest window.
        """
        if window_key is not None and window_key in self._profiles:
            return replace(self._observe_window(window_key), drift_states=self._find_accepted_drift(window_key))
        if window_key == self._newest_window and None in self._profiles:
            return self._observe_batch(self._profiles[None])
        return None

    def is_older_than_all(self, current: Observation) -> bool:
        """Return whether a window is older than all that have a profile. Stray old rows must not join a baseline."""
        oldest = next((observation for observation in self.observations if observation.windowed), None)
        return oldest is not None and current.at < oldest.at

    def select_comparable(self, current: Observation) -> list[Observation]:
        """Return the earlier observations that `current` is compared with.

        A window is compared with windows. A batch is compared with windows or with batches, whichever make a baseline
        and are more recent, and otherwise with whichever are more; but never with data that is identical to its own.
        """
        earlier = [other for other in self.observations if other.at <= current.at and other.key != current.key]
        if current.windowed:
            return [stand_ins.as_in_baseline(other) for other in earlier if other.windowed]
        different = [other for other in earlier if other.profile.digest != current.profile.digest]
        windows = [stand_ins.as_in_baseline(other) for other in different if other.windowed]
        batches = [other for other in different if not other.windowed]
        if min(len(windows), len(batches)) >= MIN_BASELINE_WINDOWS:
            return max(windows, batches, key=lambda observations: observations[-1].at)
        return max(windows, batches, key=len)

    def build_field_histories(
        self, paths: Sequence[str], current: Observation, past: Sequence[Observation], seasonality: Seasonality
    ) -> dict[str, FieldHistory]:
        """Return what each field is compared with, by path. One that matures gets the past at the current age."""
        is_unchanged = not current.windowed and current.at < self._as_of
        daily = self._repeat_few_batches(current, past)
        histories = {}
        for path in paths:
            dismissed = [dismissal.state for dismissal in self._dismissals if dismissal.path == path]
            unchanged_until = self._as_of if is_unchanged else None
            history = FieldHistory(path, current, daily or past, seasonality, dismissed, unchanged_until, bool(daily))
            histories[path] = self._at_same_age(history) if self._matures(path, current) and past else history
        return histories

    def _matures(self, path: str, current: Observation) -> bool:
        """Return whether a field matures. A declared metric does if its rows do, or any column that it reads."""
        metric = current.profile.metrics.get(path)
        return not self._maturing_paths.isdisjoint([WHOLE_TABLE, *metric.fields] if metric else [path])

    def add(self, current: Observation) -> bool:
        """Insert an observation in time order, in place of any with its key, and return whether it was inserted.

        A batch that is there already is replaced only if it is the same occurrence, and its drift states have changed.
        """
        if previous := self._find(current.key):
            has_new_states = previous.at == current.at and previous.drift_states != current.drift_states
            if not (current.windowed or has_new_states):
                return False
            self.observations.remove(previous)
        insort(self.observations, current, key=lambda observation: observation.at)
        return True

    def _repeat_few_batches(self, current: Observation, past: Sequence[Observation]) -> list[Observation] | None:
        """Return a baseline for a table whose batches are too few for one, but have stood for long enough."""
        if current.windowed or not 0 < len(past) < MIN_BASELINE_WINDOWS or past[-1].windowed:
            return None
        daily = stand_ins.repeat_for_each_day(past, current.at)
        return daily if len(daily) >= MIN_BASELINE_WINDOWS else None

    def _find(self, key: str) -> Observation | None:
        """Return the observation with this key, if there is one."""
        return next((observation for observation in self.observations if observation.key == key), None)

    def _observe_window(self, window: Window) -> Observation:
        """Return a window's observation, with its age and the profiles that it had before its rows changed."""
        assert self._newest_window
        newest = self._newest_window
        age = round((newest.end - window.end) / (newest.end - newest.start))
        current = Observation(format_iso(window.start), window.end, self._profiles[window], windowed=True, age=age)
        previous = self._find(current.key)
        current = maturity.add_version(previous, current)
        if previous and age > maturity.MAX_AGE and self._is_among_first_windows(previous):
            return stand_ins.keep_original(previous, current)
        return current

    def _is_among_first_windows(self, window: Observation) -> bool:
        """Return whether a stored window has too few before it to be judged, and later ones are judged by it."""
        windows = [other for other in self.observations if other.windowed]
        return len(windows) >= MIN_BASELINE_WINDOWS and window.at <= windows[MIN_BASELINE_WINDOWS - 1].at

    def _observe_batch(self, profile: Profile) -> Observation:
        """Return a batch's observation. One that equals the last batch keeps that one's time and drift states."""
        last_batch = next((other for other in reversed(self.observations) if not other.windowed), None)
        if last_batch and last_batch.key == profile.digest:
            return replace(last_batch, profile=profile)
        return Observation(profile.digest, self._as_of, profile, windowed=False)

    def _find_accepted_drift(self, window: Window) -> DriftStates:
        """Return, by field path, the accepted findings that cover a window which is being evaluated again.

        An acceptance is stored on this window or a later one. Where several have it, the earliest is used.
        """
        accepted: dict[str, dict[datetime, DriftState]] = {}
        from_then_on = [other for other in self.observations if other.windowed and other.at >= window.end]
        for observation in reversed(from_then_on):
            for path, states in observation.drift_states.items():
                for state in states:
                    if state.accepted and state.since <= window.end:
                        accepted.setdefault(path, {})[state.since] = state
        return {path: tuple(states[since] for since in sorted(states)) for path, states in accepted.items()}

    def _find_maturing_paths(self) -> set[str]:
        """Return the paths of the fields that mature, judged by the stored windows and by all that the run measured."""
        by_key = {observation.key: observation for observation in self.observations if observation.windowed}
        measured = (self._observe_window(window) for window in self._profiles if window)
        by_key |= {observation.key: observation for observation in measured}
        windows = sorted(by_key.values(), key=lambda window: window.at)
        return maturity.find_maturing_paths(windows, self._as_of)

    def _at_same_age(self, history: FieldHistory) -> FieldHistory:
        """Return a maturing field's history with the earlier windows as they were at the current one's age.

        A batch is as young as a window can be. A window that has changed again at the same age is judged as it first
        was then, as the others were, unless that had a finding which may have been repaired.
        """
        current, past = history.current, history.table_windows
        age = current.age or 0
        if not past[-1].windowed:
            return history
        if age > maturity.MAX_AGE:
            return replace(history, age=age, same_age_since=past[-1].at)
        first_seen = maturity.as_seen_at(current, age)
        if first_seen and window_has_path(first_seen, history.path) and not first_seen.drift_states.get(history.path):
            current = replace(current, profile=first_seen.profile)
        windows, same_age_since = maturity.select_same_age(past, age)
        return replace(history, current=current, table_windows=windows, age=age, same_age_since=same_age_since)
