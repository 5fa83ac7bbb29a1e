"""Segments against their own past, and running totals."""

import contextlib

import numpy as np
import pandas as pd
import pytest

import contract_ops
from contract_ops_tests.building import DAILY, contract, field, result
from contract_ops_tests.drift.shop import FIRST, alarms, deliver, end_of, findings, monitored, orders, terms

pytestmark = pytest.mark.xdist_group("segments")
DAYS = 28
NAMES = ("at", "id", "total", "weight", "country", "status")


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    """One whose contract names no segment."""
    with contextlib.chdir(tmp_path_factory.mktemp("segments")):
        return monitored(DAYS, lambda _, day: orders(day, 2000), *NAMES)


def in_netherlands(name, edit):
    return lambda frame: frame.assign(**{name: frame[name].mask(frame.country == "NL", edit(frame[name]))})


@pytest.mark.parametrize(
    ("change", "name", "cause", "severity"),
    [
        (in_netherlands("total", lambda s: (s / 2).round(2)), "total", "shift", "warning"),
        (in_netherlands("total", lambda s: s * 100), "total", "segment_scale", "error"),
        (in_netherlands("total", lambda s: np.nan), "total", "null_jump", "error"),
        (lambda f: f[(f.country != "NL") | (f.index % 2 == 0)], "country", "volume_drop", "warning"),
        (lambda f: f[f.country != "NL"], "country", "category_gone", "error"),
    ],
)
def test_a_fault_in_one_segment_is_caught_on_its_first_day_and_names_it(monitor, change, name, cause, severity):
    assert alarms(monitor) == {}
    report = monitor.run(change(orders(DAYS, 2000)), as_of=end_of(DAYS), record=False)
    assert findings(report) == {name: cause}
    found = result(report, "drift", name)
    assert (found.severity, found.to_dict()["segment"]) == (severity, {"field": "country", "value": "NL"})
    assert "'NL'" in found.message


def test_a_change_in_every_segment_names_none(monitor):
    batch = orders(DAYS, 2000)
    report = monitor.run(batch.assign(total=batch.total * 100), as_of=end_of(DAYS), record=False)
    assert findings(report) == {"total": "scale"}
    assert "segment" not in result(report, "drift", "total").to_dict()


def halved_on_last_day(_, day):
    frame = orders(day, 2000)
    return in_netherlands("total", lambda s: (s / 2).round(2))(frame) if day == 19 else frame


@pytest.mark.parametrize(
    "options", [{"drift": {"segmentBy": False}}, {"extra": {"country": {"classification": "restricted"}}}]
)
def test_classified_labels_are_never_segments_and_segments_can_be_turned_off(options):
    report = monitored(20, halved_on_last_day, "at", "id", "total", "country", **options).history()[-1]
    assert not [r for r in report.results if r.segment or "country is" in r.message]


def test_a_contract_that_shows_no_values_follows_segments_without_naming_them():
    deliver(20, halved_on_last_day)
    without_values = terms("at", "id", "total", "country", ours={"alerting": {"samples": False}})
    found = result(contract_ops.Monitor(without_values, ":memory:").run(as_of=end_of(19)), "drift", "total")
    assert (found.status, found.segment) == ("fail", None)
    assert "where country is one of its values" in found.message


def test_three_hundred_segments_share_one_budget_of_false_alarms():
    def in_stores(_, day):
        frame = orders(day, 6000)
        stores = np.random.default_rng(day).integers(300, size=len(frame))
        is_faulty = (stores == 7) & (day == 39)
        return frame.assign(
            country=[f"s{store}" for store in stores], total=frame.total.mask(is_faulty, frame.total * 100)
        )

    assert alarms(monitored(40, in_stores, "at", "id", "total", "weight", "country")) == {
        39: {"total": "segment_scale"}
    }


def report_totals(edit, days=32):
    """A monitor of a daily report that gives the cases so far in each of twelve regions."""
    random = np.random.default_rng(3)
    steps = random.poisson(np.linspace(50, 600, 12) * 1.02 ** np.arange(days)[:, None])
    totals = edit(10_000 + steps.cumsum(axis=0))
    rows = [(FIRST + pd.Timedelta(days=day, hours=17), f"r{n}", totals[day, n]) for day, n in np.ndindex(days, 12)]
    pd.DataFrame(rows, columns=["at", "region", "cases"]).to_parquet("t.parquet")
    fields = field("at", "timestamp"), field("region", "string"), field("cases", "integer")
    monitor = contract_ops.Monitor(contract(*fields, ours={"window": DAILY}), ":memory:")
    monitor.run(as_of=end_of(days - 1))
    return monitor


def revised(amount):
    def edit(totals):
        totals[25:, 3] += amount
        return totals

    return edit


@pytest.mark.parametrize(("amount", "cause"), [(-600, "total_drop"), (5000, "total_jump")])
def test_a_revision_of_one_regions_running_total_is_one_warning(amount, cause):
    monitor = report_totals(revised(amount))
    assert alarms(monitor) == {25: {"cases": cause}}
    found = result(monitor.history()[25], "drift", "cases")
    assert (found.severity, found.segment.value) == ("warning", "r3")


def test_a_running_total_that_stands_still_is_a_finding():
    assert alarms(report_totals(lambda totals: np.vstack([totals[:-1], totals[-2]]))) == {31: {"cases": "stuck"}}


@pytest.mark.parametrize("renamed", [1, 12])
def test_regular_members_that_are_renamed_are_a_finding_though_each_has_one_row(renamed):
    def places(frame, day):
        names = [f"{'new' if day == 19 and number < renamed else 'old'} place {number}" for number in range(200)]
        return frame.iloc[:200].assign(country=names)

    assert alarms(monitored(20, places, "at", "id", "country")) == {19: {"country": "category_gone"}}
