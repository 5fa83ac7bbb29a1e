"""How many twelve-field records RecordValidator checks in a second of one core's CPU time."""

from __future__ import annotations

import random
import statistics
import sys
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from contract_ops import RecordValidator

CONTRACT = Path(__file__).with_name("orders.odcs.yaml")
RECORDS, RUNS, TARGET = 50_000, 5, 100_000

Record = dict[str, Any]


def order(chance: random.Random) -> Record:
    created = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(10**7))
    return {
        "order_id": str(uuid.UUID(int=chance.getrandbits(128))),
        "customer_id": chance.randint(1, 10**6),
        "status": chance.choice(["delivered", "shipped", "paid", "pending"]),
        "currency": chance.choice(["USD", "EUR", "GBP", "JPY"]),
        "amount": chance.randrange(10**6) / 100,
        "quantity": chance.randint(1, 100),
        "email": f"customer.{chance.randrange(10**6)}@example.com",
        "country": chance.choice(["US", "DE", "GB", "JP"]),
        "discount": chance.random(),
        "is_gift": chance.random() < 0.1,
        "created_at": created.isoformat(),
        "coupon": f"SAVE{chance.randint(10, 9999)}",
    }


def native(record: Record) -> Record:
    return record | {
        "order_id": uuid.UUID(record["order_id"]),
        "amount": Decimal(str(record["amount"])),
        "created_at": datetime.fromisoformat(record["created_at"]),
    }


# What is done to each record, and how many violations it then has.
CASES: dict[str, tuple[Callable[[Record], Record], int]] = {
    "JSON values, conforming": (dict, 0),
    "JSON values, two violations each": (lambda record: record | {"quantity": 0, "is_gift": "no"}, 2),
    "JSON values, an undeclared key": (lambda record: record | {"note": "x"}, 0),
    "UUID, Decimal and datetime values": (native, 0),
}


def rate(validator: RecordValidator, records: list[Record], violations: int) -> float:
    started = time.process_time()
    found = sum(map(len, map(validator.validate, records)))
    seconds = time.process_time() - started
    assert found == violations * len(records)
    return len(records) / seconds


if __name__ == "__main__":
    validator, chance, rates = RecordValidator(CONTRACT), random.Random(0), []
    orders = [order(chance) for _ in range(RECORDS)]
    for name, (change, violations) in CASES.items():
        records = list(map(change, orders))
        rates.append(statistics.median(rate(validator, records, violations) for _ in range(RUNS)))
        print(f"{name:36}{rates[-1]:>10,.0f} records/s")
    sys.exit(rates[0] < TARGET and f"below the target of {TARGET:,} conforming records a second")
