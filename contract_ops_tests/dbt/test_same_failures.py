"""An imported contract fails, warns and passes where `dbt test` and `dbt source freshness` do."""

import shutil
from pathlib import Path

import pytest

import contract_ops
from contract_ops.contracts.interop.dbt.importer import import_project
from contract_ops_tests.dbt.cases import COLUMNS, DATASETS, TABLE_TESTS

pytestmark = pytest.mark.xdist_group("dbt")

FRESHNESS = "freshness"
RANKS = ["pass", "warn", "fail", "error"]


def dbt_outcomes(built, dataset):
    """What dbt said of each test of a dataset, by its column or its name."""
    nodes = built.read("target/manifest.json")["nodes"]
    outcomes = {}
    for found in built.read("target/run_results.json")["results"]:
        node = nodes.get(found["unique_id"], {})
        if f"'cases', '{dataset}'" in node.get("test_metadata", {}).get("kwargs", {}).get("model", ""):
            outcomes[node["column_name"] or node["name"].removesuffix(f"_{dataset}")] = found["status"]
    (source,) = (r for r in built.read("target/sources.json")["results"] if r["unique_id"].endswith(f"cases.{dataset}"))
    return outcomes | {FRESHNESS: source["status"].replace("error", "fail")}


def our_outcomes(report, dataset):
    """The worst result under each of the same keys. A test that was not carried over has none."""
    outcomes, not_carried = {}, set()
    for result in report.results:
        rule_id = result.id.rpartition(".")[2]
        key = FRESHNESS if rule_id in ("warn_after", "error_after") else rule_id.removesuffix(f"_{dataset}")
        key = key if key in (FRESHNESS, *TABLE_TESTS) else result.field
        status = "warn" if (result.status, result.severity) == ("fail", "warning") else result.status
        if result.rule == "custom":
            not_carried.add(key)
        elif status != "skip":
            outcomes[key] = max(status, outcomes.get(key, "pass"), key=RANKS.index)
    return {key: status for key, status in outcomes.items() if key not in not_carried}, not_carried


@pytest.fixture(scope="module")
def contracts(built):
    import_project(built.manifest, built.folder / "contracts")
    return built.folder / "contracts"


def test_every_case_passes_and_fails_in_dbt(built):
    clean, broken, empty = (dbt_outcomes(built, dataset) for dataset in ("clean", "broken", "empty"))
    assert set(clean) == {*COLUMNS, *TABLE_TESTS, FRESHNESS, "whole_part"}
    assert [key for key, status in clean.items() if status != "pass"] == ["required_between"]  # which warns of no nulls
    assert {key for key in broken if {broken[key], empty.get(key, "pass")} == {"pass"}} == {"whole_part"}


@pytest.mark.parametrize("dataset", DATASETS)
def test_each_test_has_the_same_outcome(built, contracts, dataset):
    ours, not_carried = our_outcomes(contract_ops.check(contracts / f"cases_{dataset}.odcs.yaml"), dataset)
    theirs = dbt_outcomes(built, dataset)
    assert not not_carried
    assert {key: ours[key] for key in theirs} == theirs
    assert {ours[key] for key in ours.keys() - theirs.keys()} == {"pass"}


@pytest.mark.parametrize("dataset", ["edge", "broken"])
def test_without_a_catalog_the_outcomes_are_the_same(built, dataset):
    Path("target").mkdir()
    shutil.copy(built.manifest, "target")
    settings = [f"database={built.database}"]
    import_project(
        Path("target/manifest.json"), Path("c"), selected=[f"source:cases.{dataset}"], server_settings=settings
    )
    ours, not_carried = our_outcomes(contract_ops.check(f"c/cases_{dataset}.odcs.yaml"), dataset)
    theirs = dbt_outcomes(built, dataset)
    assert not not_carried
    del theirs["size_float"]  # NaN, in a column that is not known to hold floats
    assert {key: ours[key] for key in theirs} == theirs


def test_the_tables_that_dbt_built_pass(cli, imported):
    assert cli("lint", "contracts").code == 0
    reports = cli("check", "contracts", "--format", "json").records
    assert {report["status"] for report in reports} == {"pass"} and len(reports) == 11
    assert not [report for report in reports if report["unchecked"]]


def test_a_bad_row_of_any_age_fails_the_first_run(cli, contracts):
    finished = cli("run", contracts / "cases_broken.odcs.yaml", "--format", "json")
    failed = {found["field"] for found in finished.records[-1]["results"] if found["status"] == "fail"}
    assert finished.code == 1 and {"size", "required_text", "parent", "distinct_levels"} <= failed


def test_on_postgres_an_old_row_fails_each_form_of_rule(cli, shop, postgres, monkeypatch):
    monkeypatch.setenv("PGUSER", "postgres")
    database = postgres.new_database()
    postgres.execute(
        """CREATE SCHEMA main; SET search_path = main;
           CREATE TABLE customers AS SELECT 1 AS id, varchar 'a' AS email, varchar 'DE' AS country;
           CREATE TABLE orders
               (order_id int, customer_id int, status varchar, amount numeric(10, 2), placed_at timestamp);
           INSERT INTO orders VALUES (1, 9, 'lost', 0, '2001-01-01'), (2, 1, 'placed', 5, now() - interval '1 day')""",
        database,
    )
    shop.manifest["metadata"]["adapter_type"] = "postgres"
    settings = [
        f"--server-setting={pair}" for pair in ("host=127.0.0.1", f"port={postgres.port}", f"database={database}")
    ]
    cli("import", shop.write(), "-o", "contracts", "--select", "orders", *settings)
    for command in ("check", "run"):
        results = cli(command, "contracts", "--format", "json").records[-1]["results"]
        problems = {found["rule"]: found["status"] for found in results if found["status"] in ("fail", "error")}
        assert problems == {"enum": "fail", "condition": "fail", "sql": "fail"}
