"""A seeded shop's orders, day by day, and a contract that sets no threshold."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

import contract_ops
from contract_ops_tests.building import DAILY, contract, custom, field

FIRST = datetime(2026, 4, 6)  # a Monday
PRICES = np.round(np.random.default_rng(0).lognormal(3, 0.7, 60)) * 100 + 99
BUSY = np.array([1, 1, 1, 1, 1, 2, 4, 7, 9, 10, 11, 12, 13, 12, 11, 11, 12, 14, 17, 19, 18, 13, 8, 3])
KINDS = {"at": "timestamp", "id": "integer", "price": "number", "total": "number", "weight": "number"}
KINDS |= {"margin": "number", "country": "string", "status": "string", "email": "string"}


def orders(day, rows=500):
    random = np.random.default_rng(day)
    rows = random.poisson(rows)
    seconds = random.choice(24, rows, p=BUSY / BUSY.sum()) * 3600 + random.integers(3600, size=rows)
    return pd.DataFrame(
        {
            "at": FIRST + timedelta(days=day) + pd.to_timedelta(np.sort(seconds), unit="s"),
            "id": day * 10_000 + np.arange(rows),
            "price": random.choice(PRICES, rows),
            "total": random.lognormal(4, 1, rows).round(2),
            "weight": pd.Series(random.normal(70, 5, rows).round(1)).mask(random.random(rows) < 0.1),
            "margin": random.normal(4, 3, rows).round(2),
            "country": random.choice(["DE", "FR", "NL", "AT"], rows, p=[0.5, 0.25, 0.15, 0.1]),
            "status": random.choice(["placed", "shipped", "cancelled"], rows, p=[0.3, 0.6, 0.1]),
            "email": [f"user{number}@example.com" for number in random.integers(10**6, size=rows)],
        }
    )


def end_of(day):
    return (FIRST + timedelta(days=day + 1)).replace(tzinfo=UTC)


def terms(*names, window=DAILY, drift=None, extra=None, ours=None, **top):
    fields = [field(name, KINDS[name], **(extra or {}).get(name, {})) for name in names or KINDS]
    table = {
        "customProperties": custom(
            drift=drift or {"segmentBy": "country"} if not names else drift or {}, undeclaredFields="ignore"
        )
    }
    return contract(*fields, table=table, ours=({"window": window} if window else {}) | (ours or {}), **top)


def deliver(days, change=lambda frame, day: frame, **options):
    pd.concat([change(orders(day, **options), day) for day in range(days)]).to_parquet("t.parquet")


def monitored(days, change=lambda frame, day: frame, *names, store=":memory:", **options):
    """A monitor that has evaluated this many daily windows."""
    deliver(days, change)
    monitor = contract_ops.Monitor(terms(*names, **options), store)
    if days > 90:
        monitor.run(as_of=end_of(89))
    monitor.run(as_of=end_of(days - 1))
    return monitor


def findings(report):
    """The causes by field, in the report's own window."""
    assert report.status != "error", report.problems
    own_results = [result.window_result or result for result in report.results]
    return {r.field: r.cause for r in own_results if r.rule == "drift" and r.status == "fail"}


def alarms(monitor):
    """By day, where there was any finding."""
    by_day = {(report.window.start.replace(tzinfo=None) - FIRST).days: findings(report) for report in monitor.history()}
    return {day: found for day, found in by_day.items() if found}


def edited(name, edit, days):
    return lambda frame, day: frame.assign(**{name: edit(frame[name])}) if day in days else frame
