"""`infer URL` writes contracts that the database itself passes."""

import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from contract_ops import Monitor, load
from contract_ops.common.settings import load_settings
from contract_ops.governance.infer.database import sampling
from contract_ops.governance.infer.database.address import read_address
from contract_ops.monitor.check import run_check
from contract_ops.rules.plan import plan_rules
from contract_ops_tests.databases import DATABASES, on_databases

own_servers = on_databases("postgres", "mariadb", "sqlite")
ROWS_A_DAY = 6


def url_of(database):
    entry = database.entry
    if entry["type"] == "postgres":
        return f"{database.server.url().replace('@', ':hunter2@')}?schema={database.name}"
    if entry["type"] == "mysql":
        return database.server.url(database.name)
    return {
        "custom": "sqlite:///{path}",
        "trino": "trino://monitor@{host}:{port}/{catalog}/{schema}",
        "snowflake": "snowflake://{host}:{port}/{database}/{schema}?account={account}",
        "bigquery": "bigquery://{project}/{dataset}",
    }[entry["type"]].format(**entry)


def arrivals(days=9, age=timedelta()):
    newest = datetime.now(UTC).replace(microsecond=0, tzinfo=None) - age
    return [newest - timedelta(days=number / ROWS_A_DAY) for number in range(days * ROWS_A_DAY)][::-1]


def rule_ids(path):
    return {rule.declared_id or rule.id.partition(".")[2] for rule in plan_rules(load(path))}


def assert_passes(path, with_run=True):
    """In the newest window, in all the rows at once, and in a first run."""
    contract = load(path)
    reports = [run_check(contract, load_settings(), None, None, None, all_rows) for all_rows in (False, True)]
    for report in (*reports, *([Monitor(contract, ":memory:").run()] if with_run else ())):
        assert not [found for found in report.problems if found.rule != "drift"], path.read_text()


@pytest.fixture
def sqlite(isolated):
    return DATABASES["sqlite"]()


@own_servers
def test_a_folder_gets_each_tables_keys_comments_window_and_slas(database, cli, monkeypatch):
    kind, time = database.entry["type"], database.type_of(pa.timestamp("us"))
    comment = " COMMENT 'In euros: \"net\"'" if kind == "mysql" else ""
    for statement in (
        "CREATE TABLE customers (id INTEGER PRIMARY KEY, email VARCHAR(50) UNIQUE, boss INTEGER, "
        "FOREIGN KEY (boss) REFERENCES customers (id))",
        "CREATE TABLE stock (shop INTEGER, sku VARCHAR(9), bin INTEGER NOT NULL, PRIMARY KEY (sku, shop), "
        "UNIQUE (shop, bin))",
        f"CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, shop INTEGER, sku VARCHAR(9), "
        f"total DECIMAL(9, 2){comment}, created_at {time} NOT NULL, updated_at {time}, "
        "FOREIGN KEY (customer_id) REFERENCES customers (id), FOREIGN KEY (sku, shop) REFERENCES stock (sku, shop))",
        f"CREATE TABLE unused (id INTEGER PRIMARY KEY, note TEXT, seen {time})",
        "CREATE VIEW totals AS SELECT customer_id, count(*) AS n FROM orders GROUP BY customer_id",
        *(["COMMENT ON COLUMN orders.total IS 'In euros: \"net\"'"] if kind == "postgres" else []),
    ):
        database.execute(statement)
    database.insert("customers", [(1, "a@example.com", None), (2, None, 1), (3, None, 1)])
    database.insert("stock", [(1, "a", 1), (1, "b", 2)])
    database.insert("orders", [(n, n % 3 + 1, 1, "ab"[n % 2], n % 50, at, at) for n, at in enumerate(arrivals(), 1)])

    inferred = cli("infer", url_of(database), "-o", "team/contracts/")
    files = {path.stem: path.absolute() for path in Path("team/contracts").iterdir()}
    assert (inferred.code, sorted(files)) == (0, ["customers", "orders", "stock", "totals", "unused"]), inferred.err
    assert not any("hunter2" in path.read_text() for path in files.values())
    assert cli("lint", "team/contracts").code == 0
    orders, stock, unused = (load(files[name]) for name in ("orders", "stock", "unused"))
    assert {key.targets for key in orders.tables[0].foreign_keys} == {
        ("customers.yaml#/schema/customers/properties/id",),
        ("stock.yaml#/schema/stock/properties/sku", "stock.yaml#/schema/stock/properties/shop"),
    }
    assert [str(column) for column in (*orders.window.columns, *orders.window.updated_columns)] == [
        "orders.created_at",
        "orders.updated_at",
    ]
    assert {"id.primaryKey", "customer_id.required", "volume", "volume_ceiling"} <= rule_ids(files["orders"])
    total = orders.resolve("total").field
    assert (len(orders.slas), total.type) == (1, "number")
    assert total.description == (None if kind == "custom" else 'In euros: "net"')
    assert [field.key_position for field in stock.tables[0].fields] == [2, 1, None]
    assert [list(rule.arguments["properties"]) for rule in stock.tables[0].quality] == [["shop", "bin"]]
    assert [field.type for field in unused.tables[0].fields] == ["integer", "string", "timestamp"]
    assert {"email.unique", "boss.foreignKey"} <= rule_ids(files["customers"])
    monkeypatch.chdir("team")
    for path in files.values():
        assert_passes(path, with_run=path.stem in ("orders", "unused"))


@on_databases("postgres", "mariadb", "sqlite")
def test_a_sample_gives_no_rule_that_the_unread_rows_break(database, cli, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 200)
    times = [datetime(2001, 1, 1), *arrivals(92)]
    recent = range(1, len(times))
    columns = {
        "event_id": [1, *recent],
        "trace_id": [0, *recent],
        "created_at": times,
        "quantity": [-5, *(number % 7 for number in recent)],
        "weight": [10**9, *(number % 7 for number in recent)],
        "status": ["PAID", *(("paid", "open")[number % 2] for number in recent)],
        "email": ["none", *(f"u{number}@example.com" for number in recent)],
        "due": ["soon", *("2026-01-31" for _ in recent)],
    }
    database.store({"events": pa.table(columns)})
    fetched, scan = [], sampling.DatabaseTable.scan
    with monkeypatch.context() as patch:
        counting = lambda *arguments: (fetched.append(len(batch)) or batch for batch in scan(*arguments))  # noqa: E731
        patch.setattr(sampling.DatabaseTable, "scan", counting)
        assert cli("infer", url_of(database), "-o", "events.yaml").code == 0
    path = Path("events.yaml")
    assert sum(fetched) <= 400
    assert {"trace_id.primaryKey", "weight.minimum", "volume"} <= rule_ids(path), path.read_text()
    assert f"from {ROWS_A_DAY} to {ROWS_A_DAY} rows" in path.read_text()
    assert load(path).resolve("email").field.classified
    assert_passes(path, with_run=database.entry["type"] == "custom")


@on_databases("trino", "snowflake", "bigquery")
def test_a_warehouse_is_onboarded(database, cli, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 40)
    times = arrivals()
    events = pa.table({"id": range(len(times)), "created_at": times, "quantity": [n % 5 for n in range(len(times))]})
    database.store({"events": events, "shops": pa.table({"shop_id": [1, 2], "name": ["a", "b"]})})
    inferred = cli("infer", url_of(database), "-o", "out/")
    assert (inferred.code, "left out" in inferred.err) == (0, False), inferred.err
    assert {"id.primarykey", "quantity.minimum", "volume"} <= set(map(str.lower, rule_ids("out/events.yaml")))
    for name in ("events", "shops"):
        assert_passes(Path(f"out/{name}.yaml"), with_run=name == "shops")


@on_databases("url")
def test_a_large_table_at_any_other_url_is_judged_by_its_newest_rows(database, cli, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 60)
    database.store({"events": pa.table({"id": range(20 * ROWS_A_DAY), "created_at": arrivals(20)})})
    from sqlalchemy.dialects import registry

    registry.register("other", "sqlalchemy.dialects.postgresql.psycopg", "dialect")
    url = f"{database.server.url().replace('postgresql', 'other')}?options=-csearch_path={database.name}"
    inferred = cli("infer", url, "-o", "events.yaml")
    assert (inferred.code, "database_urls" in inferred.err) == (0, True), inferred.err
    monkeypatch.setenv("CONTRACT_OPS_DATABASE_URLS", f'{{"database": "{url}"}}')
    assert load("events.yaml").window
    assert "last 60 rows by created_at" in Path("events.yaml").read_text()
    assert_passes(Path("events.yaml"))


@on_databases("postgres")
def test_odd_names_and_types_get_contracts_and_an_unreadable_table_stops_no_other(database, cli):
    names = ["order", "Order", "order 2", "../a/b", "größe", "注文", "a.b", 'say "hi"', "100%"]
    for name in names:
        database.execute(f'CREATE TABLE {database.quote(name)} ("select" int PRIMARY KEY, "first name" text)')
        database.insert(name, [(1, "a")])
    database.execute("""CREATE VIEW broken AS SELECT 1 / ("select" - 1) AS x FROM "order";
        CREATE TABLE child ("a.b" int REFERENCES "a.b", x int, "X" text, "größe" int REFERENCES "größe");
        INSERT INTO child VALUES (1, 1, 'a', 1);
        CREATE TABLE kinds (u uuid, j jsonb NOT NULL, a int[], n numeric, m money, b bytea, t timetz, i interval,
            c char(3), ends timestamptz, f real, e text);
        INSERT INTO kinds VALUES (gen_random_uuid(), 'null', '{1}', 1.5, 2, 'x', '10:00+01', '1 day', 'a', 'infinity',
            1.5, NULL), (NULL, '{"a": 1}', '{}', 2, NULL, NULL, NULL, NULL, NULL, now(), NULL, NULL);
        CREATE UNIQUE INDEX ON kinds (f) WHERE f > 0; COMMENT ON TABLE kinds IS E'Two\\nlines'""")
    inferred = cli("infer", url_of(database), "-o", "out/")
    assert (inferred.code, "'broken' has no contract" in inferred.err) == (2, True)
    contracts = {path: load(path) for path in Path("out").iterdir()}
    assert sorted(found.tables[0].name for found in contracts.values()) == sorted([*names, "child", "kinds"]), (
        inferred.err
    )
    assert len({found.id.lower() for found in contracts.values()}) == len(contracts)
    assert len(load("out/child.yaml").tables[0].foreign_keys) == 2
    assert "f.unique" not in rule_ids("out/kinds.yaml")
    assert load("out/kinds.yaml").tables[0].description == "Two\nlines"
    checked = cli("check", "out")
    assert checked.code == 0, checked.out


@pytest.mark.parametrize("max_rows", [100, 5])
def test_whatever_sqlite_holds_gets_a_contract_that_passes(sqlite, cli, monkeypatch, max_rows):
    monkeypatch.setattr(sampling, "MAX_ROWS", max_rows)
    sqlite.execute("""CREATE TABLE "a/b: c" ("the #id" INTEGER PRIMARY KEY, "made, on" DATE, either TEXT, raw BLOB,
            flag BOOLEAN, anything, stamp DATETIME, "{object} total" REAL, " " TEXT, zip TEXT, twice AS (zip || zip));
        WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30) INSERT INTO "a/b: c"
        SELECT i, date('now', -(i - 1) || ' days'), '01/02/2020', x'00ff', i % 2, iif(i = 30, 'a', i), 1700000000 + i,
            i, NULL, '0' || i FROM n;
        CREATE TABLE link (id INTEGER REFERENCES "A/B: C", gone INTEGER REFERENCES absent (id));
        CREATE VIEW broken AS SELECT * FROM absent""")
    inferred = cli("infer", "sqlite:///shop.db", "-o", "out/")
    assert (inferred.code, sorted(path.stem for path in Path("out").iterdir())) == (2, ["a_b_c", "link"]), inferred.err
    assert load("out/a_b_c.yaml").window
    for path in Path("out").iterdir():
        assert_passes(path, with_run=False)


def test_what_the_rows_break_is_left_out_and_said(sqlite, cli):
    sqlite.execute("""CREATE TABLE parent (code TEXT PRIMARY KEY, n INTEGER);
        INSERT INTO parent VALUES (NULL, 'x'), ('a', 1);
        CREATE TABLE child (code TEXT REFERENCES parent, at DATETIME)""")
    sqlite.insert("child", [("gone", at) for at in arrivals(age=timedelta(days=9))])
    inferred = cli("infer", "sqlite:///shop.db", "-o", "out/")
    assert inferred.code == 0
    for words in ("key on code is left out", "foreign key on code to parent is left out", "no row has come since"):
        assert words in inferred.err
    for path in Path("out").iterdir():
        assert_passes(path)


@on_databases("mariadb")
def test_what_mysql_accepts_and_the_engine_does_not_is_left_out(database, cli, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 20)
    for statement in (
        "CREATE TABLE parent (code VARCHAR(5) PRIMARY KEY) COMMENT 'Codes'",
        "CREATE TABLE child (id INT PRIMARY KEY, code VARCHAR(5), due DATE, paid BOOLEAN, took TIME, "
        "FOREIGN KEY (code) REFERENCES parent (code))",
        "INSERT INTO parent VALUES ('a')",
        "INSERT INTO child SELECT seq, 'a', '2020-01-01', 1, '01:00' FROM seq_1_to_300",
        "INSERT IGNORE INTO child VALUES (301, 'A', '0000-00-00', 2, '30:00')",
    ):
        database.execute(statement)
    assert "foreign key on code to parent is left out" in cli("infer", url_of(database), "-o", "out/").err
    assert load("out/parent.yaml").tables[0].description == "Codes"
    assert_passes(Path("out/child.yaml"), with_run=False)


@on_databases("postgres", "mariadb")
def test_an_enum_gets_its_declared_labels_even_if_some_have_not_come(database, cli):
    labels = "('open', 'paid', 'it''s')"
    if database.entry["type"] == "postgres":
        database.execute(f"CREATE TYPE state AS ENUM {labels}; CREATE TABLE t (state state)")
    else:
        database.execute(f"CREATE TABLE t (state ENUM {labels})")
    database.insert("t", [("open",), ("paid",)] * 5)
    assert cli("infer", url_of(database), "-o", "t.yaml").code == 0
    (rule,) = (rule for rule in load("t.yaml").resolve("state").field.quality if "validValues" in rule.arguments)
    assert list(rule.arguments["validValues"]) == ["open", "paid", "it's"]
    assert_passes(Path("t.yaml"), with_run=False)


@on_databases("mariadb")
def test_mysqls_invisible_columns_are_read_and_its_zero_dates_are_warned_of(database, cli):
    database.execute("CREATE TABLE t (due DATE, state ENUM('a', 'b'), hidden INT INVISIBLE DEFAULT 3)")
    database.execute("INSERT IGNORE INTO t VALUES ('2026-01-01', 'a'), ('0000-00-00', 'wrong')")
    inferred = cli("infer", url_of(database), "-o", "t.yaml")
    assert (inferred.code, "column due is left without a type" in inferred.err) == (0, True), inferred.err
    assert load("t.yaml").resolve("hidden").field.type == "integer"
    assert_passes(Path("t.yaml"), with_run=False)


@on_databases("postgres")
def test_numbers_whose_names_differ_only_in_case_get_no_rule_that_cannot_be_measured(database, cli):
    database.execute('CREATE TABLE t AS SELECT g % 9 AS size, g % 7 AS "Size" FROM generate_series(1, 200) g')
    assert cli("infer", url_of(database), "-o", "t.yaml").code == 0
    assert_passes(Path("t.yaml"), with_run=False)


@on_databases("postgres")
def test_the_server_verifies_the_range_of_money(database, cli, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 150)
    database.execute("CREATE TABLE t AS SELECT g AS id, (g % 9)::money AS price FROM generate_series(1, 300) g")
    inferred = cli("infer", url_of(database), "-o", "t.yaml")
    assert ("left out" in inferred.err, "price.condition" in rule_ids("t.yaml")) == (False, True), inferred.err


def test_sqlite_may_name_a_parent_in_another_case_and_its_internal_tables_get_no_contract(sqlite, cli):
    sqlite.execute("""CREATE TABLE Parent (code TEXT PRIMARY KEY); CREATE TABLE child (code TEXT REFERENCES parent);
        INSERT INTO parent VALUES ('a'); INSERT INTO child VALUES ('a'); CREATE VIRTUAL TABLE words USING fts5(body)""")
    assert cli("infer", "sqlite:///shop.db", "-o", "out/").code == 0
    assert sorted(path.stem for path in Path("out").iterdir()) == ["child", "parent", "words"]
    assert "code.foreignKey" in rule_ids("out/child.yaml")


def test_existing_files_are_kept_and_linked_to_and_the_folder_can_move_with_its_database(sqlite, cli, monkeypatch):
    sqlite.execute("CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (a_id INTEGER REFERENCES a (id))")
    assert cli("infer", "sqlite:///shop.db", "--object", "A", "-o", "out/").code == 0
    edited = Path("out/a.yaml").read_text() + "# mine\n"
    Path("out/a.yaml").write_text(edited)
    again = cli("infer", "sqlite:///shop.db", "-o", "out")
    assert (again.code, "--force" in again.err, Path("out/a.yaml").read_text()) == (2, True, edited)
    assert "a_id.foreignKey" in rule_ids("out/b.yaml")
    assert cli("infer", "sqlite:///shop.db", "-o", "out", "--force").code == 0
    assert "# mine" not in Path("out/a.yaml").read_text()
    Path("moved").mkdir()
    for name in ("out", "shop.db"):
        shutil.move(name, "moved")
    assert cli("check", "moved/out").code == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sqlite:///shop.db"], "several tables .*--object"),
        (["sqlite:///shop.db", "--object", "ordrs"], "did you mean 'orders'"),
        (["sqlite:///shop.db", "--reader", "header=1"], "--reader is for files"),
        (["sqlite:///absent.db"], "no such file"),
        (["sqlite://"], "does not say where"),
        (["mysql://me:hunter2@127.0.0.1"], "does not say where"),
        (["postgresql://me:a@hunter2/b@127.0.0.1/d"], "%40"),
        (["postgresql:/me:hunter2@127.0.0.1/d"], "cannot be read"),
        (["postgresql://me:hunter2/d"], "cannot be read"),
        (["nothing://me:hunter2@127.0.0.1/d"], "nothing"),
    ],
)
def test_bad_input_is_refused_without_showing_the_password(sqlite, cli, arguments, cause):
    sqlite.execute("CREATE TABLE orders (id INTEGER); CREATE TABLE other (id INTEGER)")
    refused = cli("infer", *arguments)
    assert (refused.code, bool(re.search(cause, refused.err))) == (2, True), refused.err


@on_databases("mariadb")
def test_a_refused_login_shows_no_password(database, cli):
    refused = cli("infer", f"mysql://nobody:hunter2@127.0.0.1:{database.server.port}/{database.name}", "-o", "out/")
    assert (refused.code, "login" in refused.err, Path("out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("url", "entry"),
    [
        ("postgresql://me:hunter2@127.0.0.1/d?options=-csearch_path%3Dsales", {"port": 5432, "schema": "sales"}),
        ("mysql+pymysql://127.0.0.1/d?password=hunter2", {"type": "mysql", "port": 3306, "database": "d"}),
        ("trino://me@127.0.0.1:8443/c/s?access_token=hunter2", {"port": 8443, "catalog": "c", "schema": "s"}),
        ("snowflake://me:hunter2@acme/d/s?warehouse=w", {"account": "acme", "schema": "s", "warehouse": "w"}),
        ("bigquery://p/d?credentials_base64=hunter2", {"project": "p", "dataset": "d"}),
        ("databricks://token:hunter2@127.0.0.1?catalog=c&schema=s", {"host": "127.0.0.1", "catalog": "c"}),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dhunter2", {"type": "custom", "format": "mssql"}),
    ],
)
def test_a_server_entry_has_the_address_and_no_secret(url, entry):
    found = read_address(url, Path(), load_settings()).entry
    assert (entry.items() <= found.items(), "hunter2" in repr(found)) == (True, False), found
