"""Stored metrics equal pandas' on the same rows, and one that is not known is absent."""

import math
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from contract_ops import Monitor
from contract_ops.engines.duckdb.profiling import accumulators
from contract_ops.engines.duckdb.profiling.columns import Column
from contract_ops.model.metrics import FieldMetrics
from contract_ops.model.profiles import FieldProfile, Profile
from contract_ops.store import retention
from contract_ops.store.copy import copy_store
from contract_ops.store.database import Store
from contract_ops.store.retention import downsample
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, contract, custom, field, parquet, text
from contract_ops_tests.formats.making import HISTORY_KEY

NUMBERS = ("price", "tiny", "huge", "id", "unwatched", "endless")
FIELDS = [
    field("at", "timestamp"),
    *(field(name, "number") for name in ("price", "tiny", "huge", "endless")),
    field("id", "integer"),
    field("unwatched", "integer", ours={"drift": False}),
    field("label"),
    field("flag", "boolean"),
    field("pay", "integer", classification="restricted"),
    field("box", "object", properties=[field("kg", "number")]),
    field("sizes", "array", items=field(None, "integer")),
]


def make_rows(rng, day, count):
    def sometimes(value, *others):
        return others[rng.integers(len(others))] if rng.random() < 0.1 else value

    return [
        {
            "at": MIDNIGHT + day * DAY + timedelta(minutes=int(rng.integers(1440))),
            "price": sometimes(rng.normal(20, 30), None, math.nan),
            "tiny": rng.lognormal() * 1e-200,
            "huge": rng.lognormal() * 1e200,
            "endless": sometimes(float(rng.integers(9)), math.inf),
            "id": 2**60 + int(rng.integers(99)),
            "unwatched": sometimes(int(rng.integers(-5, 50)), None),
            "label": sometimes(f"l{rng.integers(300)}", None, ""),
            "flag": sometimes(bool(rng.integers(2)), None),
            "pay": sometimes(int(rng.integers(99)), None),
            "box": sometimes({"kg": sometimes(rng.random(), None)}, None),
            "sizes": sometimes([sometimes(int(size), None) for size in rng.integers(9, size=rng.integers(3))], None),
        }
        for _ in range(count)
    ]


def by_pandas(rows):
    """Every finite metric of some rows, by field and name."""
    columns = {spec["name"]: [row[spec["name"]] for row in rows] for spec in FIELDS}
    columns["box.kg"] = [box["kg"] for box in columns["box"] if box]
    columns["sizes[]"] = [size for sizes in columns["sizes"] for size in sizes or ()]
    expected = {("", "rows"): len(rows)}
    for path, values in columns.items():
        is_number = path in (*NUMBERS, "box.kg", "sizes[]")
        column = pd.Series(values, dtype=float if is_number else object)
        expected[path, "null_share"] = column.isna().mean()
        if path not in ("box", "sizes") and not (rows and path in ("id", "huge")):  # doubles cannot tell those apart
            expected[path, "distinct"] = column.nunique()
        for name in ("mean", "sum", "min", "median", "max") if is_number else ():
            expected[path, name] = column.agg(name)
    return pytest.approx({key: value for key, value in expected.items() if math.isfinite(value)}, rel=1e-12, abs=0)


def values_of(frame):
    values = dict(zip(zip(frame.field.fillna(""), frame.metric, strict=True), frame.value, strict=True))
    assert len(values) == len(frame)
    return values


def test_windows_equal_pandas_also_when_empty_or_evaluated_again(store):
    rng = np.random.default_rng(1)
    days = {
        day: make_rows(rng, day, count) for day, count in {-7: 900, -6: 1, -5: 0, -4: 2, -3: 40, -2: 0, -1: 301}.items()
    }
    monitor = Monitor(contract(*FIELDS, ours={"window": DAILY}))
    for hours, late in enumerate([{}, {-7: 5, -5: 3, -1: 1}]):
        for day, count in late.items():
            days[day] += make_rows(rng, day, count)
        pq.write_table(pa.Table.from_pylist([row for rows in days.values() for row in rows]), "t.parquet")
        monitor.run(as_of=NOW + hours * HOUR)
        windows = dict(list(monitor.metrics_frame().groupby("window_start")))
        assert list(windows) == [MIDNIGHT + day * DAY for day in days]
        for frame, rows in zip(windows.values(), days.values(), strict=True):
            assert values_of(frame) == by_pandas(rows)


def test_batches_equal_pandas_without_drift_detection_and_an_unchanged_one_adds_nothing():
    rng = np.random.default_rng(2)
    first, second = make_rows(rng, -1, 500), make_rows(rng, -1, 61)
    monitor = Monitor(contract(*FIELDS, table={"customProperties": custom(drift=False)}), ":memory:")
    for hours, rows in enumerate([first, first, second, first]):
        monitor.run(pa.Table.from_pylist(rows), as_of=NOW + hours * HOUR)
    batches = dict(list(monitor.metrics_frame().groupby("as_of")))
    assert list(batches) == [NOW, NOW + 2 * HOUR, NOW + 3 * HOUR]
    assert [values_of(frame) for frame in batches.values()] == [by_pandas(rows) for rows in (first, second, first)]


def test_a_value_of_the_wrong_type_is_left_out_and_an_absent_column_has_no_metrics():
    text("t.csv", "x,s\n1,a\noops,a\n,a\n4,a\n")
    monitor = Monitor(contract(field("x", "integer"), field("gone"), path="t.csv"), ":memory:")
    monitor.run(as_of=NOW)
    expected = {"null_share": 0.25, "distinct": 2, "mean": 2.5, "sum": 5, "min": 1, "median": 2.5, "max": 4}
    assert values_of(monitor.metrics_frame()) == {("", "rows"): 4} | {("x", name): x for name, x in expected.items()}


def accumulate(values, batch=1000):
    """In two accumulators that are then merged, as on a cluster."""
    ours, theirs = accumulators.NumericAccumulator(), accumulators.NumericAccumulator()
    for number, start in enumerate(range(0, len(values), batch)):
        (ours if number % 3 else theirs).add(Column(pa.array(values[start : start + batch])), None)
    ours.merge(theirs)
    return ours


@pytest.mark.parametrize("batch", [7, 5000])
def test_a_sum_is_exact_however_the_rows_are_batched(batch):
    rng = np.random.default_rng(3)
    large = rng.normal(size=300) * 10.0 ** rng.integers(-300, 300, 300)
    for small in (rng.normal(size=300).round(1), rng.integers(-9, 99, 300) * 5e-324):
        values = rng.permutation(np.concatenate([large, small, -large]))
        assert accumulate(values, batch).measure(900, 0).sum == float(sum(map(Fraction, small)))
    assert accumulate([1.5e308] * 2).measure(2, 0) == FieldMetrics(0, None, 1.5e308, None, *[1.5e308] * 3)


def test_too_many_distinct_numbers_cost_their_count_and_at_most_the_stated_error_of_the_median():
    values = np.random.default_rng(4).lognormal(0, 3, accumulators.MAX_DISTINCT + 50_000)
    measured = accumulate(values, 60_000).measure(len(values), 0)
    assert (measured.distinct, measured.min, measured.max) == (None, values.min(), values.max())
    assert (measured.sum, measured.median) == (math.fsum(values), pytest.approx(np.median(values), rel=0.004))


@pytest.mark.parametrize("count", [0, 1, 200, 257, 5000])
def test_a_profile_of_an_earlier_format_gives_what_it_holds(count):
    values = np.random.default_rng(count).lognormal(size=count)
    accumulator = accumulate(values)
    base = FieldProfile(kind="number", rows=count + 1, nulls=1, count=0)
    fields = {
        "x": replace(accumulator.finish(base), sum=None),
        "private": accumulator.finish(replace(base, blurred=True)),
        "with_nan": accumulator.finish(replace(base, nulls=0)),
    }
    derived = Profile.from_bytes(Profile(rows=count + 1, repeats=0, digest="", fields=fields).to_bytes()).list_metrics()
    exact, x = accumulator.measure(count + 1, 1), derived["x"]
    assert (derived["private"], derived["with_nan"]) == (exact.counts_only(), FieldMetrics())
    if count <= 2 * accumulators.NUMBER_BUCKETS:
        assert vars(x) == pytest.approx(vars(exact))
    else:
        assert x == replace(exact, mean=None, sum=None, median=x.median)
        assert np.quantile(values, 0.49) <= x.median <= np.quantile(values, 0.51)


@pytest.fixture
def three_days(store):
    parquet(at=[NOW - 3 * DAY, NOW - 3 * DAY, NOW - DAY], x=[1, 4, 9000], s=["a", None, "b"])
    monitor = Monitor(contract(field("at", "timestamp"), field("x", "integer"), field("s"), ours={"window": DAILY}))
    monitor.run(as_of=NOW)
    return monitor


def gauges(cli, *options):
    families = text_string_to_metric_families(cli("status", "--format", "openmetrics", *options).out)
    samples = (sample for family in families for sample in family.samples if sample.name == "contract_ops_metric")
    return {(sample.labels["field"], sample.labels["metric"]): sample.value for sample in samples}


def test_the_command_prints_and_exports_the_view(three_days, cli):
    lines = [line.split() for line in cli("metrics", "c").out.splitlines()]
    assert " ".join(lines[0]) == "t: 3 windows, 2026-02-27 00:00 to 2026-03-02 00:00 UTC"
    assert ["rows", "█▁▅", "1", "0", "2"] in lines and ["mean", "▁·█", "9,000", "2.5", "9,000"] in lines
    assert cli("metrics", "c", "--field", "t", "--last", 1, "--format", "json").records == [
        {
            "window": {"start": "2026-03-01T00:00:00Z", "end": "2026-03-02T00:00:00Z"},
            "as_of": "2026-03-02T06:00:00Z",
            "object": "t",
            "field": None,
            "metric": "rows",
            "segment": None,
            "value": 1,
        }
    ]
    of_two = cli("metrics", "c", "--field", "x", "--field", "t.s", "--format", "json").records
    assert [record["value"] for record in of_two if record["metric"] == "sum"] == [5, 0, 9000]
    assert {record["field"] for record in of_two} == {"x", "s"}
    frame = three_days.metrics_frame()
    assert cli("metrics", "-o", "m.parquet").code == 0
    exported = pq.read_table("m.parquet")
    assert (exported.column_names, exported["value"].to_pylist()) == (list(frame), list(frame.value))
    for arguments, remedy in {
        ("c", "--field", "xx"): "did you mean 'x'",
        ("c", "-o", "m.csv"): ".parquet",
        (): "id",
    }.items():
        refused = cli("metrics", *arguments)
        assert refused.code == 2 and remedy in refused.err


def test_openmetrics_has_the_newest_window_or_batch_and_nothing_stale(three_days, cli):
    frame = three_days.metrics_frame()
    assert gauges(cli) == values_of(frame[frame.window_start == MIDNIGHT - DAY])
    for hours, x in enumerate([7, 8, 7], 1):
        three_days.run(pa.table({"at": [NOW], "x": [x], "s": ["a"]}), as_of=NOW + hours * HOUR)
    assert gauges(cli)["x", "max"] == 7
    assert gauges(cli, "--as-of", (NOW + 2 * HOUR).isoformat())["x", "max"] == 8
    text("t.parquet", "damaged")
    three_days.run(as_of=NOW + 4 * HOUR)
    assert gauges(cli) == {}


def test_metrics_are_copied_thinned_and_deleted_with_their_history(three_days, store):
    for x, later in enumerate([HOUR, 2 * HOUR, 90 * DAY, 90 * DAY + HOUR]):
        three_days.run(pa.table({"at": [NOW], "x": [x], "s": ["a"]}), as_of=NOW + later)
    with Store(store).writing() as db:
        db.query("DELETE FROM incidents")  # an open one holds pruning back
    downsample(Store(store), 35 * DAY, NOW + 91 * DAY)
    frame = three_days.metrics_frame()
    assert list(frame[frame.metric == "sum"].value) == [5, 0, 9000, 1, 2, 3]
    copy_store(Store(store), Store("copy.duckdb"))
    pd.testing.assert_frame_equal(Monitor("c.yaml", "copy.duckdb").metrics_frame(), frame)
    with Store(store).writing() as db:
        retention.delete_history(db, HISTORY_KEY)
    assert three_days.metrics_frame().empty
