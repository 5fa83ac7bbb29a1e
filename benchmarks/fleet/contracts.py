"""A fleet of contracts, each on a folder of its own with a Parquet file of orders for every day."""

from __future__ import annotations

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from workload import COLUMNS, generator, write_contract

DAYS, ROWS_PER_DAY = 14, 1000
FAILING_EVERY = 20  # one contract in so many has a bad row in its newest window


def write_contracts(count: int, cron: str) -> None:
    """Write the contracts, with the usual workload's rules, daily windows, drift tests, an SLA and a consumer."""
    Path("contracts").mkdir(exist_ok=True)
    for number in range(count):
        path = Path(f"contracts/{number}.yaml")
        write_contract(path, {"type": "local", "path": f"../data/{number}/*.parquet", "format": "parquet"})
        properties = {
            "schedule": {"cron": cron},
            "window": {"column": "orders.created_at", "every": "P1D"},
            "consumers": [{"name": f"dashboard-{number % 20}", "uses": ["orders.amount"]}],
        }
        document = json.loads(path.read_text()) | {
            "id": f"orders-{number}",
            "status": "active",
            "team": {"name": f"team-{number % 20}"},
            "slaProperties": [{"property": "latency", "value": 3, "unit": "d", "element": "orders.created_at"}],
            "customProperties": [{"property": name, "value": value} for name, value in properties.items()],
        }
        path.write_text(yaml.safe_dump(document, sort_keys=False))


def write_history(count: int) -> None:
    """Give every contract its days, up to yesterday."""
    for days_ago in range(1, DAYS + 1):
        add_rows(count, days_ago, first_row=days_ago * ROWS_PER_DAY, rows=ROWS_PER_DAY, has_fault=days_ago == 1)


def add_rows(count: int, days_ago: int, first_row: int, rows: int, has_fault: bool = False) -> None:
    """Add a file of one day's rows to every contract's folder."""
    day = datetime.now(UTC).date() - timedelta(days=days_ago)
    values = {name: f"CAST({clean} AS {kind})" for name, (kind, _, clean) in COLUMNS.items()}
    values["created_at"] = f"TIMESTAMP '{day}' + to_seconds(floor(u(i, 11) * 86400))"
    faulty = values | {"quantity": f"CASE WHEN i = {first_row} THEN 0 ELSE {values['quantity']} END"}
    for name, columns in {"clean": values, "faulty": faulty}.items():
        selected = ", ".join(f"{value} AS {column}" for column, value in columns.items())
        query = f"SELECT {selected} FROM range({first_row}, {first_row + rows}) AS t(i)"
        generator().execute(f"COPY ({query}) TO '{name}.parquet'")
    for number in range(count):
        folder = Path(f"data/{number}")
        folder.mkdir(parents=True, exist_ok=True)
        source = "faulty" if has_fault and number % FAILING_EVERY == 0 else "clean"
        shutil.copy(f"{source}.parquet", folder / f"{day}-{first_row}.parquet")
