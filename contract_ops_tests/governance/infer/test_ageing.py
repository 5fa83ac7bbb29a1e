"""An inferred contract survives growth and seasons, and still reports faults."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import contract_ops
from contract_ops.governance.infer.draft import draft_contract
from contract_ops_tests.building import text

START = pd.Timestamp("2025-06-15")
REGIONS = {"north": 1, "south": 4, "east": 20, "west": 100}


def year_of_readings(seed):
    """Rows and cases grow eightfold, summer turns to winter, and each region keeps a running total."""
    random = np.random.default_rng(seed)
    day = np.repeat(np.arange(240), np.linspace(24, 190, 240).astype(int))
    size = len(day)
    region = random.choice(list(REGIONS), size)
    temp = 8 + 17 * np.cos(day / 365 * 2 * np.pi) + random.normal(0, 2, size)
    is_wet = random.random(size) < 0.1
    frame = pd.DataFrame(
        {
            "at": START + pd.to_timedelta(day + np.sort(random.random(size) + day) % 1, "D").floor("s"),
            "region": region,
            "sky": np.where(is_wet, np.where(temp < 0, "snow", "rain"), "clear"),
            "outside": temp.round(1),
            "rain mm": (is_wet * random.exponential(3, size)).round(2),
            "snow": np.where(is_wet & (temp < 0), 0.5, 0),
            "cases": random.poisson(pd.Series(region).map(REGIONS) * 8 ** (day / 240)),
            "humidity_pct": random.uniform(20, 70 + day / 8).round(1),
            "lat": random.uniform(40, 41 + day / 10),
            "lon": random.uniform(5, 6 + day / 10),
        }
    )
    frame["sky"] = frame.sky.mask(random.random(size) < 0.01, "fog")
    frame["tested"] = frame.groupby("region").cases.cumsum()
    frame.loc[(day == 200) & (random.random(size) < 0.03), "outside"] = None
    return frame


def infer(frame, *reader):
    frame.to_csv("t.csv", index=False, float_format="%g")
    return contract_ops.load(text("t.yaml", draft_contract("t.csv", Path(), None, list(reader))))


def problems(contract, batch):
    report = contract_ops.check(contract, data=batch, as_of="2025-06-15")
    assert not [result for result in report.results if result.status == "error"]
    return {(r.field, r.rule, r.severity) for r in report.problems if r.rule != "freshness"}


def summer_contract(frame):
    return infer(frame[frame["at"] < START + pd.Timedelta(days=45)])


@pytest.mark.parametrize("seed", [1, 2])
def test_growth_and_a_new_season_break_nothing(seed):
    frame = year_of_readings(seed)
    contract = summer_contract(frame)
    assert (frame.outside.min() < 0, "snow" in set(frame.sky)) == (True, True)
    frame.to_csv("t.csv", index=False)
    assert problems(contract, "t.csv") == {(None, "rowCount", "warning")}  # as all 240 days are one batch here
    assert contract_ops.check(contract, as_of=f"{START + pd.Timedelta(days=240):%F}").status == "pass"


def test_faults_are_errors_and_an_absurd_value_is_a_warning_on_its_column():
    frame = year_of_readings(1)
    contract = summer_contract(frame)
    batch = frame.head(24).copy()
    for row, (column, value) in enumerate({"rain mm": 9831, "cases": -1, "humidity_pct": 140, "lat": 95}.items()):
        batch.loc[row, column] = value
    batch.loc[5, "region"] = "nrth"
    assert problems(contract, batch) == {
        ("rain mm", "condition", "warning"),
        ("region", "invalidValues", "warning"),
        ("cases", "minimum", "error"),
        ("humidity_pct", "maximum", "error"),
        ("lat", "maximum", "error"),
    }
    assert (None, "rowCount", "error") in problems(contract, batch.head(0))
    assert problems(contract, frame.head(24).drop(columns="rain mm")) == {("rain mm", "present", "error")}


def test_a_total_that_runs_within_each_label_gets_no_maximum():
    days = pd.date_range(START, periods=20)
    meters = [
        pd.DataFrame({"day": days, "meter": name, "reading": np.arange(20) * step + 500 * (3 - step)})
        for name, step in zip("abc", (0, 1, 2), strict=True)
    ]
    reading = infer(pd.concat(meters)).tables[0].fields[2]
    assert (dict(reading.options), [rule.kind for rule in reading.quality]) == ({"minimum": 0}, ["nullValues"])
    assert (
        "no maximum, as it rose in 38 of its 38 changes between windows within each meter" in Path("t.yaml").read_text()
    )


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("%Y-%m-%d", "iso8601"),
        ("%d/%m/%Y", "dd/MM/yyyy"),
        ("%m/%d/%Y %H:%M", "MM/dd/yyyy HH:mm"),
        ("%-m/%-d/%y %-I:%M %p", "M/d/yy h:mm a"),
        ("%d.%m.%Y %H:%M:%S.%f+02:00", "dd.MM.yyyy HH:mm:ss.SSSSSSXXX"),
        ("%a, %d %b %Y %H:%M:%S GMT", "EEE, dd MMM yyyy HH:mm:ss z"),
        ("%B %-d, %Y at %H:%M", "MMMM d, yyyy 'at' HH:mm"),
    ],
)
def test_a_text_date_is_pinned_to_its_format(written, pattern):
    times = pd.date_range("2025-04-25", periods=20, freq="25h")
    contract = infer(pd.DataFrame({"at": times.strftime(written), "n": 1}))
    assert contract.tables[0].fields[0].options["format"] == pattern
    assert problems(contract, "t.csv") <= {(None, "rowCount", "warning")}
    assert ("at", "format", "error") in problems(contract, text("later.csv", "at,n\n2025/06/01,1\n"))


def test_a_switch_to_month_first_fails():
    contract = infer(pd.DataFrame({"at": pd.date_range("2025-04-01", periods=20).strftime("%d/%m/%Y"), "n": 1}))
    assert "days above 12 show that the day comes first" in Path("t.yaml").read_text()
    assert ("at", "type", "error") in problems(contract, text("later.csv", "at,n\n05/12/2025,1\n05/13/2025,1\n"))


def test_an_order_that_the_values_do_not_settle_is_said_to_be_open():
    contract = infer(pd.DataFrame({"at": ["01/02/2025", "01/03/2025"], "n": 1}), "dayFirst=false")
    assert contract.tables[0].fields[0].options["format"] == "MM/dd/yyyy"
    assert "do not settle that the month comes first" in Path("t.yaml").read_text()


def test_mixed_formats_pin_the_order_in_the_reader():
    contract = infer(pd.DataFrame({"at": ["1/22/2025 17:00", "2025-02-01T10:00:00"], "n": 1}))
    assert (dict(contract.tables[0].fields[0].options), contract.servers[0].reader.day_first) == ({}, False)


@pytest.mark.parametrize(
    ("name", "hours", "is_proposed"),
    [("updated_at", 5, True), ("lastModified", 0, True), ("updated_at", -5, False), ("shipped_at", 5, False)],
)
def test_an_updated_column_is_proposed_by_its_name_and_values(name, hours, is_proposed):
    created = pd.date_range(START, periods=40, freq="6h")
    window = infer(pd.DataFrame({name: created + pd.Timedelta(hours=hours), "created_at": created})).window
    assert [str(column) for column in (*window.columns, *window.updated_columns)] == [
        "t.created_at",
        *[f"t.{name}"] * is_proposed,
    ]


def test_segments_are_labels_that_recur_and_are_not_classified():
    row = np.arange(3000)
    labels = {"invoice": row // 3, "email": row % 5, "constant": row * 0, "store": row % 300, "country": row % 7}
    frame = pd.DataFrame({name: [f"x{n}" for n in numbers] for name, numbers in labels.items()})
    frame = frame.assign(email=frame.email + "@example.com", at=START + pd.to_timedelta(row // 300, "D"))
    assert infer(frame).tables[0].drift.segment_by == ("store", "country")


def test_a_few_weekdays_leave_room_for_a_weekend():
    times = pd.date_range("2025-06-17", "2025-06-19", freq="10min")
    contract = infer(pd.DataFrame({"at": times, "n": 1}))
    assert contract.slas[0].within > pd.Timedelta(days=2)
    assert [rule.severity for rule in contract.tables[0].quality] == ["warning"]
