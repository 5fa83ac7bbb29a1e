import html
import re
import socket
from pathlib import Path

import pandas as pd
import pytest

from contract_ops_tests.building import DAILY, DAY, RUNBOOK, custom, field, program, write_contract
from contract_ops_tests.drift.shop import FIRST, deliver
from contract_ops_tests.orchestration.serving import browser, eventually, graphql, served

MARKUP = "<b>a</b> **b** [c](d)"
BOARD = """{ assetCheckExecutions(assetKey: {path: ["contract_health"]}, checkName: "board", limit: 1) {
    evaluation { description } } }"""
RUNS = "{ runsOrError { ... on Runs { results { jobName status tags { key value } } } } }"


@pytest.mark.xdist_group("server")
def test_a_tick_starts_a_run_and_the_board_leads_to_the_failing_drift_check(slack, cli):
    program("chromium")
    behind = pd.Timestamp.now("UTC").tz_localize(None).floor("D") - FIRST - 20 * DAY

    def change(frame, day):
        status = frame.status.mask((frame.index == 0) & (day >= 19), MARKUP)
        return frame.assign(at=frame["at"] + behind, price=frame.price / (100 if day >= 19 else 1), status=status)

    deliver(21, change)
    fields = (
        field("at", "timestamp"),
        field("price", "number"),
        field("status", enum=["placed", "shipped", "cancelled"]),
    )
    ours = {"schedule": {"cron": "* * * * *"}, "window": DAILY}
    table = {"customProperties": custom(undeclaredFields="ignore")}
    write_contract(
        *fields, file="mine/c.yaml", ours=ours, table=table, team={"name": MARKUP}, description={"purpose": MARKUP}
    )
    with served("up", "mine") as url, browser() as page:

        def runs(job):
            return [
                run
                for run in graphql(url, RUNS)["runsOrError"]["results"]
                if (run["jobName"], run["status"]) == (job, "SUCCESS")
            ]

        assert {"key": "dagster/schedule_name", "value": "schedule_c"} in eventually(lambda: runs("check_c"))[0]["tags"]
        (message,) = slack.messages
        eventually(lambda: "status: enum" in str(graphql(url, BOARD)))
        page.goto(Path("served.log").read_text().split()[-1])
        page.get_by_text(MARKUP).first.wait_for()
        page.get_by_role("link", name="status: enum").click()
        page.get_by_text(f"status = '{MARKUP}'").wait_for()
        page.get_by_text("drift_price").first.click()
        page.get_by_text("consistent with cents becoming whole units").first.wait_for()
        assert (
            page.get_by_alt_text("Chart").evaluate_all("charts => charts.map(chart => chart.naturalWidth)") == [380] * 2
        )
        assert page.get_by_role("link", name="Runbook").first.get_attribute("href") == RUNBOOK
        page.goto(html.unescape(re.search(rf"<({url}[^|]+)\|", message.text)[1]))
        page.get_by_text("hold a value that is not allowed").first.wait_for()
        page.goto(f"{url}/assets/c")
        page.get_by_text(MARKUP).first.wait_for()
    assert cli("history", "c", "--format", "json").records[-1]["status"] == "fail"


def test_a_port_that_is_taken(cli):
    write_contract()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = cli("up", "c.yaml", "--port", taken.getsockname()[1])
    assert (finished.code, "choose another with --port" in finished.err) == (2, True)
