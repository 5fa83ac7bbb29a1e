"""Promises over time: calendars, error budgets, and late against dead."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from contract_ops import Monitor
from contract_ops.model.results import ResultPoint
from contract_ops.rules.error_budgets import evaluate_error_budget
from contract_ops.rules.plan import plan_rules
from contract_ops_tests.alerts.timeline import NO_DRIFT
from contract_ops_tests.building import HOUR, NOW, check, contract, custom, field, latency, result

AT = field("at", "timestamp")
WEEKDAYS = {"days": ["mon", "tue", "wed", "thu", "fri"], "holidays": "DE", "timezone": "Europe/Berlin"}


def march(day, hour):
    return datetime(2026, 3, 1, hour, tzinfo=UTC) + timedelta(days=day - 1)


@pytest.mark.parametrize(
    ("newest", "as_of", "status"),
    [
        (march(6, 20), march(8, 12), "pass"),  # from Friday evening to Sunday
        (march(6, 20), march(9, 2), "pass"),  # three hours of Friday, and three of Monday
        (march(6, 20), march(9, 3), "fail"),
        (march(6, 10), march(8, 12), "fail"),  # it was late already on Friday
        (march(33, 20), march(37, 20), "pass"),  # over Easter
    ],
)
def test_freshness_counts_only_its_calendars_days(newest, as_of, status):
    promise = latency(customProperties=custom(calendar=WEEKDAYS))
    found = result(check(AT, data={"at": [newest]}, as_of=as_of, slaProperties=promise), "freshness")
    assert (found.status, found.value) == (status, (as_of - newest).total_seconds())


@pytest.mark.parametrize(("as_of", "status"), [(march(8, 12), "pass"), (march(9, 7), "pass"), (march(9, 9), "fail")])
def test_a_deadline_falls_only_on_its_calendars_days(as_of, status):
    promise = {"property": "timeOfAvailability", "value": "09:00", "element": "t.at"}
    promise["customProperties"] = custom(calendar=WEEKDAYS)
    assert (
        result(check(AT, data={"at": [march(6, 6)]}, as_of=as_of, slaProperties=[promise]), "timeOfAvailability").status
        == status
    )


def with_objective(target=99, **more):
    promise = latency(customProperties=custom(objective={"targetPercent": target}, **more))
    return contract(AT, table=NO_DRIFT, slaProperties=promise)


def budget(bad=(), missing=(), **options):
    """After 30 days of hourly runs. Hours are counted back from the last run."""
    (rule,) = (rule for rule in plan_rules(with_objective(**options)) if rule.name == "errorBudget")
    points = [ResultPoint(NOW - h * HOUR, "fail" if h in bad else "pass", 0) for h in range(720) if h not in missing]
    return evaluate_error_budget(rule, points[::-1], NOW, HOUR)


def test_attainment_and_what_is_left():
    found = budget(bad=[100, 200, 300])
    assert (found.status, found.value) == ("pass", pytest.approx(100 * (1 - 3 / 7.2), abs=0.01))
    assert found.figures == {"attainment": pytest.approx(100 * 717 / 720, abs=1e-3), "unknown": 0}


def test_time_that_was_not_measured_is_unknown_and_earns_no_budget():
    found = budget(bad=[10, 20, 700], missing=range(100, 460))
    assert found.figures == {"attainment": pytest.approx(100 * 357 / 360, abs=1e-3), "unknown": 50}
    assert found.value == pytest.approx(100 * (1 - 3 / 3.6), abs=0.01)
    assert "50% of the window is unknown" in found.message


@pytest.mark.parametrize(
    ("bad", "target", "health", "cause"),
    [
        ([0], 99, "fail", "budget_burning"),
        ([0], 90, "pass", None),  # an hour is little of this budget
        ([0, 1, 2, 3], 90, "fail", "budget_burning"),
        (range(1, 72, 8), 90, "warn", "budget_burning"),
        ([7, 8], 99, "pass", None),  # the short windows show that it is over
        (range(100, 110), 99, "warn", "budget_spent"),
        ([], 100, "pass", None),
        ([0], 100, "fail", "budget_burning"),
    ],
)
def test_burn_rates(bad, target, health, cause):
    found = budget(bad, target=target)
    assert (found.health, found.cause) == (health, cause)


def test_days_outside_the_calendar_neither_earn_nor_spend():
    assert budget(bad=range(10, 40), calendar=WEEKDAYS).value == 100


def test_a_burning_budget_alerts_and_a_spent_one_lets_the_incident_end(store, slack):
    monitor = Monitor(with_objective(99.9), store)
    for hour, age in enumerate([1, 9, *[1] * 12]):
        report = monitor.run(pa.table({"at": [NOW + (hour - age) * HOUR]}), as_of=NOW + hour * HOUR)
    assert "errorBudget" in slack.messages[0].text and "resolved" in slack.messages[-1].text
    assert (report.status, result(report, "errorBudget").cause) == ("warn", "budget_spent")
    assert monitor.history()[-1] == report


def test_with_no_history_a_budget_is_skipped():
    promise = latency(customProperties=custom(objective={"targetPercent": 99}))
    assert result(check(AT, data={"at": [NOW]}, slaProperties=promise), "errorBudget").status == "skip"


@pytest.mark.parametrize(
    ("every", "silence", "cause"), [(5, 8, "late"), (5, 16, "dead"), (24, 40, "late"), (24, 80, "dead")]
)
def test_late_is_told_from_dead_by_the_feeds_own_rhythm(store, every, silence, cause):
    monitor = Monitor(contract(AT, table=NO_DRIFT, slaProperties=latency()), store)
    for delivery in range(7):
        data = pa.table({"at": [NOW + delivery * every * HOUR]})
        monitor.run(data, as_of=NOW + (delivery * every + 1) * HOUR)
    assert result(monitor.run(data, as_of=NOW + (6 * every + silence) * HOUR), "freshness").cause == cause
