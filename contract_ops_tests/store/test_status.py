"""Overdue contracts, and the history as it stood at an earlier time."""

from datetime import UTC, datetime

import pytest

from contract_ops.contracts.model import Schedule
from contract_ops.model.results import HistoryKey, Report
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.store.database import Store
from contract_ops.store.status import load_all, mark_overdue
from contract_ops_tests.building import DAY, HOUR, NOW, field, latency, parquet, write_contract

FRIDAY = datetime(2026, 3, 6, 8, 0, 20, tzinfo=UTC)
WEEKDAYS = Schedule(crons=("0 9 * * 1-5",), timezone="Europe/Berlin")


def at(hours):
    return "--as-of", (NOW + hours * HOUR).isoformat()


@pytest.mark.parametrize(
    ("terms", "age", "due_at"),
    [
        ({"schedule": WEEKDAYS}, 3 * DAY + HOUR / 4, None),
        ({"schedule": WEEKDAYS}, 3 * DAY + HOUR, datetime(2026, 3, 9, 8, tzinfo=UTC)),
        ({"schedule": Schedule(crons=("0 0 1 * *", "0 12 * * *"))}, 5 * HOUR, datetime(2026, 3, 6, 12, tzinfo=UTC)),
        ({"schedule": Schedule(crons=("0 0 1 * *",))}, 21 * DAY, None),
        ({"schedule": WEEKDAYS, "status": "retired"}, 21 * DAY, None),
        ({}, 2 * DAY, None),
        ({}, 21 * DAY, FRIDAY + 7 * DAY),
    ],
)
def test_a_contract_is_overdue_by_its_own_schedule(terms, age, due_at):
    report = Report(contract="c", version="1.0.0", as_of=FRIDAY, window=None, results=())
    summary = ContractSummary(version="1.0.0", **terms)
    status = mark_overdue(
        ContractStatus(history_key=HistoryKey("c", 1, ""), summary=summary, report=report), FRIDAY + age
    )
    assert (status.overdue_since, status.status) == (due_at, "error" if due_at else "pass")


def test_a_brief_status_has_the_slos_and_problems_unless_it_has_an_incident(store, cli):
    parquet(x=[-1], at=[NOW])
    for status in ("draft", "active"):
        fields = field("x", "integer", minimum=0), field("at", "timestamp")
        write_contract(*fields, id=status, status=status, slaProperties=latency())
        cli("run", "c.yaml", *at(0))
    with Store(store).reading() as db:
        whole, _ = load_all(db, NOW)
        active, draft = load_all(db, NOW, is_brief=True)
    assert active == whole and active.incident
    assert sorted(result.rule for result in draft.report.results) == ["freshness", "minimum"]


def test_no_view_shows_an_overdue_contract_as_passing(cli):
    write_contract(field("x", "integer"))
    parquet(x=[1])
    cli("run", "c.yaml", *at(0))
    assert "PASS" in cli("status", *at(1)).out
    later = at(21 * 24)
    table = cli("status", *later)
    assert (table.code, "PASS" in table.out, "overdue" in table.out, "21 d ago" in table.out) == (0, False, True, True)
    (record,) = cli("status", "--format", "json", *later).records
    assert (record["health"], bool(record["overdue_since"])) == ("error", True)
    gauges = cli("status", "--format", "openmetrics", *later).out
    assert 'status="error"} 1.0' in gauges and 'contract_ops_overdue{contract="c"' in gauges
    assert "1 contract: 1 not measured" in cli("report", *later).out


def test_an_incident_is_shown_as_it_stood(store, cli):
    write_contract(field("x", "integer", minimum=0), field("y", "integer", minimum=0))
    for hour, (x, y) in enumerate([(1, 1), (-1, 1), (-1, -1), (1, 1), (1, 1), (1, 1)]):
        parquet(x=[x], y=[y])
        cli("run", "c.yaml", *at(hour))
        if hour == 2:
            cli("ack", "c", "--by", "me", *at(2.2))
            cli("mute", "c", "--for", "P1D", "--reason", "later", *at(2.4))

    def seen(hours, *options):
        records = cli("incidents", "--format", "json", *options, *at(hours)).records
        return [(found["state"], found["failures"], found["acknowledged_by"], len(found["mutes"])) for found in records]

    both = ["t.x.minimum", "t.y.minimum"]
    assert seen(0.5) == []
    assert seen(1.5) == seen(1.5, "--open") == [("open", both[:1], None, 0)]
    assert seen(2.3) == [("acknowledged", both, "me", 0)]
    assert seen(2.5) == [("muted", both, "me", 1)]
    assert seen(6) == [("resolved", both, "me", 0)]
    gauges = [cli("status", "--format", "openmetrics", *at(hours)).out.splitlines() for hours in (0.5, 1.5)]
    assert [line[-3:] for lines in gauges for line in lines if line.startswith("contract_ops_incident_open")] == [
        "0.0",
        "1.0",
    ]
