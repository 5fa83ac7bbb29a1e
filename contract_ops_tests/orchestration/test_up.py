"""What a person sees and does in a browser, against one running `up`. Each test changes only a contract of its own."""

import html
import re
import socket
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from contract_ops_tests.building import DAILY, DAY, RUNBOOK, custom, field, parquet, program, text, write_contract
from contract_ops_tests.conftest import isolate
from contract_ops_tests.drift.shop import FIRST, deliver
from contract_ops_tests.orchestration.serving import browser, eventually, graphql, served
from contract_ops_tests.slack_server import TOKEN, SlackServer

pytestmark = pytest.mark.xdist_group("server")

MARKUP = "<b>a</b> **b** [c](d)"
X = field("x", "integer", minimum=0)
YEARLY = {"schedule": {"cron": "0 0 1 1 *"}}
TODAY = pd.Timestamp.now("UTC").tz_localize(None).floor("D")
BAD_DAY = f"{TODAY - DAY:%Y-%m-%d}"
RUNS = "{ runsOrError { ... on Runs { results { jobName status tags { key value } } } } }"
# A run with the tag `held` stays in the queue.
INSTANCE = """
telemetry: {enabled: false}
nux: {enabled: false}
concurrency: {runs: {max_concurrent_runs: 2, tag_concurrency_limits: [{key: held, limit: 0}]}}
"""


@dataclass
class Up:
    url: str
    folder: Path
    slack: SlackServer
    page: object

    def open(self, asset, check=None):
        self.page.goto(f"{self.url}/assets/{asset}" + (f"?view=checks&checkDetail={check}" if check else ""))

    def see(self, shown):
        self.page.get_by_text(shown).first.wait_for()

    def click(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def press(self, label):
        self.page.get_by_role("button").filter(has_text=re.compile(f"^{label}$")).first.click()

    def runs(self, job, status="SUCCESS"):
        runs = graphql(self.url, RUNS)["runsOrError"]["results"]
        return [run for run in runs if (run["jobName"], run["status"]) == (job, status)]

    def latest(self, asset, check):
        query = f"""{{ assetCheckExecutions(assetKey: {{path: ["{asset}"]}}, checkName: "{check}", limit: 1) {{
            status evaluation {{ description }} }} }}"""
        return str(graphql(self.url, query))

    def launch(self, job, **typed):
        """Types into the Launchpad's empty values, launches, and waits for the run."""
        self.see("Launch Run")
        before = len(self.runs(job))
        for key, value in typed.items():
            self.page.evaluate(
                """([key, value]) => { const editor = document.querySelector('.CodeMirror').CodeMirror;
                   editor.setValue(editor.getValue().replace(new RegExp(`^${key}:.*`, 'm'), `${key}: ${value}`)) }""",
                [key, value],
            )
        self.see("No errors")
        self.press("Launch Run")
        eventually(lambda: len(self.runs(job)) > before)


def write_days(bad):
    days = [TODAY - age * DAY for age in range(6)]
    parquet("days.parquet", at=days, x=[-1 if bad and f"{day:%Y-%m-%d}" == BAD_DAY else 1 for day in days])


def write_workspace():
    def change(frame, day):
        status = frame.status.mask((frame.index == 0) & (day >= 19), MARKUP)
        at = frame["at"] + (TODAY - FIRST - 20 * DAY)
        return frame.assign(at=at, price=frame.price / (100 if day >= 19 else 1), status=status)

    deliver(21, change)
    write_contract(
        field("at", "timestamp"),
        field("price", "number"),
        field("status", enum=["placed", "shipped", "cancelled"]),
        file="mine/c.yaml",
        ours={
            "schedule": {"cron": "*/3 * * * *"},
            "window": DAILY,
            "consumers": [{"name": "sales", "uses": ["t.price"]}],
        },
        table={"customProperties": custom(undeclaredFields="ignore")},
        quality=[{"metric": "rowCount", "mustBeGreaterThan": 10}],
        team={"name": MARKUP},
        description={"purpose": MARKUP},
    )
    write_days(bad=True)
    windowed = YEARLY | {"window": DAILY}
    write_contract(field("at", "timestamp"), X, id="days", file="mine/days.yaml", path="days.parquet", ours=windowed)
    parquet("one.parquet", x=[-1])
    write_contract(X, id="one", file="mine/one.yaml", path="one.parquet", ours=YEARLY)
    text(".contract-ops/dagster/dagster.yaml", INSTANCE)


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    program("chromium")
    folder = tmp_path_factory.mktemp("up")
    with pytest.MonkeyPatch.context() as patch, SlackServer() as slack:
        isolate(patch, folder)
        patch.setenv("SLACK_BOT_TOKEN", TOKEN)
        patch.setenv("CONTRACT_OPS_SLACK_API_URL", slack.api_url)
        write_workspace()
        with served("up", "mine") as url, browser(viewport={"width": 1024, "height": 900}) as page:
            patch.undo()
            running = Up(url, folder, slack, page)
            eventually(lambda: "3 contracts: 3 failing" in running.latest("contract_health", "board"))
            eventually(lambda: all(running.runs(f"check_{name}") for name in ("c", "days", "one")))
            yield running


@pytest.fixture(autouse=True)
def in_the_workspace(request, isolated, monkeypatch):
    if "up" in request.fixturenames:
        monkeypatch.chdir(request.getfixturevalue("up").folder)


def test_the_printed_link_opens_the_board_which_fits_and_leads_to_each_finding(up):
    page = up.page
    page.goto(Path("served.log").read_text().split()[-1])
    up.see(MARKUP)
    up.see(re.compile(rf"since {BAD_DAY} 00:00 UTC · checked \d{{4}}-\d\d-\d\d \d\d:\d\d UTC"))
    right_edges = page.locator(".dagster-markdown").evaluate_all(
        "all => all.map(text => text.getBoundingClientRect().left + text.scrollWidth)"
    )
    assert max(right_edges) <= 1024
    up.click("c")
    up.see("pass t rowCount (more than 10 rows)")
    up.click("status: enum")
    up.see(f"status = '{MARKUP}'")
    up.open("c", "drift_price")
    up.see("consistent with cents becoming whole units. Affects sales.")
    assert page.get_by_role("link", name="Runbook").first.get_attribute("href") == RUNBOOK
    up.open("consumers/sales")
    up.click("Whether its data is healthy now, and the SLOs that it can rely on")
    up.see("Some of the data that it uses breaks its contract")
    up.see("pass t rowCount")
    alert = next(message.text for message in up.slack.messages if "checkDetail=field_status" in message.text)
    page.goto(html.unescape(re.search(rf"<({up.url}[^|]+)\|", alert)[1]))
    up.see("hold a value that is not allowed")


def test_history_has_a_grid_plots_and_charts_and_a_repaired_window_is_checked_again(up):
    up.open("days", "field_at")
    expect(up.page.get_by_alt_text(re.compile("Chart")).first).to_have_js_property("complete", True, timeout=60_000)
    up.open("days")
    up.click("which windows failed")
    up.see("Failed (1)")
    up.see("Materialized (4)")
    up.open("days_windows")
    up.page.get_by_text("Plots", exact=True).last.click()
    up.see("Pass rate, %")
    up.page.locator("canvas").first.wait_for()
    write_days(bad=False)
    up.page.goto(f"{up.url}/assets/days_windows?view=partitions&partition={BAD_DAY}")
    up.page.get_by_role("button", name="Materialize").first.click()
    up.page.get_by_role("dialog").get_by_placeholder(re.compile("ex:|Select")).first.fill(BAD_DAY)
    up.page.keyboard.press("Enter")
    up.page.get_by_role("dialog").get_by_role("button", name=re.compile("^Launch (1 )?run")).click()
    eventually(lambda: "SUCCEEDED" in up.latest("days", "_status"))
    eventually(lambda: not up.runs("__ASSET_JOB", "STARTED"))
    up.page.reload()
    up.see("Failed (0)")
    up.see("Materialized (5)")


def test_a_pending_run_hides_nothing_and_running_one_check_updates_the_others(up):
    for job in ("check_one", "refresh_contract_health"):
        selector = f'{{repositoryLocationName: "contract-ops", repositoryName: "__repository__", jobName: "{job}"}}'
        held = '{tags: [{key: "held", value: "yes"}]}'
        parameters = f"{{selector: {selector}, executionMetadata: {held}}}"
        graphql(up.url, f"mutation {{ launchRun(executionParams: {parameters}) {{ __typename }} }}")
        assert up.runs(job, "QUEUED")
    up.open("contract_health", "board")
    up.see(re.compile(r"\d contracts: \d failing"))
    up.open("one", "field_x")
    up.see("1 of 1 rows are below 0")
    parquet("one.parquet", x=[1])
    up.open("one", "schema")
    up.see("Covers")
    up.press("Execute")
    eventually(lambda: "SUCCEEDED" in up.latest("one", "field_x"))


def test_a_failure_is_acknowledged_muted_and_accepted_from_its_links(up):
    up.open("c", "field_status")
    up.click("Acknowledge")
    up.launch("contract_acknowledge", by="on-call")
    up.open("c", "field_status")
    up.click("Mute")
    up.see("rule: field_status")
    up.launch("contract_mute", reason="a known bug")
    eventually(lambda: "a known bug" in up.latest("c", "field_status"))
    for check in (("c", "field_status"), ("contract_health", "board")):
        up.open(*check)
        up.see(re.compile(r"Acknowledged by on-call at .* Muted \(field_status\) until .*: a known bug"))
    up.open("c", "drift_price")
    for action, filled in (("Dismiss", "rule: t.price.drift"), ("Resolve", "contract: c"), ("Re-check", "check_c")):
        up.click(action)
        up.see(filled)
        up.see("Launch Run")
        up.open("c", "drift_price")
    up.click("Accept")
    up.launch("contract_accept")
    eventually(lambda: "SUCCEEDED" in up.latest("c", "drift_price"))


def test_a_reload_checks_a_new_contract_at_once(up):
    parquet("new.parquet", x=[1])
    write_contract(X, id="new", file="mine/new.yaml", path="new.parquet", ours=YEARLY)
    up.page.goto(f"{up.url}/deployment/locations")
    up.press("Reload")
    eventually(lambda: "[new]" in up.latest("contract_health", "board") and up.runs("check_new"))
    up.open("contract_health", "board")
    up.see("pass new · checked")


def test_a_schedule_starts_a_run(up):
    by_schedule = {"key": "dagster/schedule_name", "value": "schedule_c"}
    assert eventually(lambda: any(by_schedule in run["tags"] for run in up.runs("check_c")), 300)


def test_a_port_that_is_taken(cli):
    write_contract()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = cli("up", "c.yaml", "--port", taken.getsockname()[1])
    assert (finished.code, "choose another with --port" in finished.err) == (2, True)
