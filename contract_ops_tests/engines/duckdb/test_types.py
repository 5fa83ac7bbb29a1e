"""Logical and physical types, in each kind of source."""

import json
import math
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from contract_ops_tests.building import check, failures, field, parquet, result, text
from contract_ops_tests.engines.duckdb.writing import in_csv, metric


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("integer", [2, 2.0, -7, 10**30], ["2", 1.5, True, [2]]),
        ("number", [2, 1.5], ["1.5", False]),
        ("string", ["2", ""], [2, True, {"a": 1}]),
        ("boolean", [True], ["true", 1]),
        ("timestamp", ["2026-03-01T00:00:00Z"], [1772323200, "soon"]),
        ("array", [[], [1]], ["[1]", {}]),
        ("object", [{}, {"a": 1}], ["{}", []]),
    ],
)
def test_json_has_types_of_its_own(kind, good, bad):
    path = text("t.jsonl", "".join(json.dumps({"x": value}) + "\n" for value in [*good, *bad, None]))
    assert failures(check(field("x", kind), data=path)) == {"x.type": len(bad)}


def test_a_value_of_the_wrong_type_fails_once():
    rules = [metric("nullValues"), metric("invalidValues", arguments={"pattern": "^1$"})]
    strict = field("x", "integer", required=True, unique=True, primaryKey=True, enum=[1], minimum=1, quality=rules)
    assert in_csv(strict, "1", "abc", "abc") == {"x.type": 2}


@pytest.mark.parametrize("cell", ["1.5", "1e3", "0x1F", "1_000", "NaN", "1 2", "--1", "$5", "5%"])
def test_what_is_no_integer(cell):
    assert in_csv(field("x", "integer"), "2.0", "+3", " 4 ", cell) == {"x.type": 1}


@pytest.mark.parametrize(
    ("cells", "reader", "expected"),
    [
        (["0.5", "2.5e-7", "+1E+2", "-3e0"], {}, {"x.minimum": 1, "x.maximum": 1}),
        (["0.5", "1e2", "1_0", "1e", "e1", "1e1.5"], {}, {"x.type": 4, "x.maximum": 1}),
        (["0,5", "1e2", "1.5e2", "1,5e-1"], {"decimal": ","}, {"x.type": 1, "x.maximum": 1}),
    ],
)
def test_numbers_with_an_exponent(cells, reader, expected):
    path = text("t.csv", "x;y\n" + "".join(f"{cell};a\n" for cell in cells))
    report = check(field("x", "number", minimum=0, maximum=1), field("y"), path=path, reader=reader)
    assert failures(report) == expected


def test_a_late_fraction_is_not_rounded():
    assert in_csv(field("x", "integer"), *["1"] * 30_000, "1.5") == {"x.type": 1}


def test_leading_zeros_stay_in_text():
    assert in_csv(field("x", enum=["007"]), "007", "7") == {"x.enum": 1}


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("integer", ["1"]),
        ("integer", [1.5]),
        ("integer", [True]),
        ("string", [1]),
        ("number", ["1.5"]),
        ("boolean", [1]),
        ("timestamp", [1]),
        ("timestamp", [date(2026, 1, 1)]),
        ("date", [datetime(2026, 1, 1, 12)]),
        ("array", ["[]"]),
        ("object", [[1]]),
    ],
)
def test_parquet_is_evaluated_by_its_own_types(kind, values):
    assert failures(check(field("x", kind), data=parquet(x=values))) == {"x.type": 1}


def test_timestamps_that_parquet_holds_as_text_warn_unless_that_is_declared():
    path = parquet(x=["2026-03-01T00:00:00Z"])
    assert check(field("x", "timestamp"), data=path).status == "warn"
    assert check(field("x", "timestamp", physicalType="string"), data=path).status == "pass"


def test_in_a_pandas_frame_nan_is_null():
    frame = pd.DataFrame({"x": [1.0, math.nan]})
    assert failures(check(field("x", "integer", required=True, minimum=0), data=frame)) == {"x.required": 1}


def test_frames_of_each_library_and_of_mixed_objects():
    declared = field("x", "integer", minimum=2)
    for frame in (
        pd.DataFrame({"x": [1, 2]}),
        pl.DataFrame({"x": [1, 2]}),
        pl.LazyFrame({"x": [1, 2]}),
        pa.table({"x": [1, 2]}),
    ):
        assert failures(check(declared, data=frame)) == {"x.minimum": 1}
    assert failures(check(declared, data=pd.DataFrame({"x": [1, "2", None, True, 3]}))) == {"x.minimum": 1, "x.type": 2}


@pytest.mark.parametrize(
    ("stored", "same", "other"),
    [
        (pa.int64(), ["BIGINT", "int8", "long", "Int64"], "int"),
        (pa.int32(), ["INT", "integer", "int4", "serial"], "bigint"),
        (pa.float64(), ["DOUBLE PRECISION", "float8", "float"], "real"),
        (pa.decimal128(12, 2), ["NUMERIC(12, 2)", "decimal(12,2)", "number"], "decimal(12,3)"),
        (pa.string(), ["text", "VARCHAR(10)", "character varying(3)", "string"], "bigint"),
        (pa.timestamp("ns", "UTC"), ["timestamptz", "TIMESTAMP(3) WITH TIME ZONE", "timestamp"], "timestamp_ntz"),
        (pa.list_(pa.int32()), ["ARRAY<INT>", "int[]", "list"], "array<string>"),
        (pa.map_(pa.string(), pa.int32()), ["MAP<STRING, INT>", "map"], "map<string,bigint>"),
    ],
)
def test_one_physical_type_in_two_spellings_is_equal(stored, same, other):
    path = parquet(x=pa.nulls(1, stored))
    for spelling in same:
        assert result(check(field("x", None, physicalType=spelling), data=path), "physicalType").status == "pass"
    assert result(check(field("x", None, physicalType=other), data=path), "physicalType").status != "pass"


def test_a_physical_type_is_evaluated_by_the_values_where_a_file_has_none():
    assert in_csv(field("x", physicalType="varchar(2)"), "ab", "abc") == {"x.physicalType": 1}
    assert in_csv(field("x", "integer", physicalType="smallint"), 32767, 32768) == {"x.physicalType": 1}
    assert in_csv(field("x", "number", physicalType="decimal(3,1)"), "99.9", "100", "0.25") == {"x.physicalType": 2}


def test_a_uuid_and_a_length_are_evaluated_by_the_values_too():
    good = "123e4567-e89b-12d3-a456-426614174000"
    assert in_csv(field("x", physicalType="uuid"), good, "abc", "") == {"x.physicalType": 1}
    assert in_csv(field("x", "integer", physicalType="varchar(2)"), 12, 123) == {"x.physicalType": 1}


@pytest.mark.parametrize(
    ("kind", "physical", "value", "status"),
    [
        ("string", "bigint", "abc", "skip"),
        ("string", "date", "abc", "skip"),
        ("array", "array<int>", ["abc"], "skip"),
        ("timestamp", "string", "2026-03-01", "pass"),
        ("integer", "decimal(3)", 1, "pass"),
    ],
)
def test_a_physical_type_that_nothing_shows_is_skipped(kind, physical, value, status):
    path = text("t.jsonl", json.dumps({"x": value}))
    assert result(check(field("x", kind, physicalType=physical), data=path), "physicalType").status == status


@pytest.mark.parametrize("nested", [False, True])
def test_files_with_decimals_of_different_widths_keep_their_fractions(nested):
    for name, value, kind in [("a", "1", pa.decimal128(38, 0)), ("b", "-0.25", pa.decimal128(10, 2))]:
        column = pa.array([[Decimal(value)]], pa.list_(kind)) if nested else pa.array([Decimal(value)], kind)
        parquet(f"lake/{name}.parquet", x=column)
    number = field("x", "number", minimum=0)
    report = check(field("x", "array", items=number) if nested else number, path="lake")
    assert list(failures(report).items()) == [("x[].minimum" if nested else "x.minimum", 1)]
