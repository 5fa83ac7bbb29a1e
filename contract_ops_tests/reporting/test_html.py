"""The HTML report: what its charts hold, and how it behaves in a browser."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from contract_ops import Monitor
from contract_ops.common.formatting import format_time
from contract_ops.reporting.html.packing import ColumnPacker
from contract_ops_tests.building import DAILY, DAY, HOUR, NOW, contract, field, own, parquet, program, write_contract
from contract_ops_tests.drift.shop import deliver, edited, end_of, monitored
from contract_ops_tests.orchestration.serving import browser
from contract_ops_tests.reporting.reading import read_cards, unpack_columns

MARKUP = '</script><img src=x onerror="alert(1)"> <b>%{y}/#?'


def cards_at(cli, time=None):
    as_of = ("--as-of", time.isoformat()) if time else ()
    (cards,) = read_cards(cli("report", "--store", "h.duckdb", *as_of).out)
    return cards


def drift_marks(card):
    return [(event["title"], event["start"]) for event in card["events"] if event["kind"] != "incident"]


@given(st.lists(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=4), min_size=1, max_size=4))
def test_packing_keeps_whole_numbers_exactly_and_six_digits_of_others(columns):
    packer = ColumnPacker()
    indexes = [packer.add(np.array(column) + 0.0) for column in columns]
    unpacked = unpack_columns(packer.to_dict())
    for index, column in zip(indexes, columns, strict=True):
        for found, value in zip(unpacked[index], column, strict=True):
            assert found == pytest.approx(value, rel=0 if value.is_integer() else 5e-6, abs=1e-300, nan_ok=True)


def test_charts_hold_every_metric_with_the_range_that_detection_used(cli):
    def change(frame, day):
        return {16: frame[::4], 18: frame.assign(price=frame.price / 100, weight=np.nan)}.get(day, frame)

    monitor = monitored(20, change, "at", "price", "weight", store="h.duckdb")
    cards = cards_at(cli)
    for (name, metric), stored in monitor.metrics_frame().fillna({"field": ""}).groupby(["field", "metric"]):
        values = cards[f"field/{name}" if name else "rows/t"]["series"][metric]["values"]
        assert pd.Series(values).dropna().tolist() == pytest.approx(stored.value.tolist(), rel=5e-6)
    for card_id, metric, day in [
        ("rows/t", "rows", 16),
        ("field/price", "median", 18),
        ("field/weight", "null_share", 18),
    ]:
        series = cards[card_id]["series"][metric]
        values, low, high = (np.array(series[key]) for key in ("values", "low", "high"))
        assert np.isnan(low).tolist() == [True] * 14 + [False] * 6
        assert np.flatnonzero((values < low) | (values > high)).tolist() == [day]
        assert ("Drift finding", series["times"][day]) in drift_marks(cards[card_id])


def test_a_declared_metric_has_a_range_in_each_segment(cli):
    rule = own("metric", expression="sum(total)", by="country") | {"id": "sales"}
    deliver(16)
    fields = field("at", "timestamp"), field("total", "number"), field("country")
    terms = contract(*fields, table={"quality": [rule]}, ours={"window": DAILY})
    (found,) = (
        result for result in Monitor(terms, "h.duckdb").run(as_of=end_of(15)).results if result.rule == "metric"
    )
    series = cards_at(cli)["metric/t.sales"]["series"]
    assert [one["label"] for one in series.values()] == ["AT", "DE", "FR", "NL"]
    shown = series[found.expected.split(" where ")[1]]
    assert (shown["low"][-1], shown["high"][-1]) == (found.figures["expected_low"], found.figures["expected_high"])


def test_an_earlier_report_has_nothing_from_later(cli):
    def change(frame, day):
        return frame.assign(price=frame.price / 100, total=frame.total * 100) if day >= 16 else frame

    monitor = monitored(17, change, "at", "price", "total", store="h.duckdb")
    later = "--store", "h.duckdb", "--as-of", (end_of(16) + 2 * HOUR).isoformat()
    assert cli("accept", "c", "--field", "price", *later).code == 0
    assert cli("dismiss", "c", "--rule", "t.total.drift", "--reason", "a sale", "--by", "me", *later).code == 0
    monitor.run(as_of=end_of(16) + 3 * HOUR)  # which stores the same window's metrics again
    deliver(18, lambda frame, day: change(frame, day)[: -5 if day == 15 else None])
    monitor.run(as_of=end_of(17))

    def days(cards):
        return [round((time - end_of(-1).timestamp()) / 86_400) for time in cards["rows/t"]["series"]["rows"]["times"]]

    start = end_of(15).timestamp()
    now, then, before = cards_at(cli), cards_at(cli, end_of(16) + HOUR), cards_at(cli, end_of(14))
    assert (days(now), days(then), days(before)) == ([*range(18)], [*range(15), 16], [*range(15)])
    assert drift_marks(now["field/price"]) == [("New normal, accepted", start)]
    assert drift_marks(now["field/total"])[0] == ("Dismissed", start)
    assert drift_marks(then["field/price"]) == drift_marks(then["field/total"]) == [("Drift finding", start)]
    assert [event["title"] for event in then["rows/t"]["events"]] == ["Incident, open"]
    assert not any(card["events"] for card in before.values())


@pytest.mark.parametrize(
    ("name", "edit", "charts"),
    [
        ("price", lambda s: s / 100, "field/price/median distribution/t.price"),
        ("status", lambda s: s.replace("shipped", "sent"), "statistic/t.status.drift distribution/t.status"),
        ("total", lambda s: s * 100, "rule/t.total.drift"),  # classified, so nothing that shows its values
    ],
)
def test_a_drift_finding_has_its_history_and_both_distributions(cli, name, edit, charts):
    secret = {"total": {"classification": "restricted"}}
    monitored(16, edited(name, edit, [15]), "at", name, store="h.duckdb", extra=secret)
    html = cli("report", "--store", "h.duckdb").out
    assert re.findall('data-charts="([^"]*)"', html) == [charts]
    (cards,) = read_cards(html)
    assert all(path.removesuffix("/median") in cards for path in charts.split())
    assert ("median" in cards[f"field/{name}"]["series"]) == (name == "price")


def test_a_failure_dates_from_the_first_run_of_its_streak(cli):
    monitor = Monitor(contract(field("x", "integer", minimum=0)), "h.duckdb")
    for hour, x in enumerate([-1, 1, -1, -1]):
        monitor.run(pd.DataFrame({"x": [x]}), as_of=NOW + hour * HOUR)
    assert f"Failing since {format_time(NOW + 2 * HOUR)}" in cli("report", "--store", "h.duckdb").out


def test_the_report_can_be_explored_offline_on_a_phone_and_shows_markup_as_text(cli):
    program("chromium")
    fields = field(MARKUP, "integer", minimum=0, description=MARKUP), field("at", "timestamp")
    top = {"team": {"name": MARKUP}, "authoritativeDefinitions": [{"type": "runbook", "url": "javascript:alert(1)"}]}
    write_contract(*fields, id=f"c{MARKUP}", ours={"window": DAILY}, **top)
    parquet(**{MARKUP: [1234, 5, -7], "at": [NOW - 3 * DAY, NOW - 2 * DAY, NOW - DAY]})
    assert cli("run", "c.yaml", "--as-of", NOW.isoformat()).code == 1
    assert cli("report", "-o", "out/r.html").code == 0
    url = Path("out/r.html").absolute().as_uri()
    phone = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
    with browser(**phone, color_scheme="dark", timezone_id="Asia/Tokyo") as page:
        requests, errors = set(), []
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.on("console", lambda message: errors.append(message.text))  # a request that the page's policy stops, too
        page.on("pageerror", errors.append)
        page.goto(url)
        page.fill("#search", "no such field")
        assert not page.locator("#board tbody tr").is_visible()
        page.fill("#search", "onerror")
        page.locator(".matches a").tap()
        card = page.locator(".linked")
        card.get_by_role("button", name="Max").tap()
        page.get_by_role("button", name="7 d").tap()
        page.reload()
        card.locator(".main-svg").first.wait_for()
        assert page.locator(".open [aria-pressed=true]").all_inner_texts()[:2] == ["7 d", "Max"]
        card.locator(".plot").tap(position={"x": 100, "y": 90})
        expect(card.locator(".hovertext")).to_have_text(f"{NOW - 3 * DAY:%Y-%m-%d}1,234")
        card.locator(".plot").tap(position={"x": 320, "y": 90})
        expect(card.locator(".hovertext")).to_contain_text("t.</script><img src=x")
        assert MARKUP in card.locator("h3").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert (requests, errors, page.locator("img, a[href^=javascript]").count()) == ({url}, [], 0)

        plain = page.context.browser.new_page(java_script_enabled=False)
        plain.goto(url)
        assert "OVERDUE" in plain.locator("#board").inner_text()
        plain.locator("#board a").click()
        assert "1 of 1 rows are below 0" in plain.locator("main").inner_text()
