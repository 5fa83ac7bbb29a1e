"""Tables whose rows keep changing after their window has closed, and tables that do not change at all."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import contract_ops
from contract_ops.drift.stand_ins import as_in_baseline, keep_original
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import FieldProfile, Profile
from contract_ops_tests.building import DAILY, contract, field, result
from contract_ops_tests.drift.shop import deliver, end_of, findings, orders, terms

FIELDS = {"at": "timestamp", "total": "number", "status": "string", "delivered_at": "timestamp"}


def table_on(today):
    """All orders as they stand at the end of a day. Each is shipped and then delivered over the following days."""
    days = []
    for day in range(today + 1):
        frame = orders(day, 300)[["at", "total"]]
        random = np.random.default_rng([2, day])
        shipped_at = frame["at"] + pd.to_timedelta(random.exponential(20, len(frame)), unit="h")
        days.append(
            frame.assign(shipped=shipped_at, arrives=shipped_at + pd.to_timedelta(random.gamma(4, 8, len(frame)), "h"))
        )
    rows = pd.concat(days, ignore_index=True)
    now = end_of(today).replace(tzinfo=None)
    status = np.select([rows.arrives < now, rows.shipped < now], ["delivered", "shipped"], "placed")
    return rows.assign(status=status, delivered_at=rows.arrives.dt.floor("s").where(rows.arrives < now))[list(FIELDS)]


def run_daily(monitor, days, change=lambda rows: rows):
    found = {}
    for day in days:
        change(table_on(day)).to_parquet("t.parquet")
        report = monitor.run(as_of=end_of(day))
        found[day] = {r.field: r.cause for r in report.results if r.rule == "drift" and r.status == "fail"}
    return {day: causes for day, causes in found.items() if causes}


@pytest.fixture
def monitor():
    table_on(0).to_parquet("t.parquet")
    fields = [field(name, kind) for name, kind in FIELDS.items()]
    return contract_ops.Monitor(contract(*fields, ours={"window": DAILY}), ":memory:")


def test_rows_that_mature_never_alarm_and_a_fault_in_them_is_still_caught(monitor):
    assert run_daily(monitor, range(30, 42)) == {}
    assert "at the same age" in result(monitor.history()[-1], "drift", "status").message

    def renamed(rows):
        return rows.assign(status=rows.status.replace("shipped", "sent"))

    assert run_daily(monitor, [42], renamed) == {42: {"status": "relabel"}}


def test_a_change_of_unit_in_a_maturing_table_is_caught_on_the_first_run(monitor):
    def in_cents(rows):
        return rows.assign(total=rows.total.mask(rows["at"] >= end_of(29).replace(tzinfo=None), rows.total * 100))

    assert run_daily(monitor, [30], in_cents) == {30: {"total": "scale"}}


def test_an_unchanged_reference_table_says_so():
    monitor = contract_ops.Monitor(terms("price", window=None), ":memory:")
    first, second = (result(monitor.run(orders(0), as_of=end_of(day)), "drift", "price") for day in range(2))
    assert (first.status, second.status, second.message) == ("skip", "pass", "the data is unchanged since 7 April")


def test_batches_do_not_starve_the_baseline_of_windows():
    deliver(20)
    monitor = contract_ops.Monitor(terms("at", "price"), ":memory:")
    monitor.run(as_of=end_of(18))
    for minute in range(3):
        monitor.run(orders(18).iloc[minute:], as_of=end_of(18) + timedelta(minutes=1 + minute))
    report = monitor.run(as_of=end_of(19))
    assert findings(report) == {}
    assert result(report, "drift", "price").message == "in line with 19 earlier windows"


def test_a_table_that_seldom_changes_is_still_held_to_its_gross_faults():
    monitor = contract_ops.Monitor(terms("price", "status", window=None), ":memory:")
    rows = orders(0)
    monitor.run(rows, as_of=end_of(0))

    def findings_in(data):
        return findings(monitor.run(data, as_of=end_of(30), record=False))

    assert findings_in(rows.assign(price=rows.price * 100)) == {"price": "scale"}
    assert findings_in(rows.assign(status=None)) == {"status": "null_jump"}
    assert findings_in(rows.iloc[:20]) == {None: "volume_drop"}
    assert findings_in(rows.assign(price=rows.price + 100, status=rows.status.replace("placed", "new"))) == {}


def test_a_batch_that_changed_daily_warns_once_it_has_stayed_the_same_for_days():
    monitor = contract_ops.Monitor(terms("id", window=None), ":memory:")
    found = [findings(monitor.run(orders(min(day, 14), 50), as_of=end_of(day))) for day in range(18)]
    assert found == [{}] * 17 + [{None: "stuck"}]
    assert findings(monitor.run(orders(18, 50), as_of=end_of(18))) == {}


def test_a_late_load_in_a_young_history_does_not_send_it_back_to_learning():
    monitor = contract_ops.Monitor(terms("at", "id", "price"), ":memory:")
    deliver(16, lambda frame, day: frame.iloc[:: 1 + (day == 15)])
    monitor.run(as_of=end_of(15))
    deliver(17, lambda frame, day: pd.concat([frame, frame]) if day == 16 else frame)
    assert findings(monitor.run(as_of=end_of(16))) == {None: "duplicates"}


@pytest.mark.parametrize(("updated_share", "is_kept"), [(0.02, False), (1, True)])
def test_an_early_window_keeps_its_original_in_the_baseline_only_if_it_is_rewritten(updated_share, is_kept):
    def window(share):
        labels = {"placed": round(1000 * (1 - share)), "refunded": round(1000 * share)}
        status = FieldProfile(kind="label", rows=1000, nulls=0, count=1000, labels=labels)
        return Observation(
            "day", end_of(0), Profile(rows=1000, repeats=0, digest=str(share), fields={"status": status}), True
        )

    original, updated = window(0), window(updated_share)
    in_baseline = as_in_baseline(keep_original(original, updated))
    assert in_baseline.profile is (original if is_kept else updated).profile
