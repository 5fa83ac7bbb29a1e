from pathlib import Path

from contract_ops.cli.demo.workspace import choose_folder
from contract_ops_tests.building import text


def test_the_demo_shows_its_incidents_leaves_flights_alone_and_sends_nothing(cli, slack, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_STORE", "real.duckdb")
    finished = cli("demo", "--no-ui")
    assert (finished.code, slack.calls, Path("real.duckdb").exists()) == (0, [], False)
    assert "runbooks.example.com/orders#late-loads" in finished.err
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


def test_the_demo_keeps_out_of_someones_own_folder():
    assert choose_folder() == Path()
    text("data/contracts/mine.yaml", "")
    assert choose_folder() == Path("contract-ops-demo")
