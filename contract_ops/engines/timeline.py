"""Say which scope each time belongs to: a closed window, an open one, or none.

An engine gives every row a *scope index*. From 0 up, that is an index into `Timeline.scopes`. The two negative ones
below stand for rows that no windowed rule is measured on.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from itertools import pairwise
from zoneinfo import ZoneInfo

from contract_ops.contracts.model import Field, FieldPath, WindowSpec
from contract_ops.engines.time_buckets import TimeBuckets
from contract_ops.model.measurements import NO_WINDOW, Scope
from contract_ops.model.results import Window
from contract_ops.rules.windows import midnight_of

NOT_ASKED = -1  # the row is in a closed window that was not asked for
NOT_YET = -2  # the row is dated after `as_of` but not after the real time, so it does not exist yet

_SMALLEST_STEP = timedelta(microseconds=1)


@dataclass(frozen=True)
class Timeline:
    """The scopes in which one table is measured, by the field at `time_path`."""

    spec: WindowSpec
    time_path: FieldPath
    windows: Sequence[Window]  # closed ones, oldest first, maybe with gaps
    open_windows: Sequence[Window] = ()  # without any, the rows that have no window are not measured either
    not_yet: tuple[datetime, datetime] | None = None  # `as_of`, and the real time
    left_out: Sequence[tuple[Field, Sequence[str]]] = ()  # a row with one of a field's values is `NOT_ASKED`

    @cached_property
    def all_windows(self) -> list[Window]:
        """The closed windows and then the open ones."""
        return [*self.windows, *self.open_windows]

    @cached_property
    def scopes(self) -> list[Scope]:
        """Every scope that is measured, in the order of their indexes."""
        return [*self.all_windows, NO_WINDOW] if self.open_windows else [*self.windows]

    @property
    def no_window_index(self) -> int:
        """The index of the rows that have no valid time, or that are later than all the windows."""
        return len(self.all_windows)

    @cached_property
    def gaps(self) -> list[tuple[datetime, datetime]]:
        """The periods `[start, end)` that lie between two of the windows."""
        return [(older.end, newer.start) for older, newer in pairwise(self.windows) if older.end < newer.start]

    @property
    def unbroken_since(self) -> datetime:
        """The time from which no window is left out."""
        return self.gaps[-1][1] if self.gaps else self.windows[0].start

    @cached_property
    def buckets(self) -> TimeBuckets:
        """The buckets by which rows are grouped in the windows that were not asked for."""
        return TimeBuckets(self.spec, self.time_path[-1])

    def steps(self) -> dict[datetime, int]:
        """Return, in order, each value of the time column at which the scope index changes, with the new index.

        Before the first, it is `NOT_ASKED`.
        """
        edges = {edge for window in self.all_windows for edge in (window.start, window.end)}
        edges.update(moment + _SMALLEST_STEP for moment in self.not_yet or ())
        return {self.first_value_from(edge): self._index_at(edge) for edge in sorted(edges)}

    def first_value_from(self, moment: datetime) -> datetime:
        """Return the lowest value of the time column that is not before a moment.

        A date is held as its midnight in UTC, but stands for the start of its day in the windows' zone.
        """
        if self.time_path[-1].type != "date":
            return moment
        zone = ZoneInfo(self.spec.timezone)
        day = moment.astimezone(zone).date()
        if midnight_of(day, zone) < moment:
            day += timedelta(days=1)
        return datetime.combine(day, time(), UTC)

    def first_bucket_of(self, window: Window) -> int:
        """Return the bucket in which a window begins."""
        return -(-int(self.first_value_from(window.start).timestamp()) // self.buckets.seconds)

    def windows_of(self, buckets: Collection[int]) -> dict[int, Window]:
        """Return the window of each of some buckets, oldest first."""
        return {bucket: self.buckets.window_of(bucket) for bucket in sorted(buckets)}

    def sum_by_window(self, counts_by_bucket: Mapping[int, int]) -> dict[Window, int]:
        """Return the total of each window, from those of its buckets."""
        totals: dict[Window, int] = {}
        for bucket, window in self.windows_of(counts_by_bucket).items():
            totals[window] = totals.get(window, 0) + counts_by_bucket[bucket]
        return totals

    def _index_at(self, moment: datetime) -> int:
        """Return the scope index of a valid time."""
        if self.not_yet and self.not_yet[0] < moment <= self.not_yet[1] and moment >= self.windows[-1].end:
            return NOT_YET
        # The number of windows that have ended, which is also the index of the next one.
        index = bisect_right(self.all_windows, moment, key=lambda window: window.end)
        return index if index == self.no_window_index or self.all_windows[index].start <= moment else NOT_ASKED
