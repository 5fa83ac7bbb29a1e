"""How long `status` takes, and how large the store is, after a year of hourly runs of 200 contracts.

By default the year is thinned as retention leaves it, and measured on DuckDB and PostgreSQL. With --unthinned every
report stays, on DuckDB alone.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import duckdb

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2]))
from workload import CLI, cost, write_contract, write_orders

from contract_ops_tests.servers import Postgres

CONTRACTS, HOURS, KEPT_HOURS = 200, 365 * 24, 35 * 24
PRINTED = {"CONTRACT_OPS_PRINT_ALERTS": "true"}
RETIRED = 10  # contracts that stopped during the year, so that the newest reports are not all at the end


def fill(store: Path, thinned: bool) -> str:
    """Repeats one real report, with other counts each time, in the order that runs would have stored it."""
    write_orders(10_000, store.with_name("orders.parquet"))
    write_contract(store.with_name("c.yaml"), {"type": "local", "path": "orders.parquet", "format": "parquet"})
    cost(*CLI, "run", store.with_name("c.yaml"), "--store", store)
    now = datetime.now(UTC).replace(tzinfo=None)
    with duckdb.connect(store, config={"threads": 1, "memory_limit": "1GB"}) as db:
        for table in ("reports", "verdicts", "summaries"):
            db.execute(f"CREATE TEMP TABLE one_{table} AS FROM {table}; DELETE FROM {table}")
        db.execute(
            f"""INSERT INTO summaries SELECT s.* REPLACE ('contract-' || c AS contract)
                FROM range({CONTRACTS}) AS t(c), one_summaries AS s;
                INSERT INTO reports
                SELECT r.* REPLACE (2 + i AS report_id, 'contract-' || i % {CONTRACTS} AS contract,
                                    moment AS as_of, moment AS recorded_at)
                FROM (SELECT i, {HOURS - 1} - i // {CONTRACTS} AS age, TIMESTAMP '{now}' - to_hours(age) AS moment
                      FROM range({CONTRACTS * HOURS}) AS t(i)
                      WHERE ({not thinned} OR age < {KEPT_HOURS} OR hour(moment) = 23)
                        AND (i % {CONTRACTS} >= {RETIRED} OR age > (1 + i % {CONTRACTS}) * 35 * 24)), one_reports AS r
                ORDER BY i;
                INSERT INTO verdicts
                SELECT v.* REPLACE (id_ AS report_id, n AS "rows", replace(v.message, '10,000', n::TEXT) AS message,
                                    CASE WHEN v.id LIKE '%.customer_id.minimum' THEN 'fail' ELSE 'pass' END AS status,
                                    CASE WHEN v.id LIKE '%.customer_id.minimum' THEN v.samples END AS samples)
                FROM (SELECT report_id AS id_, 5000 + hash(report_id) % 9999 AS n,
                             unnest((SELECT list(one_verdicts) FROM one_verdicts)) AS v FROM reports)"""
        )
        reports, results = (db.sql(f"SELECT count(*) FROM {t}").fetchall()[0][0] for t in ("reports", "verdicts"))
    return f"{reports:,} reports, {results:,} results"


def measure(store: object, folder: str) -> str:
    contract = Path(folder, "c.yaml")
    contract.write_text(json.dumps(json.loads(contract.read_text()) | {"id": "contract-99", "status": "active"}))
    run = cost(*CLI, "run", contract, "--store", store, stderr=subprocess.DEVNULL, env=os.environ | PRINTED)
    assert "FAIL" in run.output
    costs = sorted((cost(*CLI, "status", "--store", store) for _ in range(3)), key=lambda sample: sample.wall)
    assert all(f"contract-{number} " in costs[1].output for number in range(CONTRACTS))
    return f"status: {costs[1]}; a failing run: {run}"


if __name__ == "__main__":
    thinned = "--unthinned" not in sys.argv
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "history.duckdb")
        with ProcessPoolExecutor(1) as pool:  # or its memory would be counted as that of `status`
            print(pool.submit(fill, file, thinned).result())
        print(f"DuckDB: {file.stat().st_size / 1e6:,.0f} MB; {measure(file, folder)}", flush=True)
        if thinned:
            with Postgres() as server:
                print(f"copy-store: {cost(*CLI, 'copy-store', file, server.url())}")
                server.execute("VACUUM")  # as autovacuum would have
                ((size,),) = server.execute("SELECT pg_database_size('postgres')")
                print(f"PostgreSQL: {size / 1e6:,.0f} MB; {measure(server.url(), folder)}")
