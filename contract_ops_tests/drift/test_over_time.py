"""What happens after the first day: faults that last, acceptance, growth and rhythm."""

from datetime import timedelta

import pandas as pd
import pytest

import contract_ops
from contract_ops_tests.building import result
from contract_ops_tests.drift.shop import FIRST, alarms, deliver, edited, end_of, findings, monitored, orders, terms


def in_units(days):
    return edited("price", lambda s: s / 100, days)


def sized(rows):
    return lambda frame, day: orders(day, rows(day, FIRST + timedelta(days=day)))


def test_until_there_is_history_it_skips_and_says_how_much_is_missing():
    found = result(monitored(10).history()[-1], "drift", "price")
    assert found.status == "skip"
    assert "9 of the 14 earlier windows" in found.message and "5 more" in found.message


def test_a_fault_stays_reported_for_longer_than_any_baseline():
    monitor = monitored(140, in_units(range(20, 999)), "at", "price")
    assert alarms(monitor) == {day: {"price": "scale"} for day in range(20, 140)}
    deliver(141, in_units(range(20, 999)))
    assert "since 26 April" in result(monitor.run(as_of=end_of(140)), "drift", "price").message


def test_a_past_incident_neither_lingers_nor_widens_the_prediction_interval():
    def change(frame, day):
        return edited("weight", lambda s: s * 1.1, [45])(
            edited("weight", lambda s: s * 100, range(20, 40))(frame, day), day
        )

    assert set(alarms(monitored(50, change, "at", "id", "weight"))) == {*range(20, 40), 45}


def test_accept_adopts_the_change_and_goes_on_watching(cli):
    monitor = monitored(30, in_units(range(27, 30)), store="h.duckdb")
    assert "did you mean 'price'?" in cli("accept", "c", "--field", "prise", "--store", "h.duckdb").err
    assert "no drift to accept" in cli("accept", "c", "--field", "total", "--store", "h.duckdb").out
    before_it_began, after_it_began = (["--as-of", end_of(day).isoformat()] for day in (26, 27))
    assert "no drift to accept" in cli("accept", "c", *before_it_began, "--store", "h.duckdb").out
    assert "t.price (scale)" in cli("accept", "c", "--field", "price", *after_it_began, "--store", "h.duckdb").out
    for _ in range(2):
        assert result(monitor.run(as_of=end_of(29)), "drift", "price").status == "pass"
    deliver(50, in_units(set(range(27, 50)) - {32}))
    assert result(monitor.run(as_of=end_of(49)), "drift", "price").message.startswith("in the window of")
    assert {day: found for day, found in alarms(monitor).items() if day >= 29} == {32: {"price": "scale"}}


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("status", lambda s: s.replace("shipped", "sent")),
        ("status", lambda s: s.mask(s.index % 10 == 0, "returned")),
        ("total", lambda s: s.round()),
        ("total", lambda s: s * 100),
        ("total", lambda s: s.clip(upper=90)),
        ("total", lambda s: s * 0),
        ("margin", lambda s: -s),
        ("weight", lambda s: s.fillna(0)),
        ("email", lambda s: s.mask(s.index % 3 == 0)),
        ("at", lambda s: s.dt.floor("D") + (s - s.dt.floor("D") + pd.Timedelta(hours=5)) % pd.Timedelta(days=1)),
    ],
)
def test_whatever_is_accepted_is_quiet_afterwards(cli, name, edit):
    change = edited(name, edit, range(20, 99))
    monitor = monitored(21, change, *dict.fromkeys(["at", "id", name]), store="h.duckdb")
    cli("accept", "c", "--store", "h.duckdb")
    deliver(45, change)
    monitor.run(as_of=end_of(44))
    assert list(alarms(monitor)) == [20]


def test_an_accepted_batch_passes_when_it_is_evaluated_again(cli):
    monitor = contract_ops.Monitor(terms("price", "id", window=None), "h.duckdb")
    for day in range(16):
        report = monitor.run(in_units([15])(orders(day), day), as_of=end_of(day))
    assert findings(report) == {"price": "scale"}
    cli("accept", "c", "--store", "h.duckdb")
    for day in (15, 16):
        assert findings(monitor.run(in_units([15, 16])(orders(day), day), as_of=end_of(day) + timedelta(hours=1))) == {}


def test_a_new_unit_restarts_that_fields_baseline_alone():
    monitored(20, lambda frame, _: frame, store="h.duckdb", extra={"price": {"ours": {"unit": "cents"}}})
    deliver(21, in_units([20]))
    changed = terms(extra={"price": {"ours": {"unit": "euros"}}}, version="1.1.0")
    report = contract_ops.Monitor(changed, "h.duckdb").run(as_of=end_of(20))
    assert [result(report, "drift", name).status for name in ("price", "total")] == ["skip", "pass"]


def test_growth_and_weekends_are_quiet():
    def change(frame, day):
        frame = orders(day, 400 * 1.025**day * (0.3 if day % 7 > 4 else 1))
        return frame.assign(total=(frame.total * 1.004**day).round(2))

    assert alarms(monitored(90, change)) == {}


def test_a_lasting_change_of_volume_is_normal_from_its_seventh_window():
    monitor = monitored(60, sized(lambda day, _: 500 if day < 25 else 60 if day == 40 else 200), "at", "id")
    assert alarms(monitor) == {day: {None: "volume_drop"} for day in [*range(25, 31), 40]}


def test_an_empty_feed_never_becomes_normal():
    assert list(alarms(monitored(45, sized(lambda day, _: 500 * (day < 20)), "at", "id"))) == list(range(20, 45))


def test_a_peak_at_the_end_of_the_month_alerts_once():
    peaks = sized(lambda _, date: 2000 if (date + timedelta(days=1)).day == 1 else 500)
    assert alarms(monitored(90, peaks, "at", "id")) == {24: {None: "volume_jump"}}


def test_a_fault_that_recurs_each_month_is_still_a_fault():
    assert list(alarms(monitored(60, in_units([24, 55]), "at", "price"))) == [24, 55]


@pytest.mark.parametrize(("holidays", "expected"), [("DE", []), (["2026-05-01"], []), (["2026-05-02"], [25])])
def test_a_declared_holiday_excuses_low_volume(holidays, expected):
    quiet = sized(lambda day, _: 100 if day == 25 else 500)
    assert list(alarms(monitored(30, quiet, "at", "id", drift={"holidays": holidays}))) == expected


def test_a_holiday_does_not_excuse_a_change_of_unit():
    assert list(alarms(monitored(30, in_units([25]), "at", "price", drift={"holidays": "DE"}))) == [25]


def test_a_small_step_in_order_totals_is_caught_by_pooling_and_then_becomes_normal():
    monitor = monitored(60, edited("total", lambda s: (s * 0.88).round(2), range(40, 60)), "at", "total")
    found = alarms(monitor)
    assert 40 < min(found) <= 50
    assert list(found) == list(range(min(found), min(found) + 6))
    first, last = (result(monitor.history()[day], "drift", "total") for day in (min(found), max(found) + 1))
    assert (first.cause, first.severity, first.estimate) == ("shift", "warning", pytest.approx(0.88, abs=0.04))
    assert last.message.endswith("is now the normal level")


def test_a_second_fault_is_a_new_finding_while_the_first_stands():
    def change(frame, day):
        return edited("price", lambda s: -s, range(26, 99))(in_units(range(20, 99))(frame, day), day)

    monitor = monitored(28, change, "at", "id", "price")
    assert alarms(monitor) == {day: {"price": "scale" if day < 26 else "sign_flip"} for day in range(20, 28)}
    message = result(monitor.history()[-1], "drift", "price").message
    assert "opposite of its usual sign since 2 May" in message and "1/100 of its usual size since 26 April" in message


def test_a_new_label_is_new_only_once():
    snow = edited("status", lambda s: s.mask(s.index % 5 == 0, "snowed in"), [20, 21, 22, 24, 27])
    assert list(alarms(monitored(30, snow, "at", "id", "status"))) == [20, 21, 22]


def test_a_column_that_is_often_constant_is_stuck_once_it_has_been_so_for_longer_than_ever():
    def rainfall(frame, day):
        return frame.assign(weight=frame.weight * (day < 30 and day % 3 > 0))

    found = alarms(monitored(50, rainfall, "at", "id", "weight"))
    assert 35 < min(found) < 42 and found[min(found)] == {"weight": "stuck"}


@pytest.mark.parametrize(("sensitivity", "caught"), [("low", False), ("high", True)])
def test_sensitivity_moves_the_threshold(sensitivity, caught):
    change = edited("total", lambda s: (s * 1.35).round(2), [29])
    assert bool(alarms(monitored(30, change, "at", "total", drift={"sensitivity": sensitivity}))) == caught


def test_check_with_a_store_evaluates_a_batch_before_it_is_published(cli):
    monitored(20, store="h.duckdb")
    for change, code in ((in_units([]), 0), (in_units([20]), 1)):
        change(orders(20), 20).to_parquet("batch.parquet")
        evening = (end_of(20) + timedelta(hours=20)).isoformat()
        assert cli("check", "c.yaml", "--data", "batch.parquet", "--store", "h.duckdb", "--as-of", evening).code == code
    assert len(cli("history", "c", "--store", "h.duckdb", "--format", "json").records) == 20


def weekdays(rows):
    return sized(lambda day, _: rows(day) * (day % 7 < 5))


def test_a_weekend_does_not_end_a_dead_weekday_feed():
    found = alarms(monitored(80, weekdays(lambda day: 500 * (day < 28)), "at", "id"))
    assert list(found) == [day for day in range(28, 80) if day % 7 < 5]


def test_a_weekday_feed_adopts_its_growth():
    assert max(alarms(monitored(60, weekdays(lambda day: 500 if day < 28 else 1500), "at", "id"))) < 36


def test_a_day_that_hides_a_lasting_fault_does_not_teach_it():
    def change(frame, day):
        return frame.assign(total=frame.total.mask(frame.index < (0 if day < 25 else 2 if day == 30 else 25), -999))

    assert list(alarms(monitored(45, change, "at", "id", "total"))) == [day for day in range(25, 45) if day != 30]


@pytest.mark.parametrize("lost", [[24, 55], [23, 30, 37, 44], list(range(25, 60))])
def test_neither_rhythm_nor_time_excuses_a_collapse(lost):
    assert list(alarms(monitored(60, sized(lambda day, _: 5 if day in lost else 500), "at", "id"))) == lost


def test_nulls_and_volume_that_change_little_by_little_are_caught():
    def creeping(frame, day):
        return frame.assign(email=frame.email.mask(frame.index < len(frame) * (day - 20) / 100))

    assert {"email": "null_jump"} in alarms(monitored(60, creeping, "at", "email")).values()
    assert alarms(monitored(60, sized(lambda day, _: 2000 * 0.93 ** max(day - 20, 0)), "at", "id"))[52] == {
        None: "volume_drop"
    }


def test_an_acceptance_covers_its_earlier_windows_and_no_other_factor(cli):
    monitor = monitored(24, in_units(range(20, 24)), "at", "id", "price", store="h.duckdb")
    cli("accept", "c", "--store", "h.duckdb")
    deliver(
        24,
        lambda frame, day: (
            in_units(range(20, 24))(frame, day)
            .iloc[int(day == 21) :]
            .assign(**{"price": frame.price * 60} if day == 23 else {})
        ),
    )
    monitor.run(as_of=end_of(23))
    assert [findings(report) for report in monitor.history()[-3::2]] == [{}, {"price": "scale"}]


def test_a_repair_is_no_finding_after_the_fault_has_become_normal_by_itself():
    found = alarms(monitored(45, edited("total", lambda s: (s * 1.7).round(2), range(20, 35)), "at", "id", "total"))
    assert list(found) == list(range(20, 26))


@pytest.mark.parametrize(("edit", "cause"), [(lambda s: s * 100, "scale"), (lambda s: s * float("nan"), "null_jump")])
def test_a_rewrite_of_the_whole_table_does_not_become_its_own_baseline(edit, cause):
    monitor = monitored(24, lambda frame, _: frame, "at", "id", "total")
    for day in (24, 25):
        deliver(day + 1, edited("total", edit, range(99)))
        assert findings(monitor.run(as_of=end_of(day))) == {"total": cause}


def test_one_backfill_is_not_taken_for_rows_that_mature():
    monitor = monitored(18, lambda frame, _: frame, "at", "id", "price")
    deliver(19, in_units([15]))
    assert result(monitor.run(as_of=end_of(18)), "drift", "price").cause == "scale"


def test_a_warning_that_keeps_coming_and_going_becomes_how_the_field_varies():
    busy_days = [20, 25, 29, 34, 38, 43, 47]
    found = alarms(monitored(50, sized(lambda day, _: 1100 if day in busy_days else 500), "at", "id"))
    assert list(found)[:3] == [20, 25, 29] and max(found) < 43
