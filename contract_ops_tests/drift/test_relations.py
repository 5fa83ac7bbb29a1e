"""Relations between columns that have always held."""

import contextlib

import numpy as np
import pandas as pd
import pytest

import contract_ops
from contract_ops_tests.building import DAILY, contract, field, result
from contract_ops_tests.drift.shop import alarms, end_of, findings, orders

pytestmark = pytest.mark.xdist_group("relations")
DAYS = 20
NUMBERS = ("quantity", "price", "total", "goods", "shipping", "charged", "net", "gross")


def invoices(day):
    """total = quantity * price, charged = goods + shipping, gross = 1.19 * net, and paid_at is after at."""
    at = orders(day, 200)["at"]
    random = np.random.default_rng([1, day])

    def amounts(mean):
        return random.lognormal(mean, 1.1, len(at)).round(2) + 1

    frame = pd.DataFrame({"at": at, "paid_at": at + pd.to_timedelta(random.integers(5, 900, len(at)), unit="s")})
    frame = frame.assign(quantity=random.integers(1, 9, len(at)), price=amounts(3), goods=amounts(4), net=amounts(5))
    frame = frame.assign(total=(frame.quantity * frame.price).round(2), shipping=amounts(2))
    return frame.assign(charged=(frame.goods + frame.shipping).round(2), gross=(frame.net * 1.19).round(2))


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("relations")):
        pd.concat(map(invoices, range(DAYS))).to_parquet("t.parquet")
        fields = [field("at", "timestamp"), field("paid_at", "timestamp"), *(field(name, "number") for name in NUMBERS)]
        monitor = contract_ops.Monitor(contract(*fields, ours={"window": DAILY}), ":memory:")
        monitor.run(as_of=end_of(DAYS - 1))
        return monitor


def evaluate(monitor, **edits):
    return monitor.run(invoices(DAYS).assign(**edits), as_of=end_of(DAYS), record=False)


def test_relations_that_hold_are_quiet(monitor):
    assert alarms(monitor) == {}
    assert findings(evaluate(monitor)) == {}


@pytest.mark.parametrize("name", ["total", "charged"])
def test_a_cut_of_sixteen_percent_is_an_error_on_its_first_day(monitor, name):
    report = evaluate(monitor, **{name: lambda frame: (frame[name] * 0.84).round(2)})
    assert findings(report) == {name: "scale"}
    found = result(report, "drift", name)
    assert (found.severity, found.estimate) == ("error", pytest.approx(0.84, abs=0.01))
    assert f"{name} is now" in found.message


def test_a_ratio_of_two_noisy_columns_names_both_as_suspects(monitor):
    report = evaluate(monitor, gross=lambda frame: (frame.gross * 0.84).round(2))
    ((blamed, cause),) = findings(report).items()
    (other,) = {"net", "gross"} - {blamed}
    assert cause == "scale" and f"may instead be in {other}" in result(report, "drift", blamed).message


@pytest.mark.parametrize(
    ("name", "related"), [("price", {"quantity", "price", "total"}), ("goods", {"goods", "shipping", "charged"})]
)
def test_a_cut_in_an_operand_is_one_finding_that_names_it(monitor, name, related):
    report = evaluate(monitor, **{name: lambda frame: (frame[name] * 0.84).round(2)})
    (blamed,) = findings(report)
    assert blamed in related
    assert name in result(report, "drift", blamed).message


def test_a_real_rise_in_prices_keeps_the_relation(monitor):
    def dearer(name):
        return lambda frame: (frame[name] * 1.1).round(2)

    assert findings(evaluate(monitor, net=dearer("net"), gross=dearer("gross"))) == {}


def test_values_that_are_shuffled_between_rows_break_a_relation(monitor):
    report = evaluate(monitor, total=lambda frame: frame.total.to_numpy()[::-1])
    assert findings(report) == {"total": "relation"}
    assert "total is quantity * price in fewer than half" in result(report, "drift", "total").message


def test_two_times_that_lose_their_order_are_a_finding(monitor):
    report = evaluate(monitor, paid_at=lambda frame: frame.paid_at - pd.Timedelta(minutes=5))
    assert findings(report) == {"paid_at": "relation"}


def test_a_relation_is_still_followed_after_a_break_in_some_rows_has_become_normal():
    def on(day):
        frame = invoices(day)[["at", "net", "gross"]]
        is_discounted = (frame.index % 5 == 0) & (day >= 16)
        return frame.assign(
            gross=frame.net if day == 25 else frame.gross.mask(is_discounted, (frame.gross / 2).round(2))
        )

    pd.concat(map(on, range(26))).to_parquet("t.parquet")
    fields = field("at", "timestamp"), field("net", "number"), field("gross", "number")
    monitor = contract_ops.Monitor(contract(*fields, ours={"window": DAILY}), ":memory:")
    monitor.run(as_of=end_of(25))
    causes = {day: list(found.values()) for day, found in alarms(monitor).items()}
    assert causes == {day: ["relation"] for day in range(16, 22)} | {25: ["scale"]}
