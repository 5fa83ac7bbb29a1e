"""Have a server count and hash a table's rows in steps of time, and find each step's window.

The steps repeat at least daily, and no window's edge falls inside one. So the server needs no calendar and no time
zones, and cannot disagree with the engine about where a row belongs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa

from contract_ops.contracts.durations import SECONDS_PER_DAY
from contract_ops.contracts.model import Contract, Field, FieldPath, WindowSpec
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.duckdb.casting.datetimes import cast_native_time
from contract_ops.engines.duckdb.casting.expressions import RawValue
from contract_ops.engines.time_buckets import EARLIEST_TIME, LATEST_TIME, ZONE_OFFSET_STEP_SECONDS, TimeBuckets
from contract_ops.model.results import Window
from contract_ops.model.surveys import WindowDigest
from contract_ops.rules.plan import plan_rules
from contract_ops.sources.databases.columns import TIME_KINDS, Column, Kind
from contract_ops.sources.databases.table import DatabaseTable
from contract_ops.sources.model import ColumnForm, Source

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

_ORIGIN = datetime(1, 1, 1, tzinfo=UTC)  # steps are counted from here, as servers round a negative quotient differently
_ORIGIN_TO_EPOCH = (EPOCH - _ORIGIN) // MICROSECOND
_ZONE_MARGIN = timedelta(days=1)
_YEARS_OF_USUAL_OFFSETS = range(1970, 2038)

StepRange = tuple[int, int]  # `[first, end)`, in numbers of steps


@dataclass(frozen=True)
class Step:
    """The rows of one step of time. `start` and `newest` are as the engine reads the time column."""

    number: int
    digest: WindowDigest
    start: datetime
    newest: datetime
    window: Window | None  # None for a time that is a placeholder


@dataclass(frozen=True)
class TimeColumn:
    """A column whose every valid time the server and the engine read alike."""

    field: Field
    column: Column
    kind: Kind
    microseconds_sql: str
    unknown_sql: str  # 1 for a row whose time only the engine can read, and otherwise 0

    @classmethod
    def find(cls, table: DatabaseTable, field_path: FieldPath) -> TimeColumn | None:
        """Return the column of a date or timestamp field, unless it is nested, absent or of an unsuitable type."""
        field, database = field_path[-1], table.database
        column = table.column_of(field)
        if column is None or field.type not in ("date", "timestamp"):
            return None
        kind, microseconds = database.time_kind(column, field), database.microseconds_sql(column, field)
        suits = field.type == "date" or field.accepts_dates if kind is Kind.DATE else field.type == "timestamp"
        if kind not in TIME_KINDS or not suits or microseconds is None:
            return None
        unknown = database.unknown_time_sql(column)
        unknown_sql = f"CASE WHEN {microseconds} IS NULL AND {unknown} THEN 1 ELSE 0 END" if unknown else "0"
        return cls(field, column, kind, microseconds, unknown_sql)

    @property
    def is_local(self) -> bool:
        """Whether the stored values are the wall clock of a zone other than UTC."""
        return self.field.type == "timestamp" and self.kind is not Kind.INSTANT and self.field.timezone != "UTC"


class _Grid(NamedTuple):
    """Where steps begin: at each of the `cuts` within every `period`. Both are in seconds."""

    period: int
    cuts: Sequence[int] = (0,)

    @classmethod
    def of_zone(cls, spec: WindowSpec) -> _Grid:
        """Return the grid that has the edges of the windows under each of their zone's usual offsets."""
        period, zone = math.gcd(spec.every.seconds, SECONDS_PER_DAY), ZoneInfo(spec.timezone)
        offsets = {zone.utcoffset(datetime(year, month, 1)) for year in _YEARS_OF_USUAL_OFFSETS for month in (1, 7)}
        cuts = {-int(offset.total_seconds()) % period for offset in offsets if offset is not None}
        return cls(period, sorted(cut for cut in cuts if cut % ZONE_OFFSET_STEP_SECONDS == 0) or [0])

    def start_of(self, number: int) -> timedelta:
        """Return how long after the origin a step begins. A time's step is the sum of its periods since each cut."""
        periods, index = divmod(number + len(self.cuts) - 1, len(self.cuts))
        return timedelta(seconds=periods * self.period + self.cuts[index])


class TimeSteps:
    """The steps of one table's time column."""

    def __init__(self, source: Source, table: DatabaseTable, time: TimeColumn, spec: WindowSpec) -> None:
        self.table = table
        self.time = time
        self._source = source
        self._buckets = TimeBuckets(spec, time.field)
        self._fine_grid = _Grid(math.gcd(self._buckets.seconds, ZONE_OFFSET_STEP_SECONDS))  # which suits any offset
        if time.kind is Kind.DATE:
            self._grid = _Grid(SECONDS_PER_DAY)
        else:
            self._grid = self._fine_grid if time.is_local else _Grid.of_zone(spec)

    @property
    def number_sql(self) -> str:
        """The server's SQL for the number of a row's step, which is null if the row has no valid time."""
        return self._number_sql(self.time.microseconds_sql)

    def align_with(self, periods: Sequence[Window]) -> None:
        """Shorten the steps until none crosses an edge of some periods, which need not be windows."""
        others = [period for period in periods if period != self.window_at(period.start)]
        if others and self.time.kind is not Kind.DATE:  # a step of dates holds only one value
            edges = (int(edge.timestamp()) for period in others for edge in (period.start, period.end))
            self._grid = self._fine_grid = _Grid(math.gcd(self._fine_grid.period, *edges))

    def summarise(self, hashed: Sequence[Column], within: StepRange | None = None) -> list[Step] | None:
        """Return the steps that have rows, with a hash of some columns. None if only the engine can read a time."""
        steps = self._query_steps(hashed, within)
        if steps is None or all(step.window == self.window_at(step.newest) for step in steps):
            return steps
        if within:
            return None
        self._grid = self._fine_grid  # some rows are from a time when the zone had another offset
        return self._query_steps(hashed, None)

    def _query_steps(self, hashed: Sequence[Column], within: StepRange | None) -> list[Step] | None:
        """Have the server group the rows by the present grid."""
        database = self.table.database
        row_hash = database.row_hash_sql(hashed) if hashed else None
        values = f"{self.time.microseconds_sql} AS t, {self.time.unknown_sql} AS u, {row_hash or 0} AS h"
        rows = f"SELECT {values} FROM {self.table.relation}" + (f" WHERE {self.inside_sql([within])}" if within else "")
        numbered = f"SELECT {self._number_sql('t')} AS s, t, u, h FROM ({rows}) timed"
        aggregates = f"COUNT(*) AS n, {database.sum_sql('h')} AS total, MAX(t) AS newest, MAX(u) AS unread"
        groups = self.table.summarise(f"SELECT s, {aggregates} FROM ({numbered}) numbered GROUP BY s")
        if any(is_unknown for *_, is_unknown in groups):
            return None
        found = {
            number: (WindowDigest(count or 0, hash_sum or 0), EPOCH + (newest or 0) * MICROSECOND)
            for number, count, hash_sum, newest, _ in groups
            if number is not None and self._may_have_window(number)
        }
        steps = []
        for number, start in self.find_starts(sorted(found)).items():
            digest, newest = found[number]
            steps.append(
                Step(number, digest, start, start + (newest - self._stored_start(number)), self.window_at(start))
            )
        return steps

    def find_starts(self, numbers: Sequence[int]) -> dict[int, datetime]:
        """Return the time at which each step begins, as the engine reads it. Steps far from any window are left out."""
        starts = {number: self._stored_start(number) for number in numbers if self._may_have_window(number)}
        if not (self.time.is_local and starts):
            return starts
        stored = pa.array(starts.values(), pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
        staged = self._source.stage("FROM incoming", pa.table({"number": list(starts), "start": stored}))
        raw = RawValue("start", ColumnForm.NATIVE, staged, duckdb.sqltype("TIMESTAMP"))
        in_utc, _ = cast_native_time(raw, self.time.field)
        found = self._source.connection.execute(f"SELECT number, epoch_us({in_utc}) FROM {staged} ORDER BY number")
        return {number: EPOCH + microseconds * MICROSECOND for number, microseconds in found.fetchall()}

    def window_at(self, start: datetime) -> Window | None:
        """Return the window of the step that begins at a time."""
        if not EARLIEST_TIME <= start < LATEST_TIME:
            return None
        return self._buckets.window_of((start - EPOCH) // timedelta(seconds=self._buckets.seconds))

    def inside_sql(self, ranges: Sequence[StepRange]) -> str:
        """Return a condition for the rows in some ranges of steps. It is the opposite of `outside_sql`."""
        inside = " OR ".join(f"({self._compare('>=', first)} AND {self._compare('<', end)})" for first, end in ranges)
        return f"(({inside}) AND NOT ({self._no_time_sql}))"

    def narrow_inside_sql(self, ranges: Sequence[StepRange]) -> str:
        """Return `inside_sql` for ranges that are close together, behind a quicker test if the server has one."""
        start, end = self._stored_start(ranges[0][0]), self._stored_start(ranges[-1][1])
        near = self.table.database.near_time_sql(self.time.column, start, end)
        return f"{near} AND {self.inside_sql(ranges)}" if near else self.inside_sql(ranges)

    def outside_sql(self, ranges: Sequence[StepRange]) -> str:
        """Return a condition for the rows in none of some ordered ranges of steps, with those that have no time."""
        gaps = zip((end for _, end in ranges), (first for first, _ in ranges[1:]), strict=False)
        conditions = [
            self._compare("<", ranges[0][0]),
            *(f"({self._compare('>=', first)} AND {self._compare('<', end)})" for first, end in gaps),
            self._compare(">=", ranges[-1][1]),
            self._no_time_sql,
        ]
        return f"({' OR '.join(conditions)})"

    @property
    def _no_time_sql(self) -> str:
        """A condition for the rows that have no valid time."""
        return self.table.database.no_time_sql(self.time.column, self.time.field)

    def _compare(self, operator: str, number: int) -> str:
        """Return a condition that compares a row's time with the start of a step."""
        time = self.time
        return self.table.database.compare_time_sql(time.column, time.field, operator, self._stored_start(number))

    def _number_sql(self, microseconds: str) -> str:
        """Return SQL for the number of a time's step."""
        divide, period = self.table.database.divide_sql, self._grid.period * 10**6
        periods = (divide(f"({microseconds} + {_ORIGIN_TO_EPOCH - cut * 10**6})", period) for cut in self._grid.cuts)
        return f"({' + '.join(periods)})"

    def _stored_start(self, number: int) -> datetime:
        """Return the start of a step as the column stores it, read as UTC."""
        return _ORIGIN + self._grid.start_of(number)

    def _may_have_window(self, number: int) -> bool:
        """Return whether a step is near enough to the times that have windows to be converted safely."""
        earliest, latest = EARLIEST_TIME - _ZONE_MARGIN - _ORIGIN, LATEST_TIME + _ZONE_MARGIN - _ORIGIN
        return earliest <= self._grid.start_of(number) < latest


def list_measured_columns(contract: Contract, table: DatabaseTable) -> list[Column]:
    """Return the columns that can affect a result, or none if the server cannot hash them."""
    has_sql_rule = any(rule.kind is MeasureKind.SQL for rule in plan_rules(contract))  # which may name any column
    columns = [column for column in table.columns if has_sql_rule or table.field_of(column)]
    return columns if table.database.row_hash_sql(columns) else []


def list_surveyed_columns(contract: Contract, time: TimeColumn, table: DatabaseTable) -> list[Column]:
    """Return the columns that are hashed in every row at every run. An `updatedColumn` spares the server the rest."""
    measured = list_measured_columns(contract, table)
    declared = contract.window.updated_column_of(table.declared) if contract.window else None
    updated = TimeColumn.find(table, declared.field_path) if declared else None
    return [time.column, updated.column] if measured and updated and updated.column.kind in TIME_KINDS else measured


def describe_columns(columns: Sequence[Column]) -> list[tuple[str, str, str | None]]:
    """Return the names and types of some hashed columns, without which equal hashes do not show equal rows."""
    return [(column.name, str(column.arrow_type), column.stored_type) for column in columns]
