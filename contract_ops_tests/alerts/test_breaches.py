"""What an incident makes of breaches, from reports that are written by hand."""

from datetime import timedelta

import pytest

from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.model.breaches import BreachChanges
from contract_ops.model.results import Report, Result
from contract_ops_tests.alerts.timeline import Timeline

ON_CALL = {"mention": "S0ONCALL", "escalateTo": "#leads", "escalateAfter": "PT4H"}
OPENED = ["#owners: 1 check failing"]
FURTHER_ERROR = ["#owners broadcast: 1 more check failing"]
HEALTHY = ["#owners thread: new data is healthy, 1 check unrepaired"]


def results_of(name, state):
    """`state` is a status, "warn", "gone", or "old" for a pass beside an `unrepaired` warning."""
    about = {"object": "t", "field": name, "message": "in the window of 2026-03-01, 1 of 9 rows is below 0"}
    status = {"old": "pass", "warn": "fail"}.get(state, state)
    severity = "warning" if state == "warn" else "error"
    if state != "gone":
        yield Result(id=f"t.{name}.minimum", rule="minimum", status=status, severity=severity, **about)
    if state == "old":
        warning = {"rule": "unrepaired", "cause": "minimum", "status": "fail", "severity": "warning"}
        yield Result(id=f"t.{name}.minimum.unrepaired", **warning, **about)


def report(line, hours=1, x="pass", y="pass", **changes):
    """Wait, then apply a report. Each of `changes` is a text of the fields' letters."""
    line.clock.time += timedelta(hours=hours)
    results = (*results_of("x", x), *results_of("y", y))
    newest = Report(contract="c", version="1.0.0", as_of=line.clock.time, window=None, results=results)
    ids = {kind: frozenset(f"t.{name}.minimum" for name in names) for kind, names in changes.items()}
    with line.store.writing() as db:
        manager = IncidentManager(db, line.settings, line.clock.time)
        manager.update_from_report(line.contract, line.runner.history_key, newest, BreachChanges(**ids), "c")
    line.runner.deliver_alerts()
    return line.news()


def test_an_old_breach_is_said_once_in_each_thread_and_resolves_when_it_is_repaired(slack):
    line = Timeline(slack, alerting=ON_CALL, consumers=[{"name": "board", "channel": "#board"}])
    report(line, x="fail", new="x", open="x")
    assert report(line, x="old", open="x") == [*HEALTHY, "#board thread: new data is healthy, 1 check unrepaired"]
    assert ["2026-03-01" in slack.messages[-2].text, "S0ONCALL" in slack.messages[-2].text] == [True, False]
    assert [report(line, 200, x="old", open="x"), line.tick(200)] == [[], []]
    assert line.incidents[0].state([]) == "unrepaired"
    assert report(line, repaired="x") == [f"{to} thread: resolved after 16 d 18 h" for to in ("#owners", "#board")]


def test_new_data_is_not_called_healthy_while_another_rule_fails_on_it(slack):
    line = Timeline(slack)
    report(line, x="fail", y="fail", new="xy", open="xy")
    assert report(line, x="old", y="fail", open="xy") == ["#owners thread: 1 check unrepaired"]
    assert line.incidents[0].state([]) == "open"


def test_a_new_breach_of_an_unrepaired_rule_needs_a_new_answer(slack):
    line = Timeline(slack, alerting=ON_CALL)
    line.run()  # an action needs a stored report
    report(line, x="fail", new="x", open="x")
    line.actions.acknowledge("on-call")
    assert report(line, 24, x="old", open="x") == HEALTHY
    assert report(line, 24, x="fail", new="x", open="x") == FURTHER_ERROR
    assert [line.tick(3), line.tick(1)] == [[], ["#leads: escalated, 1 check failing"]]


def test_new_breaches_of_failing_rules_are_one_plain_reply_which_waits_for_a_mute(slack):
    line = Timeline(slack, alerting={"mention": "S0ONCALL"})
    line.run()  # an action needs a stored report
    failing = {"x": "fail", "y": "fail", "open": "xy"}
    report(line, new="xy", **failing)
    assert report(line, new="xy", **failing) == ["#owners thread: 2 checks failing on more data"]
    assert "S0ONCALL" not in slack.messages[-1].text
    line.actions.mute("t.x.minimum", "PT3H", "a backfill", "on-call")
    assert [report(line, new="x", **failing), report(line, **failing)] == [[], []]
    assert [line.tick(2), line.tick(1)] == [["#owners thread: 1 check failing on more data"], []]


def test_a_rule_with_an_open_breach_never_recovers(slack):
    line = Timeline(slack)
    report(line, x="fail", new="x", open="x")
    assert [report(line, open="x") for _ in range(4)] == [[]] * 4
    assert report(line, x="skip", repaired="x") == []


@pytest.mark.parametrize(
    ("last_run", "title", "ending"),
    [
        ({"expired": "x"}, "closed, not repaired", "Not repaired in 30 days"),
        ({"x": "gone"}, "closed", "Removed from the contract"),
        ({"x": "skip", "never_checked": "x"}, "closed", "No longer checked"),
    ],
)
def test_what_did_not_pass_is_closed_and_each_failure_has_its_ending(slack, last_run, title, ending):
    line = Timeline(slack)
    report(line, x="fail", y="fail", new="xy", open="xy")
    assert report(line, repaired="y", **last_run) == [f"#owners thread: {title}"]
    (incident,) = line.incidents
    assert (incident.state([]), incident.time_to_resolve) == ("closed", None)
    assert incident.closed_because == f"{ending}: t.x.minimum. Passed again: t.y.minimum."
    assert not [message for message in slack.messages if "resolved" in message.shown or "✅" in message.shown]


def test_repairing_one_breach_does_not_resolve_another_that_expired(slack):
    line = Timeline(slack)
    report(line, x="fail", new="x", open="x")
    assert report(line, x="old", open="x", expired="x") == HEALTHY
    assert report(line, repaired="x") == ["#owners thread: closed, not repaired"]


def test_a_rule_that_goes_on_skipping_does_not_stop_the_next_error_from_escalating(slack):
    line = Timeline(slack, alerting=ON_CALL)
    report(line, x="fail")
    assert line.tick(4) == ["#leads: escalated, 1 check failing"]
    assert [report(line, x="skip"), report(line, x="fail"), line.tick(4)] == [[], [], []]
    assert report(line, x="skip", y="fail") == FURTHER_ERROR
    assert line.tick(4) == ["#leads broadcast: escalated, 1 check failing"]


@pytest.mark.parametrize(
    ("state", "alerting", "days"),
    [
        ("fail", {}, [1, 3, 7, 14, 21]),
        ("fail", {"remindAfter": "P10D"}, [10, 20]),
        ("warn", {"remindAfter": "P1D"}, []),
    ],
)
def test_reminders_back_off_and_are_only_for_errors(slack, state, alerting, days):
    line = Timeline(slack, alerting=alerting)
    assert report(line, x=state) == OPENED
    assert [day for day in range(1, 23) if report(line, 24, x=state)] == days


def test_only_a_different_error_restarts_the_reminders(slack):
    line = Timeline(slack)
    for hours in (1, 24, 48):
        report(line, hours, x="fail")
    report(line, x="fail", y="warn", new="xy")
    assert line.tick(72) == []
    assert report(line, x="fail", y="fail") == FURTHER_ERROR
    assert [line.tick(23), line.tick(1)] == [[], ["#owners thread: 2 checks still failing after 7 d 2 h"]]
