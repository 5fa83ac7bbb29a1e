"""Data on which a detector is likely to crash, or to cry wolf."""

import json
import zlib
from datetime import timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import contract_ops
from contract_ops_tests.building import DAILY, contract, field, result
from contract_ops_tests.drift.shop import FIRST, alarms, deliver, edited, end_of, findings, monitored, orders, terms


def stored_profiles():
    with duckdb.connect("h.duckdb", read_only=True) as db:
        return [body for (body,) in db.sql("SELECT body FROM profiles").fetchall()]


def test_hourly_windows_are_quiet_through_nights_and_weekends_and_still_catch_a_fault():
    def change(frame, day):
        frame = orders(day, 1500 if day % 7 > 4 else 4000)
        return frame.assign(price=frame.price.mask((day == 16) & (frame["at"].dt.hour == 12), frame.price / 100))

    deliver(17, change)
    monitor = contract_ops.Monitor(
        terms("at", "price", "status", window={"column": "t.at", "every": "PT1H"}), ":memory:"
    )
    for day in (2, 16):
        monitor.run(as_of=end_of(day))
    found = [(f"{report.window.start:%d %H}", findings(report)) for report in monitor.history() if findings(report)]
    assert found == [("22 12", {"price": "scale"})]


@pytest.mark.parametrize("rows", [1, 6, 30])
def test_small_batches_raise_no_alarm_from_noise(rows):
    assert alarms(monitored(60, lambda _, day: orders(day, rows))) == {}


def test_constant_empty_and_per_load_columns_are_quiet():
    def change(frame, day):
        return frame.assign(
            price=7.0, weight=np.nan, margin=1.1 + day % 5 / 10, status=f"load-{day}", email=None, total=0.0
        )

    assert alarms(monitored(40, change)) == {}


def test_a_constant_that_changes_its_unit_is_caught():
    monitor = monitored(20, lambda frame, day: frame.assign(price=700.0 if day < 19 else 7.0), "at", "id", "price")
    assert alarms(monitor) == {19: {"price": "scale"}}


def test_a_table_that_keeps_its_rows_is_quiet_and_is_told_to_declare_a_window():
    monitor = contract_ops.Monitor(terms(window=None), ":memory:")
    for day in range(24):
        report = monitor.run(pd.concat(orders(earlier, 100) for earlier in range(day + 5)), as_of=end_of(day + 4))
        assert findings(report) == {}
    assert "declare a 'window'" in next(r.message for r in report.results if r.id == "t.drift")


def test_five_hundred_columns_give_one_finding():
    random, names = np.random.default_rng(1), [f"c{number}" for number in range(500)]
    frame = pd.DataFrame(random.lognormal(3, 0.5, (16 * 60, 500)).round(2), columns=names)
    frame.loc[15 * 60 :, "c250"] *= 100
    frame.assign(at=[end_of(row // 60) - timedelta(hours=1) for row in frame.index]).to_parquet("t.parquet")
    wide = contract(field("at", "timestamp"), *(field(name, "number") for name in names), ours={"window": DAILY})
    assert findings(contract_ops.Monitor(wide, ":memory:").run(as_of=end_of(15))) == {"c250": "scale"}


def test_a_million_distinct_labels_leave_a_small_profile():
    labels = duckdb.sql("SELECT md5(range::VARCHAR) AS email FROM range(1000000)").to_arrow_table()
    contract_ops.Monitor(terms("email", window=None), "h.duckdb").run(labels)
    assert len(stored_profiles()[0]) < 2000


def test_a_classified_field_is_watched_without_its_values():
    def change(frame, day):
        return (
            frame if day < 19 else frame.assign(price=frame.price * 100, status=frame.status.replace("shipped", "sent"))
        )

    secret = {name: {"classification": "restricted"} for name in ("price", "status", "email", "country")}
    monitor = monitored(20, change, store="h.duckdb", extra=secret)
    assert alarms(monitor) == {19: {"price": "scale", "status": "relabel"}}
    stored = "".join(zlib.decompress(body).decode() for body in stored_profiles())
    stored += json.dumps([report.to_dict() for report in monitor.history()])
    assert not [text for text in ("shipped", '"sent', "'sent", 'example.com"', "user1", '"DE"') if text in stored]
    prices = json.loads(zlib.decompress(stored_profiles()[0]))["fields"]["price"]["distribution"][0]
    assert not set(prices) & set(orders(0).price)


def test_drift_can_be_turned_off_for_a_field():
    monitor = monitored(20, edited("price", lambda s: s / 100, [19]), extra={"price": {"ours": {"drift": False}}})
    assert alarms(monitor) == {}
    assert result(monitor.history()[-1], "drift", "total").status == "pass"


ODD = st.sampled_from([0.0, -0.0, 1.0, -1.0, 1e308, -1e308, 5e-324, 1e-300, 0.1, 999.0, np.inf, np.nan])


@given(usual=st.lists(ODD, min_size=1, max_size=4), last=st.lists(ODD, max_size=4), classified=st.booleans())
def test_extreme_numbers_give_strict_json(usual, last, classified):
    days = [(usual if day < 22 else last) * 15 for day in range(23)]
    times = [end_of(day) - timedelta(hours=1) for day, values in enumerate(days) for _ in values]
    values = [value for day_values in days for value in day_values]
    pd.DataFrame({"at": times, "total": values, "margin": values[::-1]}).to_parquet("t.parquet")
    extra = {"total": {"classification": "restricted"}} if classified else {}
    report = contract_ops.Monitor(terms("at", "total", "margin", extra=extra), ":memory:").run(as_of=end_of(22))
    assert (
        len([r for r in json.loads(json.dumps(report.to_dict(), allow_nan=False))["results"] if r["rule"] == "drift"])
        == 4
    )


def test_a_temperature_that_cools_through_zero_does_not_move_the_clock():
    def readings(_, day):
        hours = np.tile(np.arange(24), 10)
        noise = np.random.default_rng(day).normal(0, 0.7, len(hours))
        temperatures = 14 - 0.45 * day + 4 * np.sin((hours - 9) / 24 * 2 * np.pi) + noise
        return pd.DataFrame(
            {"at": FIRST + pd.to_timedelta(day * 24 + hours, unit="h"), "margin": temperatures.round(1)}
        )

    assert not [found for found in alarms(monitored(45, readings, "at", "margin")).values() if "at" in found]


def test_evenly_spaced_rows_whose_phase_creeps_are_no_change_of_time_zone():
    at = pd.date_range("2025-12-30", periods=32 * 30, freq=pd.Timedelta(minutes=48, milliseconds=844), tz="UTC")
    pd.DataFrame({"at": at}).to_parquet("t.parquet")
    monitor = contract_ops.Monitor(terms("at", window=DAILY | {"timezone": "Europe/Berlin"}), ":memory:")
    monitor.run(as_of=at[-1].to_pydatetime())
    assert [result.message for report in monitor.history() for result in report.problems] == []
