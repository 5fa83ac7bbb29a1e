import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from contract_ops.reporting.charts import comparison_chart, history_chart
from contract_ops_tests.building import DAY, HOUR, NOW, custom, field, latency, parquet, program, write_contract
from contract_ops_tests.drift.shop import edited, monitored
from contract_ops_tests.orchestration.serving import browser

MARKUP = '<img src=x onerror="alert(1)"> **b** "q" \\ \n'


@pytest.fixture
def marked_up(cli):
    fields = field(MARKUP, enum=["ok"], description=MARKUP), field("at", "timestamp")
    sla = latency(customProperties=custom(objective={"targetPercent": 99}))
    runbook = [{"type": "runbook", "url": "javascript:alert(1)"}]
    consumers = {"consumers": [{"name": MARKUP}]}
    top = {"team": {"name": MARKUP}, "description": {"purpose": MARKUP}, "authoritativeDefinitions": runbook}
    write_contract(*fields, id=f"c{MARKUP}".strip(), slaProperties=sla, ours=consumers, **top)
    parquet(**{MARKUP: [MARKUP], "at": [NOW]})
    for hours in (1, 2):
        assert cli("run", "c.yaml", "--as-of", (NOW + hours * HOUR).isoformat()).code == 1
    Path("c.yaml").unlink()  # every view is drawn from the store alone


def test_the_report_works_offline_on_a_phone_and_shows_markup_as_text(cli, marked_up):
    program("chromium")
    assert cli("report", "-o", "out/r.html").code == 0
    with browser(viewport={"width": 375, "height": 700}) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("out/r.html").absolute().as_uri())
        page.get_by_text("Terms").click()
        assert page.locator("body").inner_text().count("<img src=x") >= 8
        assert (len(requests), page.locator("img, script, a[href^=javascript]").count()) == (1, 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.locator("section svg").count() >= 3


def test_metrics_parse_and_name_their_contract(cli, marked_up):
    samples = [
        s
        for family in text_string_to_metric_families(
            cli("status", "--format", "openmetrics", "--as-of", (NOW + 2 * HOUR).isoformat()).out
        )
        for s in family.samples
    ]
    assert all(s.name.startswith("contract_ops_") and s.labels["contract"] == f"c{MARKUP}".strip() for s in samples)
    values = {(s.name.removeprefix("contract_ops_"), s.labels.get("status")): s.value for s in samples}
    wanted = {
        ("status", "fail"): 1,
        ("status", "pass"): 0,
        ("freshness_seconds", None): 7200,
        ("incident_open", None): 1,
    }
    assert wanted.items() | {(("error_budget_remaining_ratio", None), 1)} <= values.items()


def test_history_is_exported_to_parquet_whole(cli, marked_up):
    assert cli("history", "-o", "all.parquet").code == 0
    exported = pq.read_table("all.parquet")
    (last,) = cli("status", "--format", "json").records
    assert (exported.num_rows, exported["as_of"][-1].as_py()) == (2 * len(last["results"]), NOW + 2 * HOUR)
    assert [
        cli("history", *arguments).code for arguments in ([], ["-o", "all.csv"], ["nope", "-o", "all.parquet"])
    ] == [2] * 3
    assert pq.read_table("all.parquet") == exported


@pytest.mark.parametrize(
    ("name", "edit", "titles"),
    [
        ("price", lambda s: s / 100, ["Median, log scale", "Values, on a log scale"]),
        ("status", lambda s: s.replace("shipped", "<b>"), ["Rows with", "Share of rows"]),
        (
            "at",
            lambda s: s.dt.floor("D") + (s - s.dt.floor("D") + 5 * HOUR) % pd.Timedelta(DAY),
            ["Rows at", "Hour of the day"],
        ),
        ("weight", lambda s: s.fillna(-999), ["Nulls, %", "Values"]),
        ("total", lambda s: s * 100, ["Drift score"]),  # classified, so nothing that shows its values
    ],
)
def test_a_drift_finding_has_its_history_and_both_distributions(cli, name, edit, titles):
    secret = {"total": {"classification": "restricted"}}
    monitored(20, edited(name, edit, [19]), *dict.fromkeys(["at", "id", name]), store="h.duckdb", extra=secret)
    problem = cli("report", "--store", "h.duckdb").out.split('class="problem"')[1].split("</div>")[0]
    found = re.findall('aria-label="([^"]*)"', problem)
    assert [label[: len(title)] for label, title in zip(found, titles, strict=True)] == titles


def test_the_scorecard_counts_each_teams_breaches(cli):
    write_contract(field("x", "integer", minimum=0))
    for hour, x in enumerate([-1, -1, 1, 1, 1, -1]):
        parquet(x=[x])
        cli("run", "c.yaml", "--as-of", (NOW + hour * HOUR).isoformat())
    teams = cli("report").out.split("<h2>")[1]
    cells = dict(re.findall('data-label="([^"]*)">([^<]*)', teams))
    assert (cells["Team"], cells["Breaches"], cells["To resolve"], cells["Failing now"]) == (
        "checkout",
        "2",
        "2 h",
        "1",
    )


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5), st.text(max_size=5))
def test_charts_are_well_formed_whatever_they_show(values, label):
    points = [(NOW + index * DAY, value, bool(index % 2)) for index, value in enumerate(values)]
    charts = [history_chart(label, points, values[:1]), history_chart(label, points, usual=(min(values), max(values)))]
    for chart in (*charts, comparison_chart(label, [label, values[0]], [1, 0], [0.5, 0.5])):
        assert ElementTree.fromstring(chart).tag.endswith("svg") and "nan" not in chart.replace(label, "")
