import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from contract_ops import Monitor
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    check,
    contract,
    failures,
    field,
    latency,
    own,
    parquet,
    result,
    text,
)

AT = field("at", "timestamp")
COUNT = [{"metric": "rowCount", "mustBeGreaterThan": 0}]


def freshness(values, declared=AT, sla=None, as_of=NOW):
    report = check(declared, slaProperties=sla or latency(), data={"at": values}, as_of=as_of)
    return report.results[-1]


@pytest.fixture
def far_from_utc(monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Kiritimati")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_a_timestamp_without_a_zone_is_in_the_fields_zone_else_utc(far_from_utc):
    berlin = field("at", "timestamp", defaultTimezone="Europe/Berlin")
    for naive in (datetime(2026, 3, 2, 5), "2026-03-02 05:00:00", "2 Mar 2026 5:00 am"):
        assert (freshness([naive]).value, freshness([naive], berlin).value) == (3600, 7200)
    for zoned in (NOW - HOUR, "2026-03-02T10:30:00+05:30", "Mon, 02 Mar 2026 00:30:00 -0430"):
        assert freshness([zoned]).value == freshness([zoned], berlin).value == 3600


def test_freshness_is_the_age_of_the_newest_row():
    limit = [{"property": "freshness", "value": 1.5, "unit": "h"}]
    assert freshness([NOW - DAY, NOW - 1.5 * HOUR], sla=limit).status == "pass"
    late = freshness([NOW - 1.5 * HOUR - timedelta(seconds=1)], sla=limit)
    assert (late.status, late.value, late.expected) == ("fail", 5401, "at most 1 h 30 min old")


def test_a_row_in_the_future_never_makes_data_fresh():
    assert freshness([NOW - DAY, NOW + HOUR / 2]).health == "fail"
    assert freshness([NOW - HOUR, NOW + DAY]).status == "pass"  # it is in the real past, and only after `as_of`
    misdated = freshness([NOW - HOUR, datetime.now(UTC) + 2 * HOUR])
    assert (misdated.health, misdated.value, "1 row dated more than 1 h in the future" in misdated.message) == (
        "warn",
        3600,
        True,
    )


def test_freshness_fails_when_every_timestamp_is_null():
    found = freshness(pa.nulls(2, pa.timestamp("us")))
    assert (found.status, "every timestamp is null" in found.message) == ("fail", True)


def test_frequency_and_time_of_availability():
    daily = [{"property": "frequency", "value": 1, "unit": "d"}]
    assert [freshness([NOW - hours * HOUR], sla=daily).status for hours in (24, 25)] == ["pass", "fail"]
    assert [freshness([date(2026, m, d)], field("at", "date"), daily).status for m, d in ((3, 1), (2, 28))] == [
        "pass",
        "fail",
    ]
    by_nine = [{"property": "timeOfAvailability", "value": "09:00+01:00"}]
    yesterdays = [NOW - DAY]
    assert [freshness(yesterdays, sla=by_nine, as_of=NOW + h * HOUR).status for h in (1, 3)] == ["pass", "fail"]
    assert freshness([NOW], sla=by_nine, as_of=NOW + 3 * HOUR).status == "pass"


def test_an_sla_about_an_unknown_field_is_an_error():
    assert freshness([NOW], sla=latency(element="t.att")).status == "error"


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 29), 23), (date(2026, 10, 25), 25), (date(2026, 6, 1), 24)])
def test_a_window_follows_its_zones_clock(day, hours):
    noon = datetime(day.year, day.month, day.day, 12, tzinfo=UTC)
    parquet(at=[noon + n * HOUR for n in range(-48, 48)])
    report = check(AT, quality=COUNT, ours={"window": DAILY | {"timezone": "Europe/Berlin"}}, as_of=noon + DAY)
    assert (report.window.end - report.window.start, result(report, "rowCount").value) == (hours * HOUR, hours)


def test_a_date_is_a_day_of_the_windows_own_calendar():
    parquet(at=[date(2026, 2, 28), date(2026, 3, 1), date(2026, 3, 1)])
    for zone in ("America/Los_Angeles", "Asia/Tokyo"):
        report = check(
            field("at", "date"), quality=COUNT, ours={"window": DAILY | {"timezone": zone}}, as_of=NOW + 6 * HOUR
        )
        assert result(report, "rowCount").value == 2


def test_a_window_closes_after_its_delay_and_excludes_its_end():
    parquet(at=[MIDNIGHT - DAY, MIDNIGHT, MIDNIGHT])
    window = {"window": DAILY | {"delay": "PT6H"}}
    closed, open_ = (check(AT, quality=COUNT, ours=window, as_of=as_of) for as_of in (NOW, NOW - timedelta(seconds=1)))
    assert (closed.window.end, result(closed, "rowCount").value) == (MIDNIGHT, 1)
    assert (open_.window.end, result(open_, "rowCount").status) == (MIDNIGHT - DAY, "fail")


def test_check_evaluates_the_newest_and_open_windows_but_schema_and_freshness_on_everything():
    parquet("lake/old.parquet", at=[NOW - 5 * DAY, NOW - DAY], x=[-1, 1])
    parquet("lake/new.parquet", at=[NOW - HOUR], x=[-1], extra=[1])
    report = check(AT, field("x", "integer", minimum=0), path="lake", slaProperties=latency(), ours={"window": DAILY})
    assert (failures(report), result(report, "minimum").rows, result(report, "freshness").value) == (
        {"undeclared": 1, "x.minimum": 1},
        1,
        3600,
    )


def test_a_batch_is_not_cut_into_windows():
    report = check(AT, quality=COUNT, ours={"window": DAILY}, data={"at": [NOW - 9 * DAY, NOW]})
    assert (report.window, result(report, "rowCount").value) == (None, 2)


def test_a_key_that_repeats_an_earlier_windows_is_a_duplicate_in_the_later_one():
    parquet(at=[NOW - DAY, NOW - 200 * DAY, NOW - DAY, NOW], id=["a", "a", "b", "b"])
    found = result(check(AT, field("id", unique=True), ours={"window": DAILY}), "unique")
    assert (found.value, [sample.place for sample in found.samples]) == (2, ["t.parquet row 1", "t.parquet row 4"])


def test_the_window_columns_own_rules_are_evaluated_on_every_row():
    text("t.csv", "at,x\n2026-03-01 10:00,1\n,2\nyesterday,3\n")
    report = check(
        field("at", "timestamp", required=True), field("x", "integer", maximum=1), path="t.csv", ours={"window": DAILY}
    )
    assert failures(report) == {"at.required": 1, "at.type": 1, "x.maximum": 2}


def test_without_its_window_column_nothing_windowed_passes():
    parquet(x=[1])
    report = check(AT, field("x", "integer", minimum=0), quality=COUNT, ours={"window": DAILY})
    assert (failures(report), result(report, "minimum").status, result(report, "rowCount").status) == (
        {"at.present": 1},
        "skip",
        "skip",
    )


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("dd/MM/yyyy HH:mm", "02/03/2026 05:00", ["2/3/2026 05:00", "2026-03-02 05:00"]),
        ("M/d/yy h:mm a", "3/2/26 5:00 AM", ["3/2/26 5:00"]),
        ("yyyy-MM-dd'T'HH:mm:ss[.SSS]XXX", "2026-03-02T06:00:00.000+01:00", ["2026-03-02T05:00:00"]),
        ("EEE, d MMMM yyyy HH'h'", "Mon, 2 March 2026 05h", ["Mon, 2 Mar 2026 05h"]),
        ("yyyyDDD HHmm VV", "2026061 0600 Europe/Berlin", ["2026061"]),
        ("iso8601", "2026-03-02T05:00:00Z", ["03/02/2026", "2 March 2026"]),
    ],
)
def test_a_declared_format_is_enforced(pattern, good, bad):
    report = check(field("at", "timestamp", format=pattern), slaProperties=latency(), data={"at": [good, *bad]})
    assert (failures(report), result(report, "freshness").value) == ({"at.format": len(bad)}, 3600)


@pytest.mark.parametrize(
    "value", ["2026-02-30", "2026-03-01 24:30", "31/04/2026", "epoch", "infinity", "13:00 PM", "2026"]
)
def test_what_is_no_timestamp(value):
    assert failures(check(AT, data={"at": ["2026-03-01", value]})) == {"at.type": 1}


def test_bounds_and_zones_of_dates_times_and_timestamps():
    report = check(
        field("d", "date", exclusiveMinimum="01.03.2026", format="dd.MM.yyyy"),
        field("t", "time", maximum="17:00:00"),
        field("at", "timestamp", minimum="2026-03-02 00:00:00+10:00", timezone=True),
        data=text(
            "t.csv", "d,t,at\n01.03.2026,5:00 pm,2026-03-01T14:00:00Z\n02.03.2026,17:00:01,2026-03-01T13:59:59\n"
        ),
    )
    assert failures(report) == {"d.exclusiveMinimum": 1, "t.maximum": 1, "at.minimum": 1, "at.timezone": 1}


def test_a_baseline_takes_a_window_at_its_latest_and_outlasts_a_missing_source():
    steady = field("x", "integer", quality=[own("distance", method="ks", threshold=0.5)])
    monitor = Monitor(contract(AT, steady, ours={"window": DAILY}), ":memory:")
    for hour, values in enumerate([[1, 2], [8, 9]]):
        parquet(at=[NOW - 2 * DAY] * 2, x=values)
        monitor.run(as_of=NOW - DAY + hour * HOUR)
    Path("t.parquet").unlink()
    monitor.run(as_of=NOW - DAY + 2 * HOUR)
    parquet(at=[NOW - 2 * DAY] * 2 + [NOW - DAY] * 2, x=[8, 9, 8, 9])
    found = result(monitor.run(as_of=NOW), "distance")
    assert (found.value, "against 1 earlier window " in found.message) == (0, True)
    assert [result(report, "source").status for report in monitor.history()] == ["pass", "pass", "error", "pass"]
