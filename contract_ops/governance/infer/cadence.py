"""Find a table's time column, and the window, volume and freshness that its history supports."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from contract_ops.common import sql
from contract_ops.contracts.durations import parse_period
from contract_ops.contracts.model import Field, ResolvedField, WindowSpec
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.engines.timeline import Timeline
from contract_ops.governance.infer.names import has_word
from contract_ops.model.results import Window
from contract_ops.rules.windows import windows_to_measure

MIN_WINDOWS = 7  # of history, for a window to be proposed

_PERIODS = ("P1D", "PT1H", "P1W", "P1M")  # in order of preference
_MIN_SHARE_OF_WINDOWS_WITH_ROWS = 0.6  # a weekday feed fills 0.71 of days, less its holidays
_MAX_TIME_AHEAD = timedelta(days=1)  # a column that runs further ahead of the clock holds plans or deadlines
_EARLIEST_AS_OF = datetime(1000, 1, 1, tzinfo=UTC)  # leaves room to count windows backwards
_MAX_FRESHNESS_IN_HOURS = timedelta(days=2)  # a longer limit is rounded to days
_GAP_FACTOR = 2  # a freshness limit allows this many times the longest gap
_WEEK = timedelta(days=7)
_WEEKEND = timedelta(days=2)
_UPDATE_WORDS = "(last)?(update|modif|change|edit).*|mtime"
_EVENT_WORDS = re.compile("creat|occur|event|load|ingest|record|placed|observ|time|_at$|^ts$", re.IGNORECASE)
_CREATION_WORDS = re.compile("creat|occur|placed", re.IGNORECASE)
_NOT_EVENT_WORDS = re.compile("expir|due|until|updat|modif", re.IGNORECASE)
_BIRTH_WORDS = re.compile("birth|dob", re.IGNORECASE)


@dataclass(frozen=True)
class Cadence:
    """How regularly a table's rows arrive."""

    time_column: Field
    period: str  # the length of a window, in ISO 8601
    windows: list[Window]
    row_counts: list[int]  # one for each window
    longest_gap: timedelta  # between two rows

    @property
    def covers_a_week(self) -> bool:
        """Whether the windows last long enough to show what happens on each day of the week."""
        return self.windows[-1].end - self.windows[0].start >= _WEEK


def find_cadence(relation: Relation) -> Cadence | None:
    """Return the first time column and period that give enough windows with rows, or None if none do.

    This leaves the relation's rows assigned to the windows of that period.
    """
    for field in list_time_candidates(relation.table.fields):
        for period in _PERIODS:
            if cadence := _try_period(relation, field, period):
                return cadence
    return None


def list_time_candidates(fields: Sequence[Field]) -> list[Field]:
    """Return the fields that may say when a row came about, the likeliest first."""
    times = [field for field in fields if field.type in ("timestamp", "date") and not _BIRTH_WORDS.search(field.name)]
    return sorted(times, key=_time_column_rank)


def find_updated_column(relation: Relation, time_column: Field) -> Field | None:
    """Return a column that is named like the time of a row's last change, and is never before the row's own time."""
    candidates = [
        field
        for field in relation.table.fields
        if field.type in ("timestamp", "date")
        and field is not time_column
        and has_word(field, _UPDATE_WORDS)
        and not has_word(field, "next|first|due")
    ]
    latest = sql.literal(datetime.now(UTC) + _MAX_TIME_AHEAD)
    for field in sorted(candidates, key=lambda field: field.type == "date"):
        precision = "DATE" if field.type == "date" else "TIMESTAMP"
        updated, created = (f"CAST({relation.locate((f,)).cell.value} AS {precision})" for f in (field, time_column))
        query = f"SELECT bool_and({updated} BETWEEN {created} AND {latest}) FROM {relation.sql}"
        if relation.connection.execute(query).fetchall()[0][0]:
            return field
    return None


def recent_rows_sql(relation: Relation, time_column: Field) -> str:
    """Return a subquery for the rows from the start of the relation's first window on.

    It selects by time, not by the window's number: DuckDB would prepare that whole search again for each file.
    """
    time_sql = relation.locate((time_column,)).cell.value
    return f"(FROM {relation.sql} WHERE {time_sql} >= {sql.literal(relation.windows[0].start)})"


def propose_freshness_limit(cadence: Cadence) -> timedelta:
    """Return a freshness limit well beyond the longest gap between rows, in whole hours or days.

    Timestamps do not show how long a load takes to arrive, so a whole window is added for that. A history of
    less than a week may not show a pause at weekends, so that is added too.
    """
    last_window = cadence.windows[-1]
    limit = _GAP_FACTOR * cadence.longest_gap + (last_window.end - last_window.start)
    if not cadence.covers_a_week:
        limit += _WEEKEND
    step = timedelta(days=1) if limit > _MAX_FRESHNESS_IN_HOURS else timedelta(hours=1)
    return math.ceil(limit / step) * step


def _time_column_rank(field: Field) -> tuple[bool, ...]:
    """Return a sort key that puts first the fields that most likely say when a row came about."""
    return (
        bool(_NOT_EVENT_WORDS.search(field.name)),
        field.type == "date",
        not _CREATION_WORDS.search(field.name),
        not _EVENT_WORDS.search(field.name),
    )


def _try_period(relation: Relation, time_column: Field, period: str) -> Cadence | None:
    """Return the cadence that a time column and a period give, or None if too few of its windows have rows."""
    time_range = _find_time_range(relation, time_column)
    if not time_range:
        return None
    oldest, newest = time_range
    spec = WindowSpec(columns=(ResolvedField(relation.table, (time_column,)),), every=parse_period(period))
    windows = [window for window in windows_to_measure(spec, max(newest, _EARLIEST_AS_OF), ()) if window.end > oldest]
    if len(windows) < MIN_WINDOWS:
        return None
    relation.assign_scopes(Timeline(spec, (time_column,), windows))
    row_counts = _count_rows_by_window(relation, len(windows))
    if sum(map(bool, row_counts)) < _MIN_SHARE_OF_WINDOWS_WITH_ROWS * len(windows):
        return None
    # If the data begins part of the way through the first window, its count would understate the volume.
    if len(windows) > MIN_WINDOWS and oldest > windows[0].start:
        windows = windows[1:]
        row_counts = row_counts[1:]
    return Cadence(time_column, period, windows, row_counts, _find_longest_gap(relation, time_column))


def _find_time_range(relation: Relation, field: Field) -> tuple[datetime, datetime] | None:
    """Return a column's oldest and newest times, or None if it is empty, has nulls, or runs ahead of the clock."""
    time_sql = relation.locate((field,)).cell.value
    aggregates = f"min(epoch_us({time_sql})), max(epoch_us({time_sql})), count(*) - count({time_sql})"
    oldest, newest, null_count = relation.connection.execute(f"SELECT {aggregates} FROM {relation.sql}").fetchall()[0]
    if oldest is None or null_count or newest / 1e6 > (datetime.now(UTC) + _MAX_TIME_AHEAD).timestamp():
        return None
    return sql.from_microseconds(oldest), sql.from_microseconds(newest)


def _count_rows_by_window(relation: Relation, window_count: int) -> list[int]:
    """Return the number of rows in each of the windows that the relation's rows are assigned to."""
    counts = dict(relation.connection.execute(f"SELECT {WINDOW}, count(*) FROM {relation.sql} GROUP BY ALL").fetchall())
    return [counts.get(index, 0) for index in range(window_count)]


def _find_longest_gap(relation: Relation, time_column: Field) -> timedelta:
    """Return the longest time between two successive recent rows, in whole seconds."""
    time_sql = relation.locate((time_column,)).cell.value
    moments = f"SELECT DISTINCT epoch_us({time_sql}) // 1000000 AS moment FROM {recent_rows_sql(relation, time_column)}"
    gaps = f"SELECT moment - lag(moment) OVER (ORDER BY moment) AS gap FROM ({moments})"
    (seconds,) = relation.connection.execute(f"SELECT max(gap) FROM ({gaps})").fetchall()[0]
    return timedelta(seconds=seconds)
