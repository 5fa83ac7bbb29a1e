"""What each rule says about each kind of value."""

import json
import math
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from contract_ops_tests.building import check, failures, field, own, parquet, query, result, text


def csv(*cells):
    return text("t.csv", "n,x\n" + "".join(f'{index},"{cell}"\n' for index, cell in enumerate(cells)))


def in_csv(declared, *cells):
    return failures(check(field("n", "integer"), declared, data=csv(*cells)))


def metric(name, **more):
    return {"metric": name, **({} if any(key.startswith("must") for key in more) else {"mustBe": 0}), **more}


def test_only_the_rules_about_nulls_judge_a_null():
    rules = [metric("nullValues"), metric("missingValues"), metric("duplicateValues")]
    rules += [metric("invalidValues", arguments={"validValues": ["a"]}), own("condition", expression="x = 'a'")]
    strict = field(
        "x",
        required=True,
        unique=True,
        primaryKey=True,
        enum=["a"],
        pattern="a",
        format="uuid",
        minLength=1,
        quality=rules,
    )
    found = failures(check(strict, data={"x": pa.array([None, None], pa.string())}))
    assert found == {"x.required": 2, "x.primaryKey": 2, "x.nullValues": 2, "x.missingValues": 2}


def test_an_empty_cell_is_null_and_na_is_text():
    assert in_csv(field("x", required=True, minLength=2), "", "NA", "null", "None") == {"x.required": 1}
    assert in_csv(field("x", "integer", required=True), "", " ", "NA") == {"x.required": 2, "x.type": 1}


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


def test_a_null_among_the_valid_values_changes_nothing():
    rule = metric("invalidValues", arguments={"validValues": ["a", None]})
    assert failures(check(field("x", quality=[rule]), data={"x": ["a", "b", None]})) == {"x.invalidValues": 1}


def test_a_value_of_the_wrong_type_fails_once():
    rules = [metric("nullValues"), metric("invalidValues", arguments={"pattern": "^1$"})]
    strict = field("x", "integer", required=True, unique=True, primaryKey=True, enum=[1], minimum=1, quality=rules)
    assert in_csv(strict, "1", "abc", "abc") == {"x.type": 2}


@pytest.mark.parametrize("cell", ["1.5", "1e3", "0x1F", "1_000", "NaN", "1 2", "--1", "$5", "5%"])
def test_what_is_no_integer(cell):
    assert in_csv(field("x", "integer"), "2.0", "+3", " 4 ", cell) == {"x.type": 1}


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
def test_parquet_is_judged_by_its_own_types(kind, values):
    assert failures(check(field("x", kind), data=parquet(x=values))) == {"x.type": 1}


def test_timestamps_that_parquet_holds_as_text_warn_unless_that_is_declared():
    path = parquet(x=["2026-03-01T00:00:00Z"])
    assert check(field("x", "timestamp"), data=path).status == "warn"
    assert check(field("x", "timestamp", physicalType="string"), data=path).status == "pass"


@pytest.mark.parametrize("bound", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"])
def test_nan_and_infinity_break_any_bound(bound):
    declared = field("x", "number", **{bound: 1 if "inimum" in bound or bound == "multipleOf" else 3})
    assert failures(check(declared, data={"x": [2.0, math.nan, math.inf, -math.inf]})) == {f"x.{bound}": 3}
    assert in_csv(declared, "2", "NaN", "inf", "-Infinity") == {f"x.{bound}": 3}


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


def test_unique_counts_surplus_rows():
    assert failures(check(field("x", unique=True), data={"x": ["x", "x", "x", "y", None, None]})) == {"x.unique": 2}


def test_a_tuple_is_ignored_only_if_wholly_null():
    rule = metric("duplicateValues", arguments={"properties": ["a", "b"]})
    data = {"a": ["x", "x", None, None, "x"], "b": [None, None, None, None, "y"]}
    assert failures(check(field("a"), field("b"), quality=[rule], data=data)) == {"duplicateValues": 1}


def test_a_primary_key_is_judged_on_the_whole_tuple():
    keys = field("a", primaryKey=True), field("b", "integer", primaryKey=True)
    assert failures(check(*keys, data={"a": ["x", "x", "y"], "b": [1, 2, 1]})) == {}
    assert failures(check(*keys, data={"a": ["x", "x", "y", "y"], "b": [1, 1, None, None]})) == {"primaryKey": 3}


def test_one_bad_row_in_a_million_fails_a_limit_of_zero_percent():
    declared = field("x", "integer", quality=[metric("nullValues", unit="percent", mustBeLessOrEqualTo=0)])
    found = result(check(declared, data={"x": [None, *range(999_999)]}), "nullValues")
    assert (found.status, found.value, found.message) == ("fail", 0.0001, "1 of 1,000,000 rows (0.0001%) are null")


@pytest.mark.parametrize(
    ("limit", "holds"),
    [
        ({"mustBe": 3}, True),
        ({"mustBe": 2}, False),
        ({"mustNotBe": 3}, False),
        ({"mustNotBe": 2}, True),
        ({"mustBeGreaterThan": 3}, False),
        ({"mustBeGreaterThan": 2.5}, True),
        ({"mustBeGreaterOrEqualTo": 3}, True),
        ({"mustBeGreaterOrEqualTo": 4}, False),
        ({"mustBeLessThan": 3}, False),
        ({"mustBeLessThan": 4}, True),
        ({"mustBeLessOrEqualTo": 3}, True),
        ({"mustBeLessOrEqualTo": 2}, False),
        ({"mustBeBetween": [2, 4]}, True),
        ({"mustBeBetween": [3, 4]}, False),
        ({"mustBeBetween": [2, 3]}, False),
        ({"mustNotBeBetween": [2, 4]}, False),
        ({"mustNotBeBetween": [3, 4]}, True),
    ],
)
def test_every_operator(limit, holds):
    declared = field("x", quality=[metric("nullValues", **limit)])
    report = check(declared, quality=[metric("rowCount", **limit), query("SELECT 3", **limit)], data={"x": [None] * 3})
    for rule in ("nullValues", "rowCount", "sql"):
        found = result(report, rule)
        assert found.status == ("pass" if holds else "fail")
        assert ("exactly on an end" in found.message) == ("mustBeBetween" in limit and not holds)


def test_decimals_are_exact():
    tenths = field("x", "number", multipleOf=0.1, minimum=0.1, maximum=0.3)
    for good in ([0.1, 0.3], [Decimal("0.10"), Decimal("0.30")], pa.array([0.1, 0.3], pa.float32())):
        assert failures(check(tenths, data={"x": good})) == {}
    assert in_csv(tenths, "0.3", "0.25", "0.3000000000000000000001") == {"x.multipleOf": 2, "x.maximum": 1}
    assert failures(check(tenths, data={"x": [0.1 + 0.2]})) == {"x.multipleOf": 1, "x.maximum": 1}
    assert in_csv(field("x", "number", quality=[own("condition", expression="x * 3 = 0.3")]), "0.1") == {}
    assert in_csv(field("x", "integer", unique=True, maximum=2**53), 2**53, 2**53 + 1) == {"x.maximum": 1}


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("b+", ["abba"], ["a"]),
        ("^a$", ["a"], ["a\n", "ba"]),
        (r"^(?=.*\d)(?!.*x).{3}$", ["ab1"], ["abc", "ax1", "ab1\n", "a\r1"]),
        (r"^\d\w$", ["1a"], ["\u0661a", "1é"]),
        (r"^\s\S$", ["\u00a0a"], ["aa", "  "]),
        (r"^(?<first>.)\k<first>\u00e9$", ["aaé"], ["abé"]),
        (r"^[\w-.]+[^]$", ["a-.\n"], ["a+b"]),
        (r"^[[\]]\/\p{Lu}$", ["[/Ä"], ["a/Ä", "]/ä"]),
        ("^a{1001}$", ["a" * 1001], ["a"]),
    ],
)
def test_patterns_are_ecma_262(pattern, good, bad):
    for engine_choice in (pattern, f"(?=){pattern}"):
        assert failures(check(field("x", pattern=engine_choice), data={"x": [*good, *bad, None]})) == {
            "x.pattern": len(bad)
        }


def test_a_pattern_that_backtracks_without_end_is_an_error_of_its_own():
    report = check(field("x", pattern=r"^(?=(a|a|aa)+\1$)", maxLength=3), data={"x": ["a" * 200 + "!"]})
    assert "took over 1 s" in result(report, "pattern").message
    assert (result(report, "pattern").status, result(report, "maxLength").status) == ("error", "fail")


def test_lengths_count_characters():
    assert failures(check(field("x", minLength=2, maxLength=2), data={"x": ["öß", "😀😀", "ö", "abc"]})) == {
        "x.minLength": 1,
        "x.maxLength": 1,
    }


def test_an_enum_is_exact_and_points_out_a_near_miss():
    found = result(check(field("x", enum=["placed"]), data={"x": ["placed", "a", "b", "c", "d", "Placed "]}), "enum")
    assert found.value == 5
    assert "'Placed ' differs from 'placed' only in case or spaces" in found.message


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("uuid", ["123e4567-E89B-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
        ("email", ["o'hare+x@mail.example.com", "jörg@example.de"], ["a@b", "a..b@example.com", "a b@example.com"]),
        ("uri", ["https://example.com/a?b=%20#c", "urn:isbn:1"], ["example.com", "http://a b", "http://a/%zz"]),
        ("hostname", ["localhost", "a-b.example.com"], ["-a.com", "a_b.com", "a." * 130 + "a"]),
        ("ipv4", ["0.0.0.0", "203.0.113.255"], ["256.0.0.1", "1.2.3", "01.2.3.4"]),
        (
            "ipv6",
            ["::", "::1", "2001:db8::", "::ffff:203.0.113.1", "1:2:3:4:5:6:7:8"],
            [":::", "1::2::3", "1:2:3:4:5:6:7", "g::"],
        ),
        ("iso4217", ["EUR", "JPY"], ["eur", "ABC"]),
        ("iso3166", ["DE", "NO"], ["UK", "de", "XX"]),
        ("byte", ["aGk="], ["aGk"]),
        ("date", ["2024-02-29"], ["2026-02-29", "1.2.2026"]),
    ],
)
def test_string_formats(name, good, bad):
    assert failures(check(field("x", format=name), data={"x": [*good, *bad, None]})) == {"x.format": len(bad)}


def test_number_formats():
    assert failures(check(field("x", "integer", format="u8"), data={"x": [0, 255, 256, -1]})) == {"x.format": 2}
    assert failures(check(field("x", "integer", format="i128"), data={"x": [2**62]})) == {}
    assert failures(check(field("x", "number", format="f32"), data={"x": [0.1, 1e39]})) == {"x.format": 1}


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


def test_a_physical_type_is_judged_by_the_values_where_a_file_has_none():
    assert in_csv(field("x", physicalType="varchar(2)"), "ab", "abc") == {"x.physicalType": 1}
    assert in_csv(field("x", "integer", physicalType="smallint"), 32767, 32768) == {"x.physicalType": 1}
    assert in_csv(field("x", "number", physicalType="decimal(3,1)"), "99.9", "100", "0.25") == {"x.physicalType": 2}


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize(
    "name", ["order", "first name", "a.b", "größe", 'say "hi"', "it's", "a/b~", "rowid", "filename"]
)
def test_awkward_names_and_values_work_in_every_rule(name, form):
    frame = pd.DataFrame({name: ["O'Hare", "O'Hare", "x", None], "k": [1, 2, 3, 4]})
    {
        "parquet": frame.to_parquet,
        "csv": lambda p: frame.to_csv(p, index=False),
        "jsonl": lambda p: frame.to_json(p, orient="records", lines=True),
    }[form](f"t.{form}")
    rules = [
        query("SELECT count(*) FROM {object} WHERE {property} = 'x'"),
        own("condition", expression="{property} <> 'x'"),
    ]
    declared = field(
        name,
        required=True,
        unique=True,
        enum=["O'Hare"],
        pattern="'",
        quality=rules,
        relationships=[{"to": f"t.{name}"}],
    )
    pair = metric("duplicateValues", arguments={"properties": [name]}, id="pair")
    found = failures(check(declared, field("k", "integer"), quality=[pair], path=f"t.{form}"))
    assert found == {
        f"{name}.{rule}": 1
        for rule in ("required", "unique", "enum", "pattern", "sql", "condition", "duplicateValues.pair")
    }


def test_a_failure_shows_where_its_first_rows_are():
    path = text("t.csv", "id,x\n" + "".join(f"k{n},{5 - n}\n" for n in range(10)))
    found = result(check(field("id", primaryKey=True), field("x", "integer", minimum=0), data=path), "minimum")
    assert (found.expected, found.message) == ("at least 0", "4 of 10 rows are below 0")
    assert [(s.place, s.values, s.key) for s in found.samples] == [
        (f"t.csv row {n + 1}", {"x": str(5 - n)}, {"id": f"k{n}"}) for n in (6, 7, 8)
    ]


def test_ids_are_unique_and_survive_reordering():
    rules = [
        metric("nullValues", mustBeLessThan=5),
        metric("nullValues", mustBeLessThan=9),
        metric("nullValues", id="own"),
    ]

    def ids(order):
        return {
            r.id: r.expected
            for r in check(field("x", quality=order), data={"x": ["a"]}).results
            if r.rule == "nullValues"
        }

    assert ids(rules) == ids(rules[::-1])
    assert len(ids(rules)) == 3
    assert "t.x.nullValues.own" in ids(rules)


def test_the_nearest_runbook_wins():
    def runbook(name):
        return {"authoritativeDefinitions": [{"type": "runbook", "url": name}]}

    declared = field("x", required=True, quality=[metric("nullValues") | runbook("rule")], **runbook("field"))
    report = check(declared, field("y", required=True), table=runbook("object"), data={"x": ["a"], "y": ["b"]})
    assert [result(report, *which).runbook for which in [("nullValues",), ("required", "x"), ("required", "y")]] == [
        "rule",
        "field",
        "object",
    ]
