"""What a tick of many contracts costs in a running `up`, counting every process, and what 1,000 contracts cost."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import dagster as dg

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2]))
from contracts import FAILING_EVERY, add_rows, write_contracts, write_history
from workload import CLI, cost

from contract_ops_tests.orchestration.serving import eventually, served
from contract_ops_tests.servers import Postgres

HOME = Path(".contract-ops/dagster")
LARGE_FLEET = 1000
RUNS_TO_FILL_CACHES = 3  # of which the first two may overlap
SIZES = """SELECT CASE WHEN schemaname = 'public' THEN 'Dagster' ELSE 'the store' END,
                  sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables GROUP BY 1"""


def cpu_of_descendants() -> float:
    """The CPU seconds of every process that this one has started, directly or not, whether it has ended or not."""
    parents, ticks = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        pid = int(stat.parent.name)
        parents[pid], ticks[pid] = int(fields[1]), sum(map(int, fields[11:15]))
    found = {os.getpid()}
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return sum(ticks[pid] for pid in found - {os.getpid()}) / os.sysconf("SC_CLK_TCK")


class Ticks:
    """Measures the ticks of a running deployment."""

    def __init__(self, instance: dg.DagsterInstance, contracts: int, period: int, postgres: Postgres | None) -> None:
        self.instance, self.contracts, self.period, self.postgres = instance, contracts, period, postgres

    def list_runs(self) -> list[dg.RunRecord]:
        return list(self.instance.get_run_records(dg.RunsFilter(job_name="evaluate_contracts")))

    def wait_until_idle(self) -> None:
        eventually(lambda: self.list_runs() and all(run.dagster_run.is_finished for run in self.list_runs()), 3600)
        time.sleep(0.1 * self.contracts + 15)  # until the board has been drawn

    def measure_sizes(self) -> dict[str, int]:
        return dict(self.postgres.execute(SIZES)) if self.postgres else {}

    def measure(self, name: str) -> None:
        """Print the cost of the next tick, from just before it until the board shows its results."""
        time.sleep((-time.time() - 2) % self.period)
        runs, sizes, cpu, started = len(self.list_runs()), self.measure_sizes(), cpu_of_descendants(), time.time()
        eventually(lambda: len(self.list_runs()) > runs, 600)
        self.wait_until_idle()
        spent, (run, *earlier) = cpu_of_descendants() - cpu, self.list_runs()
        assert len(earlier) == runs, "the next tick has begun; choose a longer period"
        logs = [entry.user_message for entry in self.instance.all_logs(run.dagster_run.run_id)]
        summary = next(text for text in logs if text.startswith("Evaluated"))
        assert summary.startswith(f"Evaluated {self.contracts:,} of"), logs
        print(
            f"{name}: {spent / self.contracts:.2f} s of CPU a contract, done in {run.end_time - started:.0f} s.",
            summary,
            flush=True,
        )
        for part, size in self.measure_sizes().items():
            print(f"  {part}: {(size - sizes[part]) / self.contracts / 1000:.0f} kB a contract")

    def measure_idle(self) -> None:
        cpu, seconds = cpu_of_descendants(), min(60, (-time.time() - 3) % self.period)
        time.sleep(seconds)
        print(f"between ticks: {(cpu_of_descendants() - cpu) / seconds:.2f} of a core, over {seconds:.0f} s")


@contextmanager
def using_postgres() -> Iterator[Postgres]:
    """Keeps both Dagster's state and the history in PostgreSQL, whose own CPU is not counted."""
    with Postgres() as postgres:
        HOME.mkdir(parents=True)
        shutil.copy(Path(__file__).parents[2] / "deploy" / "dagster.yaml", HOME)
        os.environ["CONTRACT_OPS_STORE"] = postgres.url()
        os.environ["DAGSTER_POSTGRES_URL"] = postgres.url().replace("postgresql:", "postgresql+psycopg2:")
        yield postgres


def measure_ticks(contracts: int, minutes: int, postgres: Postgres | None) -> None:
    write_contracts(contracts, f"*/{minutes} * * * *")
    write_history(contracts)
    with served("up", "contracts"), dg.DagsterInstance.from_config(str(HOME.absolute())) as instance:
        ticks = Ticks(instance, contracts, 60 * minutes, postgres)
        eventually(lambda: len(ticks.list_runs()) >= RUNS_TO_FILL_CACHES, 3600)
        ticks.wait_until_idle()
        ticks.measure("no data changed")
        add_rows(contracts, days_ago=1, first_row=10**6, rows=50)
        ticks.measure_idle()
        ticks.measure("every newest window changed")
    failing = cost(*CLI, "status").output.count("FAIL")
    assert failing == len(range(0, contracts, FAILING_EVERY)), failing


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contracts", type=int, default=200)
    parser.add_argument("--minutes", type=int, default=4, help="between two ticks")
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite and DuckDB")
    arguments = parser.parse_args()
    os.environ.update(CONTRACT_OPS_PRINT_ALERTS="true", DAGSTER_DISABLE_TELEMETRY="1")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        server = stack.enter_context(using_postgres()) if arguments.postgres else None
        measure_ticks(arguments.contracts, arguments.minutes, server)
        if not server:
            subprocess.run([sys.executable, Path(__file__).with_name("large.py"), str(LARGE_FLEET)], check=True)
