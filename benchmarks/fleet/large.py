"""The cost of loading, of the board and of one run in a large fleet. It starts in the folder of a small one.

The large fleet's history is that of the small one, copied under further ids.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import duckdb

sys.path.insert(0, str(Path(__file__).parents[1]))
from contracts import write_contracts
from workload import cost

from contract_ops.orchestration import build_definitions

STORE = ".contract-ops/history.duckdb"
LOAD = "import contract_ops.definitions as location; location.defs.get_repository_def().load_all_definitions()"
# As the process that the code server starts for a run loads and executes its job.
EXECUTE = """
import sys, dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableRepository
job = ReconstructableRepository.for_module("contract_ops.definitions", "defs").get_reconstructable_job(sys.argv[1])
quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
print(dg.execute_job(job, dg.DagsterInstance.get(), run_config=quiet).success)
"""


def copy_histories(have: int, want: int) -> None:
    with duckdb.connect(STORE) as db:
        ((last_id,),) = db.sql("SELECT max(report_id) FROM reports").fetchall()
        copies = f"range(1, {-(-want // have)}) AS copies(n)"
        name = f"'orders-' || (CAST(split_part(contract, '-', 2) AS INT) + n * {have}) AS contract"
        report_id = f"report_id + n * {last_id} AS report_id"
        for table, changes in {"reports": f"{name}, {report_id}", "verdicts": report_id, "summaries": name}.items():
            db.execute(f"INSERT INTO {table} SELECT t.* REPLACE ({changes}) FROM {copies}, {table} AS t ORDER BY n")


@contextmanager
def timed(name: str) -> Iterator[None]:
    started = time.process_time()
    yield
    print(f"{name}: {time.process_time() - started:.2f} s of CPU", flush=True)


def measure_sensors(instance: dg.DagsterInstance) -> None:
    """Tick each sensor in this process, as the code server does in its own."""
    definitions = build_definitions("contracts")
    cursors: dict[str, str | None] = {}

    def tick(name: str) -> None:
        context = dg.build_sensor_context(instance, cursor=cursors.get(name), definitions=definitions)
        cursors[name] = definitions.resolve_sensor_def(f"contract_ops_{name}").evaluate_tick(context).cursor

    with timed("the board, with every contract's and consumer's status written anew"):
        tick("board")
    cursors.clear()  # so that it is read and drawn again
    with timed("the board, if those are current"):
        tick("board")
    with timed("the board's sensor, if nothing has changed"):
        tick("board")
    for name in ("alerts", "recheck"):
        tick(name)
        with timed(f"the {name} sensor"):
            tick(name)


if __name__ == "__main__":
    small, large = len(list(Path("contracts").iterdir())), int(sys.argv[1])
    print(f"loading {small:,} contracts: {cost(sys.executable, '-c', LOAD)}", flush=True)
    write_contracts(large, "0 * * * *")
    with ProcessPoolExecutor(1) as pool:  # or its memory would be counted as that of every later child
        pool.submit(copy_histories, small, large).result()
    print(f"loading {large:,} contracts: {cost(sys.executable, '-c', LOAD)}", flush=True)
    with dg.instance_for_test() as instance:
        for job in ("check_orders_1", "refresh_contract_health"):
            spent = cost(sys.executable, "-c", EXECUTE, job, env=os.environ | {"DAGSTER_HOME": instance.root_directory})
            assert spent.output.endswith("True\n")
            print(f"a run of {job}: {spent}", flush=True)
    with dg.instance_for_test() as instance:  # last, as a child's peak memory is counted from its parent's
        measure_sensors(instance)
