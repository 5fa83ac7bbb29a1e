"""The board and the status checks, which are drawn from the store, and the links that act on a failure."""

import re
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import dagster as dg
import pytest
import yaml

from contract_ops import Monitor
from contract_ops.orchestration import build_definitions
from contract_ops.orchestration.dagster_internals import delete_runless_events, load_shown_evaluations
from contract_ops_tests.building import DAY, NOW, field, parquet, text, write_contract
from contract_ops_tests.orchestration.test_definitions import X, execute

pytestmark = pytest.mark.xdist_group("dagster")

CONSUMERS = [{"name": "sales", "uses": ["t.x"]}, {"name": "stock", "uses": ["t.y"]}]


class Location:
    """A code location and an instance, whose sensors tick on demand."""

    def __init__(self, instance):
        self.instance, self.cursors = instance, {}

    def load(self, *paths):
        self.definitions = build_definitions(*paths)

    def run(self, job="check_c", **config):
        finished, _ = execute(self.definitions, job, instance=self.instance, run_config=config)
        assert finished.success
        return finished

    def tick(self, sensor="contract_ops_board", last_tick=None):
        context = dg.SensorEvaluationContext(
            None,
            last_tick,
            None,
            self.cursors.get(sensor),
            None,
            instance=self.instance,
            repository_def=self.definitions.get_repository_def(),
        )
        outcome = self.definitions.resolve_sensor_def(sensor).evaluate_tick(context)
        self.cursors[sensor] = outcome.cursor
        return outcome

    def rechecks(self, last_tick=None):
        return [request.job_name for request in self.tick("contract_ops_recheck", last_tick).run_requests]

    def shown(self, asset="contract_health", check="board"):
        key = dg.AssetCheckKey(dg.AssetKey.from_user_string(asset), check)
        return load_shown_evaluations(self.instance, [key])[key].evaluation

    def text(self, *check):
        return self.shown(*check).description.replace("\\", "")

    def follow(self, page, action, **filled):
        """Runs an action's job with the configuration that its link fills in."""
        job, config = re.search(rf"\[{action}\]\(/guess/(\w+)/playground(?:/setup\?config=([^)]*))?\)", page).groups()
        self.run(job, **(yaml.safe_load(unquote(config or "{}")) | filled))


@pytest.fixture
def location():
    with dg.instance_for_test() as instance:
        yield Location(instance)


@pytest.fixture
def failing(location):
    rows = {"metric": "rowCount", "mustBeGreaterThan": 0}
    write_contract(X, field("y", required=True), quality=[rows], ours={"consumers": CONSUMERS})
    parquet(x=[-1], y=["a"])
    location.load("c.yaml")
    location.run()
    return location


def test_the_board_puts_the_worst_first_and_is_drawn_again_only_when_it_changes(location):
    for name in ("fine", "bad", "new"):
        write_contract(X, id=name, file=f"contracts/{name}.yaml", path=f"{name}.parquet")
        parquet(f"{name}.parquet", x=[-1 if name == "bad" else 1])
    text("contracts/typo.yaml", "kind: nonsense")
    location.load()
    assert location.tick().skip_message == "The board was drawn. Statuses changed: 3."
    assert location.text().count("not evaluated yet") == 3
    assert location.tick().skip_message == "The board is current. Statuses changed: 0."
    for name in ("fine", "bad"):
        location.run(f"check_{name}")
    assert location.tick().skip_message == "The board was drawn. Statuses changed: 0."
    board, checked_at = location.text(), f"{Monitor('contracts/bad.yaml').history()[0].as_of:%Y-%m-%d %H:%M} UTC"
    worst_first = ["[new]", "[typo.yaml]", "[bad]", "[fine]"]
    assert sorted(worst_first, key=board.index) == worst_first
    assert "[x: minimum](/assets/bad?view=checks&checkDetail=field_x) · incident open" in board
    assert f"since {checked_at} · checked {checked_at}" in board
    assert not location.instance.get_runs(dg.RunsFilter(job_name="refresh_contract_health"))


def test_no_job_plans_a_check_so_none_hides_its_last_result(failing):
    text("bad.yaml", "kind: nonsense")
    failing.load("c.yaml", "bad.yaml")
    jobs = [failing.definitions.resolve_job_def(job.name) for job in failing.definitions.jobs]
    for job in (job for job in jobs if job.is_asset_job):
        failing.instance.create_run_for_job(job)
    failing.tick()
    assert "1 of 1 rows are below 0" in failing.text("c", "field_x")
    assert not any(job.asset_layer.asset_graph.asset_check_keys for job in jobs if job.is_asset_job)


def test_the_sensor_draws_over_the_spinner_of_a_run_that_someone_launched(failing):
    failing.tick()
    failing.instance.create_run_for_job(failing.definitions.resolve_implicit_global_asset_job_def())
    failing.tick()
    assert ("x: minimum" in failing.text(), "x: minimum" in failing.text("c", "_status")) == (True, True)


def test_a_status_names_whom_a_failure_affects_and_lists_every_slo(failing):
    assert "Affects sales." in failing.text("c", "field_x")
    failing.tick()
    for asset in ("c", "consumers/sales", "consumers/stock"):
        assert "- pass [t rowCount](/assets/c?view=checks&checkDetail=slo_rowCount)" in failing.text(asset, "_status")
    passed = [failing.shown(asset, "_status").passed for asset in ("c", "consumers/sales", "consumers/stock")]
    assert passed == [False, False, True]
    assert failing.text("c", "_status").startswith("**FAIL** · checked ")
    assert failing.text("consumers/sales", "_status").startswith("**Some of the data that it uses breaks")
    assert "1 failure in what it does not use" in failing.text("consumers/stock", "_status")


def test_an_overdue_contract_is_green_neither_for_itself_nor_for_its_consumers(location):
    write_contract(X, field("y"), ours={"consumers": CONSUMERS})
    Monitor("c.yaml").run(parquet(x=[1], y=["a"]), as_of=datetime.now(UTC) - 21 * DAY)
    location.load("c.yaml")
    location.tick()
    for check in (("c", "_status"), ("consumers/stock", "_status"), ()):
        assert (location.shown(*check).passed, "overdue since" in location.text(*check)) == (False, True)


def test_a_consumer_is_not_green_once_one_of_its_contracts_stops_loading(location):
    parquet(x=[1], y=["a"])
    for name, consumers in (("c", CONSUMERS), ("d", CONSUMERS[:1])):
        write_contract(X, field("y"), id=name, file=f"contracts/{name}.yaml", ours={"consumers": consumers})
        Monitor(f"contracts/{name}.yaml").run()
    text("contracts/d.yaml", "kind: nonsense")
    location.load()
    location.tick()
    assert [location.shown(f"consumers/{name}", "_status").passed for name in ("sales", "stock")] == [False, True]
    assert re.search(r"d\.yaml.* the file does not load", location.text("consumers/sales", "_status"))
    assert "Re-check" not in location.text()


def test_waived_rows_are_named_wherever_they_make_a_pass(failing):
    failing.follow(failing.text("c", "field_x"), "Resolve", reason="known")
    failing.run()
    failing.tick()
    assert "with waived rows in 1 rule" in failing.text()
    for asset in ("c", "consumers/sales"):
        assert re.search(r"- waived \[x: minimum\].*1 of 1 rows are below 0", failing.text(asset, "_status"))
    assert "apart from waived rows" in failing.text("consumers/sales", "_status")
    assert "waived" not in failing.text("consumers/stock", "_status")


def test_a_draft_fails_since_the_same_time_on_every_page_under_a_prefix_of_two_parts(location):
    write_contract(X, status="draft")
    parquet(x=[-1])
    began = Monitor("c.yaml").run(as_of=datetime.now(UTC) - DAY).as_of
    location.definitions = build_definitions("c.yaml", key_prefix="a/b")
    location.run()
    location.tick()
    for check in (("a/b/c", "field_x"), ("a/b/c", "_status"), ()):
        assert f"since {began:%Y-%m-%d %H:%M} UTC" in location.text(*check)


def test_the_links_acknowledge_and_mute_and_every_view_says_so_until_it_ends(failing, cli):
    page = failing.text("c", "field_x")
    failing.follow(page, "Acknowledge", by="on-call")
    failing.follow(page, "Mute", reason="a *known* bug")
    failing.tick()
    for check in (("c", "field_x"), ("c", "_status"), ("consumers/sales", "_status"), ()):
        assert re.search(
            r"Acknowledged by on-call at .* Muted \(field_x\) until .*: a \*known\* bug", failing.text(*check)
        )
    assert ("Muted" in failing.text("c", "field_y"), failing.shown("c", "field_x").passed) == (False, False)
    failing.follow(page, "Re-check")
    assert failing.text("c", "field_x").startswith("*Acknowledged by on-call")
    assert cli("mute", "c", "--rule", "field_x", "--for", "PT0S", "--reason", "over").code == 0
    failing.tick()
    assert ("Muted" in failing.text("c", "field_x"), "Muted" in failing.text()) == (False, False)


def test_resolving_from_the_board_checks_the_contract_again(failing):
    failing.tick()
    assert failing.rechecks() == []
    failing.follow(failing.text(), "Resolve", reason="known")
    assert [failing.rechecks(), failing.rechecks()] == [["check_c"], []]


@pytest.mark.parametrize("action", ["Accept", "Dismiss"])
def test_the_links_answer_the_drift_of_the_version_that_they_are_shown_on(location, action):
    for major in (1, 2):
        write_contract(X, id="a: b", file=f"contracts/{major}.yaml", version=f"{major}.0.0")
    monitor = Monitor("contracts/2.yaml")
    for day in range(16):
        parquet(x=[n * (100 if day == 15 else 1) + day for n in range(100, 500)] + [-1] * (day == 15))
        if day < 15:
            monitor.run(as_of=NOW + day * DAY)
    location.load()
    (job,) = (job.name for job in location.definitions.jobs if "_v2" in job.name)
    asset = location.run(job).get_asset_materialization_events()[0].asset_key.to_user_string()
    assert re.search(r"Accept.* or .*Dismiss.* the drift of x", location.text(asset, "_status"))
    reason = {"reason": "a sale", "rule": "drift_x"} if action == "Dismiss" else {}
    location.follow(location.text(asset, "drift_x"), action, **reason)
    location.run(job)
    assert location.shown(asset, "drift_x").passed


def test_a_contract_is_checked_at_once_when_it_is_new_has_new_checks_or_was_missed(location):
    def reload_and_run():
        location.load()
        jobs = location.rechecks()
        assert location.rechecks() == []
        for job in jobs:
            location.run(job)
        return jobs

    parquet(x=[1], y=["a"])
    write_contract(X, file="contracts/c.yaml")
    write_contract(X, id="old", file="contracts/old.yaml", status="retired")
    assert [reload_and_run(), reload_and_run()] == [["check_c"], []]
    write_contract(X, id="d", file="contracts/d.yaml")
    assert reload_and_run() == ["check_d"]
    write_contract(X, field("y"), file="contracts/c.yaml")
    assert reload_and_run() == ["check_c"]
    write_contract(X, id="e", file="contracts/e.yaml")
    Monitor("contracts/e.yaml").run(as_of=datetime.now(UTC) - DAY)
    location.load()
    assert [location.rechecks(), location.rechecks(time.time() - 60)] == [["check_e"], []]
    assert location.rechecks(time.time() - DAY.total_seconds()) == ["check_e"]


def test_old_drawings_are_deleted_and_the_last_of_each_check_stays(failing, cli):
    failing.tick()
    cli("ack", "c", "--by", "on-call")
    failing.tick()
    board = dg.AssetCheckKey(dg.AssetKey("contract_health"), "board")
    history = failing.instance.event_log_storage.get_asset_check_execution_history
    delete_runless_events(failing.instance, [board.asset_key], datetime.now(UTC) - DAY)
    assert len(history(board, 9)) == 2
    delete_runless_events(failing.instance, [board.asset_key], datetime.now(UTC) + timedelta(seconds=1))
    assert (len(history(board, 9)), "on-call" in failing.text()) == (1, True)
    assert not failing.instance.fetch_materializations(board.asset_key, 9).records
    assert len(history(dg.AssetCheckKey(dg.AssetKey("c"), "field_x"), 9)) == 2
