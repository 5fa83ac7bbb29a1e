"""Schedules and sensors against Dagster's own scheduler and limits."""

import itertools
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from dagster._grpc.utils import default_sensor_grpc_timeout
from dagster._utils.schedules import schedule_execution_time_iterator

from contract_ops.alerts.dispatcher import DELIVERY_TIMEOUT_SECONDS
from contract_ops.alerts.slack.client import TIMEOUT_SECONDS
from contract_ops.contracts.cron import parse_cron
from contract_ops.contracts.model import Schedule
from contract_ops.orchestration import build_definitions, sensors
from contract_ops.orchestration.dagster_internals import ticks_before
from contract_ops.store.database import Store
from contract_ops_tests.alerts.timeline import SetClock
from contract_ops_tests.building import write_contract

pytestmark = pytest.mark.xdist_group("dagster")

AUTUMN = datetime(2026, 10, 25, tzinfo=UTC)  # Berlin's 02:30 is at 00:30 and again at 01:30
DAYS = "* ? 29 31 l LW 15W L-2 L/2 1,L 25-L */2".split()
WEEKDAYS = "* 7 mon SAT-SUN FRI-MON 5L L5 L 5#2 FRI#5 7#1 1,5#2 1#1,5#2 1-5#2 */2 1-5/2".split()


def test_dagster_runs_every_schedule_that_loads_and_the_watchdog_has_its_ticks():
    accepted = 0
    for day, month, weekday in itertools.product(DAYS, ("*", "feb"), WEEKDAYS):
        try:
            cron = parse_cron(f"30 2 {day} {month} {weekday}")
        except ValueError:
            continue
        accepted += 1
        first, second = itertools.islice(schedule_execution_time_iterator(AUTUMN.timestamp(), cron, "Europe/Berlin"), 2)
        backwards = ticks_before(Schedule(crons=(cron,), timezone="Europe/Berlin"), second + timedelta(minutes=1))
        assert [tick.timestamp() for tick in itertools.islice(backwards, 2)] == [
            second.timestamp(),
            first.timestamp(),
        ], cron
    assert accepted == 94


def test_other_spellings_are_put_into_dagsters():
    expected = {"@Yearly": "0 0 1 1 *", "0  9-9 ? * MON-SUN": "0 9 * * MON-7", "1-11 2-22/2 * * ?": "1-11 2-22/2 * * *"}
    assert {text: parse_cron(text) for text in expected} == expected


@pytest.fixture
def tick(slack, monkeypatch):
    def run(definitions):
        nonlocal cursor
        context = dg.build_sensor_context(instance, cursor, definitions=definitions)
        cursor = definitions.resolve_sensor_def("contract_ops_alerts").evaluate_tick(context).cursor
        return [message.text for message in slack.messages]

    cursor = None
    monkeypatch.setenv("CONTRACT_OPS_FALLBACK_CHANNEL", "#fallback")
    with dg.DagsterInstance.ephemeral() as instance:
        yield run


def test_a_time_that_comes_twice_is_due_when_dagster_runs_it(tick, monkeypatch):
    clock = SetClock()
    monkeypatch.setattr(sensors, "Clock", lambda: clock)
    definitions = build_definitions(
        write_contract(ours={"schedule": {"cron": "30 2 * * *", "timezone": "Europe/Berlin"}})
    )
    for minutes in (0, 70, 119):
        clock.time = AUTUMN + timedelta(minutes=minutes)
        assert tick(definitions) == []
    clock.time = AUTUMN + timedelta(minutes=121)
    (alert,) = tick(definitions)
    assert "it was due at 2026-10-25 01:30 UTC" in alert


def test_a_store_that_stays_locked_is_reported_before_dagster_kills_the_tick(store, tick, monkeypatch):
    slack_calls = 2 * (DELIVERY_TIMEOUT_SECONDS + TIMEOUT_SECONDS) + TIMEOUT_SECONDS
    assert sensors.SENSOR_LOCK_WAIT_SECONDS + slack_calls < default_sensor_grpc_timeout()
    monkeypatch.setattr(sensors, "SENSOR_LOCK_WAIT_SECONDS", 0.1)
    definitions = build_definitions(write_contract(), store=store)
    with Store(store).writing():
        pass
    with Store(store).writing() as db:
        if "://" in store:
            db.query("LOCK TABLE incidents")  # as a migration does
        (alert,) = tick(definitions)
    assert "has been busy for 0.1 s" in alert
