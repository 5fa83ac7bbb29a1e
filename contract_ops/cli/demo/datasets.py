"""Generate the demo's four datasets, and write them as they had been delivered by a given time.

Orders and events have faults for the monitor to find, and revenue is built from the orders.
Flights are real data, and have none. All of it follows from the time at which the demo was built, and asking for later
rows changes no earlier one.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from contract_ops.common.atomic_files import atomic_write

SEED = 13
HISTORY_DAYS = 63

FLIGHTS_REPEATED = timedelta(weeks=4)  # at the end of the sample, once the demo has outlasted it

# The faults, by how long before the demo was built each began.
ORDERS_STALL_AGE = timedelta(days=4)
ORDERS_STALL_DURATION = timedelta(hours=11)
ORDERS_IN_EUROS_AGE = timedelta(days=2)  # before the start of that day; until then, totals were in cents
ORDERS_EMPTY_SHARE = 0.08  # of those from France in the same days, whose quantity is 0
EVENTS_RENAME_AGE = timedelta(days=1)
EVENTS_DELAY = timedelta(hours=6)  # the load stalls at first, and then stays this far behind

_ANY_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
_HOUR_WEIGHTS = np.array([3, 2, 1, 1, 1, 2, 4, 7, 9, 10, 11, 12, 13, 12, 11, 11, 12, 14, 17, 19, 18, 13, 8, 5])
_WEEKDAY_FACTORS = (1.08, 1.02, 1.0, 0.98, 0.95, 0.85, 1.12)  # from Monday


def _list_stretches(built_at: datetime, until: datetime) -> list[datetime]:
    """Return a time on the last day of each stretch of days that is generated at once, up to the one with `until`."""
    count = math.ceil((until.date() - built_at.date()).days / HISTORY_DAYS) + 1
    return [built_at + timedelta(days=HISTORY_DAYS * number) for number in range(count)]


def _random_times(random: np.random.Generator, last_day: datetime, rows_per_day: int) -> pd.Series[pd.Timestamp]:
    """Return the sorted times of one stretch of days, with a daily and a weekly rhythm."""
    days = pd.date_range(end=pd.Timestamp(last_day).floor("D"), periods=HISTORY_DAYS)
    sizes = [int(rows_per_day * _WEEKDAY_FACTORS[day.weekday()] * random.normal(1, 0.03)) for day in days]
    hours = random.choice(24, sum(sizes), p=_HOUR_WEIGHTS / _HOUR_WEIGHTS.sum())
    seconds = pd.to_timedelta(hours * 3600 + random.integers(3600, size=len(hours)), unit="s")
    return pd.Series(days.repeat(sizes) + seconds).sort_values(ignore_index=True)


def generate_orders(built_at: datetime, until: datetime) -> pd.DataFrame:
    """Return a shop's orders. In the last days, `total_cents` holds euros, and some from France have no items."""
    random = np.random.default_rng(SEED)

    @cache
    def draw_prices() -> NDArray[np.float64]:
        """Return the shop's prices, which never change."""
        return np.round(random.lognormal(3.3, 0.7, 300)) * 100 + 99

    def generate_stretch(last_day: datetime) -> pd.DataFrame:
        """Return the orders of one stretch of days, without their ids."""
        placed = _random_times(random, last_day, rows_per_day=1200)
        size = len(placed)
        quantity = random.geometric(0.6, size)
        total = quantity * random.choice(draw_prices(), size)
        in_euros = placed >= pd.Timestamp(built_at).floor("D") - ORDERS_IN_EUROS_AGE
        email = pd.Series([f"customer{number}@example.com" for number in random.integers(20_000, size=size)])
        orders = pd.DataFrame(
            {
                "placed_at": placed,
                "status": random.choice(["placed", "shipped", "cancelled"], size, p=[0.3, 0.65, 0.05]),
                "country": random.choice(["DE", "FR", "NL", "AT", "ES"], size, p=[0.45, 0.2, 0.15, 0.1, 0.1]),
                "quantity": quantity,
                "total_cents": np.where(in_euros, np.round(total / 100), total).astype(int),
                "till_code": "WEB",
                "email": email.mask(random.random(size) < 0.15),
            }
        )
        is_empty = in_euros & (orders["country"] == "FR") & (random.random(size) < ORDERS_EMPTY_SHARE)
        return orders.assign(quantity=orders["quantity"].mask(is_empty, 0))

    orders = pd.concat(map(generate_stretch, _list_stretches(built_at, until)), ignore_index=True)
    orders.insert(0, "order_id", [f"ORD-{number:07d}" for number in range(len(orders))])
    return orders


def build_revenue(orders: pd.DataFrame, until: datetime) -> pd.DataFrame:
    """Return each country's revenue on each day that has ended by `until`, without the orders that have no items."""
    counted = orders[(orders["placed_at"] < pd.Timestamp(until).floor("D")) & (orders["quantity"] >= 1)]
    by_day = counted.assign(day=counted["placed_at"].dt.date).groupby(["day", "country"], as_index=False)
    return by_day.agg(revenue_cents=("total_cents", "sum"))


def generate_events(built_at: datetime, until: datetime) -> pd.DataFrame:
    """Return an app's analytics events."""
    random = np.random.default_rng(SEED + 1)
    stretches = (_generate_stretch_of_events(random, last_day) for last_day in _list_stretches(built_at, until))
    return pd.concat(stretches, ignore_index=True)


def _generate_stretch_of_events(random: np.random.Generator, last_day: datetime) -> pd.DataFrame:
    """Return the events of one stretch of days."""
    occurred = _random_times(random, last_day, rows_per_day=700)
    size = len(occurred)
    duration = pd.Series(random.lognormal(7, 0.9, size).astype(int), dtype="Int64")
    return pd.DataFrame(
        {
            "event_id": [str(uuid.UUID(bytes=random.bytes(16), version=4)) for _ in range(size)],
            "occurred_at": occurred,
            "user_id": [f"u{number:05d}" for number in random.integers(4000, size=size)],
            "event_type": random.choice(["view", "search", "add_to_cart", "purchase"], size, p=[0.6, 0.25, 0.1, 0.05]),
            "platform": random.choice(["ios", "android", "web"], size, p=[0.4, 0.35, 0.25]),
            "duration_ms": duration.mask(random.random(size) < 0.03),
            "campaign": pd.Series(random.choice(["search", "social", "mail"], size)).mask(random.random(size) < 0.4),
        }
    )


def load_flights(extract: Path, built_at: datetime, until: datetime) -> pd.DataFrame:
    """Return the sample of real flights, moved forward to reach past `built_at`, and repeated to reach past `until`.

    It moves by whole weeks, which keeps each flight on its weekday and at its time on the New York clock.
    """
    frame = pd.read_parquet(extract)
    age = _to_new_york_time(built_at) - frame["scheduled_at"].max()
    frame = _move_flights(frame, timedelta(weeks=age // timedelta(weeks=1) + 1))
    end = frame["scheduled_at"].max().ceil("D")
    last_weeks = frame[frame["scheduled_at"] >= end - FLIGHTS_REPEATED]
    repeats = range(1, math.ceil((_to_new_york_time(until) - end) / FLIGHTS_REPEATED) + 1)
    return pd.concat([frame, *(_move_flights(last_weeks, FLIGHTS_REPEATED * n) for n in repeats)], ignore_index=True)


def _move_flights(flights: pd.DataFrame, shift: timedelta) -> pd.DataFrame:
    """Return flights that are scheduled so much later."""
    return flights.assign(scheduled_at=flights["scheduled_at"] + shift)


def generate_query_log(now: datetime) -> pd.DataFrame:
    """Return a query log for the audit, in which each reader runs one query every day."""
    queries = {
        "revenue_dashboard": """WITH recent AS (SELECT * FROM orders WHERE placed_at >= '{day}')
            SELECT count(DISTINCT order_id), sum(total_cents) FROM recent WHERE status <> 'cancelled'""",
        "stock_forecast": "SELECT o.country, sum(o.quantity) FROM orders AS o WHERE o.placed_at >= '{day}' GROUP BY 1",
        "newsletter_export": "SELECT email FROM orders WHERE placed_at >= '{day}' AND country = 'DE'",
        "finance_report": "SELECT * FROM revenue WHERE day >= '{day}'",
        "funnel_dashboard": "SELECT * FROM events WHERE occurred_at >= '{day}'",
        "punctuality_report": "SELECT * FROM flights WHERE scheduled_at >= '{day}'",
    }
    times = pd.date_range(end=now - timedelta(hours=1), periods=HISTORY_DAYS).floor("s")
    runs = [(time, user, text.format(day=time.date())) for time in times for user, text in queries.items()]
    return pd.DataFrame(runs, columns=["time", "user", "text"])


def _to_new_york_time(time: datetime) -> datetime:
    """Return what the clock in New York shows at this time, without a time zone, as the flights have it."""
    return time.astimezone(ZoneInfo("America/New_York")).replace(tzinfo=None)


class DemoLake:
    """A folder with one file a day for each dataset, which fills up as simulated time passes."""

    def __init__(self, folder: Path, flights_extract: Path, built_at: datetime, until: datetime) -> None:
        """Generate the rows of a demo that was built at one time, for deliveries up to another."""
        self._folder = folder
        self._built_at = built_at
        self._frames = {
            "orders": generate_orders(built_at, until),
            "events": generate_events(built_at, until),
            "flights": load_flights(flights_extract, built_at, until),
        }
        self._written_rows: dict[Path, int] = {}

    def remove_files(self) -> None:
        """Remove the daily files of any earlier demo, and no other file."""
        for name in self._frames:
            for path in (self._folder / name).glob(f"{_ANY_DAY}.{_format_of(name)}"):
                path.unlink()

    def keep_files_until(self, time: datetime) -> None:
        """Take the files that are there as delivered by `time`, so that only those that gain rows are written again."""
        self._written_rows = {path: len(rows) for path, rows in self._list_files(time) if path.exists()}

    def deliver_until(self, time: datetime) -> None:
        """Write the file of each day that has gained rows by `time`."""
        for path, rows in self._list_files(time):
            if self._written_rows.get(path) != len(rows):
                self._written_rows[path] = len(rows)
                self._write(rows, path)

    def deliver_revenue(self, time: datetime) -> None:
        """Write the revenue mart, in one file, as the night before `time` left it."""
        self._write(build_revenue(self._frames["orders"], time), self._folder / "revenue" / "daily.parquet")

    def _list_files(self, time: datetime) -> Iterator[tuple[Path, pd.DataFrame]]:
        """Yield each daily file with the rows that had arrived by `time`. None arrive while a load is stalled."""
        stall_start = self._built_at - ORDERS_STALL_AGE
        are_orders_stalled = stall_start <= time < stall_start + ORDERS_STALL_DURATION
        arrivals = {
            "orders": ("placed_at", stall_start if are_orders_stalled else time),
            "events": ("occurred_at", min(time, max(time, self._built_at) - EVENTS_DELAY)),
            "flights": ("scheduled_at", _to_new_york_time(time)),
        }
        for name, (time_column, until) in arrivals.items():
            frame = self._frames[name]
            arrived = frame[frame[time_column] <= until]
            for _, rows in arrived.groupby(arrived[time_column].dt.floor("D")):
                yield self._folder / name / f"{rows[time_column].iloc[0].date()}.{_format_of(name)}", rows

    def _write(self, rows: pd.DataFrame, path: Path) -> None:
        """Write one file, whole or not at all. In the newest files of events, the producer has renamed a column."""
        with atomic_write(path) as partial:
            if path.suffix == ".parquet":
                rows.to_parquet(partial, index=False)
            elif date.fromisoformat(path.stem) >= (self._built_at - EVENTS_RENAME_AGE).date():
                rows.rename(columns={"event_type": "event_name"}).to_csv(partial, index=False)
            else:
                rows.to_csv(partial, index=False)


def _format_of(dataset: str) -> str:
    """Return the extension of a dataset's files."""
    return "csv" if dataset == "events" else "parquet"
