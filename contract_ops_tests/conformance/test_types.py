"""Every Arrow, Parquet and PostgreSQL type, on every path that data takes. Each table has a column for each type."""

import math
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import fastavro
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import contract_ops
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    check,
    contract,
    failures,
    field,
    latency,
    parquet,
    result,
    text,
)
from contract_ops_tests.conformance.arrow_columns import COLUMNS, NANOS, PARQUET_COLUMNS, PER_SECOND, WIDE, WIDE_PAIR

YESTERDAY = MIDNIGHT - HOUR
AT = field("at", "timestamp")
NO_REPEATS = [{"metric": "duplicateValues", "mustBe": 0}]
REJECTS_THE_REPEAT = field("row", "integer", enum=[1, 2, 4])


def table_of(columns):
    arrays = {name: column.values for name, column in columns.items()}
    return pa.table({"row": [1, 2, 3, 4], "at": [YESTERDAY] * 4, "nothing": pa.nulls(4), **arrays})


def fields_of(columns, **rules):
    return [field("nothing", None), *(column.declared(name, **rules) for name, column in columns.items())]


def one_change_per_row(position, width):
    """Which of its four values a column has in each row of a table where one column alone tells each row apart.

    Two equal rows and a row of nulls follow. One key of all the columns so tests each, at the cost of one.
    """
    return [*(int(row == position) for row in range(width)), 0, 2, 3]


def spread(columns):
    rows = len(columns) + 3
    arrays = {
        name: pa.concat_arrays([column.values[row : row + 1] for row in one_change_per_row(position, len(columns))])
        for position, (name, column) in enumerate(columns.items())
    }
    return pa.table({"at": [YESTERDAY] * rows, "nothing": pa.nulls(rows), **arrays})


def one_repeat_and_one_null(names):
    return {"duplicateValues": 1} | {f"{name}.required": 1 for name in names}


def without_the_repeat(table):
    return pa.concat_tables([table.slice(0, 2), table.slice(3)])


def changed_columns(found, expected):
    """The columns whose type or values differ."""
    assert found.column_names == expected.column_names
    return {name: found[name] for name in found.column_names if not found[name].equals(expected[name])}


def assert_each_is_profiled(report, names):
    drifts = {found.field: found.message for found in report.results if found.rule == "drift"}
    assert {name: drifts[name] for name in names if "learning" not in drifts[name]} == {}


@pytest.fixture
def in_parquet():
    pq.write_table(table_of(PARQUET_COLUMNS), "t.parquet")
    return pq.read_table("t.parquet")


def test_arrow_types_are_checked_and_profiled():
    terms = contract(AT, *fields_of(COLUMNS, required=True), quality=NO_REPEATS)
    report = contract_ops.Monitor(terms, ":memory:").run(spread(COLUMNS), as_of=NOW)
    assert failures(report) == one_repeat_and_one_null(COLUMNS)
    assert_each_is_profiled(report, COLUMNS)


def test_parquet_types_are_checked_and_profiled_in_windows():
    pq.write_table(spread(PARQUET_COLUMNS), "t.parquet")
    terms = contract(AT, *fields_of(PARQUET_COLUMNS, required=True), quality=NO_REPEATS, ours={"window": DAILY})
    report = contract_ops.Monitor(terms, ":memory:").run(as_of=NOW)
    assert failures(report) == one_repeat_and_one_null(PARQUET_COLUMNS)
    assert_each_is_profiled(report, PARQUET_COLUMNS)


@pytest.mark.parametrize(("kind", "values"), [(NANOS, (1, 2)), (pa.timestamp("ns"), (1, 2)), (WIDE, WIDE_PAIR)])
def test_the_smallest_change_to_an_old_window_is_found(kind, values):
    declared = field("x", "number" if kind == WIDE else "timestamp", unique=True)
    monitor = contract_ops.Monitor(contract(AT, declared, ours={"window": DAILY}), ":memory:")
    parquet(at=[YESTERDAY - 3 * DAY] * 2, x=pa.array(values, kind))
    assert failures(monitor.run(as_of=NOW)) == {}
    parquet(at=[YESTERDAY - 3 * DAY] * 2, x=pa.array(values[:1] * 2, kind))
    assert failures(monitor.run(as_of=NOW + HOUR)) == {"x.unique": 1}


@pytest.mark.parametrize("declared", [True, False])
def test_split_keeps_every_type_and_value(declared, in_parquet, cli):
    def terms(columns):
        return contract(REJECTS_THE_REPEAT, AT, *(fields_of(columns) if declared else ()))

    accepted, rejected = contract_ops.split(terms(COLUMNS), table_of(COLUMNS))
    assert changed_columns(accepted, without_the_repeat(table_of(COLUMNS))) == {}
    assert changed_columns(rejected.select(accepted.column_names), table_of(COLUMNS).slice(2, 1)) == {}
    cli("split", terms(PARQUET_COLUMNS).path, "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert changed_columns(pq.read_table("good.parquet"), without_the_repeat(in_parquet)) == {}


def test_split_keeps_columns_whose_names_differ_only_in_case(cli):
    rows = pa.table({"row": [1, 3], "x": pa.array([1, 2], pa.duration("s")), "X": pa.array([3, 4], pa.float16())})
    pq.write_table(rows, "t.parquet")
    assert contract_ops.split(contract(REJECTS_THE_REPEAT), rows)[0] == rows[:1]
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert pq.read_table("good.parquet") == rows[:1]


@pytest.mark.parametrize(
    ("number", "scale", "is_released"),
    [("12.5", 38, True), (10**30 + 1, 0, True), ("1.2345678901234567890123E-7", 38, False), (10**40 + 1, 0, False)],
)
def test_a_replay_releases_a_wide_decimal_exactly_or_not_at_all(number, scale, is_released, cli):
    parquet(row=[3], n=pa.array([Decimal(number)], pa.decimal256(76, scale)))
    contract(REJECTS_THE_REPEAT, field("n", "number"))
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    contract(field("row", "integer"), field("n", "number"))
    finished = cli("replay", "c.yaml", "--rejected", "bad.csv", "--accepted", "later.parquet")
    if is_released:
        assert pq.read_table("later.parquet")["n"].to_pylist() == [Decimal(number)]
    else:
        assert (finished.code, "would round a value of 'n'" in finished.err) == (2, True)


def test_split_takes_every_type_with_no_rows():
    empty = table_of(COLUMNS).slice(0, 0)
    accepted, rejected = contract_ops.split(contract(REJECTS_THE_REPEAT, AT), empty)
    assert (accepted.schema, len(accepted), len(rejected)) == (empty.schema, 0, 0)


def test_split_returns_every_type_of_a_file_in_pandas(in_parquet):
    accepted, _ = contract_ops.split(contract(REJECTS_THE_REPEAT, AT), "t.parquet")
    assert list(accepted.columns) == in_parquet.column_names
    exact = ["uint64", "wide", "time_ns", "local_ns", "zoned_ns", "duration_ns", "date32"]
    found = pa.Table.from_pandas(accepted[exact], in_parquet.select(exact).schema)
    assert changed_columns(found, without_the_repeat(in_parquet).select(exact)) == {}


def test_split_keeps_the_types_of_a_polars_frame():
    kinds = {"row": pl.UInt8, "at": pl.Datetime("ns", "Asia/Tokyo"), "size": pl.Enum(["s", "m", "l"])}
    frame = pl.DataFrame({"row": [1, 3, 2], "at": [1, 2, 3], "size": ["m", "s", "l"]}, kinds)
    accepted, rejected = contract_ops.split(contract(REJECTS_THE_REPEAT, AT, field("size")), frame)
    assert_frame_equal(accepted, frame[[0, 2]])
    assert_frame_equal(rejected.select(frame.columns), frame[[1]])


def test_split_keeps_the_types_of_a_pandas_frame():
    frame = pd.DataFrame(
        {
            "row": pd.array([1, 3, 2], "UInt8"),
            "at": pd.to_datetime([1, 2, 3], unit="ns", utc=True).tz_convert("Asia/Tokyo"),
            "size": pd.Categorical(["m", "s", "l"], ["s", "m", "l"], ordered=True),
            "half": pd.Series([0.1, 1, math.nan], dtype="float16"),
            "wide": [*WIDE_PAIR, Decimal(1)],
            "span": pd.to_timedelta([1, 2, 3], unit="ns"),
            "month": pd.period_range("2026-01", periods=3, freq="M"),
        }
    )
    fields = [field("size"), field("half", "number"), field("wide", "number", unique=True)]
    accepted, _ = contract_ops.split(contract(REJECTS_THE_REPEAT, AT, *fields), frame)
    pd.testing.assert_frame_equal(accepted, frame.iloc[[0, 2]].reset_index(drop=True))


def test_a_draft_passes_on_its_own_data(in_parquet, cli):
    rows = pa.concat_tables([in_parquet] * 6)  # enough for bounds and enums
    inferred = {}
    for first in range(0, rows.num_columns, 12):  # as each of its many queries costs more in a wider table
        pq.write_table(rows.select(rows.column_names[first : first + 12]), "t.parquet")
        draft = contract_ops.load(text("draft.yaml", cli("infer", "t.parquet").out))
        assert failures(contract_ops.check(draft, as_of=NOW)) == {}
        inferred |= {found.name: found.type for found in draft.tables[0].fields}
    exceptions = {"fixed_list": "array", "wide_whole": "number", "decimal_whole": "number"}
    expected = {name: column.logical for name, column in PARQUET_COLUMNS.items() if column.logical} | exceptions
    assert {name: inferred[name] for name in expected} == expected


@pytest.mark.parametrize("unit", [*PER_SECOND, "int96"])
def test_a_window_ends_on_the_last_tick_of_its_day_in_every_unit(unit):
    """The file is read by its zoned column and by its local one. INT96 is an instant, whatever the field's zone."""
    arrow_unit = unit.replace("int96", "ns")
    ticks = PER_SECOND[arrow_unit]
    start, end = (int(time.timestamp()) * ticks for time in (MIDNIGHT - DAY, MIDNIGHT))
    counts = [start - 9 * 86_400 * ticks, start - 1, start, end - 2, end - 1, end, None]
    for zone in ("UTC", None):
        rows = pa.table({"at": pa.array(counts, pa.timestamp(arrow_unit, zone)), "x": [0] * len(counts)})
        pq.write_table(rows, "t.parquet", row_group_size=2, use_deprecated_int96_timestamps=unit == "int96")
        is_instant = bool(zone) or unit == "int96"
        options = {"defaultTimezone": "Asia/Tokyo"} if is_instant else {}
        terms = contract(
            field("at", "timestamp", unique=True, timezone=is_instant, **options),
            field("x", "integer", minimum=0),
            quality=[{"metric": "rowCount", "mustBeLessThan": 4}],
            slaProperties=latency(7),
            ours={"window": DAILY},
        )
        report = (
            contract_ops.Monitor(terms, ":memory:").run(as_of=NOW) if zone else contract_ops.check(terms, as_of=NOW)
        )
        assert (failures(report), result(report, "rowCount").value) == ({}, 3)


def test_int96_holds_far_dates_and_is_an_instant_at_any_depth(cli):
    far = pa.array([datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)])
    rows = pa.table({"at": far, "times": pa.ListArray.from_arrays([0, 1, 2], far)})
    pq.write_table(rows, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    zoned = field("at", "timestamp", timezone=True, physicalType="timestamptz")
    assert failures(check(zoned, field("times", "array", items=field(None, "timestamp", timezone=True)))) == {}
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert changed_columns(pq.read_table("good.parquet"), rows) == {}


def test_types_that_only_duckdb_writes_survive(cli):
    values = """interval '1 month 1 second' AS span, '12:00:00+00'::timetz AS clock, 'infinity'::date AS endless,
        {'a': 1}::variant AS anything, 'POINT (1 2)'::geometry AS place, uuid() AS id"""
    duckdb.execute(f"COPY (SELECT {values}) TO 't.parquet'")
    names = ("span", "clock", "endless", "anything", "place", "id")
    terms = contract(*(field(name, None, unique=True, required=True) for name in names))
    assert failures(contract_ops.Monitor(terms, ":memory:").run(as_of=NOW)) == {}
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    before, after = (duckdb.sql(f"SELECT typeof(t), t::varchar FROM '{name}.parquet' t") for name in ("t", "good"))
    assert after.fetchall() == before.fetchall()


def test_keys_in_text_differ_by_their_last_digit_and_not_by_their_spelling(cli):
    rows = ["at,n", *(f"2026-01-01T00:00:00.00000000{digit}Z,{10**40 + digit}" for digit in (1, 2))]
    text("t.csv", "\n".join([*rows, f"2026-01-01T01:00:00.000000001+01:00,{10**40 + 1}.0"]))
    fields = [field("at", "timestamp", unique=True), field("n", "number", unique=True)]
    assert failures(check(*fields, path="t.csv")) == {"at.unique": 1, "n.unique": 1}
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert [count % 1000 for count in pq.read_table("good.parquet")["at"].cast("int64").to_pylist()] == [1, 2]


def test_a_record_tells_nanoseconds_apart():
    times = field("times", "array", uniqueItems=True, items=field(None, "timestamp", unique=True))
    validator = contract_ops.RecordValidator(contract(times))
    records = [{"times": [f"2026-01-01T00:00:00.0000001{end}Z" for end in ends]} for ends in (("", "1"), ("", "0"))]
    assert [len(validator.validate(record)) for record in records] == [0, 2]


def test_a_foreign_key_matches_to_its_last_digit():
    parquet("u.parquet", at=pa.array([0], pa.timestamp("us", "UTC")), n=pa.array(WIDE_PAIR[:1], WIDE))
    parquet(at=pa.array([0, 1], NANOS), n=pa.array(WIDE_PAIR, WIDE))
    kinds = {"at": "timestamp", "n": "number"}
    children = [field(name, kind, relationships=[{"to": f"u.{name}"}]) for name, kind in kinds.items()]
    parent = {"name": "u", "properties": [field(name, kind) for name, kind in kinds.items()]}
    report = check(*children, tables=[parent], path="{model}.parquet")
    assert failures(report) == {"at.foreignKey": 1, "n.foreignKey": 1}


def test_wide_decimals_are_exact_in_every_file_of_a_table():
    for number, amounts in enumerate([["0.3", "0"], ["1234567890123456789.01", "1E-7"]]):
        parquet(f"t/{number}.parquet", id=[1, 2], x=pa.array(map(Decimal, amounts), WIDE))
    declared = field("x", "number", multipleOf=0.01, maximum=1234567890123456789)
    report = check(field("id", "integer"), declared, path="t/*.parquet")
    assert failures(report) == {"x.multipleOf": 1, "x.maximum": 1}
    assert [found.samples[0].place[-15:] for found in report.problems] == ["1.parquet row 2", "1.parquet row 1"]


def test_avro_files_keep_nanoseconds_and_wide_decimals(cli):
    wide = {"type": "bytes", "logicalType": "decimal", "precision": 76, "scale": 38}
    kinds = {"at": {"type": "long", "logicalType": "timestamp-nanos"}, "n": ["null", wide]}
    schema = {"type": "record", "name": "t", "fields": [{"name": name, "type": kind} for name, kind in kinds.items()]}
    with Path("t.avro").open("wb") as file:
        fastavro.writer(file, schema, [{"at": count, "n": number} for count, number in enumerate(WIDE_PAIR)])
    fields = [field("at", "timestamp", unique=True, timezone=True), field("n", "number", unique=True)]
    assert failures(check(*fields, path="t.avro")) == {}
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert pq.read_table("good.parquet") == pa.table({"at": pa.array([0, 1], NANOS), "n": pa.array(WIDE_PAIR, WIDE)})
