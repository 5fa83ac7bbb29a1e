import json
import re
from pathlib import Path

import duckdb
import pytest
import yaml

import contract_ops
from contract_ops_tests.building import text

pytestmark = pytest.mark.xdist_group("dbt")

IMPORT = ("import", "target/manifest.json", "-o", "contracts/")
ORDERS = Path("contracts/orders.odcs.yaml")


def load(name):
    return contract_ops.load(f"contracts/{name}.odcs.yaml")


def fields(name):
    return {field.name: field for field in load(name).tables[0].fields}


def names():
    return {path.name.removesuffix(".odcs.yaml") for path in Path("contracts").iterdir()}


def snapshot():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("contracts").rglob("*.yaml")}


def edit(path, *pairs):
    content = Path(path).read_text()
    for old, new in pairs:
        assert old in content
        content = content.replace(old, new, 1)
    Path(path).write_text(content)


def test_every_table_gets_a_contract_and_the_rest_is_listed(cli, shop):
    finished = cli(*IMPORT)
    assert finished.code == 0
    assert names() == {
        *("raw_orders", "raw_customers", "countries", "customer_history", "stg_orders", "customers", "orders"),
        *("revenue", "order_counts", "prices_v1", "prices_v2"),
    }
    listed = ["int_orders", "not_null_int_orders", "model.shop.retired", "customers.phone", "tier", "column_to_exist"]
    assert [name for name in [*listed, "environment variable"] if name not in finished.err] == []
    assert finished.err.endswith("contracts: 11 contracts written\n")
    assert not [path for path, (content, _) in snapshot().items() if b"hunter2" in content]


def test_what_a_contract_takes_from_dbt(imported):
    orders = load("orders")
    assert (orders.team, orders.owners, orders.channel) == ("finance", ("finance@example.com",), "#finance-data")
    assert [(consumer.name, consumer.team) for consumer in orders.consumers] == [("order_report", "operations")]
    assert orders.upstream == ("stg_orders",)  # through the ephemeral model
    assert (str(orders.window.columns[0]), orders.window.all_rows) == ("orders.placed_at", True)
    assert orders.tables[0].foreign_keys[0].targets == ("customers.odcs.yaml#customers.id",)
    columns = fields("orders")
    assert (columns["order_id"].required, columns["order_id"].unique) == (True, True)
    assert columns["order_id"].description == "The order's number."
    assert (columns["amount"].physical.spelling, columns["amount"].options) == ("decimal(10,2)", {"minimum": 0})
    assert columns["status"].enum == ("placed", "shipped")
    assert (load("customers").owner, fields("customers")["email"].classified) == ("crm@example.com", True)
    assert load("raw_orders").slas[0].stated == "1 d"
    assert list(fields("customer_history"))[:3] == ["id", "country", "dbt_scd_id"]
    assert [(load(name).id, load(name).major) for name in ("prices_v1", "prices_v2")] == [("prices", 1), ("prices", 2)]
    assert str(fields("prices_v1")["cents"].lifecycle.sunset_on) == "2099-01-31"
    assert fields("prices_v2")["Country Code"].required and fields("prices_v2")["id"].key_position == 1


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--select orders", "orders"),
        ("--object orders", "orders"),
        ("--select tag:mart --select source:raw.customers", "orders raw_customers"),
        ("--select +orders --exclude resource_type:source", "orders stg_orders"),
        ("--select orders+1", "orders revenue order_counts"),
        ("--select models/marts,config.materialized:view", "revenue order_counts"),
        ("--select marts --exclude order*", "revenue prices_v1 prices_v2"),
        ("--select 1+exposure:revenue_dashboard", "revenue"),
        ("--select prices.v2", "prices_v2"),
    ],
)
def test_selection(cli, shop, flags, expected):
    assert cli(*IMPORT, *flags.split()).code == 0
    assert names() == set(expected.split())


def test_a_parent_that_has_no_contract_is_read_through_an_object_of_its_own(cli, shop):
    cli(*IMPORT, "--select", "orders")
    assert [(table.name, [f.name for f in table.fields]) for table in load("orders").tables[1:]] == [
        ("customers", ["email"])
    ]
    assert cli("check", "contracts").code == 0
    cli(*IMPORT)
    assert len(load("orders").tables) == 1 and load("orders").tables[0].foreign_keys


def test_importing_again_rewrites_nothing_even_from_artifacts_that_show_less(cli, imported):
    before = snapshot()
    assert cli(*IMPORT).err.endswith("11 contracts unchanged\n")
    imported.write(catalog=False)
    assert "no catalog" in cli(*IMPORT).err
    for node in imported.nodes.values():
        node.pop("compiled_code", None)
    imported.write(catalog=False)
    assert "holds no model's compiled SQL, as after 'dbt parse'" in cli(*IMPORT).err
    assert snapshot() == before


def test_importing_again_follows_dbt_and_keeps_what_people_wrote(cli, imported):
    edit(
        ORDERS,
        ("apiVersion", "# Ask finance first.\napiVersion"),
        ("version: 1.0.0", "version: '1.10'  # not a number"),
        ("        unique: true\n", "        unique: true  # since May\n      # Who ordered.\n"),
        ("          minimum: 0\n", "          minimum: 0\n          multipleOf: 0.01\n"),
        ("description: One row for each order.", "description: Our own words."),
        (
            "    quality:\n      - id: no_free",
            "    quality:\n      - {metric: rowCount, mustBe: 3}\n      - id: no_free",
        ),
        ("      - name: order_report\n", "      - {name: auditors}\n      - name: order_report\n"),
        ("value: ignore", "value: ignore\n      - property: drift\n        value: true"),
        ("      - name: placed_at\n", "      - name: placed_at\n        quality: [{metric: nullValues, mustBe: 0}]\n"),
    )
    for name in ("unique_orders_order_id", "dbt_utils_accepted_range_orders", "no_free_orders"):
        imported.remove(name)
    imported.node("not_null_orders_amount")["column_name"] = "placed_at"
    imported.manifest["exposures"].clear()
    imported.node("accepted_values_orders")["test_metadata"]["kwargs"]["values"].append("lost")
    imported.node("orders")["description"] = "Other words."
    imported.node("orders")["columns"]["order_id"]["description"] = "Two\nlines."
    imported.edit_sql("orders", "placed_at from known", "placed_at, true as is_paid from known")
    imported.write()
    finished = cli(*IMPORT)
    assert (
        "edited by hand, although dbt now says something else: orders.odcs.yaml at orders.description" in finished.err
    )
    orders, columns = load("orders"), fields("orders")
    comments = ["# Ask finance first.", "'1.10'  # not a number", "# since May", "# Who ordered."]
    assert [comment for comment in comments if comment not in ORDERS.read_text()] == []
    assert (columns["order_id"].unique, columns["order_id"].description) == (False, "Two\nlines.")
    assert list(columns["amount"].options) == ["multipleOf"]
    assert (columns["status"].enum[-1], columns["is_paid"].type) == ("lost", "boolean")
    assert [rule.id for rule in columns["placed_at"].quality] == ["not_null", "not_null_warning", None]
    assert [rule.kind for rule in orders.tables[0].quality] == ["rowCount"]
    assert [consumer.name for consumer in orders.consumers] == ["auditors"]
    assert orders.tables[0].description == "Our own words." and orders.tables[0].drift
    before = snapshot()
    cli(*IMPORT)
    assert snapshot() == before


def test_drift_is_watched_unless_meta_switches_it_off(cli, shop):
    shop.node("revenue")["config"]["meta"] = {"drift": False}
    shop.node("customers")["config"]["meta"]["drift"] = "no"
    shop.node("orders")["columns"]["amount"]["meta"] = {"drift": False}
    shop.write()
    assert "neither true nor false: customers" in cli(*IMPORT).err
    files = [f"contracts/{name}.odcs.yaml" for name in ("orders", "revenue")]
    finished = cli("run", *files, "--format", "json")
    watched = {found["id"] for record in finished.records for found in record["results"] if found["rule"] == "drift"}
    assert finished.code == 0 and {"orders.drift", "orders.status.drift"} <= watched
    assert not [name for name in watched if name.startswith(("revenue", "orders.amount"))]


@pytest.mark.parametrize(
    "meta_by_column",
    [
        {"buyer.email": {"contains_pii": True}},
        {"buyer.email": {"contains_pii": True, "classification": ""}},
        {"buyer.email": {"contains_pii": True, "classification": "internal"}},
        {"buyer": {"classification": "Public"}, "buyer.email": {"contains_pii": True}},
        {"buyer.city": {"classification": "Internal"}, "buyer.email": {"contains_pii": True}},
    ],
)
def test_a_struct_is_as_private_as_its_members(cli, shop, meta_by_column):
    shop.edit_sql("orders", " from known", ", {'city': 'x', 'email': 'y'} as buyer from known")
    shop.node("orders")["columns"] |= {name: {"name": name, "meta": meta} for name, meta in meta_by_column.items()}
    shop.write()
    assert re.search("member of a struct: .*orders.buyer.email", cli(*IMPORT).err)
    assert fields("orders")["buyer"].classified


def test_long_names_that_begin_alike_get_a_contract_each(cli, shop):
    long_ids = {f"model.shop.{'n' * 150}{number}" for number in range(3)}
    for node_id in long_ids:
        shop.nodes[node_id] = shop.node("customers") | {"unique_id": node_id, "name": node_id.rpartition(".")[2]}
    shop.write()
    assert cli(*IMPORT).code == 0
    assert len({load(name).id for name in names() if "n" * 100 in name}) == len(long_ids)


def test_edits_outlast_a_new_allowed_value_and_a_second_test_of_one_kind(cli, imported):
    text = ORDERS.read_text().replace("value: shipped", "value: shipped\n            description: On its way.")
    ORDERS.write_text(text.replace("- id: not_null\n", "- id: not_null\n            description: Ask finance.\n"))
    imported.node("accepted_values_orders")["test_metadata"]["kwargs"]["values"].insert(0, "lost")
    first = imported.node("not_null_orders_amount")
    second = first | {"unique_id": "test.shop.second", "config": first["config"] | {"where": "order_id > 1"}}
    imported.nodes["test.shop.second"] = second
    imported.write()
    assert "edit" not in cli(*IMPORT).err
    assert list(fields("orders")["status"].enum) == ["lost", "placed", "shipped"] and "On its way" in ORDERS.read_text()
    rules = {rule.id: rule.description for rule in fields("orders")["amount"].quality}
    assert len(rules) == 4 and rules["not_null"] == "Ask finance."
    before = snapshot()
    cli(*IMPORT)
    assert snapshot() == before


def test_a_contract_that_another_tool_has_laid_out_anew_is_still_updated(cli, imported):
    document = yaml.safe_load(ORDERS.read_text())
    del document["schema"][0]["properties"][0]["required"]
    moved = Path(
        text("contracts/marts/mine.yaml", yaml.safe_dump(document, default_flow_style=None).replace("\n", "\r\n"))
    )
    ORDERS.unlink()
    imported.remove("unique_orders_order_id")
    imported.write()
    assert "left out, as it was removed by hand: mine.yaml at orders.order_id.required" in cli(*IMPORT).err
    table = contract_ops.load(moved).tables[0]
    assert (table.fields[0].unique, table.fields[0].required, ORDERS.exists()) == (False, False, False)
    assert table.foreign_keys[0].targets == ("../customers.odcs.yaml#customers.id",)
    assert moved.read_bytes().count(b"\n") == moved.read_bytes().count(b"\r\n")


def test_what_dbt_no_longer_has_goes_unless_people_have_added_to_it(cli, imported):
    edit("contracts/revenue.odcs.yaml", ("status: active", "status: active  # for the board"))
    edit(
        "contracts/stg_orders.odcs.yaml",
        ("      - name: status\n", "      - name: status\n        businessName: State\n"),
    )
    imported.remove("revenue")
    imported.remove("order_counts")
    imported.edit_sql("stg_orders", "customer_id, status, ", "")
    imported.write()
    cli(*IMPORT, "--select", "orders")
    assert "order_counts" in names()
    finished = cli(*IMPORT)
    assert "order_counts" not in names() and "revenue" in names()
    assert list(fields("stg_orders")) == ["order_id", "status", "amount", "placed_at"]
    assert "remove it by hand: stg_orders.odcs.yaml at stg_orders.status, revenue.odcs.yaml" in finished.err


def test_a_contract_that_would_no_longer_load_is_left_as_it_is(cli, imported):
    edit(ORDERS, ("value: ignore", "value: ignore\n      - property: drift\n        value: {segmentBy: status}"))
    before = ORDERS.read_text()
    imported.edit_sql("orders", "status, amount, placed_at from known", "amount, placed_at from known")
    imported.write()
    finished = cli(*IMPORT)
    assert (finished.code, ORDERS.read_text()) == (2, before) and "has no field 'status'" in finished.err


def test_a_contract_that_people_wrote_is_replaced_only_with_force(cli, shop):
    text(ORDERS, "apiVersion: v3.2.0\nkind: DataContract\nid: orders\nversion: 1.0.0\n")
    finished = cli(*IMPORT)
    assert (finished.code, names()) == (2, {"orders"}) and "--exclude orders" in finished.err
    assert cli(*IMPORT, "--force").code == 0 and load("orders").tables


def test_nodes_of_one_name_get_ids_of_their_own(cli, shop):
    for package, name in (("other", "orders"), ("shop", "raw_orders")):
        node_id = f"model.{package}.{name}"
        shop.nodes[node_id] = shop.node("order_counts") | {"unique_id": node_id, "package_name": package, "name": name}
    shop.write()
    cli(*IMPORT)
    assert {"orders", "other_orders", "raw_orders", "shop_raw_orders"} <= names()
    assert load("stg_orders").upstream == ("shop_raw_orders",)


@pytest.mark.parametrize(
    ("adapter", "keys", "spelling", "expected"),
    [
        ("postgres", "host port database schema", "character varying(20)", ("string", "character varying(20)")),
        ("snowflake", "account database schema", "NUMBER", ("number", None)),
        ("snowflake", "account database schema", "VARIANT", (None, None)),
        ("bigquery", "project dataset", "ARRAY<STRUCT<`a` INT64>>", ("array", "array<struct<`a` int64>>")),
        ("databricks", "host catalog schema", "map<string,int>", (None, None)),
        (
            "trino",
            "host port catalog schema",
            "timestamp(3) with time zone",
            ("timestamp", "timestamp(3) with time zone"),
        ),
        ("mysql", "host port database", "longtext", ("string", "text")),
    ],
)
def test_other_adapters_get_a_valid_server_and_their_types(cli, shop, adapter, keys, spelling, expected):
    shop.manifest["metadata"]["adapter_type"] = adapter
    column = {"name": "COUNTRY" if adapter == "snowflake" else "country", "type": spelling, "index": 3}
    shop.catalog["sources"]["source.shop.raw.customers"]["columns"]["country"] = column
    shop.write()
    assert cli(*IMPORT).code == 0 and cli("lint", "contracts").code == 0
    server, country = load("raw_customers").server(), fields("raw_customers")["country"]
    assert server.type == adapter and set(keys.split()) <= set(server.settings)
    assert (country.type, country.physical and country.physical.spelling) == expected


@pytest.mark.parametrize(
    ("adapter", "predicate", "expression"),
    [
        ("bigquery", '`status` = "lost"', "NOT (\"status\" = 'lost')"),
        ("postgres", "amount * 2 < order_id", "NOT (amount * 2 < order_id)"),
        ("postgres", "order_id / 2 = 0", None),
        ("postgres", "status < 'a'", None),
        ("snowflake", "status rlike 'a'", None),
        ("mysql", "status = 'lost'", None),
    ],
)
def test_sql_that_duckdb_might_evaluate_otherwise_is_left_to_the_server(cli, shop, adapter, predicate, expression):
    shop.manifest["metadata"]["adapter_type"] = adapter
    shop.edit_sql("no_free_orders", "amount = 0", predicate)
    cli("import", shop.write(), "-o", "contracts", "--select", "orders customers")
    (rule,) = load("orders").tables[0].quality
    assert rule.arguments.get("expression") == expression
    assert expression or predicate in rule.arguments["query"]


def test_a_server_setting_fills_in_a_variable_and_stays(cli, shop):
    shop.manifest["metadata"]["adapter_type"] = "postgres"
    shop.write()
    assert "DBT_HOST for the server's host" in cli(*IMPORT, "--select", "orders").err
    cli(*IMPORT, "--select", "orders", "--server-setting", "host=db.example.com", "--server-setting", "port=6432")
    cli(*IMPORT, "--select", "orders")
    assert [load("orders").server().settings[key] for key in ("host", "port")] == ["db.example.com", 6432]


@pytest.mark.parametrize(
    ("location", "servers"), [("'lake/*.csv'", ["../lake/*.csv"]), ("'https://me:hunter2@example.com/a.csv'", [])]
)
def test_a_source_in_files_has_a_server_only_if_they_are_local(cli, shop, location, servers):
    shop.edit_sql("customers", shop.node("raw.customers")["relation_name"], location)
    shop.node("raw.customers").update(relation_name=location, meta={"external_location": location})
    shop.write()
    cli(*IMPORT)
    assert [server.settings["path"] for server in load("raw_customers").servers] == servers
    assert not [path for path, (content, _) in snapshot().items() if b"hunter2" in content]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("import target/manifest.json", "as in -o contracts/"),
        ("import target/manifest.json -o one.yaml", "is no folder"),
        ("import target/catalog.json -o c/", "is dbt's catalog, not its manifest"),
        ("import elsewhere/manifest.json -o c/", "cannot be read"),
        ("import target/manifest.json -o c/ --select ordrs", "did you mean 'orders'?"),
        ("import target/manifest.json -o c/ --select state:modified", "cannot select by 'state'"),
        ("import target/manifest.json -o c/ --select int_orders", "that has a table is selected"),
        ("import target/manifest.json -o c/ --server-setting password=hunter2", "credentials belong"),
        ("import target/manifest.json -o c/ --server-setting database=md:shop?token=hunter2", "holds a credential"),
        ("import shop.avsc --select orders", "are for a dbt manifest"),
        ("gate target/manifest.json c/", "is the new side"),
    ],
)
def test_a_wrong_command_says_what_to_do(cli, shop, arguments, message):
    finished = cli(*arguments.split())
    assert finished.code == 2 and message in finished.err and not Path("c").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("manifest/v12", "manifest/v13", "unknown version v13"),
        ("manifest/v12", "manifest/v4", "upgrade dbt"),
        ('"dbt_schema_version"', '"other"', "does not say in metadata.dbt_schema_version"),
        ('"nodes": {', '"nodes": {,', "manifest.json:1: invalid JSON"),
        ('"tags": ["mart"]', '"tags": 1', "'nodes/model.shop.orders/tags' is not as in dbt's manifest"),
    ],
)
@pytest.mark.parametrize("command", [IMPORT, ("gate", "contracts", IMPORT[1]), ("audit", "--queries", IMPORT[1])])
def test_a_manifest_that_cannot_be_read_gets_a_clear_message(cli, shop, command, old, new, message):
    text(ORDERS, "apiVersion: v3.2.0\nkind: DataContract\nid: orders\nversion: 1.0.0\n")
    text("target/manifest.json", json.dumps(shop.manifest).replace(old, new))
    finished = cli(*command)
    assert finished.code == 2 and message in finished.err


TYPES = {
    "duckdb": "tinyint hugeint ubigint float double decimal(38,10) bool date time timetz timestamp timestamptz "
    "timestamp_ns interval uuid blob bit json enum('a') int[] int[2] text[][] struct(a\tint) struct(a\tint)[] "
    "map(text,int) union(a\tint)",
    "postgres": "smallint bigint real float numeric numeric(9,2) money bool date time timetz timestamp(3) timestamptz "
    "interval uuid bytea bit(2) json jsonb char(2) varchar(9) text int[] text[] inet",
}


@pytest.mark.parametrize("adapter", TYPES)
def test_a_column_of_any_type_passes_as_it_is_imported(cli, shop, request, adapter):
    columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(TYPES[adapter].split(" ")))
    create = f"CREATE SCHEMA raw; CREATE TABLE raw.customers ({columns}); INSERT INTO raw.customers (c0) VALUES (1)"
    if adapter == "duckdb":
        with duckdb.connect("types.duckdb") as connection:
            found = [row[:2] for row in connection.execute(f"{create}; DESCRIBE raw.customers").fetchall()]
        settings = ["database=types.duckdb"]
    else:
        server = request.getfixturevalue("postgres")
        request.getfixturevalue("monkeypatch").setenv("PGUSER", "postgres")
        database = server.new_database()
        server.execute(create, database)
        listing = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
        found = server.execute(f"{listing} WHERE attrelid = 'raw.customers'::regclass AND attnum > 0", database)
        settings = ["host=127.0.0.1", f"port={server.port}", f"database={database}"]
    shop.manifest["metadata"]["adapter_type"] = adapter
    listed = {name: {"name": name, "type": kind} for name, kind in found}
    shop.catalog["sources"]["source.shop.raw.customers"]["columns"] = listed
    cli(
        "import",
        shop.write(),
        "-o",
        "contracts",
        "--select=source:raw.customers",
        *(f"--server-setting={s}" for s in settings),
    )
    report = contract_ops.check("contracts/raw_customers.odcs.yaml")
    assert not report.problems and len(fields("raw_customers")) == len(found)
    assert cli("gate", "contracts", "target/manifest.json").code == 0
