import math
from datetime import date
from pathlib import Path

import pytest

from contract_ops import Monitor
from contract_ops.store import copy
from contract_ops.store.database import Store
from contract_ops_tests.building import NOW, field, parquet, write_contract
from contract_ops_tests.store.outside import stored
from contract_ops_tests.store.test_store import AWKWARD

VALUES = {
    "VARCHAR": AWKWARD,
    "BIGINT": [2**63 - 1, -1],
    "INTEGER": [0, 2**31 - 1],
    "DOUBLE": [math.nan, math.inf, -math.inf, 0.1 + 0.2, 5e-324, -0.0],
    "TIMESTAMP": [NOW.replace(microsecond=1), NOW.replace(year=date.max.year)],
    "BOOLEAN": [True, False],
    "BLOB": [b"", bytes(range(256))],
}


@pytest.fixture(autouse=True)
def failing_contract(isolated):
    parquet(x=[-1])
    write_contract(field("x", "integer", minimum=0))


def contents(location):
    with Store(location).reading() as db:
        return {table: sorted(map(repr, db.query(f"SELECT * FROM {table}"))) for table in db.list_tables()}


def test_a_round_trip_keeps_every_value_of_every_table(postgres_store, monkeypatch):
    for backend in ("duckdb", "postgres"):
        monkeypatch.setattr(f"contract_ops.store.backends.{backend}.BATCH_ROWS", 4)
    with Store("a.duckdb").writing() as db:
        for table in set(db.list_tables()) - {"contract_ops_format"}:
            columns = {
                column["column_name"]: VALUES[column["column_type"]] + [None] * (column["null"] == "YES")
                for column in db.query(f"DESCRIBE {table}")
            }
            db.insert(table, [{name: of[row % len(of)] for name, of in columns.items()} for row in range(9)])
    copy.copy_store(Store("a.duckdb"), Store(postgres_store))
    assert set(copy.copy_store(Store(postgres_store), Store("b.duckdb")).values()) == {9}
    assert contents("a.duckdb") == contents(postgres_store) == contents("b.duckdb")


def test_an_incident_carries_on_and_what_was_queued_is_sent_once(postgres_store, slack, cli):
    cli("run", "c.yaml", "--store", "h.duckdb")
    slack.down = True
    cli("ack", "c", "--store", "h.duckdb")
    assert "1 queued now" in cli("copy-store", "h.duckdb", postgres_store).err
    slack.down = False
    assert [cli("run", "c.yaml", "--store", postgres_store).code for _ in range(2)] == [1, 1]
    assert [len(message.edits) for message in slack.messages] == [1]


@pytest.mark.parametrize("same", [False, True])
def test_a_target_with_a_history_is_refused_untouched(store, cli, same):
    for location in (store, "other.duckdb"):
        Monitor("c.yaml", location).run()
    before = contents(store)
    finished = cli("copy-store", store if same else "other.duckdb", store)
    assert (finished.code, "name an empty store" in finished.err, contents(store)) == (2, True, before)


def test_a_source_that_does_not_exist_makes_no_target(store, cli):
    assert "nothing to copy" in cli("copy-store", store, "new.duckdb").err
    assert not Path("new.duckdb").exists()


def test_a_copy_that_is_interrupted_leaves_nothing_and_can_be_repeated(store, cli, monkeypatch):
    report, whole = Monitor("c.yaml", "old.duckdb").run(), copy._read_batches

    def interrupted(source):
        yield from whole(source)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(copy, "_read_batches", interrupted)
        copy.copy_store(Store("old.duckdb"), Store(store))
    assert Monitor("c.yaml").history() == []
    assert (cli("copy-store", "old.duckdb", store).code, Monitor("c.yaml").history()) == (0, [report])
    assert stored(store, "SELECT count(*) FROM contract_ops_format") == [(1,)]
