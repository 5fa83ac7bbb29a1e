import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from contract_ops import Monitor
from contract_ops.store import database, schema
from contract_ops_tests.building import HOUR, NOW, contract, field, parquet

WORKER = """
import sys
from datetime import datetime, timedelta
from contract_ops import Monitor
monitor = Monitor("c.yaml", "h.duckdb")
for run in range(int(sys.argv[2])):
    monitor.run(as_of=datetime(2026, 3, 2) + timedelta(hours=run, minutes=int(sys.argv[1])))
"""


@pytest.fixture(autouse=True)
def one_contract(isolated):
    parquet(x=[-1])
    return contract(field("x", "integer", minimum=0))


def test_concurrent_runs_lose_nothing_and_alert_once(slack):
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, str(worker), "3"]) for worker in range(8)]
    assert [worker.wait(200) for worker in workers] == [0] * 8
    assert len({report.as_of for report in Monitor("c.yaml", "h.duckdb").history()}) == 24
    assert len(slack.messages) == 1


def newer(path):
    Monitor("c.yaml", path).run()
    with duckdb.connect(path) as store:
        store.execute("UPDATE contract_ops_format SET version = version + 1")


def someone_elses(path):
    with duckdb.connect(path) as store:
        store.execute("CREATE TABLE sales AS SELECT 1")


@pytest.mark.parametrize("command", [["run", "c.yaml"], ["status"], ["history", "c"]])
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (newer, "upgrade contract-ops"),
        (someone_elses, "not a contract-ops store"),
        (lambda path: Path(path).write_bytes(b"junk" * 5000), "restore it"),
    ],
)
def test_a_store_that_is_not_ours_to_write_is_refused_untouched(cli, make, remedy, command):
    make("h.duckdb")
    before = Path("h.duckdb").read_bytes()
    finished = cli(*command, "--store", "h.duckdb")
    assert (finished.code, finished.out, "h.duckdb" in finished.err, remedy in finished.err) == (2, "", True, True)
    assert Path("h.duckdb").read_bytes() == before


@pytest.mark.parametrize("store", ["t.parquet/h.duckdb", ".", "t.parquet"])
def test_a_path_that_cannot_be_a_store(cli, store):
    assert cli("run", "c.yaml", "--store", store).code == 2


def test_a_store_that_another_program_holds_says_so(cli, monkeypatch):
    monkeypatch.setattr(database, "OUTSIDER_SECONDS", 0.2)
    Monitor("c.yaml", "h.duckdb").run()
    with duckdb.connect("h.duckdb"):
        assert "open in another program" in cli("run", "c.yaml", "--store", "h.duckdb").err


def test_an_older_format_is_migrated_with_its_history(monkeypatch):
    report = Monitor("c.yaml", "h.duckdb").run(as_of=NOW)
    monkeypatch.setattr(database, "MIGRATIONS", (*schema.MIGRATIONS, ("ALTER TABLE outbox ADD COLUMN later TEXT",)))
    monkeypatch.setattr(database, "FORMAT", schema.FORMAT + 1)
    assert Monitor("c.yaml", "h.duckdb").history() == [report]
    with duckdb.connect("h.duckdb") as store:
        assert store.execute("FROM contract_ops_format").fetchall() == [(schema.FORMAT + 1,)]


def test_results_and_their_alert_are_stored_together_or_not_at_all(slack, monkeypatch):
    monitor = Monitor("c.yaml", "h.duckdb")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("contract_ops.store.outbox.put", lambda *_, **__: 1 / 0)
        monitor.run(as_of=NOW)
    assert monitor.history() == []
    monitor.run(as_of=NOW + HOUR)
    assert len(slack.messages) == 1


def test_duckdb_1_clients_can_read_the_file():
    Monitor("c.yaml", "h.duckdb").run()
    with duckdb.connect("h.duckdb") as store:
        assert store.execute(
            "SELECT tags['storage_version'] FROM duckdb_databases() WHERE NOT internal"
        ).fetchall() == [("v1.0.0+",)]
