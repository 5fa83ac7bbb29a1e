"""A producer that writes while its file is being read."""

from itertools import count
from pathlib import Path

import duckdb
import pytest

from contract_ops_tests.building import parquet, text, write_contract
from contract_ops_tests.faults.ledger import ID, SPLIT, X, ids
from contract_ops_tests.faults.processes import times


def write(name, rows):
    """Every row is bad but the first, so a count tells which version was evaluated."""
    if name.endswith(".parquet"):
        return parquet(name, id=range(rows), x=[-n for n in range(rows)])
    return text(name, "id,x\n" + "".join(f"{n},{-n}\n" for n in range(rows)))


@pytest.fixture
def on_query(monkeypatch):
    """Calls a function before each statement that DuckDB is given."""

    execute = duckdb.DuckDBPyConnection.execute

    def arrange(action):
        def watched(connection, *arguments, **options):
            action()
            return execute(connection, *arguments, **options)

        monkeypatch.setattr(duckdb.DuckDBPyConnection, "execute", watched)

    return arrange


def rows_seen_by_run(cli, name):
    (report,) = cli("run", "c.yaml", "--store", ":memory:", "--format", "json").records
    assert report["status"] == "fail", report
    (result,) = (result for result in report["results"] if result["status"] == "fail")
    assert (result["rule"], result["value"]) == ("minimum", result["rows"] - 1)
    return result["rows"]


def rows_seen_by_split(cli, name):
    finished = cli(*SPLIT, "--format", "json")
    assert finished.code == 0, finished
    rows = finished.records[0]["rows"]
    assert (ids("good.csv"), ids("bad.csv")) == ([0], list(range(1, rows)))
    return rows


def rows_seen_by_infer(cli, name):
    finished = cli("infer", name)
    assert finished.code == 0, finished
    return finished.out


@pytest.mark.parametrize(
    ("rows_seen", "name"),
    [
        (rows_seen_by_run, "in.parquet"),
        (rows_seen_by_run, "in.csv"),
        (rows_seen_by_split, "in.csv"),
        (rows_seen_by_infer, "in.parquet"),
    ],
)
def test_a_file_that_changes_once_is_evaluated_as_one_version(rows_seen, name, cli, on_query, chance):
    def change():
        if next(queries) == moment:
            Path(write(f"new.{name}", 80)).replace(name) if by_rename else write(name, 80)

    write_contract(ID, X, path=name)
    on_query(change)
    queries, moment, by_rename = count(), None, False
    versions = [rows_seen(cli, write(name, rows)) for rows in (50, 80)]
    asked = next(queries) // 2
    for turn in range(times(2)):
        write(name, 50)
        queries, moment, by_rename = count(), chance.randrange(asked), turn % 2
        assert rows_seen(cli, name) in versions


def test_a_file_that_never_rests_is_an_error_and_nothing_is_published(cli, on_query, monkeypatch):
    write_contract(ID, X, path=(name := "in.parquet"))
    monkeypatch.setenv("CONTRACT_OPS_SOURCE_TIMEOUT", "0.01")
    sizes = count(50)
    on_query(lambda: write(name, next(sizes)))
    write(name, 49)
    for command in (
        ("run", "c.yaml", "--store", ":memory:", "--format", "json"),
        SPLIT,
        ("infer", name, "-o", "new.yaml"),
    ):
        finished = cli(*command)
        assert (finished.code, "write it elsewhere, and then rename it" in finished.out + finished.err) == (2, True)
    assert sorted(path.name for path in Path().iterdir()) == ["c.yaml", name]
