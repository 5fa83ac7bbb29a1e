"""Many contracts that are due together, which share one run."""

import os
import signal
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from dagster._core.errors import DagsterExecutionInterruptedError
from dagster._core.events import EngineEventData
from dagster._utils.error import serializable_error_info_from_exc_info

from contract_ops import Monitor
from contract_ops.common.clock import Clock
from contract_ops.common.errors import StoreError
from contract_ops.common.settings import load_settings
from contract_ops.orchestration import board, health, schedules, shared_run
from contract_ops.orchestration.dagster_internals import store_runless_evaluations
from contract_ops.orchestration.dev_server import fail_abandoned_runs
from contract_ops.orchestration.lazy_repository import code_location
from contract_ops.orchestration.window_events import WindowWriter
from contract_ops.store.database import Store
from contract_ops_tests.building import DAILY, DAY, HOUR, field, latency, parquet, text, write_contract
from contract_ops_tests.orchestration.test_definitions import X
from contract_ops_tests.orchestration.test_status import Location

pytestmark = pytest.mark.xdist_group("dagster")

YESTERDAY = datetime.now(UTC).replace(hour=12) - DAY


class Fleet(Location):
    """The contracts a, b and c on one schedule, of which b has windows and a depends on it."""

    def __init__(self, instance):
        super().__init__(instance)
        write_contract(X, id="a", file="contracts/a.yaml", path="../a.parquet", ours={"upstream": ["b"]})
        write_contract(
            X, field("at", "timestamp"), id="b", file="contracts/b.yaml", path="../b.parquet", ours={"window": DAILY}
        )
        write_contract(X, id="c", file="contracts/c.yaml", path="../c.parquet")
        for name in "abc":
            self.write_rows(name, 1)
        self.load()

    def write_rows(self, name, x):
        parquet(f"{name}.parquet", x=[x], **{"at": [YESTERDAY]} if name == "b" else {})

    def requests(self):
        """What every contract's schedule, and every shared one, asks for at a tick."""
        context = partial(
            dg.build_schedule_context, self.instance, repository_def=self.definitions.get_repository_def()
        )
        ours = (each for each in self.definitions.schedules if each.name.startswith(("schedule_", "evaluate_")))
        return {each.job_name: request for each in ours for request in each.evaluate_tick(context()).run_requests}

    def run_shared(self):
        """Runs a tick, and returns what it logs."""
        finished = self.run("evaluate_contracts", **self.requests()["evaluate_contracts"].run_config)
        logged = self.instance.all_logs(finished.run_id)
        return [entry.user_message for entry in logged if not entry.is_dagster_event]

    def count_results(self, asset, check):
        key = dg.AssetCheckKey(dg.AssetKey(asset), check)
        return len(self.instance.event_log_storage.get_asset_check_execution_history(key, 99))


@pytest.fixture
def fleet(isolated, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_SHARED_RUN_MIN_CONTRACTS", "3")
    monkeypatch.setattr(shared_run, "MAX_SECONDS", 600)
    monkeypatch.setattr(shared_run, "MAX_OWN_RUN_SECONDS", 600)
    with dg.instance_for_test() as instance:
        yield Fleet(instance)


def test_a_tick_is_one_run_which_writes_only_what_changed(fleet, slack):
    fleet.load()
    assert list(fleet.requests()) == ["evaluate_contracts"]
    assert fleet.run_shared() == ["Evaluated 3 of 3 contracts. Checks changed: 14."]
    assert fleet.instance.get_materialized_partitions(dg.AssetKey("b_windows")) == {f"{YESTERDAY:%F}"}
    fleet.run_shared()
    assert (fleet.count_results("a", "field_x"), fleet.count_results("b", "drift_x")) == (1, 1)
    assert len(Monitor("contracts/b.yaml").history()) == 2

    fleet.write_rows("b", -1)
    fleet.run_shared()
    shared = fleet.shown("b", "field_x")
    assert not fleet.shown("b", "_status").passed
    assert not shared.passed and fleet.shown("a", "field_x").passed and fleet.count_results("a", "field_x") == 1
    assert ["checkDetail=field_x" in message.text for message in slack.messages] == [True]
    assert (
        fleet.instance.get_latest_materialization_event(dg.AssetKey("b")).asset_materialization.metadata["status"].value
        == "fail"
    )

    fleet.run("check_b")
    assert fleet.shown("b", "field_x").description.split("![")[0] == shared.description.split("![")[0]
    # Dagster hides what another run has reported, once the asset is materialized again.
    assert fleet.run_shared() == ["Evaluated 3 of 3 contracts. Checks changed: 6."]


def test_a_met_freshness_sla_is_written_again_for_a_new_row_or_twice_the_age(fleet, monkeypatch):
    write_contract(
        field("at", "timestamp"), id="c", file="contracts/c.yaml", path="../c.parquet", slaProperties=latency(9)
    )
    fleet.load()
    start = datetime.now(UTC)

    def text_after(hours):
        monkeypatch.setattr(Clock, "now", lambda _: start + hours * HOUR)
        fleet.run_shared()
        return fleet.text("c", "slo_at_freshness")

    parquet("c.parquet", at=[start - 3 * HOUR])
    first = text_after(0)
    assert "3 h old" in first and text_after(1) == first
    assert "6 h old" in text_after(3)
    parquet("c.parquet", at=[start - 2 * HOUR])
    assert "5 h old" in text_after(3)
    assert "8 h old" not in text_after(6) and "10 h old" in text_after(8)
    assert "11 h old" in text_after(9) and not fleet.shown("c", "slo_at_freshness").passed


def test_an_unchanged_check_says_at_once_that_it_is_muted(fleet, cli):
    fleet.write_rows("c", -1)
    fleet.run_shared(), fleet.run_shared(), fleet.tick()
    assert cli("mute", "c", "--for", "P1D", "--reason", "a known fault").code == 0
    fleet.tick()
    assert "a known fault" in fleet.text("c", "field_x") and not fleet.shown("c", "field_x").passed


def test_a_passing_check_says_at_once_that_its_mute_has_ended(fleet, cli):
    fleet.run_shared(), fleet.tick()
    assert cli("mute", "c", "--for", "P1D", "--reason", "a migration").code == 0
    fleet.tick()
    assert "a migration" in fleet.text("c", "field_x")
    with Store(load_settings().store).writing() as db:
        db.query("DELETE FROM mutes")
    fleet.tick()
    assert "a migration" not in fleet.text("c", "field_x")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "its process ended with code -11"),
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
    ],
)
def test_a_contract_that_crashes_gets_a_run_of_its_own_and_the_others_go_on(fleet, monkeypatch, fault, reason):
    def evaluate(evaluator, *arguments):
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # pytest's handler would print every stack
        return fault() if evaluator.name == "b" else evaluate_really(evaluator, *arguments)

    evaluate_really = shared_run._evaluate
    assert fleet.rechecks() == ["evaluate_contracts"]
    monkeypatch.setattr(shared_run, "_evaluate", evaluate)
    assert fleet.run_shared() == [
        f"b gets a run of its own job, check_b: {reason}.",
        "Evaluated 2 of 3 contracts. Checks changed: 8.",
    ]
    assert (fleet.rechecks(), fleet.rechecks()) == (["check_b"], [])


def test_windows_that_could_not_be_written_follow_at_the_next_tick(fleet, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(WindowWriter, "write", lambda *_, **__: raise_busy())
        fleet.run_shared()
    assert not fleet.instance.get_materialized_partitions(dg.AssetKey("b_windows"))
    fleet.run_shared()
    assert fleet.instance.get_materialized_partitions(dg.AssetKey("b_windows")) == {f"{YESTERDAY:%F}"}


def test_a_wiped_windows_asset_is_filled_again_although_no_check_has_changed(fleet):
    fleet.run_shared(), fleet.run_shared()
    fleet.instance.wipe_assets([dg.AssetKey("b_windows")])
    assert fleet.run_shared() == ["Evaluated 3 of 3 contracts. Checks changed: 0."]
    assert fleet.instance.get_materialized_partitions(dg.AssetKey("b_windows")) == {f"{YESTERDAY:%F}"}


def raise_busy():
    raise StoreError("busy")


def test_a_contract_stays_in_its_own_runs_until_one_is_quick_and_succeeds(fleet, monkeypatch):
    fleet.rechecks()
    fleet.instance.add_run(dg.DagsterRun(job_name="check_a", status=dg.DagsterRunStatus.FAILURE))
    under_way = fleet.instance.add_run(dg.DagsterRun(job_name="check_b", status=dg.DagsterRunStatus.STARTING))
    fleet.run("check_c")
    monkeypatch.setattr(shared_run, "MAX_OWN_RUN_SECONDS", 0)
    assert fleet.run_shared() == [
        "a gets a run of its own job, check_a: its last one failed.",
        "b gets a run of its own job, check_b: its last one has not ended.",
        "c gets a run of its own job, check_c: its last one took more than 0 s.",
        "Evaluated 0 of 3 contracts. Checks changed: 0.",
    ]
    assert fleet.rechecks() == ["check_a", "check_c"]
    fleet.instance.report_run_failed(under_way)
    assert fleet.rechecks() == ["check_b"]
    monkeypatch.setattr(shared_run, "MAX_OWN_RUN_SECONDS", 600)
    fleet.run("check_a")
    assert fleet.run_shared()[-1].startswith("Evaluated 2 of 3")


def test_other_schedules_and_contracts_that_split_rows_keep_their_own_runs(fleet, monkeypatch):
    write_contract(X, id="daily", file="contracts/d.yaml", ours={"schedule": {"cron": "0 6 * * *"}})
    write_contract(X, id="split", file="contracts/e.yaml", ours={"deadLetter": {"maxRejectedPercent": 1}})
    fleet.load()
    monkeypatch.setattr(schedules, "list_stopped_schedules", lambda _: {"schedule_b"})
    requests = fleet.requests()
    assert sorted(requests) == ["check_daily", "check_split", "evaluate_contracts"]
    assert requests["evaluate_contracts"].run_config["ops"]["evaluate_contracts_op"]["config"]["contracts"] == [
        "a",
        "c",
    ]
    monkeypatch.setenv("CONTRACT_OPS_SHARED_RUN_MIN_CONTRACTS", "4")
    fleet.load()
    assert sorted(fleet.requests()) == ["check_a", "check_b", "check_c", "check_daily", "check_split"]


def test_a_failed_shared_run_is_not_cleared_by_that_of_another_schedule(fleet):
    for name in "def":
        write_contract(X, id=name, file=f"contracts/{name}.yaml", ours={"schedule": {"cron": "0 6 * * *"}})
    fleet.load()
    one, other = (each.name for each in fleet.definitions.schedules if each.job_name == "evaluate_contracts")

    def failures_after(schedule, status):
        tags = {"dagster/schedule_name": schedule}
        run = fleet.instance.add_run(dg.DagsterRun(job_name="evaluate_contracts", tags=tags))
        fleet.instance.report_dagster_event(dg.DagsterEvent(status.value, run.job_name), run.run_id)
        fleet.tick("contract_ops_alerts"), fleet.tick()
        return fleet.text("contract_health", "monitor_runs")

    fleet.tick("contract_ops_alerts")
    assert f"the shared run of {one}: its last run failed" in failures_after(one, dg.DagsterEventType.RUN_FAILURE)
    assert one in failures_after(other, dg.DagsterEventType.RUN_SUCCESS)
    assert one not in failures_after(one, dg.DagsterEventType.RUN_SUCCESS)


def test_the_contracts_that_a_failed_shared_run_did_not_reach_are_errors_until_they_are_checked(fleet, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Clock, "now", lambda _: datetime.now(UTC) - HOUR / 6)
        fleet.run_shared()
    due = datetime.now(UTC) - HOUR / 12
    monkeypatch.setattr(board, "ticks_before", lambda *_: iter([due]))
    fleet.tick("contract_ops_alerts")
    (schedule,) = (each.name for each in fleet.definitions.schedules if each.job_name == "evaluate_contracts")
    run = dg.DagsterRun(job_name="evaluate_contracts", tags={"dagster/schedule_name": schedule})
    Monitor("contracts/b.yaml").run()
    fleet.instance.report_run_failed(fleet.instance.add_run(run))
    fleet.tick("contract_ops_alerts"), fleet.tick()
    assert [fleet.shown(name, "_status").passed for name in "abc"] == [False, True, False]
    assert not fleet.shown().passed and fleet.text().count("its shared run failed") == 2
    fleet.run("check_a"), fleet.tick()
    assert [fleet.shown(name, "_status").passed for name in "abc"] == [True, True, False]


def test_a_run_that_was_interrupted_says_so(fleet, monkeypatch):
    def interrupt(*_):
        raise DagsterExecutionInterruptedError

    fleet.tick("contract_ops_alerts")
    monkeypatch.setattr(shared_run, "_evaluate_all", interrupt)
    job = fleet.definitions.resolve_job_def("evaluate_contracts")
    job.execute_in_process(instance=fleet.instance, raise_on_error=False)
    fleet.tick("contract_ops_alerts"), fleet.tick()
    assert fleet.text("contract_health", "monitor_runs") == (
        "- the shared run: its last run failed: it was interrupted, as when Dagster is stopped"
    )


def test_a_run_that_died_with_the_server_no_longer_holds_its_schedule():
    status = dg.DagsterRunStatus
    with dg.instance_for_test() as instance:
        before = [status.STARTING, status.STARTED, status.CANCELING, status.SUCCESS, status.NOT_STARTED]
        runs = [instance.add_run(dg.DagsterRun(job_name="evaluate_contracts", status=each)) for each in before]
        fail_abandoned_runs(instance)
        after = [instance.get_run_by_id(run.run_id).status for run in runs]
    assert after == [status.FAILURE, status.FAILURE, status.FAILURE, status.SUCCESS, status.NOT_STARTED]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: text("contracts/c.yaml", "id: c\nschema: ["), "The contract no longer loads: contracts/c.yaml:"),
        (lambda: Path("contracts/c.yaml").unlink(), "The contract's file has been changed or removed."),
    ],
)
def test_the_run_of_a_contract_that_was_lost_without_a_reload_says_why(fleet, monkeypatch, change, reason):
    fleet.tick("contract_ops_alerts")
    change()
    run = fleet.instance.add_run(dg.DagsterRun(job_name="check_c"))
    monkeypatch.setattr(DefinitionsLoadContext, "_instance", DefinitionsLoadContext(DefinitionsLoadType.RECONSTRUCTION))
    try:
        code_location([]).get_job("check_c")
    except dg.Failure:
        error = EngineEventData.engine_error(serializable_error_info_from_exc_info(sys.exc_info()))
        fleet.instance.report_engine_event("Could not load job definition.", run, error)
    fleet.instance.report_run_failed(run)
    fleet.tick("contract_ops_alerts"), fleet.tick()
    assert f"c: its last run failed: {reason}" in fleet.text("contract_health", "monitor_runs")


def test_in_its_own_process_a_run_loads_its_contracts_and_hands_over_one_that_has_broken_since(fleet, monkeypatch):
    config = fleet.requests()["evaluate_contracts"].run_config
    text("contracts/c.yaml", "id: c\nschema: [")
    monkeypatch.setattr(DefinitionsLoadContext, "_instance", DefinitionsLoadContext(DefinitionsLoadType.RECONSTRUCTION))
    assert code_location([]).get_job("evaluate_contracts").execute_in_process(config, fleet.instance).success
    assert fleet.shown("a", "field_x").passed and fleet.shown("b", "field_x").passed
    assert list(shared_run.load_handovers(fleet.instance, ["check_a", "check_c"])) == ["check_c"]


def test_a_large_board_is_read_at_once_for_an_incident_and_otherwise_now_and_then(fleet, monkeypatch):
    monkeypatch.setattr(health, "_MAX_CONTRACTS_ALWAYS_READ", 2)
    monkeypatch.setattr(health, "_READ_SECONDS_PER_CONTRACT", 90)

    def is_read():
        return "Statuses changed" in fleet.tick().skip_message

    assert (is_read(), is_read()) == (True, False)
    Monitor("contracts/a.yaml").run()
    assert is_read()
    Monitor("contracts/a.yaml").run()
    assert not is_read()
    fleet.write_rows("c", -1)
    Monitor("contracts/c.yaml").run()
    assert (is_read(), is_read()) == (True, False)
    assert "**FAIL** [c]" in fleet.text()
    later = time.time() + 301
    monkeypatch.setattr(time, "time", lambda: later)
    assert is_read()


def test_results_that_are_stored_together_are_as_dagster_stores_them():
    evaluation = dg.AssetCheckEvaluation(
        dg.AssetKey("a"), "x", False, {"value": dg.MetadataValue.int(1)}, description="é"
    )
    with dg.instance_for_test() as instance:
        instance.report_runless_asset_event(evaluation)
        store_runless_evaluations(instance, [evaluation])
        ours, theirs = instance.event_log_storage.get_asset_check_execution_history(evaluation.asset_check_key, 9)
    assert ours._replace(id=0, create_timestamp=0, event=ours.event._replace(timestamp=0.0)) == theirs._replace(
        id=0, create_timestamp=0, event=theirs.event._replace(timestamp=0.0)
    )
