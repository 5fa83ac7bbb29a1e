"""Choose the part of history that a field is judged against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache, wraps
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from contract_ops.drift.findings import EXPLAINED, HOLDING, UNEXPLAINED
from contract_ops.drift.forecast import Band, Timeline, angle
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.profiles import WHOLE_TABLE, DriftState, FieldProfile, FloatArray, Observation

MIN_BASELINE_WINDOWS = 14  # windows: two of each weekday
BASELINE_WINDOWS = (
    90  # windows, or as many as there are in KEPT_SPAN, so that hourly ones have peers in two earlier weeks
)
MIN_BASELINE_SPAN, MAX_BASELINE_WINDOWS = timedelta(days=15), 400
PERSISTENT_AFTER_WINDOWS = 2  # windows after which a finding is held more easily than it was raised
MIN_ROWS = 12  # rows
SHARE_FLOOR = 0.012  # the least spread of a share's angle: about a point near 50%, however many rows there are

T = TypeVar("T")


def remembered(figure: Callable[[FieldProfile], T]) -> Callable[[FieldProfile], T]:
    """Compute a profile's figure once, and keep it on the profile as `cached_property` would."""
    name = f"{figure.__module__}.{figure.__name__}"

    @wraps(figure)
    def recall(profile: FieldProfile) -> T:
        found: T | None = profile.__dict__.get(name)
        if found is None:
            found = profile.__dict__[name] = figure(profile)
        return found

    return recall


@lru_cache(maxsize=32)
def _timeline(times: tuple[datetime, ...], calendar: Seasonality) -> Timeline:
    return Timeline(tuple(map(calendar.seconds, times)))


@dataclass(frozen=True, eq=False)
class Baseline:
    """A field, or with the path `TABLE` the rows as a whole: now, and in the windows that count as normal."""

    path: str
    current: Observation
    windows: Sequence[Observation]
    calendar: Seasonality
    tolerance: float = 1.0
    suspects: Sequence[Observation] = ()  # the windows of a finding that held until now
    held: DriftState | None = None  # and its mark
    accepted: datetime | None = None  # where the latest accepted change began
    forecast_for: datetime | None = None  # if not for the current window's own time

    @classmethod
    def of(
        cls, path: str, current: Observation, history: Sequence[Observation], calendar: Seasonality, tolerance: float
    ) -> Baseline:
        """Leave out findings, holidays, and all that came before a change of unit or the last but one acceptance."""
        windows: list[Observation] = []
        changes: list[datetime] = []
        covering: DriftState | None = None
        meaning = _meaning(current, path)
        for each in reversed(history):
            if path != WHOLE_TABLE and path not in each.profile.fields:
                continue
            if _meaning(each, path) != meaning or (len(changes) > 1 and each.at < changes[1]):
                break
            if not covering or each.at < covering.since:
                covering = each.drift_states.get(path)
                changes += [covering.since] if covering and covering.accepted else []
            if covering.accepted if covering else not calendar.is_holiday(each):
                windows.append(each)
            if len(windows) >= BASELINE_WINDOWS and (
                len(windows) >= MAX_BASELINE_WINDOWS or windows[0].at - each.at >= MIN_BASELINE_SPAN
            ):
                break
        last = history[-1].drift_states.get(path) if history else None
        held = last if last and not last.accepted and _meaning(history[-1], path) == meaning else None
        suspects = (
            [each for each in history if each.at >= held.since and _meaning(each, path) == meaning] if held else []
        )
        tolerance *= HOLDING if len(suspects) >= PERSISTENT_AFTER_WINDOWS else 1
        return cls(path, current, windows[::-1], calendar, tolerance, suspects, held, changes[0] if changes else None)

    def instead(self, other: Observation) -> Baseline:
        """As if an earlier window's profile had come about now, on its own day of the week."""
        weeks = timedelta(weeks=-((other.at - self.current.at) // timedelta(weeks=1)))
        windows = [each for each in self.windows if each is not other]
        return replace(self, current=other, windows=windows, suspects=(), held=None, forecast_for=other.at + weeks)

    @cached_property
    def filled(self) -> Baseline:
        """Without the windows in which the field has no value."""
        windows = [each for each in self.windows if each.profile.fields[self.path].count]
        return self if len(windows) == len(self.windows) else replace(self, windows=windows)

    @cached_property
    def is_telling(self) -> bool:
        """Whether this window has the rows to show that a fault is over. A quiet night or weekend has not."""
        usual = np.median([each.profile.rows for each in self.windows]) if self.windows else 0
        return bool(self.current.profile.rows >= max(min(MIN_ROWS, usual), 1))

    @property
    def explained(self) -> float:
        return EXPLAINED * self.tolerance

    @property
    def unexplained(self) -> float:
        return UNEXPLAINED * self.tolerance

    @property
    def now(self) -> FieldProfile:
        return self.current.profile.fields[self.path]

    @cached_property
    def past(self) -> list[FieldProfile]:
        return [each.profile.fields[self.path] for each in self.windows]

    @cached_property
    def first(self) -> int:
        """The first window since the accepted change, or 0."""
        return next((i for i, each in enumerate(self.windows) if self.accepted and each.at >= self.accepted), 0)

    @cached_property
    def timeline(self) -> Timeline:
        return _timeline((*(each.at for each in self.windows), self.forecast_for or self.current.at), self.calendar)

    @cached_property
    def thinness(self) -> float:
        """How much noisier than usual the figures are for having fewer values behind them."""
        return float(np.sqrt(max(np.median([each.count for each in self.past]) / max(self.now.count, 1), 1)))

    def band(self, history: ArrayLike, floor: ArrayLike, widening: float = 1.0) -> Band:
        """From a row of figures for each window. After an acceptance, older windows give rhythm but not level."""
        figures = np.array(history, dtype=float).reshape(len(self.windows), -1)
        if self.first:
            figures = self.timeline.joined(figures, self.first)
            widening *= float(np.sqrt(1 + 2 / (len(figures) - self.first)))
        return self.timeline.band(figures, floor, widening)

    def shares(self, history: ArrayLike, rows: ArrayLike) -> Band:
        """The band of shares' angles, for a window in which they are shares of this many rows."""
        return self.band(angle(history), share_noise(rows))


def share_noise(rows: ArrayLike) -> FloatArray:
    return np.asarray(np.hypot(0.5 / np.sqrt(np.maximum(rows, 1)), SHARE_FLOOR))


def _meaning(observation: Observation, path: str) -> object:
    field = observation.profile.fields.get(path)
    return field and (field.kind, field.unit, field.blurred)
