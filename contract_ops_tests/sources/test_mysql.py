from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contract_ops import Monitor
from contract_ops.sources.databases import database as database_module
from contract_ops_tests.building import DAILY, NOW, check, contract, failures, field, result
from contract_ops_tests.databases import on_databases
from contract_ops_tests.sources.remote import source_error

pytestmark = on_databases("mariadb")

X = field("x", "integer", minimum=0)
WIDE = "9" * 35 + "." + "9" * 29
MANY_ROWS = "CREATE VIEW t AS SELECT IF(seq = 40000, -1, seq) AS x, repeat('a', 1000) AS pad FROM seq_1_to_40000"


def create(database, columns):
    """Each column is its type and its values as SQL."""
    database.execute(f"CREATE TABLE t ({', '.join(f'`{name}` {kind}' for name, (kind, _) in columns.items())})")
    count = max(len(values) for _, values in columns.values())
    rows = (", ".join(values[n] if n < len(values) else "NULL" for _, values in columns.values()) for n in range(count))
    database.execute(f"SET STATEMENT sql_mode = 'ALLOW_INVALID_DATES' FOR INSERT INTO t VALUES ({'), ('.join(rows)})")


def test_native_values_are_evaluated_as_what_they_are(database, cli):
    a = [field("a", "integer", minimum=0)]
    cases = [
        ("bigint unsigned", [str(2**64 - 1), str(2**64 - 2)], field("big", "integer", maximum=2**64 - 2, unique=True)),
        ("decimal(65,30)", [f"{WIDE}9", f"{WIDE}8", f"{WIDE}8"], field("wide", "number", unique=True)),
        ("decimal(12,2)", ["0.30", "0.35"], field("exact", "number", multipleOf=0.1, physicalType="decimal(12,2)")),
        ("float", ["0.1", "0.10000001"], field("single", "number", maximum=0.1, physicalType="float")),
        ("boolean", ["1", "0", "2"], field("flag", "boolean")),
        ("tinyint(1)", ["1", "-2"], field("small", "integer", minimum=0, physicalType="tinyint")),
        ("bit(1)", ["1", "0"], field("bit", "boolean")),
        ("tinyint(1)", ["1"], field("as_shown", "boolean", physicalType="tinyint(1)")),
        ("boolean", ["1"], field("as_written", "integer", physicalType="boolean")),
        ("smallint", ["1"], field("wide_flag", "boolean", physicalType="smallint")),
        ("bit(8)", ["3"], field("bits", "integer", physicalType="bit(8)")),
        ("year", ["2026"], field("year", "integer", maximum=2025)),
        ("date", ["'0000-00-00'", "'2026-02-30'", "'2026-00-01'", "'2026-02-28'"], field("day", "date", required=True)),
        ("datetime(6)", ["0", "'9999-12-31 23:59:59.999999'"], field("naive", "timestamp", physicalType="datetime")),
        ("timestamp NULL", ["0", "from_unixtime(1)"], field("zoned", "timestamp", maximum="1970-01-01T00:00:01Z")),
        ("time", ["'23:59:59'", "'838:00:00'", "'-01:00:00'"], field("span", "time", maximum="12:00:00")),
        ("time", ["'09:00:00'"], field("took", enum=["09:00:00"])),
        ("time(6)", ["'09:00:00.5'"], field("clock", "time", maximum="09:00:00")),
        ("json", ["""'{"a": -1}'""", """'{"a": "1"}'""", "'[]'"], field("doc", "object", properties=a)),
        ("enum('ok','sad')", ["'ok'", "'sad'"], field("mood", enum=["ok"], physicalType="enum")),
        ("varchar(5) CHARACTER SET latin1", ["'größe'"], field("old", enum=["größe"], physicalType="varchar(6)")),
        ("blob", ["x'00ff'"], field("bytes", physicalType="blob")),
        ("uuid", ["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"], field("id", format="uuid", physicalType="uuid")),
    ]
    create(database, {declared["name"]: (kind, values) for kind, values, declared in cases})
    once = """big.maximum wide.unique exact.multipleOf single.maximum flag.type small.minimum year.maximum naive.type
        zoned.type span.maximum clock.maximum doc.type doc.a.type doc.a.minimum mood.enum old.physicalType"""
    found = failures(check(*(declared for *_, declared in cases), servers=database.servers))
    assert found == dict.fromkeys(once.split(), 1) | {"day.type": 3, "span.type": 2, "old.physicalType": 0}

    contract(field("big", "integer"), field("wide", "number"), servers=database.servers)
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    first = pq.read_table("good.parquet", columns=["big", "wide"]).to_pylist()[0]
    assert first == {"big": 2**64 - 1, "wide": Decimal(f"{WIDE}9")}


@pytest.mark.parametrize("kind", ["date", "datetime"])
def test_a_row_whose_date_does_not_exist_is_in_no_window_and_is_fetched_by_every_run(database, kind):
    days = ["'2026-02-01'", "'2026-02-30'", "'0000-00-00'", "'2026-02-00'", "'2026-03-01'"]
    create(database, {"at": (f"{kind}, INDEX (at)", days), "x": ("int", ["1", "-1", "-1", "-1", "1"])})
    at = field("at", "date" if kind == "date" else "timestamp")
    monitor = Monitor(contract(at, X, servers=database.servers, ours={"window": DAILY}), ":memory:")
    for rows in (5, 3):
        report = monitor.run(as_of=NOW)
        assert failures(report) == {"at.type": 3, "x.minimum": 3}
        assert f"read 5 rows from t on the server 'db'; fetched {rows} rows" in result(report, "source").message


def test_the_login_comes_from_the_environment_or_the_options_file(database, monkeypatch):
    user = f"{database.name[:20]}@'127.0.0.1'"
    database.store({"t": pa.table({"x": [1], "y": [1]})}).execute(f"CREATE USER {user} IDENTIFIED BY 'correct horse'")
    monkeypatch.delenv("MYSQL_USER")
    Path(".my.cnf").write_text(f'[client]\nuser = {database.name[:20]}\npassword = "correct horse"\nsocket = absent')
    assert "grant the monitor's role SELECT" in source_error(check(X, servers=database.servers))
    database.execute(f"GRANT SELECT ON t TO {user}")
    assert check(X, field("y", "integer"), servers=database.servers).status == "pass"
    monkeypatch.setenv("MYSQL_PWD", "wrong horse")
    refused = source_error(check(X, servers=database.servers))
    assert "login" in refused and "set MYSQL_USER" in refused and "horse" not in refused and "gave up" not in refused


def test_a_view_cannot_write(database):
    database.execute("CREATE TABLE log (x int)")
    database.execute("CREATE FUNCTION f() RETURNS int BEGIN INSERT INTO log VALUES (1); RETURN 1; END")
    database.execute("CREATE VIEW t AS SELECT f() AS x")
    assert "READ ONLY transaction" in source_error(check(X, servers=database.servers))


@pytest.mark.parametrize("losses", [1, 1000])
def test_a_connection_lost_mid_scan_is_read_again_or_is_an_error(database, monkeypatch, losses):
    database.execute(MANY_ROWS)
    to_batch, killed = database_module.to_batch, set()
    others = f"SELECT id FROM information_schema.processlist WHERE db = '{database.name}' AND id <> connection_id()"

    def kill_first(*arguments):
        for (number,) in set(database.execute(others)) - killed if len(killed) < losses else ():
            killed.add((number,))
            database.execute(f"BEGIN NOT ATOMIC DECLARE CONTINUE HANDLER FOR 1094 BEGIN END; KILL {number}; END")
        return to_batch(*arguments)

    monkeypatch.setattr(database_module, "_BATCH_CELLS", 2000)
    monkeypatch.setattr(database_module, "to_batch", kill_first)
    report = check(X, field("pad"), servers=database.servers)
    if losses == 1:
        assert (failures(report), result(report, "source").rows) == ({"x.minimum": 1}, 40_000)
    else:
        assert "the connection was lost" in source_error(report)


def test_the_limit_on_rows_stops_an_endless_result(database, monkeypatch):
    database.execute("CREATE VIEW t AS SELECT seq AS x FROM seq_1_to_100000000000")
    monkeypatch.setenv("CONTRACT_OPS_MAX_FETCHED_ROWS", "10")
    assert "max_fetched_rows" in source_error(check(X, servers=database.servers))
