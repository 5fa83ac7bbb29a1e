"""Group rows by window in SQL when the windows are not known beforehand.

Finding a time's window takes a calendar, which is slow in SQL. So SQL groups the rows into *buckets*: equal steps of
UTC time, short enough that no window's edge falls inside one. Python then finds each bucket's window.
"""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from contract_ops.contracts.durations import SECONDS_PER_DAY
from contract_ops.contracts.model import Field, WindowSpec
from contract_ops.model.results import Window
from contract_ops.rules.windows import window_at

# A time outside these is a placeholder, such as 0001-01-01 or infinity, and belongs to no window.
EARLIEST_TIME = datetime(1000, 1, 1, tzinfo=UTC)
LATEST_TIME = datetime(9000, 1, 1, tzinfo=UTC)

ZONE_OFFSET_STEP_SECONDS = 900  # every time zone's offset is a multiple of this
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class TimeBuckets:
    """The buckets of one time column. Bucket n begins n times `seconds` after the start of 1970."""

    def __init__(self, spec: WindowSpec, time_column: Field) -> None:
        self._spec = spec
        self._holds_dates = time_column.type == "date"
        self._last_window: Window | None = None
        self.seconds = SECONDS_PER_DAY
        if not self._holds_dates:
            step = SECONDS_PER_DAY if spec.timezone == "UTC" else ZONE_OFFSET_STEP_SECONDS
            self.seconds = math.gcd(spec.every.seconds, step)

    def bucket_sql(self, time: str) -> str:
        """Return DuckDB SQL for the bucket of a date or timestamp. It is null for a time that belongs to no window."""
        microseconds = f"epoch_us({time})"
        earliest, latest = (int(bound.timestamp()) * 10**6 for bound in (EARLIEST_TIME, LATEST_TIME))
        size = self.seconds * 10**6
        # Counting from the earliest time keeps the division positive, where it rounds down.
        bucket = f"({microseconds} - ({earliest})) // {size} + ({earliest // size})"
        return f"CASE WHEN {microseconds} >= {earliest} AND {microseconds} < {latest} THEN {bucket} END"

    def window_of(self, bucket: int) -> Window:
        """Return the window that a bucket lies in. Asking for buckets in order is quickest."""
        start = _EPOCH + timedelta(seconds=bucket * self.seconds)
        if self._holds_dates:  # a date names a day of the window's own calendar
            start = start.replace(tzinfo=ZoneInfo(self._spec.timezone)).astimezone(UTC)
        if not (self._last_window and self._last_window.start <= start < self._last_window.end):
            self._last_window = window_at(self._spec, start)
        return self._last_window
