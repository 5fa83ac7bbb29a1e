"""What scheduled runs fetch from a table with a primary key: the first, one with no change, and one with a new day.

Usage: run.py [ROWS] [postgres] [mariadb] [sqlite]
"""

from __future__ import annotations

import json
import os
import re
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

sys.path.extend(map(str, Path(__file__).parents[1:3]))
from workload import CLI, cost

from contract_ops_tests.servers import Postgres
from contract_ops_tests.warehouses import MariaDB

DAYS = 250
START = datetime(2025, 1, 1)
MAX_ROWS_WHEN_UNCHANGED = 1000
CREATE = "CREATE TABLE orders (id BIGINT PRIMARY KEY, placed_at {time}, total_cents INTEGER, status VARCHAR(10))"
VALUES = "n, {time}, 100 + n * 7919 % 9000, CASE WHEN n % 3 = 0 THEN 'sent' ELSE 'paid' END"
FIELDS = [
    {"name": "id", "logicalType": "integer", "primaryKey": True},
    {"name": "placed_at", "logicalType": "timestamp", "required": True},
    {"name": "total_cents", "logicalType": "integer", "logicalTypeOptions": {"minimum": 0}},
    {"name": "status", "logicalType": "string", "logicalTypeOptions": {"pattern": "^(paid|sent)$"}},
]


class Server(NamedTuple):
    entry: dict
    execute: Callable[[str], object]
    numbers: str  # SQL for the integers `n` from {first} to {last}
    time: str  # SQL for the time that is {seconds} after {start}
    count_sent: Callable[[], int] | None = None  # the server's own count of the rows that it has sent to anyone


@contextmanager
def postgres() -> Iterator[Server]:
    os.environ["PGUSER"] = "postgres"
    with Postgres() as server:
        server.execute(CREATE.format(time="timestamptz").replace("TABLE", "UNLOGGED TABLE"))
        entry = {
            "type": "postgres",
            "host": "127.0.0.1",
            "port": server.port,
            "database": "postgres",
            "schema": "public",
        }
        numbers = "generate_series({first}::int8, {last}) AS n"
        yield Server(entry, server.execute, numbers, "timestamptz '{start}+00' + {seconds} * interval '1 second'")


@contextmanager
def mariadb() -> Iterator[Server]:
    os.environ["MYSQL_USER"] = "root"
    with MariaDB() as server:
        name = server.new_database()
        server.execute(CREATE.format(time="DATETIME"), name)
        yield Server(
            {"type": "mysql", "host": "127.0.0.1", "port": server.port, "database": name},
            lambda statement: server.execute(statement, name),
            "(SELECT seq AS n FROM seq_{first}_to_{last}) numbers",
            "TIMESTAMP '{start}' + INTERVAL FLOOR({seconds}) SECOND",
            lambda: int(server.execute("SHOW GLOBAL STATUS LIKE 'Rows_sent'")[0][1]),
        )


@contextmanager
def sqlite() -> Iterator[Server]:
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
        connection.execute(CREATE.format(time="DATETIME"))
        numbers = (
            "(WITH RECURSIVE s (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last}) SELECT n FROM s)"
        )
        entry = {"type": "custom", "format": "sqlite", "path": "shop.db"}
        yield Server(entry, connection.execute, numbers, "datetime('{start}', {seconds} || ' seconds')")


def add_days(server: Server, first_day: int, days: int, rows_a_day: int) -> None:
    numbers = server.numbers.format(first=first_day * rows_a_day, last=(first_day + days) * rows_a_day - 1)
    time = server.time.format(start=START, seconds=f"(n * 86400 / {rows_a_day})")
    server.execute(f"INSERT INTO orders SELECT {VALUES.format(time=time)} FROM {numbers}")


def write_contract(entry: dict) -> None:
    document = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": "orders", "version": "1.0.0", "status": "active"}
    document["servers"] = [{"server": "prod", **entry}]
    document["schema"] = [{"name": "orders", "properties": FIELDS}]
    document["slaProperties"] = [{"property": "latency", "value": 12, "unit": "h", "element": "orders.placed_at"}]
    document["customProperties"] = [{"property": "window", "value": {"column": "orders.placed_at", "every": "P1D"}}]
    Path("c.yaml").write_text(json.dumps(document))


def run(name: str, server: Server, day: int, failing: tuple[str, ...] = ()) -> tuple[int, int]:
    """Run on the morning of a day, and return the table's rows and the summary rows that were fetched."""
    sent_before = server.count_sent() if server.count_sent else 0
    used = cost(*CLI, "run", "c.yaml", "--format", "json", "--as-of", (START + timedelta(day, hours=6)).isoformat())
    results = json.loads(used.output.splitlines()[-1])["results"]
    problems = [result["id"] for result in results if result["status"] in ("fail", "error")]
    assert problems == list(failing), problems
    (message,) = (result["message"] for result in results if result["rule"] == "source")
    fetched = message.partition("; fetched ")[2]
    sent = f"; the server counts {server.count_sent() - sent_before:,}" if server.count_sent else ""
    print(f"  {name:<16}{used}  {fetched}{sent}", flush=True)
    rows, summaries = (int(number.replace(",", "")) for number in re.findall(r"([\d,]+) (?:summary )?row", fetched))
    return rows, summaries


def measure(server: Server, rows_a_day: int) -> None:
    write_contract(server.entry)
    add_days(server, 0, DAYS, rows_a_day)
    run("first run", server, DAYS)
    assert sum(run("no change", server, DAYS)) < MAX_ROWS_WHEN_UNCHANGED
    add_days(server, DAYS, 1, rows_a_day)
    assert run("one new day", server, DAYS + 1)[0] == rows_a_day
    server.execute(f"UPDATE orders SET total_cents = -1 WHERE id = {(DAYS - 50) * rows_a_day}")
    assert run("one old update", server, DAYS + 1, ("orders.total_cents.minimum",))[0] == rows_a_day


def main(rows: int, names: list[str]) -> None:
    print(f"{rows:,} rows over {DAYS} days; a server's own CPU and memory are not counted")
    for start in (postgres, mariadb, sqlite):
        if start.__name__ in (names or [start.__name__]):
            print(start.__name__)
            with tempfile.TemporaryDirectory() as folder, chdir(folder), start() as server:
                measure(server, rows // DAYS)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000, sys.argv[2:])
