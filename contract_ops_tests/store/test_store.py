import math

import duckdb
import pyarrow.parquet as pq
import pytest

from contract_ops import Monitor
from contract_ops.contracts.model import Consumer
from contract_ops.model.results import HistoryKey, Report, Result
from contract_ops.store import gate_results, migrations, reports, result_series
from contract_ops.store.backends import base
from contract_ops.store.backends import duckdb as duckdb_backend
from contract_ops.store.database import Store
from contract_ops_tests.building import HOUR, NOW, contract, field, parquet, write_contract
from contract_ops_tests.drift.shop import edited, monitored
from contract_ops_tests.store.outside import stored


@pytest.fixture(autouse=True)
def one_contract(isolated):
    parquet(x=[-1])
    return contract(field("x", "integer", minimum=0))


@pytest.mark.parametrize("store", ["t.parquet/h.duckdb", ".", "t.parquet"])
def test_a_path_that_cannot_be_a_store(cli, store):
    assert cli("run", "c.yaml", "--store", store).code == 2


def test_a_store_that_another_program_holds_says_so(cli, monkeypatch):
    monkeypatch.setattr(duckdb_backend, "EXTERNAL_LOCK_TIMEOUT_SECONDS", 0.2)
    Monitor("c.yaml", "h.duckdb").run()
    with duckdb.connect("h.duckdb"):
        assert "open in another program" in cli("run", "c.yaml", "--store", "h.duckdb").err


def test_an_older_format_is_migrated_with_its_history(store, monkeypatch):
    report = Monitor("c.yaml").run(as_of=NOW)
    monkeypatch.setattr(
        migrations, "MIGRATIONS", (*migrations.MIGRATIONS, ("ALTER TABLE outbox ADD COLUMN later TEXT",))
    )
    monkeypatch.setattr(migrations, "FORMAT_VERSION", migrations.FORMAT_VERSION + 1)
    assert Monitor("c.yaml").history() == [report]
    assert stored(store, "SELECT * FROM contract_ops_format") == [(migrations.FORMAT_VERSION,)]


def test_results_and_their_alert_are_stored_together_or_not_at_all(store, slack, monkeypatch):
    monitor = Monitor("c.yaml")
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


AWKWARD = ["100% ?", 'it\'s \\ "$1" %s', "a\0b", "\ud83d", "\uffff0000", "\n\\.\n", "", "größe 😀"]


def test_any_text_and_any_number_come_back_as_they_were(store):
    history_key, numbers = (
        HistoryKey("c\0?", 1, "%"),
        [math.inf, -math.inf, 0.1 + 0.2, 5e-324, 1e308, 0, None, math.nan],
    )
    results = tuple(
        Result(id=text, object=text, field=text, rule="sql", status="fail", severity="error", message=text, value=n)
        for text, n in zip(AWKWARD, numbers, strict=True)
    )
    report = Report(contract=history_key.contract, version="1", server="%", as_of=NOW, window=None, results=results)
    with Store(store).writing() as db:
        reports.add(db, history_key, [(report, None)], NOW)
    with Store(store).reading() as db:
        (found,) = reports.load_history(db, history_key)
        assert (found.results[:-1], math.isnan(found.results[-1].value)) == (results[:-1], True)
        assert [len(points) for points in result_series.load_series(db, history_key, AWKWARD).values()] == [1] * len(
            AWKWARD
        )


@pytest.mark.parametrize("text", ["a\0b", "\udcff"])
def test_text_that_no_database_takes_goes_through_an_incident(store, slack, cli, text):
    write_contract(field("s", enum=["ok"]))
    parquet(s=["a\0b"])
    assert cli("run", "c.yaml").code == 1
    assert [cli("ack", "c", "--by", text).code, cli("mute", "c", "--for", "1h", "--reason", text).code] == [0, 0]
    (incident,) = cli("incidents", "--format", "json").records
    assert (incident["acknowledged_by"], incident["mutes"][0]["reason"], len(slack.messages)) == (text, text, 1)


def test_text_sorts_by_its_bytes(store):
    names = ["B", "_c", "a", "é"]
    with Store(store).writing() as db:
        gate_results.save_observed_consumers(
            db, "c", [Consumer(name=name, uses=("t.x",)) for name in names[::-1]], NOW, True
        )
        assert [reader.name for reader in gate_results.load_observed_consumers(db)["c"]] == names


def test_a_writer_that_is_stuck_is_reported(store, cli, monkeypatch):
    monkeypatch.setattr(base, "LOCK_TIMEOUT_SECONDS", 0.2)
    with Store(store).writing():
        finished = cli("run", "c.yaml")
    assert (finished.code, "has been busy" in finished.err) == (2, True)


def test_every_command_gives_the_same_on_both_stores(postgres_store, cli):
    def answers(store):
        monitored(20, edited("price", lambda s: s / 100, [19]), "at", "price", store=store)
        commands = ["status", "status --format openmetrics", "status --format json", "incidents --format json"]
        commands += ["audit c.yaml --format json", "report", "accept c", "ack c --by me", "gate c.yaml c.yaml"]
        said = [cli(*command.split(), "--store", store, "--as-of", "2030-01-01") for command in commands]
        said += [
            cli(*command.split(), "--store", store) for command in ("history c", "prune", "history -o all.parquet")
        ]
        assert [finished.code for finished in said] == [0] * len(said)
        return [finished.out for finished in said], pq.read_table("all.parquet").drop_columns("recorded_at")

    assert answers(postgres_store) == answers("h.duckdb")
