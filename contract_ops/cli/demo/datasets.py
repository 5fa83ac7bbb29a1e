"""The demo's three datasets, each as it had been delivered by a given time."""

from __future__ import annotations

import uuid
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

SEED = 13
DAYS = 63
LATE_LOAD = timedelta(days=4)  # before now, when the orders export stalled
STALL = timedelta(hours=11)

_HOURLY_SHAPE = np.array([3, 2, 1, 1, 1, 2, 4, 7, 9, 10, 11, 12, 13, 12, 11, 11, 12, 14, 17, 19, 18, 13, 8, 5])
_WEEKDAY_SHAPE = (1.08, 1.02, 1.0, 0.98, 0.95, 0.85, 1.12)


def _times(random: np.random.Generator, now: datetime, daily: int) -> pd.Series[pd.Timestamp]:
    days = pd.date_range(end=pd.Timestamp(now).floor("D"), periods=DAYS)
    sizes = [int(daily * _WEEKDAY_SHAPE[day.weekday()] * random.normal(1, 0.03)) for day in days]
    hours = random.choice(24, sum(sizes), p=_HOURLY_SHAPE / _HOURLY_SHAPE.sum())
    seconds = pd.to_timedelta(hours * 3600 + random.integers(3600, size=len(hours)), unit="s")
    return pd.Series(days.repeat(sizes) + seconds).sort_values(ignore_index=True)


def orders(now: datetime) -> pd.DataFrame:
    random = np.random.default_rng(SEED)
    placed = _times(random, now, 1200)
    size = len(placed)
    quantity = random.geometric(0.6, size)
    prices = np.round(random.lognormal(3.3, 0.7, 300)) * 100 + 99
    total = quantity * random.choice(prices, size)
    in_euros = placed >= pd.Timestamp(now).floor("D") - timedelta(days=2)
    email = pd.Series([f"customer{number}@example.com" for number in random.integers(20_000, size=size)])
    return pd.DataFrame(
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


def events(now: datetime) -> pd.DataFrame:
    random = np.random.default_rng(SEED + 1)
    occurred = _times(random, now, 700)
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


def flights(extract: Path, now: datetime) -> pd.DataFrame:
    """Whole weeks keep each flight on its weekday and at its time on the New York clock."""
    frame = pd.read_parquet(extract)
    behind = new_york_clock(now) - frame["scheduled_at"].max()
    return frame.assign(scheduled_at=frame["scheduled_at"] + timedelta(weeks=behind // timedelta(weeks=1) + 1))


def query_log(now: datetime) -> pd.DataFrame:
    """Each reader's one query, run daily."""
    queries = {
        "revenue_dashboard": """WITH recent AS (SELECT * FROM orders WHERE placed_at >= '{day}')
            SELECT count(DISTINCT order_id), sum(total_cents) FROM recent WHERE status <> 'cancelled'""",
        "stock_forecast": "SELECT o.country, sum(o.quantity) FROM orders AS o WHERE o.placed_at >= '{day}' GROUP BY 1",
        "newsletter_export": "SELECT email FROM orders WHERE placed_at >= '{day}' AND country = 'DE'",
        "funnel_dashboard": "SELECT * FROM events WHERE occurred_at >= '{day}'",
        "punctuality_report": "SELECT * FROM flights WHERE scheduled_at >= '{day}'",
    }
    times = pd.date_range(end=now - timedelta(hours=1), periods=DAYS).floor("s")
    runs = [(time, user, text.format(day=time.date())) for time in times for user, text in queries.items()]
    return pd.DataFrame(runs, columns=["time", "user", "text"])


def new_york_clock(time: datetime) -> datetime:
    return time.astimezone(ZoneInfo("America/New_York")).replace(tzinfo=None)


class DemoLake:
    """Writes one file a day for each dataset, as far as its loads had got."""

    def __init__(self, folder: Path, extract: Path, now: datetime) -> None:
        self.folder, self.now = folder, now
        self.frames = {"orders": orders(now), "events": events(now), "flights": flights(extract, now)}
        self._written: dict[Path, int] = {}

    def deliver(self, time: datetime) -> None:
        stalled_at = self.now - LATE_LOAD
        self._write("orders", "placed_at", stalled_at if stalled_at <= time < stalled_at + STALL else time)
        self._write("events", "occurred_at", min(time, self.now - timedelta(hours=6)))
        self._write("flights", "scheduled_at", new_york_clock(time))

    def _write(self, name: str, column: str, until: datetime) -> None:
        frame, renamed_from = self.frames[name], (self.now - timedelta(days=1)).date()
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        arrived = frame[frame[column] <= until]
        for _, rows in arrived.groupby(arrived[column].dt.floor("D")):
            day = rows[column].iloc[0].date()
            path = self.folder / name / f"{day}.{'csv' if name == 'events' else 'parquet'}"
            if self._written.get(path) != len(rows):
                self._written[path] = len(rows)
                if name == "events":
                    rows.rename(columns={"event_type": "event_name"} if day >= renamed_from else {}).to_csv(
                        path, index=False
                    )
                else:
                    rows.to_parquet(path, index=False)
