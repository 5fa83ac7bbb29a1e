from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import pytest

from contract_ops import Monitor
from contract_ops.orchestration import build_definitions
from contract_ops.orchestration.retention import prune_runs
from contract_ops_tests.building import DAILY, DAY, field, parquet, write_contract
from contract_ops_tests.deploy.processes import DEPLOY, PASSWORD, SERVICES, Services
from contract_ops_tests.orchestration.serving import eventually, graphql
from contract_ops_tests.orchestration.test_definitions import X, execute

RUNS = "{ runsOrError { ... on Runs { results { id jobName status } } } }"
DAEMONS = "{ instance { daemonHealth { allDaemonStatuses { daemonType healthy } } } }"


def everything_in(postgres, database):
    tables = "SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ('public', 'contract_ops')"
    return {
        table: repr(postgres.execute(f"SELECT * FROM {schema}.{table}", database))
        for schema, table in postgres.execute(tables, database)
    }


@pytest.mark.xdist_group("server")
def test_a_scheduled_run_is_queued_records_in_postgresql_and_alerts_once(postgres, slack, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_SHARED_RUN_MIN_CONTRACTS", "2")
    every_minute = {"schedule": {"cron": "* * * * *"}}
    write_contract(X, file="contracts/c.yaml", ours=every_minute)
    windowed = {"path": "d.parquet", "ours": every_minute | {"window": DAILY}}
    write_contract(X, field("at", "timestamp"), id="d", file="contracts/d.yaml", **windowed)
    parquet(x=[-1])
    parquet("d.parquet", x=[1], at=[datetime.now(UTC) - DAY])
    services = Services(postgres)

    def succeeded():
        runs = graphql(services.url, RUNS)["runsOrError"]["results"]
        return {run["jobName"] for run in runs if run["status"] == "SUCCESS"}

    with services.running():
        eventually(lambda: "evaluate_contracts" in succeeded(), 240)
        eventually(lambda: "**FAIL** [c]" in everything_in(postgres, services.database)["asset_check_executions"])
        daemons = graphql(services.url, DAEMONS)["instance"]["daemonHealth"]["allDaemonStatuses"]
    assert {daemon["daemonType"] for daemon in daemons if daemon["healthy"]} >= {"QUEUED_RUN_COORDINATOR", "MONITORING"}
    history = Monitor("contracts/c.yaml", postgres.url(services.database)).history()
    assert ({report.status for report in history}, [message.channel for message in slack.messages]) == (
        {"fail"},
        ["#owners"],
    )
    tables = everything_in(postgres, services.database)
    assert "PIPELINE_ENQUEUED" in tables["event_logs"] and "d_windows" in tables["asset_keys"]
    assert PASSWORD not in "".join([*tables.values(), *(log.read_text() for log in Path().glob("*.log"))])
    assert not [*Path().rglob("*.duckdb"), *Path().rglob("*.db")]


@pytest.mark.xdist_group("dagster")
def test_retention_leaves_nothing_of_an_old_run_in_postgresql(postgres, monkeypatch):
    write_contract(X)
    parquet(x=[1])
    services = Services(postgres)
    for name, value in services.environment("code").items():
        monkeypatch.setenv(name, value)
    definitions = build_definitions("c.yaml")
    with dg.DagsterInstance.from_config(str(services.home)) as instance:
        ids = [execute(definitions, instance=instance)[0].run_id for _ in range(3)]
        assert execute(definitions, "prune_contract_history", instance=instance)[0].success
        assert prune_runs(instance, "check_c", datetime.now(UTC)) == 2
    tables = everything_in(postgres, services.database)
    assert [name for name, rows in tables.items() if ids[0] in rows] == []
    assert ids[2] in tables["asset_check_executions"]
    tagged = "SELECT count(*) FROM asset_event_tags WHERE event_id NOT IN (SELECT id FROM event_logs)"
    assert postgres.execute(tagged, services.database) == [(0,)]


def test_only_the_ui_is_published_on_loopback_and_no_password_is_given():
    assert [port for service in SERVICES.values() for port in service.get("ports", ())] == ["127.0.0.1:3000:3000"]
    assert SERVICES["postgres"]["environment"]["POSTGRES_PASSWORD"].startswith("${POSTGRES_PASSWORD:?")
    assert "\nPOSTGRES_PASSWORD=\n" in (DEPLOY / ".env.example").read_text()
