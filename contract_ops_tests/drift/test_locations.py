"""A finding about a whole field or table says where it is concentrated."""

import contextlib

import numpy as np
import pyarrow as pa
import pytest

from contract_ops_tests.building import result
from contract_ops_tests.drift.shop import deliver, end_of, findings, monitored, orders

pytestmark = pytest.mark.xdist_group("locations")
DAYS = 21
NAMES = ("at", "id", "total", "weight", "country", "status")


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("locations")):
        return monitored(DAYS, lambda frame, _: frame, *NAMES)


def in_germany(frame):
    return (frame.country == "DE") & (frame.index % 3 == 0)


def at_noon(frame):
    return frame["at"].dt.hour.isin([11, 12, 13])


def anywhere(frame):
    return frame.index % 5 == 0


def drift_of(monitor, batch, name):
    report = monitor.run(batch, as_of=end_of(DAYS), record=False)
    assert name in findings(report), findings(report)
    return next(found for found in report.results if (found.rule, found.field) == ("drift", name))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("total", np.nan, "null_jump"), ("total", -999, "placeholder"), ("status", "on hold", "new_category")],
)
@pytest.mark.parametrize(
    ("where", "segment"),
    [(in_germany, "DE"), (at_noon, "2026-04-27T11:00:00Z/2026-04-27T14:00:00Z"), (anywhere, None)],
)
def test_changed_values_are_located(monitor, name, value, cause, where, segment):
    batch = orders(DAYS)
    found = drift_of(monitor, batch.assign(**{name: batch[name].mask(where(batch), value)}), name)
    assert (found.cause, found.segment and found.segment.value) == (cause, segment), found.message


def test_new_nulls_are_told_from_the_usual_ones(monitor):
    batch = orders(DAYS)
    found = drift_of(monitor, batch.assign(weight=batch.weight.mask(batch.country == "DE")), "weight")
    assert found.segment.value == "DE"
    assert drift_of(monitor, batch.assign(weight=batch.weight.mask(batch.index % 2 == 0)), "weight").segment is None


def test_missing_rows_are_located(monitor):
    batch = orders(DAYS)
    found = drift_of(monitor, batch[~batch["at"].dt.hour.between(9, 18)], None)
    assert (found.cause, found.segment.field, found.segment.value) == ("volume_drop", "at", "09:00/19:00")
    assert "of the missing rows are in at = 09:00 to 19:00, which usually has" in found.message
    assert drift_of(monitor, batch[batch.index % 3 == 0], None).segment is None


def test_a_batch_that_cannot_be_read_twice_keeps_its_finding(monitor):
    batch = orders(DAYS)
    stream = pa.Table.from_pandas(batch.assign(total=batch.total.mask(in_germany(batch), -999))).to_reader()
    assert drift_of(monitor, stream, "total").cause == "placeholder"


@pytest.mark.parametrize("samples", [True, False])
def test_a_window_s_finding_is_located_only_where_values_may_be_shown(samples):
    def change(frame, day):
        return frame.assign(total=frame.total.mask(in_germany(frame), -999)) if day >= DAYS else frame

    monitor = monitored(DAYS, change, *NAMES, ours={"alerting": {"samples": samples}})
    deliver(DAYS + 2, change)
    monitor.run(as_of=end_of(DAYS + 1))
    for report in monitor.history()[-2:]:
        found = result(report, "drift", "total")
        assert (found.status, "country = 'DE'" in found.message, bool(found.segment)) == ("fail", samples, samples)
