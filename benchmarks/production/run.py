"""The fixed costs of a run, whatever its rows, from which the manual sizes a deployment."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2]))
from workload import cost, write_contract, write_orders

from contract_ops_tests.deploy.processes import Services
from contract_ops_tests.servers import Postgres

CONTRACTS, RUNS, FEW_ROWS = 1000, 20, 10_000
# As the process that the code server starts for a run loads and executes its job.
EXECUTE = """
import sys, dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableRepository
job = ReconstructableRepository.for_module("contract_ops.definitions", "defs").get_reconstructable_job(sys.argv[1])
for _ in range(int(sys.argv[2])):
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    assert dg.execute_job(job, dg.DagsterInstance.get(), run_config=quiet).success
print("done")
"""
SIZES = """SELECT CASE WHEN schemaname = 'public' THEN 'Dagster'
                       WHEN relname = 'profiles' THEN 'profiles' ELSE 'store' END,
                  sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables GROUP BY 1"""


def write_contracts() -> None:
    write_contract(Path("orders.yaml"), {"type": "local", "path": "orders.parquet", "format": "parquet"})
    document = json.loads(Path("orders.yaml").read_text())
    Path("contracts").mkdir()
    for number in range(CONTRACTS):
        Path(f"contracts/{number}.yaml").write_text(json.dumps(document | {"id": f"orders-{number}"}, indent=1))


def execute(job: str, times: int = 1) -> object:
    spent = cost(sys.executable, "-c", EXECUTE, job, times)
    assert spent.output.endswith("done\n")
    return spent


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Postgres() as postgres:
        services = Services(postgres)
        os.environ.update(services.environment("code"), CONTRACT_OPS_PRINT_ALERTS="true", DAGSTER_DISABLE_TELEMETRY="1")
        write_contracts()
        write_orders(FEW_ROWS, Path("orders.parquet"))
        execute("check_orders_0", 2)
        print(f"one run of {FEW_ROWS:,} rows, among {CONTRACTS:,} contracts: {execute('check_orders_0')}")
        before = dict(postgres.execute(SIZES, services.database))
        execute("check_orders_0", RUNS)
        after = dict(postgres.execute(SIZES, services.database))
        print(*(f"{part}: {(after[part] - before[part]) / RUNS / 1000:.0f} kB a run" for part in ("Dagster", "store")))
        ((profile,),) = postgres.execute("SELECT max(length(body)) FROM contract_ops.profiles", services.database)
        print(f"a profile: {profile / 1000:.0f} kB", flush=True)
        print(f"a run that draws the board, and so loads them all: {execute('refresh_contract_health')}", flush=True)
