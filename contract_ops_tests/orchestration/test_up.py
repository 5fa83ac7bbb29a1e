import html
import re
import socket

import pytest

from contract_ops_tests.building import RUNBOOK, field, parquet, program, write_contract
from contract_ops_tests.orchestration.serving import browser, eventually, graphql, served

RUNS = "{ runsOrError { ... on Runs { results { status tags { key value } } } } }"


@pytest.mark.xdist_group("server")
def test_a_tick_starts_a_run_whose_alert_links_to_the_failing_check(slack, cli):
    program("chromium")
    write_contract(field("x", "integer", minimum=0), file="mine/c.yaml", ours={"schedule": {"cron": "* * * * *"}})
    parquet(x=[-1, 1])
    with served("up", "mine") as url, browser() as page:
        runs = eventually(
            lambda: [run for run in graphql(url, RUNS)["runsOrError"]["results"] if run["status"] == "SUCCESS"]
        )
        assert {"key": "dagster/schedule_name", "value": "schedule_c"} in runs[0]["tags"]
        (message,) = slack.messages
        assert "checkout" in message.text
        page.goto(html.unescape(re.search(rf"<({url}[^|]+)\|", message.text)[1]))
        page.get_by_text("1 of 2 rows are below 0").first.wait_for()
        assert page.get_by_role("link", name="Runbook").first.get_attribute("href") == RUNBOOK
    assert cli("history", "c", "--format", "json").records[0]["status"] == "fail"


def test_a_port_that_is_taken(cli):
    write_contract()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = cli("up", "c.yaml", "--port", taken.getsockname()[1])
    assert (finished.code, "choose another with --port" in finished.err) == (2, True)
