from dataclasses import replace
from datetime import timedelta
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest

from contract_ops.common.settings import load_settings
from contract_ops.model.results import HistoryKey, Report, Result, Window, urgency_key
from contract_ops.monitor.failure_details import explain_results
from contract_ops.monitor.runner import Runner
from contract_ops.reporting.charts import history_chart
from contract_ops.reporting.dagster_names import check_name
from contract_ops.reporting.time_axis import choose_ticks
from contract_ops.store import reports, status, thinned_series
from contract_ops.store.database import Store, Transaction
from contract_ops.store.thinned_series import PERIODS, RuleSeries
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, contract, field, latency, parquet
from contract_ops_tests.drift.shop import edited, monitored


def texts(chart):
    return [element.text for element in ElementTree.fromstring(chart).findall(".//{*}text")]


def test_thinning_keeps_the_ends_the_extremes_and_every_lone_failure(store):
    def report(hour):
        value = {700: 900, 1100: -900, 1500: None}.get(hour, hour % 7)
        outcome = {1300: "fail", 1500: "error"}.get(hour, "pass")
        window = Window(NOW + hour * HOUR, NOW + (hour + 1) * HOUR)
        result = Result(id="r", object="t", field=None, rule="sql", status=outcome, severity="error", message="")
        results = (replace(result, value=value, windowed=True),)
        return Report(contract="c", version="1", as_of=window.end, window=window, results=results), "fingerprint"

    key, values, failures = HistoryKey("c", 1, ""), RuleSeries(("r",), ("r",)), RuleSeries(("r",), ())
    with Store(store).writing() as db:
        reports.add(db, key, list(map(report, range(2000))), NOW)
        series = thinned_series.load(db, key, [values, failures], NOW, NOW + 100 * DAY)
    points = series[values]
    assert len(points) <= 2 * PERIODS + 3
    assert (points[0].at, points[-1][:2]) == (NOW, (NOW + 1999 * HOUR, 1999 % 7))
    assert {900, -900} <= {point.value for point in points}
    assert [point.value for point in points if point.has_failed] == [1300 % 7, None]
    assert [point.value for point in series[failures] if point.has_failed] == [1, 1]
    assert len(history_chart("Rows", points)) < 3000


def test_every_check_has_a_dated_chart_from_a_few_queries(store, monkeypatch):
    fields = [
        field("x", "integer", minimum=0, ours={"unit": "cents"}),
        field("pin", "integer", classification="secret"),
    ]
    loaded = contract(field("at", "timestamp"), *fields, ours={"window": DAILY}, slaProperties=latency(30))
    times = [MIDNIGHT - (ago + 0.5) * DAY for ago in range(20)]
    parquet(at=times, x=[-1 if ago == 9 else 5 for ago in range(20)], pin=[4711] * 20)
    runner = Runner(loaded, Store(store), load_settings())
    report = runner.run(as_of=NOW)[-1]
    worst = {check_name(result, False): result for result in sorted(report.results, key=urgency_key, reverse=True)}
    queries, query = [], Transaction.query
    with runner.store.reading() as db:
        monkeypatch.setattr(Transaction, "query", lambda *arguments: queries.append(1) or query(*arguments))
        explained = explain_results(db, runner.history_key, runner.summary, report, list(worst.values()))
    shown = {name: texts(explained[result.id].charts[0]) for name, result in worst.items()}
    assert len(queries) <= 7
    assert shown["field_x"][:2] == ["Failing rows, worst rule", "\u00d7 failing"] and "10 Feb 2026" in shown["field_x"]
    assert {name: labels[0] for name, labels in shown.items() if not name.startswith("field")} == {
        "schema": "Failing rules",
        "slo_at_freshness": "Age of the newest row, hours",
        "drift_rows": "Rows",
        "drift_at": "Nulls, %",
        "drift_x": "Median, cents",
        "drift_pin": "Distinct values",
    }
    assert "4,711" not in str(shown)


@pytest.mark.parametrize(
    ("span", "labels"),
    [
        (timedelta(), ["2 Mar 15:00 JST"]),
        (20 * HOUR, ["2 Mar 18:00 JST", "3 Mar", "06:00"]),
        (20 * DAY, ["9 Mar 2026", "16 Mar"]),
        (400 * DAY, ["Apr 2026", "Jul", "Oct", "Jan 2027", "Apr"]),
        (1500 * DAY, ["2027", "2028", "2029", "2030"]),
    ],
)
def test_a_time_axis_has_round_dates_in_its_own_zone(span, labels):
    first = NOW.astimezone(ZoneInfo("Asia/Tokyo"))
    assert [label for _, label in choose_ticks(first, first + span)] == labels


@pytest.mark.parametrize(
    ("name", "edit", "titles"),
    [
        ("price", lambda s: s / 100, ["Median, log scale", "Values, on a log scale"]),
        ("status", lambda s: s.replace("shipped", "<b>"), ["Rows with", "Share of rows"]),
        ("total", lambda s: s * 100, ["Drift score"]),  # classified, so nothing that shows its values
    ],
)
def test_a_drift_finding_shows_what_moved_and_both_distributions(name, edit, titles):
    secret = {"total": {"classification": "restricted"}}
    monitored(20, edited(name, edit, [19]), "at", "id", name, store="h.duckdb", extra=secret)
    with Store("h.duckdb").reading() as db:
        ((key, report),) = reports.load_newest(db).items()
        finding = report.problems[0]
        charts = explain_results(db, key, status.load_summaries(db)[key], report, [finding])[finding.id].charts
    assert [texts(chart)[0][: len(title)] for chart, title in zip(charts, titles, strict=True)] == titles
