"""Contracts on dagster-dbt's assets. One test runs dbt; in the others, a function stands in for it on built tables."""

import json
import warnings
from pathlib import Path

import dagster as dg
import duckdb
import pandas as pd
import pytest
import yaml
from dagster.components.testing import create_defs_folder_sandbox
from dagster_dbt import (
    DagsterDbtTranslator,
    DagsterDbtTranslatorSettings,
    DbtCliResource,
    DbtProjectComponent,
    dbt_assets,
)
from dagster_dbt.asset_utils import get_updated_cli_invocation_params_for_context

from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.dbt.importer import import_project
from contract_ops.orchestration import ContractsComponent, build_definitions, contract_checks, with_contract_checks
from contract_ops.orchestration.dbt_component import DbtProjectWithContracts
from contract_ops_tests.building import field, parquet, write_contract
from contract_ops_tests.dbt.project import ENVIRONMENT, DbtProject, dbt_executable, hours_ago

pytestmark = [
    pytest.mark.xdist_group("dbt"),
    pytest.mark.filterwarnings("ignore::dagster.BetaWarning", "ignore::DeprecationWarning"),
]

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
DAYS = dg.DailyPartitionsDefinition(f"{hours_ago(24 * 9):%Y-%m-%d}", end_offset=1)


class Prefixed(DagsterDbtTranslator):
    def get_asset_key(self, props):
        return super().get_asset_key(props).with_prefix("dwh")


def stand_in(artifacts, calls=None, fails=None, **options):
    """dbt assets that note the selection which dagster-dbt would pass to dbt, and leave the tables as they are."""

    @dbt_assets(manifest=artifacts.manifest, **options)
    def shop(context):
        arguments = get_updated_cli_invocation_params_for_context(context, {}, None).selection_args
        if calls is not None:
            calls.append(dict(zip(arguments[::2], map(str.split, arguments[1::2]), strict=True)))
        selected = context.selected_asset_keys
        for key in context.job_def.asset_layer.asset_graph.toposorted_asset_keys:
            if key in selected:
                yield dg.Output(None, key.to_python_identifier())
        if fails and fails.asset_key in selected:
            yield dg.AssetCheckResult(passed=False, asset_key=fails.asset_key, check_name=fails.name)
            raise RuntimeError("a dbt test failed")

    return shop


def checked(definitions):
    return {key.asset_key.to_user_string() for definition in definitions for key in definition.check_keys}


def run(assets, selection=None, resources=None, config=None, **options):
    job = dg.define_asset_job("job", selection or dg.AssetSelection.all())
    resolved = dg.Definitions(assets=assets, jobs=[job], resources=resources).resolve_job_def("job")
    return resolved.execute_in_process(QUIET | (config or {}), raise_on_error=False, **options)


def built_in(result):
    return {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}


def outcomes(result):
    return {check.asset_check_key.to_user_string(): check.passed for check in result.get_asset_check_evaluations()}


def error_of(result):
    (failure,) = result.get_step_failure_events()
    return failure.step_failure_data.error.to_string()


def demand(name, column, **options):
    """Add bounds to a column of an imported contract, as a team would."""
    path = Path(f"contracts/{name}.odcs.yaml")
    document = yaml.safe_load(path.read_text())
    (entry,) = [entry for entry in document["schema"][0]["properties"] if entry["name"] == column]
    entry |= {"logicalType": entry.get("logicalType", "integer"), "logicalTypeOptions": options}
    path.write_text(yaml.safe_dump(document))
    return str(path)


def test_in_a_real_build_a_bad_model_stops_its_downstream_model_and_a_good_one_does_not(monkeypatch):
    tests = """
sources:
  - {name: raw, tables: [{name: orders, columns: [{name: id, data_tests: [unique]}]}]}
models:
  - {name: orders, columns: [{name: amount, data_tests: [not_null]}]}
  - {name: known, columns: [{name: id, data_tests: [not_null]}]}
  - name: customers
    columns:
      - {name: id, data_tests: [{relationships: {arguments: {to: ref('loyal'), field: id}}}]}
"""
    models = {
        "orders": "select id, amount from {{ source('raw', 'orders') }}",
        "revenue": "select sum(amount) as revenue from {{ ref('orders') }}",
        "customers": "select 1 as id",
        "known": "{{ config(materialized='ephemeral') }} select id from {{ ref('customers') }}",
        "revenue/loyal": "select id from {{ ref('known') }}",  # excluding the model `revenue` must not exclude this
    }
    files = {f"models/{name}.sql": sql for name, sql in models.items()} | {"models/shop.yml": tests}
    project = DbtProject(Path("project").absolute(), files)
    project.load({"orders": ("id INT, amount INT", [(1, 5), (2, -5)])})
    project.run(["parse"])
    import_project(project.manifest, Path("contracts"), selected=["orders", "customers"])
    contracts = [demand("orders", "amount", minimum=0), demand("customers", "id", minimum=0)]
    executable = Path("dbt").absolute()  # `dbt --version` would ask a package index for the latest one
    executable.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo 1.11.0 && exit\nexec "{dbt_executable()}" "$@"\n')
    executable.chmod(0o755)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)

    class Build(dg.Config):
        command: str

    @dbt_assets(manifest=project.manifest)
    def shop(context: dg.AssetExecutionContext, dbt: DbtCliResource, config: Build):
        yield from dbt.cli([config.command], context=context).stream()

    result = run(
        with_contract_checks(contracts, shop, blocking=True),
        resources={"dbt": DbtCliResource(project.folder, dbt_executable=str(executable))},
        config={"ops": {"shop": {"config": {"command": "build"}}}},
    )
    assert "orders breaks its contract, contracts/orders.odcs.yaml\nnot built: revenue\n" in error_of(result)
    with duckdb.connect(project.database) as connection:
        tables = {name for (name,) in connection.execute("SHOW TABLES").fetchall()}
    assert tables == built_in(result) == {"orders", "customers", "loyal"}
    assert [name for name, passed in outcomes(result).items() if not passed] == ["orders:field_amount"]
    stages = sorted(project.folder.glob("target/*/run_results.json"), key=lambda path: path.stat().st_mtime_ns)
    ran = [{node["unique_id"].split(".")[2] for node in json.loads(path.read_text())["results"]} for path in stages]
    assert ran == [
        {"orders", "customers", "source_unique_raw_orders_id", "not_null_orders_amount"},
        {"loyal", "not_null_known_id", "relationships_customers_id__id__ref_loyal_"},
    ]
    assert outcomes(result)["customers:relationships_customers_id__id__ref_loyal_"]


def test_one_line_checks_every_model_and_source_beside_dbts_tests_in_two_steps(imported):
    shop = stand_in(imported, dagster_dbt_translator=Prefixed())
    with warnings.catch_warnings(action="error", category=UserWarning):
        checks = contract_checks("contracts", asset=shop)
    assert checked(checks) == {key.to_user_string() for key in shop.keys} | {"dwh/raw/orders", "dwh/raw/customers"}
    assert len(checks) == 2 and {"dwh/prices_v1", "dwh/prices_v2"} < checked(checks)
    wanted = ["dwh", "stg_orders"], ["dwh", "raw", "orders"]
    selection = dg.AssetSelection.assets(wanted[0]) | dg.AssetSelection.checks(
        *(key for found in checks for key in found.check_keys if key.asset_key.path == wanted[1])
    )
    result = run([shop, *checks], selection)
    assert result.success and outcomes(result)["dwh/stg_orders:schema"] and outcomes(result)["dwh/raw/orders:schema"]
    order = [event.step_key for event in result.all_events if event.is_step_start]
    assert order[0] == "shop" and len(order) == 3  # no reader locks the DuckDB file while dbt runs


@pytest.mark.parametrize(
    "name, version, key",
    [("orders", 1, "orders"), ("raw.orders", 1, "raw/orders"), ("PRICES", 2, "prices_v2"), ("prices", 1, "prices_v1")],
)
def test_a_contract_that_was_not_imported_is_matched_by_name(shop, name, version, key):
    contract = write_contract(field("x"), id=name, version=f"{version}.0.0")
    checks = contract_checks(contract, asset=stand_in(shop))
    assert isinstance(checks, dg.AssetChecksDefinition) and checked([checks]) == {key}


def test_a_contract_that_matches_nothing_is_named_and_a_broken_one_is_an_error(imported):
    imported.remove("order_counts")
    with pytest.warns(UserWarning, match="no asset matches contracts/order_counts.odcs.yaml, so"):
        contract_checks("contracts", asset=stand_in(imported))
    with pytest.raises(ContractOpsError, match=r"no asset matches contracts/order_counts\.odcs\.yaml;"):
        contract_checks("contracts/order_counts.odcs.yaml", asset=stand_in(imported))
    with pytest.raises(ContractOpsError, match="blocking names 'ordres', which is no contract's id; did you mean"):
        contract_checks("contracts", asset=stand_in(imported), blocking=["ordres"])
    Path("contracts/orders.odcs.yaml").write_text("[")
    with pytest.raises(ContractOpsError, match=r"contracts/orders\.odcs\.yaml"):
        contract_checks("contracts", asset=stand_in(imported))


def test_checks_take_a_prefix_if_a_dbt_test_has_one_of_their_names(imported):
    imported.node("unique_customers_id")["name"] = "schema"
    result = run(with_contract_checks("contracts/customers.odcs.yaml", stand_in(imported)), "customers")
    assert result.success and outcomes(result)["customers:contract_schema"]


def test_blocking_warns_where_it_cannot_stop_a_model(imported):
    with pytest.warns(UserWarning, match="builds: order_counts after orders, revenue after orders; use with_contract_"):
        contract_checks("contracts", asset=stand_in(imported), blocking=["orders"])
    with warnings.catch_warnings(action="error", category=UserWarning):
        contract_checks("contracts", asset=stand_in(imported), blocking=["revenue", "raw_orders"])
        with_contract_checks("contracts", stand_in(imported), blocking=True)
    imported.node("unique_customers_id").update(attached_node=None, depends_on={"nodes": ["source.shop.raw.orders"]})
    imported.manifest.pop("child_map")
    imported.manifest["parent_map"] = {key: node["depends_on"].get("nodes", []) for key, node in imported.nodes.items()}
    translator = DagsterDbtTranslator(DagsterDbtTranslatorSettings(enable_source_tests_as_checks=True))
    with pytest.warns(UserWarning, match="tests the same source: stg_orders after raw/orders; turn off"):
        with_contract_checks("contracts", stand_in(imported, dagster_dbt_translator=translator), blocking=True)


def test_a_run_of_some_models_is_staged_and_checked_even_if_it_selects_no_checks(imported):
    calls = []
    assets = with_contract_checks("contracts/stg_orders.odcs.yaml", stand_in(imported, calls), blocking=True)
    result = run(assets, dg.AssetSelection.assets("stg_orders", "revenue").without_checks())
    assert result.success and outcomes(result)["stg_orders:schema"]
    assert [call["--select"] for call in calls] == [["fqn:shop.stg_orders"], ["fqn:shop.marts.revenue"]]
    calls.clear()
    result = run(assets, dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("stg_orders"), "schema")))
    assert (result.success, calls, outcomes(result)["stg_orders:schema"]) == (True, [], True)


def test_after_a_failed_dbt_test_the_contract_still_runs_and_unrelated_models_are_built(imported):
    shop = stand_in(imported, fails=dg.AssetCheckKey(dg.AssetKey("customers"), "unique_customers_id"))
    result = run(
        with_contract_checks("contracts", shop, blocking=["stg_orders"]), ["customers", "stg_orders", "orders"]
    )
    assert "a dbt test failed" in error_of(result) and "orders" in built_in(result)
    assert outcomes(result)["customers:schema"]
    shop = stand_in(imported, fails=dg.AssetCheckKey(dg.AssetKey("orders"), "unique_orders_order_id"))
    result = run(with_contract_checks("contracts/orders.odcs.yaml", shop, blocking=True), ["orders", "revenue"])
    assert built_in(result) == {"orders"}


@pytest.mark.parametrize("selects_its_checks", [False, True])
def test_a_bad_source_stops_the_models_that_read_it(imported, selects_its_checks):
    assets = with_contract_checks(demand("raw_orders", "id", minimum=2), stand_in(imported), blocking=True)
    selection = dg.AssetSelection.assets("stg_orders", "orders")
    result = run(assets, selection | dg.AssetSelection.checks(assets[1]) if selects_its_checks else selection)
    failed = [check.check_name for check in result.get_asset_check_evaluations() if not check.passed]
    assert (result.success, built_in(result), failed) == (False, set(), ["field_id"])


def test_a_partition_is_checked_by_its_own_rows_and_a_model_without_a_window_is_refused(imported):
    contracts = [demand("orders", "amount", maximum=15), "contracts/revenue.odcs.yaml"]
    shop = stand_in(imported, partitions_def=DAYS)
    with pytest.raises(ContractOpsError, match=r"'revenue' cannot be checked: .* read=\{'revenue': 'table'\}"):
        with_contract_checks(contracts, shop)
    on_all_rows = with_contract_checks(contracts[0], shop)
    Path(contracts[0]).write_text(Path(contracts[0]).read_text().replace("allRows: true", "allRows: false"))
    assets = with_contract_checks(contracts, shop, blocking=True, read={"revenue": "table"})
    with duckdb.connect("shop.duckdb", read_only=True) as connection:
        days = dict(connection.execute("SELECT order_id, placed_at::DATE::TEXT FROM orders").fetchall())
    bad, good = (run(assets, ["orders", "revenue"], partition_key=days[order]) for order in (2, 3))
    assert (built_in(bad), built_in(good), good.success) == ({"orders"}, {"orders", "revenue"}, True)
    assert {check.partition for check in bad.get_asset_check_evaluations()} == {days[2]}
    assert not outcomes(run(on_all_rows, "orders", partition_key=days[3]))["orders:field_amount"]


def test_the_board_and_the_checks_share_one_incident(imported, capsys):
    contract = demand("stg_orders", "order_id", minimum=2)
    monitor = build_definitions(contract, key_prefix="contracts")
    mine = dg.Definitions(assets=with_contract_checks(contract, stand_in(imported)))
    both = dg.Definitions.merge(monitor, mine)
    assert not outcomes(run(mine.assets, "stg_orders"))["stg_orders:field_order_id"]
    assert "order_id" in "".join(capsys.readouterr())
    (job,) = [job for job in monitor.jobs if job.name.startswith("check_stg_orders")]
    assert not outcomes(both.resolve_job_def(job.name).execute_in_process(QUIET))["contracts/stg_orders:field_order_id"]
    assert "order_id" not in "".join(capsys.readouterr())


def test_components_do_the_same_from_yaml(imported, built):
    contracts = str(Path("contracts").absolute())
    project = {"project_dir": str(built.folder), "target_path": str(Path("target").absolute())}
    dbt = {"project": project, "prepare_if_dev": False, "translation": {"key_prefix": "dwh"}}

    def load(*components):
        with create_defs_folder_sandbox() as sandbox:
            for name, component, attributes in components:
                contents = {"type": f"{component.__module__}.{component.__name__}", "attributes": attributes}
                folder = sandbox.defs_folder_path / name
                folder.mkdir()
                (folder / "defs.yaml").write_text(yaml.safe_dump(contents))
            with sandbox.build_all_defs() as definitions:
                return definitions.resolve_asset_graph()

    beside = load(
        ("dbt", DbtProjectComponent, dbt), ("c", ContractsComponent, {"paths": contracts, "checks_on": "dbt"})
    )
    inside = load(("dbt", DbtProjectWithContracts, dbt | {"contracts": {"paths": contracts, "blocking": ["orders"]}}))
    key = dg.AssetCheckKey(dg.AssetKey(["dwh", "revenue"]), "schema")
    assert key in beside.asset_check_keys and beside.has(dg.AssetKey(["contracts", "revenue"]))
    assert inside.assets_def_for_key(key) is inside.assets_def_for_key(key.asset_key)
    blocking = [found for found in inside.asset_check_keys if found.name == "schema" and inside.get(found).blocking]
    assert [found.asset_key.path for found in blocking] == [["dwh", "orders"]]


def test_any_multi_asset_gets_its_contracts_by_name():
    write_contract(field("x", "integer", minimum=0), id="a", file="contracts/a.yaml")
    write_contract(field("x", "integer", minimum=0), id="b", file="contracts/b.yaml")
    parquet("contracts/t.parquet", x=[1])

    @dg.multi_asset(outs={"a": dg.AssetOut(key_prefix="p"), "b": dg.AssetOut()})
    def both():
        return pd.DataFrame({"x": [1]}), pd.DataFrame({"x": [-1]})

    found = outcomes(run([both, *contract_checks("contracts", asset=both, read={"b": "value"})]))
    assert (found["p/a:field_x"], found["b:field_x"]) == (True, False)
    with pytest.raises(ContractOpsError, match="for others, use contract_checks"):
        with_contract_checks("contracts", both)
