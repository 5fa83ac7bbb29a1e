from pathlib import Path

import pytest

from contract_ops_tests.building import field, write_contract

pytestmark = pytest.mark.xdist_group("dbt")

FINAL = "status, amount, placed_at from known"


def gate(cli, manifest, contracts="contracts"):
    """The exit code, each change as `contract.field rule` with the consumers that it names, and the notes."""
    finished = cli("gate", contracts, manifest, "--format", "json")
    changes = {
        f"{record['contract']}.{change['field']} {change['rule']}": change["consumers"]
        for record in finished.records
        for change in record["changes"]
    }
    return finished.code, changes, finished.err


def test_an_unchanged_project_has_no_findings_with_a_catalog_or_without_on_any_target(cli, built):
    assert (
        cli("import", built.manifest, "-o", "contracts", "--exclude", "source:cases.clean source:cases.edge").code == 0
    )
    assert gate(cli, built.manifest)[:2] == (0, {})
    on_another_target = built.manifest.read_text().replace('"main"', '"ci"').replace('\\"main\\"', '\\"ci\\"')
    Path("manifest.json").write_text(on_another_target)
    code, changes, notes = gate(cli, "manifest.json")
    assert (code, changes) == (0, {}) and "there is no catalog.json" in notes


def test_nor_has_it_if_only_the_gate_has_a_catalog(cli, shop):
    del shop.node("customers")["columns"]["phone"]
    cli("import", shop.write(catalog=False), "-o", "contracts")
    code, changes, _ = gate(cli, shop.write())
    assert code == 0 and {change.split()[1] for change in changes} == {"field-added"}


def test_a_rename_in_the_sql_alone_is_blocked_despite_a_stale_catalog(cli, built, imported):
    manifest = built.folder / "renamed/manifest.json"
    code, changes, _ = gate(cli, manifest)
    assert (code, changes) == (1, {"orders.amount field-renamed": ["order_report", "revenue_dashboard", "revenue"]})
    for form in ("table", "markdown", "github", "junit"):
        finished = cli("gate", "contracts/orders.odcs.yaml", manifest, "--format", form)
        assert finished.code == 1 and "total" in finished.out and "dashboard" in finished.out


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("status, placed_at from known", "orders.amount field-removed"),
        ("status, 0.5 as total, placed_at from known", "orders.amount field-renamed"),
        ("status, cast(amount as text) as amount, placed_at from known", "orders.amount type-changed"),
        ("status, amount::int as amount, placed_at from known", "orders.amount type-changed"),
        ("status, amount::decimal(18, 2) as amount, placed_at from known", "orders.amount type-widened"),
        ("status, amount || ' EUR' as amount, placed_at from known", "orders.amount type-changed"),
    ],
)
def test_a_removed_renamed_or_retyped_column_is_blocked(cli, imported, new, expected):
    imported.edit_sql("orders", FINAL, new)
    code, changes, _ = gate(cli, imported.write())
    assert (code, changes[expected]) == (1, ["order_report", "revenue_dashboard", "revenue"])
    assert [change for change in changes if change.startswith("orders.")] == [expected]


def test_a_model_that_has_been_adapted_is_not_named(cli, imported):
    imported.edit_sql("orders", FINAL, "status, amount as total, placed_at from known")
    imported.edit_sql("revenue", "sum(amount)", "sum(total)")
    assert gate(cli, imported.write())[:2] == (1, {"orders.amount field-renamed": ["order_report"]})


def test_a_change_is_followed_through_stars_and_ephemeral_models(cli, imported):
    imported.edit_sql("orders", f"order_id, customer_id, {FINAL}", "* from known")
    imported.edit_sql("stg_orders", "status,", "status as state,")
    assert gate(cli, imported.write())[1] == {
        "stg_orders.status field-renamed": ["order_report", "order_counts", "orders"],
        "orders.status field-renamed": ["order_report", "order_counts"],
    }


def test_a_column_that_another_contract_refers_to_is_a_broken_reference(cli, imported):
    imported.edit_sql("customers", "select *", "select * exclude (id)")
    assert set(gate(cli, imported.write(catalog=False))[1]) == {
        "customers.id field-removed",
        "customers.id reference-broken",
        "customers.None not-compared",
    }


@pytest.mark.parametrize(
    ("test", "config", "expected"),
    [
        ("unique_orders", None, "orders.order_id key-removed"),
        ("relationships_orders", None, "orders.customer_id key-removed"),
        ("no_free_orders", None, "orders.None rule-removed"),
        ("dbt_expectations_expect_column_to_exist", None, "orders.status rule-removed"),  # which was not carried over
        ("dbt_expectations_expect_column_to_exist", {"error_if": ">1"}, "orders.status rule-loosened"),
        ("not_null_orders_order_id", {"severity": "warn"}, "orders.order_id field-made-optional"),
        ("not_null_orders_amount", {"error_if": "> 100"}, "orders.amount rule-loosened"),
        ("accepted_values_orders", {"where": "amount > 5"}, "orders.status constraint-loosened"),
        ("no_free_orders", {"severity": "WARN"}, "orders.None rule-downgraded"),
    ],
)
def test_a_dropped_or_weakened_test_is_blocked(cli, imported, test, config, expected):
    if config:
        imported.node(test)["config"].update(config)
    else:
        imported.remove(test)
    code, changes, _ = gate(cli, imported.write())
    assert code == 1 and "order_report" in changes[expected]


def test_a_new_column_and_a_new_test_are_allowed(cli, imported):
    imported.edit_sql("orders", FINAL, "status, amount, placed_at, 1 as version from known")
    for column in ("status", "version"):
        test = imported.node("not_null_orders_order_id") | {"unique_id": f"test.shop.{column}", "column_name": column}
        imported.nodes[test["unique_id"]] = test
    code, changes, _ = gate(cli, imported.write())
    assert (code, set(changes)) == (0, {"orders.status field-made-required", "orders.version required-field-added"})


def test_a_warning_that_becomes_an_error_is_allowed(cli, shop):
    tests = [shop.node(name) for name in ("not_null_orders_order_id", "unique_orders", "accepted_values_orders")]
    for test in tests:
        test["config"]["severity"] = "warn"
    cli("import", shop.write(), "-o", "contracts")
    for test in tests:
        test["config"]["severity"] = "error"
    assert gate(cli, shop.write())[0] == 0
    tests[2]["test_metadata"]["kwargs"]["values"].append("lost")
    code, changes, _ = gate(cli, shop.write())
    assert code == 1 and "orders.status rule-removed" in changes


def test_a_model_that_moves_to_another_schema_is_blocked(cli, imported):
    revenue = imported.node("revenue")
    revenue["schema"], revenue["unrendered_config"]["schema"] = "main_finance", "finance"
    assert gate(cli, imported.write())[:2] == (1, {"revenue.None object-renamed": ["revenue_dashboard"]})
    cli("import", "target/manifest.json", "-o", "contracts")
    revenue["schema"] = "ci_finance"
    assert gate(cli, imported.write())[:2] == (0, {})


def test_a_schema_that_a_model_computes_from_the_target_is_no_move(cli, shop):
    revenue = shop.node("revenue")
    revenue["raw_code"] += "{{ config(schema='x_' ~ target.name) }}"
    revenue["schema"] = revenue["unrendered_config"]["schema"] = "x_prod"
    cli("import", shop.write(), "-o", "contracts")
    revenue["schema"] = revenue["unrendered_config"]["schema"] = "x_ci"
    assert gate(cli, shop.write())[:2] == (0, {})


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("{'A': status, 'b': 1, 'c': 2} as info, 1 as n from known", []),
        ("{'z': status, 'b': 1} as info, 1 as n from known", ["orders.info.a field-removed"]),
        ("{'a': status, 'b': 1} as info, [1] as n from known", ["orders.n type-changed"]),
        (
            "{'a': status, 'b': 1} as info, 1 as n from known union all select 1, 1, 'x', 1, null, null, 'p' || 1",
            ["orders.n type-changed"],
        ),
    ],
)
def test_a_struct_a_list_and_a_union_show_their_changes(cli, shop, new, expected):
    old = "{'a': status, 'b': 1} as info, 1 as n from known"
    shop.edit_sql("orders", " from known", f", {old}")
    cli("import", shop.write(), "-o", "contracts")
    shop.edit_sql("orders", old, new)
    changes = gate(cli, shop.write())[1]
    assert list(changes) == expected and all("order_report" in names for names in changes.values())


def test_editing_an_ephemeral_model_is_no_change_to_a_test_that_reads_it(cli, shop):
    inlined = f"with __dbt__cte__int_orders as (select * from {shop.node('stg_orders')['relation_name']}) select *"
    shop.edit_sql("no_free_orders", "select *", inlined)
    shop.edit_sql("no_free_orders", "amount = 0", "order_id not in (select order_id from __dbt__cte__int_orders)")
    shop.node("no_free_orders")["depends_on"]["nodes"].append("model.shop.int_orders")
    cli("import", shop.write(), "-o", "contracts")
    shop.edit_sql("no_free_orders", "as (select *", "as (select distinct *")
    code, changes, notes = gate(cli, shop.write())
    assert (code, changes) == (0, {}) and "about no table: not_null_int_orders" in notes
    shop.edit_sql("no_free_orders", "not in", "in")
    assert list(gate(cli, shop.write())[1]) == ["orders.None rule-loosened"]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("\n            description: On its way.", "orders.status enum-value-added"),
        ("_out", "orders.None not-compared"),
    ],
)
def test_an_edit_of_the_contract_hides_no_change_in_dbt(cli, imported, edit, expected):
    path = Path("contracts/orders.odcs.yaml")
    path.write_text(path.read_text().replace("value: shipped", f"value: shipped{edit}"))
    assert gate(cli, imported.write())[1] == {}
    imported.node("accepted_values_orders")["test_metadata"]["kwargs"]["values"].append("lost")
    assert list(gate(cli, imported.write())[1]) == [expected]


def test_approvals_are_offered_only_where_they_would_help(cli, imported):
    imported.edit_sql("stg_orders", "status,", "status as state,")
    (record,) = cli("gate", "contracts/stg_orders.odcs.yaml", imported.write(), "--format", "json").records
    (change,) = record["changes"]
    assert change["consumers"] and "register the consumers" in change["remedy"] and "approvals" not in change["remedy"]


def test_a_deleted_or_ephemeral_model_is_blocked(cli, imported):
    imported.remove("revenue")
    imported.node("order_counts")["config"]["materialized"] = "ephemeral"
    expected = {"revenue.None contract-removed": ["revenue_dashboard"], "order_counts.None contract-removed": []}
    assert gate(cli, imported.write())[:2] == (1, expected)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"compiled_code": "select * from read_csv('orders.csv')"}, "it selects * from a table function"),
        ({"compiled_code": "select (("}, "could not be parsed"),
        ({"compiled_code": None}, "has no compiled SQL for 'revenue'"),
        ({"language": "python"}, "is written in Python"),
    ],
)
def test_it_says_where_it_cannot_tell_and_only_once_the_code_has_changed(cli, imported, change, reason):
    imported.node("revenue").update(change)
    finished = cli("gate", "contracts/revenue.odcs.yaml", imported.write())
    assert finished.code == 0 and "REVIEW" in finished.out and reason in finished.out
    if imported.node("revenue")["compiled_code"]:
        cli("import", "target/manifest.json", "-o", "contracts", "--select", "revenue")
        assert gate(cli, "target/manifest.json", "contracts/revenue.odcs.yaml")[:2] == (0, {})


def test_a_contract_that_people_wrote_is_held_to_its_columns(cli, shop):
    columns = field("order_id", "number"), field("amount", "string"), field("coupon")
    write_contract(*columns, table={"physicalName": "orders"}, file="contracts/c.yaml")
    write_contract(field("x"), id="unrelated", file="contracts/unrelated.yaml")
    code, changes, notes = gate(cli, "target/manifest.json")
    assert (code, set(changes)) == (1, {"c.amount type-changed", "c.coupon field-removed"}) and "unrelated" in notes
    assert gate(cli, "target/manifest.json", "contracts/unrelated.yaml")[0] == 2


@pytest.mark.parametrize("command", [("gate", "contracts"), ("audit", "contracts")])
def test_a_manifest_without_compiled_sql_is_refused(cli, imported, command):
    for node in imported.nodes.values():
        node.pop("compiled_code", None)
    finished = cli(*command, imported.write())
    assert finished.code == 2 and "as after 'dbt parse'" in finished.err and "run 'dbt compile'" in finished.err


def audit(cli, name, manifest):
    (record,) = cli("audit", f"contracts/{name}.odcs.yaml", "--queries", manifest, "--format", "json").records
    return {found["field"]: found["use"] for found in record["fields"]}, [
        each["subject"] for each in record["findings"]
    ]


def test_the_audit_sees_who_reads_which_column(cli, imported):
    uses, readers = audit(cli, "raw_orders", "target/manifest.json")
    assert (uses["amount"], uses["loaded_at"], readers[0]) == ("read", "unused", "stg_orders")
    uses, readers = audit(cli, "orders", "target/manifest.json")
    assert (uses["status"], uses["order_id"], readers) == ("critical", "read", ["order_counts", "revenue"])


def test_the_audit_counts_no_test_as_a_reader_and_calls_nothing_unused_that_python_may_read(cli, imported):
    imported.edit_sql("orders", "select order_id, ", "select ")
    imported.node("not_null_int_orders")["compiled_code"] = "select order_id from stg_orders"
    assert audit(cli, "stg_orders", imported.write())[0]["order_id"] == "unused"
    imported.node("revenue").update(language="python", depends_on={"nodes": ["model.shop.stg_orders"]})
    assert audit(cli, "stg_orders", imported.write())[0]["order_id"] == "unknown"
