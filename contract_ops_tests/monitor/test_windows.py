from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from contract_ops import Monitor
from contract_ops.rules.windows import window_at
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    contract,
    field,
    latency,
    own,
    parquet,
    result,
    write_contract,
)

FIELDS = field("at", "timestamp"), field("x", "integer", minimum=0, unique=True)
OPTIONS = {
    "path": "lake/*.parquet",
    "ours": {"window": DAILY},
    "quality": [{"metric": "rowCount", "mustBeGreaterThan": 0}],
}


def deliver(days_ago, *values, name=None):
    values = values or [1000 + days_ago]
    parquet(f"lake/{name or days_ago}.parquet", at=[MIDNIGHT - days_ago * DAY + HOUR] * len(values), x=list(values))


def run(cli, as_of=NOW):
    """Each evaluated window as (days before midnight, status). The newest speaks for the whole table."""
    finished = cli("run", "c.yaml", "--as-of", as_of.isoformat(), "--format", "json")
    return [((MIDNIGHT - datetime.fromisoformat(r["window"]["start"])).days, r["status"]) for r in finished.records]


@pytest.fixture(autouse=True)
def daily(store):
    write_contract(*FIELDS, **OPTIONS)


def test_the_first_run_goes_back_ninety_windows(cli):
    parquet("lake/all.parquet", at=[NOW - n * DAY for n in range(120)], x=list(range(120)))
    assert run(cli) == [(days, "pass") for days in range(90, 0, -1)]
    assert run(cli, NOW + HOUR) == [(1, "pass")]


def test_or_to_the_first_row_and_evaluates_empty_windows_but_alerts_only_on_the_newest(cli, slack):
    deliver(4, -1)
    deliver(2)
    deliver(1)
    assert run(cli) == [(4, "fail"), (3, "fail"), (2, "pass"), (1, "pass")]
    assert cli("run", "c.yaml", "--as-of", NOW.isoformat()).code == 0
    assert slack.messages == []


def test_freshness_is_not_backfilled(store):
    deliver(2)
    deliver(1)
    monitor = Monitor(contract(*FIELDS, **OPTIONS, slaProperties=latency()), store)
    monitor.run(as_of=NOW)
    assert [(report.as_of, result(report, "freshness").status) for report in monitor.history()] == [
        (MIDNIGHT - DAY, "skip"),
        (NOW, "fail"),
    ]


def test_missed_windows_are_caught_up_and_reported_in_one_message(cli, slack):
    for days in range(1, 15):
        deliver(days, *([-days] if days in (3, 11) else []))
    assert run(cli, NOW - 12 * DAY) == [(14, "pass"), (13, "pass")]
    assert run(cli) == [(days, "fail" if days in (1, 3, 11) else "pass") for days in range(12, 0, -1)]
    (message,) = slack.messages
    assert "2026-02-19" in message.text
    assert "2026-02-27" in message.text


def test_late_rows_have_their_window_evaluated_again_and_a_new_failure_alerts(cli, slack):
    for days in range(1, 12):
        deliver(days)
    run(cli)
    deliver(3, 5, name="late")
    deliver(7, -5)
    deliver(10, -6)
    assert run(cli, NOW + HOUR) == [(10, "fail"), (7, "fail"), (3, "pass"), (1, "fail")]
    assert run(cli, NOW + 2 * HOUR) == [(1, "fail")]
    assert ["below 0" in message.text for message in slack.messages] == [True]


def test_a_late_row_that_makes_a_later_one_a_duplicate_is_noticed(cli):
    for days in (4, 3, 2, 1):
        deliver(days)
    run(cli)
    deliver(4, 1002, name="late")
    assert run(cli, NOW + HOUR) == [(4, "pass"), (2, "fail"), (1, "fail")]


def test_an_older_window_lacks_a_column_only_if_its_own_files_do(cli):
    deliver(3)
    parquet("lake/2.parquet", at=[MIDNIGHT - 2 * DAY], y=[1])
    deliver(1)
    write_contract(FIELDS[0], field("x", "integer", required=True), **OPTIONS)
    reports = cli("run", "c.yaml", "--as-of", NOW.isoformat(), "--format", "json").records
    statuses = [{r["id"]: r["status"] for r in report["results"]} for report in reports]
    assert [(by_rule["t.x.present"], by_rule["t.x.required"]) for by_rule in statuses] == [
        ("pass", "pass"),
        ("fail", "skip"),
        ("fail", "pass"),
    ]


def test_a_missing_source_is_recorded_and_alerted_and_its_window_is_evaluated_later(cli, slack):
    deliver(3)
    run(cli, NOW - 2 * DAY)
    Path("lake").rename("away")
    assert cli("run", "c.yaml", "--as-of", (NOW - DAY).isoformat()).code == 2
    assert ["no file matches" in message.text for message in slack.messages] == [True]
    Path("away").rename("lake")
    deliver(2)
    deliver(1)
    assert run(cli) == [(2, "pass"), (1, "pass")]
    assert [report["status"] for report in cli("history", "c", "--format", "json").records] == [
        "pass",
        "pass",
        "error",
        "pass",
    ]


def test_a_baseline_holds_each_earlier_window_once_and_never_the_one_that_is_evaluated(store):
    random = np.random.default_rng(1)
    for days in (3, 2, 1):
        deliver(days, *(random.integers(0, 100, 200) + (1000 if days == 1 else 0)).tolist())
    steady = field("x", "integer", quality=[own("distance", method="ks", threshold=0.2, baseline="P28D")])
    monitor = Monitor(contract(FIELDS[0], steady, **OPTIONS), store)
    for as_of in (NOW - DAY, NOW - DAY + HOUR, NOW, NOW + HOUR):
        found = result(monitor.run(as_of=as_of), "distance")
    assert (found.status, found.value, "against 2 earlier windows" in found.message) == ("fail", 1, True)
    assert [result(report, "distance").status for report in monitor.history()] == [
        "skip",
        "pass",
        "pass",
        "fail",
        "fail",
    ]


@pytest.mark.parametrize(
    ("every", "zone", "moment", "start", "hours"),
    [
        ("P1W", "UTC", "2026-03-04T10:00", "2026-03-02T00:00", 168),
        ("P1M", "UTC", "2026-02-10T10:00", "2026-02-01T00:00", 672),
        ("P3M", "UTC", "2026-05-10T10:00", "2026-04-01T00:00", 2184),
        ("PT1H", "Asia/Kolkata", "2026-03-04T10:00", "2026-03-04T09:30", 1),
        ("PT1H", "Europe/Berlin", "2026-10-25T01:30", "2026-10-25T01:00", 1),
        ("PT6H", "Europe/Berlin", "2026-10-25T01:30", "2026-10-24T22:00", 7),
        ("PT15M", "UTC", "2026-03-04T10:00", "2026-03-04T10:00", 0.25),
    ],
)
def test_window_edges(every, zone, moment, start, hours):
    windowing = contract(*FIELDS, ours={"window": DAILY | {"every": every, "timezone": zone}}).window
    window = window_at(windowing, datetime.fromisoformat(moment).replace(tzinfo=UTC))
    assert (f"{window.start:%Y-%m-%dT%H:%M}", window.end - window.start) == (start, timedelta(hours=hours))


def test_with_all_rows_the_rules_judge_the_whole_table_and_only_metrics_go_by_window(cli):
    quality = [{"metric": "rowCount", "mustBe": 3}, own("metric", expression="count(*)", mustBe=1) | {"id": "daily"}]
    write_contract(*FIELDS, **OPTIONS | {"ours": {"window": DAILY | {"allRows": True}}, "quality": quality})
    deliver(400, -1)
    deliver(2)
    deliver(1)
    for command, as_of in (("check", NOW), ("run", NOW), ("run", NOW + HOUR)):
        finished = cli(command, "c.yaml", "--as-of", as_of.isoformat(), "--format", "json")
        report = finished.records[-1]
        assert [found["id"] for found in report["results"] if found["status"] in ("fail", "error")] == ["t.x.minimum"]
        assert (finished.code, report["unchecked"]) == (1, [])
    deliver(400)
    assert run(cli, NOW + 2 * HOUR)[-1] == (1, "pass")
