"""Find the column that dates a table's rows, and the window, volume and freshness that its past supports."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from contract_ops.common import sql
from contract_ops.contracts.durations import parse_period
from contract_ops.contracts.model import Field, ResolvedField, WindowSpec
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.model.results import Window
from contract_ops.rules.windows import windows_to_measure

MIN_WINDOWS = 7
HEADROOM = 2  # a limit lies this many times beyond the worst that was seen

_PERIODS = ("P1D", "PT1H", "P1W", "P1M")  # in order of preference
_FILLED = 0.6  # of the windows; a weekday feed fills 0.71 of days, less its holidays
_EVENT_WORDS = re.compile("creat|occur|event|load|ingest|record|placed|observ|time|_at$|^ts$", re.IGNORECASE)
_OTHER_WORDS = re.compile("birth|dob|expir|due|until|updat|modif", re.IGNORECASE)


@dataclass(frozen=True)
class Cadence:
    field: Field
    every: str
    windows: list[Window]
    rows: list[int]  # in each window
    longest_gap: timedelta


def find_rhythm(relation: Relation) -> Cadence | None:
    """Leaves the relation cut into the rhythm's windows."""
    dated = [field for field in relation.table.fields if field.type in ("timestamp", "date")]
    dated.sort(key=lambda f: (bool(_OTHER_WORDS.search(f.name)), f.type == "date", not _EVENT_WORDS.search(f.name)))
    for field in (field for field in dated if not re.search("birth|dob", field.name, re.IGNORECASE)):
        for every in _PERIODS:
            if rhythm := _tried(relation, field, every):
                return rhythm
    return None


def _tried(relation: Relation, field: Field, every: str) -> Cadence | None:
    value, execute = relation.locate((field,)).cell.value, relation.connection.execute
    first, last, undated = execute(
        f"SELECT min(epoch_us({value})), max(epoch_us({value})), count(*) - count({value}) FROM {relation.sql}"
    ).fetchall()[0]
    # A column that runs far ahead of the clock holds plans or deadlines, not arrivals.
    if first is None or undated or last / 1e6 > (datetime.now(UTC) + timedelta(days=1)).timestamp():
        return None
    windowing = WindowSpec(columns=(ResolvedField(relation.table, (field,)),), every=parse_period(every))
    oldest, newest = sql.from_microseconds(first), sql.from_microseconds(last)
    windows = [
        w for w in windows_to_measure(windowing, max(newest, datetime(1000, 1, 1, tzinfo=UTC)), ()) if w.end > oldest
    ]
    if len(windows) < MIN_WINDOWS:
        return None
    relation.assign_windows(windowing, (field,), windows)
    counts = dict(execute(f"SELECT {WINDOW}, count(*) FROM {relation.sql} GROUP BY ALL").fetchall())
    rows = [counts.get(index, 0) for index in range(len(windows))]
    if sum(map(bool, rows)) < _FILLED * len(rows):
        return None
    (gap,) = execute(
        f"""SELECT max(gap) FROM (SELECT moment - lag(moment) OVER (ORDER BY moment) AS gap
            FROM (SELECT DISTINCT epoch_us({value}) // 1000000 AS moment FROM {since_first_window(relation, field)}))"""
    ).fetchall()[0]
    if len(windows) > MIN_WINDOWS and oldest > windows[0].start:  # the data begins part of the way through this one
        return Cadence(field, every, windows[1:], rows[1:], timedelta(seconds=gap))
    return Cadence(field, every, windows, rows, timedelta(seconds=gap))


def since_first_window(relation: Relation, field: Field) -> str:
    """By time, not by the window's number: DuckDB would prepare that whole search again for each file."""
    value = relation.locate((field,)).cell.value
    return f"(FROM {relation.sql} WHERE {value} >= {sql.literal(relation.windows[0].start)})"


def freshness_limit(rhythm: Cadence) -> timedelta:
    """Timestamps do not show how long a load takes to arrive, so a whole window is allowed for that."""
    hour, window = timedelta(hours=1), rhythm.windows[-1].end - rhythm.windows[-1].start
    limit = HEADROOM * rhythm.longest_gap + window
    step = timedelta(days=1) if limit > timedelta(days=2) else hour
    return math.ceil(limit / step) * step


def rounded_out(value: float, upward: bool) -> Decimal:
    """To two significant digits, away from the data."""
    exact = Decimal(str(value))
    step = Decimal(10) ** (exact.adjusted() - 1)
    return (math.ceil(exact / step) if upward else math.floor(exact / step)) * step
