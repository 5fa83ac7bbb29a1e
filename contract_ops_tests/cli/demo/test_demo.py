import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pandas as pd
import pytest

import contract_ops
from contract_ops.cli.commands.up import demo
from contract_ops.cli.demo import datasets, workspace
from contract_ops.cli.demo.runbooks import serve_runbooks
from contract_ops.cli.demo.workspace import choose_folder
from contract_ops.rules import windows
from contract_ops.rules.plan import plan_rules
from contract_ops_tests.building import ROOT, field, parquet, text, write_contract


def run_printed(cli, printed, *names):
    commands = {command.split()[0]: command for command in re.findall(r"(?m)(?:: |^  )contract-ops (.*)", printed)}
    return [cli(*shlex.split(commands[name])).code for name in names]


def test_the_demo_shows_its_incidents_leaves_flights_alone_and_sends_nothing(cli, slack, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_STORE", "real.duckdb")
    finished = cli("demo", "--no-ui")
    assert (finished.code, slack.calls, Path("real.duckdb").exists()) == (0, [], False)
    assert "Runbook: data/runbooks/orders.md#late-loads" in finished.err
    assert "was it renamed to 'event_name'?" in " ".join(finished.out.split())
    monkeypatch.delenv("CONTRACT_OPS_STORE")
    again = cli("run", "--format", "json")
    failing = {
        r["contract"]: {result["id"] for result in r["results"] if result["status"] == "fail"} for r in again.records
    }
    assert (again.code, failing["nyc-flights"]) == (1, set())
    assert failing["app-events"] >= {"events.event_type.present", "events.occurred_at.freshness"}
    assert {name.split(".")[1] for name in failing["shop-orders"]} == {"total_cents", "quantity"}
    assert failing["shop-revenue"] == {"revenue.reconcile.matches-orders", "revenue.metric.revenue"}
    states = [(incident["contract"], incident["state"]) for incident in cli("incidents", "--format", "json").records]
    assert sorted(states) == [
        ("app-events", "open"),
        ("shop-orders", "open"),
        ("shop-orders", "resolved"),
        ("shop-revenue", "open"),
    ]
    assert "events.occurred_at.errorBudget" in failing["app-events"]
    audits = cli("audit", "--queries", "data/lake/queries.csv", "--format", "json").records
    assert [(p["action"], p["field"]) for audit in audits for p in audit["proposals"]] == [
        ("relax", "campaign"),
        ("demote", "till_code"),
    ]
    others = [
        (f["kind"], f["subject"]) for audit in audits for f in audit["findings"] if f["kind"] != "pipeline_broken"
    ]
    assert others == [("unregistered_reader", "newsletter_export")]
    monkeypatch.setenv("CONTRACT_OPS_STORE", "real.duckdb")
    assert run_printed(cli, finished.err, "ack", "mute", "dismiss", "accept", "resolve") == [0] * 5


def test_the_demo_keeps_out_of_someones_own_folder():
    assert choose_folder() == Path()
    text("data/contracts/mine.yaml", "")
    assert choose_folder() == Path("contract-ops-demo")


@pytest.fixture
def short_demo(monkeypatch):
    flights = pd.read_parquet(ROOT / "data/samples/flights.parquet")
    flights[flights["scheduled_at"] > "2013-10-14"].to_parquet("flights.parquet")
    monkeypatch.setattr(workspace, "_FLIGHTS", Path("flights.parquet").absolute())
    monkeypatch.setattr(datasets, "FLIGHTS_REPEATED", timedelta(weeks=2))
    monkeypatch.setattr(datasets, "HISTORY_DAYS", 3)
    monkeypatch.setattr(windows, "FIRST_RUN_WINDOWS", 1)
    monkeypatch.setattr(windows, "RECHECKED_WINDOWS", 1)
    monkeypatch.setattr(workspace, "_PAST_RUN_AGES", dict.fromkeys(workspace.CONTRACT_PATHS, ()))


def test_a_demo_that_was_stopped_half_way_is_built_again_and_is_usable_from_outside(cli, short_demo, monkeypatch):
    text("contracts/mine.yaml", "")
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(workspace, "_run_schedule", lambda now: [(now, "events"), (now, "no such dataset")])
        demo(ui=False)
    printed = cli("demo", "--no-ui").err
    assert printed.startswith("Building")
    assert Path(re.search(r"Runbook: ([^#\s]+)", printed)[1]).is_file()
    assert run_printed(cli, printed, "ack", "audit") == [0, 0]


def test_the_demo_carries_on_days_later_and_a_reset_removes_only_what_it_made(cli, short_demo):
    def list_incidents():
        return {found["contract"]: found for found in cli("incidents", "--format", "json").records}

    settings = workspace.demo_settings("http://127.0.0.1:3000", names_store=False)
    with workspace.claim_folder():
        workspace.build(settings, datetime.now(UTC) - timedelta(days=4))
        assert "a demo is running" in cli("demo", "--no-ui").err
    before = list_incidents()["shop-orders"]
    oldest = min(Path("data/lake/orders").iterdir())
    written_at = oldest.stat().st_mtime_ns
    assert cli("demo", "--no-ui").err.startswith("Carrying on")
    assert list_incidents()["shop-orders"]["opened_at"] == before["opened_at"]
    assert "nyc-flights" not in list_incidents()
    assert oldest.stat().st_mtime_ns == written_at
    assert Path(f"data/lake/orders/{datetime.now(UTC).date() - timedelta(days=1)}.parquet").exists()

    parquet(x=[1])
    cli("run", write_contract(field("x", "integer")))
    mine = [text("data/lake/orders/notes.txt", ""), text(".contract-ops/dagster/dagster.yaml", "")]
    state = [text(f".contract-ops/{name}", "") for name in ("dagster-demo/x", "boundary/app-events_accepted.parquet")]
    assert cli("demo", "--no-ui", "--reset").err.startswith("Building")
    assert [Path(path).exists() for path in (*mine, *state, oldest)] == [True] * 2 + [False] * 3
    assert len(cli("history", "c", "--format", "json").records) == 1
    assert list_incidents()["shop-orders"]["opened_at"] > before["opened_at"]


def test_later_rows_change_no_earlier_one_and_repeat_no_key():
    built_at = datetime(2026, 3, 2, 6, tzinfo=UTC)
    later = built_at + timedelta(days=70)
    first, longer = (datasets.generate_orders(built_at, until) for until in (built_at, later))
    pd.testing.assert_frame_equal(first, longer[: len(first)])
    assert longer["order_id"].is_unique and longer["placed_at"].max() > later
    flights = datasets.load_flights(ROOT / "data/samples/flights.parquet", built_at, later)
    by_day = flights.groupby(flights["scheduled_at"].dt.floor("D")).size().asfreq("D")
    assert by_day.between(600, 1100).all() and by_day.index[-1].date() >= later.date()


def test_every_runbook_link_of_the_demo_opens_its_own_page_at_its_heading(monkeypatch):
    with serve_runbooks(ROOT / "data/runbooks", 0) as base:
        monkeypatch.setenv("CONTRACT_OPS_VAR_RUNBOOKS", base)
        contracts = map(contract_ops.load, (ROOT / "data/contracts").iterdir())
        links = {rule.runbook for contract in contracts for rule in plan_rules(contract)}
        assert len(links) == 6
        for link in links:
            page = urlopen(link).read().decode()
            assert "<h1" in page and f'id="{link.partition("#")[2]}' in page
        with pytest.raises(HTTPError, match="404"):
            urlopen(f"{base}/../README.md")
        with serve_runbooks(ROOT / "data/runbooks", int(base.rpartition(":")[2])) as other:
            assert other != base and urlopen(f"{other}/orders.md").status == 200


def test_a_runbook_link_reads_no_other_variable(monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_VAR_DATABASE", "hunter2")
    link = {"type": "runbook", "url": "https://example.com/${DATABASE}"}
    assert contract_ops.load(write_contract(authoritativeDefinitions=[link])).runbook == link["url"]
