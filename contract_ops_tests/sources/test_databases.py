"""What holds on every SQL server: names, limits, tags and errors."""

import pyarrow as pa
import pyarrow.parquet as pq

import contract_ops
from contract_ops import Monitor
from contract_ops.common.settings import load_settings
from contract_ops.sources.databases.database import Target
from contract_ops_tests.building import DAILY, DAY, MIDNIGHT, NOW, check, contract, failures, field, own, result
from contract_ops_tests.databases import on_databases
from contract_ops_tests.sources.remote import source_error

X, AT = field("x", "integer", minimum=0), field("at", "timestamp")
real_servers = on_databases("postgres", "mariadb", "sqlite", "url")
SLOW_VIEWS = {
    "postgres": "SELECT length(pg_sleep(30)::text) AS x",
    "mariadb": "SELECT count(*) AS x FROM seq_1_to_1000000 a JOIN seq_1_to_1000000 b WHERE a.seq + b.seq = 7",
    "sqlite": "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) AS x FROM n",
}


@on_databases("postgres", "mariadb", "sqlite")
def test_any_name_works_in_every_query(database):
    table, column = 'O\'Hare "x"; `y`', 'größe "%s" `:a` ?'
    rows = pa.table({"order": [MIDNIGHT - 9 * DAY, MIDNIGHT - DAY], column: ["a", "a"]})
    fields = field("at", "timestamp", physicalName="ORDER"), field("x", unique=True, physicalName=column)
    options = {"table": {"physicalName": table}, "ours": {"window": DAILY}, "id": "a */ b'; --"}
    terms = contract(*fields, servers=database.store({table: rows}).servers, **options)
    assert failures(Monitor(terms, ":memory:").run(as_of=NOW)) == {"x.unique": 1}


def test_a_tag_cannot_end_its_comment_or_its_quotes():
    assert Target(load_settings(), "urn:shop/orders */ 'ü' %s\n", 1).tag == "urn:shop_orders_________s_"


@on_databases("postgres")
def test_queries_are_tagged_with_the_contracts_id(database):
    database.execute("CREATE VIEW t AS SELECT current_query() AS x")
    assert not failures(check(field("x", pattern=r"/\* contract-ops contract=c \*/"), servers=database.servers))


@real_servers
def test_past_the_limit_on_rows_there_is_an_error_and_no_verdict(database, monkeypatch):
    database.store({"t": pa.table({"x": [-1, 1, 2]}), "other": pa.table({"x": [1, 2]})})
    options = {"servers": database.servers, "tables": [{"name": "other", "properties": [X]}]}
    monkeypatch.setenv("CONTRACT_OPS_MAX_FETCHED_ROWS", "5")
    assert "; fetched 3 rows (" in result(check(X, **options), "source", "t").message
    monkeypatch.setenv("CONTRACT_OPS_MAX_FETCHED_ROWS", "4")
    report = check(X, **options)
    assert "more than 4 rows; raise the setting max_fetched_rows" in result(report, "source", "other").message
    assert {found.status for found in report.results if found.object == "other"} <= {"error", "skip"}
    assert result(report, "minimum", "t").value == 1


@real_servers
def test_a_missing_table_is_named_with_the_nearest_one(database):
    message = source_error(check(X, servers=database.store({"tt": pa.table({"x": [1]})}).servers))
    assert "there is no table" in message and "did you mean 'tt'" in message


@on_databases(*SLOW_VIEWS)
def test_a_slow_query_is_stopped(database, monkeypatch, request):
    database.execute(f"CREATE VIEW t AS {SLOW_VIEWS[request.node.callspec.id]}")
    monkeypatch.setenv("CONTRACT_OPS_QUERY_TIMEOUT", "0.3")
    message = source_error(check(field("x", "integer", classification="secret"), servers=database.servers))
    assert "ran out of time" in message and "query_timeout" in message


@on_databases("postgres", "mariadb", "sqlite")
def test_a_table_is_reconciled_window_by_window_with_one_in_a_database(database):
    times = [MIDNIGHT - days * DAY for days in (30, 2, 1, 1, 0)]
    database.store({"t": pa.table({"at": times, "x": [1, 2, 3, 4, 5]})})
    contract(AT, X, servers=database.servers, ours={"window": DAILY}, id="other").path.rename("other.yaml")
    pq.write_table(pa.table({"at": times[1:3], "x": [2, 8]}), "t.parquet")
    rule = own("reconcile", expression="sum(x)", against="other.yaml#t", againstExpression="sum(x)")
    found = result(check(AT, X, quality=[rule], ours={"window": DAILY}), "reconcile")
    assert found.status == "fail" and " 7" in found.message


@on_databases("mariadb", "sqlite")
def test_a_batch_is_split_by_a_foreign_key_into_a_database(database, cli):
    database.store({"parent": pa.table({"x": [1, 2]})})
    child = field("x", "integer", relationships=[{"to": "parent.x"}])
    contract(child, tables=[{"name": "parent", "properties": [X]}], servers=database.servers)
    pq.write_table(pa.table({"x": [1, 3]}), "t.parquet")
    cli("split", "c.yaml", "--data", "t.parquet", "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert pq.read_table("good.parquet").to_pylist() == [{"x": 1}]
    assert result(contract_ops.check("c.yaml", "t.parquet"), "foreignKey").value == 1
