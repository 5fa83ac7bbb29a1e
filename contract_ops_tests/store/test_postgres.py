"""What only a server can do to a store."""

import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import pytest

from contract_ops import ContractOpsError, Monitor
from contract_ops.alerts.dispatcher import drain_outbox
from contract_ops.common.clock import Clock
from contract_ops.common.settings import load_settings
from contract_ops.store import outbox
from contract_ops.store.backends import postgres as postgres_backend
from contract_ops.store.database import Store
from contract_ops_tests.building import NOW, field, parquet, write_contract
from contract_ops_tests.servers import Postgres, free_port
from contract_ops_tests.store.outside import stored

WORKER = """
import sys
from contract_ops import Monitor
monitor = Monitor(sys.argv[1])
print(flush=True)
sys.stdin.readline()
for hour in range(3):
    monitor.run(as_of=f"2026-03-02T0{hour}:00")
"""
END_LOCK_HOLDERS = "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' AND granted"


@pytest.fixture(autouse=True)
def url(isolated, postgres_store, monkeypatch):
    parquet(x=[-1])
    write_contract(field("x", "integer", minimum=0))
    monkeypatch.setenv("CONTRACT_OPS_STORE", postgres_store)
    return postgres_store


def queue(url, count):
    with Store(url).writing() as db:
        for number in range(count):
            outbox.put(db, None, "owner", outbox.MessageAction.POST, "#owners", {"text": str(number)}, NOW)


def send(url):
    drain_outbox(Store(url), load_settings(), Clock())


def test_workers_that_start_together_share_no_id_and_send_each_alert_once(url, slack):
    files = [write_contract(field("x", "integer", minimum=0), id=name, file=f"{name}.yaml") for name in "abcd"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, file], **pipes) for file in files]
    slack.after_post = lambda: time.sleep(0.3)  # so that the others find it still waiting
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    assert [worker.wait(200) for worker in workers] == [0] * 4
    assert sorted(message.payload["text"][0] for message in slack.messages) == list("abcd")
    assert stored(url, "SELECT count(*), count(DISTINCT report_id) FROM reports") == [(12, 12)]
    assert stored(url, "SELECT count(*), count(DISTINCT incident_id) FROM incidents") == [(4, 4)]


def test_first_writers_that_race_make_the_store_once(url):
    ready = threading.Barrier(6)
    racers = [threading.Thread(target=lambda: (ready.wait(), queue(url, 1))) for _ in range(6)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert stored(url, "SELECT message_id FROM outbox ORDER BY 1") == [(number,) for number in range(1, 7)]


def test_a_sender_that_is_killed_lets_go(url, slack):
    queue(url, 2)
    slack.after_post = lambda: (run.kill(), run.wait())
    run = subprocess.Popen([sys.executable, "-m", "contract_ops", "run", "c.yaml"], stdout=subprocess.DEVNULL)
    assert run.wait() == -9
    slack.after_post = lambda: None
    send(url)
    assert [message.payload["text"][0] for message in slack.messages] == ["0", "0", "1", "c"]


def test_a_sender_that_loses_its_lock_stops(url, slack, postgres, caplog):
    queue(url, 3)
    slack.after_post = lambda: postgres.execute(END_LOCK_HOLDERS)
    send(url)
    assert (len(slack.messages), "lock on sending was lost" in caplog.text) == (1, True)
    slack.after_post = lambda: None
    send(url)
    assert [message.payload["text"] for message in slack.messages] == ["0", "1", "2"]


def test_a_sender_that_hangs_is_replaced_and_knows_it(url, monkeypatch):
    monkeypatch.setattr(postgres_backend, "IDLE_LOCK_TIMEOUT_SECONDS", 1)
    with Store(url).sender_lock(1) as first:
        with Store(url).sender_lock(0.01) as second:
            assert (first(), second()) == (True, False)
        with Store(url).sender_lock(10) as third:
            assert (first(), third()) == (False, True)


def test_a_connection_lost_while_recording_stores_nothing_and_the_next_run_is_clean(postgres, slack, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "put", lambda *_: postgres.execute(END_LOCK_HOLDERS))
        finished = cli("run", "c.yaml")
    assert (finished.code, "was lost" in finished.err, "run again" in finished.err) == (2, True, True)
    assert (cli("run", "c.yaml").code, len(Monitor("c.yaml").history()), len(slack.messages)) == (1, 1, 1)


def test_a_monitor_waits_for_a_restart_and_says_when_the_server_stays_down(monkeypatch):
    with Postgres() as server:
        monitor = Monitor("c.yaml", server.url().replace("postgresql:", "postgres:"))
        monitor.run()
        server.stop()
        with monkeypatch.context() as patch, pytest.raises(ContractOpsError, match="check that the server is up"):
            patch.setattr(postgres_backend, "RECONNECT_TIMEOUT_SECONDS", 0)
            monitor.run()
        restart = threading.Timer(0.2, server.start)
        restart.start()
        monitor.run()
        restart.join()
        assert len(monitor.history()) == 2


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ("UPDATE contract_ops_format SET version = version + 1", "upgrade contract-ops"),
        ("DROP TABLE contract_ops_format", "not a contract-ops store"),
    ],
)
def test_a_store_that_is_not_ours_to_write_is_refused_even_by_a_monitor_that_knew_it(url, cli, change, remedy):
    monitor = Monitor("c.yaml")
    monitor.run()
    stored(url, change)
    with pytest.raises(ContractOpsError, match=remedy):
        monitor.run()
    for finished in (cli("run", "c.yaml"), cli("status")):
        assert (finished.code, finished.out, remedy in finished.err) == (2, "", True)
    assert stored(url, "SELECT count(*) FROM reports") == [(1,)]


def test_it_needs_only_a_schema_and_leaves_other_tables_alone(postgres, cli):
    database = postgres.new_database()
    postgres.execute(f"CREATE ROLE {database} LOGIN; CREATE TABLE reports AS SELECT 1 AS theirs", database)
    limited = postgres.url(database).replace("postgres@", f"{database}@")
    assert "use a role that owns the schema" in cli("run", "c.yaml", "--store", limited).err
    postgres.execute(f"CREATE SCHEMA contract_ops AUTHORIZATION {database}", database)
    assert cli("run", "c.yaml", "--store", limited).code == 1
    assert postgres.execute("SELECT * FROM public.reports", database) == [(1,)]


def test_a_role_that_cannot_see_the_history_does_not_take_it_for_empty(url, postgres, cli):
    cli("run", "c.yaml")
    postgres.execute("CREATE ROLE stranger LOGIN")
    finished = cli("check", "c.yaml", "--store", url.replace("postgres:hunter2", "stranger"))
    assert (finished.code, "permission denied" in finished.err) == (2, True)


def test_a_database_that_cannot_hold_all_text_is_refused(postgres, cli):
    postgres.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    assert "ENCODING 'UTF8'" in cli("run", "c.yaml", "--store", postgres.url("latin")).err


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:hunter2@127.0.0.1:{closed}/db",
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://postgres@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://127.0.0.1:{port}/db?password=a&hunter2",
        "postgresql://127.0.0.1:{port}?password=hunter2@a",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:1/hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%ff@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:hunter2/db",
        "postgresql+psycopg2://me:hunter2@127.0.0.1:{port}/db",
        "postgresql:/me:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_shows_the_password(postgres, cli, caplog, form):
    caplog.set_level("DEBUG")
    location, files = form.format(port=postgres.port, closed=free_port()), set(Path().iterdir())
    assert cli("run", "c.yaml", "--store", location).code == 2
    with pytest.raises(ContractOpsError) as caught:
        Monitor("c.yaml", location).run()
    shown = [*traceback.format_exception(caught.value), caplog.text, repr(load_settings(store=location))]
    assert ("hunter2" in "".join(shown), set(Path().iterdir())) == (False, files)


def test_without_the_extra_the_error_is_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, postgres_backend.__name__)
    assert "contract-ops[postgres]" in cli("status").err
