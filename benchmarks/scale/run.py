"""How the cost grows: with a table's age, its rows, its columns and its files."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from workload import CLI, Cost, cost, generator, orders_query, verify, write_contract, write_orders

DAY_ROWS = 100_000


def server(path: Path) -> dict:
    return {"type": "local", "format": "parquet", "path": str(path)}


def age(folder: Path) -> None:
    """The run that finds one new day, in a table of 365 and in a table of that day alone: the median of five."""
    days, costs = [date(2025, 1, 1) + timedelta(days=index) for index in range(365)], {}
    connection = generator().execute(f"CREATE TABLE one AS {orders_query(DAY_ROWS)}")
    (folder / "365").mkdir()
    for day in days:
        moved = f"SELECT * REPLACE (DATE '{day}' + CAST(created_at AS TIME) AS created_at) FROM one"
        connection.execute(f"COPY ({moved} WHERE created_at > '2020-01-01') TO '{folder}/365/{day}.parquet'")
    (folder / "1").mkdir()
    newest = (folder / f"365/{days[-1]}.parquet").rename(folder / "newest.parquet")
    for name in ("365", "1"):
        contract = folder / f"{name}.yaml"
        write_contract(contract, server(folder / name))
        document = json.loads(contract.read_text().replace('"unique": true', '"unique": false'))
        window = {"property": "window", "value": {"column": "orders.created_at", "every": "P1D"}}
        sla = {"property": "latency", "value": 6, "unit": "h", "element": "orders.created_at"}
        contract.write_text(json.dumps(document | {"customProperties": [window], "slaProperties": [sla]}))
        store, taken = folder / f"{name}.duckdb", []
        run = (*CLI, "run", contract, "--format", "json", "--store")
        if name == "365":
            cost(*run, store, "--as-of", "2025-12-31T01:00:00Z")
        shutil.copy(newest, folder / name)
        for again in (folder / f"{name}-{number}.duckdb" for number in range(5)):
            if store.exists():
                shutil.copy(store, again)
            taken.append(cost(*run, again, "--as-of", "2026-01-01T01:00:00Z"))
            assert len(taken[-1].output.splitlines()) == 1, taken[-1].output
        costs[name] = sorted(taken, key=lambda sample: sample.cpu)[2]
    compare(f"a new day of {DAY_ROWS:,} rows alone, then among 365", costs["1"], costs["365"])


def rows(folder: Path) -> None:
    costs = {}
    for count in (10**7, 10**8):
        write_orders(count, folder / "orders.parquet")
        write_contract(folder / "c.yaml", server(folder / "orders.parquet"))
        for command in (("check",), ("run", "--store", ":memory:")):
            costs.setdefault(command[0], []).append(
                taken := cost(*CLI, *command, folder / "c.yaml", "--format", "json")
            )
            verify(taken.output, count)
    for command, pair in costs.items():
        compare(f"{command}, 10M rows, then 100M", *pair)


def columns(folder: Path) -> None:
    costs = {}
    for count in (100, 1000):
        values = (f"i % 97 + {n} AS c{n}" if n % 2 else f"'v' || (i + {n}) % 7 AS c{n}" for n in range(count))
        generator().execute(f"COPY (SELECT {', '.join(values)} FROM range(20000) AS t(i)) TO '{folder}/wide.parquet'")
        write_contract(folder / "c.yaml", server(folder / "wide.parquet"))
        document = json.loads((folder / "c.yaml").read_text())
        kinds = [("string", {"maxLength": 2}), ("integer", {"minimum": 2})]
        document["schema"][0]["properties"] = [
            {"name": f"c{n}", "required": True, "logicalType": kinds[n % 2][0], "logicalTypeOptions": kinds[n % 2][1]}
            for n in range(count)
        ]
        (folder / "c.yaml").write_text(json.dumps(document))
        for command in (("check",), ("run", "--store", ":memory:")):
            costs.setdefault(command[0], []).append(
                taken := cost(*CLI, *command, folder / "c.yaml", "--format", "json")
            )
            broken = {
                r["id"]: r["value"] for r in json.loads(taken.output)["results"] if r["status"] in ("fail", "error")
            }
            assert broken == {"orders.c1.minimum": 207}, broken
    for command, pair in costs.items():
        compare(f"{command}, 100 columns of 20,000 rows, then 1,000", *pair)


def files(folder: Path) -> None:
    costs = {}
    for count in (1000, 10_000):
        lake = folder / str(count)
        connection = generator().execute(f"CREATE TABLE orders AS {orders_query(count * 100)}")
        lake.mkdir()
        for n in range(count):
            connection.execute(f"COPY (FROM orders WHERE rowid BETWEEN {n}00 AND {n}99) TO '{lake}/{n:05}.parquet'")
        write_contract(folder / "c.yaml", server(lake))
        for command in (("check",), ("run", "--store", ":memory:")):
            costs.setdefault(command[0], []).append(
                taken := cost(*CLI, *command, folder / "c.yaml", "--format", "json")
            )
            verify(taken.output, count * 100)
    for command, pair in costs.items():
        compare(f"{command}, 1,000 files of 100 rows, then 10,000", *pair)


def compare(what: str, small: Cost, large: Cost) -> None:
    print(f"{what}: {small}; {large}; {large.cpu / small.cpu:.1f} times the CPU", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (age, rows, columns, files)}
    if sys.argv[1:2] == ["--part"]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[sys.argv[2]](Path(scratch))
    else:  # each in a process of its own, as a child's peak memory is counted from its parent's
        for name in sys.argv[1:] or parts:
            print(cost(sys.executable, __file__, "--part", name).output, end="", flush=True)
