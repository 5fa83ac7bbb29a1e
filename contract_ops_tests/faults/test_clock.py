"""The machine's clock steps back, by anything from a minute to a year."""

import pytest

from contract_ops.monitor import runner
from contract_ops.store import reports, result_series, status
from contract_ops_tests.alerts.timeline import Timeline, X
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, field, parquet
from contract_ops_tests.faults.processes import times

OPENED = "#owners: 1 check failing"


@pytest.fixture
def steps(chance):
    """From five hours, which is more than a test takes to catch up, to a year."""
    number = times(2)
    return [5 * HOUR * 1750 ** ((step + chance.random()) / number) for step in range(number)]


def current_health(line):
    with line.store.reading() as db:
        (found,) = status.load_all(db, line.clock.time)
    return found.report.status


def timelines(slack, steps, *fields, **terms):
    for step in steps:
        slack.messages.clear()
        yield Timeline(slack, *fields, store=":memory:", **terms), step


def test_a_failure_after_the_step_is_recorded_shown_alerted_and_resolved(slack, steps):
    for line, step in timelines(slack, steps):
        line.run()
        line.clock.time -= step
        assert (line.run(x=-1), current_health(line)) == ([OPENED], "fail")
        assert (line.run() + line.run() + line.run(), current_health(line)) == (
            ["#owners thread: resolved after 1 h"],
            "pass",
        )
        with line.store.reading() as db:
            assert len(reports.load_history(db, line.runner.history_key)) == 5


def test_a_mute_from_before_the_step_lasts_no_longer_than_was_asked(store, slack):
    line = Timeline(slack, store=store)
    line.run()
    line.actions.mute(None, "2h", "maintenance", "me")
    assert (line.run(hours=-48, x=-1), current_health(line)) == ([], "fail")
    assert (line.run(x=-1), line.run(x=-1)) == ([], [OPENED])


def test_a_step_in_the_middle_of_a_run_silences_no_later_one(slack, steps, monkeypatch):
    add_sla_history = runner.add_sla_history
    for line, step in timelines(slack, steps):

        def stepping(*arguments, line=line, step=step):
            line.clock.time -= step
            return add_sla_history(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(runner, "add_sla_history", stepping)
            line.run()
        assert (line.run(x=-1), current_health(line)) == ([OPENED], "fail")


@pytest.mark.parametrize("error", ["drop", (429, 900)], ids=["backing off", "rate limited"])
def test_a_queued_alert_does_not_wait_for_the_clock_to_catch_up(slack, steps, error):
    for line, step in timelines(slack, steps):
        slack.script = [error]
        assert line.run(x=-1) == []
        line.clock.time -= step
        assert line.tick() == [OPENED]


def test_escalation_and_reminders_count_from_the_step(slack, steps):
    for line, step in timelines(slack, steps, alerting={"escalateTo": "#leads", "escalateAfter": "PT2H"}):
        line.run(x=-1)
        line.clock.time -= step
        assert (line.tick(), line.tick(hours=2)) == ([], ["#leads: escalated, 1 check failing"])
        (reminder,) = line.tick(hours=22)
        assert "still failing" in reminder and "-" not in reminder


def test_an_incident_from_before_the_step_is_resolved_and_never_in_the_future(slack, steps):
    for line, step in timelines(slack, steps):
        line.run(x=-1)
        line.actions.acknowledge("on-call")
        assert line.run() + line.run() == []
        line.clock.time -= step
        (resolved,), (incident,) = line.run(), line.incidents
        assert "resolved" in resolved
        assert incident.opened_at <= incident.acknowledged_at <= incident.resolved_at <= line.clock.time


def test_a_schedule_that_stops_after_the_step_is_noticed(slack, steps):
    for line, step in timelines(slack, steps):
        line.run()
        line.clock.time -= step
        line.tick(hours=3, since=line.clock.time)
        assert [failure.rule for failure in line.health_failures] == ["monitor_schedules"]


def test_a_window_is_evaluated_after_the_clock_has_been_ahead(slack, steps):
    def run(day_two):
        parquet(at=[MIDNIGHT - 2 * DAY, MIDNIGHT - DAY], x=[1, day_two])
        line.runner.run()
        line.runner.deliver_alerts()
        return line.news()

    for line, step in timelines(slack, steps, X, field("at", "timestamp"), window=DAILY):
        line.clock.time = NOW + step
        run(1)
        line.clock.time = NOW
        assert (run(-1), current_health(line)) == ([OPENED], "fail")
        line.clock.time += HOUR
        run(1)
        with line.store.reading() as db:
            assert (
                result_series.load_series(db, line.runner.history_key, ["t.x.minimum"], end=NOW)["t.x.minimum"][
                    -1
                ].status
                == "pass"
            )
