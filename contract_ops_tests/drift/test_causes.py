import contextlib

import numpy as np
import pandas as pd
import pytest

from contract_ops_tests.building import result
from contract_ops_tests.drift.shop import alarms, end_of, findings, monitored, orders

pytestmark = pytest.mark.xdist_group("causes")
DAYS = 35


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("shop")):
        return monitored(DAYS)


def evaluate_batch(monitor, change):
    return monitor.run(change(orders(DAYS)), as_of=end_of(DAYS), record=False)


def column(name, edit):
    return lambda frame: frame.assign(**{name: edit(frame[name])})


def every(step, values):
    return np.arange(len(values)) % step == 0


def test_clean_days_are_quiet(monitor):
    assert alarms(monitor) == {}
    report = evaluate_batch(monitor, lambda frame: frame)
    assert {r.status for r in report.results if r.rule == "drift"} == {"pass"}


@pytest.mark.parametrize(
    ("name", "edit", "cause", "estimate"),
    [
        ("price", lambda s: s / 100, "scale", 0.01),
        ("price", lambda s: (s * 0.84).round(), "scale", 0.84),
        ("total", lambda s: s * 1000, "scale", 1000),
        ("price", lambda s: s // 1000, "scale", 0.001),
        ("weight", lambda s: s / 10.1, "scale", 0.1),
        ("weight", lambda s: (s * 2.205).round(1), "scale", 2.205),
        ("id", lambda s: s * 1000, "scale", 1000),
        ("margin", lambda s: s + 273.15, "offset", pytest.approx(273.15, abs=0.5)),
        ("margin", lambda s: -s, "sign_flip", -1),
        ("total", lambda s: -s, "sign_flip", -1),
        ("total", lambda s: s.round(), "rounding", 1),
        ("total", lambda s: s * 0 + 5, "stuck", 5),
        ("status", lambda s: s.str[:0] + "placed", "stuck", None),
        ("weight", lambda s: s.fillna(-999), "null_filled", -999),
        ("weight", lambda s: s.fillna(70), "null_filled", None),
        ("email", lambda s: s.mask(every(4, s)), "null_jump", pytest.approx(0.25, abs=0.01)),
        ("total", lambda s: s * np.nan, "null_jump", 1),
        ("total", lambda s: s.mask(every(20, s), -77777), "placeholder", -77777),
        ("price", lambda s: s.mask(every(20, s), 123400), "placeholder", 123400),
        ("email", lambda s: s.mask(every(10, s), "none@example.com"), "placeholder", None),
        ("at", lambda s: s.mask(every(20, s), pd.Timestamp(0)), "placeholder", None),
        ("status", lambda s: s.replace("shipped", "sent"), "relabel", pytest.approx(0.6, abs=0.1)),
        ("status", lambda s: s.str.upper(), "relabel", 1),
        ("at", lambda s: s + pd.Timedelta(hours=2), "timezone", 2),
        ("at", lambda s: s - pd.Timedelta(hours=8), "timezone", -8),
    ],
)
def test_a_change_of_meaning_is_one_error_with_its_cause(monitor, name, edit, cause, estimate):
    report = evaluate_batch(monitor, column(name, edit))
    assert findings(report) == {name: cause}
    found = result(report, "drift", name)
    assert (found.severity, found.estimate, report.status) == ("error", estimate, "fail")
    assert found.message.startswith(name) and "consistent with" in found.message


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda f: f.iloc[::2], {None: "volume_drop"}),
        (lambda f: f.iloc[: len(f) // 2], {None: "volume_drop"}),
        (lambda f: f.iloc[:0], {None: "volume_drop"}),
        (lambda f: orders(DAYS, rows=1500), {None: "volume_jump"}),
        (lambda f: pd.concat([f, f]), {None: "duplicates"}),
        (lambda f: pd.concat([f, f.iloc[:25]]), {None: "duplicates"}),
        (lambda f: f[f.country != "DE"], {"country": "category_gone"}),
        (lambda f: f.assign(total=f.total.mask(f.country == "NL", f.total * 100)), {"total": "segment_scale"}),
        (lambda f: f.iloc[::2].assign(price=f.price / 100), {None: "volume_drop", "price": "scale"}),
    ],
)
def test_one_event_is_one_finding(monitor, change, expected):
    assert findings(evaluate_batch(monitor, change)) == expected


@pytest.mark.parametrize(("a", "b"), [("total", "margin"), ("country", "status")])
def test_exchanged_columns_are_one_finding_that_names_both(monitor, a, b):
    report = evaluate_batch(monitor, lambda f: f.assign(**{a: f[b], b: f[a]}))
    ((name, cause),) = findings(report).items()
    assert cause == "swap"
    assert a in result(report, "drift", name).message and b in result(report, "drift", name).message


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("total", lambda s: s.clip(upper=90)),
        ("margin", lambda s: s.abs()),
        ("total", lambda s: s.mask(every(3, s), s * 1000)),
        ("email", lambda s: s.str.upper()),
        ("at", lambda s: s.dt.floor("D")),
    ],
)
def test_a_change_with_no_known_cause_warns(monitor, name, edit):
    report = evaluate_batch(monitor, column(name, edit))
    assert (findings(report), report.status) == ({name: "unexplained"}, "warn")


@pytest.mark.parametrize(
    ("name", "edit", "cause", "words"),
    [
        ("price", lambda s: s + 250, "offset", "250 higher"),
        ("price", lambda s: (s * 1.1).round(), "shift", "1.1 times its usual size"),
        ("total", lambda s: (s * 1.852).round(2), "shift", "times its usual size"),
        ("status", lambda s: s.mask(every(20, s), "returned"), "new_category", "'returned', never seen before"),
    ],
)
def test_what_may_be_a_real_change_warns_and_guesses_no_unit(monitor, name, edit, cause, words):
    report = evaluate_batch(monitor, column(name, edit))
    assert (findings(report), report.status) == ({name: cause}, "warn")
    message = result(report, "drift", name).message
    assert words in message and "becoming" not in message


def test_rows_that_lose_the_columns_which_told_them_apart_are_not_called_duplicates(monitor):
    report = monitor.run(orders(DAYS)[["country", "status"]], as_of=end_of(DAYS), record=False)
    assert [r.id for r in report.results if r.rule == "drift" and r.status == "fail"] == []


def test_the_sentence_says_what_and_since_when(monitor):
    found = result(evaluate_batch(monitor, column("price", lambda s: s / 100)), "drift", "price")
    assert found.message == "price is 1/100 of its usual size since 11 May: consistent with cents becoming whole units"
    assert found.to_dict()["cause"] == "scale"


def test_evaluating_without_recording_leaves_no_trace(monitor):
    before = len(monitor.history())
    evaluate_batch(monitor, column("price", lambda s: s / 100))
    assert len(monitor.history()) == before
    assert findings(evaluate_batch(monitor, lambda frame: frame)) == {}
