import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest

from contract_ops.sources.databases import table as postgres_table
from contract_ops.sources.model import Selection
from contract_ops_tests.building import check, contract, failures, field, result, write_contract
from contract_ops_tests.servers import Postgres
from contract_ops_tests.sources.remote import opened, servers, source_error, values

pytestmark = pytest.mark.xdist_group("postgres")

X = field("x", "integer", minimum=0)
CHILD = field("x", "integer", relationships=[{"to": "parent.x"}])
PARENT = {"name": "parent", "properties": [X]}
# Its last row, which is the bad one, comes only after several batches and a pause.
PAUSING = """CREATE TABLE pause AS SELECT 60 AS seconds; CREATE VIEW t AS
    SELECT CASE WHEN n < 600000 THEN n ELSE -1 - length(pg_sleep((TABLE pause))::text) END::int8 AS x
    FROM generate_series(1, 600000) AS n"""


class Database:
    def __init__(self, server, name="postgres", schema="public"):
        self.server, self.name, self.schema = server, name, schema

    def __call__(self, statements):
        return self.server.execute(f'SET search_path = "{self.schema}"; {statements}', self.name)

    def entry(self, **changes):
        entry = {"host": "127.0.0.1", "port": self.server.port, "database": self.name, "schema": self.schema}
        return servers(type="postgres", **entry | changes)

    def wait_for(self, event):
        deadline = time.monotonic() + 30
        while not self.server.execute(f"SELECT 1 FROM pg_stat_activity WHERE wait_event = '{event}'"):
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture(autouse=True)
def user(isolated, monkeypatch):
    monkeypatch.setenv("PGUSER", "postgres")
    monkeypatch.setenv("PGPASSFILE", str(Path("pgpass").absolute()))


@pytest.fixture
def db(postgres):
    database = Database(postgres, schema=f"s{time.monotonic_ns()}")
    database(f"CREATE SCHEMA {database.schema}")
    return database


def stored(db, cases):
    """A table with a column for each (type, values, field), and what fails in it."""
    columns = ", ".join(f"{declared['name']} {kind}" for kind, _, declared in cases)
    rows = (", ".join(f"'{held[n]}'" if n < len(held) else "NULL" for _, held, _ in cases) for n in range(4))
    db(f"CREATE TABLE t ({columns}); INSERT INTO t VALUES {', '.join(f'({row})' for row in rows)}")
    return check(*(declared for _, _, declared in cases), servers=db.entry())


def test_native_values_are_evaluated_as_what_they_are(db):
    db("""CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE TYPE pair AS (a int, b text);
          CREATE DOMAIN cents AS numeric(12, 2); CREATE DOMAIN price AS cents; CREATE DOMAIN ints AS int[]""")
    a = [field("a", "integer", minimum=0)]
    item = {"logicalType": "integer", "logicalTypeOptions": {"minimum": 0}}
    moments = {"logicalType": "timestamp", "logicalTypeOptions": {"minimum": "2026-01-01T00:00:00Z"}}
    report = stored(
        db,
        [
            ("numeric(12,2)", ["0.30", "0.35"], field("exact", "number", multipleOf=0.1)),
            ("numeric", ["12345678901234567890.1", "12345678901234567890.10001"], field("free", "number", unique=True)),
            ("numeric", ["1e40", "-1"], field("huge", "number", minimum=0)),
            ("numeric(5,-2)", ["1200", "-300"], field("coarse", "integer", minimum=0)),
            ("numeric(12,2)", ["NaN", "1"], field("nan", "number", maximum=5)),
            ("numeric", ["Infinity", "1"], field("endless", "number", maximum=5)),
            ("numeric", ["1", "1.5"], field("whole", "integer")),
            ("price", ["-1", "1"], field("dom", "number", minimum=0, physicalType="numeric(12,2)")),
            ("money", ["-1.50", "1234.50"], field("cash", "number", minimum=0)),
            ("float8", ["NaN", "0.1"], field("dbl", "number", maximum=0.1)),
            ("real", ["0.1"], field("single", "number", maximum=0.1)),
            ("uuid", ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], field("id", format="uuid", physicalType="uuid")),
            ("mood", ["ok", "sad"], field("feeling", enum=["ok"])),
            ("char(5)", ["ab", "abc"], field("padded", maxLength=2, physicalType="char(5)")),
            ("text", ["12"], field("digits", "integer")),
            ("bytea", ["\\x00ff"], field("bytes", physicalType="bytea")),
            ("inet", ["10.0.0.1/8"], field("address", enum=["10.0.0.1/8"])),
            ("interval", ["1 day"], field("span", enum=["P1D"])),
            (
                "timestamptz",
                ["2026-01-01 01:00+02", "2026-01-01 00:00Z", "infinity", "-infinity"],
                field("zoned", "timestamp", minimum="2026-01-01T00:00:00Z"),
            ),
            ("timestamp", ["2026-01-01 00:00", "infinity"], field("naive", "timestamp", timezone=True)),
            ("date", ["2026-01-01", "infinity", "-infinity"], field("day", "date")),
            ("time", ["09:00", "23:59:59.5"], field("clock", "time", maximum="12:00:00")),
            ("timetz", ["13:00+02", "13:00Z"], field("zoned_clock", "time", maximum="12:00:00")),
            ("jsonb", ['{"a": -1}', '{"a": "1"}', "[]"], field("doc", "object", properties=a, physicalType="jsonb")),
            ("json", ['{"a": -1}', "null"], field("plain", "object", properties=a)),
            ("pair", ["(-1,b)"], field("composite", "object", properties=[*a, field("b")])),
            ("ints", ["{1,-1}", "{}", "{NULL}"], field("list", "array", items=item, physicalType="int4[]")),
            ("int[]", ["{{1},{2}}"], field("grid", "array", items=item)),
            ("int[]", ["{{1},{2}}", "{1}"], field("mixed", "array", items=item)),
            ("numeric[]", ["{1,1.5}", "{2}"], field("amounts", "array", items=item)),
            ("timestamptz[]", ['{"2026-01-01 01:00+02"}'], field("moments", "array", items=moments)),
            (
                "text[]",
                ['{"a,\\"b",NULL,"NULL"}'],
                field("words", "array", items={"logicalType": "string", "enum": [{"value": 'a,"b'}]}),
            ),
            ("bytea[]", ['{"\\\\x00"}'], field("blobs", "array")),
            (
                "jsonb[]",
                ['{"{\\"a\\": -1}"}'],
                field("docs", "array", items={"logicalType": "object", "properties": a}),
            ),
        ],
    )
    once = """exact.multipleOf huge.minimum coarse.minimum nan.maximum endless.maximum whole.type dom.minimum
        cash.minimum dbl.maximum feeling.enum padded.maxLength digits.type zoned.minimum naive.type naive.timezone
        clock.maximum zoned_clock.maximum doc.type doc.a.type doc.a.minimum plain.a.minimum composite.a.minimum
        list[].minimum grid[].type mixed[].type amounts[].type moments[].minimum words[].enum docs[].a.minimum"""
    assert failures(report) == dict.fromkeys(once.split(), 1) | {"zoned.type": 2, "day.type": 2}


def test_physical_types_are_those_of_the_database(db):
    cases = [
        ("varchar(20)", "string", "character varying(20)", "varchar(30)"),
        ("numeric(12,2)", "number", "decimal(12,2)", "numeric(12,3)"),
        ("numeric", "number", "numeric", "numeric(12,2)"),
        ("int", "integer", "int4", "int8"),
        ("bigserial", "integer", "int8", "int2"),
        ("real", "number", "float4", "double precision"),
        ("timestamptz(3)", "timestamp", "timestamp with time zone", "timestamp without time zone"),
        ("timestamp", "timestamp", "timestamp", "timestamptz"),
        ("uuid", "string", "uuid", "text"),
        ("varchar(5)[]", "array", "varchar(5)[]", "int[]"),
    ]
    columns = [
        (f"{side}{n}", *case[:2], case[2 + i])
        for n, case in enumerate(cases)
        for i, side in enumerate(("same", "other"))
    ]
    db(f"CREATE TABLE t ({', '.join(f'{name} {kind}' for name, kind, _, _ in columns)})")
    report = check(*(field(name, logical, physicalType=said) for name, _, logical, said in columns), servers=db.entry())
    assert set(failures(report)) == {f"other{n}.physicalType" for n in range(len(cases))}
    assert result(report, "physicalType", "other0").message == "stored as VARCHAR(20), not varchar(30)"


@pytest.mark.parametrize("name", ['O\'Hare "x"; y', "a_view", "KEPT", "parts"])
def test_any_relation_is_read_by_its_name(db, name):
    db("""CREATE TABLE "O'Hare ""x""; y" ("größe ""%s"" $1" int, gone int); ALTER TABLE "O'Hare ""x""; y" DROP gone;
          INSERT INTO "O'Hare ""x""; y" VALUES (-1); CREATE VIEW a_view AS TABLE "O'Hare ""x""; y";
          CREATE MATERIALIZED VIEW kept AS TABLE a_view;
          CREATE TABLE parts (LIKE kept) PARTITION BY LIST ((0 + "größe ""%s"" $1"));
          CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts TABLE kept""")
    declared = field("x", "integer", minimum=0, physicalName='größe "%s" $1')
    assert failures(check(declared, table={"physicalName": name}, servers=db.entry())) == {"x.minimum": 1}


def test_only_the_wanted_columns_travel(db):
    db("CREATE TABLE rows AS SELECT 1 AS x, 2 AS y; CREATE VIEW t AS SELECT *, 1 / (x - x) AS never FROM rows")
    with opened(contract(X, servers=db.entry()), selection=Selection(frozenset("x"))) as source:
        assert [column.name for column in source.parts[0].columns] == ["x", "y", "never"]
        assert (values(source, "x"), values(source, "y")) == (["1"], [None])


def test_a_table_can_be_split(db, cli):
    db("""CREATE TABLE t AS SELECT x, 1.50::numeric(12, 2) AS total FROM unnest('{1,2,-1}'::int[]) AS x;
          CREATE TABLE parent AS SELECT 1 AS x""")
    path = write_contract(CHILD, field("total", "number"), tables=[PARENT], servers=db.entry())
    assert cli("split", path, "--object", "t", "--accepted", "a.parquet", "--rejected", "r.csv").code == 0
    assert pq.read_table("a.parquet").to_pylist() == [{"x": 1, "total": Decimal("1.50")}]


def between_tables(monkeypatch, action):
    copy, done = postgres_table._copy_table, []

    def then(*arguments):
        copy(*arguments)
        if not done:
            done.append(action())

    monkeypatch.setattr(postgres_table, "_copy_table", then)


def test_every_table_is_read_in_one_snapshot_which_is_then_let_go(db, monkeypatch):
    db("CREATE TABLE t AS SELECT 1 AS x; CREATE TABLE parent AS SELECT 1 AS x")
    between_tables(monkeypatch, lambda: db("DELETE FROM t; DELETE FROM parent"))
    report = check(CHILD, tables=[PARENT], servers=db.entry())
    assert (failures(report), result(report, "source", "parent").rows) == ({}, 1)
    db("SET lock_timeout = '10s'; DROP TABLE t, parent")


def test_a_lost_snapshot_is_not_replaced_by_another(db, monkeypatch):
    db("CREATE TABLE t AS SELECT 1 AS x; CREATE TABLE parent AS SELECT 1 AS x")
    ours = f"application_name = '{db.schema}'"
    monkeypatch.setenv("PGAPPNAME", db.schema)
    between_tables(
        monkeypatch,
        lambda: db(
            f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {ours} AND pid <> pg_backend_pid()"
        ),
    )
    report = check(CHILD, tables=[PARENT], servers=db.entry())
    assert result(report, "foreignKey").status == "error"
    assert "connection was lost" in result(report, "source", "parent").message


def test_a_table_that_is_being_reloaded_never_looks_empty(db, monkeypatch):
    db("CREATE TABLE t AS SELECT 1 AS x")
    with psycopg.connect(db.server.url()) as loader, ThreadPoolExecutor(1) as pool:
        loader.execute(f"TRUNCATE {db.schema}.t; INSERT INTO {db.schema}.t VALUES (-1)")
        monkeypatch.setenv("CONTRACT_OPS_SOURCE_TIMEOUT", "30")
        pool.submit(lambda: (db.wait_for("relation"), loader.commit()))
        assert failures(check(X, servers=db.entry())) == {"x.minimum": 1}


def test_a_view_cannot_write_and_its_error_costs_only_itself(db):
    db("CREATE SEQUENCE s; CREATE VIEW t AS SELECT nextval('s') AS x; CREATE TABLE parent AS SELECT -1 AS x")
    report = check(X, tables=[PARENT], servers=db.entry())
    assert "read-only transaction" in result(report, "source", "t").message
    assert result(report, "minimum", "parent").value == 1


def test_an_error_does_not_quote_a_classified_value(db):
    db("CREATE TABLE rows AS SELECT 'hunter2' AS x; CREATE VIEW t AS SELECT x::int FROM rows")
    assert "hunter2" in source_error(check(X, servers=db.entry()))
    assert "hunter2" not in source_error(check(field("x", "integer", classification="secret"), servers=db.entry()))


def test_what_is_missing_or_forbidden_is_named(db, monkeypatch):
    db(f"CREATE TABLE tt AS SELECT 1 AS x; CREATE ROLE {db.schema} LOGIN")
    assert (
        "there is no table" in (missing := source_error(check(X, servers=db.entry())))
        and "did you mean 'tt'" in missing
    )
    assert "check the server's 'schema'" in source_error(check(X, servers=db.entry(schema="absent")))
    assert 'database "a b\' sslmode=require" does not exist' in source_error(
        check(X, servers=db.entry(database="a b' sslmode=require"))
    )
    db("ALTER TABLE tt RENAME TO t")
    monkeypatch.setenv("PGUSER", db.schema)
    assert "USAGE on the schema" in source_error(check(X, servers=db.entry()))
    db(f"GRANT USAGE ON SCHEMA {db.schema} TO PUBLIC")
    assert "grant the monitor's role SELECT" in source_error(check(X, servers=db.entry()))
    db("GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    assert "BYPASSRLS" in source_error(check(X, servers=db.entry()))


@pytest.fixture(scope="module")
def guarded():
    """A server that may be stopped, with a user who needs a password."""
    with Postgres() as server:
        rules = server.folder / "pg_hba.conf"
        rules.write_text("host all monitor 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
        server.execute(
            "CREATE ROLE monitor LOGIN PASSWORD 'correct horse' IN ROLE pg_read_all_data; SELECT pg_reload_conf()"
        )
        yield Database(server)


def test_the_password_comes_from_the_environment_or_pgpass(guarded, monkeypatch):
    guarded("CREATE TABLE parent AS SELECT 1 AS x")
    options = {"table": {"physicalName": "parent"}, "servers": guarded.entry()}
    monkeypatch.setenv("PGUSER", "monitor")
    assert "set PGUSER and PGPASSWORD" in source_error(check(X, **options))
    Path("pgpass").touch(0o600)
    Path("pgpass").write_text("127.0.0.1:*:*:monitor:correct horse\n")
    assert check(X, **options).status == "pass"
    monkeypatch.setenv("PGPASSWORD", "wrong horse")
    refused = source_error(check(X, **options))
    assert "login" in refused and "horse" not in refused and "gave up" not in refused


def test_a_server_that_stops_mid_scan_gives_an_error_and_then_a_clean_run(guarded, monkeypatch, scratch):
    guarded(PAUSING)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (guarded.wait_for("PgSleep"), guarded.server.stop()))
        assert "cannot be reached" in source_error(check(X, servers=guarded.entry()))
    assert not list(scratch.glob("contract-ops-*/*"))
    guarded.server.start()
    guarded("UPDATE pause SET seconds = 0")
    report = check(X, servers=guarded.entry())
    assert (failures(report), result(report, "source").rows) == ({"x.minimum": 1}, 600_000)


def test_a_connection_lost_mid_scan_is_read_again_from_the_start(db):
    db(PAUSING)
    end = """UPDATE pause SET seconds = 0; COMMIT;
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (db.wait_for("PgSleep"), db(end)))
        report = check(X, servers=db.entry())
    assert (failures(report), result(report, "source").rows) == ({"x.minimum": 1}, 600_000)
