from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

from contract_ops.orchestration import build_definitions, contract_checks
from contract_ops.orchestration.retention import prune_runs
from contract_ops_tests.building import field, parquet, write_contract
from contract_ops_tests.orchestration.test_definitions import X, execute

pytestmark = pytest.mark.xdist_group("dagster")


def test_lineage_follows_foreign_keys_and_consumers_and_survives_a_cycle():
    for name, other in (("a", "b"), ("b", "a")):
        key = field("x", "integer", relationships=[{"to": f"{other}.yaml#t.x"}])
        write_contract(
            key, id=name, file=f"contracts/{name}.yaml", domain="shop", ours={"consumers": [{"name": "board"}]}
        )
    graph = build_definitions().resolve_asset_graph()
    a, b, board = dg.AssetKey("a"), dg.AssetKey("b"), dg.AssetKey(["consumers", "board"])
    assert (graph.get(a).parent_keys, graph.get(board).parent_keys, graph.get(board).group_name) == (
        {b},
        {a, b},
        "shop",
    )


def test_it_merges_into_a_code_location_that_has_an_asset_of_the_same_name(slack):
    write_contract(X)
    parquet(x=[-1])
    merged = dg.Definitions.merge(
        dg.Definitions([dg.AssetSpec("c")]), build_definitions("c.yaml", key_prefix="contracts")
    )
    dg.Definitions.validate_loadable(merged)
    finished, _ = execute(merged)
    metadata = finished.get_asset_materialization_events()[0].materialization.metadata
    assert (metadata["dagster/row_count"].value, metadata["pass rate, %"].value) == (1, 83.3)
    assert "/assets/contracts/c?view=checks" in slack.messages[0].text


@pytest.mark.parametrize(
    ("x", "blocking", "servers", "downstream"),
    [
        (-1, True, {}, False),
        (-1, False, {}, True),
        (1, True, {"servers": []}, True),
        (-1, True, {"servers": []}, False),
    ],
)
def test_checks_on_a_teams_own_asset_can_block_what_is_downstream(slack, x, blocking, servers, downstream):
    @dg.asset
    def mine():
        parquet(x=[x])
        return pd.DataFrame({"x": [x]})

    @dg.asset(deps=[mine])
    def dashboard():
        Path("published").touch()

    checks = contract_checks(write_contract(X, **servers), asset=mine, blocking=blocking)
    dg.materialize([mine, dashboard, checks], raise_on_error=False)
    assert Path("published").exists() == downstream
    assert ["/assets/mine?view=checks" in message.text for message in slack.messages] == [True] * (x < 0)


def test_running_one_check_of_a_teams_own_asset_reports_the_others_too():
    checks = contract_checks(write_contract(X), asset="mine")
    parquet(x=[-1])
    schema = dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("mine"), "schema"))
    evaluations = dg.materialize([checks], selection=schema).get_asset_check_evaluations()
    assert [check.check_name for check in evaluations if not check.passed] == ["field_x"]


def test_old_runs_go_with_their_check_results_and_files_and_the_last_one_stays():
    write_contract(X)
    parquet(x=[1])
    definitions = build_definitions("c.yaml")
    with dg.instance_for_test() as instance:
        ids = [execute(definitions, instance=instance)[0].run_id for _ in range(3)]
        assert execute(definitions, "prune_contract_history", instance=instance)[0].success
        assert len(instance.get_runs()) == 4
        assert prune_runs(instance, "check_c", datetime.now(UTC)) == 2
        left = instance.event_log_storage.get_asset_check_execution_history(
            dg.AssetCheckKey(dg.AssetKey("c"), "field_x"), 9
        )
        assert [execution.run_id for execution in left] == ids[2:]
        assert not [path for path in Path(instance.root_directory).rglob("*") if ids[0] in str(path)]


@pytest.mark.parametrize(("limit", "published"), [(50, True), (10, False)])
def test_dead_letters_and_accepted_rows_are_assets_and_the_rate_alerts(slack, cli, limit, published):
    @dg.asset(deps=["c_accepted"])
    def dashboard():
        Path("seen").write_text(str(len(pd.read_parquet(".contract-ops/boundary/c_accepted.parquet"))))

    write_contract(X, ours={"deadLetter": {"maxRejectedPercent": limit}})
    parquet(x=[1, 2, 3, -1])
    (asset,) = (found for found in build_definitions("c.yaml").assets if dg.AssetKey("c") in getattr(found, "keys", ()))
    checks = {
        check.check_name: check.passed for check in dg.materialize([asset, dashboard]).get_asset_check_evaluations()
    }
    assert (Path("seen").exists() and Path("seen").read_text() == "3", checks["slo_rejectionRate"]) == (
        published,
        published,
    )
    assert ("1 of 4 rows (25%) are rejected" in slack.messages[0].text) != published
    assert "t.x.minimum" in cli("dead-letters", ".contract-ops/boundary/c_dead_letters.parquet").out
    assert cli("history", "c", "--format", "json").records[0]["results"][-1]["value"] == 25
