import json

import dagster as dg
import pytest

from contract_ops import Monitor
from contract_ops.orchestration import build_definitions
from contract_ops_tests.building import DAY, NOW, ROOT, RUNBOOK, field, parquet, text, write_contract

pytestmark = pytest.mark.xdist_group("dagster")

X = field("x", "integer", minimum=0)


def execute(definitions, job="check_c", **options):
    finished = definitions.resolve_job_def(job).execute_in_process(raise_on_error=False, **options)
    return finished, {check.check_name: check for check in finished.get_asset_check_evaluations()}


def test_the_workspace_loads_an_asset_with_checks_and_a_running_schedule_for_each_contract(monkeypatch):
    monkeypatch.chdir(ROOT)
    from contract_ops.definitions import defs

    assert "contract_ops.definitions" in (ROOT / "workspace.yaml").read_text()
    dg.Definitions.validate_loadable(defs)
    spec = defs.resolve_assets_def("shop-orders").get_asset_spec(dg.AssetKey("shop-orders"))
    assert list(spec.owners) == ["team:checkout", "checkout-oncall@example.com"]
    assert spec.metadata["runbook"] == "data/runbooks/orders.md"
    assert "total_cents" in [column.name for column in spec.metadata["dagster/column_schema"].columns]
    assert {schedule.default_status for schedule in defs.schedules} == {dg.DefaultScheduleStatus.RUNNING}
    assert {schedule.name for schedule in defs.schedules} >= {
        "schedule_shop_orders",
        "schedule_app_events",
        "schedule_nyc_flights",
    }


def test_a_run_stores_its_results_alerts_and_reports_each_check(slack):
    write_contract(X, field("y", minLength=2))
    parquet(x=[-1], y=["ok"], extra=[1])
    finished, checks = execute(build_definitions("c.yaml", store="h.duckdb"))
    assert finished.success
    failed = {name: (check.passed, check.severity.value) for name, check in checks.items() if not check.passed}
    assert failed == {"field_x": (False, "ERROR"), "schema": (False, "WARN")}
    assert checks["field_y"].passed
    assert "1 of 1 rows are below 0" in checks["field_x"].description
    assert RUNBOOK in checks["field_x"].description
    assert [report.status for report in Monitor("c.yaml", "h.duckdb").history()] == ["fail"]
    assert "checkDetail=field_x" in slack.messages[0].text


def test_checks_that_a_missing_source_kept_from_running_are_not_green():
    write_contract(X)
    _, checks = execute(build_definitions("c.yaml"))
    assert {check.passed for check in checks.values()} == {False}


def test_running_one_check_reports_all_that_were_evaluated():
    write_contract(X, ours={"deadLetter": {"maxRejectedPercent": 1}})
    parquet(x=[-1])
    (asset,) = (a for a in build_definitions("c.yaml").assets if dg.AssetKey("c") in getattr(a, "keys", ()))
    finished = dg.materialize(
        [asset], selection=dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("c"), "field_x"))
    )
    passed = {check.check_name: check.passed for check in finished.get_asset_check_evaluations()}
    assert passed == {"field_x": False, "schema": True, "drift_x": True, "drift_rows": True}  # no rows were split
    assert (
        finished.get_asset_observation_events()[0].asset_observation_data.asset_observation.metadata["status"].value
        == "fail"
    )


def test_a_broken_file_fails_on_its_own_and_leaves_the_others_running():
    write_contract(X, file="contracts/c.yaml")
    text("contracts/bad.yaml", "apiVersion: v3.1.0\nkind: DataContract\nid: bad\nversoin: 1")
    parquet(x=[1])
    definitions = build_definitions()
    (broken,) = (job.name for job in definitions.jobs if "broken" in job.name)
    finished, checks = execute(definitions, broken)
    assert (finished.success, checks["loads"].passed, "bad.yaml:4" in checks["loads"].description) == (
        False,
        False,
        True,
    )
    assert execute(definitions)[0].success


def test_any_names_load_and_stay_apart():
    for index, name in enumerate(["a.b", "a_b", "a-b", "class", "größe", "注文", "urn:x:y"]):
        fields = [field(column) for column in ("a.b", "a_b", "schema", "class", "名", "姓")]
        write_contract(*fields, file=f"all/{index}.yaml", id=name, domain="my domain!", team={"name": "Ünï & co"})
    write_contract(file="all/v2.yaml", id="a-b", version="2.0.0")
    definitions = build_definitions("all")
    dg.Definitions.validate_loadable(definitions)
    assert (
        len({job.name for job in definitions.jobs if job.name.startswith("check_") and "broken" not in job.name}) == 8
    )


def test_schedules_follow_the_contract():
    nightly = {"metric": "rowCount", "mustBe": 1, "scheduler": "cron", "schedule": "0 20 * * *"}
    write_contract(
        file="all/a.yaml", quality=[nightly], ours={"schedule": {"cron": "15 * * * *", "timezone": "Europe/Berlin"}}
    )
    write_contract(file="all/b.yaml", id="old", status="retired")
    (schedule,) = (
        found for found in build_definitions("all").schedules if found.name in ("schedule_c", "schedule_old")
    )
    assert (schedule.cron_schedule, schedule.execution_timezone) == (["15 * * * *", "0 20 * * *"], "Europe/Berlin")


def test_an_incident_is_acknowledged_muted_and_accepted_with_jobs(cli):
    write_contract(X)
    parquet(x=[-1])
    definitions = build_definitions("c.yaml")
    execute(definitions)
    assert execute(definitions, "contract_acknowledge", run_config={"contract": "c", "by": "on-call"})[0].success
    assert execute(definitions, "contract_mute", run_config={"contract": "c", "for": "4h", "reason": "why"})[0].success
    assert execute(definitions, "contract_accept", run_config={"contract": "c"})[0].success
    assert not execute(definitions, "contract_accept", run_config={"contract": "c", "field": "nope"})[0].success
    (incident,) = cli("incidents", "--format", "json").records
    assert (incident["acknowledged_by"], incident["state"]) == ("on-call", "muted")
    assert execute(definitions, "contract_resolve", run_config={"contract": "c", "reason": "known"})[0].success
    (incident,) = cli("incidents", "--format", "json").records
    assert incident["closed_because"] == "Closed by someone in Dagster: known. Waived: t.x.minimum."


def test_drift_shows_its_segment_and_is_dismissed_with_a_job():
    def checked(day):
        parquet(country=["DE", "FR"] * 200, x=[n * (100 if n % 2 and day == 15 else 1) + day for n in range(100, 500)])
        return Monitor("c.yaml").run(as_of=NOW + day * DAY) if day < 15 else execute(definitions)[1]["drift_x"]

    write_contract(field("country"), X)
    definitions = build_definitions("c.yaml")
    *_, drifted = map(checked, range(16))
    assert (drifted.passed, drifted.metadata["segment"].value) == (False, {"field": "country", "value": "FR"})
    answer = {"contract": "c", "rule": "t.x.drift", "reason": "a sale"}
    assert execute(definitions, "contract_dismiss", run_config=answer)[0].success
    assert checked(15).passed


def test_the_sensor_closes_the_incident_of_a_contract_that_it_used_to_watch(slack):
    write_contract(X)
    write_contract(X, id="other", file="other.yaml")
    parquet(x=[-1])
    execute(build_definitions("c.yaml"))

    def tick(path, cursor):
        definitions = build_definitions(path)
        context = dg.build_sensor_context(instance, cursor, definitions=definitions)
        return definitions.resolve_sensor_def("contract_ops_alerts").evaluate_tick(context).cursor

    with dg.instance_for_test() as instance:
        tick("other.yaml", tick("other.yaml", None))
        cursor = tick("c.yaml", None)
        assert len(slack.messages) == 1
        tick("other.yaml", cursor)
    assert ["The contract was removed." in message.text for message in slack.messages] == [False, True]


def test_the_sensor_reports_a_failed_run_and_an_unusable_store_once(slack, monkeypatch, tmp_path):
    monkeypatch.setenv("CONTRACT_OPS_FALLBACK_CHANNEL", "#fallback")
    write_contract(X)
    parquet(x=[1])
    definitions, cursor = build_definitions("c.yaml", store="h.duckdb"), None

    def tick():
        nonlocal cursor
        context = dg.build_sensor_context(instance, cursor, definitions=definitions)
        outcome = definitions.resolve_sensor_def("contract_ops_alerts").evaluate_tick(context)
        cursor = outcome.cursor
        checks = execute(definitions, "refresh_contract_health")[1]
        return {name for name, check in checks.items() if not check.passed and name != "board"}

    with dg.instance_for_test() as instance:
        assert tick() == set()
        text("h.duckdb", "not a database" * 1000)
        assert not execute(definitions, instance=instance)[0].success
        assert [len(tick()), len(tick())] == [3, 3]
        (tmp_path / "h.duckdb").unlink()
        assert tick() == {"monitor_runs"}
        execute(definitions, instance=instance)
        assert tick() == set()
    assert [message.channel for message in slack.messages] == ["#fallback"] * 2
    assert "cannot use its history" in slack.messages[0].text and "its last run failed" in slack.messages[1].text


def test_the_sensor_still_sees_a_failed_run_after_the_clock_steps_back(slack, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_FALLBACK_CHANNEL", "#fallback")
    write_contract(X)
    definitions, ahead = build_definitions("c.yaml"), "2999-01-01T00:00:00+00:00"
    cursor = json.dumps({"jobs": ["check_c"], "since": ahead, "read": ahead})
    with dg.instance_for_test() as instance:
        instance.report_run_failed(instance.create_run_for_job(definitions.resolve_job_def("check_c")))
        context = dg.build_sensor_context(instance, cursor, definitions=definitions)
        outcome = definitions.resolve_sensor_def("contract_ops_alerts").evaluate_tick(context)
    assert json.loads(outcome.cursor)["since"] < ahead
    assert ["its last run failed" in message.text for message in slack.messages] == [True]
