"""Accepting and dismissing what the detector really finds."""

import json
import shlex
from dataclasses import replace
from datetime import UTC, timedelta

import pytest

from contract_ops import ContractOpsError, Monitor
from contract_ops.model.observations import DriftState
from contract_ops.store import dismissals, retention
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.copy import copy_store
from contract_ops.store.database import Store
from contract_ops.store.retention import downsample
from contract_ops_tests.building import DAILY, DAY, HOUR, field, result, write_contract
from contract_ops_tests.drift.shop import FIRST, deliver, edited, end_of, findings, monitored, orders
from contract_ops_tests.formats.making import HISTORY_KEY
from contract_ops_tests.test_canary import stored_tables

STORE = ".contract-ops/history.duckdb"
DISMISS = ("dismiss", "c", "--rule", "t.total.drift", "--reason", "a sale", "--by", "ana")
IN_CENTS = edited("total", lambda totals: totals * 100, range(15, 99))


def drifted(change=IN_CENTS, *names, store=STORE, **options):
    return monitored(16, change, "at", "total", *names, store=store, **options)


def stored_dismissals(location):
    with Store(location).reading() as db:
        return dismissals.load(db, HISTORY_KEY)


def test_a_dismissal_closes_the_incident_without_a_repair_and_the_next_run_passes(store, slack, cli):
    monitor = drifted(store=store)
    finished = cli(*DISMISS, "--as-of", (end_of(15) + HOUR).isoformat())
    assert (finished.code, "t.total (scale)" in finished.out, "incident is closed" in finished.out) == (0, True, True)
    assert "already" in cli(*DISMISS).err and "no drift to accept" in cli("accept", "c").out
    assert "dismissed as a false alarm" in result(monitor.run(as_of=end_of(15) + HOUR), "drift", "total").message
    deliver(17, IN_CENTS)
    assert monitor.run(as_of=end_of(16)).status == "pass"
    (incident,) = cli("incidents", "--format", "json").records
    assert (incident["state"], incident["time_to_resolve"]) == ("closed", None)
    assert incident["closed_because"] == "Dismissed as a false alarm by ana (a sale): t.total.drift."
    assert [message.payload["text"].split(".")[0] for message in slack.messages] == ["c: 1 check failing", "c: closed"]


def test_what_cannot_be_dismissed_is_refused_and_other_failures_keep_the_incident_open(cli):
    drifted(IN_CENTS, "price", extra={"total": {"maximum": 9000}})
    for rules, reason, remedy in [
        (["t.totl.drift"], "why", "did you mean 't.total.drift'?"),
        (["t.total.maximum"], "why", "only a drift finding can be dismissed"),
        (["t.total.drift", "t.price.drift"], "why", "'t.price.drift' does not fail"),
        (["t.total.drift"], " ", "needs a reason"),
    ]:
        refused = cli("dismiss", "c", "--reason", reason, *(f"--rule={rule}" for rule in rules))
        assert (refused.code, remedy in refused.err) == (2, True), refused.err
    assert stored_dismissals(STORE) == []
    assert "incident is closed" not in cli(*DISMISS).out
    (incident,) = cli("incidents", "--format", "json").records
    assert (incident["state"], incident["failures"]) == ("open", ["t.total.maximum"])


def test_a_dismissed_warning_stays_quiet_and_a_real_fault_in_its_field_does_not(slack, cli):
    heavier = edited("weight", lambda weights: weights * 1.1, range(20, 99))
    monitor = monitored(21, heavier, "at", "weight", store=STORE)
    assert cli("dismiss", "c", "--rule", "t.weight.drift", "--reason", "new packaging").code == 0
    deliver(30, heavier)
    assert (monitor.run(as_of=end_of(29)).status, len(slack.messages)) == ("pass", 1)
    deliver(31, lambda frame, day: edited("weight", lambda weights: weights * 1000, [30])(heavier(frame, day), day))
    assert (monitor.run(as_of=end_of(30)).status, len(slack.messages)) == ("fail", 2)


def test_a_finding_in_an_older_window_can_be_dismissed(cli):
    monitor = drifted(lambda frame, _: frame)
    deliver(18, edited("total", lambda totals: totals * 100, [16]))
    assert result(monitor.run(as_of=end_of(17)), "drift", "total").message.startswith("in the window of")
    assert "incident is closed" in cli(*DISMISS).out


def test_dismissing_one_of_two_swapped_columns_dismisses_both(cli):
    def swap(frame, day):
        return frame.assign(total=frame.price, price=frame.total) if day == 15 else frame

    monitor = drifted(swap, "price")
    assert "incident is closed" in cli("dismiss", "c", "--rule", "t.price.drift", "--reason", "known").out
    assert monitor.run(as_of=end_of(15) + HOUR).status == "pass"


@pytest.mark.parametrize("verb", ["accept", "dismiss"])
def test_the_command_in_an_alert_answers_its_whole_event(verb, cli, capsys):
    monitor = drifted(lambda frame, day: IN_CENTS(edited("price", lambda s: s * 100, [15])(frame, day), day), "price")
    (line,) = (line for line in capsys.readouterr().err.splitlines() if f"contract-ops {verb}" in line)
    assert cli(*shlex.split(line.partition("contract-ops ")[2])).code == 0
    assert monitor.run(as_of=end_of(15) + HOUR).status == "pass"


def test_a_dismissal_is_copied_outlives_pruning_while_its_time_has_profiles_and_goes_with_its_history(store, cli):
    drifted(store=store)
    cli(*DISMISS, "--as-of", end_of(15).isoformat())
    copy = Store("copy.duckdb")
    copy_store(Store(store), copy)
    with copy.writing() as db:
        (copied,) = dismissals.load(db, HISTORY_KEY)
        assert (copied.path, copied.reason, copied.by, copied.at) == ("total", "a sale", "ana", end_of(15))
        retention.delete_history(db, HISTORY_KEY)
        assert dismissals.load(db, HISTORY_KEY) == []
    Monitor("c.yaml", store).run(orders(99), as_of=end_of(99))
    with Store(store).writing() as db:
        db.query("DELETE FROM incidents")  # an open one would keep everything
    downsample(Store(store), DAY, end_of(99))
    assert stored_dismissals(store) == [copied]
    with Store(store).writing() as db:
        db.query("DELETE FROM profiles WHERE windowed")
    downsample(Store(store), DAY, end_of(99))
    assert stored_dismissals(store) == []


@pytest.mark.parametrize(("own", "alerting"), [({"classification": "restricted"}, {}), ({}, {"samples": False})])
def test_no_finding_and_no_answer_stores_or_shows_a_private_value(own, alerting, slack, cli):
    def change(frame, day):
        frame = frame.replace({"country": {"FR": "canary-land"}})
        if day < 15:
            return frame
        total = frame.total.mask(frame.country == "canary-land", frame.total * 1000).mask(frame.index % 5 == 0, 7654321)
        return frame.assign(total=total, status="canary-status")

    deliver(16, change)
    private = field("total", "number", **own), field("country", **own), field("status", **own)
    write_contract(field("at", "timestamp"), *private, ours={"window": DAILY, "alerting": alerting})
    assert {"total", "status"} <= findings(Monitor("c.yaml").run(as_of=end_of(15))).keys()
    answers = [cli(*DISMISS), cli("accept", "c")]
    assert [answer.code for answer in answers] == [0, 0]
    written = str([answers, stored_tables(Store(STORE)), [message.payload for message in slack.messages]])
    assert [trace for trace in ("canary", "7654321", "7,654,321") if trace in written] == []


@pytest.mark.parametrize("answer", ["none", "accept", "dismiss"])
def test_findings_stored_before_they_had_grades_and_segments_go_on_and_can_be_answered(answer, cli):
    def change(frame, day):
        total = frame.total.mask(frame.country == "FR", frame.total * 100)
        return frame.assign(total=total, weight=frame.weight * 1.1) if day >= 20 else frame

    monitor = monitored(22, change, "at", "total", "weight", "country", store=STORE)
    began = {"since": end_of(20).isoformat(), "accepted": False, "clean": 0}
    marks = {"total": {"cause": "segment_scale", "estimate": 100.0}, "weight": {"cause": "scale", "estimate": 1.1}}
    with Store(STORE).writing() as db:
        released = json.dumps({path: state | began for path, state in marks.items()})
        db.query("UPDATE profiles SET marks = ? WHERE marks IS NOT NULL", released)
    if answer != "none":
        assert cli(*(("accept", "c") if answer == "accept" else (*DISMISS, "--rule", "t.weight.drift"))).code == 0
    for day in (21, 22):
        deliver(day + 1, change)
        problems = monitor.run(as_of=end_of(day) + HOUR).problems
        still_open = {problem.field: "since 26 April" in problem.message for problem in problems}
        assert still_open == ({"total": True, "weight": True} if answer == "none" else {})


def test_a_change_that_a_maturing_field_shows_at_two_ages_is_accepted_at_both_and_told_once():
    monitor = drifted()
    states = [DriftState("scale", end_of(15 - age), 100.0, age=age) for age in (1, 0)]
    baselines = BaselineRepository(HISTORY_KEY)
    with Store(STORE).writing() as db:
        for window, state in zip(baselines.load_latest(db, 2)["t"], states, strict=True):
            baselines.save_states(db, "t", replace(window, drift_states={"total": (state,)}))
    assert [accepted.since for accepted in monitor.accept()] == [end_of(14)]
    with Store(STORE).reading() as db:
        assert [window.drift_states["total"][0].accepted for window in baselines.load_latest(db, 2)["t"]] == [True] * 2


def test_accept_says_what_changed_and_what_that_breaks(cli):
    drifted(extra={"total": {"maximum": 9000, "minimum": 0, "ours": {"unit": "euros"}}})
    accepted, observed, _, unit, maximum = cli("accept", "c").out.splitlines()
    assert accepted == "Accepted as normal: t.total (scale)"
    assert observed.startswith("  Since 2026-04-21 00:00 UTC, it is 100")
    assert unit.startswith("Warning: ") and "'euros'" in unit
    assert maximum.startswith("Warning: t.total.maximum fails")


def test_a_monitor_accepts_and_a_like_fault_soon_after_alerts_again(capsys):
    monitor = drifted(IN_CENTS, "price", store=":memory:")
    with pytest.raises(ContractOpsError, match="did you mean 'total'"):
        monitor.accept(field="totl")
    assert monitor.accept(field="price") == []
    (accepted,) = monitor.accept(field="total")
    began = (FIRST + timedelta(days=15)).replace(tzinfo=UTC)
    assert (accepted.field, accepted.cause, accepted.since, accepted.warnings) == ("total", "scale", began, ())
    deliver(17, IN_CENTS)
    assert monitor.run(as_of=end_of(16)).status == "pass"
    capsys.readouterr()
    deliver(18, edited("total", lambda totals: totals * 100, [15, 16]))
    monitor.run(as_of=end_of(17))
    assert "a further change in 1 check" in capsys.readouterr().err
