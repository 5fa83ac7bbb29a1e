"""One set of rows that breaks a rule of every kind, and two contracts on it."""

import random
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa

from contract_ops_tests.building import DAILY, DAY, MIDNIGHT, field, latency, own, query

DAYS, ROWS_A_DAY = 20, 60

_SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("at", pa.timestamp("us", "UTC")),
        ("customer", pa.int32()),
        ("total", pa.decimal128(12, 2)),
        ("discount", pa.float64()),
        ("status", pa.string()),
        ("gift", pa.bool_()),
        ("due", pa.date32()),
        ("note", pa.string()),
    ]
)
_FAULTS = [
    {"id": 0},  # of a row so early that no window holds it
    {"id": None},
    {"customer": 999},
    {"customer": None},
    {"total": Decimal("-0.01")},
    {"discount": 1.5},
    {"discount": 0.5, "gift": True},
    {"status": 'O\'Hare, "größe"'},
    {"due": None},
    {"at": None},
    {"at": MIDNIGHT},  # the next window's first
]


def tables():
    """Orders over some days, the last of which has every kind of error and totals of a hundredth of the usual."""
    chance, orders = random.Random(1), []
    for day in (400, 300, *range(DAYS, 0, -1)):
        for n in range(ROWS_A_DAY):
            at = MIDNIGHT - day * DAY + timedelta(minutes=20 * n)
            order = {
                "id": len(orders),
                "at": at,
                "customer": chance.randrange(10),
                "total": Decimal(chance.randrange(2000, 9000) * (1 if day == 1 else 100)) / 100,
                "discount": chance.choice([None, 0.125, 0.25]),
                "status": chance.choice(["paid", "sent"]),
                "gift": chance.random() < 0.3,
                "due": at.date(),
                "note": "not declared",
            }
            if day == 3 and order["status"] == "sent":  # a fault of one segment
                order |= {"customer": 10 + n, "discount": 2.0, "gift": False}
            orders.append(order | (_FAULTS[n - 1] if day == 1 and 0 < n <= len(_FAULTS) else {}))
    customers = pa.table({"id": pa.array([*range(10), 9], pa.int32())})
    return {"t": pa.Table.from_pylist(orders, _SCHEMA), "customers": customers}


def terms(keyed):
    """The fields and the options of a contract. Without keys and SQL, a source can leave most of its data unread."""
    keys = {"unique": True} if keyed else {}
    fields = [
        field("id", "integer", required=True, **keys),
        field("at", "timestamp", required=True),
        field("customer", "integer", required=True, relationships=[{"to": "customers.id"}]),
        field("total", "number", minimum=0, multipleOf=0.01, physicalType="decimal(12,2)"),
        field("discount", "number", maximum=1),
        field("status", enum=["paid", "sent"], pattern="^[a-z]+$"),
        field("gift", "boolean"),
        field("due", "date", required=True),
    ]
    quality = [
        {"metric": "rowCount", "mustBeGreaterThan": 50},
        own("condition", expression="NOT gift OR coalesce(discount, 0) < 0.3"),
        *[own("metric", expression="sum(total)", by="gift", mustNotBe=0)] * keyed,
        *[query("SELECT count(*) FROM {object} WHERE note IS NOT NULL AND total < 0")] * keyed,
    ]
    customers = {"name": "customers", "properties": [field("id", "integer", primaryKey=True)]}
    return fields, {"quality": quality, "tables": [customers], "slaProperties": latency(5), "ours": {"window": DAILY}}
