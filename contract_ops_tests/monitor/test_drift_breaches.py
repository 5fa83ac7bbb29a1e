"""A drift error that a backfill brings into an older window stays until it is repaired or answered."""

import duckdb
import pytest

from contract_ops import Monitor
from contract_ops_tests.building import HOUR, result
from contract_ops_tests.drift.shop import deliver, edited, end_of, monitored, terms

STORE = ".contract-ops/history.duckdb"
IN_HUNDREDTHS = edited("total", lambda totals: totals / 100, [15])
PLACEHOLDER = edited("total", lambda _: -1.0, [15])
FAILING = {"t.total.drift": "fail"}
UNREPAIRED = {"t.total.drift.unrepaired": "warn"}


def clean(frame, _):
    return frame


def problems(report):
    return {problem.id: problem.health for problem in report.problems}


def run(monitor, day, change, hours=0):
    deliver(day + 1, change)
    return monitor.run(as_of=end_of(day) + hours * HOUR)


def titles(slack):
    return [message.payload["text"].split(".")[0] for message in slack.messages]


def settled(store=":memory:"):
    """A monitor that has seen in several runs that old rows do not change."""
    monitor = monitored(15, clean, "at", "total", store=store)
    for day in (15, 16, 17):
        run(monitor, day, clean)
    return monitor


def backfilled(change=IN_HUNDREDTHS, store=":memory:"):
    monitor = settled(store)
    assert problems(run(monitor, 18, change)) == FAILING
    return monitor


@pytest.mark.parametrize("change", [IN_HUNDREDTHS, PLACEHOLDER])
def test_it_fails_then_warns_and_is_resolved_by_its_repair(change, slack):
    monitor = backfilled(change)
    assert problems(run(monitor, 18, change, hours=1)) == FAILING
    assert [problems(run(monitor, day, change)) for day in (19, 20, 21)] == [UNREPAIRED] * 3
    assert problems(run(monitor, 21, clean, hours=1)) == {}
    assert titles(slack) == [
        "c: 1 check failing",
        "c: new data is healthy, 1 check unrepaired",
        "c: resolved after 3 d 1 h",
    ]


@pytest.mark.parametrize(
    ("day", "command", "says"),
    [
        (19, ["accept", "c"], "From 2026-04-21 00:00 UTC to 2026-04-22 00:00 UTC, it is 1/100"),
        (19, ["dismiss", "c", "--rule", "t.total.drift", "--reason", "known"], "The incident is closed"),
        (18, ["resolve", "c", "--reason", "known"], "Waived: the known bad data of t.total.drift"),
    ],
)
def test_an_answer_ends_it_though_late_rows_come_and_another_fault_there_is_new(command, says, day, cli):
    monitor = backfilled(store=STORE)
    if day == 19:
        assert problems(run(monitor, day, IN_HUNDREDTHS)) == UNREPAIRED
    assert says in cli(*command).out
    assert problems(run(monitor, 20, lambda frame, day: IN_HUNDREDTHS(frame[: -1 if day == 15 else None], day))) == {}
    assert [problems(run(monitor, day, PLACEHOLDER)) for day in (21, 22)] == [FAILING, UNREPAIRED]


def test_a_warning_in_the_newest_window_is_accepted_beside_it_and_both_are_named():
    def also_higher(frame, day):
        return edited("total", lambda totals: totals * 1.6, [18])(IN_HUNDREDTHS(frame, day), day)

    accepted = backfilled(also_higher).accept()
    assert [drift.until for drift in accepted] == [None, end_of(15)]


def test_a_repair_by_hand_in_a_database_is_seen():
    def execute(statement):
        with duckdb.connect("shop.duckdb") as db:
            db.execute(statement)

    deliver(18)
    execute("CREATE TABLE t AS FROM 't.parquet'")
    servers = [{"server": "db", "type": "duckdb", "database": "shop.duckdb"}]
    monitor = Monitor(terms("at", "total", servers=servers), ":memory:")
    monitor.run(as_of=end_of(17))
    deliver(27, IN_HUNDREDTHS)
    execute("CREATE OR REPLACE TABLE t AS FROM 't.parquet'")
    assert problems(monitor.run(as_of=end_of(25))) == FAILING
    execute("UPDATE t SET total = total * 100 WHERE id // 10000 = 15")
    assert problems(monitor.run(as_of=end_of(26))) == {}


def test_its_values_go_when_the_field_becomes_classified():
    backfilled(edited("total", lambda _: -98765.0, [15]), store=STORE)
    monitor = Monitor(terms("at", "total", extra={"total": {"classification": "restricted"}}), STORE)
    report = monitor.run(as_of=end_of(18) + HOUR)
    assert problems(report) == FAILING
    assert "765" not in str(report.to_dict())


def test_what_the_first_run_finds_in_the_past_is_no_breach(slack):
    monitor = monitored(18, IN_HUNDREDTHS, "at", "total")
    assert problems(run(monitor, 18, lambda frame, day: IN_HUNDREDTHS(frame[:-1], day))) == {}
    assert titles(slack) == []


def test_a_warning_in_an_older_window_shows_once(slack):
    monitor = settled()
    higher = edited("total", lambda totals: totals * 1.6, [15])
    assert [run(monitor, 18, higher, hours).status for hours in range(4)] == ["warn", "pass", "pass", "pass"]
    assert titles(slack) == ["c: 1 check failing"]
    assert [problems(run(monitor, day, IN_HUNDREDTHS)) for day in (19, 20)] == [FAILING, UNREPAIRED]


@pytest.mark.parametrize("found_on", [15, 16])
def test_an_error_that_a_new_window_had_resolves_once_newer_ones_pass(found_on, slack):
    monitor = monitored(15, clean, "at", "total")
    assert result(run(monitor, found_on, IN_HUNDREDTHS), "drift", "total").health == "fail"
    for day in (17, 18, 19):
        assert problems(run(monitor, day, lambda frame, day: IN_HUNDREDTHS(frame[:-1], day))) == {}
    assert titles(slack)[-1].startswith("c: resolved")
