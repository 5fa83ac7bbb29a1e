"""Thirty days with everything going wrong, and exactly the messages that they should give."""

import subprocess
import sys

import pytest

from contract_ops_tests.alerts.timeline import Timeline, X
from contract_ops_tests.building import DAY, NOW, field, parquet


def command(line):
    return [
        sys.executable,
        "-m",
        "contract_ops",
        "run",
        "c.yaml",
        "--store",
        "h.duckdb",
        "--as-of",
        line.clock.time.isoformat(),
    ]


def eight_at_once(line):
    runs = [subprocess.Popen(command(line), stdout=subprocess.DEVNULL) for _ in range(8)]
    assert [run.wait() for run in runs] == [1] * 8


def killed_between_sending_and_recording(line):
    def kill():
        run.kill()
        run.wait()

    line.slack.after_post = kill
    run = subprocess.Popen(command(line), stdout=subprocess.DEVNULL)
    assert run.wait() == -9
    line.slack.after_post = lambda: None


@pytest.mark.xdist_group("month")
def test_a_month(slack):
    line = Timeline(
        slack, X, field("s", enum=["ok"]), store="h.duckdb", alerting={"escalateTo": "#leads", "escalateAfter": "PT18H"}
    )
    bad_x = {2, 2.25, 2.5, 10, 10.5, 11, 11.75, 20, 20.25, 25, 25.25, *(14 + n / 4 for n in range(12))}
    heard = []
    for day in (quarter / 4 for quarter in range(120)):
        line.clock.time = NOW + day * DAY
        slack.down = 2 <= day < 5
        slack.script = {7: [(429, 2), (429, 900)]}.get(day, [])
        parquet(x=[-1 if day in bad_x else 1], s=["<!channel>" if day == 7 else "ok"])
        if day == 15.5:
            line.actions.acknowledge("on-call")
        if day in (20, 25):
            {20: eight_at_once, 25: killed_between_sending_and_recording}[day](line)
        else:
            line.runner.run()
            line.runner.deliver_alerts()
        heard += [(day, text) for text in line.news()]
    assert heard == [
        (5, "#owners: 1 check failing"),  # all of it happened during Slack's outage
        (5, "#owners thread: resolved after 18 h"),
        (7.25, "#owners: 1 check failing"),  # rate limited
        (7.25, "#owners thread: resolved after 6 h"),
        (10, "#owners: 1 check failing"),  # repaired and broken again, and each breach is news
        (10.25, "#owners thread: resolved after 6 h"),
        (10.5, "#owners: 1 check failing"),
        (10.75, "#owners thread: resolved after 6 h"),
        (11, "#owners: 1 check failing"),
        (11.25, "#owners thread: resolved after 6 h"),
        (11.75, "#owners: 1 check failing"),
        (12, "#owners thread: resolved after 6 h"),
        (14, "#owners: 1 check failing"),  # lasting, and acknowledged on its second day
        (14.75, "#leads: escalated, 1 check failing"),
        (15, "#owners thread: 1 check still failing after 1 d"),
        (17, "#owners thread: resolved after 3 d"),
        (17, "#leads thread: resolved after 3 d"),
        (20, "#owners: 1 check failing"),  # eight runs at once
        (20.5, "#owners thread: resolved after 12 h"),
        (25, "#owners: 1 check failing"),  # killed before it could record the message as sent
        (25.25, "#owners: 1 check failing"),  # so it is sent again, the one repeat that the guarantee allows
        (25.5, "#owners thread: resolved after 12 h"),
    ]
    assert not [message for message in slack.messages if "<!channel>" in message.text]
    assert len(line.runner.run(record=False)) == 1 and all(incident.resolved_at for incident in line.incidents)
