"""A mart `t` that reconciles with the object `t` of another contract."""

from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import contract_ops
from contract_ops.governance.lint import lint
from contract_ops.store.database import Store
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    contract,
    field,
    own,
    parquet,
    result,
    text,
    write_contract,
)
from contract_ops_tests.test_canary import stored_tables

YESTERDAY = date(2026, 3, 1)


def source(totals=(70, 30), times=None, kind="integer", window=DAILY, ours=None, total=None, **options):
    times = times or [MIDNIGHT - HOUR] * len(totals)
    parquet("o.parquet", at=pa.array(times, pa.timestamp("us", "UTC")), total=pa.array(totals))
    ours = ({"window": window} if window else {}) | (ours or {})
    fields = field("at", "timestamp"), field("total", kind, **total or {})
    write_contract(*fields, file="o.yaml", id="o", ours=ours, **{"path": "o.parquet"} | options)


def mart(revenues=(100,), days=None, window=None, kind="integer", **arguments):
    parquet(day=pa.array(days or [YESTERDAY] * len(revenues), pa.date32()), revenue=pa.array(revenues))
    arguments = {"expression": "sum(revenue)", "against": "o.yaml#t", "againstExpression": "sum(total)"} | arguments
    ours = {} if window is False else {"window": {"column": "t.day", "every": "P1D"} | (window or {})}
    rule = own("reconcile", **arguments) | {"id": "source"}
    return contract(field("day", "date"), field("revenue", kind), quality=[rule], ours=ours)


def checked(terms, data=None):
    return result(contract_ops.check(terms, data, as_of=NOW), "reconcile")


def test_both_figures_and_the_gap_are_reported():
    source([700, 300, 5, 5], [MIDNIGHT - DAY, MIDNIGHT - HOUR, MIDNIGHT, MIDNIGHT - DAY - HOUR])
    terms = mart([990], tolerancePercent=0.5)
    found = checked(terms)
    assert (found.id, found.status, found.value) == ("t.reconcile.source", "fail", 10)
    assert found.message == "sum(revenue) is 990, and sum(total) of o.yaml#t is 1,000: 10 (1%) too little"
    assert (found.figures, found.expected) == ({"own": 990, "against": 1000, "gap": -10}, "a gap of at most 0.5%")


@pytest.mark.parametrize(
    ("revenues", "totals", "arguments", "status"),
    [
        ([1001], [1000], {"tolerancePercent": 0.1}, "pass"),
        ([-1001], [-1000], {"tolerancePercent": 0.1}, "pass"),
        ([1], [5, -5], {"tolerancePercent": 100}, "fail"),
        ([0], [5, -5], {}, "pass"),
        ([2**62, 2**62, 1], [2**62, 2**62], {}, "fail"),
        ([Decimal("100000000000000.01")], [Decimal("100000000000000.02")], {}, "fail"),
        ([Decimal("0.60")], [0.1, 0.2, 0.3], {}, "pass"),
        ([1e7], [1e7, 0.01], {}, "fail"),
        ([1.0], [float("nan")], {}, "error"),
    ],
)
def test_figures_are_compared_exactly_but_for_the_noise_of_floats(revenues, totals, arguments, status):
    kind = "integer" if isinstance(totals[0], int) else "number"
    source(totals, kind=kind)
    assert checked(mart(revenues, kind=kind, **arguments)).status == status


@pytest.mark.parametrize(
    ("function", "has_own_rows", "has_other_rows", "status"),
    [("sum", 0, 0, "pass"), ("sum", 0, 1, "fail"), ("sum", 1, 0, "fail"), ("avg", 0, 0, "pass"), ("avg", 0, 1, "fail")],
)
def test_an_empty_window_agrees_only_with_an_empty_one(function, has_own_rows, has_other_rows, status):
    source([5], [MIDNIGHT - (HOUR if has_other_rows else 9 * DAY)])
    days = [YESTERDAY - (timedelta() if has_own_rows else 9 * DAY)]
    terms = mart([5], days, expression=f"{function}(revenue)", againstExpression=f"{function}(total)")
    assert checked(terms).status == status


@pytest.mark.parametrize(
    ("damage", "arguments", "remedy"),
    [
        (lambda: Path("o.parquet").unlink(), {}, "o.parquet"),
        (lambda: text("o.parquet", "no Parquet"), {}, "o.parquet"),
        (lambda: parquet("o.parquet", at=[MIDNIGHT - HOUR]), {}, "the column 'total' is absent"),
        (lambda: parquet("o.parquet", total=[100]), {}, "the column 'at' is absent"),
        (lambda: text("o.yaml", "a: ["), {}, "o.yaml cannot be loaded"),
        (lambda: source(window=None), {}, "name its time column in 'againstColumn'"),
        (list, {"against": "o.yaml#tt"}, "did you mean 't'?"),
        (list, {"against": "o.yaml"}, "as in 'o.yaml#orders'"),
        (list, {"againstColumn": "total"}, "no date or timestamp 'total'"),
        (list, {"againstExpression": "total"}, "must be one aggregate"),
        (list, {"againstExpression": "(SELECT 100 FROM 'o.parquet')"}, "must be one aggregate"),
    ],
)
def test_an_unreadable_other_side_is_an_error(damage, arguments, remedy):
    source()
    terms = mart(**arguments)
    damage()
    for found in (checked(terms), checked(terms, "t.parquet")):
        assert (found.status, remedy in found.message) == ("error", True), found.message


def test_lint_finds_what_the_other_contract_lacks():
    source(window=None)
    assert any("'againstColumn'" in problem.message for problem in lint(mart()))
    assert not any("reconcile" in problem.message for problem in lint(mart(againstColumn="at")))


def test_the_other_side_is_cut_into_this_sides_windows():
    times = [MIDNIGHT - DAY - HOUR / 2, MIDNIGHT - 2 * HOUR, MIDNIGHT - HOUR / 2]
    source([70, 30, 9], times, window={"column": "t.at", "every": "PT1H", "timezone": "Asia/Tokyo"})
    assert checked(mart(window={"timezone": "Europe/Berlin"})).status == "pass"
    assert checked(mart()).figures["against"] == 39
    assert checked(mart(window=False)).figures["against"] == 109
    source([70, 30, 9], times, window=None)
    assert checked(mart(againstColumn="at")).figures["against"] == 39


@pytest.mark.parametrize(
    ("window", "outcome"), [({}, "is 100"), ({"every": "PT1H"}, "shorter than a day"), ({"timezone": "CET"}, "in CET")]
)
def test_days_cannot_be_cut_into_hours_or_into_another_zones_days(window, outcome):
    mart()
    rule = own("reconcile", expression="sum(total)", against="c.yaml#t", againstExpression="sum(revenue)")
    source(window=DAILY | window, quality=[rule])
    found = checked("o.yaml")
    assert (found.status, outcome in found.message) == ("error" if window else "pass", True), found.message


def test_a_gap_waits_for_the_other_sides_delay():
    source([70], window=DAILY | {"delay": "PT8H"})
    monitor = contract_ops.Monitor(mart(), ":memory:")
    assert result(monitor.run(as_of=NOW), "reconcile").status == "skip"
    assert result(monitor.run(as_of=NOW + 3 * HOUR), "reconcile").status == "fail"


def test_a_batch_is_compared_over_its_own_windows():
    source([1, 20, 300, 4000], [MIDNIGHT - days * DAY - HOUR for days in range(4)])
    terms = mart()
    batch = pa.table({"day": [YESTERDAY - DAY, YESTERDAY - 2 * DAY], "revenue": [20, 300]})
    found = checked(terms, batch)
    assert (found.status, "from 2026-02-27 00:00 UTC to 2026-03-01 00:00 UTC" in found.message) == ("pass", True)
    assert checked(terms, batch.slice(0, 0)).status == "skip"
    accepted, _ = contract_ops.split(mart(against="gone.yaml#t"), batch)
    assert len(accepted) == 2


def test_the_other_side_may_be_in_a_database():
    source(servers=[{"server": "db", "type": "duckdb", "database": "o.duckdb"}])
    with duckdb.connect("o.duckdb") as connection:
        connection.execute("CREATE TABLE t AS FROM 'o.parquet'")
    assert checked(mart([101])).value == 1


@pytest.mark.parametrize("age", [3, 12])
def test_a_change_on_the_other_side_alone_is_seen_in_any_window_and_so_is_its_repair(age, cli):
    times = [MIDNIGHT - days * DAY - HOUR for days in range(15)]
    source([100] * 15, times)
    monitor = contract_ops.Monitor(mart([100] * 15, [time.date() for time in times]))
    assert result(monitor.run(as_of=NOW), "reconcile").status == "pass"
    source([100] * 15 + [7], [*times, times[age]])
    found = result(monitor.run(as_of=NOW + HOUR), "reconcile")
    assert (found.status, found.value) == ("fail", 7)
    assert str(times[age].date()) in found.message
    source([100] * 15, times)
    assert monitor.run(as_of=NOW + 2 * HOUR).status == "pass"
    assert [incident["state"] for incident in cli("incidents", "--format", "json").records] == ["resolved"]


def test_rows_that_the_other_side_deletes_for_their_age_are_no_gap():
    times = [MIDNIGHT - days * DAY - HOUR for days in range(15)]
    source([100] * 15, times)
    days = [time.date() for time in times]
    monitor = contract_ops.Monitor(mart([100] * 15, days), ":memory:")
    monitor.run(as_of=NOW)
    source([100] * 12, times[:12])
    assert monitor.run(as_of=NOW + HOUR).status == "pass"
    assert result(monitor.run(as_of=NOW + HOUR, start=days[-1], end=days[-1]), "reconcile").status == "skip"


@pytest.mark.parametrize(
    "privacy", [{"total": {"classification": "secret"}}, {"ours": {"alerting": {"samples": False}}}]
)
def test_a_private_other_side_is_neither_shown_nor_stored(privacy, cli):
    source([7654321], **privacy)
    mart([7654000])
    finished = cli("run", "c.yaml", "--as-of", NOW.isoformat(), "--format", "json")
    (found,) = (found for found in finished.records[-1]["results"] if found["rule"] == "reconcile")
    assert (found["status"], found["value"], "figures" in found) == ("fail", None, False)
    everything = finished.out + finished.err + str(stored_tables(Store(".contract-ops/history.duckdb")))
    assert not [figure for figure in ("7654321", "7,654,321", "-321") if figure in everything]


def test_a_column_that_the_other_side_lacks_in_one_window_is_an_error_and_no_zero():
    source(times=[MIDNIGHT - DAY - HOUR] * 2, path="o*.parquet")
    parquet("o2.parquet", at=[MIDNIGHT - HOUR], renamed=[100])
    found = checked(mart([0]))
    assert (found.status, found.message) == (
        "error",
        "it cannot be compared with o.yaml#t: the column 'total' is absent",
    )
