import re
from pathlib import Path
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from contract_ops.reporting.charts import comparison_chart, history_chart
from contract_ops_tests.building import DAY, HOUR, NOW, custom, field, latency, parquet, write_contract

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


def test_the_scorecard_counts_each_teams_breaches(cli):
    write_contract(field("x", "integer", minimum=0))
    for hour, x in enumerate([-1, -1, 1, 1, 1, -1]):
        parquet(x=[x])
        cli("run", "c.yaml", "--as-of", (NOW + hour * HOUR).isoformat())
    teams = cli("report", "--as-of", (NOW + 5 * HOUR).isoformat()).out.split("<h2>")[1]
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
