"""A failure names the label, file or hours that hold its rows, and names nothing where chance would do."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import contract_ops
from contract_ops.engines import locating
from contract_ops.engines.duckdb import table_run
from contract_ops.model.results import Segment
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    check,
    contract,
    field,
    own,
    parquet,
    result,
)

ROWS, FILES, TRIALS = 6000, 6, 200
COUNTRIES = {"DE": 0.4, "GB": 0.2, "FR": 0.11, "NL": 0.1, "ES": 0.08, "IT": 0.06, "AT": 0.03, "LU": 0.02}
LABELS = field("at", "timestamp"), field("country"), field("channel"), field("store", "integer")


def orders(random, rows=ROWS, start=MIDNIGHT - DAY):
    return pd.DataFrame(
        {
            "at": start + pd.to_timedelta(np.sort(random.integers(86400, size=rows)), unit="s"),
            "country": random.choice(list(COUNTRIES), rows, p=list(COUNTRIES.values())),
            "channel": random.choice(["web", "app", "shop"], rows),
            "store": random.integers(60, size=rows),
        }
    )


def segments_of_trials(frame, bad_rows, files):
    """Each trial is a rule on one character of a text, which is a 1 in its bad rows."""
    flags = np.full((len(frame), len(bad_rows)), b"0")
    for trial, rows in enumerate(bad_rows):
        flags[rows, trial] = b"1"
    table = frame.assign(flags=[row.tobytes().decode() for row in flags])
    for number in range(FILES):
        parquet(f"t/{number}.parquet", **table[files == number])
    rules = [own("condition", expression=f"flags[{n + 1}] = '0'") | {"id": f"{n}"} for n in range(len(bad_rows))]
    report = check(*LABELS, field("flags"), quality=rules, path="t/*.parquet")
    assert len(report.problems) == len(bad_rows)
    return [found.segment for found in report.problems]


def plant(random, frame, files):
    """Return the rows of a random segment, and a test of whether a reported one is that."""
    kind = random.choice(["country", "channel", "store", "_source", "at"])
    if kind == "at":
        first = random.integers(21)
        hours = range(first, first + random.integers(1, 4))

        def is_right(segment):
            start, end = map(pd.Timestamp, segment.value.split("/"))
            return hours[0] <= start.hour and (end - HOUR).hour <= hours[-1]

        return frame.index[frame["at"].dt.hour.isin(hours)], lambda found: found.field == "at" and is_right(found)
    values = pd.Series(files).astype(str) + ".parquet" if kind == "_source" else frame[kind].astype(str)
    value = random.choice(values.unique())
    return frame.index[values == value], lambda found: (found.field, found.value) == (kind, value)


def test_planted_faults_are_located():
    """Each has 20 to 200 rows in one segment, and up to a fifth as many more anywhere."""
    random = np.random.default_rng(1)
    frame, files = orders(random), random.integers(FILES, size=ROWS)
    planted = [plant(random, frame, files) for _ in range(TRIALS)]
    bad_rows = []
    for rows, _ in planted:
        size = min(random.integers(20, 200), len(rows))
        bad_rows.append([*random.choice(rows, size, replace=False), *random.choice(ROWS, random.integers(size // 5))])
    found = segments_of_trials(frame, bad_rows, files)
    located = sum(bool(segment and is_right(segment)) for segment, (_, is_right) in zip(found, planted, strict=True))
    print(f"located {located} of {TRIALS}")
    assert located >= 0.95 * TRIALS


def test_evenly_spread_faults_get_no_segment():
    """Most have few rows, which is where chance most easily puts them together."""
    random = np.random.default_rng(2)
    sizes = np.geomspace(3, 2000, TRIALS).astype(int)
    bad_rows = [random.choice(ROWS, size, replace=False) for size in sizes]
    found = segments_of_trials(orders(random), bad_rows, random.integers(FILES, size=ROWS))
    print(f"gave a segment to {sum(map(bool, found))} of {TRIALS}")
    assert sum(map(bool, found)) <= 0.02 * TRIALS


def test_evenly_spread_duplicates_are_not_blamed_on_late_rows():
    random = np.random.default_rng(3)
    frame = orders(random).assign(id=random.integers(4 * ROWS, size=ROWS))
    for number in range(2):
        parquet(f"t/{number}.parquet", **frame[number * ROWS // 2 : (number + 1) * ROWS // 2])
    found = result(check(*LABELS, field("id", "integer", unique=True), path="t/*.parquet"), "unique")
    assert found.value > 500 and found.segment is None


def with_french_fault(seed=0, **options):
    frame = orders(np.random.default_rng(seed), 1000, **options)
    return frame.assign(total=np.where(frame.country == "FR", -1.0, 1.0))


TOTAL = field("total", "number", minimum=0)


def test_the_result_says_where():
    frame = with_french_fault()
    bad = (frame.total < 0).sum()
    found = result(check(*LABELS, TOTAL, data=frame), "minimum")
    assert found.message == (
        f"{bad} of 1,000 rows are below 0; all {bad} are in country = 'FR', which has {bad / 1000:.0%} of the rows"
    )
    assert found.to_dict()["segment"] == {"field": "country", "value": "FR", "share": 1}


def test_hours_are_named_as_one_period():
    frame = with_french_fault()
    frame["total"] = np.where(frame["at"].dt.hour.isin([3, 4]), -1, 1)
    found = result(check(*LABELS, TOTAL, data=frame), "minimum")
    assert found.segment == Segment("at", "2026-03-01T03:00:00Z/2026-03-01T05:00:00Z", share=1)
    assert "are in at = 2026-03-01 03:00 to 05:00 UTC, which has" in found.message


def test_every_kind_of_row_rule_is_located_but_not_by_its_own_fields():
    frame = with_french_fault()
    is_bad = frame.total < 0
    frame = frame.assign(
        id=np.where(is_bad, 0, frame.index + 1),
        buyer=np.where(is_bad, 2, 1),
        note=pd.Series(["x"] * 1000).mask(is_bad),
        tags=[["toolong"] if bad else ["a"] for bad in is_bad],
    )
    parquet(**frame)
    parquet("buyers.parquet", id=[1])
    fields = (
        field("at", "timestamp"),
        field("id", "integer", primaryKey=True),
        field("buyer", "integer", relationships=[{"to": "buyers.id"}]),
        field("note", quality=[{"metric": "nullValues", "unit": "percent", "mustBeLessThan": 1}]),
        field("tags", "array", items=field(None, maxLength=3)),
        field("country"),
        TOTAL,
    )
    buyers = {"name": "buyers", "properties": [field("id", "integer", classification="restricted")]}
    options = {"tables": [buyers], "path": "{model}.parquet", "table": {"customProperties": []}}
    rules = [own("condition", expression="total > 0"), own("condition", expression="country <> 'FR'") | {"id": "own"}]
    report = check(*fields, quality=rules, ours={"window": DAILY}, **options)
    segments = {found.id: found.segment for found in report.problems if found.rule != "undeclared"}
    assert segments.pop("t.condition.own") is None  # nor by `buyer`, which refers to a classified field
    assert len(segments) == 6 and set(segments.values()) == {Segment("country", "FR", share=1)}


def test_a_passing_run_locates_nothing(monkeypatch):
    monkeypatch.setattr(table_run, "break_down", pytest.fail)
    tolerant = field("total", "number", quality=[{"metric": "nullValues", "mustBeLessThan": 500}])
    frame = with_french_fault()
    assert check(*LABELS, tolerant, data=frame.assign(total=frame.total.mask(frame.total < 0))).status == "pass"


def test_nulls_are_located_apart_from_nan():
    frame = with_french_fault()
    values = [None if total < 0 else np.nan if row % 2 else 1.0 for row, total in enumerate(frame.total)]
    found = result(check(*LABELS, field("total", "number", required=True), data={**frame, "total": values}), "required")
    assert found.segment == Segment("country", "FR", share=1) and "more are NaN; of the nulls, all" in found.message


def test_a_segment_survives_the_cache_the_store_and_the_sum_of_several_windows(monkeypatch):
    def deliver(days, is_faulty):
        frame = with_french_fault(days, start=MIDNIGHT - days * DAY)
        parquet(f"t/{days}.parquet", **(frame if is_faulty else frame.assign(total=1.0)))

    for days in (1, 2, 3):
        deliver(days, is_faulty=False)
    monitor = contract_ops.Monitor(contract(*LABELS, TOTAL, path="t/*.parquet", ours={"window": DAILY}), ":memory:")
    monitor.run(as_of=NOW)
    deliver(1, is_faulty=True)
    deliver(3, is_faulty=True)
    first = result(monitor.run(as_of=NOW + timedelta(minutes=1)), "minimum")
    monkeypatch.setattr(table_run, "break_down", pytest.fail)
    cached = result(monitor.run(as_of=NOW + HOUR), "minimum")
    assert first.segment == Segment("country", "FR", share=1) and first.message.count("country = 'FR'") == 2
    assert (cached.message, cached.segment) == (first.message, first.segment)
    assert result(monitor.history()[-1], "minimum").segment == first.segment
    assert set(monitor.history_frame().segment_share.dropna()) == {1}


def test_windows_with_different_segments_add_up_to_none():
    closed, still_open = with_french_fault(), with_french_fault(start=MIDNIGHT)
    parquet(**pd.concat([closed, still_open.assign(country=still_open.country.replace("FR", "BE"))]))
    found = result(check(*LABELS, TOTAL, ours={"window": DAILY}, as_of=MIDNIGHT + DAY - HOUR), "minimum")
    assert found.segment is None and "'FR'" in found.message and "'BE'" in found.message


def test_when_many_rules_fail_in_a_large_table_the_worst_are_located(monkeypatch):
    monkeypatch.setattr(locating, "MAX_ROWS_READ", 4 * ROWS)
    frame = orders(np.random.default_rng(0))
    french = np.flatnonzero(frame.country == "FR")
    bad_rows = [french[::2][:count] for count in (50, 300, 100, 250, 200, 150)]
    segments = segments_of_trials(frame, bad_rows, np.arange(ROWS) % FILES)
    assert [bool(segment) for segment in segments] == [False, True, False, True, True, True]
