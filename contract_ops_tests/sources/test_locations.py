"""Files, folders, globs, partitions and DuckDB files."""

import gzip
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest

from contract_ops_tests.building import DAILY, check, custom, failures, field, parquet, result, text
from contract_ops_tests.sources.reading import assert_reads, error_message

N = field("n", "integer")


def local(path, form="csv", **more):
    return {"servers": [{"server": "lake", "type": "local", "path": path, "format": form, **more}]}


def deliver(stem, form, n):
    if form == "parquet":
        return parquet(f"{stem}.parquet", n=[n])
    return text(f"{stem}.{form}", f"n\n{n}\n" if form == "csv" else f'{{"n": {n}}}\n')


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("lake/t.csv", [1]),
        ("lake/{model}.csv", [1]),
        ("lake/u[1].csv", [2]),
        ("lake/*.csv", [1, 2]),
        ("lake/**/*.csv", [1, 2, 3]),
        ("lake", [1, 2, 3]),
        ("lake/*/", [3]),
    ],
)
def test_files_folders_and_globs(path, values):
    for n, stem in enumerate(["t", "u[1]", "deep/v", "_temporary/w", ".x"], 1):
        deliver(f"lake/{stem}", "csv", n)
    text("lake/_SUCCESS", "")
    text("lake/notes.md", "n\n9\n")
    assert_reads([(n,) for n in values], N, **local(path))


def test_a_folder_loses_no_file():
    deliver("lake/a", "csv", 1)
    deliver("elsewhere/b", "csv", 2)
    Path("lake/linked").symlink_to("../elsewhere")
    Path("lake/loop").symlink_to(".")
    Path("lake/part-0.gz").write_bytes(gzip.compress(b"n\n3\n"))
    assert_reads([(1,), (2,), (3,)], N, **local("lake"))
    Path("lake/c.csv.zst").write_bytes(b"\x28\xb5\x2f\xfd")
    assert "c.csv.zst is compressed, but not with gzip" in error_message(N, **local("lake"))


def test_each_file_has_its_own_dialect_and_row_numbers():
    for name, content in {"a": "n,x\n1,a\n2,a\n", "b": "n,x\n3,a\n-1,a\n", "c": "x;n\na;-2\n", "d": ""}.items():
        text(f"lake/{name}.csv", content)
    found = result(check(field("n", "integer", minimum=0), field("x"), **local("lake")), "minimum")
    assert (found.rows, [sample.place for sample in found.samples]) == (5, ["b.csv row 2", "c.csv row 1"])


def test_a_path_is_beside_the_contract_and_then_in_the_working_folder():
    options = {"file": "contracts/c.yaml", "path": "t.csv"}
    assert "no file matches t.csv" in error_message(N, **options)
    deliver("t", "csv", 1)
    assert_reads([(1,)], N, **options)
    deliver("contracts/t", "csv", 2)
    assert_reads([(2,)], N, **options)


def test_a_batch_of_mixed_formats_is_refused():
    deliver("lake/a", "csv", 1)
    deliver("lake/b", "parquet", 2)
    assert "cannot be told" in error_message(N, data="lake")


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_hive_partitions_are_typed_columns(form):
    deliver("lake/at=2026-03-01/shop=7/city=S%C3%A3o/p", form, 1)
    deliver("lake/at=2026-02-28/shop=08/city=__HIVE_DEFAULT_PARTITION__/p", form, 2)
    fields = N, field("at", "date"), field("shop", "integer"), field("city")
    rows = [(1, "2026-03-01", 7, "São"), (2, "2026-02-28", 8, None)]
    assert_reads(rows, *fields, **local("lake", form))
    assert_reads(rows[:1], *fields, **local("lake/at=2026-03-01", form))


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_a_partition_can_be_the_window_column(form):
    for day in ("02-28", "03-01", "03-02"):
        deliver(f"lake/at=2026-{day}/p", form, -1)
    fields = field("n", "integer", minimum=0), field("at", "date")
    found = result(check(*fields, ours={"window": DAILY}, **local("lake", form)), "minimum")
    assert [sample.place for sample in found.samples] == [
        f"at=2026-{day}/p.{form} {'line' if form == 'json' else 'row'} 1" for day in ("03-01", "03-02")
    ]


def test_a_partition_of_the_wrong_type_fails():
    deliver("lake/shop=x/p", "parquet", 1)
    assert failures(check(N, field("shop", "integer"), **local("lake", "parquet"))) == {"shop.type": 1}


def test_a_batch_borrows_the_servers_reader_settings():
    settings = local("gone.csv", customProperties=custom(reader={"nullValues": ["NA"]}))
    assert_reads([(None,)], N, data=text("batch.csv", "n\nNA\n"), **settings)


def database(name, **settings):
    with duckdb.connect("w.duckdb") as connection:
        connection.execute("""CREATE TABLE orders AS SELECT 1 AS n;
                              CREATE VIEW doubled AS SELECT n * 2 AS n FROM orders;
                              CREATE SCHEMA mart; CREATE TABLE mart.orders AS SELECT 3 AS n""")
    server = {"server": "warehouse", "type": "duckdb", "database": "w.duckdb", **settings}
    return {"servers": [server], "table": {"physicalName": name}}


@pytest.mark.parametrize(
    ("name", "settings", "n"),
    [
        ("orders", {}, 1),
        ("ORDERS", {}, 1),
        ("doubled", {}, 2),
        ("orders", {"schema": "mart"}, 3),
        ("mart.orders", {}, 3),
    ],
)
def test_a_table_or_view_of_a_duckdb_file(name, settings, n):
    assert_reads([(n,)], N, **database(name, **settings))


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("order", {}, "has no table 'order'; did you mean 'orders'?"),
        ("doubled", {"schema": "mart"}, "has no table 'doubled'"),
        ("orders", {"database": "gone.duckdb"}, "no file matches gone.duckdb"),
        ("orders", {"database": "c.yaml"}, "c.yaml cannot be read"),
    ],
)
def test_a_missing_table_or_database_is_an_error(name, settings, cause):
    assert cause in error_message(N, **database(name, **settings))


def test_a_duckdb_file_is_read_once_its_writer_has_let_go(monkeypatch):
    script = "import duckdb; c = duckdb.connect('w.duckdb'); c.sql('CREATE TABLE t AS SELECT 1 x'); print(); input()"
    server = {"server": "warehouse", "type": "duckdb", "database": "w.duckdb"}
    with subprocess.Popen([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda _: writer.communicate(b"\n")))
        report = check(field("x", "integer"), servers=[server])
        assert (report.status, writer.returncode) == ("pass", 0)
