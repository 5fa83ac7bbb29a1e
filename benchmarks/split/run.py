"""The cost of splitting generated orders, beside that of copying them with DuckDB and of checking them."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from workload import CLI, cost, planted, verify, write_contract, write_orders

if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_orders(rows, folder / "orders.parquet")
        write_contract(folder / "c.yaml", {"type": "local", "path": "orders.parquet", "format": "parquet"})
        copying = "import duckdb; duckdb.sql(\"COPY (FROM 'orders.parquet') TO 'copy.parquet'\")"
        copy = cost(sys.executable, "-c", copying, cwd=folder)
        check = cost(*CLI, "check", "c.yaml", "--format", "json", cwd=folder)
        split = cost(
            *CLI,
            "split",
            "c.yaml",
            "--accepted",
            "a.parquet",
            "--rejected",
            "r.parquet",
            "--format",
            "json",
            cwd=folder,
        )
    verify(check.output, rows)
    assert json.loads(split.output)["rejected"] == sum(planted(rows).values()), split.output
    print(f"{rows:,} rows\ncopy:  {copy}\ncheck: {check}\nsplit: {split}")
    print(f"split takes {split.cpu / (copy.cpu + check.cpu):.2f} times the CPU of the other two together")
