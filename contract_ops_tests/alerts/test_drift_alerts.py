"""What is sent about drift, from results that are made by hand so that no detector decides the cases."""

import shlex
import zlib
from dataclasses import replace

import pytest

from contract_ops.alerts.dispatcher import drain_outbox
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.model.breaches import BreachChanges
from contract_ops.model.incidents import Mute
from contract_ops.model.results import Report, Result, Segment
from contract_ops_tests.alerts.timeline import Timeline
from contract_ops_tests.building import DAY, field

OPENED = ["#owners: 1 check failing"]
ON_CALL = {"mention": "S0ONCALL", "escalateTo": "#leads", "escalateAfter": "P30D"}


def finding_id(name):
    """A finding's id is the time at which it began."""
    return f"2020-01-01T00:00:00.{zlib.crc32(name.encode()) % 10**6:06}Z"


def drift(name, *warnings, errors=(), cause="shift", **more):
    """A field's result, with its findings by name."""
    warnings, errors = (tuple(map(finding_id, names)) for names in (warnings, errors))
    return Result(
        id=f"t.{name}.drift",
        object="t",
        field=name,
        rule="drift",
        status="fail" if warnings or errors else "pass",
        severity="error" if errors else "warning",
        message=f"{name} has moved",
        cause=cause,
        finding_ids=(*errors, *warnings),
        error_finding_ids=tuple(errors),
        **more,
    )


class Days(Timeline):
    def __init__(self, slack, **ours):
        super().__init__(slack, field("x"), field("y"), **ours)

    def report(self, *results):
        """Record a day with these results, and return what was sent or else printed."""
        self.clock.time += DAY
        by_id = {result.id: result for result in (drift("x"), drift("y"), *results)}
        report = Report(contract="c", version="1", as_of=self.clock.time, window=None, results=tuple(by_id.values()))
        with self.store.writing() as db:
            manager = IncidentManager(db, self.settings, self.clock.time)
            manager.update_from_report(self.contract, self.runner.history_key, report, BreachChanges(), "c")
        drain_outbox(self.store, self.settings, self.clock)
        return self.news() if self.slack else manager.alerts_to_print

    def recover(self):
        return [message for _ in range(3) for message in self.report()]


def test_a_warning_costs_one_message_however_it_wanders_and_ends(slack):
    days = Days(slack, alerting=ON_CALL | {"escalateAfter": "PT1H"})
    assert days.report(drift("x", "a")) == OPENED
    assert [days.report(drift("x", "a", cause=cause)) for cause in ("shift", "unexplained", "offset")] == [[]] * 3
    assert days.recover() == []
    assert "resolved after" in slack.messages[0].edits[-1]["text"]


def test_a_printed_warning_says_where_it_is_and_how_to_answer_and_ends_in_silence():
    days = Days(None)
    (alert,) = days.report(drift("x", "a", segment=Segment("y", "FR")))
    assert alert.splitlines()[:5] == [
        "c: 1 check failing",
        "  t.x (drift, warning): x has moved",
        "    Segment: y = 'FR'",
        "    If it is meant: contract-ops accept c --field t.x",
        "    If it is a false alarm: contract-ops dismiss c --rule t.x.drift --reason TEXT",
    ]
    assert (days.recover(), days.incidents[0].state([])) == ([], "resolved")


def test_an_error_is_reminded_of_and_its_end_is_announced_once(slack):
    days = Days(slack)
    days.report(drift("x", errors=["a"]), drift("y", "b"))
    assert days.report(drift("x", errors=["a"]), drift("y", "b")) == ["#owners thread: 1 check still failing after 1 d"]
    assert [days.report(drift("y", "b")) for _ in range(3)] == [[], [], ["#owners thread: 1 check passing again"]]
    assert days.recover() == []
    days.report(drift("x", errors=["c"]))
    assert days.recover() == ["#owners thread: resolved after 1 d"]


def test_each_further_finding_is_announced_once_and_by_its_own_grade(slack):
    days = Days(slack, alerting=ON_CALL | {"remindAfter": "P30D"})
    days.report(drift("x", "a"))
    assert days.report(drift("x", "a", "b")) == ["#owners thread: a further change in 1 check"]
    assert days.report(drift("x", "b", errors=["a"])) == ["#owners broadcast: 1 more check failing"]
    assert days.report(drift("x", "b", "c", errors=["a"])) == ["#owners thread: a further change in 1 check"]
    assert "S0ONCALL" not in slack.messages[-1].text
    assert days.report(drift("x", "c", errors=["a", "b"])) == ["#owners broadcast: a further change in 1 check"]
    assert "S0ONCALL" in slack.messages[-1].text
    assert [days.report(drift("x", errors=standing)) for standing in (["a"], ["a", "b"])] == [[], []]


def test_a_finding_that_comes_back_is_flapping_unless_it_is_of_another_kind(slack):
    days = Days(slack)
    days.report(drift("x", "a"))
    assert days.report() + days.report(drift("x", "b")) + days.report() == []
    assert len(days.report(drift("x", "c", segment=Segment("y", "FR")))) == 1


def test_a_further_finding_waits_for_the_end_of_a_mute(slack):
    days = Days(slack)
    days.report(drift("x", "a"))
    with days.store.writing() as db:
        mute = Mute(None, days.clock.time + 2 * DAY, "known", "ana")
        IncidentManager(db, days.settings, days.clock.time).mute(days.runner.history_key, [mute], days.clock.time)
    assert [len(days.report(drift("x", "a", "b"))) for _ in range(3)] == [0, 1, 0]


def test_one_event_is_one_item_with_one_command_for_all_its_fields():
    names = ["x", "y", "it's", "z"]
    (alert,) = Days(None).report(*(drift(name, "a", same_event=tuple(names)) for name in names), drift("w", "b"))
    assert [line.partition(" (")[0] for line in alert.splitlines() if "(drift" in line] == [
        "  t.x, t.y, t.it's, t.z",
        "  t.w",
    ]
    assert "Also: y has moved" in alert
    command = next(line for line in alert.splitlines() if "accept" in line).partition(": ")[2]
    assert shlex.split(command)[4::2] == [f"t.{name}" for name in names]


def test_a_consumer_gets_no_commands_and_no_further_warning(slack):
    days = Days(slack, consumers=[{"name": "board", "channel": "#board"}], alerting={"remindAfter": "P30D"})
    days.report(drift("x", errors=["a"]))
    assert {sent.channel: "`contract-ops accept c --field t.x`" in str(sent.payload) for sent in slack.messages} == {
        "#owners": True,
        "#board": False,
    }
    assert days.report(drift("x", "b", errors=["a"])) == ["#owners thread: a further change in 1 check"]


@pytest.mark.parametrize("name", ["_x_", "`<!channel>*", "<" * 400, "long" * 20])
def test_wide_events_with_any_names_fit_a_message_and_mention_no_one(slack, name):
    results = []
    for event in range(6):
        names = tuple(f"{name}{event}{number}" for number in range(12))
        failing = (drift(each, "a", same_event=names, segment=Segment(each, name)) for each in names)
        results += [replace(result, message=name * 600) for result in failing]
    assert Days(slack).report(*results) == ["#owners: 72 checks failing"]
    (message,) = slack.messages
    assert "12 more" in str(message.payload["blocks"]) and "<!channel>" not in str(message.payload)
