"""Generated orders with a known number of violations of each rule, and the cost of a process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

STATUSES = ["delivered", "shipped", "paid", "pending", "cancelled", "refunded"]
CURRENCIES = ["USD", "EUR", "GBP", "JPY", "CAD", "AUD", "CHF", "SEK"]
UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$"
EMAIL = "^[a-z0-9._]+@[a-z0-9.-]+[.][a-z]{2,}$"
CLI = (sys.executable, "-m", "contract_ops")

# By column: its DuckDB type, its logical type, and its clean values. `u(i, k)` is uniform, and `uid(i)` a UUID.
COLUMNS = {
    "order_id": ("VARCHAR", "string", "uid(i)"),
    "customer_id": ("BIGINT", "integer", "1 + floor(u(i, 1) * 2e6)"),
    "status": ("VARCHAR", "string", f"pick({STATUSES}, pow(u(i, 2), 3))"),
    "currency": ("VARCHAR", "string", f"pick({CURRENCIES}, pow(u(i, 3), 3))"),
    "amount": ("DECIMAL(12,2)", "number", "least(99999, exp(4 + sqrt(-2 * ln(u(i, 4))) * cos(2 * pi() * u(i, 5))))"),
    "quantity": ("INTEGER", "integer", "least(100, 1 + floor(-2.5 * ln(u(i, 6))))"),
    "email": ("VARCHAR", "string", "'user.' || CAST(floor(u(i, 1) * 2e6) AS BIGINT) || '@example.com'"),
    "country": ("VARCHAR", "string", "pick(['US', 'DE', 'GB', 'FR', 'JP', 'CA', 'AU', 'NL'], pow(u(i, 7), 2))"),
    "discount": ("DOUBLE", "number", "CASE WHEN u(i, 8) < 0.7 THEN 0.5 * pow(u(i, 9), 2) END"),
    "is_gift": ("BOOLEAN", "boolean", "u(i, 10) < 0.08"),
    "created_at": ("TIMESTAMP", "timestamp", "TIMESTAMP '2025-01-01' + to_seconds(floor(u(i, 11) * 31536000))"),
    "coupon": ("VARCHAR", "string", "CASE WHEN u(i, 12) < 0.2 THEN 'SAVE' || CAST(1000 + 500 * u(i, 13) AS INT) END"),
}
# A column, a rule, its argument, and a value that breaks that rule alone.
RULES = [
    *((name, "required", True, "NULL") for name in COLUMNS if name not in ("discount", "coupon")),
    ("order_id", "unique", True, "uid(i + 500)"),
    ("order_id", "pattern", UUID, "'bad-' || i"),
    ("customer_id", "minimum", 1, "0"),
    ("status", "enum", STATUSES, "'lost'"),
    ("currency", "enum", CURRENCIES, "'usd'"),
    ("amount", "minimum", 0, "-0.01"),
    ("amount", "maximum", 100000, "100000.01"),
    ("quantity", "minimum", 1, "0"),
    ("quantity", "maximum", 100, "101"),
    ("email", "pattern", EMAIL, "'no-at.example.com'"),
    ("email", "maxLength", 64, "repeat('a', 60) || '@example.com'"),
    ("country", "minLength", 2, "'U'"),
    ("country", "maxLength", 2, "'USA'"),
    ("discount", "minimum", 0, "-0.1"),
    ("discount", "maximum", 1, "1.5"),
    ("created_at", "minimum", "2020-01-01 00:00:00", "TIMESTAMP '1999-01-01'"),
    ("coupon", "minLength", 6, "'AB1'"),
    ("coupon", "maxLength", 12, "'SAVE1234567890'"),
    ("coupon", "pattern", "^[A-Z]+[0-9]+$", "'save1234'"),
]


def planted(rows: int) -> dict[str, int]:
    """Rule k is broken in row i if i % 1000 == k and i // 1000 % 100 <= k."""
    full, rest = divmod(rows // 1000, 100)
    return {f"{name}.{rule}": full * (k + 1) + min(rest, k + 1) for k, (name, rule, _, _) in enumerate(RULES)}


def orders_query(rows: int) -> str:
    columns = []
    for name, (kind, _, clean) in COLUMNS.items():
        cases = (
            f"WHEN i % 1000 = {k} AND i // 1000 % 100 <= {k} THEN CAST({bad} AS {kind})"
            for k, (of, _, _, bad) in enumerate(RULES)
            if of == name
        )
        columns.append(f"CASE {' '.join(cases)} ELSE CAST({clean} AS {kind}) END AS {name}")
    return f"SELECT {', '.join(columns)} FROM range({rows}) AS t(i)"


def generator() -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute(
        """CREATE MACRO u(i, k) AS (CAST(hash(hash(i + k * 17179869184)) >> 11 AS DOUBLE) + 0.5) / 2 ** 53;
           CREATE MACRO pick(options, x) AS options[1 + CAST(floor(x * len(options)) AS INT)];
           CREATE MACRO uid(i) AS CAST(CAST(md5(CAST(i AS VARCHAR)) AS UUID) AS VARCHAR);
           SET enable_progress_bar = false"""
    )


def write_orders(rows: int, path: Path) -> None:
    """In another process: a child's peak memory is counted from its parent's."""
    subprocess.run([sys.executable, __file__, str(rows), path], check=True)


def write_contract(path: Path, server: dict) -> None:
    fields = []
    for name, (kind, logical, _) in COLUMNS.items():
        rules = {rule: argument for of, rule, argument, _ in RULES if of == name}
        own = {key: rules.pop(key) for key in ("required", "unique") if key in rules}
        own |= {"enum": [{"value": value} for value in rules.pop("enum")]} if "enum" in rules else {}
        fields.append({"name": name, "logicalType": logical, "physicalType": kind, "logicalTypeOptions": rules, **own})
    head = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": "orders", "version": "1.0.0", "status": "draft"}
    table = {"name": "orders", "properties": fields, "quality": [{"metric": "rowCount", "mustBeGreaterThan": 0}]}
    path.write_text(json.dumps(head | {"servers": [{"server": "benchmark", **server}], "schema": [table]}))


def verify(output: str, rows: int) -> None:
    found = {f"{r['field']}.{r['rule']}": r["value"] for r in json.loads(output.splitlines()[-1])["results"]}
    assert {name: found.get(name) for name in planted(rows)} == planted(rows), output


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.cpu:.1f} s of CPU, {self.wall:.1f} s, {self.megabytes:,.0f} MB"


def cost(*command: object, **options) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        output = process.stdout.read()
        _, _, used = os.wait4(process.pid, 0)
        process.returncode = 0
    return Cost(used.ru_utime + used.ru_stime, time.perf_counter() - started, used.ru_maxrss / 1024, output)


if __name__ == "__main__":
    generator().execute(f"COPY ({orders_query(int(sys.argv[1]))}) TO '{sys.argv[2]}'")
