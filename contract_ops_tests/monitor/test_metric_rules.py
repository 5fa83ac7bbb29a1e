"""`metric` rules: against a limit, and against their own past."""

import shlex
from collections import Counter
from decimal import Decimal

import pandas as pd
import pytest

import contract_ops
from contract_ops.governance.lint import lint
from contract_ops.store.database import Store
from contract_ops.store.metrics import Selection, load_points
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    check,
    contract,
    custom,
    field,
    own,
    parquet,
    result,
)
from contract_ops_tests.drift.shop import FIRST, deliver, end_of, orders
from contract_ops_tests.formats.making import HISTORY_KEY
from contract_ops_tests.test_canary import stored_tables

STORE = ".contract-ops/history.duckdb"
FIELDS = field("at", "timestamp"), field("country"), field("total", "number")
ROWS = {"at": [MIDNIGHT - HOUR] * 4, "country": ["DE", "DE", "FR", None], "total": [10.5, 20.0, 3.0, 7.0]}


def metric(expression="sum(total)", **arguments):
    return own("metric", expression=expression, **arguments) | {"id": "revenue"}


def judged(rule, data=ROWS, fields=FIELDS, **options):
    (found,) = (r for r in check(*fields, quality=[rule], data=data, **options).results if r.id.endswith("revenue"))
    return found


def test_a_limit_stands_beside_or_inside_the_implementation():
    for rule in (metric() | {"mustBeGreaterThan": 50, "unit": "EUR"}, metric(mustBeGreaterThan=50)):
        found = judged(rule)
        assert (found.status, found.severity, found.value) == ("fail", "error", 40.5)
        assert (found.message, found.expected) == ("sum(total) is 40.5", "more than 50")
    assert judged(metric(mustBeGreaterThan=40, mustBeLessThan=41)).status == "pass"


def test_a_limit_holds_in_each_group_and_the_worst_is_named():
    found = judged(metric(by="country", mustBeGreaterThan=8))
    assert (found.value, found.to_dict()["segment"]) == (3, {"field": "country", "value": "FR"})
    assert found.message == "sum(total) is 3 where country = 'FR', 7 where country = '(null)' (2 of 3 groups)"
    assert judged(metric(by="country", mustBeGreaterThan=2)).message == "sum(total) is from 3 to 30.5 in 3 groups"


@pytest.mark.parametrize(
    ("rule", "remedy"),
    [
        (metric(by="contry"), "did you mean 'country'?"),
        (metric(bye="country"), "did you mean 'by'?"),
        (metric(mustBe="1"), "must be a number"),
        (metric(mustBe=1) | {"mustNotBe": 2}, "keep them in one place"),
        (metric(mustBe=1, mustNotBe=2), "a lower and an upper limit"),
        (metric("total", mustBe=1), "must be one aggregate"),
        (metric("sum(total), 1", mustBe=1), "must be one aggregate"),
        (metric("unnest([sum(total), 1])", mustBe=1), "must be one aggregate"),
        (metric("max(country)", mustBe=1), "must come out as a number"),
        (metric("sum(totl)", mustBe=1), "totl"),
        (metric("sum(total) + len(getenv('HOME'))", mustBe=1), "not allowed"),
        (metric("sum(total) / 0", mustBe=1), "NaN or infinite"),
        (metric("avg(total) FILTER (total < 0)", mustBe=1), "has no value"),
    ],
)
def test_a_mistake_is_an_error_with_its_remedy(rule, remedy):
    found = judged(rule)
    assert (found.status, remedy in found.message) == ("error", True), found.message


def test_a_sum_of_no_rows_is_zero_and_a_mean_of_them_is_skipped():
    parquet(**ROWS)
    options = {"data": None, "ours": {"window": DAILY}, "as_of": NOW + DAY}
    assert judged(metric("round(sum(total) / 100, 2)", mustBeGreaterThan=0), **options).status == "fail"
    assert judged(metric("avg(total)", mustBeGreaterThan=0), **options).status == "skip"


def test_every_format_gives_the_same_result():
    frame = pd.DataFrame(ROWS | {"total": [0.1, 0.2, 0.25, 7.0]})
    frame.to_csv("t.csv", index=False)
    frame.to_json("t.jsonl", orient="records", lines=True, date_format="iso")
    parquet(**ROWS | {"total": [Decimal(text) for text in ("0.10", "0.20", "0.25", "7.00")]})
    for rule in (metric(by="country", mustBe=0.3), metric("count(*)", by="total", mustBe=2)):
        first, *others = (judged(rule, data) for data in (frame, "t.csv", "t.jsonl", "t.parquet"))
        assert (first.status, others) == ("fail", [first] * 3)


@pytest.mark.parametrize("private", ["country", "total"])
def test_private_values_and_labels_are_neither_shown_nor_stored(private, cli):
    parquet(at=[MIDNIGHT - HOUR], country=["Zembla"], total=[7654321.0])
    fields = [each | {"classification": "secret"} if each["name"] == private else each for each in FIELDS]
    rules = [metric(by="country", mustBe=0), metric(by="country") | {"id": "trend"}]
    terms = contract(*fields, quality=rules, ours={"window": DAILY})
    finished = cli("run", "c.yaml", "--as-of", NOW.isoformat(), "--format", "json")
    found = [(each["status"], each["value"]) for each in finished.records[-1]["results"] if each["rule"] == "metric"]
    assert found == [("fail", None), ("skip", None)]
    everything = finished.out + finished.err + str(stored_tables(Store(STORE)))
    assert not [
        text for text in {"country": ["Zembla"], "total": ["7654321", "7,654,321"]}[private] if text in everything
    ]
    assert [problem.message.split()[0] for problem in lint(terms) if "private" in problem.message] == ["t.metric.trend"]


@pytest.mark.parametrize(
    ("expression", "value"), [("max(t['total'])", None), ("count(*) FILTER (total > 8)", 2), ("sum(len(t.country))", 6)]
)
def test_a_count_of_private_values_is_shown_and_nothing_that_may_be_one_of_them(expression, value):
    fields = [*FIELDS[:2], FIELDS[2] | {"classification": "secret"}]
    found = judged(metric(expression, mustBe=0), fields=fields)
    assert (found.status, found.value) == ("fail", value)


def quartered(days, country="FR"):
    def change(frame, day):
        return frame.assign(total=frame.total.mask((frame.country == country) & (day in days), frame.total / 4))

    return change


def watching(*rules, drift=False):
    table = {"customProperties": custom(drift=drift, undeclaredFields="ignore")}
    return contract_ops.Monitor(contract(*FIELDS, quality=rules, table=table, ours={"window": DAILY}), STORE)


def statuses(monitor):
    by_day = {report.window: result(report, "metric").status[0] for report in monitor.history()}
    return "".join(by_day[window] for window in sorted(by_day))


def test_a_metric_learns_warns_once_and_takes_a_lasting_change_for_normal(slack):
    change = quartered(range(20, 99))
    deliver(30, change, rows=2000)
    monitor = watching(metric(by="country"))
    assert "within the expected" in result(monitor.run(as_of=end_of(19)), "metric").message
    found = result(monitor.run(as_of=end_of(20)), "metric")
    frame = change(orders(20, rows=2000), 20)
    assert (found.health, found.cause, found.segment.value) == ("warn", "metric_drop", "FR")
    assert found.value == pytest.approx(frame.total[frame.country == "FR"].sum(), rel=1e-12)
    assert found.value < found.figures["expected_low"] < 4 * found.value < found.figures["expected_high"]
    for day in (21, 25, 29):
        monitor.run(as_of=end_of(day))
    assert statuses(monitor) == "s" * 14 + "p" * 6 + "f" * 6 + "p" * 4
    (alert,) = slack.messages
    assert "where country = 'FR', outside the expected" in alert.payload["text"]
    with Store(STORE).reading() as db:
        points = list(load_points(db, Selection(HISTORY_KEY, named=[("t", "revenue")])))
    assert set(Counter(point.segment for point in points).values()) == {30}
    assert [point.value for point in points if point.segment == found.segment][20] == found.value


@pytest.mark.parametrize("answer", ["accept", "dismiss"])
def test_the_alerts_commands_answer_the_finding(answer, cli):
    deliver(22, quartered(range(20, 99)), rows=2000)
    monitor = watching(metric(by="country") | {"severity": "error"})
    monitor.run(as_of=end_of(19))
    alert = cli("run", "c.yaml", "--as-of", end_of(20).isoformat())
    (command,) = (line for line in alert.err.splitlines() if f"contract-ops {answer}" in line)
    finished = cli(*shlex.split(command.partition("contract-ops ")[2].strip("`")))
    assert (alert.code, finished.code, "t.metric.revenue (metric_drop)" in finished.out) == (1, 0, True), finished.err
    assert result(monitor.run(as_of=end_of(21)), "metric").status == "pass"


def test_a_group_that_vanishes_is_a_drop_to_zero_and_a_holiday_is_excused():
    deliver(22, lambda frame, day: frame[frame.country != "NL"] if day in (19, 21) else frame, rows=2000)
    monitor = watching(metric(by="country"), drift={"holidays": [str((FIRST + 19 * DAY).date())]})
    found = result(monitor.run(as_of=end_of(21)), "metric")
    assert (found.value, found.segment.value, statuses(monitor)[-4:]) == (0, "NL", "pspf")
    assert [accepted.subject for accepted in monitor.accept("revenue")] == ["t.metric.revenue"]


def test_a_new_or_edited_metric_learns_from_the_windows_that_are_there_without_alerting_on_them():
    deliver(30, quartered([18]), rows=2000)
    watching().run(as_of=end_of(29))
    for expression in ("sum(total)", "sum(total) / 100"):
        report = watching(metric(expression, by="country")).run(as_of=end_of(29))
        assert (report.status, result(report, "metric").status) == ("pass", "pass")


def test_classifying_a_field_later_purges_its_metrics():
    parquet(at=[MIDNIGHT - HOUR], country=["DE"], total=[7654321.0])
    rules = [metric(by="country"), metric(by="country", mustBe=0) | {"id": "limited"}]
    for hour, secrecy in enumerate([{}, {"classification": "secret"}]):
        terms = contract(*FIELDS[:2], FIELDS[2] | secrecy, quality=rules)
        contract_ops.Monitor(terms, STORE).run(as_of=NOW + hour * HOUR)
        stored = str(stored_tables(Store(STORE)))
        assert ("7654321" in stored or "7,654,321" in stored) == (not secrecy)


def test_a_window_whose_files_lack_a_column_has_no_figure_of_it():
    parquet("t1.parquet", at=[MIDNIGHT - DAY - HOUR], country=["DE"], total=[5.0])
    parquet("t2.parquet", at=[MIDNIGHT - HOUR], country=["DE"], renamed=[500.0])
    rules = [metric(mustBeLessThan=100), metric(by="country") | {"id": "trend"}]
    terms = contract(*FIELDS, quality=rules, ours={"window": DAILY}, path="t*.parquet")
    monitor = contract_ops.Monitor(terms, ":memory:")
    for hours in (0, 1):  # the second run has cached windows
        report = monitor.run(as_of=NOW + hours * HOUR)
        found = [(each.status, each.message) for each in report.results if each.rule == "metric"]
        assert found == [("skip", "the column 'total' is absent")] * 2
    frame = monitor.metrics_frame()
    of_total = frame[(frame.field == "total") | frame.metric.isin(["revenue", "trend"])]
    assert set(of_total.window_end) == {MIDNIGHT - DAY}


@pytest.mark.parametrize("name", ["rows", "mean"])
def test_the_name_of_a_built_in_metric_is_refused_as_an_id(name):
    parquet(**ROWS)
    terms = contract(*FIELDS, quality=[metric(mustBeGreaterThan=0) | {"id": name}])
    monitor = contract_ops.Monitor(terms, ":memory:")
    found = result(monitor.run(as_of=NOW), "metric")
    assert (found.status, "the name of a built-in metric" in found.message) == ("error", True)
    assert any(found.message in problem.message for problem in lint(terms))
    frame = monitor.metrics_frame()
    assert list(frame[frame.field.isna()].value) == [4]


def test_metrics_that_share_an_id_keep_their_own_series():
    parquet(a=[1], b=[2])
    fields = (field(name, "integer", quality=[metric(f"sum({name})", mustBeGreaterThan=0)]) for name in "ab")
    monitor = contract_ops.Monitor(contract(*fields), ":memory:")
    monitor.run(as_of=NOW)
    frame = monitor.metrics_frame()
    declared = frame[frame.metric.str.endswith("revenue")]
    assert dict(zip(declared.metric, declared.value, strict=True)) == {"t.a.metric.revenue": 1, "t.b.metric.revenue": 2}


def test_the_metrics_command_takes_a_metric_by_its_id_or_by_the_one_in_its_alert(cli):
    parquet(**ROWS)
    contract_ops.Monitor(contract(*FIELDS, quality=[metric(mustBe=0)])).run(as_of=NOW)
    for name in ("revenue", "t.metric.revenue"):
        records = cli("metrics", "c", "--field", name, "--format", "json").records
        assert [(record["metric"], record["value"]) for record in records] == [("revenue", 40.5)]
    assert "did you mean 'revenue'" in cli("metrics", "c", "--field", "revenu").err


def test_an_older_value_is_not_shown_as_the_newest(cli):
    parquet(**ROWS)
    terms = contract(*FIELDS, quality=[metric("max(total)", mustBe=20)], ours={"window": DAILY})
    contract_ops.Monitor(terms).run(as_of=NOW + DAY)
    name, trend, *numbers = cli("metrics", "c", "--field", "revenue").out.splitlines()[-1].split()
    assert (name, trend[-1], numbers) == ("revenue", "·", ["20", "20"])
