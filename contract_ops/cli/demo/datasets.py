"""Generate the demo's four datasets, and write them as they had been delivered by a given time.

Orders and events have faults for the monitor to find, and revenue is built from the orders.
Flights are real data, and have none.
"""

from __future__ import annotations

import uuid
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

SEED = 13
HISTORY_DAYS = 63

# The faults, by how long before now each began.
ORDERS_STALL_AGE = timedelta(days=4)
ORDERS_STALL_DURATION = timedelta(hours=11)
ORDERS_IN_EUROS_AGE = timedelta(days=2)  # before the start of today; until then, totals were in cents
ORDERS_EMPTY_SHARE = 0.08  # of those from France in the same days, whose quantity is 0
EVENTS_RENAME_AGE = timedelta(days=1)
EVENTS_STALL_AGE = timedelta(hours=6)

_HOUR_WEIGHTS = np.array([3, 2, 1, 1, 1, 2, 4, 7, 9, 10, 11, 12, 13, 12, 11, 11, 12, 14, 17, 19, 18, 13, 8, 5])
_WEEKDAY_FACTORS = (1.08, 1.02, 1.0, 0.98, 0.95, 0.85, 1.12)  # from Monday


def _random_times(random: np.random.Generator, now: datetime, rows_per_day: int) -> pd.Series[pd.Timestamp]:
    """Return sorted times up to the end of today, with a daily and a weekly rhythm."""
    days = pd.date_range(end=pd.Timestamp(now).floor("D"), periods=HISTORY_DAYS)
    sizes = [int(rows_per_day * _WEEKDAY_FACTORS[day.weekday()] * random.normal(1, 0.03)) for day in days]
    hours = random.choice(24, sum(sizes), p=_HOUR_WEIGHTS / _HOUR_WEIGHTS.sum())
    seconds = pd.to_timedelta(hours * 3600 + random.integers(3600, size=len(hours)), unit="s")
    return pd.Series(days.repeat(sizes) + seconds).sort_values(ignore_index=True)


def generate_orders(now: datetime) -> pd.DataFrame:
    """Return a shop's orders. In the last days, `total_cents` holds euros, and some from France have no items."""
    random = np.random.default_rng(SEED)
    placed = _random_times(random, now, rows_per_day=1200)
    size = len(placed)
    quantity = random.geometric(0.6, size)
    prices = np.round(random.lognormal(3.3, 0.7, 300)) * 100 + 99
    total = quantity * random.choice(prices, size)
    in_euros = placed >= pd.Timestamp(now).floor("D") - ORDERS_IN_EUROS_AGE
    email = pd.Series([f"customer{number}@example.com" for number in random.integers(20_000, size=size)])
    orders = pd.DataFrame(
        {
            "order_id": [f"ORD-{number:07d}" for number in range(size)],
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


def build_revenue(orders: pd.DataFrame, until: datetime) -> pd.DataFrame:
    """Return each country's revenue on each day that has ended by `until`, without the orders that have no items."""
    counted = orders[(orders["placed_at"] < pd.Timestamp(until).floor("D")) & (orders["quantity"] >= 1)]
    by_day = counted.assign(day=counted["placed_at"].dt.date).groupby(["day", "country"], as_index=False)
    return by_day.agg(revenue_cents=("total_cents", "sum"))


def generate_events(now: datetime) -> pd.DataFrame:
    """Return an app's analytics events."""
    random = np.random.default_rng(SEED + 1)
    occurred = _random_times(random, now, rows_per_day=700)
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


def load_flights(extract: Path, now: datetime) -> pd.DataFrame:
    """Return the sample of real flights, moved forward in time so that it reaches past now.

    It moves by whole weeks, which keeps each flight on its weekday and at its time on the New York clock.
    """
    frame = pd.read_parquet(extract)
    age = _to_new_york_time(now) - frame["scheduled_at"].max()
    shift = timedelta(weeks=age // timedelta(weeks=1) + 1)
    return frame.assign(scheduled_at=frame["scheduled_at"] + shift)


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

    def __init__(self, folder: Path, flights_extract: Path, now: datetime) -> None:
        self._folder = folder
        self._now = now
        self._frames = {
            "orders": generate_orders(now),
            "events": generate_events(now),
            "flights": load_flights(flights_extract, now),
        }
        self._written_rows: dict[Path, int] = {}

    def deliver_until(self, time: datetime) -> None:
        """Write the rows that had arrived by `time`. None arrive while a dataset's load is stalled."""
        stall_start = self._now - ORDERS_STALL_AGE
        are_orders_stalled = stall_start <= time < stall_start + ORDERS_STALL_DURATION
        self._write_dataset("orders", "placed_at", stall_start if are_orders_stalled else time)
        self._write_dataset("events", "occurred_at", min(time, self._now - EVENTS_STALL_AGE))
        self._write_dataset("flights", "scheduled_at", _to_new_york_time(time))

    def deliver_revenue(self, time: datetime) -> None:
        """Write the revenue mart, in one file, as the night before `time` left it."""
        (self._folder / "revenue").mkdir(parents=True, exist_ok=True)
        build_revenue(self._frames["orders"], time).to_parquet(self._folder / "revenue" / "daily.parquet", index=False)

    def _write_dataset(self, name: str, time_column: str, until: datetime) -> None:
        """Write the file of each day that has gained rows by `until`."""
        frame = self._frames[name]
        (self._folder / name).mkdir(parents=True, exist_ok=True)
        arrived = frame[frame[time_column] <= until]
        for _, rows in arrived.groupby(arrived[time_column].dt.floor("D")):
            day = rows[time_column].iloc[0].date()
            path = self._folder / name / f"{day}.{'csv' if name == 'events' else 'parquet'}"
            if self._written_rows.get(path) == len(rows):
                continue
            self._written_rows[path] = len(rows)
            if name == "events":
                self._write_events(rows, day, path)
            else:
                rows.to_parquet(path, index=False)

    def _write_events(self, rows: pd.DataFrame, day: date, path: Path) -> None:
        """Write a day of events as CSV. In the newest files, the producer has renamed a column."""
        if day >= (self._now - EVENTS_RENAME_AGE).date():
            rows = rows.rename(columns={"event_type": "event_name"})
        rows.to_csv(path, index=False)
